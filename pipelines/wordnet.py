"""WordNet 3.0's nouns, read from its database files."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple


class Sense(NamedTuple):
    field: int  # the number of its lexicographer's file
    words: tuple[str, ...]
    parents: tuple[str, ...]
    usages: tuple[str, ...]  # senses such as "ethnic slur"
    gloss: str


class WordNet:
    """`senses` by their offsets, and the `meanings` of each lower-case noun, commonest first."""

    def __init__(self, folder: Path):
        self.senses = dict(map(_sense, _entries(folder / "data.noun")))
        rows = map(str.split, _entries(folder / "index.noun"))
        self.meanings = {row[0].replace("_", " "): row[-int(row[2]) :] for row in rows}
        self.adjectives = {line.split()[0] for line in _entries(folder / "index.adj")}
        self.lineage = functools.cache(self._lineage)

    def _lineage(self, sense: str) -> tuple[str, ...]:
        """The sense and all broader ones, each before its own parents."""
        above = [each for parent in self.senses[sense].parents for each in self.lineage(parent)]
        return (sense, *reversed(dict.fromkeys(reversed(above))))


def _entries(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if not line.startswith(" ")]


def _sense(line: str) -> tuple[str, Sense]:
    head, gloss = line.split("|", 1)
    offset, field, _, count, *rest = head.split()
    end = 2 * int(count, 16)
    pointers = list(zip(rest[end + 1 :: 4], rest[end + 2 :: 4], strict=True))
    words = tuple(word.replace("_", " ") for word in rest[:end:2])
    parents, usages = (tuple(to for kind, to in pointers if kind == each) for each in ("@", ";u"))
    return offset, Sense(int(field), words, parents, usages, gloss.strip())
