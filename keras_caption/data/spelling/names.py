"""How a name of several words is written."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import regex

from keras_caption.data.tokenizer import CONTINUATION


def written_name(token: str, captions: Sequence[str], typed: Sequence[str]) -> str | None:
    """Its usual form inside the captions, or else as it was typed."""
    parts = (regex.escape(part.removeprefix(CONTINUATION)) for part in token.split())
    pattern = regex.compile(r"\W{0,3}".join(parts).replace("'", "['’]"), regex.IGNORECASE)
    # At a caption's start it would have its capital in any case.
    inside = (pattern.search(caption, 1) for caption in captions)
    votes = collections.Counter(found[0] for found in inside if found)
    votes.update(found[0] for found in map(pattern.search, typed) if found)
    return next((" ".join(form.split()) for form, _ in votes.most_common(1)), None)
