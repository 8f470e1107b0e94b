"""From annotation files to tf.data streams."""
