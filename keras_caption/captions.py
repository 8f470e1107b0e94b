"""What a search returns, in Python and from a server. Loads no TensorFlow."""

from typing import NamedTuple


class Caption(NamedTuple):
    text: str
    score: float  # the length-normalised log-probability, end token included
