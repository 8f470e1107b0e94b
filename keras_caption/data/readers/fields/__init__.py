"""Deciding from the evidence what each field of a table means."""
