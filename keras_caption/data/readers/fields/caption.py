"""Which fields hold the captions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from keras_caption.data.readers.fields.evidence import Field, listed, named_by, unclear
from keras_caption.data.readers.names import (
    KEY,
    VALUE,
    CaptionName,
    caption_name,
    is_nameless,
    plain,
)
from keras_caption.data.readers.records import NotAnnotations, Table, Unclear
from keras_caption.data.readers.values import is_text
from keras_caption.errors import CaptionError


class Captions(NamedTuple):
    """The fields, and what speaks for them besides being text."""

    fields: tuple[str, ...]
    is_named: bool
    reads_as_captions: bool = True


def choose_captions(
    table: Table, fields: Sequence[Field], taken: Sequence[str | None], choice: str | None
) -> Captions:
    """Goes by the names, and checks them against what reads as varied sentences."""
    if choice is None:
        chosen = _by_evidence(table, [field for field in fields if field.name not in taken], fields)
    else:
        chosen = Captions(tuple(dict.fromkeys(_by_option(table, fields, choice))), True)
    if table.overflow and table.fields[-1] not in chosen.fields:
        raise CaptionError(f"{table}, {table.overflow}.")
    return chosen


def _by_option(table: Table, fields: Sequence[Field], choice: str) -> list[str]:
    is_one_name = plain(choice) in (plain(field.name) for field in fields)
    names: list[str] = []
    for part in [choice] if is_one_name else choice.split(","):
        found = named_by(part.strip(), "--caption-column", table, fields)
        names += _by_evidence(table, found, fields).fields if found[1:] else [found[0].name]
    return names


def _by_evidence(table: Table, free: Sequence[Field], fields: Sequence[Field]) -> Captions:
    series = _series([field for field in free if _may_be_captions(field)])
    candidates = [
        Field(group[0].name, [value for field in group for value in field.sample])
        for group in series.values()
    ]
    if not candidates:
        raise NotAnnotations(
            f"{table} has no caption column among {listed(fields)}. Name it with --caption-column."
        )
    rank = min(caption_name(field.name) for field in candidates)
    named = [field for field in candidates if caption_name(field.name) == rank]
    # A table without a header may have cut one caption into several columns.
    if not all(is_nameless(field.name) for field in named):
        named = (
            [f for f in named if f.is_varied_sentences] or [f for f in named if f.sample] or named
        )
    best, *equals = named
    rivals = equals or [f for f in candidates if f is not best and _challenges(f, best)]
    if rivals or not _stands_alone(best):
        raise _refusal(table, [best, *rivals])
    return Captions(
        tuple(field.name for field in series[_series_name(best.name)]),
        is_named=rank < CaptionName.OTHER or (is_nameless(best.name) and best.name != KEY),
        reads_as_captions=rank < CaptionName.ASIDE and best.is_varied_sentences,
    )


def _refusal(table: Table, rivals: Sequence[Field]) -> CaptionError:
    """The less a table looks like captions, the more readily a search may pass over it."""
    if caption_name(rivals[0].name) < CaptionName.OTHER:
        return unclear(table, "caption", rivals)
    has_sentences = any(field.is_varied_sentences for field in rivals)
    return unclear(table, "caption", rivals, Unclear if has_sentences else NotAnnotations)


def _may_be_captions(field: Field) -> bool:
    rank = caption_name(field.name)
    if not field.sample:
        return rank <= CaptionName.TEXT
    if rank == CaptionName.CAPTION or field.name == VALUE:
        return field.mostly(is_text)
    is_codes = rank > CaptionName.TEXT and field.is_codes and not is_nameless(field.name)
    return field.mostly(is_text) and not field.is_questions and not is_codes


def _series(fields: Sequence[Field]) -> dict[str, list[Field]]:
    """`caption_1`, `caption_2` and so on are one answer."""
    series: dict[str, list[Field]] = {}
    for field in fields:
        series.setdefault(_series_name(field.name), []).append(field)
    return series


def _series_name(name: str) -> str:
    return name if is_nameless(name) else re.sub(r"\d", "", plain(name)).removesuffix("s")


def _challenges(rival: Field, best: Field) -> bool:
    """Whether a field with a worse name reads so much more like captions that we must ask."""
    if best.is_varied_sentences or not rival.is_varied_sentences:
        return False
    rank = caption_name(best.name)
    if (
        (rank == CaptionName.CAPTION or "caption" in plain(best.name))
        and best.sample
        and not best.is_constant
    ):
        return False
    return rank >= CaptionName.HINT or caption_name(rival.name) < CaptionName.ASIDE


def _stands_alone(field: Field) -> bool:
    """Being the only text is not enough for a prompt that never changes, or for short notes."""
    rank = caption_name(field.name)
    if rank == CaptionName.ASIDE:
        return field.is_varied_sentences
    return rank < CaptionName.OTHER or is_nameless(field.name) or not field.is_constant
