"""Scores of captions, as plain text. Loads no TensorFlow."""
