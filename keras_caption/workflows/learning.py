"""What to tell a user who has just taught a model some words."""

from __future__ import annotations

from collections.abc import Sequence

from keras_caption.data.prepared import PreparedData
from keras_caption.layers.learned_words import Term
from keras_caption.learning.lesson import token_of
from keras_caption.learning.names import nearest_names
from keras_caption.models import Captioner
from keras_caption.workflows.evaluation import write_captions

_EXAMPLES, _MOST_LISTED = 3, 10


def review(model: Captioner, data: PreparedData | None, words: Sequence[str]) -> list[str]:
    """Lines of text: a few captions and the photos that were missed, or else each name's place."""
    if data is None:
        return _places(model, words)
    wanted = {model.vocabulary.ids[token_of(word)] for word in words}
    terms = [term for term in model.learned_words.lexicon.terms if wanted & {*term.forms}]
    return _trial(model, data, terms)


def _places(model: Captioner, words: Sequence[str]) -> list[str]:
    bank = model.generator.stages.names
    assert bank is not None
    lines = [f"  {word}: {', '.join(nearest_names(bank, word))}" for word in words[:_MOST_LISTED]]
    return ["The nearest names that the model knows:", *lines, *_more(words)]


def _trial(model: Captioner, data: PreparedData, terms: Sequence[Term]) -> list[str]:
    def named(captions: Sequence[str]) -> set[int]:
        ids = set(model.vocabulary.encode(captions).values.numpy())
        return {term.forms[0] for term in terms if ids & {*term.forms}}

    hits: list[str] = []
    misses: list[str] = []
    settings = model.generator.settings()
    for split in data.splits:
        captions = write_captions(model, data, split, settings)
        for entry, caption in zip(data.photos.entries(split), captions, strict=True):
            if shown := named(entry.captions):
                (hits if shown <= named([caption]) else misses).append(f"  {entry.name}: {caption}")
    lines = [
        f"The model names what it learned in {len(hits)} of the {len(hits) + len(misses)} photos "
        "that taught it. Judge it on other photos too.",
        *hits[:: max(1, len(hits) // _EXAMPLES)][:_EXAMPLES],
    ]
    return lines + (["It missed:", *misses[:_MOST_LISTED], *_more(misses)] if misses else [])


def _more(items: Sequence[object]) -> list[str]:
    return [f"  and {len(items) - _MOST_LISTED} more"] if len(items) > _MOST_LISTED else []
