"""A sample of each field's values, and what it reads as."""

from __future__ import annotations

import functools
import random
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import regex

from keras_caption.data.readers import values
from keras_caption.data.readers.names import is_nameless, plain
from keras_caption.data.readers.records import NotAnnotations, Record, Table
from keras_caption.errors import CaptionError

_RECORDS_SAMPLED = 200
_VALUES_SAMPLED = 5
_CHARACTERS_SAMPLED = 2000
_FIELDS_SHOWN = 12
_SENTENCE_WORDS = 3
# In scripts without spaces, two letters make about one word.
_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{1,2}|\p{L}\S*"
)
_CODE = re.compile(r"(?=.*[\d_])[!-~]+|true|false", re.IGNORECASE)


@dataclass(frozen=True)
class Field:
    """A field's name and some of its values, none of them empty."""

    name: str
    sample: list[str]

    def mostly(self, test: Callable[[str], object]) -> bool:
        passed = sum(map(bool, map(test, self.sample)))
        return passed > 0 and 2 * passed >= len(self.sample)

    @property
    def is_constant(self) -> bool:
        return len(self.sample) > 1 and len(set(self.sample)) == 1

    @property
    def is_codes(self) -> bool:
        """Ids, dates and flags have letters too."""
        return self.mostly(_CODE.fullmatch)

    @property
    def is_questions(self) -> bool:
        return self.mostly(lambda value: value.endswith(("?", "？", "؟")) or "<image>" in value)

    @functools.cached_property
    def is_varied_sentences(self) -> bool:
        is_varied = not self.is_constant and 4 * len(set(self.sample)) > len(self.sample)
        return is_varied and self.mostly(lambda text: len(_WORD.findall(text)) >= _SENTENCE_WORDS)

    def __str__(self) -> str:
        return label(self.name) + (
            f", such as {self.sample[0]!r:.70}" if self.sample else ", empty"
        )


def sample_records(table: Table) -> list[Record]:
    """Records from all over the table, the same ones each time."""
    count = len(table.records)
    chosen = random.Random(0).sample(range(count), min(count, _RECORDS_SAMPLED))
    return [table.records[index] for index in sorted(chosen)]


def sample_fields(table: Table) -> list[Field]:
    samples: dict[str, list[str]] = defaultdict(list)
    for record in sample_records(table):
        for name, cell in record.cells.items():
            texts = (str(value)[:_CHARACTERS_SAMPLED].strip() for value in cell[:_VALUES_SAMPLED])
            samples[name] += (text for text in texts if not values.is_missing(text))
    return [Field(name, samples[name]) for name in dict.fromkeys(table.fields)]


def named_by(choice: str, option: str, table: Table, fields: Sequence[Field]) -> list[Field]:
    """The fields that an option means: by name, by a part of a nested name, or by number."""
    wanted = choice.removeprefix(f"{table.name}.") if table.name else choice
    tests: list[Callable[[str], bool]] = [
        lambda name: name == wanted,
        lambda name: plain(name) == plain(wanted),
        lambda name: f".{name}".casefold().endswith(f".{wanted}".casefold()),
        lambda name: plain(wanted) in map(plain, name.split(".")),
    ]
    if wanted.isdecimal() and len(wanted) < 10 and 1 <= int(wanted) <= len(table.fields):
        tests.append(lambda name: name == table.fields[int(wanted) - 1])
    for test in tests:
        if found := [field for field in fields if test(field.name)]:
            return found
    raise NotAnnotations(
        f"{table} has no column {choice!r}. Give {option} one of {listed(fields)}."
    )


def unclear(
    table: Table, role: str, rivals: Sequence[Field], kind: type[CaptionError] = CaptionError
) -> CaptionError:
    shown = "".join(f"\n  {field}" for field in rivals[:_FIELDS_SHOWN])
    return kind(f"{table}: the {role} column is unclear. Name it with --{role}-column:{shown}")


def listed(fields: Sequence[Field]) -> str:
    more = ", ..." if len(fields) > _FIELDS_SHOWN else ""
    return ", ".join(label(field.name) for field in fields[:_FIELDS_SHOWN]) + more


def label(name: str) -> str:
    return name.strip("()") if is_nameless(name) else f"{name!r:.60}"
