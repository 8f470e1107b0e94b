"""Finding the tables of a source that hold its captions, and those that list its splits."""

from __future__ import annotations

import contextlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.images.folders import visible_files
from keras_caption.images.photos import is_image_name
from keras_caption.readers import accounting
from keras_caption.readers.accounting import Standing, standing
from keras_caption.readers.annotations import Annotations
from keras_caption.readers.conventions import (
    KEY,
    PhotoName,
    content_suffix,
    photo_name,
    split_within,
)
from keras_caption.readers.formats import SUFFIXES, parallel_table, read_tables, unreadable_format
from keras_caption.readers.joins import joined_by_key, names_photos
from keras_caption.readers.lookup import Photos, without_raw_twins
from keras_caption.readers.packed import Spool
from keras_caption.readers.per_photo import TEXT_SUFFIXES, embedded_table, is_takeout, sidecar_table
from keras_caption.readers.schema import NotAnnotations, Options, Table, Unclear
from keras_caption.readers.splits import SplitLists, name_splits, split_of_table
from keras_caption.storage.manifest import MANIFEST_FILE, Skipped, is_prepared, is_shard_name

logger = logging.getLogger(__name__)

_PROBLEMS_SHOWN = 5
_PHOTOS_SAMPLED = 50
_MOST_TABLES_JOINED = 200
# What else downloads such as Flickr8k and COCO hold, some of it very large.
_NOT_CAPTIONS = re.compile(
    r"(readme|licen[cs]e|expertannotations|crowdflowerannotations)\.txt|.*\.lemma\..*|~\$.*"
    r"|(instances|person_keypoints|stuff|panoptic|image_info)_(train|val|test|unlabeled).*\.json"
    r"|(\d+_stats|_info|dataset_infos?)\.json",
    re.IGNORECASE,
)
_LANGUAGE_SUFFIX = re.compile(r"\.(?!md|py|sh|gz|db|js|pt|xz)[a-z]{2}")


class Listing:
    """The visible files of a folder and those below it, sorted by what they may be.

    Attributes:
        photos: The photos' names, as paths from the folder.
        files: All other files.
        text_sidecars, json_sidecars: Those that lie beside a photo of their name, by photo.
        tables: The others in a format that is read.
        texts: The others that may hold plain lines.
    """

    def __init__(self, folder: Path) -> None:
        self.files: list[Path] = []
        self.text_sidecars: dict[str, list[Path]] = defaultdict(list)
        self.json_sidecars: dict[str, list[Path]] = defaultdict(list)
        self.tables: list[Path] = []
        self.texts: list[Path] = []
        photos = []
        for path in visible_files(folder):
            if is_image_name(path.name):
                photos.append(path.relative_to(folder).as_posix())
            elif not _is_ours(path):
                self.files.append(path)
        self.photos = without_raw_twins(photos)
        owners = defaultdict(list)
        for photo in self.photos:
            for key in (photo, photo.rpartition(".")[0]):
                owners[key.casefold()].append(photo)
        for path in (p for p in self.files if _may_hold_captions(p) and not is_takeout(p)):
            self._sort(path, owners[path.relative_to(folder).with_suffix("").as_posix().casefold()])

    def _sort(self, path: Path, owners: list[str]) -> None:
        suffix = path.suffix.lower()
        if owners and suffix in (*TEXT_SUFFIXES, ".json"):
            sidecars = self.json_sidecars if suffix == ".json" else self.text_sidecars
            for photo in owners:
                sidecars[photo].append(path)
        elif not _NOT_CAPTIONS.fullmatch(path.name):
            if content_suffix(path) in SUFFIXES:
                self.tables.append(path)
            if _holds_lines(path):
                self.texts.append(path)


class Search:
    """One search through a source, which is a folder or a file."""

    def __init__(self, source: Path, photos: Photos, options: Options) -> None:
        self._source, self._photos, self._options = source, photos, options
        self.files_used: list[Path] = []
        self._spool = Spool()
        self._found: list[Annotations] = []
        # Tables that have not proved to be captions. They may give splits, or photos to a join.
        self._spare: list[Table] = []
        self._unclear: dict[tuple[Path, str], tuple[Table, Unclear]] = {}
        self._problems: dict[tuple[Path, str], str] = {}

    def run(self) -> list[Annotations]:
        """The tables to read, with their photos located and with the splits that files name."""
        listing = Listing(self._source) if self._source.is_dir() else None
        if listing:
            self._search_folder(listing)
        else:
            self._search_file()
        self._ask_about_unclear_tables()
        chosen = accounting.preferred(self._found)
        read = {each.table.key for each in chosen}
        unused = [table for table in self._spare if table.key not in read]
        accounting.check_labels(chosen, unused)
        for table in [*(each.table for each in chosen), *self._apply_split_lists(chosen, unused)]:
            self.files_used += table.parts or [table.path]
        self._account(listing, chosen)
        return chosen

    def _search_file(self) -> None:
        self._read_file(self._source)
        self._join_tables()
        if all(item.split for each in self._found for item in each.items) and self._found:
            return
        others = (path for path in sorted(self._source.parent.iterdir()) if path != self._source)
        beside = [
            p for p in others if p.name[0] != "." and not _is_ours(p) and _may_hold_captions(p)
        ]
        own = list(self._spare)
        for path in beside:
            is_list = content_suffix(path) == ".txt" and split_within(path.name)
            if is_list or "split" in path.stem.lower():
                self._spare += self._tables_without_captions(path)
        if not self._found and _holds_lines(self._source):
            self._read_parallel(self._spare, [self._source])
        if not self._found:
            self._read_parallel(own, list(filter(_holds_lines, beside)))
        if not self._found:
            raise NotAnnotations("\n".join(list(self._problems.values())[:_PROBLEMS_SHOWN]))

    def _search_folder(self, listing: Listing) -> None:
        for path in listing.tables:
            self._read_file(path)
        self._join_tables()
        self._read_text_sidecars(listing.text_sidecars)
        if not self._covered(Standing.UNNAMED):
            self._read_parallel(self._spare, listing.texts)
        for table in self._other_sources(listing):
            self._weigh(table)
        if not self._found and not self._unclear:
            problems = [
                *self._problems.values(),
                *filter(None, map(unreadable_format, listing.files)),
            ]
            if listing.files and not problems:
                problems = [accounting.unused_files(listing.files)]
            raise CaptionError(
                f"Found no captions in {self._source}. It needs a table, a workbook or JSON that "
                "names photos and has their captions, a .txt file beside each photo, or "
                "descriptions in the photos' metadata."
                + "".join(f"\n  {each}" for each in list(dict.fromkeys(problems))[:_PROBLEMS_SHOWN])
            )

    def _read_text_sidecars(self, files: Mapping[str, Sequence[Path]]) -> None:
        """They are not opened if tables of real captions cover as many photos."""
        tables = [each for each in self._found if standing(each) == Standing.TABLE]
        tables = [each for each in tables if not each.captions.sample.is_labels]
        if len(files) > len(
            {i.path for each in tables for i in each.items if i.path and not i.packed}
        ):
            self._read_loose(sidecar_table(self._source, files, self._options))
        elif files:
            logger.warning(
                "Reading %s, not the text files beside the images. For those, add "
                "--caption-column %s.",
                *(tables[0].table, next(iter(files.values()))[0].suffix),
            )

    def _other_sources(self, listing: Listing) -> Iterator[Table]:
        """What often lies beside captions without being any, if it could cover more photos."""

        def could_cover_more(count: int) -> bool:
            is_decided = self._options.caption_column and self._found
            return not is_decided and count > len(self._covered(Standing.UNNAMED))

        if could_cover_more(len(listing.texts)) and (files := self._named_after_photos(listing)):
            yield sidecar_table(self._source, files, self._options)
        if could_cover_more(len(listing.json_sidecars)):
            yield sidecar_table(self._source, listing.json_sidecars, self._options)
        if could_cover_more(len(listing.photos)):
            step = max(1, len(listing.photos) // _PHOTOS_SAMPLED)
            sample = embedded_table(self._source, listing.photos[::step])
            if step == 1:
                yield sample
            elif not self._found or could_cover_more(2 * step * len(sample.records)):
                yield embedded_table(self._source, listing.photos)

    def _weigh(self, table: Table) -> None:
        """Takes one of the other sources for want of captions. Asks if it would cover more."""
        earlier, covered = min(self._found, key=standing, default=None), self._covered()
        if not table.records or not (new := self._read_loose(table)) or not earlier:
            return
        count = len(new.paths)
        if standing(earlier) == Standing.DOUBTFUL or not covered:
            if count >= len(covered):
                return
        elif new.captions.is_named and count > len(self._covered(Standing.UNNAMED, but=new)):
            raise accounting.two_answers(earlier, new)
        self._found.remove(new)
        if count:
            accounting.pass_over(new, earlier)

    def _covered(
        self, worst: Standing = Standing.DOUBTFUL, but: Annotations | None = None
    ) -> set[str]:
        tables = (each for each in self._found if each is not but and standing(each) <= worst)
        return set().union(*(each.paths for each in tables))

    def _ask_about_unclear_tables(self) -> None:
        """One is passed over only beside better captions, and not if it is much of the set."""
        has_better = any(standing(each) < Standing.UNNAMED for each in self._found)
        for table, error in self._unclear.values():
            is_large = len(table.records) > 2 * len(self._covered()) and table.path.is_file()
            if not has_better or is_large or split_of_table(table, self._source)[0]:
                raise error

    def _read_file(self, path: Path) -> None:
        try:
            tables = read_tables(path, self._options, self._spool)
        except NotAnnotations as error:
            self._problems[path, ""] = str(error)
            return
        for table in tables:
            if path != self._source and accounting.is_results_file(table):
                advice = "To use them all the same, give that file instead of the folder."
                self._problems[path, ""] = f"{path} holds a model's captions. {advice}"
                continue
            found = self._read(table, self._options)
            if not (found and found.captions.is_named and names_photos(table)):
                self._spare.append(table)

    def _read(self, table: Table, options: Options) -> Annotations | None:
        finder = self._photos.near(table.path)
        try:
            annotations = Annotations(table, finder, options)
        except NotAnnotations as error:
            self._problems[table.key] = str(error)
            if isinstance(error, Unclear):
                self._unclear[table.key] = table, error
            return None
        name_splits(annotations, self._source)
        annotations.locate(finder)
        self._found.append(annotations)
        return annotations

    def _read_loose(self, table: Table) -> Annotations | None:
        if found := self._read(table, self._options):
            for path in table.parts:
                self._problems.pop((path, ""), None)
        return found

    def _join_tables(self) -> None:
        """A join takes the place of its tables if it gives captions, for no fewer photos."""
        alone = {each.table.key: each for each in self._found}
        lists = list(filter(names_photos, self._spare[:_MOST_TABLES_JOINED]))
        for table in self._spare[:_MOST_TABLES_JOINED]:
            own = alone.get(table.key)
            if names_photos(table) or not (join := joined_by_key(table, _keys(table, own), lists)):
                continue
            if not (new := self._read(join[0], self._options)):
                continue
            is_captions = (
                new.captions.fields[0] in table.fields and standing(new) < Standing.DOUBTFUL
            )
            if not is_captions or (own and len(own.paths) > len(new.paths)):
                self._found.remove(new)
                continue
            for key in (each.key for each in (table, *join[1])):
                self._problems.pop(key, None)
                self._unclear.pop(key, None)
                self._found = [each for each in self._found if each is not alone.get(key)]
        captions = {key for key, each in alone.items() if each.captions.is_named}
        self._spare = [table for table in self._spare if table.key not in captions]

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

    def _named_after_photos(self, listing: Listing) -> dict[str, list[Path]]:
        """A text file for each photo, kept in a folder of their own."""
        lists = {table.path for table in self._spare if split_within(table.path.name)}
        files = {
            path.relative_to(self._source).with_suffix("").as_posix(): [path]
            for path in listing.texts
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

    def _apply_split_lists(self, chosen: Sequence[Annotations], spare: list[Table]) -> list[Table]:
        lists = SplitLists(self._source)
        used = [table for table in spare if lists.add(table, self._photos.near(table.path))]
        for table in used:
            self._problems.pop(table.key, None)
        for each in chosen:
            lists.apply(each)
        return used

    def _account(self, listing: Listing | None, chosen: Sequence[Annotations]) -> None:
        """Names every file and photo that nothing else has mentioned."""
        if not listing:
            accounting.log_unused(list(self._problems.values()), [])
            return
        mentioned = {*self.files_used, *(path for path, _ in self._problems)}
        mentioned.update(each.table.path for each in self._found)
        files = [path for path in listing.files if path not in mentioned]
        captioned, root = set().union(*(each.paths for each in chosen)), self._source.resolve()
        photos = [name for name in listing.photos if f"{root}/{name}" not in captioned]
        per_photo = next((each for each in chosen if each.table.path.is_dir()), None)
        if per_photo:
            per_photo.skipped += self._without_partner(listing, photos, per_photo)
        problems = list(self._problems.values())
        if len(photos) > len(captioned):  # Their captions may be in a file that cannot be read.
            problems += filter(None, map(unreadable_format, files))
        accounting.log_unused(problems, files)
        if not per_photo:
            accounting.log_uncaptioned(photos, len(captioned))

    def _without_partner(
        self, listing: Listing, photos: Sequence[str], table: Annotations
    ) -> list[Skipped]:
        """The photos that have no file of captions, and the text files that have no photo."""
        listed = {item.source.rpartition(" (")[0] or item.source for item in table.skipped}
        listed.update(item.name for item in table.items)
        reason = "no .txt file beside it" if listing.text_sidecars else "no caption"
        skipped = [
            Skipped(name, f"The image has {reason}.") for name in photos if name not in listed
        ]
        for path in listing.texts if listing.text_sidecars else ():
            if self._problems.pop((path, ""), None):
                name = path.relative_to(self._source).as_posix()
                skipped.append(Skipped(name, "The image file of this name is missing."))
        return skipped


def _keys(table: Table, alone: Annotations | None) -> list[str]:
    """A table whose `image` field leads to photos is not to be joined by its rows' numbers."""
    is_settled = alone and alone.paths and photo_name(alone.photo.field) < PhotoName.ID
    return [alone.photo.field] if alone and is_settled else table.fields


def _holds_lines(path: Path) -> bool:
    suffix = content_suffix(path)
    return suffix in TEXT_SUFFIXES or bool(_LANGUAGE_SUFFIX.fullmatch(suffix))


def _may_hold_captions(path: Path) -> bool:
    is_known = content_suffix(path) in SUFFIXES or _holds_lines(path)
    return is_known and path.is_file()


def _is_ours(path: Path) -> bool:
    return is_shard_name(path.name) or (path.name == MANIFEST_FILE and is_prepared(path.parent))
