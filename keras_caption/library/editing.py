"""A captioned folder, opened to read and correct its captions one at a time."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.images.folders import find_photos
from keras_caption.library.history import HISTORY_FOLDER, SIDECARS, History, history_owners
from keras_caption.library.migrations import REPLACED_FILE, CachedTextStamps, replaced_captions
from keras_caption.library.names import PhotoNames, changed_at, file_state
from keras_caption.library.places import Findings, Places
from keras_caption.library.records import Item, Record, Version
from keras_caption.library.sidecars import has_sidecar
from keras_caption.library.table import SEPARATORS, CaptionTable, check_table_name
from keras_caption.metadata.descriptions import STAMP_PROPERTY, read_xmp, xmp_sidecars
from keras_caption.metadata.stamps import one_line
from keras_caption.storage.files import PathLike
from keras_caption.storage.outputs import Output, check_outputs, mentions

_PHOTOS_SAMPLED = 200


class Conflict(CaptionError):
    """The photo's caption or keywords are no longer what the person saw. `item` has them."""

    def __init__(self, item: Item):
        super().__init__(f"The caption of {item.name} was changed in another place.")
        self.item = item


class Library:
    """Photos are named by their path from `folder`. It is safe among threads, and beside a run.

    Args:
        out: The table. It is looked for in and above the folder, and in the working folder.
        sidecar: A kind of sidecar to write, besides those that the photos have from us.
    """

    def __init__(self, folder: PathLike, out: PathLike | None = None, sidecar: str | None = None):
        self.folder = Path(folder)
        if not self.folder.is_dir():
            raise CaptionError(f"{folder} is not a folder. Name the folder that holds the photos.")
        self._names = PhotoNames(folder)
        self._photos = self._find_photos()
        if out is not None:
            check_table_name(out)
        table = _find_table(self.folder) if out is None else CaptionTable(out)
        options = _sidecar_options(list(self._photos.values())) | ({sidecar} if sidecar else set())
        if not table and not options:
            raise CaptionError(
                f"No table or sidecars of keras-caption were found for {folder}. Name the table "
                f"with --out, or make one with `keras-caption caption {folder} --out library.csv`."
            )
        self.table = table.path if table else None
        self.sidecars = tuple(sorted(options & {"txt", "xmp"}))
        self._places = Places(table, options)
        self._lock = threading.RLock()
        self._items: dict[str, Item] = {}
        self._is_listed = False
        self._seen: dict[str, int] = {}  # hashes of each item's row and history
        self._states: dict[str, int] = {}  # and of its sidecars' states

    def items(self) -> list[Item]:
        """All photos, as they were at the last `refresh`, `get` or `save`."""
        with self._using():
            if not self._is_listed:
                self._places.follow(dict.fromkeys(self._photos.values()), thoroughly=False)
                for name, key in self._photos.items():
                    self._items[name] = self._without_its_files(name, key) or self.get(name)
                self._is_listed = True
            return [self._items[name] for name in self._photos if name in self._items]

    def refresh(self) -> bool:
        """Takes up what has changed in the files. Returns whether any item has changed."""
        self.items()
        photos, places = self._find_photos(), self._places
        with self._using():
            if has_changed := photos.keys() != self._photos.keys():
                places.follow(dict.fromkeys(photos.values()), thoroughly=False)
            self._photos = photos
            if places.table:
                places.table.refresh()
            for history in places.histories:
                history.refresh()
        for name, key in photos.items():
            with self._lock:
                files = tuple(map(file_state, self._sidecar_paths(key)))
                if name not in self._states:  # They are as the history has them, unless newer.
                    read_at = places.histories[0].changed_at(key)
                    is_known = all(changed_at(state) <= read_at for state in files)
                    self._states[name] = hash(files) if is_known else 0
                if (hash(files), self._lines(key)) != (self._states[name], self._seen.get(name)):
                    self._states[name] = hash(files)
                    has_changed |= self._items.get(name) != self.get(name)
        return has_changed

    def get(self, name: str) -> Item:
        """Reads its row and sidecars now. A `KeyError` says that it is none of the photos."""
        with self._using():
            found = self._read(name)
            stored = self._places.histories[-1].get(found.key).versions
            if any(
                v.author != "model" and v.id not in stored for v in found.record.versions.values()
            ):
                with suppress(OSError):  # It can still be looked at.
                    self._places.remember(found)
            return self._item(name, found)

    def save(
        self,
        name: str,
        seen: str,
        caption: str | None = None,
        keywords: Sequence[str] | None = None,
    ) -> Item:
        """Writes a person's edit to the table and the sidecars, or raises a `Conflict`.

        Args:
            seen: The `version` of the item that the person saw.
            caption: It replaces the rivals too. The same words accept a caption, and "" rejects it.
            keywords: The whole new list.
        """

        def edit(record: Record, item: Item) -> None:
            if keywords is not None:
                record.set_keywords(list(filter(None, map(one_line, keywords))), item.keywords)
                if self._places.table and record.words():
                    self._places.table.wants_keywords = True
            if caption is not None:
                confidence = item.confidence if one_line(caption) == item.caption else None
                record.write(Version("", caption, "person", "review", 0, confidence))

        return self._edit(name, seen, edit)

    def restore(self, name: str, seen: str, version_id: str) -> Item:
        """Makes a version from `history` stand again, as its author's. "" leaves no caption."""
        versions = {each.id: each for each in self.history(name)}
        if not (version := versions.get(version_id) if version_id else _NO_CAPTION):
            raise CaptionError(f"{name} has never had that caption.")

        def edit(record: Record, _: Item) -> None:
            record.replaced |= record.versions.keys()
            record.write(version)

        return self._edit(name, seen, edit)

    def history(self, name: str) -> list[Version]:
        """Every caption that the photo has had, newest first."""
        with self._using():
            found = self._read(name)
            return self._versions(found.key, found.record)

    def replaced(self) -> Iterator[tuple[str, Version]]:
        """What people wrote and is not a photo's caption now, also for photos that are gone."""
        self.items()
        for key, record in self._records():
            name = self._names.name(key)
            item = self._items.get(name)
            said = {"", item.caption if item else ""}
            for version in self._versions(key, record):
                if version.author != "model" and version.text not in said:
                    said.add(version.text)
                    yield name, version
            for word in record.words("removed"):
                yield name, Version("", word, "person", "keyword")

    def forget(self) -> None:
        """Erases from the folder's histories whatever no row or sidecar has any longer."""

        def standing(is_shown: Callable[[str], bool], key: str, record: Record) -> Record:
            if not self._holds(key):
                return record
            record.versions = {i: v for i, v in record.versions.items() if i not in record.replaced}
            record.keywords = {k: w for k, w in record.keywords.items() if w.word in record.words()}
            record.keyword_lists = {}
            # A rejection is kept, as it leaves no text file.
            has_words = record.words() or any(each.text for each in record.versions.values())
            return record if os.path.lexists(key) and (is_shown(key) or not has_words) else Record()

        self.items()
        with self._using():
            for key, record in list(self._records()):
                for history in self._places.histories:
                    if history.last_line(key):
                        history.put(key, record)  # Each must know what the other has replaced.
            for owner in self._history_owners():
                is_shown = (
                    (lambda key: has_sidecar(Path(key)))
                    if owner.name == SIDECARS
                    else CaptionTable(owner).rows.__contains__
                )
                History(owner).tidy(functools.partial(standing, is_shown), always=True)
                for copy in (owner.parent / HISTORY_FOLDER).glob("copy-*"):
                    if copy.name.endswith(f"-{owner.name}"):
                        copy.unlink()
            folders = {Path(key).parent for key in self._photos.values()}
            for folder in folders | ({self.table.parent} if self.table else set()):
                if all(map(self._holds, self._replaced_in(folder))):
                    (folder / REPLACED_FILE).unlink(missing_ok=True)

    def _find_photos(self) -> dict[str, str]:
        """Their keys, by their names."""
        key = PhotoNames().key
        return {self._names.name(file): key(file) for file in find_photos(self.folder).files}

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except OSError as error:
                raise CaptionError(f"Cannot use {error.filename}: {error.strerror}.") from None

    def _read(self, name: str, identify: bool = False) -> Findings:
        if name not in self._photos:
            raise KeyError(name)
        return self._places.read(self.folder / name, identify)

    def _item(self, name: str, found: Findings) -> Item:
        self._seen[name] = self._lines(found.key)
        self._items[name] = found.record.item(name, found.photo, found.shown)
        return self._items[name]

    def _edit(self, name: str, seen: str, edit: Callable[[Record, Item], None]) -> Item:
        places = self._places
        with self._using():
            if self._read(name, identify=True).is_new_picture:
                places.follow(dict.fromkeys(self._photos.values()))
            if (item := self.get(name)).version != seen:
                raise Conflict(item)
            found = self._read(name, identify=True)
            if found.problems or not places.can_name(found.photo):
                raise next(iter(found.problems), CaptionError(f"Rename {name!r} to caption it."))
            # What cannot be written everywhere is written nowhere.
            check_outputs([Output(self.table, "--out", lambda _: True)] if self.table else [])
            for sidecar in found.sidecars:
                places.check_writable(sidecar.path)
            places.identify(found)
            edit(found.record, item)
            if not found.record.standing():
                found.record.write(_NO_CAPTION)
            places.write(found)
            if places.table:
                places.table.save()
            if found.problems:
                raise found.problems[0]
            return self.get(name)

    def _lines(self, key: str) -> int:
        row = self._places.table and self._places.table.rows.get(key)
        return hash((row and row.line, *(each.last_line(key) for each in self._places.histories)))

    def _sidecar_paths(self, key: str) -> list[str]:
        stem = key.rpartition(".")[0]
        return [f"{key}.xmp", f"{stem}.xmp", *([f"{stem}.txt"] if "txt" in self.sidecars else [])]

    def _without_its_files(self, name: str, key: str) -> Item | None:
        """From its row and history, which is far quicker. None if only a sidecar can tell."""
        row = self._places.table and self._places.table.read(key)
        record = self._places.histories[-1].get(key, refresh=False)
        if not (row or record.versions) and any(map(file_state, self._sidecar_paths(key))):
            return None
        record.merge([row] if row else [])
        self._seen[name] = self._lines(key)
        return record.item(name, self.folder / name, row or None)

    def _holds(self, key: str) -> bool:
        return self._names.name(key) in self._photos or not self._names.name(key).startswith("../")

    def _history_owners(self) -> list[Path]:
        """Also in folders that have no photos left, and of tables that have been renamed."""
        hidden = (path.parent for path in self.folder.rglob(HISTORY_FOLDER))
        folders = {*hidden, *(Path(key).parent for key in self._photos.values())}
        found = [owner for folder in folders for owner in history_owners(folder)]
        if self.table:
            beside = history_owners(self.table.parent)
            found += [each for each in beside if each == self.table or not each.exists()]
        return sorted({each.parent.resolve() / each.name for each in found})

    def _records(self) -> Iterator[tuple[str, Record]]:
        """With the edits that no run has met yet. Another table's history is its own matter."""
        records = {key: Record() for key in self._photos.values()}
        for owner in self._history_owners():
            if not owner.exists() or self.table and owner.samefile(self.table):
                history = History(owner)
                for key in filter(self._holds, history.photos()):
                    records.setdefault(key, Record()).update(history.get(key, refresh=False))
        for key, record in sorted(records.items()):
            is_the_models = all(each.author == "model" for each in record.versions.values())
            name = self._names.name(key)
            if name in self._photos and (record.words("person") or not is_the_models):
                with self._using():
                    self._item(name, found := self._read(name))
                found.record.replaced |= record.versions.keys() - found.record.versions.keys()
                found.record.versions = record.versions | found.record.versions
                record = found.record
            yield key, record

    def _versions(self, key: str, record: Record) -> list[Version]:
        folders = dict.fromkeys([Path(key).parent, *([self.table.parent] if self.table else [])])
        older = (self._replaced_in(folder).get(key, ()) for folder in folders)
        versions = [*itertools.chain(*older), *record.versions.values()]
        return sorted(versions, key=lambda version: version.time)[::-1]

    @functools.cached_property
    def _replaced_in(self) -> Callable[[Path], dict[str, list[Version]]]:
        return functools.cache(replaced_captions)


_NO_CAPTION = Version("", "", "model", "review")  # which the next run fills


def _find_table(folder: Path) -> CaptionTable | None:
    """The one with our stamps, or our history, that names photos in the folder."""
    real = folder.resolve()
    near = dict.fromkeys([real, real.parent, Path.cwd()])
    paths = [path for each in near for end in SEPARATORS for path in each.glob(f"[!.]*{end}")]
    owners = (owner for each in (*near, *real.parents) for owner in history_owners(each))
    ours = [owner for owner in owners if owner.name != SIDECARS]
    tables = []
    for path in filter(Path.is_file, dict.fromkeys([*ours, *paths])):
        with suppress(OSError, *(() if path in ours else (CaptionError,))):
            if path in ours or any(
                mentions(b"image", b"caption", c)(path) for c in (b"stamp", b"confidence")
            ):
                table = CaptionTable(path)
                if any(key.startswith(os.path.normcase(real / "_")[:-1]) for key in table.rows):
                    tables.append((path in ours, table))
    # A copy of a table has no history.
    found = [table for has_history, table in tables if has_history] or [t for _, t in tables]
    if len(found) > 1:
        names = ", ".join(sorted(str(table.path) for table in found))
        raise CaptionError(f"Several tables have photos of {folder}: {names}. Name one with --out.")
    return next(iter(found), None)


def _sidecar_options(keys: Sequence[str]) -> set[str]:
    """Those with which we have written sidecars there. Earlier releases left only their stamps."""
    history, old_stamps, options = History(), CachedTextStamps(), set[str]()
    by_folder = {os.path.dirname(key): key for key in keys if history.last_line(key)}  # noqa: PTH120
    for key in by_folder.values():
        options |= history.get(key).sidecar_options
    for key in keys[:: 1 + len(keys) // _PHOTOS_SAMPLED]:
        options |= history.get(key).sidecar_options
        options |= {"txt"} if old_stamps.at(Path(key).with_suffix(".txt")) else set()
        for path in xmp_sidecars(Path(key)):
            with suppress(CaptionError):
                options |= {"xmp"} if read_xmp(path).value(STAMP_PROPERTY) else set()
    return options
