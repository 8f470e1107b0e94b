"""Joining a table of captions to the table of photos that it refers to by a key."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from keras_caption.errors import CaptionError
from keras_caption.readers.conventions import (
    KEY,
    REJECTED,
    PhotoName,
    caption_name,
    is_language_field,
    is_nameless,
    is_split_field,
    leaf,
    names_a_photo,
    photo_name,
    plain,
    rejecting_values,
    rejects,
    without_number,
)
from keras_caption.readers.schema import Cells, Record, Table, merged, skipped_at

_KEYS_TRIED = 50


def linked(tables: list[Table]) -> list[Table]:
    """The tables of one file, with those that list photos merged into those that refer to them."""
    photo_lists = {_section(table): table for table in reversed(tables) if _lists_photos(table)}
    result, used = [], set()
    for table in tables:
        photos = photo_lists.get(_section(table))
        if photos and photos is not table and (fields := _link(table, photos)):
            used.add(id(photos))
            result.append(_with_every_photo(table, photos, *fields))
        else:
            result.append(table)
    return [table for table in result if id(table) not in used]


def joined_by_key(
    table: Table, references: Sequence[str], lists: Sequence[Table]
) -> tuple[Table, list[Table]] | None:
    """A table without photos' names, given those of the lists with which it shares a key."""
    groups: dict[str, list[tuple[Table, str]]] = defaultdict(list)
    for photos in lists:
        if keys := max(_shared_keys(table, references, photos), default=None):
            groups[keys[1]].append((photos, keys[2]))
    if not groups:
        return None
    reference, partners = max(groups.items(), key=lambda each: len(each[1]))
    by_key: dict[str, list[Cells]] = defaultdict(list)
    for photos, own in partners:
        for record in photos.records:
            by_key[_key(record, own)].append(record.cells)
    by_key.pop("", None)
    records = [
        Record(
            record.place, record.cells | {n: c for n, c in photo.items() if n not in table.fields}
        )
        for record in table.records
        for photo in by_key.get(_key(record, reference), [{}])
    ]
    used = [photos for photos, _ in partners]
    joined = replace(
        table,
        records=records,
        fields=list(
            dict.fromkeys([*(name for each in used for name in each.fields), *table.fields])
        ),
        id_field=reference if photo_name(reference) == PhotoName.PHOTO_ID else None,
        parts=[table.path, *(each.path for each in used)],
        photo_field=used[0].photo_field,
        packed={name: photo for each in used for name, photo in each.packed.items()},
    )
    return joined, used


def names_photos(table: Table) -> bool:
    values = (value for record in table.records[:10] for c in record.cells.values() for value in c)
    return any(map(names_a_photo, values)) or bool(table.packed)


def _shared_keys(
    table: Table, references: Sequence[str], photos: Table
) -> Iterator[tuple[tuple[bool, int], str, str]]:
    """Each pair of fields that could be a key, with how well it serves.

    The two are such as `case` and `case_id`, or `id`. In one table the key is unique, and the other
    has most of its values.
    """
    for reference, own in itertools.product(references[:_KEYS_TRIED], photos.fields[:_KEYS_TRIED]):
        names = plain(reference), plain(own)
        is_id = {"id", "key"}.intersection(names) and all(n.endswith(("id", "key")) for n in names)
        is_position = is_nameless(own) and own != KEY or names[1] == "index"
        is_same = names[0].removesuffix("id") == names[1].removesuffix("id")
        if not (is_same or is_id) or is_position or is_split_field(own):
            continue
        wanted = {_key(record, reference) for record in table.records}
        present = {_key(record, own) for record in photos.records}
        is_unique = len(wanted) == len(table.records) or len(present) == len(photos.records)
        shared = len(wanted & present - {""})
        if is_unique and 2 * shared > min(len(wanted), len(present)):
            # Each table's own `id` may be no more than the number of its row.
            yield (names[0] != "id", shared), reference, own


def _key(record: Record, field: str) -> str:
    return without_number(record.text(field))


def _section(table: Table) -> str:
    return table.name.rpartition(".")[0]


def _lists_photos(table: Table) -> bool:
    if photo_name(table.name) == PhotoName.PHOTO:
        return True
    return names_photos(table) and "id" in map(leaf, table.fields) and not _reference(table)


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


def _with_every_photo(table: Table, photos: Table, reference: str, own: str) -> Table:
    """One record for each photo and language, which keeps a set of COCO's size small."""
    flags = list(filter(rejecting_values, table.fields))
    language = next(filter(is_language_field, table.fields), None)
    groups: dict[str, dict[str, list[Cells]]] = defaultdict(lambda: defaultdict(list))
    skipped = table.skipped + photos.skipped
    for record in table.records:
        if any(rejects(flag, record.text(flag)) for flag in flags):
            skipped.append(skipped_at(table.path, record.place, REJECTED))
        else:
            groups[record.text(reference)][record.text(language)].append(record.cells)
    prefix = photos.name.rpartition(".")[2]
    known = {
        key: {f"{prefix}.{name}": cell for name, cell in photo.cells.items() if name != own}
        | {reference: photo.cells[own][:1]}
        for key, photo in _by_id(photos, own).items()
    }
    records = [
        Record(f"image {key}", merged(group) | known.get(key, {}))
        for key in dict.fromkeys([*known, *groups])
        for group in groups.pop(key, {"": []}).values()
    ]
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
