"""The results and references that `score` compares, read as `prepare` reads, but without photos."""

from __future__ import annotations

import functools
import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.images.photos import is_image_name
from keras_caption.readers.annotations import Annotations
from keras_caption.readers.columns import (
    choose_photo,
    choose_results,
    photo_by_name,
    question,
    sample_fields,
)
from keras_caption.readers.conventions import PhotoName, by_model, by_person, photo_name
from keras_caption.readers.examples import read_each, read_source
from keras_caption.readers.formats import read_tables
from keras_caption.readers.lookup import PADDED_NUMBER, NameIndex, Wanted, spellings
from keras_caption.readers.schema import NotAnnotations, Options, Table, collector_paused
from keras_caption.storage.manifest import Skipped

logger = logging.getLogger(__name__)

_ORDER = "The results come first and the references second."
_JOINED = re.compile(r"[|;]")


@collector_paused()
def read_scored(
    results: Path, references: Path | None, options: Options, result_column: str | None = None
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each image's result, which may be empty, and its references, as they were written.

    `options.image_column` is the results' field, and `options.caption_column` the references'.
    """
    tables = read_tables(results, replace(options, caption_column=result_column))
    written = [table for table in tables if not by_person(table.name)] or tables
    known, is_alone = References(options), not references or references == results
    if references and not is_alone:
        if any(table.name == "annotations" and table.id_field for table in tables):
            raise CaptionError(f"{results} has the form of COCO's references. {_ORDER}")
        known.read(references, written)
    elif sections := [table for table in tables if table not in written]:
        known.read(sections, written)
    is_one_table = not known.captions

    def read(table: Table) -> Annotations:
        if is_one_table:
            return known.read_beside_results(table, result_column)
        fields = sample_fields(table)
        photo = choose_photo(table, fields, known.find, options.image_column, ids=True)
        column = choose_results(table, fields, photo.names, result_column)
        return Annotations(table, fields, photo, Options(caption_column=result_column), column)

    found: dict[str, str] = {}
    choice = options if is_one_table else replace(options, language="all")
    for each in read_each(written, read, choice, "results"):
        names = [item.name if each.photo else item.place for item in each.items]
        images = known.find([(name, None) for name in names])
        if strangers := [image.source for image in images if isinstance(image, Skipped)]:
            raise CaptionError(
                f"{len(strangers)} of the {len(names)} results, such as image {strangers[0]:.80}, "
                "have no caption in the references. Give the references of the same split, or "
                "name the results' field of images with --image-column."
            )
        for item, image in zip(each.items, map(str, images), strict=True):
            text = "".join(item.captions)
            if item.task and options.wrappers != "keep":  # It may repeat the prompt of its row.
                prompt = r"\s+".join(map(re.escape, item.task.replace("<image>", "").split()))
                text = re.sub(rf"\A(?:<image>|\s)*{prompt}(?!\w)\s*", "", text)
            # A result may be repeated beside each of its references.
            if item.captions[1:] or (image in found and (found[image] != text or not is_one_table)):
                raise CaptionError(
                    f"{each.table}, {item.place}: this is a second caption for image {image:.80}. "
                    f"Keep one caption an image. {_ORDER}"
                )
            found[image] = text
    if empty := sum(not text for text in found.values()):
        logger.warning("%d of the %d results are empty, and score nothing.", empty, len(found))
    return found, {image: known.captions[image] for image in found}


class References:
    """Images with their captions, found by their ids or by any spelling of their files' names."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.captions: dict[str, list[str]] = defaultdict(list)
        # An id stands for a file's name only where there is none: image 7 need not be 7.jpg.
        self._files: set[tuple[str, str]] = set()

    def read(self, source: Path | list[Table], results: Sequence[Table]) -> None:
        def read(table: Table) -> Annotations:
            fields = sample_fields(table)
            photo = photo_by_name(table, fields, self._options.image_column)
            if not photo:
                raise NotAnnotations(f"{table} has no image column. Name it with --image-column.")
            # Of several ids, the one that the results name too.
            shared = {table.id_field, *(name for each in results for name in each.fields)}
            ids = [name for name in table.fields if photo_name(name) == PhotoName.PHOTO_ID]
            best = min(ids, key=lambda name: (name not in shared, name != "cocoid"), default=None)
            return Annotations(replace(table, id_field=best), fields, photo, self._options)

        if isinstance(source, Path) and source.is_dir():
            for example in read_source(source, replace(self._options, image_column=None))[0]:
                self._add(str(example.image_id), example.name, example.captions)
        else:
            tables = read_tables(source, self._options) if isinstance(source, Path) else source
            self._take(read_each(tables, read, self._options, "references"))

    def read_beside_results(self, table: Table, choice: str | None) -> Annotations:
        """Takes the references of a table that has both, and gives its results."""
        options, fields = self._options, sample_fields(table)
        photo = photo_by_name(table, fields, options.image_column)
        taken = [*photo.names] if photo else []
        if options.caption_column:
            taken += Annotations(table, fields, photo, options).captions.names
        column = choose_results(table, fields, taken, choice)
        rest = [field for field in fields if field is not column]
        if not options.caption_column and not any(f.is_prose and f.has_phrases for f in rest):
            raise NotAnnotations(
                f"{table} has no references beside {column.name!r}. Name them with "
                "--caption-column, or give them as a second file."
            )
        references = Annotations(table, rest, photo, options)
        is_told = by_model(column.name) or by_person(references.captions.name)
        if not (is_told or choice or options.caption_column):
            raise CaptionError(question(table, "result", [column, references.captions]))
        self._take(read_each([table], lambda _: references, options, "references"))
        return Annotations(table, fields, photo, Options(caption_column=choice), column)

    def find(self, wanted: Sequence[Wanted]) -> list[str | Skipped]:
        found = ((name, self._images(name)) for name, _ in wanted)
        return [
            i[0] if len(i) == 1 else Skipped(name, "It fits no one image.") for name, i in found
        ]

    def _take(self, tables: Sequence[Annotations]) -> None:
        for each in tables:
            if by_model(each.captions.name):
                logger.warning("The references are named as a model's captions. %s", _ORDER)
            if each.captions.mostly(_JOINED.search):
                logger.warning("A cell is one reference. If it has several, give each its own row.")
            for item in each.items:
                name = item.name if each.photo else item.place
                self._add(
                    name if item.image_id is None else str(item.image_id), name, item.captions
                )

    def _add(self, image: str, file: str, captions: Sequence[str]) -> None:
        if image and captions:
            self.captions[image] += captions
            self._files.add((file or image, image))

    @functools.cached_property
    def _index(self) -> tuple[NameIndex, dict[str, set[str]]]:
        owners = defaultdict(set)
        for file, image in self._files:
            for spelling in spellings(file):
                owners[spelling].add(image)
        return NameIndex(owners), owners

    def _images(self, name: str) -> list[str]:
        """References, unlike files, may lack the extension or the padding that a result has."""
        if name in self.captions:
            return [name]
        index, owners = self._index
        stem = posixpath.splitext(name)[0] if is_image_name(name) else name
        number = PADDED_NUMBER.fullmatch(posixpath.basename(stem).casefold())
        for form in [*spellings(name), stem, number[1] if number else stem]:
            if files := index.matches(form)[0]:
                return list(set().union(*map(owners.__getitem__, files)))
        return []
