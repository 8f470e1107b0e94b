"""Search and sampling. They see a model only as a step function."""
