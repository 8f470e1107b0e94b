"""The results and references that `score` compares, read as `prepare` reads, but without photos."""

from __future__ import annotations

import logging
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.images.photos import is_image_name
from keras_caption.readers.annotations import CaptionReader
from keras_caption.readers.columns import (
    Field,
    Photo,
    choose_captions,
    choose_photo,
    choose_results,
    disagree,
    label,
    listed,
    named_by,
    photo_by_name,
    sample_fields,
    sample_records,
    unclear,
)
from keras_caption.readers.conventions import (
    KEY,
    PhotoName,
    Writer,
    is_text,
    photo_name,
    unguarded,
    without_excel_escapes,
    without_number,
    words,
    writer_of,
)
from keras_caption.readers.examples import read_source
from keras_caption.readers.formats import read_tables
from keras_caption.readers.lookup import PADDED_NUMBER, NameIndex, clean_name, spellings
from keras_caption.readers.schema import NotAnnotations, Options, Record, Table, collector_paused
from keras_caption.storage.manifest import Skipped

logger = logging.getLogger(__name__)

_ORDER = "The results come first and the references second."
_JOINED = re.compile(r"[|;\n]")
_RESULT = '{"image_id": 42, "caption": "a dog"}'


@collector_paused()
def read_scored(
    results: Path, references: Path | None, options: Options, result_column: str | None = None
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each image's result, which may be empty, and its references. Logs the fields that were read.

    `options.image_column` is the results' field, and `options.caption_column` the references'.
    """
    tables = read_tables(results, replace(options, caption_column=result_column))
    pairs = _Pairs(options, result_column)
    own = [table for table in tables if writer_of(table.name) == Writer.PERSON]
    others = [table for table in tables if table not in own]
    if references and references.resolve() != results.resolve():
        if not others and any(table.name == "annotations" for table in tables):
            raise CaptionError(f"{results} has the form of COCO's references. {_ORDER}")
        pairs.read_references(references, others or tables)
        _each(others or tables, pairs.add_results)
    elif own and others:
        _each(own, lambda table: pairs.add_references(table, others))
        _each(others, pairs.add_results)
    else:
        _each(tables, pairs.add_both)
    return pairs.results, {image: pairs.references.captions[image] for image in pairs.results}


class Images(NameIndex):
    """Images with their captions, found by their ids or by any spelling of their files' names."""

    remedy = "Give files of the same split, or name the images' field with --image-column."

    def __init__(self) -> None:
        self.captions: dict[str, list[str]] = defaultdict(list)
        self._owners: dict[str, set[str]] = defaultdict(set)

    def add(self, image: str, files: Sequence[str], captions: Sequence[str]) -> None:
        """An id stands for a file's name only where there is none: image 7 need not be 7.jpg."""
        self.captions[image] += captions
        for name in files or [image]:
            for spelling in spellings(name):
                self._owners[spelling].add(image)

    def _paths(self) -> Iterable[str]:
        return self._owners

    def _exact(self, name: str) -> str | None:
        return name if name in self._owners else None

    def _matches(self, name: str) -> tuple[list[str], bool]:
        """References, unlike files, may lack the extension or the padding that a result has."""
        if name in self.captions:
            return [name], True
        stem = posixpath.splitext(name)[0] if is_image_name(name) else name
        number = PADDED_NUMBER.fullmatch(posixpath.basename(stem).casefold())
        for form in (name, stem, number[1] if number else ""):
            if (match := super()._matches(form))[0]:
                break
        return match

    def _one(self, paths: list[str], name: str, split: str | None) -> str | Skipped:
        images = {name} if name in self.captions else set().union(*(self._owners[p] for p in paths))
        return images.pop() if len(images) == 1 else Skipped(name, "It fits no one image.")


class _Pairs:
    """Collects references, and then the results that belong to them."""

    def __init__(self, options: Options, result_column: str | None) -> None:
        self._options, self._result_column = options, result_column
        self.results: dict[str, str] = {}
        self.references = Images()

    def read_references(self, path: Path, results: Sequence[Table]) -> None:
        options = replace(self._options, image_column=None)
        if not path.is_dir():
            _each(read_tables(path, options), lambda table: self.add_references(table, results))
            return
        for example in read_source(path, options)[0]:
            self.references.add(str(example.image_id), [example.name], example.captions)

    def add_references(self, table: Table, results: Sequence[Table]) -> None:
        fields = sample_fields(table)
        naming = self._naming(table, fields, {name for each in results for name in each.fields})
        if not naming:  # The field whose values the results have too.
            naming = [choose_photo(table, fields, _short_values(results), None)]
        reader = self._reader(table, fields, [photo.field for photo in naming])
        for record in filter(reader.wants, table.records):
            names = [name for photo in naming for name in photo.names(record)]
            if not names:
                raise _unnamed(table, record, naming[0])
            self.references.add(names[0], names[1:], reader.read(record, math.inf)[0])
        _log_references(table, naming[0], reader)

    def add_results(self, table: Table) -> None:
        fields = sample_fields(table)
        photo = self._matching_field(table, fields)
        column = choose_results(table, fields, [*photo], self._result_column)
        names = [next(iter(photo.names(record)), "") for record in table.records]
        images = self.references.find([(name, None) for name in names])
        strangers = []
        for record, name, image in zip(table.records, names, images, strict=True):
            if not name:
                raise _unnamed(table, record, photo)
            if isinstance(image, Skipped) or not self.references.captions[image]:
                strangers.append(name)
            elif image in self.results:
                raise _second_caption(table, record, name)
            else:
                self.results[image] = _result(table, record, column, name)
        if strangers:
            raise CaptionError(
                f"{len(strangers)} of the {len(names)} results, such as image {strangers[0]:.80}, "
                "have no caption in the references. Give the references of the same split. If "
                f"{label(photo.field)} is not the image, name that field with --image-column."
            )
        unused = [f for f in fields if f.mostly(is_text) and f.name not in (column.name, *photo)]
        sentences = [f for f in unused if f.is_varied_sentences and not f.is_questions]
        rivals = [field for field in sentences if writer_of(field.name) != Writer.PERSON]
        copies = sum(text in self.references.captions[i] for i, text in self.results.items())
        is_settled = self._result_column or writer_of(column.name) == Writer.MODEL
        # Beside copies of the references, even what is called a note may be the results.
        if rivals and 2 * copies > len(self.results) and not is_settled:
            raise unclear(table, "result", [column, *rivals])
        _log(table, photo, f"results from {label(column.name)}", column, unused)

    def add_both(self, table: Table) -> None:
        """A result may be repeated beside each of its references. No ids are needed."""
        fields, choice = sample_fields(table), self._options.caption_column
        photo = next(iter(self._naming(table, fields)), None)
        if given := self._options.image_column:
            photo = Photo(named_by(given, "--image-column", table, fields)[0].name)
        taken = [photo.field] if photo else []
        reserved = choose_captions(table, fields, taken, self._options).fields if choice else ()
        column = choose_results(table, fields, [*taken, *reserved], self._result_column)
        try:
            reader = self._reader(table, fields, [*taken, column.name])
        except NotAnnotations as error:
            raise NotAnnotations(f"{error}\nOr give the references as a second file.") from None
        is_labels = not reader.captions.is_named and reader.captions.sample.is_labels
        if is_labels or column.name in reader.captions.fields:
            raise NotAnnotations(
                f"{table} has no references beside {label(column.name)}. Name them with "
                "--caption-column, or give them as a second file."
            )
        given_as = reader.captions.sample
        is_told = (
            writer_of(column.name) == Writer.MODEL or writer_of(given_as.name) == Writer.PERSON
        )
        if not (is_told or choice or self._result_column):
            raise unclear(table, "result", [column, given_as])
        photo = photo or _repeated_id(table, fields, column)
        for record in filter(reader.wants, table.records):
            if photo and not photo.names(record):
                raise _unnamed(table, record, photo)
            image = photo.names(record)[0] if photo else record.place
            result = _result(table, record, column, image)
            if self.results.setdefault(image, result) != result:
                raise _second_caption(table, record, image)
            self.references.captions[image] += reader.read(record, math.inf)[0]
        _log(table, photo, f"results from {label(column.name)}", column, [])
        _log_references(table, photo, reader)

    def _naming(
        self, table: Table, fields: Sequence[Field], shared: Collection[str] = ()
    ) -> list[Photo]:
        """The fields that by their names say which image is meant, its id first.

        Of several ids, that is one whose name is `shared` with the results.
        """
        ids = [field.name for field in fields if photo_name(field.name) == PhotoName.PHOTO_ID]
        ids.sort(key=lambda name: (name != table.id_field, name not in shared, name != "cocoid"))
        given = [name for name in table.fields if name == self._options.image_column]
        files = (
            [table.photo_field] if table.photo_field else [f.name for f in photo_by_name(fields)]
        )
        names = [*(given or ids)[:1], *files[:1]] or [KEY] * (KEY in table.fields)
        return list(map(Photo, dict.fromkeys(names)))

    def _reader(self, table: Table, fields: Sequence[Field], taken: list[str]) -> CaptionReader:
        """Never a model's field beside a person's, nor silently another beside `reference`."""
        texts = [field for field in fields if field.name not in taken and not field.is_labels]
        generated = [field.name for field in texts if writer_of(field.name) == Writer.MODEL]
        taken = taken if len(generated) == len(texts) else [*taken, *generated]
        reader = CaptionReader(table, fields, taken, self._options)
        chosen = reader.captions.sample
        called = [f for f in texts if writer_of(f.name) == Writer.PERSON and f.is_varied_sentences]
        rivals = [field for field in called if not set(field.sample) <= set(chosen.sample)]
        if rivals and writer_of(chosen.name) != Writer.PERSON and not self._options.caption_column:
            raise unclear(table, "caption", [chosen, *rivals])
        return reader

    def _matching_field(self, table: Table, fields: Sequence[Field]) -> Photo:
        """The field that leads to the references, if no id beside it leads to other ones."""
        photo = choose_photo(table, fields, self.references, self._options.image_column)
        named = [] if self._options.image_column else self._naming(table, fields)
        rivals, records = {each.field: each for each in (*named, photo)}, sample_records(table)
        if disagree([each.found(records, self.references) for each in rivals.values()]):
            raise unclear(table, "image", [field for field in fields if field.name in rivals])
        return photo


def _each(tables: Sequence[Table], read: Callable[[Table], None]) -> None:
    """Reads every table that can be, which must be at least one."""
    problems = []
    for table in tables:
        try:
            read(table)
        except NotAnnotations as error:
            problems.append(str(error))
    if len(problems) == len(tables):
        raise CaptionError(problems[0])
    for problem in problems:
        logger.warning("Not read: %s", problem)


def _short_values(tables: Sequence[Table]) -> Images:
    """Whatever in the results may be an image's id or name."""
    images = Images()
    for table in tables:
        names = [field.name for field in sample_fields(table) if not field.is_varied_sentences]
        for value in {record.text(name) for record in table.records for name in names}:
            images.add(clean_name(without_number(value)), [], [])
    return images


def _repeated_id(table: Table, fields: Sequence[Field], column: Field) -> Photo | None:
    """An id under any name, which joins the rows that repeat one result."""
    for name in (field.name for field in fields):
        if photo_name(name) < PhotoName.OTHER or words(name)[-1:] == ["id"]:
            pairs = {(record.text(name), record.text(column.name)) for record in table.records}
            if 1 < len(dict(pairs)) == len(pairs) < len(table.records):
                return Photo(name)
    return None


def _result(table: Table, record: Record, column: Field, image: str) -> str:
    if not (texts := record.texts(column.name)):
        raise CaptionError(f"{table}, {record.place}: a result must look like {_RESULT}.")
    if len(texts) > 1:
        raise _second_caption(table, record, image)
    return unguarded(without_excel_escapes(texts[0]).strip())


def _second_caption(table: Table, record: Record, image: str) -> CaptionError:
    return CaptionError(
        f"{table}, {record.place}: this is a second caption for image {image:.80}. Keep one "
        f"caption an image. {_ORDER}"
    )


def _unnamed(table: Table, record: Record, photo: Photo) -> CaptionError:
    return CaptionError(f"{table}, {record.place}: it needs its {label(photo.field)}. Add it.")


def _log_references(table: Table, photo: Photo | None, reader: CaptionReader) -> None:
    sample = reader.captions.sample
    _log(table, photo, f"references from {reader}", sample, reader.unused)
    if writer_of(sample.name) == Writer.MODEL:
        logger.warning("The references, %s, are named as a model's captions. %s", reader, _ORDER)
    if sample.mostly(_JOINED.search):
        logger.warning(
            "Each cell of %s is one reference. If it holds several, give each its own row.", sample
        )


def _log(
    table: Table, photo: Photo | None, read: str, sample: Field, unused: Sequence[str | Field]
) -> None:
    images = f"images from {label(photo.field)}" if photo else "an image in each row"
    rest = f" Not used: {listed(unused)}." if unused else ""
    logger.info(
        "Read %s: %s, %s.%s\n    %.120r", table, images, read, rest, [*sample.sample, ""][0]
    )
