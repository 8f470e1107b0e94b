"""Joining a table of captions to the table of photos that it refers to by id, as in COCO."""

from __future__ import annotations

from collections import defaultdict

from keras_caption.data.readers.names import PhotoName, caption_name, leaf, photo_name
from keras_caption.data.readers.records import Cells, Record, Table, merged, skipped_at
from keras_caption.data.readers.values import REJECTED, names_a_photo, rejecting_values, rejects
from keras_caption.errors import CaptionError


def linked(tables: list[Table]) -> list[Table]:
    """The tables of one file, with those that list photos merged into those that refer to them."""
    photo_lists = {_section(table): table for table in reversed(tables) if _lists_photos(table)}
    result, used = [], set()
    for table in tables:
        photos = photo_lists.get(_section(table))
        if photos and photos is not table and (fields := _link(table, photos)):
            used.add(id(photos))
            result.append(_joined(table, photos, *fields))
        else:
            result.append(table)
    return [table for table in result if id(table) not in used]


def _section(table: Table) -> str:
    return table.name.rpartition(".")[0]


def _lists_photos(table: Table) -> bool:
    if photo_name(table.name) == PhotoName.PHOTO:
        return True
    cells = table.records[0].cells.values() if table.records else ()
    has_photo = any(names_a_photo(value) for cell in cells for value in cell)
    return has_photo and "id" in map(leaf, table.fields) and not _reference(table)


def _reference(table: Table) -> str | None:
    return next((name for name in table.fields if photo_name(name) == PhotoName.PHOTO_ID), None)


def _link(table: Table, photos: Table) -> tuple[str, str] | None:
    """The field that refers to a photo, and the photos' own id field."""
    reference = _reference(table)
    own = next((name for name in (reference, "id", "ID", "Id") if name in photos.fields), None)
    if not reference or not own:
        return None
    has_the_captions = min(map(caption_name, table.fields)) <= min(map(caption_name, photos.fields))
    return (reference, own) if has_the_captions else None


def _joined(table: Table, photos: Table, reference: str, own: str) -> Table:
    flags = list(filter(rejecting_values, table.fields))
    groups: dict[str, list[Cells]] = defaultdict(list)
    skipped = table.skipped + photos.skipped
    for record in table.records:
        if any(rejects(flag, record.text(flag)) for flag in flags):
            skipped.append(skipped_at(table.path, record.place, REJECTED))
        else:
            groups[record.text(reference)].append(record.cells)
    prefix = photos.name.rpartition(".")[2]
    records = []
    for key, photo in _by_id(photos, own).items():
        cells = {f"{prefix}.{name}": cell for name, cell in photo.cells.items() if name != own}
        about = merged(groups.pop(key, ())) | cells | {reference: photo.cells[own][:1]}
        records.append(Record(f"image {key}", about))
    records += [Record(f"image {key}", merged(group)) for key, group in groups.items()]
    return Table(table.path, records, table.name, skipped=skipped, id_field=reference)


def _by_id(photos: Table, own: str) -> dict[str, Record]:
    by_id: dict[str, Record] = {}
    for photo in photos.records:
        if not (key := photo.text(own)):
            raise CaptionError(f"{photos}, {photo.place}: the image needs its {own!r}. Add it.")
        if _names(by_id.setdefault(key, photo)) != _names(photo):
            raise CaptionError(f"{photos.path}: two images have the id {key:.80}. Renumber one.")
    return by_id


def _names(photo: Record) -> list[str]:
    return [photo.text(name) for name in photo.cells if photo_name(name) <= PhotoName.PHOTO]
