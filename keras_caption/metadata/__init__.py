"""What a photo and the files beside it say about it, and who said so. Loads no TensorFlow."""
