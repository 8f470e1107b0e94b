"""Metrics, attention pictures and the HTML report."""
