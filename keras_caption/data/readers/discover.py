"""Finding the tables of a source that hold its captions, and those that list its splits."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from keras_caption.data.manifest import Skipped
from keras_caption.data.readers.annotations import Annotations
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.formats.files import read_tables
from keras_caption.data.readers.formats.loose_files import parallel_table, sidecar_table
from keras_caption.data.readers.listing import Listing, files_beside, holds_lines
from keras_caption.data.readers.names import KEY, split_within
from keras_caption.data.readers.photos import Photos
from keras_caption.data.readers.precedence import Standing, is_results_file, preferred, standing
from keras_caption.data.readers.records import NotAnnotations, Table, Unclear
from keras_caption.data.readers.splits import SplitLists, name_splits, split_of_table
from keras_caption.errors import CaptionError

logger = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 3


class Search:
    """One search through a source, which is a folder or a file."""

    def __init__(self, source: Path, photos: Photos, options: Options) -> None:
        self._source, self._photos, self._options = source, photos, options
        self.files_used: list[Path] = []
        self._found: list[Annotations] = []
        self._spare: list[Table] = []
        self._unclear: list[tuple[Table, Unclear]] = []
        self._problems: dict[tuple[Path, str], str] = {}

    def run(self) -> list[Annotations]:
        """The tables to read, with their photos located and with the splits that files name."""
        listing = Listing(self._source) if self._source.is_dir() else None
        if listing:
            self._search_folder(listing)
        else:
            self._search_file()
        self._ask_about_unclear_tables()
        chosen = preferred(self._found)
        for table in [*(each.table for each in chosen), *self._apply_split_lists(chosen)]:
            self.files_used += table.parts or [table.path]
        if listing and (sidecars := next((e for e in chosen if e.table.path.is_dir()), None)):
            sidecars.skipped += self._without_partner(listing, chosen)
        for problem in list(self._problems.values())[:_PROBLEMS_SHOWN]:
            logger.warning("Not read: %s", problem)
        return chosen

    def _search_file(self) -> None:
        self._read_file(self._source)
        if all(item.split for each in self._found for item in each.items) and self._found:
            return
        beside = files_beside(self._source)
        own = list(self._spare)
        for path in beside:
            is_list = path.suffix.lower() == ".txt" and split_within(path.name)
            if is_list or "split" in path.stem.lower():
                self._spare += self._tables_without_captions(path)
        if not self._found and holds_lines(self._source):
            self._read_parallel(self._spare, [self._source])
        if not self._found:
            self._read_parallel(own, list(filter(holds_lines, beside)))
        if not self._found:
            raise NotAnnotations("\n".join(list(self._problems.values())[:_PROBLEMS_SHOWN]))

    def _search_folder(self, listing: Listing) -> None:
        for path in listing.tables:
            self._read_file(path)
        tables = [each for each in self._found if standing(each) == Standing.TABLE]
        if len(listing.text_sidecars) > 2 * sum(len(each.items) for each in tables):
            self._read_sidecars(listing.text_sidecars)
        elif listing.text_sidecars:
            logger.warning("Reading %s, not the text files beside the images.", tables[0].table)
        if not self._found:
            self._read_parallel(self._spare, listing.texts)
        if not self._found:
            self._read_sidecars(self._named_after_photos(listing.texts))
        if not self._found:
            self._read_sidecars(listing.json_sidecars)
        if not self._found and not self._unclear:
            raise CaptionError(
                f"Found no captions in {self._source}. It needs a table, a workbook or JSON that "
                "names photos and has their captions, or a .txt file beside each photo."
                + "".join(f"\n  {each}" for each in list(self._problems.values())[:_PROBLEMS_SHOWN])
            )

    def _ask_about_unclear_tables(self) -> None:
        """One is passed over only beside better captions, and not if it is a split of the set."""
        has_better = any(standing(each) < Standing.UNNAMED for each in self._found)
        for table, error in self._unclear:
            if not has_better or split_of_table(table, self._source)[0]:
                raise error

    def _read_file(self, path: Path) -> None:
        try:
            tables = read_tables(path, self._options)
        except NotAnnotations as error:
            self._problems[path, ""] = str(error)
            return
        for table in tables:
            if path != self._source and is_results_file(table):
                advice = "To use them all the same, give that file instead of the folder."
                self._problems[path, ""] = f"{path} holds a model's captions. {advice}"
            elif not self._read(table, self._options) or not self._found[-1].captions.is_named:
                self._spare.append(table)

    def _read(self, table: Table, options: Options) -> bool:
        finder = self._photos.near(table.path)
        try:
            annotations = Annotations(table, finder, options)
        except NotAnnotations as error:
            self._problems[table.path, table.name] = str(error)
            if isinstance(error, Unclear):
                self._unclear.append((table, error))
            return False
        name_splits(annotations, self._source)
        annotations.locate(finder)
        self._found.append(annotations)
        return True

    def _read_loose(self, table: Table) -> None:
        if self._read(table, replace(self._options, image_column=None)):
            for path in table.parts:
                self._problems.pop((path, ""), None)

    def _read_sidecars(self, files: Mapping[str, Sequence[Path]]) -> None:
        if files:
            self._read_loose(sidecar_table(self._source, files, self._options))

    def _read_parallel(self, tables: Sequence[Table], texts: Sequence[Path]) -> None:
        """Pairs each list of photos with the files of lines beside it, or of its split."""
        for names in (table for table in tables if table.fields == [KEY] and not table.name):
            some = [(record.text(KEY), None) for record in names.records[:1000]]
            if not any(isinstance(path, str) for path in self._photos.near(names.path).find(some)):
                continue
            split = split_within(names.path.name)
            partners = [
                path
                for path in texts
                if path != names.path
                and split_within(path.name) == split
                and (split or path.parent == names.path.parent)
            ]
            if table := parallel_table(names.path, partners, self._options):
                self._read_loose(table)

    def _named_after_photos(self, texts: Sequence[Path]) -> dict[str, list[Path]]:
        """A text file for each photo, kept in a folder of their own."""
        lists = {table.path for table in self._spare if split_within(table.path.name)}
        files = {
            path.relative_to(self._source).with_suffix("").as_posix(): [path]
            for path in texts
            if path not in lists
        }
        found = self._photos.near(self._source).find([(name, None) for name in files])
        return files if any(isinstance(path, str) for path in found) else {}

    def _tables_without_captions(self, path: Path) -> list[Table]:
        options, tables = Options(encoding=self._options.encoding), []
        with contextlib.suppress(CaptionError):
            for table in read_tables(path, options):
                try:
                    Annotations(table, self._photos.near(path), options)
                except NotAnnotations:
                    tables.append(table)
        return tables

    def _apply_split_lists(self, chosen: Sequence[Annotations]) -> list[Table]:
        lists, used = SplitLists(self._source), []
        read = {(each.table.path, each.table.name) for each in chosen}
        for table in self._spare:
            key = table.path, table.name
            if key not in read and lists.add(table, self._photos.near(table.path)):
                self._problems.pop(key, None)
                used.append(table)
        for each in chosen:
            lists.apply(each)
        return used

    def _without_partner(self, listing: Listing, chosen: Sequence[Annotations]) -> list[Skipped]:
        """The photos that have no file of captions, and the text files that have no photo."""
        if not listing.text_sidecars:
            return []
        captioned = {item.path for each in chosen for item in each.items}
        root = self._source.resolve()
        skipped = [
            Skipped(name, "The image has no .txt file beside it.")
            for name in listing.photos
            if name not in listing.text_sidecars and f"{root}/{name}" not in captioned
        ]
        for path in listing.texts:
            if self._problems.pop((path, ""), None):
                name = path.relative_to(self._source).as_posix()
                skipped.append(Skipped(name, "The image file of this name is missing."))
        return skipped
