"""Joining a table of captions to the table of photos that it refers to by a key."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from keras_caption.errors import CaptionError
from keras_caption.readers.conventions import (
    KEY,
    PhotoName,
    caption_name,
    is_nameless,
    is_split_field,
    names_a_photo,
    photo_name,
    plain,
    without_number,
)
from keras_caption.readers.schema import Cells, Record, Table

_KEYS_TRIED = 50


def linked(tables: list[Table]) -> list[Table]:
    """The tables of one file, with COCO's `images` merged into the `annotations` beside them."""
    lists = {_section(each): each for each in tables if photo_name(each.name) == PhotoName.PHOTO}
    lists = {_section(each): each for each in tables if names_photos(each)} | lists
    result, used = [], set()
    for table in tables:
        photos = lists.get(_section(table), table)
        has_captions = _best_name(table) <= _best_name(photos)
        if photos is not table and has_captions and not names_photos(table):
            if join := joined(table, [photos]):
                used.add(photos)
            table = join or table
        result.append(table)
    return [table for table in result if table not in used]


def joined(table: Table, lists: Sequence[Table]) -> Table | None:
    """A record for each of the table's rows and each photo of the lists that has its key."""
    keys = {photos: pair for photos in lists if (pair := _shared_key(table, photos))}
    if not keys:
        return None
    reference = next(iter(keys.values()))[0]
    used = [photos for photos in keys if keys[photos][0] == reference]
    by_key: dict[str, list[Cells]] = defaultdict(list)
    for photos in used:
        own, is_inside = keys[photos][1], photos.path == table.path
        prefix = f"{photos.name.rpartition('.')[2]}." if is_inside else ""
        taken = {own, *table.fields} if not is_inside else {own}
        for record in photos.records:
            cells = {prefix + name: c for name, c in record.cells.items() if name not in taken}
            if (key := _key(record, own)) and cells not in by_key[key]:
                if plain(own) == "id" and by_key[key] and is_inside:
                    raise CaptionError(f"{photos.path}: two images have the id {key:.80}. Fix one.")
                by_key[key].append(cells)
    records = []
    for record in table.records:
        partners = by_key.get(_key(record, reference), [{}])
        records += [Record(record.place, record.cells | p, len(partners) > 1) for p in partners]
    if used[0].path == table.path:  # A photo without a caption is then listed as skipped.
        described = {_key(record, reference) for record in table.records}
        records += [Record(f"image {k}", by_key[k][0]) for k in by_key if k not in described]
    more = {name: None for partners in by_key.values() for name in partners[0]}
    return replace(
        table,
        records=records,
        fields=[*table.fields, *more],
        id_field=reference if photo_name(reference) == PhotoName.PHOTO_ID else None,
        parts=list(dict.fromkeys([table.path, *(each.path for each in used)])),
        photo_field=used[0].photo_field,
        packed={name: photo for each in used for name, photo in each.packed.items()},
    )


def names_photos(table: Table) -> bool:
    values = (value for record in table.records[:10] for c in record.cells.values() for value in c)
    return any(map(names_a_photo, values)) or bool(table.packed)


def _shared_key(table: Table, photos: Table) -> tuple[str, str] | None:
    """Two fields such as `case` and `case_id`, or `image_id` and `id`.

    In one table the key is unique, and the other has most of its values. If a table has a field
    for its photos' ids, no other is its key.
    """
    filled = table.records[0].cells if table.records else {}
    ids = [name for name in filled if photo_name(name) <= PhotoName.PHOTO_ID]
    ids = [name for name in ids if " " not in table.records[0].text(name)]
    found = []
    for pair in itertools.product(ids or table.fields[:_KEYS_TRIED], photos.fields[:_KEYS_TRIED]):
        reference, own = map(plain, pair)
        is_same = reference.removesuffix("id") == own.removesuffix("id")
        is_id = {"id", "key"} & {reference, own} and all(
            name.endswith(("id", "key")) for name in (reference, own)
        )
        is_position = (is_nameless(pair[1]) and pair[1] != KEY) or own == "index"
        if (is_same or is_id) and not is_position and not is_split_field(own):
            wanted = {_key(record, pair[0]) for record in table.records}
            present = {_key(record, pair[1]) for record in photos.records}
            is_unique = len(wanted) == len(table.records) or len(present) == len(photos.records)
            shared = len(wanted & present - {""})
            if (is_unique or ids) and shared and 2 * shared >= min(len(wanted), len(present)):
                # Each table's own `id` may be no more than the number of its row.
                found.append((reference != "id", is_same, shared, pair))
    return max(found)[-1] if found else None


def _key(record: Record, field: str) -> str:
    return without_number(record.text(field))


def _section(table: Table) -> str:
    return table.name.rpartition(".")[0]


def _best_name(table: Table) -> int:
    return min(map(caption_name, table.fields), default=0)
