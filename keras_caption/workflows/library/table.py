"""The table of `--out`, which grows by a row for each photo and never loses one."""

from __future__ import annotations

import codecs
import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from keras_caption.captions import Caption
from keras_caption.data.readers.text import read_text
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike, atomic_path, cache_folder, is_stream
from keras_caption.workflows.library.names import PhotoNames
from keras_caption.workflows.library.table_forms import BadLine, JsonLines, Row, Spreadsheet
from keras_caption.workflows.library.wording import UNWRITABLE

logger = logging.getLogger(__name__)

_HEADER_BYTES = 64 * 1024
_NEW_FORMS: dict[str, Spreadsheet | JsonLines] = {
    ".csv": Spreadsheet(","),
    ".tsv": Spreadsheet("\t"),
    ".jsonl": JsonLines(),
}


class CaptionTable:
    """Reads the rows that are there. The file is left untouched until a row is added.

    Args:
        overwrite: Starts anew in a file that is no caption table. A table is always kept.
        encoding: That of a table that a spreadsheet has saved as something other than UTF-8.
    """

    def __init__(self, path: PathLike, overwrite: bool = False, encoding: str | None = None):
        self.path = Path(path)
        self._names = PhotoNames(path)
        self._form = _NEW_FORMS[self.path.suffix.lower()]
        self._captions: dict[str, Caption] = {}
        self._text = self._form.header()  # What the file holds before the first new row.
        self._tail = ""  # A last line that may be the user's, or one of ours that was cut off.
        self._is_growing = False
        data = self.path.read_bytes() if self.path.exists() else b""
        # Whatever the encoding, this much shows the header. So a damaged table is never replaced.
        start = data[:_HEADER_BYTES].decode("ascii", "ignore").replace("\0", "").replace("\r", "\n")
        if self._form.found_in(start):
            self._take_up(self._decoded(data, encoding))
        elif data.removeprefix(codecs.BOM_UTF8).strip() and not overwrite:
            raise _no_table(self.path)

    def get(self, photo: Path) -> Caption | None:
        """The photo's row, which has no score. Refuses a photo whose name no table can hold."""
        name = self._names.name(photo)
        if UNWRITABLE.search(name):
            raise CaptionError(f"The name {str(photo)!r} is not one line of Unicode. Rename it.")
        return self._captions.get(self._names.key(name))

    def in_writing_order(self, photos: list[Path]) -> list[Path]:
        """The photo of a doubtful last line comes first, as its row shows if that was cut off."""
        if not self._tail:
            return photos
        return sorted(photos, key=lambda photo: self._names.name(photo) not in self._tail)

    def add(self, photo: Path, caption: Caption) -> Caption:
        """Writes a row through to the file. Returns the caption that the table then holds."""
        confidence = None if caption.confidence is None else round(float(caption.confidence), 4)
        line = self._form.line(Row(self._names.name(photo), caption.text, confidence))
        if not self._is_growing:
            self._prepare_for(line)
        if (kept := self.get(photo)) is not None:
            return kept
        with self.path.open("ab") as file:
            file.write(line.encode())
        return caption

    def _decoded(self, data: bytes, encoding: str | None) -> str:
        if isinstance(self._form, Spreadsheet) and not data.startswith(codecs.BOM_UTF8):
            return read_text(self.path, encoding)
        try:  # This decoder leaves out a last character that was cut in two.
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(data)
        except UnicodeError:
            raise CaptionError(f"{self.path} is not UTF-8 text. Save it as UTF-8.") from None
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _take_up(self, text: str) -> None:
        if (form := self._form.found_in(text)) is None:
            raise _no_table(self.path)
        self._form = form
        body, line_end, last = text.rpartition("\n")
        is_row = self._form.found_in(body) is not None or not self._form.header()
        is_short = last.strip() and is_row and not self._form.is_whole(last)
        if is_short and self._readable_rows(body) is not None:  # Else it ends a cell of many lines.
            self._text, self._tail = body + line_end, last
        else:
            self._text = f"{text}\n" if last else text
        try:
            self._remember(self._text)
        except BadLine as error:
            raise CaptionError(f"{self.path}, line {error.args[0]}: {error.args[1]}") from None

    def _prepare_for(self, line: str) -> None:
        """Leaves the file in UTF-8 and ending in a whole line, with every cell as it was.

        A cut-off line is the start of the line that the same command is now about to write.
        """
        if self._tail and not line.startswith(self._tail):
            rows = self._readable_rows(whole := f"{self._text}{self._tail}\n")
            if rows and rows[-1].caption:
                self._text = whole
                self._remember(whole)
            else:
                logger.warning("The last line of %s was cut off: %s", self.path, self._tail)
        content = self._text.encode(self._form.encoding)
        old = self.path.read_bytes() if self.path.exists() else b""
        if old != content or not old:
            if not old.startswith(codecs.BOM_UTF8) and old.decode(errors="ignore").encode() != old:
                self._keep_copy(old)
            with atomic_path(self.path) as partial:
                partial.write_bytes(content)
        self._text, self._is_growing = "", True

    def _keep_copy(self, content: bytes) -> None:
        """Its encoding may have been guessed wrongly, and the user's edits must outlast that."""
        name = f"{hashlib.sha256(content).hexdigest()[:8]}-{self.path.name}"
        with atomic_path(copy := cache_folder() / "tables" / name) as partial:
            partial.write_bytes(content)
        logger.warning("%s is saved again as UTF-8. The file as it was is %s.", self.path, copy)

    def _readable_rows(self, text: str) -> list[Row] | None:
        try:
            return list(self._form.rows(text))
        except BadLine:
            return None

    def _remember(self, text: str) -> None:
        for image, caption, confidence in self._form.rows(text):
            if image.strip() and not UNWRITABLE.search(image.strip()):
                kept = Caption(caption.strip(), 0.0, confidence)
                self._captions.setdefault(self._names.key(image), kept)


def check_table_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _NEW_FORMS:
        raise CaptionError(f"--out must end in .csv, .tsv or .jsonl, but is {path}. Rename it.")
    if is_stream(path):
        raise CaptionError(
            f"{path} is a pipe or a device, so no run can carry on from it. Use --json."
        )


@contextmanager
def table_claimed(path: PathLike) -> Iterator[None]:
    """Two runs on one table would give photos two rows. The lock stays out of the user's folder."""
    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:24]
    lock = filelock.FileLock(cache_folder() / "tables" / f"{name}.lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise CaptionError(
            f"Another process is writing to {path}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _no_table(path: Path) -> CaptionError:
    return CaptionError(
        f'{path} exists, and is no table with the columns "image" and "caption". Choose another '
        "--out, or add --overwrite (in Python, overwrite=True) to replace it."
    )
