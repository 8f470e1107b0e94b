"""Attention, LSTM cells and the tied output."""
