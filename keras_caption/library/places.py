"""Reads every place that holds a photo's caption into its record, and writes the record back."""

from __future__ import annotations

import errno
import functools
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from keras_caption.errors import CaptionError
from keras_caption.images.folders import MANAGED_SUFFIXES
from keras_caption.images.photos import is_raw_name
from keras_caption.library.history import HISTORY_FOLDER, SIDECARS, History
from keras_caption.library.migrations import CachedTextStamps
from keras_caption.library.names import PhotoNames, file_state, renamings
from keras_caption.library.records import PHOTO, TABLE, Reading, Record, Version
from keras_caption.library.sidecars import TextSidecar, XmpSidecar, has_sidecar, xmp_path
from keras_caption.library.table import CaptionTable
from keras_caption.metadata.descriptions import own_caption, xmp_sidecars
from keras_caption.metadata.embedded import Embedded
from keras_caption.metadata.fingerprints import VERSION_2_LENGTH, fingerprint, version_2_fingerprint
from keras_caption.metadata.stamps import UNWRITABLE, one_line
from keras_caption.storage.files import PathLike, atomic_path
from keras_caption.storage.outputs import Output, check_outputs

Sidecar = TextSidecar | XmpSidecar


@dataclass
class Findings:
    """One photo at this moment."""

    photo: Path
    key: str
    record: Record
    row: Reading | None = None
    sidecars: list[Sidecar] = field(default_factory=list)  # that we write
    readings: list[Reading] = field(default_factory=list)  # of all places
    outdated: list[Reading] = field(default_factory=list)  # had gone back to an earlier text
    is_new_picture: bool = False
    is_overruled: bool = False  # a person's caption, by an edit that cannot show what it saw
    problems: list[CaptionError] = field(default_factory=list)

    @property
    def shown(self) -> Reading | None:
        return self.row or next((sidecar.reading for sidecar in self.sidecars), None)


class Places:
    """The table and the sidecars of some photos, with their histories.

    Args:
        sidecar_options: The kinds to write, "xmp" and "txt", and "alt_text" and "lightroom".
        inputs: Files that a sidecar which is a link must not lead to.
    """

    def __init__(
        self,
        table: CaptionTable | None,
        sidecar_options: Collection[str],
        inputs: Sequence[PathLike] = (),
    ):
        self.table = table
        self.sidecar_options = set(sidecar_options)
        self.sidecars_written: set[Path] = set()
        self.key = PhotoNames().key
        self.table_history = History(table.path) if table else None
        self.sidecar_history = History()
        self._inputs = [*inputs, *([table.path] if table else [])]
        self._fingerprint = functools.lru_cache(None)(lambda photo, _state: fingerprint(photo))
        self._folder_problem = functools.cache(_why_no_sidecars)
        self._old_stamps = CachedTextStamps()
        self._owners: dict[str, str] = {}

    @property
    def histories(self) -> list[History]:
        """Those that we write. The sidecars' is read in any case."""
        sidecars = [self.sidecar_history] if self.sidecar_options else []
        return sidecars + ([self.table_history] if self.table_history else [])

    def follow(self, keys: Collection[str], thoroughly: bool = True) -> None:
        """Meets the library's photos. Those that have been renamed get their rows and records.

        Args:
            thoroughly: Also finds photos that have taken each other's names, for which every file
                that has changed must be read.
        """
        for key in sorted(keys, key=is_raw_name):
            self._owners.setdefault(key.rpartition(".")[0], key)
        self.sidecar_history.open(keys)
        histories = filter(None, (self.sidecar_history, self.table_history))
        pictures = {history: history.pictures() for history in histories}
        held: dict[History | CaptionTable, dict[str, str]] = {
            history: {key: picture for key, (picture, _) in each.items()}
            for history, each in pictures.items()
        }
        if self.table and (rows := self.table_history):
            held[self.table] = self.table.pictures(held[rows], lambda key: rows.get(key).namesakes)
        states = {key: file_state(key) for key in keys} if thoroughly else {}
        found = {
            key: [picture]
            for each in pictures.values()
            for key, (picture, state) in each.items()
            if state == states.get(key)
        }
        if not any(
            thoroughly and picture and [picture] != found.get(key)
            if key in keys
            else not os.path.lexists(key)
            for store in held.values()
            for key, picture in store.items()
        ):
            return  # Nothing has lost its photo, so new photos need not be read yet.
        known = found if thoroughly else list(held.values())[-1]
        is_old = VERSION_2_LENGTH in {
            len(each) for store in held.values() for each in store.values()
        }
        unknown = [key for key in keys if key not in known and self.can_name(key)]
        for key in tqdm(unknown, "Comparing", None, False, unit="photo", disable=None):
            found[key] = [self._fingerprint(Path(key), file_state(key))]
            found[key] += [version_2_fingerprint(Path(key))] if is_old else []
        for store, fingerprints in held.items():
            # A folder that takes no history takes no sidecars either.
            with suppress(*[OSError] if store is self.sidecar_history else []):
                store.move(renamings(fingerprints, found, self._is_bare))

    def can_name(self, photo: PathLike) -> bool:
        return not (self.table and UNWRITABLE.search(self.table.names.name(photo)))

    def read(self, photo: Path, identify: bool = True) -> Findings:
        """Unless `identify`, the picture is taken to be the one that we last saw."""
        key = self.key(photo)
        records = [self.sidecar_history.get(key)]
        if self.table and self.table_history:
            self.table.refresh()
            records.append(self.table_history.get(key))
        state = file_state(photo)
        known = next((each.photo for each in records if each.file == state), "")
        record = functools.reduce(Record.update, records)
        found = Findings(photo, key, record, self.table.read(key) if self.table else None)
        self._read_files(found)
        readings = [*filter(None, [found.row]), *found.readings]
        stamps = [each.stamp for each in readings if each.stamp and each.place != PHOTO]
        former = record.photo or next((stamp.photo for stamp in stamps), "")
        if known or identify and (former or any(each.text is not None for each in readings)):
            self.identify(found, known)
        if any(each.stamp and each.stamp.version_2 for each in readings):
            old = version_2_fingerprint(photo)
            former = record.photo if former == old else former
            readings = [_with_fingerprint(each, old, record.photo) for each in readings]
        found.is_new_picture = bool(former and record.photo and former != record.photo)
        stood = [each for each in record.standing() if each.author != "model" and each.text]
        found.readings, found.outdated = readings, record.merge(readings)
        if (gone := [each for each in stood if each.id in record.replaced]) and record.standing():
            source = record.standing()[0].source
            if source == TABLE:
                found.is_overruled = not (found.row and found.row.stamp)
            else:
                found.is_overruled = any(each.source != source for each in gone)
        for each in (each for each in readings if each.place == "txt" and each.stamp):
            record.note(each._replace(stamp=None))  # It was the cache's, and is needed no more.
        return found

    def identify(self, found: Findings, known: str = "") -> None:
        """Gives the record the photo's fingerprint, for which the whole file may be read."""
        state = file_state(found.photo)
        if picture := known or self._fingerprint(Path(found.key), state):
            found.record.photo, found.record.file = picture, state

    def write(self, found: Findings, caption: Version | None = None) -> None:
        """Writes `caption`, or else what stands. A place that holds one of two rivals keeps it."""
        record, table = found.record, self.table
        if not record.photo:
            self.identify(found)
        standing = [caption] if caption else record.standing(found.shown)
        record.sidecar_options |= self.sidecar_options if found.sidecars else set()

        def version_for(place: Reading | None) -> Version:
            text = place and place.text is not None and one_line(place.text)
            return next((each for each in standing if each.text == text), standing[0])

        for sidecar in found.sidecars:
            with self._sidecar_problems(found):
                version, words = version_for(sidecar.reading), record.words()
                if new := sidecar.with_caption(version.text, words, record.stamp(version, words)):
                    self.check_writable(sidecar.path)
                    self.sidecar_history.put(found.key, record)  # before its old text is gone
                    self._replace(sidecar, new[0])
                    record.note(new[1])
        if table:
            listed = record.words() if table.has_keywords else None
            if found.row and found.row.keywords and set(found.row.keywords) == set(listed or ()):
                listed = found.row.keywords  # in the person's order
            stamp = record.stamp(version := version_for(found.row), listed)
            table.put(found.key, table.names.name(found.photo), version, listed, stamp)
            record.note(Reading(TABLE, version.text, stamp, listed))
        self.remember(found)

    def remember(self, found: Findings) -> None:
        record = found.record
        if self.table_history:
            self.table_history.put(found.key, record)
        if found.sidecars:
            with self._sidecar_problems(found):
                if not self._folder_problem(found.photo.parent):  # Else none will be written.
                    self.sidecar_history.put(found.key, record)

    def check_writable(self, sidecar: Path) -> None:
        if not sidecar.parent.is_dir():
            raise CaptionError(f"{sidecar.parent} has been moved. Run the command again.")
        if problem := self._folder_problem(sidecar.parent):
            raise CaptionError(problem)
        if os.path.lexists(sidecar):
            inputs = self._inputs if sidecar.is_symlink() else []
            check_outputs([Output(sidecar, "--sidecar", lambda _: True)], inputs=inputs)

    def _is_bare(self, key: str) -> bool:
        return not (self.table and key in self.table.rows or has_sidecar(Path(key)))

    def _read_files(self, found: Findings) -> None:
        """The sidecars that we write, the others, and then the photo."""
        photo, options, embedded = found.photo, self.sidecar_options, Embedded(found.photo)
        own, own_stamp = own_caption(photo, embedded)
        owner = self._owners.get(found.key.rpartition(".")[0], found.key)
        ours = xmp_path(photo, "lightroom" in options) if "xmp" in options else None
        for path in dict.fromkeys(filter(None, [ours, *xmp_sidecars(photo)])):
            with self._sidecar_problems(found) if path == ours else suppress(CaptionError):
                xmp = XmpSidecar(photo, path, embedded, own, "alt_text" in options)
                if all(each.place != xmp.reading.place for each in found.readings):
                    found.readings.append(xmp.reading)
                if path == ours:
                    is_shared = path.stem == photo.stem and not is_raw_name(photo.name)
                    self._claim(found, xmp, owner if is_shared else found.key)
        # A text file that we have never written may hold anything, such as a detector's labels.
        is_new = "txt" not in found.record.last_seen
        old = self._old_stamps if is_new and self._old_stamps else None
        stamp = old.at(photo.with_suffix(".txt")) if old else None
        is_twin = is_raw_name(photo.name) and not is_raw_name(owner)  # Its JPEG has the file.
        if ("txt" in options or stamp or not is_new) and not is_twin:
            with self._sidecar_problems(found) if "txt" in options else suppress(CaptionError):
                txt = TextSidecar(photo)
                if old and txt.reading.text is not None:
                    picture = version_2_fingerprint(photo)
                    stamp = old.of(picture, txt.reading.text) or stamp
                    txt.reading = txt.reading._replace(stamp=stamp)
                found.readings += [txt.reading] if owner == found.key else []
                if "txt" in options:
                    self._claim(found, txt, owner)
        is_hidden = any(each.keywords is not None for each in found.readings)
        words = None if is_hidden else tuple(embedded.keywords()) or None
        found.readings.append(Reading(PHOTO, own, own_stamp, words))

    def _claim(self, found: Findings, sidecar: Sidecar, owner: str) -> None:
        if owner == found.key:
            found.sidecars.append(sidecar)
        elif not sidecar.reading.text:
            raise CaptionError(
                f"{found.photo} gets no sidecar, because {sidecar.path} is that of "
                f"{Path(owner).name}. Rename one of them."
            )

    def _replace(self, sidecar: Sidecar, content: bytes) -> None:
        if file_state(sidecar.path) != sidecar.state:
            raise CaptionError(f"{sidecar.path} was saved by another program just now. Try again.")
        if content:
            with atomic_path(sidecar.path) as partial:
                partial.write_bytes(content)
        else:
            sidecar.path.unlink()
        self.sidecars_written.add(sidecar.path)

    @contextmanager
    def _sidecar_problems(self, found: Findings) -> Iterator[None]:
        """They cost neither the photo its row, nor another photo its sidecar."""
        try:
            yield
        except CaptionError as error:
            found.problems.append(error)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            problem = (
                f"The sidecar of {found.photo} cannot be written ({error.strerror}). Check it."
            )
            found.problems.append(CaptionError(problem))


def _with_fingerprint(reading: Reading, old: str, new: str) -> Reading:
    if reading.stamp and reading.stamp.photo == old:
        return reading._replace(stamp=reading.stamp._replace(photo=new))
    return reading


def _why_no_sidecars(folder: Path) -> str | None:
    if any(name.lower().endswith(MANAGED_SUFFIXES) for name in folder.resolve().parts):
        return f"{folder} belongs to a photo manager, so it gets no sidecars. Export the photos."
    for path in (folder / HISTORY_FOLDER, folder / HISTORY_FOLDER / f"{SIDECARS}.jsonl"):
        if os.path.lexists(path) and not os.access(path, os.R_OK | os.W_OK):
            return f"{path} holds the history of these sidecars. Ask its owner to let you write it."
    try:
        check_outputs([Output(folder, "--sidecar", folder=True)])
    except CaptionError:
        return f"{folder} takes no new file, so it gets no sidecars. Check its permissions."
    return None
