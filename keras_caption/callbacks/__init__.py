"""What `fit` may be given: a checkpoint to resume from, and scores of the captions."""
