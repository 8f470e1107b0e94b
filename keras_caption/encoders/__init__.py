"""Pretrained image backbones by name, each with its own preprocessing."""
