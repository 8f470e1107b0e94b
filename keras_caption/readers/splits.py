"""Splits that are named outside a table's records: by files, folders and lists."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.readers.annotations import Annotations, PhotoRow
from keras_caption.readers.columns import choose_photo, choose_split, sample_fields
from keras_caption.readers.conventions import CaptionName, split_named, split_within
from keras_caption.readers.lookup import Finder
from keras_caption.readers.schema import Table
from keras_caption.storage.manifest import Skipped


def split_of_table(table: Table, source: Path) -> tuple[str | None, str]:
    """The split in the name of a table, of its file or of a folder in the source, and which."""
    inside = table.path.parent.relative_to(source).parts if source in table.path.parents else ()
    names = [
        *((key, f"the name {key!r:.40} in the file") for key in table.name.split(".")[::-1]),
        *([] if table.path.is_dir() else [(table.path.name, "the file's name")]),
        *((folder, "the file's folder") for folder in inside[::-1]),
    ]
    # A name that says nothing else outweighs one such as `train_stations.csv`.
    names.sort(key=lambda each: not split_named(each[0].partition(".")[0]))
    named = ((split, origin) for name, origin in names if (split := split_within(name)))
    return next(named, (None, ""))


class SplitLists:
    """Tables that give photos a split and no caption, such as `Flickr_8k.trainImages.txt`."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._splits: dict[str, tuple[str, str]] = {}
        self._has_plain_list = False

    def add(self, table: Table, finder: Finder) -> bool:
        """Says whether the table is such a list. A photo in two counts as seen in training."""
        fields, (named, _) = sample_fields(table), split_of_table(table, self._source)
        has_captions = any(field.rank <= CaptionName.TEXT for field in fields)
        if has_captions or not (named or choose_split(fields, ()).names):
            return False
        try:
            photo = choose_photo(table, fields, finder, None)
        except CaptionError:
            return False
        field = choose_split(fields, photo.names)
        self._has_plain_list |= len(fields) == 1
        wanted = [(name, field.of(r) or named) for r in table.records for name in photo.of(r)]
        for path, (_, split) in zip(finder(wanted), wanted, strict=True):
            if split and isinstance(path, str) and self._splits.get(path, [""])[0] != "train":
                self._splits[path] = split, table.path.name
        return True

    def apply(self, annotations: Annotations) -> None:
        """A photo in no list is for training, unless training has a list of its own."""
        items = [item for item in annotations.items if item.path and not item.split]
        listed = {self._splits[item.path][0] for item in items if item.path in self._splits}
        # A table of labels for some training photos says nothing about the other photos.
        is_complete = listed != {"train"} or self._has_plain_list
        for item in items if listed else ():
            if item.path in self._splits:
                item.split, item.split_origin = self._splits[item.path]
            elif is_complete and "train" in listed:
                reason = "The image is in none of the split lists."
                annotations.skipped.append(Skipped(item.name, reason))
                item.path = None
            elif is_complete:
                item.split, item.split_origin = "train", "being in no list"


def split_by_photo_paths(items: Sequence[PhotoRow], top: Path) -> None:
    """Photos in folders such as train/ and test/, or all with such names, keep those splits."""
    known = {item.path for item in items if item.split}
    open_items = [item for item in items if item.path not in known]
    names = (i.name if i.packed else (i.path or "").removeprefix(f"{top}/") for i in open_items)
    paths = [(os.path.relpath(n, top) if n[0] == "/" else n).split("/") for n in names]
    ways: list[tuple[str, Callable[[str], str | None], slice, bool]] = [
        ("the photos' folders", split_named, slice(-1), False),
        ("the photos' folders", split_within, slice(-1), True),
        ("the photos' names", split_within, slice(-1, None), True),
    ]
    for origin, read, parts, must_cover_all in ways:
        splits = [next(filter(None, map(read, path[parts])), None) for path in paths]
        found = set(splits)
        # One name for all divides nothing, and a lone train/ may hold trains.
        divides = (len(found) > 1 or bool(known)) and bool(found & {"val", "test"})
        if divides and not (must_cover_all and None in found):
            for item, split in zip(open_items, splits, strict=True):
                item.split, item.split_origin = split, origin
            return
