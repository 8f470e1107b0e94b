"""The files of one `caption` run: which photos need the model, and what the run must report."""

from __future__ import annotations

import functools
import logging
import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock
from tqdm import tqdm

from keras_caption.errors import CaptionError
from keras_caption.library.history import lock
from keras_caption.library.names import file_state
from keras_caption.library.places import Findings, Places
from keras_caption.library.records import TABLE, Record, Version
from keras_caption.library.review.report import Row, is_report, write_report
from keras_caption.library.run_options import LibraryOptions
from keras_caption.library.table import CaptionTable, check_table_name
from keras_caption.metadata.stamps import one_line
from keras_caption.storage.files import partial_files
from keras_caption.storage.outputs import Output, check_outputs
from keras_caption.text.caption import Caption

logger = logging.getLogger(__name__)

_RIVALS = (
    "Captions that were written without seeing each other are both kept: %s. Choose in "
    "`keras-caption review`{}."
)
_OUTDATED = "A person's caption was missing or had an old or damaged copy's text, and is back: %s."
_REPLACED = "A person's caption was replaced: %s. `keras-caption history` shows the old ones."
_CHANGED = (
    "These photos have changed, but keep captions or keywords that may be a person's: %s. "
    "Check that they still fit."
)
_MOST_NAMED = 5


class Destinations(ExitStack):
    """Saves the table, and says what became of people's captions, however the run ends.

    Args:
        model: Tells the run's model from others.
        inputs: The files that the run reads, which are never replaced.
        other_outputs: What else the run will write, which is checked with the rest.
    """

    def __init__(
        self,
        options: LibraryOptions,
        model: str,
        inputs: Sequence[Path],
        other_outputs: Sequence[Output],
        on_problem: Callable[[Path, CaptionError], None],
    ):
        super().__init__()
        self._options = options
        self._model = model
        self._inputs = inputs
        self._outputs = list(other_outputs)
        self._on_problem = on_problem
        self._started = time.time_ns()
        self._waiting: dict[Path, str] = {}  # the states of the files that need the model
        self._for_report: dict[Path, tuple[Row, float]] = {}
        self._folders: set[Path] = set()
        self._warnings: dict[str, dict[Path, str]] = {}

    def plan(self, photos: Sequence[Path]) -> tuple[list[Path], int]:
        """Carries edits to every place. Returns the photos for the model, and how many are done."""
        self.places = self._open()
        unique: dict[str, Path] = {}
        for photo in photos:
            unique.setdefault(self.places.key(photo), photo)
        self.places.follow(unique)
        shown = tqdm(unique.values(), "Reading", None, False, unit="photo", disable=None)
        kept = sum(map(self._is_done, shown))
        if self.places.table:
            self.places.table.save()
        return list(self._waiting), kept

    def add(self, photo: Path, made: Caption) -> Caption | None:
        """Returns the caption that stands, as a person may have written one in the meantime."""
        if _size_and_date(photo) != self._waiting[photo]:
            problem = f"{photo} was moved or replaced during the run. Run the command again."
            self._on_problem(photo, CaptionError(problem))
            return None
        found = self.places.read(photo)
        self.places.identify(found)
        record, new = found.record, None
        if self._options.keywords:
            record.suggest_keywords(made.keywords or ())
        standing = record.standing(found.shown)
        # An empty caption is no better than a person's, or than the only one that there is.
        held = standing[0] if standing and standing[0].text else None
        is_better = made.text or not held or (self.places.table and held.author == "model")
        if self._wants_caption(found) and is_better:
            confidence = None if made.confidence is None else round(float(made.confidence), 4)
            new = record.write(
                Version("", made.text, "model", "model", 0, confidence, "", self._model)
            )
            if held and held.author != "model":
                self._warn(_REPLACED, photo)
        stands = self._write(found, new, made.score)
        if self.places.table:
            self.places.table.save(at_once=False)
        return made if new else Caption(stands.text, 0.0, stands.confidence, made.keywords)

    def finish(self) -> None:
        """Writes the page, tidies the histories and clears what a killed run left half-written."""
        table, report = self.places.table, self._options.report
        if table:
            table.save()

        def unless_deleted(key: str, record: Record) -> Record:
            is_the_models = all(each.author == "model" for each in record.versions.values())
            is_gone = not os.path.lexists(key) and not (table and key in table.rows)
            return Record() if is_gone and is_the_models and not record.words("person") else record

        for history in self.places.histories:
            with suppress(OSError):
                history.tidy(unless_deleted)
        if report is not None and self._report_folder.is_dir():  # Else it has been moved.
            write_report(report, [row for row, _ in sorted(self._for_report.values(), key=_doubt)])
        named = (Path(os.path.realpath(each.path)) for each in self._outputs if not each.folder)
        for folder in self._folders | {path.parent for path in named}:
            for path in partial_files(folder):
                with suppress(OSError):  # A newer one may be another run's.
                    if path.is_file() and path.stat().st_mtime_ns < self._started:
                        path.unlink()

    def _open(self) -> Places:
        options, outputs, table = self._options, self._outputs, None
        if options.out is not None:
            check_table_name(options.out)
            outputs.append(Output(options.out, "--out", lambda _: True))  # The table judges it.
        if options.report is not None:
            outputs.append(Output(options.report, "--report", is_report))
            self._report_folder = next(filter(Path.is_dir, Path(options.report).absolute().parents))
        check_outputs(outputs, inputs=self._inputs, overwrite=options.overwrite)
        self.callback(self._log_warnings)
        if options.out is not None:
            table = CaptionTable(options.out, options.overwrite, options.encoding)
            table.wants_keywords = options.keywords
            table.path.parent.mkdir(parents=True, exist_ok=True)
            try:  # Two runs would caption every photo twice.
                self.enter_context(lock(table.path.parent, f"{table.path.name}.run").acquire(0))
            except filelock.Timeout:
                raise CaptionError(
                    f"Another process is writing to {table.path}. Wait for it, or choose another "
                    "--out."
                ) from None
            self.callback(table.save)
        return Places(table, options.sidecar_options, self._inputs)

    def _is_done(self, photo: Path) -> bool:
        """If not, it waits for the model, unless no place could keep its caption."""
        if not self.places.can_name(photo):
            problem = f"The name {str(photo)!r} is not one line of Unicode. Rename it."
            self._on_problem(photo, CaptionError(problem))
            return False
        found, options = self.places.read(photo), self._options
        record, only_sidecar = found.record, options.sidecar and not self.places.table
        if found.sidecars:
            self._folders.add(photo.parent)
        if found.sidecars or not only_sidecar:
            if not self._wants_caption(found):
                self._write(found)
                if not options.keywords or record.has_models_keywords:
                    return True
            try:
                for sidecar in found.sidecars if only_sidecar else ():
                    self.places.check_writable(sidecar.path)
                self._waiting[photo] = _size_and_date(photo)
            except CaptionError as error:
                found.problems.append(error)
        for each in found.problems:
            self._on_problem(photo, each)
        return False

    def _wants_caption(self, found: Findings) -> bool:
        options, standing = self._options, found.record.standing(found.shown)
        if not standing or (options.overwrite and found.sidecars and not found.row):
            return True
        if (caption := standing[0]).author != "model":
            return bool(self.places.table) and not found.row and self._was_deleted(found, standing)
        if not caption.text:  # It was unsure, which another model or a lower limit may change.
            is_final = options.is_unsure(caption.confidence) and caption.model == self._model
            return not is_final or bool(self.places.table and not found.row)
        shown = found.row if self.places.table else found.shown
        return shown is None or shown.text is None

    def _was_deleted(self, found: Findings, standing: Collection[Version]) -> bool:
        """Whether a person deleted its row to get a new caption, and no other place has theirs.

        A row is also missing from a table that is older than the row, and a spreadsheet may never
        have shown what was written elsewhere. Then the caption returns.
        """
        texts = {each.text for each in standing if each.text}
        if any(one_line(each.text or "") in texts for each in found.readings):
            return False
        if any(each.text and each.source != TABLE for each in standing):
            return False
        return (
            not texts
            and not found.record.row_added
            or 0 < found.record.row_added <= self._newest_row
        )

    @functools.cached_property
    def _newest_row(self) -> int:
        """Of those that the table had before this run."""
        table, history = self.places.table, self.places.table_history
        assert table and history
        added = (history.get(key, refresh=False).row_added for key in table.rows)
        return max((each for each in added if each != self._started), default=0)

    def _write(self, found: Findings, new: Version | None = None, score: float = 0.0) -> Version:
        record, photo = found.record, found.photo
        first, *rivals = [new] if new else record.standing(found.shown)
        if rivals and self._options.overwrite and found.row:
            record.replaced |= {
                each.id for each in record.versions.values() if each.text != first.text
            }
            self._warn(_REPLACED, photo)
        elif rivals:
            advice = ", or add --overwrite to keep the table's" if self.places.table else ""
            self._warn(
                _RIVALS.format(advice),
                photo,
                " or ".join(repr(each.text) for each in (first, *rivals)),
            )
        if self.places.table and not (found.row and record.row_added):
            record.row_added = self._started
        if first.author != "model":
            rows = self.places.table_history
            is_back = rows and not found.row and rows.last_line(found.key)
            if found.outdated or is_back:
                self._warn(_OUTDATED, photo)
            if found.is_overruled:
                self._warn(_REPLACED, photo)
        if found.is_new_picture and (
            first.author != "model" and first.text or record.words("person")
        ):
            self._warn(_CHANGED, photo)
        self.places.write(found, new)
        for error in found.problems:
            self._on_problem(photo, error)
        if self._options.report is not None:
            row = Row(photo, first.text, record.words(), first.confidence, first.author == "person")
            self._for_report[photo] = row, score
        return first

    def _warn(self, message: str, photo: Path, detail: str = "") -> None:
        self._warnings.setdefault(message, {})[photo] = (
            f"{photo} ({detail})" if detail else f"{photo}"
        )

    def _log_warnings(self) -> None:
        for message, photos in self._warnings.items():
            more = f" and {len(photos) - _MOST_NAMED} more" if len(photos) > _MOST_NAMED else ""
            logger.warning(message, ", ".join(list(photos.values())[:_MOST_NAMED]) + more)


def _size_and_date(photo: Path) -> str:
    """A cloud drive that fetches the file changes only the rest of its state."""
    return file_state(photo).rpartition(":")[0]


def _doubt(scored: tuple[Row, float]) -> tuple[bool, bool, float]:
    """Least confident first, and people's last. Without a confidence, the score decides."""
    row, score = scored
    return (
        row.by_person,
        row.confidence is None,
        score if row.confidence is None else row.confidence,
    )
