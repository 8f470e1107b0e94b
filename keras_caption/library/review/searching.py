"""The review page's search box: by the words of captions, and by what the photos show."""

from __future__ import annotations

import functools
import itertools
import threading
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import regex

from keras_caption.images.folders import Found
from keras_caption.library import finding
from keras_caption.library.records import Item

_SPACED_LETTER = r"[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}]"
_ACCENTS = regex.compile("[\u0300-\u036f]")
_SEPARATORS = regex.compile(r"[\p{P}\s]+")
_MOST_SIMILAR = 24
_QUICK_SECONDS = 1  # A small library that is known loads in this time.


def with_words(items: Sequence[Item], query: str) -> list[Item]:
    """Those that have every term in their caption, keywords or file name.

    In Latin, Cyrillic and Greek a term must start a word: "man" finds "man's" but not "woman".
    Other scripts join words, so there it may be anywhere. Only a term with a slash, such as
    "2019/", is looked for in folders' names.
    """
    found = list(items)
    for typed in query.split():
        term = _plain(typed).strip()
        start = f"(?<!{_SPACED_LETTER})" if regex.match(_SPACED_LETTER, term) else ""
        has_term = regex.compile(start + regex.escape(term)).search
        words = _path_words if "/" in typed else _own_words
        found = [item for item in found if term in (text := words(item)) and has_term(text)]
    return found


def _own_words(item: Item) -> str:
    return _plain(" ".join((item.caption, *item.keywords, item.name.rpartition("/")[2])))


def _path_words(item: Item) -> str:
    return _plain(f"{item.caption} {item.name}")


@functools.lru_cache(maxsize=2**18)
def _plain(text: str) -> str:
    """Without case, accents and punctuation."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return _SEPARATORS.sub(" ", text.casefold())


class Similar(NamedTuple):
    items: list[Item]  # best first
    note: str  # for the person, on what is still missing
    is_done: bool


class MeaningSearch:
    """Ranks as `find` does. It gets ready in a thread, and answers with what it has so far."""

    def __init__(self, closed: threading.Event):
        self._closed = closed
        self._lock = threading.Lock()
        self._loading = threading.Thread()
        self._embed: Callable[[str], np.ndarray] | None = None
        self._batches: list[tuple[list[str], np.ndarray]] = []  # photos and their summaries
        self._asked_for: set[str] = set()
        self._problem = ""

    def __call__(self, items: Iterable[Item], query: str) -> Similar:
        by_file = {str(item.path): item for item in items}
        with self._lock:  # The text tower takes one text at a time.
            new = by_file.keys() - self._asked_for
            if new and not (self._loading.is_alive() or self._problem):
                self._loading = threading.Thread(target=self._load, args=[new], daemon=True)
                self._loading.start()
                self._loading.join(_QUICK_SECONDS)
            is_done = not self._loading.is_alive()
            if problem := self._problem:
                self._problem = ""  # The next search tries again.
                return Similar([], f"The search by meaning does not work. {problem}", True)
            batches = list(self._batches)
            if not (self._embed and batches):
                note = "Getting ready to search by meaning. The first time, this downloads a model."
                return Similar([], "" if is_done else note, is_done)
            vector = self._embed(query)
        files = [file for batch, _ in batches for file in batch]
        scores = np.concatenate([finding.cosines(values, vector) for _, values in batches])
        ranked = (by_file.pop(files[place], None) for place in np.argsort(-scores, kind="stable"))
        best = list(itertools.islice(filter(None, ranked), _MOST_SIMILAR))
        note = "" if is_done else f"{len(files):,} photos are compared so far."
        return Similar(best, note, is_done)

    def _load(self, files: set[str]) -> None:
        try:
            self._embed = self._embed or finding.text_embedder()
            summaries = finding.summaries(Found(sorted(files)), finding.default_encoder())
            with closing(summaries):
                for batch in summaries:
                    if self._closed.is_set():
                        return
                    self._batches.append(batch)
            self._asked_for |= files
        except Exception as error:  # Nobody else would hear of it, in this thread.
            self._problem = str(error)
