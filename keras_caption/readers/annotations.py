"""A table's records as photos with their captions."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from keras_caption.readers.columns import (
    Field,
    choose_captions,
    choose_photo,
    choose_split,
    label,
    listed,
    sample_fields,
)
from keras_caption.readers.conventions import (
    REJECTED,
    is_language_field,
    is_missing,
    is_text,
    rejecting_values,
    rejects,
    unguarded,
    without_excel_escapes,
)
from keras_caption.readers.lookup import Finder
from keras_caption.readers.schema import NotAnnotations, Options, Packed, Record, Table, skipped_at
from keras_caption.storage.manifest import Skipped

MAX_CAPTION_CHARACTERS = 2000

_MAX_PHOTOS_IN_A_RECORD = 100
_LANGUAGES_SHOWN = 12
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
    packed: Packed | None = None


class Annotations:
    """Reads a table, merging the records of one photo and listing those that cannot be used.

    Raises `NotAnnotations` if it has no photos or no captions.
    """

    def __init__(self, table: Table, finder: Finder, options: Options) -> None:
        fields = sample_fields(table)
        self.table = table
        self.photo = choose_photo(table, fields, finder, options.image_column)
        self._split = choose_split(fields, self.photo.field)
        taken = [*self.photo, table.id_field, *self._split.fields]
        self.reader = CaptionReader(table, fields, taken, options)
        self.captions = self.reader.captions
        self._forced_split = options.split
        self._split_origin = (
            "--split" if options.split else f"the field {listed(self._split.fields)}"
        )
        self.skipped: list[Skipped] = list(table.skipped)
        items: dict[tuple[str, str | None], Item] = {}
        for record in filter(self.reader.wants, table.records):
            self._add(record, items)
        self.items = list(items.values())
        # Only the table's description is needed from here on, and the records are large.
        self.table = replace(table, records=[], packed={})

    @property
    def paths(self) -> set[str]:
        return {item.path for item in self.items if item.path}

    def locate(self, finder: Finder) -> None:
        """Gives each item its file, once the splits that tell namesakes apart are known."""
        loose = [item for item in self.items if not item.packed]
        found = finder.find([(item.name, item.split) for item in loose])
        for item, path in zip(loose, found, strict=True):
            if isinstance(path, Skipped):
                self.skipped.append(path)
            else:
                item.path = path

    def _add(self, record: Record, items: dict[tuple[str, str | None], Item]) -> None:
        names = self.photo.names(record)
        captions, problems = self.reader.read(record)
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
            if not (item := items.get((name, split))):
                item = items[name, split] = Item(name, split, self._split_origin, ids[0])
                if packed := self.table.packed.get(name):
                    item.path, item.packed = f"/{packed.digest}/{name.rpartition('/')[2]}", packed
            # Some sets repeat a photo's whole list of captions in each of its rows.
            if len(captions) == 1 or item.captions != captions:
                item.captions += captions


class CaptionReader:
    """Chooses a table's captions and their language, and takes them out of its records.

    Attributes:
        unused: The other fields that hold text, or that were not read.
    """

    def __init__(
        self, table: Table, fields: Sequence[Field], taken: Sequence[str | None], options: Options
    ) -> None:
        self.captions = choose_captions(table, fields, taken, options)
        self._fields = frozenset(self.captions.fields)
        self._flags = frozenset(filter(rejecting_values, table.fields))
        self._language_field = next(filter(is_language_field, table.fields), None)
        self._languages = self._chosen_languages(table, options.language)
        self._others = sum(not self.wants(record) for record in table.records)
        used = {*taken, *self._fields, *self._flags, self._language_field}
        texts = [each.name for each in fields if each.name not in used and each.mostly(is_text)]
        self.unused = [*texts, *table.unread]

    def __str__(self) -> str:
        text = listed(self.captions.fields)
        if self._languages:
            text += f" in {listed(sorted(self._languages))}"
        return text + f", without {self._others:,} rows in other languages" * bool(self._others)

    def wants(self, record: Record) -> bool:
        return not self._languages or record.text(self._language_field) in self._languages

    def read(
        self, record: Record, longest: float = MAX_CAPTION_CHARACTERS
    ) -> tuple[list[str], list[str]]:
        """The captions, and why any were left out."""
        captions, problems = [], []
        for name, cell in record.cells.items():
            if name in self._flags and cell and rejects(name, cell[0]):
                return [], [REJECTED]
            for value in cell if name in self._fields else ():
                caption = unguarded(clean_caption(str(value)))
                if len(caption) > longest:
                    limit = f"the limit is {longest}. Shorten it."
                    problems.append(f"A caption has {len(caption)} characters; {limit}")
                elif not is_missing(caption):
                    captions.append(caption)
                elif caption:
                    problems.append(f"{caption} stands for a missing value, and is no caption.")
        return captions, problems if captions or problems else ["The image has no caption here."]

    def _chosen_languages(self, table: Table, choice: str | None) -> set[str]:
        """The values of the language field whose rows are read, or none if all are."""
        if not (name := self._language_field) or choice == "all":
            return set()
        counts = Counter(record.text(name) for record in table.records)
        codes = [code for code, _ in counts.most_common() if not is_missing(code)]
        wanted = {code.strip().casefold() for code in choice.split(",")} if choice else set()
        if chosen := {code for code in codes if {code.casefold(), _language(code)} & wanted}:
            return chosen
        if not codes or (not choice and len(set(map(_language, codes))) == 1):
            return set()
        shown = ""
        for code in codes[:_LANGUAGES_SHOWN]:
            first = next(record for record in table.records if record.text(name) == code)
            sample = first.text(self.captions.fields[0])
            shown += f"\n  {code:.30}: {counts[code]:,} rows, such as {sample!r:.70}"
        problem = f"no captions in {choice!r}" if choice else "captions in several languages"
        raise (NotAnnotations if choice else self.captions.doubt)(
            f"{table} has {problem}, as {label(name)} says. Choose with --language "
            f"{codes[0]:.30}, or keep them all with --language all:{shown}"
        )


def clean_caption(caption: str) -> str:
    """A caption on one line, with single spaces and no control characters."""
    printable = caption if caption.isprintable() else _UNPRINTABLE.sub("", caption)
    return " ".join(without_excel_escapes(printable).split())


def _language(code: str) -> str:
    """`en` for `en-GB`."""
    return re.split(r"[\W_]", unicodedata.normalize("NFKC", code))[0].casefold()
