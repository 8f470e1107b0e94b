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
from keras_caption.library.history import HISTORY_FOLDER, SIDECARS, History
from keras_caption.library.migrations import REPLACED_FILE, CachedTextStamps, replaced_captions
from keras_caption.library.names import PhotoNames, file_state
from keras_caption.library.places import Findings, Places
from keras_caption.library.records import Item, Record, Version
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
                f"with --out, or add --sidecar. `keras-caption caption {folder} --out "
                "library.csv` makes a table."
            )
        self.table = table.path if table else None
        self.sidecars = tuple(sorted(options & {"txt", "xmp"}))
        self._places = Places(table, options)
        self._lock = threading.RLock()
        self._items: dict[str, Item] = {}
        self._states: dict[str, int] = {}  # of each photo's row, history and sidecars

    def items(self) -> list[Item]:
        """All photos, as they were at the last `refresh`, `get` or `save`."""
        if not self._items:
            self.refresh()
        with self._lock:
            return [self._items[name] for name in self._photos if name in self._items]

    def refresh(self) -> bool:
        """Takes up what has changed in the files. Returns whether any item has changed."""
        photos, places = self._find_photos(), self._places
        with self._using():
            has_changed = photos.keys() != self._photos.keys()
            if has_changed or not self._items:
                places.follow(dict.fromkeys(photos.values()))
            self._photos = photos
            if places.table:
                places.table.refresh()
            for history in places.histories:
                history.refresh()
        for name, key in photos.items():
            with self._lock:
                if (state := self._state(key)) != self._states.get(name):
                    before = self._items.get(name)
                    item = before is None and self._from_history(name, key) or self.get(name)
                    self._items[name], self._states[name] = item, state
                    has_changed |= item != before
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
        self.refresh()
        for key, record in self._records():
            name = self._names.name(key)
            said = {"", self._items[name].caption if name in self._photos else ""}
            for version in self._versions(key, record):
                if version.author != "model" and version.text not in said:
                    said.add(version.text)
                    yield name, version

    def forget(self) -> None:
        """Erases from the histories whatever does not stand, and the photos that are gone."""
        self.refresh()

        def standing(key: str, record: Record) -> Record:
            if not self._holds(key):
                return record
            record.versions = {i: v for i, v in record.versions.items() if i not in record.replaced}
            record.keywords = {k: w for k, w in record.keywords.items() if w.word in record.words()}
            record.keyword_lists = {}
            return record if os.path.lexists(key) else Record()

        with self._using():
            for key, record in list(self._records()):
                for history in self._places.histories:
                    if history.last_line(key):
                        history.put(key, record)  # Each must know what the other has replaced.
            for history in self._places.histories:
                history.tidy(standing, always=True)
            folders = {Path(key).parent for key in self._photos.values()}
            for folder in folders | ({self.table.parent} if self.table else set()):
                (folder / REPLACED_FILE).unlink(missing_ok=True)
                for copy in (folder / HISTORY_FOLDER).glob("copy-*"):
                    copy.unlink()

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
        self._items[name] = found.record.item(name, found.photo, found.shown)
        return self._items[name]

    def _edit(self, name: str, seen: str, edit: Callable[[Record, Item], None]) -> Item:
        places = self._places
        with self._using():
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

    def _state(self, key: str) -> int:
        table = self._places.table
        row = table and table.rows.get(key)
        lines = [history.last_line(key) for history in self._places.histories]
        return hash((row and row.line, *lines, *map(file_state, self._sidecar_paths(key))))

    def _sidecar_paths(self, key: str) -> list[str]:
        stem = key.rpartition(".")[0]
        return [f"{key}.xmp", f"{stem}.xmp", *([f"{stem}.txt"] if "txt" in self.sidecars else [])]

    def _from_history(self, name: str, key: str) -> Item | None:
        """Without opening the photo or its sidecars, if none is newer than the history."""
        places = self._places
        history, row = places.histories[-1], places.table and places.table.read(key)
        read_at = history.changed_at(key)
        for state in filter(None, map(file_state, self._sidecar_paths(key))):
            if not state.rpartition(":")[2].isdigit() or int(state.rpartition(":")[2]) > read_at:
                return None
        record = functools.reduce(Record.update, (h.get(key, False) for h in places.histories))
        count = len(record.versions)
        record.merge([row] if row else [])
        if not count or len(record.versions) > count:
            return None
        return record.item(name, self.folder / name, row or None)

    def _holds(self, key: str) -> bool:
        return self._names.name(key) in self._photos or not self._names.name(key).startswith("../")

    def _records(self) -> Iterator[tuple[str, Record]]:
        keys = {key for history in self._places.histories for key in history.photos()}
        for key in sorted(filter(self._holds, keys | set(self._photos.values()))):
            yield key, functools.reduce(Record.update, (h.get(key) for h in self._places.histories))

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
    histories = (each / HISTORY_FOLDER for each in (*near, *real.parents))
    ours = [
        each.parent.parent / each.stem
        for hidden in filter(os.path.isdir, histories)
        for each in hidden.glob("*.jsonl")
        if each.stem != SIDECARS
    ]
    tables = []
    for path in filter(Path.is_file, dict.fromkeys([*ours, *paths])):
        with suppress(OSError, *(() if path in ours else (CaptionError,))):
            if path in ours or mentions(b"written_by", b"stamp")(path):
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
