"""The capitals that a lower-case vocabulary gives its words when it is asked for a sentence."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import regex

from keras_caption.errors import CaptionError
from keras_caption.text.splitting import CONTINUATION, UNSPACED

VERSION = 1

# The scripts that have their own full stop, or none. Their captions may hold Latin words too.
USUAL_STOPS = {
    "Latin": ".",
    "Arabic": ".",
    "Armenian": "։",
    "Bengali": "।",
    "Devanagari": "।",
    "Ethiopic": "።",
    "Gurmukhi": "।",
    "Khmer": "។",
    "Lao": "",
    "Myanmar": "။",
    "Oriya": "।",
    "Thai": "",
    "Tibetan": "།",
    "Han": "。",
    "Katakana": "。",
    "Hiragana": "。",
}
STOPS = frozenset({*USUAL_STOPS.values(), "۔", "．"} - {""})
SCRIPTS = tuple(USUAL_STOPS)

_OWN_SCRIPT = regex.compile("|".join(rf"(\p{{Script={name}}})" for name in SCRIPTS[1:]))
_WORD = regex.compile(rf"(?:(?![{UNSPACED}])\w)+(?:-\w+)*")
_SENTENCE_END = regex.compile(r"[.!?]\s")
_MOST_CAPTIONS = 50_000


def usual_forms(
    tokens: Iterable[str], captions: Sequence[str], typed: Sequence[str] = ()
) -> dict[str, str]:
    """By lower-case token, its commonest form inside a sentence, or else the one in `typed`.

    A sentence's first word has its capital in any case, so it counts only if it is like "iPhone".
    """
    votes: collections.Counter[str] = collections.Counter()
    for caption in captions[:_MOST_CAPTIONS]:
        for words in map(_WORD.findall, _SENTENCE_END.split(caption)):
            votes.update(words[1:] if words and words[0][1:] == words[0][1:].lower() else words)
    usual = {word.lower(): word for text in typed for word in _WORD.findall(text)}
    usual |= {word.lower(): word for word, _ in reversed(votes.most_common())}
    forms = {
        token: _usual_name(token, captions, typed)
        if " " in token
        else usual.get(token.removeprefix(CONTINUATION))
        for token in tokens
    }
    return {token: form for token, form in forms.items() if form}


def _usual_name(token: str, captions: Sequence[str], typed: Sequence[str]) -> str | None:
    parts = (regex.escape(part.removeprefix(CONTINUATION)) for part in token.split())
    pattern = regex.compile(r"\W{0,3}".join(parts).replace("'", "['’]"), regex.IGNORECASE)
    inside = (pattern.search(caption, 1) for caption in captions)
    votes = collections.Counter(found[0] for found in inside if found)
    votes.update(found[0] for found in map(pattern.search, typed) if found)
    return next((" ".join(form.split()) for form, _ in votes.most_common(1)), None)


def script_of(text: str) -> int:
    """The index of the last of `SCRIPTS` that the text uses. Any other script counts as Latin."""
    found = () if text.isascii() else _OWN_SCRIPT.finditer(text)
    return max((match.lastindex or 0 for match in found), default=0)


@dataclasses.dataclass(frozen=True, eq=False)
class Spelling:
    """A word that it does not mention is written in lower case."""

    # Words and phrases as they are written. The longest wins, and of two alike the later.
    forms: tuple[str, ...] = ()
    # By word, the form of one that was seen only inside names, as "Red" may be in "Red Sox".
    guesses: Mapping[str, str] = dataclasses.field(default_factory=dict)
    stops: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by script

    def merged(
        self, newer: Spelling, own_words: Container[str], newer_words: Container[str]
    ) -> Spelling:
        """The newer forms win. A guess is dropped if the other side knows the word without it."""
        guesses = {
            word: form
            for one, other, known in ((self, newer, newer_words), (newer, self, own_words))
            for word, form in one.guesses.items()
            if word in other.guesses or word not in known
        }
        renewed = set(newer.forms)
        forms = (*(form for form in self.forms if form not in renewed), *newer.forms)
        return Spelling(forms, guesses, {**self.stops, **newer.stops})

    def get_config(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "forms": list(self.forms),
            "guesses": dict(self.guesses),
            "stops": dict(self.stops),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Spelling:
        try:
            if config["version"] != VERSION:
                raise CaptionError(
                    f"The model's spelling has version {config['version']}, and this keras-caption "
                    f"reads version {VERSION}. Upgrade keras-caption."
                )
            read = cls(tuple(config["forms"]), {**config["guesses"]}, {**config["stops"]})
            texts = (*read.forms, *read.guesses.values(), *read.stops.values())
            if all(isinstance(text, str) for text in texts):
                return read
        except (KeyError, TypeError):
            pass
        raise CaptionError("The model's spelling is damaged. Copy the file again.")
