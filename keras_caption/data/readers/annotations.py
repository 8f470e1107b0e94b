"""A table's records as photos with their captions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from keras_caption.data.manifest import Skipped
from keras_caption.data.readers import values
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.fields.caption import choose_captions
from keras_caption.data.readers.fields.evidence import label, sample_fields
from keras_caption.data.readers.fields.photo import choose_photo
from keras_caption.data.readers.fields.split import choose_split
from keras_caption.data.readers.photos import PhotoFinder
from keras_caption.data.readers.records import Record, Table, skipped_at

MAX_CAPTION_CHARACTERS = 2000

_MAX_PHOTOS_IN_A_RECORD = 100
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\ufeff\ud800-\udfff]")


@dataclass(slots=True)
class Item:
    """A photo as a table names it. `split_origin` says who chose its split."""

    name: str
    split: str | None
    split_origin: str
    image_id: int | str | None
    captions: list[str] = field(default_factory=list)
    path: str | None = None


class Annotations:
    """Reads a table, merging the records of one photo and listing those that cannot be used.

    Raises `NotAnnotations` if it has no photos or no captions.
    """

    def __init__(self, table: Table, finder: PhotoFinder, options: Options) -> None:
        fields = sample_fields(table)
        self.table = table
        self.photo = choose_photo(table, fields, finder, options.image_column)
        self._split = choose_split(fields, self.photo.field)
        taken = [*self.photo, table.id_field, *self._split.fields]
        self.captions = choose_captions(table, fields, taken, options.caption_column)
        self._reader = CaptionReader(table, self.captions.fields)
        self._forced_split = options.split
        named = f"the field {', '.join(map(label, self._split.fields))}"
        self._split_origin = "--split" if options.split else named
        self._items: dict[tuple[str, str | None], Item] = {}
        self.skipped: list[Skipped] = list(table.skipped)
        for record in table.records:
            self._add(record)
        self.items = list(self._items.values())
        # Only the table's description is needed from here on, and the records are large.
        self.table = replace(table, records=[])

    def locate(self, finder: PhotoFinder) -> None:
        """Gives each item its file, once the splits that tell namesakes apart are known."""
        found = finder.find([(item.name, item.split) for item in self.items])
        for item, path in zip(self.items, found, strict=True):
            if isinstance(path, Skipped):
                self.skipped.append(path)
            else:
                item.path = path

    def _add(self, record: Record) -> None:
        names = self.photo.names(record)
        captions, problems = self._reader.read(record)
        if not names:
            captions, problems = [], ["The row names no image."]
        elif len(names) > _MAX_PHOTOS_IN_A_RECORD:
            captions, problems = [], [f"The row names {len(names)} images. Give each its own."]
        for problem in problems:
            self.skipped.append(skipped_at(self.table.path, record.place, problem, *names[:1]))
        if not captions:
            return
        split = self._forced_split or self._split.of(record, self.table)
        ids = record.cells.get(self.table.id_field or "cocoid") or (None,)
        for name in names:
            if not (item := self._items.get((name, split))):
                item = self._items[name, split] = Item(name, split, self._split_origin, ids[0])
            # Some sets repeat a photo's whole list of captions in each of its rows.
            if len(captions) == 1 or item.captions != captions:
                item.captions += captions


class CaptionReader:
    """Takes the usable captions out of a table's records."""

    def __init__(self, table: Table, fields: Sequence[str]) -> None:
        self._fields = frozenset(fields)
        self._flags = frozenset(filter(values.rejecting_values, table.fields))

    def read(self, record: Record) -> tuple[list[str], list[str]]:
        """The captions, and why any were left out."""
        captions, problems = [], []
        for name, cell in record.cells.items():
            if name in self._flags and cell and values.rejects(name, cell[0]):
                return [], [values.REJECTED]
            for value in cell if name in self._fields else ():
                caption = values.unguarded(clean_caption(str(value)))
                if len(caption) > MAX_CAPTION_CHARACTERS:
                    limit = f"the limit is {MAX_CAPTION_CHARACTERS}. Shorten it."
                    problems.append(f"A caption has {len(caption)} characters; {limit}")
                elif not values.is_missing(caption):
                    captions.append(caption)
                elif caption:
                    problems.append(f"{caption} stands for a missing value, and is no caption.")
        return captions, problems if captions or problems else ["The image has no caption here."]


def clean_caption(caption: str) -> str:
    """A caption on one line, with single spaces and no control characters."""
    return " ".join((caption if caption.isprintable() else _UNPRINTABLE.sub("", caption)).split())
