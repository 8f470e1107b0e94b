"""Readers for the forms in which people keep captions."""
