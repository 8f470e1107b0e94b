"""The table, the sidecars and the page of one run, and what each still needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from keras_caption.captions import Caption
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike
from keras_caption.outputs import Output, check_outputs
from keras_caption.workflows.library.names import PhotoNames

if TYPE_CHECKING:
    from keras_caption.workflows.library.sidecars import Sidecars
    from keras_caption.workflows.library.table import CaptionTable

SIDECAR_KINDS = ("txt", "xmp")


@dataclass(frozen=True)
class Files:
    """What the user asked for, by the names of the options."""

    out: PathLike | None = None
    sidecar: str | None = None
    report: PathLike | None = None
    overwrite: bool = False
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.sidecar not in (None, *SIDECAR_KINDS):
            raise CaptionError(f"sidecar must be one of {SIDECAR_KINDS}, but is {self.sidecar!r}.")

    @property
    def search_defaults(self) -> dict[str, bool]:
        """People read these files, so their captions are sentences."""
        return {"sentence": True} if self.wanted else {}

    @property
    def wanted(self) -> bool:
        return (self.out, self.sidecar, self.report) != (None, None, None)


class Destinations(ExitStack):
    """A caption in the table is never made again, and is what the sidecar and the page get.

    The writers are imported on demand, which keeps `--fast` quick on one photo.
    """

    def __init__(self, files: Files, on_problem: Callable[[Path, CaptionError], None]):
        super().__init__()
        self.sidecars_written = 0
        self.sidecars_kept = 0
        self._files = files
        self._on_problem = on_problem
        self._table: CaptionTable | None = None
        self._sidecars: Sidecars | None = None
        self._wanting_sidecars: set[Path] = set()
        self._from_table: list[tuple[Path, Caption]] = []
        self._for_page: dict[Path, Caption] = {}

    def plan(
        self, photos: Sequence[Path], model_files: Sequence[Path], others: Sequence[Output]
    ) -> tuple[list[Path], int]:
        """The photos that need the model, and how many have a caption. Checks, and writes nothing.

        Args:
            others: What else the run will write, which is checked with the rest.
        """
        files, outputs = self._files, [*self._named_outputs(), *others]
        check_outputs(outputs, inputs=[*model_files, *photos], overwrite=files.overwrite)
        if not files.wanted:
            return list(photos), 0
        self._open()
        pending, kept = [], 0
        for photo in _each_once(photos):
            try:
                known = self._known_caption(photo)
            except CaptionError as error:
                self._on_problem(photo, error)
                continue
            if known is None:
                pending.append(photo)
                continue
            kept += 1
            self._from_table += [(photo, known)] if photo in self._wanting_sidecars else []
            self._show(photo, known)
        if self._sidecars:
            outputs += self._sidecars.outputs()
            check_outputs(outputs, inputs=[*model_files, *photos], overwrite=files.overwrite)
        return self._table.in_writing_order(pending) if self._table else pending, kept

    def add(self, photo: Path, caption: Caption) -> None:
        if self._table:
            caption = self._table.add(photo, caption)
        self._write_sidecar(photo, caption)
        self._show(photo, caption)

    def finish(self) -> None:
        for photo, caption in self._from_table:
            self._write_sidecar(photo, caption)
        if self._files.report is not None:
            from keras_caption.workflows.library.review import write_review

            write_review(self._files.report, self._for_page)

    def _named_outputs(self) -> Iterable[Output]:
        if self._files.out is not None:
            from keras_caption.workflows.library.table import check_table_name

            check_table_name(self._files.out)
            yield Output(self._files.out, "--out", lambda _: True)  # `CaptionTable` judges it.
        if self._files.report is not None:
            from keras_caption.pictures.review import is_review_page

            yield Output(self._files.report, "--report", is_review_page)

    def _open(self) -> None:
        files = self._files
        if files.out is not None:
            from keras_caption.workflows.library.table import CaptionTable, table_claimed

            self.enter_context(table_claimed(files.out))
            self._table = CaptionTable(files.out, files.overwrite, files.encoding)
        if files.sidecar is not None:
            from keras_caption.workflows.library.sidecars import Sidecars

            self._sidecars = Sidecars(files.sidecar, files.overwrite)

    def _known_caption(self, photo: Path) -> Caption | None:
        if self._table is None:
            return self._sidecars_caption(photo)
        row = self._table.get(photo)
        try:
            self._sidecars_caption(photo)
        except CaptionError as error:  # The photo still gets its row.
            self._on_problem(photo, error)
        return row

    def _sidecars_caption(self, photo: Path) -> Caption | None:
        """The caption that stays. Without one, the sidecar is claimed for this run."""
        if self._sidecars is None:
            return None
        if (text := self._sidecars.kept_caption(photo)) is not None:
            self.sidecars_kept += 1
            return Caption(text, 0.0)
        self._sidecars.claim(photo)
        self._wanting_sidecars.add(photo)
        return None

    def _write_sidecar(self, photo: Path, caption: Caption) -> None:
        if self._sidecars and photo in self._wanting_sidecars and caption.text:
            try:
                self.sidecars_written += self._sidecars.write(photo, caption.text)
            except CaptionError as error:
                self._on_problem(photo, error)

    def _show(self, photo: Path, caption: Caption) -> None:
        if self._files.report is not None:
            self._for_page[photo] = caption


def _each_once(photos: Iterable[Path]) -> Iterable[Path]:
    names, seen = PhotoNames("."), set()
    for photo in photos:
        if (real := names.real(photo)) not in seen:
            seen.add(real)
            yield photo
