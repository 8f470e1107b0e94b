"""Whole jobs on folders: a training run, an evaluation, captioning a library."""
