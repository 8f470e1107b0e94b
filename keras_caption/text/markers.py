"""Noticing the start and end markers that other programs leave in captions."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Iterable

logger = logging.getLogger(__name__)

_MARKER = r"<[|/]?\w+\|?>|\[(?:cls|sep|[bes]os|start|end|pad)\]|\b(?:startseq|endseq|[bes]os)\b"
_AT_EITHER_END = re.compile(rf"^\s*({_MARKER})|({_MARKER})[\s.]*$", re.IGNORECASE)
_SAMPLED = 1000


def warn_of_markers(captions: Iterable[str], role: str, harm: str) -> None:
    """Warns if most captions have one. A caption that reached its longest has no end marker."""
    sample = list(itertools.islice(captions, _SAMPLED))
    found = [marks for text in sample if (marks := _AT_EITHER_END.findall(text))]
    if 2 * len(found) > len(sample):
        markers = " and ".join(start or end for start, end in found[0])
        logger.warning(
            "The %s have markers such as %s, which %s. Remove them.", role, markers, harm
        )
