"""Files on disk: the check before writing, downloads, the model file and its migrations."""
