"""Which fields say the split."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from keras_caption.data.readers.fields.evidence import Field
from keras_caption.data.readers.names import (
    CaptionName,
    caption_name,
    is_split_field,
    leaf,
    split_named,
    split_within,
)
from keras_caption.data.readers.records import Record, Table
from keras_caption.data.readers.values import NO, YES, is_missing
from keras_caption.errors import CaptionError

_FLAG = re.compile(r"(?:is|in|for)?(train|training|val|valid|validation|test)(?:set|image)?")


class Split(NamedTuple):
    """A field of split names, or yes-or-no fields such as `is_test`, each with its split."""

    field: str | None
    flags: dict[str, str]

    @property
    def fields(self) -> list[str]:
        return [self.field] if self.field else list(self.flags)

    def of(self, record: Record, table: Table) -> str | None:
        if self.flags:
            raised = (s for name, s in self.flags.items() if record.text(name).lower() in YES)
            return next(raised, "test" if "train" in self.flags.values() else "train")
        if is_missing(word := record.text(self.field)):
            return None
        if split := split_within(word):
            return split
        raise CaptionError(
            f"{table}, {record.place}: the split {word!r:.80} is not train, val or test. Correct "
            "it, or put every image in one split with --split."
        )


def choose_split(fields: Sequence[Field], photo: str | None) -> Split:
    others = [field for field in fields if field.name != photo]
    named = [field for field in others if is_split_field(field.name)]
    named.sort(key=lambda field: not field.mostly(split_within))
    if found := named or list(filter(_holds_splits, others)):
        return Split(found[0].name, {})
    return Split(None, {field.name: split for field in others if (split := _flagged(field))})


def _holds_splits(field: Field) -> bool:
    """A column of labels may have `train` among its vehicles, and ids may be `test_0001`."""
    distinct = set(field.sample)
    if not distinct or caption_name(field.name) <= CaptionName.TEXT:
        return False
    if all(map(split_named, distinct)):
        return True
    splits = {split_within(value) for value in distinct if " " not in value} - {None}
    return len(splits) > 1 and field.mostly(split_within)


def _flagged(field: Field) -> str | None:
    match = _FLAG.fullmatch(leaf(field.name))
    answers = [value.lower() for value in field.sample]
    if not match or not YES.intersection(answers) or not (YES | NO).issuperset(answers):
        return None
    # `is_valid` marks the validation photos in fastai, and elsewhere the rows that are in order.
    if match[1] == "valid" and 2 * sum(answer in YES for answer in answers) > len(answers):
        return None
    return split_named(match[1])
