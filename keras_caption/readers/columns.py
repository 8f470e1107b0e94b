"""Deciding which fields of a table hold the photo, the captions and the split."""

from __future__ import annotations

import functools
import posixpath
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex

from keras_caption.errors import CaptionError
from keras_caption.readers.conventions import (
    KEY,
    NO,
    VALUE,
    YES,
    CaptionName,
    PhotoName,
    Writer,
    caption_name,
    is_missing,
    is_nameless,
    is_note,
    is_split_field,
    is_text,
    is_url,
    leaf,
    names_a_models_text,
    names_a_photo,
    photo_name,
    plain,
    split_named,
    split_within,
    without_number,
    words,
    writer_of,
)
from keras_caption.readers.lookup import Finder, clean_name
from keras_caption.readers.schema import NotAnnotations, Options, Record, Table, Unclear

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

_BETTER_THAN_OTHERS = {"truth", "gt", "gold", "human", "corrected", "edited", "revised"}
_FOLDERS = ("filepath", "path", "folder", "subfolder", "dir", "directory", "album", "category")
_FIELDS_TRIED = 50
_FLAG = re.compile(r"(?:is|in|for)?(train|training|val|valid|validation|test)(?:set|image)?")


@dataclass(frozen=True)
class Field:
    """A field's name, some of its values, none of them empty, and the records that gave them."""

    name: str
    sample: list[str]
    rows: frozenset[int]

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
        return is_varied and self.has_words(_SENTENCE_WORDS)

    @property
    def is_labels(self) -> bool:
        return self.is_constant or not self.has_words(2)

    def has_words(self, count: int) -> bool:
        return self.mostly(lambda text: len(_WORD.findall(text)) >= count)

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
    rows: dict[str, set[int]] = defaultdict(set)
    for row, record in enumerate(sample_records(table)):
        for name, cell in record.cells.items():
            texts = (str(value)[:_CHARACTERS_SAMPLED].strip() for value in cell[:_VALUES_SAMPLED])
            if filled := [text for text in texts if not is_missing(text)]:
                samples[name] += filled
                rows[name].add(row)
    names = dict.fromkeys(table.fields)
    return [Field(name, samples[name], frozenset(rows[name])) for name in names]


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
    if role == "caption" and len(rivals) > 1:
        names = (re.sub(r"^\(column (\d+)\)$", r"\1", f.name) for f in rivals[:_FIELDS_SHOWN])
        shown += f"\nTo read several, join them with commas: {','.join(names)!r:.200}."
    return kind(f"{table}: the {role} column is unclear. Name it with --{role}-column:{shown}")


def listed(names: Iterable[str | Field]) -> str:
    labels = [label(name if isinstance(name, str) else name.name) for name in names]
    return ", ".join(labels[:_FIELDS_SHOWN]) + ", ..." * (len(labels) > _FIELDS_SHOWN)


def label(name: str) -> str:
    return name.strip("()") if is_nameless(name) else f"{name!r:.60}"


class Photo(NamedTuple):
    """The field of a photo's name, and that of its folder if the name needs one."""

    field: str
    folder: str | None = None

    def names(self, record: Record) -> list[str]:
        folder = record.text(self.folder)
        written = map(without_number, record.texts(self.field))
        names = (clean_name(posixpath.join(folder, n)) for n in written if not is_missing(n))
        return list(dict.fromkeys(filter(None, names)))

    def found(self, records: Sequence[Record], finder: Finder) -> list[str | None]:
        """The first photo of each record."""
        paths = finder.find([(next(iter(self.names(record)), ""), None) for record in records])
        return [path if isinstance(path, str) else None for path in paths]


def choose_photo(
    table: Table, fields: Sequence[Field], finder: Finder, choice: str | None
) -> Photo:
    """The field whose values lead to photos; among several, the one with the clearest name."""
    if table.photo_field:
        return Photo(table.photo_field)
    records = sample_records(table)

    def count(photo: Photo) -> int:
        return sum(map(bool, photo.found(records, finder)))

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
            if disagree([photos[field.name].found(records, finder) for field in best]):
                raise unclear(table, "image", best)
            return photos[best[0].name]
    return with_folder(_without_photos(table, candidates, finder.remedy))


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


def disagree(columns: list[list[str | None]]) -> bool:
    return any(len(set(filter(None, row))) > 1 for row in zip(*columns, strict=True))


def _without_photos(table: Table, fields: Sequence[Field], remedy: str) -> Field:
    """No photo was found in the sample. Those that are missing will be listed by this field."""
    best = photo_by_name(fields)
    if len(best) > 1 and not is_url(best[0].sample[0]):
        raise unclear(table, "image", best, NotAnnotations)
    if not best:
        raise NotAnnotations(
            f"{table} has no image column: none of {listed(fields)} leads to photos. {remedy}"
        )
    return best[0]


class Captions(NamedTuple):
    """The fields that are read, and a sample of them all together."""

    fields: tuple[str, ...]
    sample: Field
    is_named: bool

    @property
    def are_sentences(self) -> bool:
        return (
            caption_name(self.sample.name) < CaptionName.ASIDE and self.sample.is_varied_sentences
        )

    @property
    def doubt(self) -> type[CaptionError]:
        """The less a table looks like captions, the more readily a search may pass over it."""
        if caption_name(self.sample.name) < CaptionName.OTHER:
            return CaptionError
        return Unclear if self.sample.is_varied_sentences else NotAnnotations


def choose_captions(
    table: Table, fields: Sequence[Field], taken: Sequence[str | None], options: Options
) -> Captions:
    """Goes by the names, and asks if a field that is left could as well be the captions."""
    if options.caption_column is None:
        free = [field for field in fields if field.name not in taken]
        language = (options.language or "").casefold()
        in_language = [f for f in free if language in words(f.name) and f.mostly(is_text)]
        chosen = _by_evidence(table, in_language or free, fields)
    else:
        chosen = _by_option(table, fields, options.caption_column)
    _check_overflow(table, chosen.fields)
    return chosen


def choose_results(
    table: Table, fields: Sequence[Field], taken: Sequence[str | None], choice: str | None
) -> Field:
    """The model's captions. Beside other sentences, the name `caption` proves nothing."""
    if choice:
        found = named_by(choice, "--result-column", table, fields)
    else:
        free = [field for field in fields if field.name not in taken]
        found = list(filter(_may_be_results, free)) or list(filter(_may_be_captions, free))
        found = [field for field in found if writer_of(field.name) != Writer.PERSON] or found
        generated = [field for field in found if writer_of(field.name) == Writer.MODEL]
        if (
            len(generated) == 1
            and generated[0].has_words(2)
            and names_a_models_text(generated[0].name)
        ):
            found = generated
    if not found:
        raise NotAnnotations(
            f"{table} has no results among {listed(fields)}. Name them with --result-column."
        )
    if len(found) > 1:
        raise unclear(table, "result", found)
    _check_overflow(table, [found[0].name])
    return found[0]


def _check_overflow(table: Table, captions: Sequence[str]) -> None:
    if table.overflow and table.fields[-1] not in captions:
        raise CaptionError(f"{table}, {table.overflow}.")


def _by_option(table: Table, fields: Sequence[Field], choice: str) -> Captions:
    is_one_name = plain(choice) in (plain(field.name) for field in fields)
    names: list[str] = []
    for part in [choice] if is_one_name else choice.split(","):
        found = named_by(part.strip(), "--caption-column", table, fields)
        names += _by_evidence(table, found, fields).fields if found[1:] else [found[0].name]
    sample = _together([field for field in fields if field.name in names])
    return Captions(tuple(dict.fromkeys(names)), sample, is_named=True)


def _by_evidence(table: Table, free: Sequence[Field], fields: Sequence[Field]) -> Captions:
    series: dict[str, list[Field]] = defaultdict(list)
    for field in filter(_may_be_captions, free):
        series[_series_name(field.name)].append(field)
    if not (candidates := list(map(_together, series.values()))):
        raise NotAnnotations(
            f"{table} has no caption column among {listed(fields)}. Name it with --caption-column."
        )
    best = min(candidates, key=_promise)
    rank = caption_name(best.name)
    names = tuple(field.name for field in series[_series_name(best.name)])
    is_named = rank < CaptionName.OTHER or (is_nameless(best.name) and best.name != KEY)
    chosen = Captions(names, best, is_named)
    rivals = [field for field in candidates if field is not best and _could_as_well_be(field, best)]
    if rivals or not _stands_alone(best):
        raise unclear(table, "caption", [best, *rivals], chosen.doubt)
    return chosen


def _promise(field: Field) -> tuple[CaptionName, bool, bool]:
    """Lower is likelier to be the captions."""
    return caption_name(field.name), not field.is_varied_sentences, not field.sample


def _could_as_well_be(unused: Field, used: Field) -> bool:
    """Whether leaving a field unused needs the user's word."""
    if unused.sample and unused.rows <= used.rows and set(unused.sample) <= set(used.sample):
        return False
    if _promise(unused) == _promise(used):
        return True
    if is_nameless(unused.name) and unused.name != KEY:  # More captions, or the rest of this one.
        return is_nameless(used.name) or unused.has_words(2)
    rank, is_aside = caption_name(used.name), caption_name(unused.name) == CaptionName.ASIDE
    if not unused.is_varied_sentences or (is_aside and rank < CaptionName.HINT):
        return False
    may_be_short = rank == CaptionName.CAPTION or "caption" in plain(used.name)
    is_weak = used.is_labels if may_be_short else not used.is_varied_sentences
    covers_more = not is_aside and 2 * len(unused.rows - used.rows) > len(used.rows)
    is_generated = writer_of(used.name) == Writer.MODEL != writer_of(unused.name)
    is_better = not is_aside and not _BETTER_THAN_OTHERS.isdisjoint(words(unused.name))
    return is_weak or covers_more or is_generated or is_better


def _stands_alone(field: Field) -> bool:
    """Being the only text is not enough for a prompt that never changes, or for short notes."""
    rank = caption_name(field.name)
    if rank == CaptionName.ASIDE:
        return field.is_varied_sentences
    return rank < CaptionName.OTHER or is_nameless(field.name) or not field.is_constant


def _may_be_captions(field: Field) -> bool:
    rank = caption_name(field.name)
    if not field.sample:
        return rank <= CaptionName.TEXT
    if rank == CaptionName.CAPTION or field.name == VALUE:
        return field.mostly(is_text)
    is_codes = rank > CaptionName.TEXT and field.is_codes and not is_nameless(field.name)
    return field.mostly(is_text) and not field.is_questions and not is_codes


def _may_be_results(field: Field) -> bool:
    """A poor model may write one word, the same sentence for every photo, or nothing."""
    if is_note(field.name) or field.is_questions or (field.sample and not field.mostly(is_text)):
        return False
    if writer_of(field.name) == Writer.MODEL:
        return not field.is_codes
    rank = caption_name(field.name)
    if rank == CaptionName.ASIDE:
        return field.is_varied_sentences
    is_phrases = not field.is_labels or field.has_words(_SENTENCE_WORDS)
    return bool(field.sample) and (rank <= CaptionName.HINT or is_phrases)


def _series_name(name: str) -> str:
    """`caption_1`, `caption_2` and so on are one answer."""
    return name if is_nameless(name) else re.sub(r"\d", "", plain(name)).removesuffix("s")


def _together(fields: Sequence[Field]) -> Field:
    sample = [value for field in fields for value in field.sample]
    return Field(fields[0].name, sample, frozenset().union(*(field.rows for field in fields)))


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
