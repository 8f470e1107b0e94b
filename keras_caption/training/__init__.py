"""Losses, schedules, callbacks, strategies and new words."""
