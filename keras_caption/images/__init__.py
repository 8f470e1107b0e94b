"""Finding and decoding photos. Loads no TensorFlow."""
