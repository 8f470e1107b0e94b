"""The table, the sidecars and the page of one run, which all get the caption that stands.

`metadata.authorship` has the rule. This module reads every place, asks it, and writes.
"""

from __future__ import annotations

import errno
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from keras_caption.errors import CaptionError
from keras_caption.images.folders import MANAGED_SUFFIXES
from keras_caption.library.pipeline import decoded
from keras_caption.library.run_options import LibraryOptions
from keras_caption.library.sidecars import TextSidecar, TextStamps, XmpSidecar
from keras_caption.library.table import (
    CaptionTable,
    PhotoNames,
    check_table_name,
    put_aside,
    table_claimed,
)
from keras_caption.metadata import authorship
from keras_caption.metadata.authorship import Author, Entry, checksum
from keras_caption.metadata.descriptions import entries_with, is_caption, xmp_sidecars
from keras_caption.metadata.embedded import Embedded
from keras_caption.readers.lookup import without_raw_twins
from keras_caption.storage.files import PathLike, atomic_path, partial_files
from keras_caption.storage.outputs import Output, check_outputs
from keras_caption.text.caption import Caption
from keras_caption.visualization import review

logger = logging.getLogger(__name__)

Sidecar = TextSidecar | XmpSidecar


@dataclass
class _Places:
    """What every place holds for one photo at this moment."""

    photo: Path
    fingerprint: str
    row: Entry | None
    sidecar: Sidecar | None
    others: list[Entry]  # in the places that this run does not write to

    @property
    def own(self) -> Entry | None:
        return self.sidecar.entry if self.sidecar else None

    @property
    def entries(self) -> list[Entry]:
        return [entry for entry in (self.row, self.own, *self.others) if entry]

    @property
    def disputed(self) -> list[Entry]:
        return [
            each for each in self.entries if self.row and authorship.is_disputed(self.row, each)
        ]

    def standing(self) -> Entry | None:
        disputed = self.disputed
        entries = [entry for entry in self.entries if entry not in disputed]
        return authorship.standing(entries, self.fingerprint)


@dataclass
class _Warnings:
    """What the run did to people's captions, or could not decide, which it says once at its end."""

    replaced: Counter[Author] = field(default_factory=Counter)
    files: set[Path] = field(default_factory=set)  # that hold the replaced captions
    disputed: set[Path] = field(default_factory=set)
    changed_photos: set[Path] = field(default_factory=set)

    def log(self) -> None:
        if self.replaced:
            doubtful = self.replaced[Author.UNKNOWN]
            logger.warning(
                "Captions replaced: %d that a person wrote%s. The old ones are in %s.",
                self.replaced[Author.PERSON],
                f", and {doubtful} of an earlier release that a person may have"
                if doubtful
                else "",
                _some(self.files),
            )
        if self.disputed:
            logger.warning(
                "An earlier release left different captions in the row and the sidecar of %s, and "
                "either may be a person's. Both are kept. Edit the right one, or add --overwrite "
                "to copy the rows into the sidecars.",
                _some(self.disputed),
            )
        if self.changed_photos:
            logger.warning(
                "These photos have changed, but keep their captions, which may be a person's: %s. "
                "Check that they still fit.",
                _some(self.changed_photos),
            )


class Destinations(ExitStack):
    """Saves the table, and says what was replaced, however the run ends.

    Args:
        inputs: The files that the run reads, which are never replaced.
        other_outputs: What else the run will write, which is checked with the rest.
    """

    def __init__(
        self,
        options: LibraryOptions,
        inputs: Sequence[Path],
        other_outputs: Sequence[Output],
        on_problem: Callable[[Path, CaptionError], None],
    ):
        super().__init__()
        self.sidecars_written: set[Path] = set()
        self._options = options
        self._inputs = inputs
        self._outputs = list(other_outputs)
        self._on_problem = on_problem
        self._table: CaptionTable | None = None
        self._text_stamps = TextStamps()
        self._waiting: dict[Path, str] = {}  # the fingerprints of those that need the model
        self._for_page: dict[Path, Entry] = {}
        self._scores: dict[Path, float] = {}
        self._without_twins: set[str] = set()
        self._sidecar_owners: dict[Path, Path] = {}
        self._folder_problems: dict[Path, str | None] = {}
        self._warnings = _Warnings()

    def plan(self, photos: Sequence[Path]) -> tuple[list[Path], int]:
        """Carries edits to every place. Returns the photos for the model, and how many are done."""
        self._open()
        names, unique, kept = PhotoNames("."), dict[str, Path](), 0
        for photo in photos:
            unique.setdefault(names.real(photo), photo)
        self._without_twins = set(without_raw_twins(list(map(str, photos))))
        strangers: dict[Path, str] = {}
        for photo in tqdm(unique.values(), "Reading", None, False, unit="photo", disable=None):
            embedded = Embedded(photo)
            if self._may_be_renamed(photo, embedded.fingerprint):
                strangers[photo] = embedded.fingerprint
            else:
                kept += self._is_done(photo, embedded)
        if self._table and strangers:
            self._table.follow(strangers)
        for photo in tqdm(strangers, "Reading", None, False, unit="photo", disable=None):
            kept += self._is_done(photo, Embedded(photo))
        if self._table:
            self._table.save()
        return [photo for photo in unique.values() if photo in self._waiting], kept

    def add(self, photo: Path, made: Caption) -> Caption | None:
        """Returns the caption that stands, as a person may have written one in the meantime."""
        self._scores[photo] = made.score
        if self._table and self._table.may_be_cut_off(photo):
            self._table.resolve_cut_off(photo, made.text)
        places = self._read(photo, Embedded(photo))
        if places.fingerprint != self._waiting[photo]:
            problem = f"{photo} was moved or replaced during the run. Run the command again."
            self._on_problem(photo, CaptionError(problem))
            return None
        is_wanted, entry = self._wants_new_caption(places), self._settle(places, made)
        if self._table:
            self._table.save(at_once=False)
        if entry is None or (is_wanted and entry.says(made.text)):
            return made
        return Caption(entry.text, 0.0, entry.confidence, made.keywords)

    def finish(self) -> None:
        """Writes the page, and clears away what a killed run left half-written."""
        if self._table:
            self._table.save()
        options = self._options
        if options.report is not None and self._page_folder.is_dir():  # Else it has been moved.
            self._write_page(options.report)
        named = (Path(os.path.realpath(each.path)) for each in self._outputs if not each.folder)
        for folder in {path.parent for path in (*self._sidecar_owners, *named)}:
            for path in partial_files(folder):
                with suppress(OSError):  # A newer one may be another run's.
                    if path.is_file() and path.stat().st_mtime < self._started:
                        path.unlink()

    def _open(self) -> None:
        options, outputs = self._options, self._outputs
        self._started = time.time()
        if options.out is not None:
            check_table_name(options.out)
            outputs.append(Output(options.out, "--out", lambda _: True))  # The table judges it.
        if options.report is not None:
            outputs.append(Output(options.report, "--report", review.is_review_page))
            self._page_folder = next(filter(Path.is_dir, Path(options.report).absolute().parents))
        check_outputs(outputs, inputs=self._inputs, overwrite=options.overwrite)
        self.callback(self._warnings.log)
        if options.out is not None:
            self.enter_context(table_claimed(options.out))
            self._table = CaptionTable(
                options.out, options.overwrite, options.encoding, options.keywords
            )
            self.callback(self._table.save)

    def _may_be_renamed(self, photo: Path, fingerprint: str) -> bool:
        if not (self._table and self._table.has_rows and self._table.can_name(photo)):
            return False
        row = self._table.get(photo)
        return row is None or row.is_of_another_photo(fingerprint)

    def _is_done(self, photo: Path, embedded: Embedded) -> bool:
        """If not, it waits for the model, unless no place could keep its caption."""
        if self._table and not self._table.can_name(photo):
            problem = f"The name {str(photo)!r} is not one line of Unicode. Rename it."
            self._on_problem(photo, CaptionError(problem))
            return False
        places = self._read(photo, embedded)
        only_sidecar = self._options.sidecar and not self._table
        if only_sidecar and not places.sidecar:
            return False
        if not (self._table and self._table.may_be_cut_off(photo)) and self._settle(places):
            return True
        with self._sidecar_problems(photo):
            if only_sidecar and places.sidecar:
                self._check_writable(places.sidecar.path)
            self._waiting[photo] = places.fingerprint
        return False

    def _read(self, photo: Path, embedded: Embedded) -> _Places:
        row = self._table.get(photo) if self._table else None
        sidecar = None
        with self._sidecar_problems(photo):
            sidecar = self._sidecar(photo, embedded)
        paths = [path for path in xmp_sidecars(photo) if not sidecar or path != sidecar.path]
        others = entries_with(photo, embedded, paths)
        # A text file that we have never written may hold anything, such as a detector's labels.
        is_ours = self._text_stamps.was_written_for(photo.with_suffix(".txt"), embedded.fingerprint)
        if is_ours and self._options.sidecar != "txt":
            with suppress(CaptionError):
                others += filter(None, [TextSidecar(photo, embedded, self._text_stamps).entry])
        return _Places(photo, embedded.fingerprint, row, sidecar, others)

    def _sidecar(self, photo: Path, embedded: Embedded) -> Sidecar | None:
        """A raw file leaves `dog.txt` to its JPEG. No other two photos may share a sidecar."""
        options = self._options
        sidecar: Sidecar | None = None
        if options.sidecar == "xmp":
            sidecar = XmpSidecar(photo, embedded, options.alt_text, options.lightroom)
        elif options.sidecar and str(photo) in self._without_twins:
            sidecar = TextSidecar(photo, embedded, self._text_stamps)
        if not sidecar or (owner := self._sidecar_owners.setdefault(sidecar.path, photo)) == photo:
            return sidecar
        if sidecar.entry and not options.overwrite:
            return None
        raise CaptionError(
            f"{photo} gets no sidecar, because {sidecar.path} is that of {owner.name}. "
            "Rename one of them."
        )

    def _settle(self, places: _Places, made: Caption | None = None) -> Entry | None:
        """Writes the caption that stands to every place. None if the model is needed."""
        best, overruled = places.standing(), None
        keywords, keywords_stamp = _keywords(self._home(places), places.fingerprint)
        lacks_keywords = self._options.keywords and not (keywords or keywords_stamp)
        if made and self._options.keywords and (lacks_keywords or not self._table):
            keywords = made.keywords or ()
            keywords_stamp = checksum(" ".join(keywords))
        if best is None or self._wants_new_caption(places):
            if made is None:
                return None
            # An empty caption is no better than a person's, or than the only one that there is.
            if made.text or best is None or (best.author is Author.MODEL and self._table):
                confidence = None if made.confidence is None else round(float(made.confidence), 4)
                new = authorship.written_by(Author.MODEL, made.text)
                overruled, best = best, replace(new, confidence=confidence)
        entry = self._write(places, best, keywords, keywords_stamp, overruled)
        return None if lacks_keywords and not made else entry

    def _home(self, places: _Places) -> Entry | None:
        """The place whose lack of a caption, or of keywords, sends a photo to the model."""
        return places.row if self._table else places.own

    def _wants_new_caption(self, places: _Places) -> bool:
        best = places.standing()
        if best is None or (self._options.overwrite and places.sidecar and not places.row):
            return True
        if best.author is not Author.MODEL:
            # Deleting a row asks for a new caption, even after the old one was rejected.
            return not best.text and self._table is not None and places.row is None
        is_final = best.text or self._options.is_unsure(best.confidence)
        return best is not self._home(places) or not is_final

    def _write(
        self,
        places: _Places,
        best: Entry,
        keywords: tuple[str, ...],
        keywords_stamp: str,
        overruled: Entry | None = None,
    ) -> Entry:
        photo, sidecar, own, disputed = places.photo, places.sidecar, places.own, places.disputed
        if own in disputed and not self._options.overwrite:
            sidecar = None
        if disputed and not (sidecar and own in disputed):
            self._warnings.disputed.add(photo)
        if best.text and best in (places.row, own) and best.is_of_another_photo(places.fingerprint):
            self._warnings.changed_photos.add(photo)
        left = [*places.others, *([own] if own and own.says(best.text) else [])]
        left = [entry for entry in left if entry not in disputed]
        entry = authorship.stamped(best, places.fingerprint, keywords_stamp, left)
        entry = replace(entry, keywords=keywords)
        lost = {checksum(entry.text)}

        def keep(entries: Iterable[Entry | None], held_in: Path) -> None:
            for old in filter(None, entries):
                if checksum(old.text) not in lost and authorship.may_be_persons(
                    old, places.entries
                ):
                    lost.add(checksum(old.text))
                    file = put_aside(photo, old, held_in)
                    if old.stamp or is_caption(old.text):  # Filler is kept too, in case it is not.
                        self._warnings.files.add(file)
                        self._warnings.replaced[old.author] += 1

        with self._sidecar_problems(photo):
            inside = [other for other in places.others if other.place == "photo"]
            if sidecar and (content := sidecar.with_caption(entry, inside)) is not None:
                self._check_writable(sidecar.path)
                keep([own, overruled, *sidecar.other_captions], sidecar.path)
                _replace(sidecar.path, content)
                self.sidecars_written.add(sidecar.path)
        if self._table:
            keep([places.row], self._table.path)
            self._table.put(photo, entry)
        if self._options.report is not None:
            self._for_page[photo] = entry
        return entry

    @contextmanager
    def _sidecar_problems(self, photo: Path) -> Iterator[None]:
        """They cost neither the photo its row, nor another photo its sidecar."""
        try:
            yield
        except CaptionError as error:
            self._on_problem(photo, error)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            problem = f"The sidecar of {photo} cannot be written ({error.strerror}). Check it."
            self._on_problem(photo, CaptionError(problem))

    def _check_writable(self, sidecar: Path) -> None:
        if not sidecar.parent.is_dir():
            raise CaptionError(f"{sidecar.parent} was moved during the run. Run the command again.")
        if sidecar.parent not in self._folder_problems:
            self._folder_problems[sidecar.parent] = _why_no_sidecars(sidecar.parent)
        if problem := self._folder_problems[sidecar.parent]:
            raise CaptionError(problem)
        if os.path.lexists(sidecar):
            inputs = [*self._inputs, self._options.out] if sidecar.is_symlink() else []
            check_outputs([Output(sidecar, "--sidecar", lambda _: True)], inputs=inputs)

    def _write_page(self, path: PathLike) -> None:
        names = PhotoNames(path)
        photos = sorted(self._for_page, key=self._doubt)
        items = [review.ReviewItem(names.name(photo), self._for_page[photo]) for photo in photos]
        embedded = photos[: review.MOST_THUMBNAILS]
        with closing(decoded(review.thumbnailer(embedded), embedded)) as thumbnails:
            shown = tqdm(thumbnails, "Thumbnails", len(embedded), False, unit="photo", disable=None)
            review.write_review_page(path, items, shown)

    def _doubt(self, photo: Path) -> tuple[bool, bool, float]:
        """Least confident first, and people's last. Without a confidence, the score decides."""
        entry = self._for_page[photo]
        rank = self._scores.get(photo, 0.0) if entry.confidence is None else entry.confidence
        return entry.author is Author.PERSON, entry.confidence is None, rank


def _keywords(home: Entry | None, fingerprint: str) -> tuple[tuple[str, ...], str]:
    """Those that a row or a sidecar keeps, and their stamp. A person's outlast the photo."""
    if home is None or home.stamp is None:
        return (), ""
    is_the_models = checksum(" ".join(home.keywords)) == home.stamp.keywords
    if is_the_models and home.is_of_another_photo(fingerprint):
        return (), ""
    return home.keywords, home.stamp.keywords


def _why_no_sidecars(folder: Path) -> str | None:
    if any(name.lower().endswith(MANAGED_SUFFIXES) for name in folder.resolve().parts):
        return f"{folder} belongs to a photo manager, so it gets no sidecars. Export the photos."
    try:
        check_outputs([Output(folder, "--sidecar", folder=True)])
    except CaptionError:
        return f"{folder} takes no new file, so it gets no sidecars. Check its permissions."
    return None


def _replace(path: Path, content: bytes) -> None:
    if content:
        with atomic_path(path) as partial:
            partial.write_bytes(content)
    else:
        path.unlink()


def _some(paths: set[Path], most: int = 5) -> str:
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(map(str, sorted(paths)[:most])) + more
