"""Finding the tables of a source that hold its captions, and those that list its splits."""

from __future__ import annotations

import fnmatch
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.images.folders import visible_files
from keras_caption.images.photos import is_image_name
from keras_caption.readers.annotations import Annotations, select
from keras_caption.readers.columns import choose_photo, sample_fields
from keras_caption.readers.conventions import KEY, content_suffix, split_within
from keras_caption.readers.formats import SUFFIXES, parallel_table, read_tables, unreadable_format
from keras_caption.readers.joins import joined, names_photos
from keras_caption.readers.lookup import Photos, without_raw_twins
from keras_caption.readers.packed import Spool
from keras_caption.readers.per_photo import TEXT_SUFFIXES, embedded_table, is_takeout, sidecar_table
from keras_caption.readers.precedence import Rank, has_result_fields, preferred, rank_of
from keras_caption.readers.schema import NotAnnotations, Options, Table
from keras_caption.readers.splits import SplitLists, split_of_table
from keras_caption.storage.manifest import SPLITS, Skipped, is_prepared_file

logger = logging.getLogger(__name__)

_SHOWN = 5
_MOST_TABLES_JOINED = 200
# What else downloads such as Flickr8k and COCO hold, some of it very large.
_NOT_CAPTIONS = re.compile(
    r"(readme|licen[cs]es?|credits|attributions?|(expert|crowdflower)annotations)\.\w+"
    r"|(instances|person_keypoints|stuff|panoptic|image_info)_(train|val|test|unlabeled).*\.json"
    r"|(\d+_stats|_info|dataset_infos?)\.json|.*\.lemma\..*|~\$.*",
    re.IGNORECASE,
)
_RESULT_FILE = re.compile(r"result|predict|preds|generated|output", re.IGNORECASE)
_LANGUAGE_SUFFIX = re.compile(r"\.(?!md|py|sh|gz|db|js|pt|xz)[a-z]{2}")


class Search:
    """One search through a source, which is a folder or a file.

    A file that is not wanted, because the user chose others, may still list photos or splits.
    """

    def __init__(self, source: Path, photos: Photos, options: Options) -> None:
        self._source, self._photos, self._options = source, photos, options
        self._spool = Spool()
        self._problems: dict[Path, str] = {}
        self._found: list[Annotations] = []
        self.files_used: list[Path] = []
        is_folder = source.is_dir()
        paths = visible_files(source) if is_folder else sorted(source.parent.glob("[!.]*"))
        pictures = (path for path in paths if is_folder and is_image_name(path.name))
        self._names = without_raw_twins([self._name(path) for path in pictures])
        self._files = [p for p in paths if not is_image_name(p.name) and not is_prepared_file(p)]
        self._wanted = set(self._matching(options.files) if is_folder else [source])

    def run(self) -> list[Annotations]:
        """The tables to read, with their photos located and with the splits that files name."""
        is_whole_folder = self._source.is_dir() and not self._options.files
        texts, jsons, files = self._sorted_files()
        tables = [table for path in files for table in self._tables_in(path)]
        self._read_tables(tables)
        if texts:
            self._read(sidecar_table(self._source, texts, self._options))
        if not self._covered():
            self._read_parallel(tables, [path for path in files if _holds_lines(path)])
        # Opening every photo takes time, and what is in them rarely competes with a caption file.
        if jsons and (2 * self._covered() < len(jsons) or self._options.files):
            self._read(sidecar_table(self._source, jsons, self._options))
        is_decided = self._options.caption_column and self._found
        if is_whole_folder and 2 * self._covered() < len(self._names) and not is_decided:
            self._read(embedded_table(self._source, self._names))
        chosen = self._choose()
        self.files_used += [p for each in chosen for p in each.table.parts or [each.table.path]]
        self._apply_split_lists(chosen, tables)
        if is_whole_folder:
            self._account(chosen)
        return chosen

    def _name(self, path: Path) -> str:
        return path.relative_to(self._source).as_posix()

    def _matching(self, patterns: str | None) -> list[Path]:
        if patterns is None:
            return list(filter(_may_hold_captions, self._files))
        names, found = {self._name(path): path for path in self._files}, []
        for pattern in map(str.strip, patterns.split(",")):
            matches = fnmatch.filter(names, pattern) or fnmatch.filter(names, f"*/{pattern}")
            if not matches:
                raise CaptionError(f"No file in {self._source} fits --files {pattern!r}.")
            found += [names[name] for name in matches]
        return found

    def _sorted_files(self) -> tuple[dict[str, list[Path]], dict[str, list[Path]], list[Path]]:
        """Each photo's text files, each photo's JSON files, and the other files to open."""
        if not self._source.is_dir():
            beside = (p for p in self._files if p.is_file() and _may_go_with(self._source, p))
            return {}, {}, list(dict.fromkeys([self._source, *beside]))
        files = [p for p in self._files if p in self._wanted or _may_hold_captions(p)]
        files = [path for path in files if path.is_file() and not is_takeout(path)]
        owners = self._owners(files, TEXT_SUFFIXES) | self._owners(files, [".json"])
        texts: dict[str, list[Path]] = defaultdict(list)
        jsons: dict[str, list[Path]] = defaultdict(list)
        for path in (path for path in owners if path in self._wanted):
            for name in owners[path]:
                (jsons if path.suffix.lower() == ".json" else texts)[name].append(path)
        return texts, jsons, [path for path in files if path not in owners]

    def _owners(self, files: Sequence[Path], suffixes: Sequence[str]) -> dict[Path, list[str]]:
        """The photos after which files are named: beside them or, if none is, in any folder."""
        stems = {p: self._name(p.with_suffix("")) for p in files if p.suffix.lower() in suffixes}
        photos = defaultdict(list)
        for photo in self._names if stems else ():
            for key in (photo, photo.rpartition(".")[0]):
                photos[key.casefold()].append(photo)
        beside = {path: names for path in stems if (names := photos.get(stems[path].casefold()))}
        # A few JSON files, such as `annotations/1.json`, are rather the parts of a table.
        if beside or (".json" in suffixes and 2 * len(stems) < len(self._names)):
            return beside
        found = self._photos.near(self._source)([(stem, None) for stem in stems.values()])
        pairs = zip(stems, found, strict=True)
        return {path: [stems[path]] for path, photo in pairs if isinstance(photo, str)}

    def _tables_in(self, path: Path) -> list[Table]:
        if path not in self._wanted:
            with suppress(CaptionError):
                return read_tables(path, Options(encoding=self._options.encoding), self._spool)
            return []
        try:
            return read_tables(path, self._options, self._spool)
        except NotAnnotations as error:
            self._problems[path] = str(error)
            return []

    def _read_tables(self, tables: Sequence[Table]) -> None:
        """A table without photos' names is joined, unless it leads to more photos alone."""
        lists = list(filter(names_photos, tables[:_MOST_TABLES_JOINED]))
        for table in (table for table in tables if table.path in self._wanted):
            alone = self._read(table)
            others = [each for each in lists if each.path != table.path and each.fields != [KEY]]
            if names_photos(table) or not (join := joined(table, others)):
                continue
            if new := self._read(join):
                least = len(alone.paths) if alone else 0
                is_better = new.captions.name in table.fields and len(new.paths) >= least
                self._found = [e for e in self._found if e is not (alone if is_better else new)]

    def _read_parallel(self, tables: Sequence[Table], texts: Sequence[Path]) -> None:
        """Pairs each list of photos with the files of lines beside it, or of its split."""
        for names in (table.path for table in tables if table.fields == [KEY] and not table.name):
            split = split_within(names.name)
            partners = [
                path
                for path in texts
                if path != names
                and (path in self._wanted or names == self._source)
                and split_within(path.name) == split
                and (split or path.parent == names.parent)
            ]
            table = parallel_table(names, partners, self._options)
            if table and (new := self._read(table)) and not new.paths:
                self._found.remove(new)

    def _read(self, table: Table) -> Annotations | None:
        finder, fields = self._photos.near(table.path), sample_fields(table)
        try:
            photo = choose_photo(table, fields, finder, self._options.image_column)
            each = Annotations(table, fields, photo, self._options)
        except NotAnnotations as error:
            if table.records:
                self._problems[table.path] = str(error)
            return None
        is_asked_for = self._options.files or table.path == self._source
        if has_result_fields(each) and _RESULT_FILE.search(table.path.stem) and not is_asked_for:
            advice = f"To use them all the same, add --files {self._name(table.path)}"
            self._problems[table.path] = f"{table} holds a model's captions. {advice}"
            return None
        split, origin = split_of_table(table, self._source)
        for item in (item for item in each.items if not item.split):
            item.split, item.split_origin = split, origin
        loose = [item for item in each.items if item.name and item.captions and not item.packed]
        wanted = list({(item.name, item.split): None for item in loose})
        paths = dict(zip(wanted, finder(wanted), strict=True))
        each.skipped += [path for path in paths.values() if isinstance(path, Skipped)]
        for item in loose:
            item.path = path if isinstance(path := paths[item.name, item.split], str) else None
        self._found.append(each)
        return each

    def _covered(self) -> int:
        tables = (each for each in self._found if rank_of(each) < Rank.GENERATED)
        return len({item.path for each in tables for item in each.items if item.captions} - {None})

    def _choose(self) -> list[Annotations]:
        if not self._found:
            raise self._no_captions()
        # A list of addresses may lie beside its downloads, or a file of a split that is not here.
        located = [each for each in self._found if each.paths] or self._found
        for each in (each for each in self._found if each not in located):
            level = logging.INFO if re.match("https?:", each.items[0].name) else logging.WARNING
            logger.log(level, "Not read, as none of its photos is here: %s", each.described())
        parts = {part for each in located for part in each.table.parts if part != each.table.path}
        located = [e for e in located if e.table.path not in parts or rank_of(e) < Rank.LABELS]
        chosen = preferred(located, self._source)
        for each in chosen:
            each.settle()
        select(chosen, self._options)
        for each in chosen:
            for item in each.items:
                if item.problem or not item.name:
                    each.skip(item, item.problem if item.name else "The row names no image.")
            each.items = [item for item in each.items if item.path and item.captions]
        if all(rank_of(e) == Rank.LABELS and not e.captions.has_sentences for e in chosen):
            logger.warning(
                "Found nothing that is called a caption or reads as one, and took %s\n"
                "If that is wrong, name the captions with --caption-column.",
                chosen[0].described(),
            )
        return chosen

    def _apply_split_lists(self, chosen: Sequence[Annotations], tables: Sequence[Table]) -> None:
        read = {(each.table.path, each.table.name) for each in chosen}
        lists = SplitLists(self._source)
        for table in (table for table in tables if (table.path, table.name) not in read):
            if lists.add(table, self._photos.near(table.path)):
                self.files_used.append(table.path)
        for each in chosen:
            lists.apply(each)
            if item := next((i for i in each.items if i.split not in (*SPLITS, None)), None):
                raise CaptionError(
                    f"{each.table}, {item.place}: the split {item.split!r:.80}, from "
                    f"{item.split_origin}, is not train, val or test. Correct it, or put every "
                    "image in one split with `prepare --split train`."
                )

    def _no_captions(self) -> CaptionError:
        if not self._source.is_dir():
            return NotAnnotations(self._problems.get(self._source, f"{self._source} is empty."))
        problems = [*self._problems.values(), *filter(None, map(unreadable_format, self._files))]
        problems = list(dict.fromkeys(problems)) or [_some("Files not used", self._files)]
        return CaptionError(
            f"Found no captions in {self._source}. It needs a table, a workbook or JSON that names "
            "photos and has their captions, a .txt file beside each photo, or descriptions in the "
            "photos' metadata." + "".join(f"\n  {each}" for each in problems[:_SHOWN] if each)
        )

    def _account(self, chosen: Sequence[Annotations]) -> None:
        """Names every file and photo that nothing else has mentioned."""
        captioned, root = set().union(*(each.paths for each in chosen)), self._source.resolve()
        photos = [name for name in self._names if f"{root}/{name}" not in captioned]
        used = {*self.files_used, *(p for each in self._found for p in each.table.parts)}
        used.update(each.table.path for each in self._found)
        files = [path for path in self._files if path not in used]
        problems = {path: self._problems[path] for path in files if path in self._problems}
        if len(photos) > len(captioned):  # Their captions may be in a file that cannot be read.
            problems |= {path: each for path in files if (each := unreadable_format(path))}
        if per_photo := next((each for each in chosen if each.table.path.is_dir()), None):
            known = {item.source.rpartition(" (")[0] or item.source for item in per_photo.skipped}
            bare = (name for name in photos if name not in known)
            per_photo.skipped += [Skipped(name, "The image has no caption.") for name in bare]
            for path in [path for path in problems if _holds_lines(path)]:
                per_photo.skipped.append(Skipped(self._name(path), "No image has this name."))
                del problems[path]
        elif photos:
            level = logging.WARNING if len(photos) > len(captioned) else logging.INFO
            logger.log(level, "%s", _some("Photos that have no caption", photos))
        for problem in list(problems.values())[:_SHOWN]:
            logger.warning("Not read: %s", problem.partition(" Choose one:")[0])
        if files:
            logger.info("%s", _some("Files not used", files))


def _some(what: str, paths: Sequence[Path | str]) -> str:
    names = ", ".join(Path(path).name for path in paths[:_SHOWN])
    more = f" and {len(paths) - _SHOWN:,} more" if paths[_SHOWN:] else ""
    return f"{what}: {names}{more}." if paths else ""


def _may_hold_captions(path: Path) -> bool:
    is_known = content_suffix(path) in SUFFIXES or _holds_lines(path)
    return is_known and not _NOT_CAPTIONS.fullmatch(path.name)


def _may_go_with(source: Path, other: Path) -> bool:
    """Whether a file's name suggests that it lists the splits, or that its lines are parallel."""
    is_twin = other.name.partition(".")[0] == source.name.partition(".")[0]
    is_lines = _holds_lines(other) and (is_twin or bool(split_within(other.name)))
    return is_lines or "split" in other.stem.lower()


def _holds_lines(path: Path) -> bool:
    suffix = content_suffix(path)
    return suffix in TEXT_SUFFIXES or bool(_LANGUAGE_SUFFIX.fullmatch(suffix))
