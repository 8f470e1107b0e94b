"""Captioning a photo library into a table, sidecars and a page for review.

Only the provider that runs a Keras model loads TensorFlow.
"""
