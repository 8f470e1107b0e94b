"""Which field names the photo."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_caption.data.readers.fields.evidence import (
    Field,
    listed,
    named_by,
    sample_records,
    unclear,
)
from keras_caption.data.readers.names import CaptionName, PhotoName, caption_name, leaf, photo_name
from keras_caption.data.readers.photos import PhotoFinder, clean_name
from keras_caption.data.readers.records import NotAnnotations, Record, Table
from keras_caption.data.readers.values import is_missing, is_url, names_a_photo, without_number

_FOLDERS = ("filepath", "path", "folder", "subfolder", "dir", "directory", "album", "category")
_FIELDS_TRIED = 50


class Photo(NamedTuple):
    """The field of a photo's name, and that of its folder if the name needs one."""

    field: str
    folder: str | None = None

    def names(self, record: Record) -> list[str]:
        folder = record.text(self.folder)
        written = map(without_number, record.texts(self.field))
        names = (clean_name(posixpath.join(folder, n)) for n in written if not is_missing(n))
        return list(dict.fromkeys(filter(None, names)))


def choose_photo(
    table: Table, fields: Sequence[Field], finder: PhotoFinder, choice: str | None
) -> Photo:
    """The field whose values lead to photos; among several, the one with the clearest name."""
    records = sample_records(table)

    def found(photo: Photo) -> list[str | None]:
        firsts = [next(iter(photo.names(record)), "") for record in records]
        paths = finder.find([(name, None) for name in firsts])
        return [path if isinstance(path, str) else None for path in paths]

    def count(photo: Photo) -> int:
        return sum(map(bool, found(photo)))

    def with_folder(field: Field) -> Photo:
        folders = [f.name for f in fields if leaf(f.name) in _FOLDERS and f is not field]
        options = [Photo(field.name), *(Photo(field.name, name) for name in folders[:3])]
        # Karpathy's `filepath` belongs to the name even where the photo is found without it.
        return max(options, key=lambda o: (count(o), leaf(o.folder or "") == "filepath"))

    candidates = named_by(choice, "--image-column", table, fields) if choice else fields
    if choice and len(candidates) == 1:
        return with_folder(candidates[0])
    for group in _by_likelihood(candidates):
        photos = {field.name: with_folder(field) for field in group[:_FIELDS_TRIED]}
        counts = {name: count(photo) for name, photo in photos.items()}
        if most := max(counts.values(), default=0):
            best = _best_named([field for field in group if 2 * counts.get(field.name, 0) > most])
            if _disagree([found(photos[field.name]) for field in best]):
                raise unclear(table, "image", best)
            return photos[best[0].name]
    return with_folder(_without_photos(table, candidates))


def photo_by_name(fields: Sequence[Field]) -> list[Field]:
    """The likeliest fields where no photo can be found, or none is needed."""
    files, addresses, named, _ = _by_likelihood(fields)
    return _best_named(files or named or addresses)


def _by_likelihood(fields: Sequence[Field]) -> Iterator[list[Field]]:
    """Row numbers may match photos such as `1.jpg` by chance, so they are tried last."""
    files = [field for field in fields if field.mostly(names_a_photo)]
    yield [field for field in files if not is_url(field.sample[0])]
    yield [field for field in files if is_url(field.sample[0])]
    filled = [field for field in fields if field.sample]
    yield [field for field in filled if photo_name(field.name) <= PhotoName.PHOTO_ID]
    others = [field for field in filled if caption_name(field.name) > CaptionName.HINT]
    yield [] if files else sorted(others, key=lambda field: photo_name(field.name))


def _best_named(fields: Sequence[Field]) -> list[Field]:
    def rank(field: Field) -> tuple[PhotoName, int]:
        return photo_name(field.name), field.name.count(".")

    best = min(map(rank, fields), default=None)
    return [field for field in fields if rank(field) == best]


def _disagree(columns: list[list[str | None]]) -> bool:
    return any(len(set(filter(None, row))) > 1 for row in zip(*columns, strict=True))


def _without_photos(table: Table, fields: Sequence[Field]) -> Field:
    """No photo was found in the sample. Those that are missing will be listed by this field."""
    best = photo_by_name(fields)
    if len(best) > 1 and not is_url(best[0].sample[0]):
        raise unclear(table, "image", best, NotAnnotations)
    if not best:
        raise NotAnnotations(
            f"{table} has no image column: none of {listed(fields)} leads to photos. Give their "
            "folder with --images, or name the column with --image-column."
        )
    return best[0]
