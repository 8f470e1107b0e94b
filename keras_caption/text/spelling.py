"""What a vocabulary remembers of how its captions were written."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Mapping
from typing import Any

import regex

from keras_caption.errors import CaptionError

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
