"""The one exception that a user's mistake raises."""


class CaptionError(ValueError):
    """Bad input or settings. The message names the cause and the remedy."""
