"""Files with photos inside: Parquet and WebDataset. Neither is ever held in memory whole."""

from __future__ import annotations

import functools
import hashlib
import os
import posixpath
import re
import tarfile
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from keras_caption.errors import CaptionError
from keras_caption.images.photos import is_image_name
from keras_caption.readers.cells import Flattener
from keras_caption.readers.conventions import PhotoName, is_url, names_a_photo, photo_name, plain
from keras_caption.readers.lookup import clean_name
from keras_caption.readers.per_photo import PHOTO_FIELD, TEXT_SUFFIXES, file_cells, join_paragraphs
from keras_caption.readers.schema import (
    MAX_PHOTO_BYTES,
    MAX_RECORDS,
    Cells,
    NotAnnotations,
    Options,
    Packed,
    Record,
    Table,
    choices,
    merged,
    skipped_at,
)
from keras_caption.storage.files import cache_folder
from keras_caption.storage.manifest import Skipped
from keras_caption.text.encodings import decode

_NO_PHOTO = re.compile("hash|md5|sha|uid|embed|audio|video|exif", re.IGNORECASE)
_BATCH_ROWS = 32
_BUFFER_BYTES = 2**20
_MAX_TEXT_BYTES = 10**7
# An archive that begins with this many photos and no text is not read to its end.
_MOST_BARE_PHOTOS = 1000


class Spool:
    """Holds photos that can be read only in order, so that they can be written in any.

    Its file has no name, so the system frees it even if the process is killed.
    """

    def __init__(self) -> None:
        self._photos: dict[str, Packed] = {}
        self._size = 0
        self._reader = self._read_at  # One bound method, for all photos to share.

    def add(self, photo: bytes) -> Packed:
        if (digest := _digest(photo)) not in self._photos:
            try:
                self._file.write(photo)
                self._file.flush()
            except OSError as error:
                raise CaptionError(
                    f"Cannot copy the photos to the cache: {error.strerror}. Free some "
                    "space there, or set KERAS_CAPTION_CACHE to another folder."
                ) from None
            self._photos[digest] = Packed(self._reader, self._size, len(photo), digest)
            self._size += len(photo)
        return self._photos[digest]

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        # Not the system's temporary folder, which may be held in memory.
        file = tempfile.TemporaryFile(dir=cache_folder("prepared"))  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _read_at(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)


def read_parquet(path: Path, options: Options, spool: Spool | None, photos: bool) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            if file.read(4) != b"PAR1":
                raise NotAnnotations(
                    f"{path} is not a Parquet file. If it comes from a Git repository, run "
                    "`git lfs pull`. Otherwise give it the suffix of its format."
                )
            parquet = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            if parquet.metadata.num_rows > MAX_RECORDS:
                raise CaptionError(f"{path} has more than {MAX_RECORDS:,} rows. Divide it.")
            return _parquet_table(parquet, path, options, spool, photos)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise CaptionError(_damage(path, error)) from None


def read_tar(path: Path, options: Options, spool: Spool | None) -> Table:
    """WebDataset: the members whose names differ only in their endings describe one photo."""
    table = Table(path, [], photo_field=PHOTO_FIELD)
    names: dict[str, list[str]] = {}
    texts: dict[str, Cells] = {}
    met: set[str] = set()
    unread = set()
    in_place = functools.partial(_read_in_place, path)
    try:
        for name, content, offset in _members(path):
            if name in met:  # Archives that were joined use their names again.
                table.records += _samples(table, names, texts)
                names, texts, met = {}, {}, set()
            met.add(name)
            stem, suffix = posixpath.splitext(name)
            if is_image_name(name):
                packed = Packed(in_place, offset or 0, len(content), _digest(content))
                packed = spool.add(content) if spool and offset is None else packed
                names.setdefault(stem, []).append(_register(table, name, packed))
            elif (
                suffix.lower() in (*TEXT_SUFFIXES, ".text", ".json")
                and len(content) <= _MAX_TEXT_BYTES
            ):
                texts[name] = _member_cells(table, name, content, options)
            else:
                unread.add(suffix)
            if len(names) > _MOST_BARE_PHOTOS and not texts:
                break
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        # Without a caption so far, it may be anything, such as PyTorch's `model.pth.tar`.
        raise (CaptionError if texts else NotAnnotations)(_damage(path, error)) from None
    detail = "".join(f"\n  {item.reason}" for item in table.skipped[:1])
    table.records += _samples(table, names, texts)
    table = replace(table, unread=sorted(unread))
    if len(table.fields) < 2:
        raise NotAnnotations(
            f"{path} is no WebDataset: it has no readable .txt or .json file named as one of its "
            f"photos. Unpack it with `tar -xf`, and give the folder.{detail}"
        )
    join_paragraphs(table, options)
    return table


def _parquet_table(
    parquet: Any, path: Path, options: Options, spool: Spool | None, photos: bool
) -> Table:
    kinds = {column.name: _kind(column.type) for column in parquet.schema_arrow}
    binary = [name for name, kind in kinds.items() if kind == "bytes" and photos]
    binary = [name for name in binary if not _NO_PHOTO.search(name)]
    column = _photo_column(binary, path, options.image_column) if binary else None
    wanted = [name for name, kind in kinds.items() if kind == "text" or name == column]
    table = Table(path, [], photo_field=column, unread=[n for n in kinds if n not in wanted])
    if column:
        table.id_field = next((n for n in wanted if photo_name(n) == PhotoName.PHOTO_ID), None)
    flattener = Flattener(path)
    batches = parquet.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False)
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        if column:
            held = list(_held_photos(row.pop(column)))
            names = [_photo_name(table, spool, row, *photo) for photo in held]
            row = {column: names[0] if len(names) == 1 else names, **row}
        table.records += flattener.records(f"row {number}", row)
    return replace(table)  # This finds the fields.


def _kind(column: Any, is_listed: bool = False) -> str | None:
    """Whether an Arrow type holds bytes or text. Embeddings, tokens and dates are neither."""
    import pyarrow as pa

    if pa.types.is_dictionary(column):
        return _kind(column.value_type, is_listed)
    if column.num_fields:
        is_listed |= not pa.types.is_struct(column)
        kinds = {_kind(column.field(i).type, is_listed) for i in range(column.num_fields)}
        return next((kind for kind in ("bytes", "text") if kind in kinds), None)
    if "binary" in str(column):
        return "bytes"
    is_number = pa.types.is_integer(column) or pa.types.is_floating(column)
    is_value = (is_number or pa.types.is_boolean(column)) and not is_listed
    return "text" if is_value or "string" in str(column) else None


def _photo_column(binary: list[str], path: Path, choice: str | None) -> str:
    """The column that is named, or else the one whose name says so, or else the only one."""
    found = [name for name in binary if choice and plain(name) == plain(choice)]
    found = found or [name for name in binary if photo_name(name) <= PhotoName.PHOTO]
    found = found or [name for name in binary if is_image_name(f".{name}")] or binary
    if len(found) > 1:
        offered = choices(("--image-column", name, "") for name in found)
        raise CaptionError(f"{path} has several columns that may hold the photos.{offered}")
    return found[0]


def _held_photos(value: Any) -> Iterator[tuple[bytes | None, str]]:
    """The bytes and the path of each. Hugging Face stores either or both."""
    if isinstance(value, list):
        for each in value:
            yield from _held_photos(each)
    elif isinstance(value, dict):
        content = next((each for each in value.values() if isinstance(each, bytes)), None)
        yield content, clean_name(str(value.get("path") or ""))
    elif isinstance(value, bytes):
        yield value, ""


def _photo_name(
    table: Table, spool: Spool | None, row: dict[str, Any], content: bytes | None, name: str
) -> str:
    """A name decides the split, so one that is made up comes from the photo, not from its row."""
    if content is None:
        return name
    packed = spool.add(content) if spool else Packed(lambda *_: b"", 0, 0, _digest(content))
    files = (value for value in row.values() if names_a_photo(value) and not is_url(value))
    name = name or clean_name(next(files, "")) or f"photo-{packed.digest[:16]}"
    return _register(table, name, packed)


def _members(path: Path) -> Iterator[tuple[str, bytes, int | None]]:
    """Each visible file's name and bytes, and their offset if they are not compressed."""
    with path.open("rb") as file, tarfile.open(fileobj=file) as archive:
        is_plain = archive.fileobj is file
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
            name = clean_name(member.name)
            is_hidden = any(part.startswith((".", "__MACOSX")) for part in name.split("/"))
            if member.isreg() and not is_hidden and (content := archive.extractfile(member)):
                # One byte more is enough to know that it is too large.
                most = (MAX_PHOTO_BYTES if is_image_name(name) else _MAX_TEXT_BYTES) + 1
                offset = member.offset_data if is_plain and not member.issparse() else None
                yield name, content.read(min(member.size, most)), offset
        # tarfile takes a cut between two members for the end.
        if is_plain and _read_in_place(path, archive.offset, 8) != bytes(8):
            raise EOFError("it has no end mark")


def _member_cells(table: Table, name: str, content: bytes, options: Options) -> Cells:
    """A text's field has no name until its photo is known."""
    place = Path(table.path.name, name.lstrip("/"))
    try:
        return file_cells(decode(content, place, options.encoding), place, "")
    except CaptionError as error:
        table.skipped.append(Skipped(name, str(error)))
        return {}


def _samples(table: Table, names: dict[str, list[str]], texts: dict[str, Cells]) -> list[Record]:
    """`7.en.txt` describes `7.jpg`, or else `7.rgb.png` if no other photo has the key `7`."""
    parts: dict[str, list[Cells]] = {stem: [] for stem in names}
    owners: dict[str, str | None] = {}
    for stem in names:
        owners |= {key: None if key in owners else stem for key in _keys(stem)}
    owners |= {stem: stem for stem in names}
    for name, cells in texts.items():
        key = next(filter(owners.__contains__, _keys(name)), "")
        if owner := owners.get(key):
            parts[owner].append(
                {field or name[len(key) :].lower(): c for field, c in cells.items()}
            )
        else:
            table.skipped.append(skipped_at(table.path, name, "The image of this name is missing."))
    return [
        Record(stem, merged(parts.pop(stem)) | {PHOTO_FIELD: tuple(names[stem])}) for stem in names
    ]


def _keys(name: str) -> Iterator[str]:
    """The name without ever more of its endings."""
    while (parts := posixpath.splitext(name))[1]:
        yield (name := parts[0])


def _register(table: Table, name: str, photo: Packed) -> str:
    """The name under which the table holds a photo. Another of its name gets a folder."""
    if table.packed.setdefault(name, photo).digest != photo.digest:
        name = f"{photo.digest[:16]}/{name}"
        table.packed[name] = photo
    return name


def _read_in_place(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        return os.pread(file.fileno(), size, offset)


def _digest(photo: bytes) -> str:
    return hashlib.sha256(photo).hexdigest()[:32]


def _damage(path: Path, error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot read {path}: {error.strerror}. Check the path."
    cause = str(error).partition("\n")[0].rstrip(":.")
    return f"{path} is cut off or damaged ({cause:.100}). Download or copy it again."
