"""Deciding which fields of a table hold the photo, the captions and the split."""

from __future__ import annotations

import functools
import posixpath
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex

from keras_caption.errors import CaptionError
from keras_caption.readers.conventions import (
    KEY,
    NO,
    PROMPT_FIELDS,
    TASK_FIELDS,
    VALUE,
    YES,
    CaptionName,
    PhotoName,
    by_model,
    by_person,
    caption_name,
    is_detail,
    is_missing,
    is_nameless,
    is_split_field,
    is_text,
    is_url,
    leaf,
    names_a_photo,
    photo_name,
    photos_in,
    plain,
    split_named,
    split_within,
    without_number,
    words,
)
from keras_caption.readers.lookup import Finder, clean_name
from keras_caption.readers.schema import (
    MOST_CHOICES,
    NotAnnotations,
    Options,
    Record,
    Table,
    choices,
)
from keras_caption.text.wrappers import one_line

_RECORDS_SAMPLED = 200
_VALUES_SAMPLED = 5
_CHARACTERS_SAMPLED = 2000
_FIELDS_TRIED = 50
# In scripts without spaces, two letters make about one word.
_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{1,2}|\p{L}\S*"
)
# Ids, dates and flags have letters too.
_CODE = re.compile(r"(?=.*[\d_])[!-;=?-~]+|true|false", re.IGNORECASE)
_FOLDERS = ("filepath", "path", "folder", "subfolder", "dir", "directory", "album", "category")
_ID = re.compile(r"(sample|example|item|question|u)?id|key|name")
_FLAG = re.compile(r"(?:is|in|for)?(train|training|val|valid|validation|test)(?:set|image)?")


def is_sentence(text: str) -> bool:
    return len(_WORD.findall(text[:_CHARACTERS_SAMPLED])) >= 3


@dataclass(frozen=True)
class Field:
    """A field, or a series of them, with some of its filled values and the rows that gave them."""

    names: tuple[str, ...]
    sample: list[str]
    rows: frozenset[int]

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def example(self) -> str:
        return one_line("".join(self.sample[:1]))

    @property
    def rank(self) -> CaptionName:
        return caption_name(self.name)

    @functools.cached_property
    def has_sentences(self) -> bool:
        return 4 * len(set(self.sample)) > len(self.sample) and self.mostly(is_sentence)

    @property
    def has_phrases(self) -> bool:
        return self.mostly(lambda text: len(_WORD.findall(text)) > 1)

    @property
    def is_prose(self) -> bool:
        """Whether it is text, and neither questions nor codes."""
        is_asked = self.mostly(lambda text: text.endswith(("?", "？", "؟")) or "<image>" in text)
        return self.mostly(is_text) and not is_asked and not self.mostly(_CODE.fullmatch)

    def mostly(self, test: Callable[[str], object]) -> bool:
        passed = sum(map(bool, map(test, self.sample)))
        return passed > 0 and 2 * passed >= len(self.sample)


def together(fields: Sequence[Field]) -> Field:
    names = tuple({name: None for field in fields for name in field.names})
    sample = [value for field in fields for value in field.sample]
    return Field(names, sample, frozenset().union(*(field.rows for field in fields)))


def sample_records(table: Table) -> list[Record]:
    """Records from all over the table, the same ones each time."""
    count = len(table.records)
    chosen = random.Random(0).sample(range(count), min(count, _RECORDS_SAMPLED))
    return [table.records[index] for index in sorted(chosen)]


def sample_fields(table: Table) -> list[Field]:
    samples: dict[str, list[str]] = defaultdict(list)
    rows: dict[str, set[int]] = defaultdict(set)
    for row, record in enumerate(sample_records(table)):
        for name, cell in record.cells.items():
            texts = (str(value)[:_CHARACTERS_SAMPLED].strip() for value in cell[:_VALUES_SAMPLED])
            if filled := [text for text in texts if not is_missing(text)]:
                samples[name] += filled
                rows[name].add(row)
    return [Field((name,), samples[name], frozenset(rows[name])) for name in table.fields]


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
    raise NotAnnotations(f"{table} has no column {choice!r} for {option}, only {listed(fields)}.")


def _parts_named(
    choice: str, option: str, table: Table, fields: Sequence[Field]
) -> list[list[Field]]:
    """An option may name several fields, with commas between them."""
    is_one_name = plain(choice) in (plain(field.name) for field in fields)
    parts = [choice] if is_one_name else choice.split(",")
    return [named_by(part.strip(), option, table, fields) for part in parts]


def _series(fields: Iterable[Field]) -> list[Field]:
    """`caption_1` and `caption_2` are one answer."""
    series: dict[str, list[Field]] = defaultdict(list)
    for field in fields:
        stem = re.sub(r"\d", "", plain(field.name)).removesuffix("s")
        series[field.name if is_nameless(field.name) else stem].append(field)
    return list(map(together, series.values()))


def question(table: Table, role: str, fields: Sequence[Field], offer_all: bool = False) -> str:
    """Asks which of the fields has a role, such as "caption"."""
    offered = [*fields[:MOST_CHOICES], *[together(fields[:MOST_CHOICES])] * offer_all]
    return f"{table}: the {role} column is unclear.{_offered(table, role, offered)}"


def _offered(table: Table, role: str, fields: Sequence[Field]) -> str:
    def value(name: str) -> str:
        is_numbered = name.startswith("(column ") or "," in name
        return str(table.fields.index(name) + 1) if is_numbered else name

    return choices((f"--{role}-column", ",".join(map(value, f.names)), f.example) for f in fields)


def listed(names: Iterable[str | Field]) -> str:
    given = [name if isinstance(name, str) else name.name for name in names]
    labels = [name.strip("()") if is_nameless(name) else f"{name!r:.60}" for name in given]
    return ", ".join(labels[:MOST_CHOICES]) + ", ..." * (len(labels) > MOST_CHOICES)


class PhotoField(NamedTuple):
    """The fields of a row's photos, that of their folder if it is needed, and any open question."""

    names: tuple[str, ...]
    folder: str | None = None
    doubt: str = ""

    def of(self, record: Record) -> list[str]:
        folder = record.text(self.folder)
        cells = (cell for name in self.names for cell in record.texts(name))
        written = (without_number(name) for cell in cells for name in photos_in(cell))
        names = (clean_name(posixpath.join(folder, n)) for n in written if not is_missing(n))
        return list(dict.fromkeys(filter(None, names)))

    def found(self, records: Sequence[Record], finder: Finder) -> list[str | None]:
        """The first photo of each record."""
        paths = finder([(next(iter(self.of(record)), ""), None) for record in records])
        return [path if isinstance(path, str) else None for path in paths]


def choose_photo(
    table: Table, fields: Sequence[Field], finder: Finder, choice: str | None, ids: bool = False
) -> PhotoField:
    """The field whose values lead to photos; among several, the one with the clearest name.

    With `ids`, a field of the photos' ids is as good as one of their names.
    """
    if table.photo_field:
        return PhotoField((table.photo_field,))
    records = sample_records(table)

    @functools.cache
    def count(photo: PhotoField) -> int:
        return sum(map(bool, photo.found(records, finder)))

    def with_folder(field: Field) -> PhotoField:
        folders = [f.name for f in fields if leaf(f.name) in _FOLDERS and f.name not in field.names]
        ways = [PhotoField(field.names, folder) for folder in [None, *folders[:3]]]
        # Karpathy's `filepath` belongs to the name even where the photo is found without it.
        return max(ways, key=lambda way: (count(way), leaf(way.folder or "") == "filepath"))

    if choice:
        parts = _parts_named(choice, "--image-column", table, fields)
        return with_folder(together([_best_named(found)[0] for found in parts]))
    for group in map(_series, _by_likelihood(fields)):
        counts = [count(with_folder(field)) for field in group[:_FIELDS_TRIED]]
        if leading := [f for f, n in zip(group, counts, strict=False) if 2 * n > max(counts)]:
            best = _best_named(leading)
            best += [f for f in fields if ids and f not in best and _is_photo_id(f)][:1]
            photos = (with_folder(field).found(records, finder) for field in best)
            differ = any(len(set(filter(None, row))) > 1 for row in zip(*photos, strict=True))
            doubt = question(table, "image", best, offer_all=not ids) if differ else ""
            return with_folder(best[0])._replace(doubt=doubt)
    files, addresses, named, _ = _by_likelihood(fields)
    if best := _best_named(files or named or addresses):  # Its photos will be listed as missing.
        return with_folder(best[0])
    raise NotAnnotations(
        f"{table} has no image column: none of {listed(fields)} leads to photos. Name it with "
        "--image-column, or check where the photos are (--images)."
    )


def photo_by_name(table: Table, fields: Sequence[Field], choice: str | None) -> PhotoField | None:
    """Where there are no photos to look for: the field of their names, or else of any ids."""
    files, addresses, named, _ = _by_likelihood(fields)
    ids = (f.name for f in fields if _ID.fullmatch(leaf(f.name)) and not f.has_phrases)
    names = [
        *(name for name in table.fields if choice and plain(name) == plain(choice)),
        table.photo_field,
        *(field.name for field in _best_named(files or named or addresses)),
        *sorted(ids, key=lambda name: leaf(name) == "id"),  # `id` may be the row's own.
    ]
    return next((PhotoField((name,)) for name in names if name), None)


def _is_photo_id(field: Field) -> bool:
    return photo_name(field.name) == PhotoName.PHOTO_ID


def _by_likelihood(fields: Sequence[Field]) -> list[list[Field]]:
    """Row numbers may match photos such as `1.jpg` by chance, so they are tried last."""
    files = [field for field in fields if field.mostly(names_a_photo)]
    others = [f for f in fields if f.sample and f.rank > CaptionName.ANSWER and not files]
    return [
        [field for field in files if not is_url(field.sample[0])],
        [field for field in files if is_url(field.sample[0])],
        [f for f in fields if f.sample and photo_name(f.name) <= PhotoName.PHOTO_ID],
        sorted(others, key=lambda field: photo_name(field.name)),
    ]


def _best_named(fields: Sequence[Field]) -> list[Field]:
    ranks = [(photo_name(field.name), field.name.count(".")) for field in fields]
    return [field for field, rank in zip(fields, ranks, strict=True) if rank == min(ranks)]


def choose_captions(
    table: Table, fields: Sequence[Field], taken: Iterable[str | None], options: Options
) -> tuple[Field, str]:
    """The captions, and the question to ask if another field could as well be them."""
    if (choice := options.caption_column) is None:
        free = [field for field in fields if field.name not in set(taken)]
        language = (options.language or "").casefold()
        in_language = [f for f in free if language in words(f.name) and f.mostly(is_text)]
        return _by_name(table, in_language or free)
    parts = _parts_named(choice, "--caption-column", table, fields)
    chosen = [_by_name(table, found) if found[1:] else (found[0], "") for found in parts]
    return together([field for field, _ in chosen]), max(doubt for _, doubt in chosen)


def _by_name(table: Table, fields: Sequence[Field]) -> tuple[Field, str]:
    if not (candidates := sorted(_series(filter(_may_be_captions, fields)), key=_promise)):
        filled = sorted((field for field in fields if field.sample), key=_promise)
        offered = _offered(table, "caption", filled) if filled else ""
        raise NotAnnotations(f"{table} has no caption column.{offered}")
    best = candidates[0]
    rivals = [field for field in candidates[1:] if _could_as_well_be(field, best)]
    return best, question(table, "caption", [best, *rivals], offer_all=True) if rivals else ""


def _promise(field: Field) -> tuple[CaptionName, bool, bool]:
    """Lower is likelier to be the captions."""
    return field.rank, not field.has_sentences, not field.sample


def _may_be_captions(field: Field) -> bool:
    """Under a name that says nothing, a text that never changes is a prompt or a label."""
    if not field.sample:
        return field.rank <= CaptionName.TEXT
    if field.rank == CaptionName.CAPTION or is_nameless(field.name):
        return field.mostly(is_text)
    varies = len(set(field.sample)) > 1 or len(field.sample) == 1
    tests = {CaptionName.OTHER: varies, CaptionName.ASIDE: varies and field.has_sentences}
    return field.is_prose and tests.get(field.rank, True)


def _could_as_well_be(other: Field, best: Field) -> bool:
    if other.rows <= best.rows and set(other.sample) <= set(best.sample):
        return False
    if _promise(other) == _promise(best):
        return True
    if is_nameless(other.name) and other.name != KEY:  # More captions, or the rest of this one.
        return is_nameless(best.name) or other.has_phrases
    if other.rank == CaptionName.ASIDE:
        return best.rank == CaptionName.OTHER and not best.has_sentences
    covers_more = 2 * len(other.rows - best.rows) > len(best.rows)
    return other.has_sentences and (not best.has_sentences or covers_more or by_person(other.name))


def choose_results(
    table: Table, fields: Sequence[Field], taken: Sequence[str], choice: str | None
) -> Field:
    """The field that is named as a model's, or else the only text that is not a person's."""
    free = [field for field in fields if field.name not in taken]
    if choice:
        found = named_by(choice, "--result-column", table, fields)
    else:
        found = list(filter(_may_be_results, free))
        found = [field for field in found if not by_person(field.name)] or found
        found = [f for f in found if by_model(f.name) and f.mostly(is_sentence)] or found
    if len(found) != 1:
        raise (CaptionError if found else NotAnnotations)(question(table, "result", found or free))
    return found[0]


def _may_be_results(field: Field) -> bool:
    """A poor model may write one word, the same sentence for every photo, or nothing."""
    if leaf(field.name) in (*TASK_FIELDS, *PROMPT_FIELDS, "lateranswers"):
        return False
    if by_model(field.name) or field.rank <= CaptionName.ANSWER or field.name == VALUE:
        return not field.sample or field.mostly(is_text)
    return field.is_prose and (field.has_sentences if is_detail(field.name) else field.has_phrases)


class SplitField(NamedTuple):
    """A field of split names, or yes-or-no fields such as `is_test`, each with its split."""

    name: str | None
    flags: dict[str, str]

    @property
    def names(self) -> list[str]:
        return [self.name] if self.name else list(self.flags)

    def of(self, record: Record) -> str | None:
        """A word that names no split is given as it is."""
        if self.flags:
            raised = (s for name, s in self.flags.items() if record.text(name).lower() in YES)
            return next(raised, "test" if "train" in self.flags.values() else "train")
        return None if is_missing(word := record.text(self.name)) else split_within(word) or word


def choose_split(fields: Sequence[Field], photos: Sequence[str]) -> SplitField:
    others = [field for field in fields if field.name not in photos]
    named = [field for field in others if is_split_field(field.name)]
    named.sort(key=lambda field: not field.mostly(split_within))
    if found := named or list(filter(_holds_splits, others)):
        return SplitField(found[0].name, {})
    return SplitField(None, {field.name: split for field in others if (split := _flagged(field))})


def _holds_splits(field: Field) -> bool:
    """A column of labels may have `train` among its vehicles, and ids may be `test_0001`."""
    if not field.sample or field.rank <= CaptionName.TEXT:
        return False
    splits = {split_within(value) for value in field.sample if " " not in value} - {None}
    return all(map(split_named, field.sample)) or (len(splits) > 1 and field.mostly(split_within))


def _flagged(field: Field) -> str | None:
    match = _FLAG.fullmatch(leaf(field.name))
    answers = [value.lower() for value in field.sample]
    if not match or not YES.intersection(answers) or not (YES | NO).issuperset(answers):
        return None
    # `is_valid` marks the validation photos in fastai, and elsewhere the rows that are in order.
    if match[1] == "valid" and 2 * sum(answer in YES for answer in answers) > len(answers):
        return None
    return split_named(match[1])
