"""Reading and writing what a photo and the files beside it say about it. Loads no TensorFlow."""
