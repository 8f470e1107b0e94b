"""Tokens, the vocabulary, spelling, and what is known of English."""
