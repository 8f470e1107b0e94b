"""SavedModel, TFLite, the edge runtime and the serving client."""
