"""A table's records as photos with their captions, and the choice of a language and a task."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from keras_caption.errors import CaptionError
from keras_caption.readers.columns import (
    Field,
    PhotoField,
    choose_captions,
    choose_split,
    is_sentence,
    listed,
)
from keras_caption.readers.conventions import (
    PROMPT_FIELDS,
    TASK_FIELDS,
    CaptionName,
    is_language_field,
    is_missing,
    is_nameless,
    is_text,
    leaf,
    rejecting_values,
    rejects,
    unguarded,
)
from keras_caption.readers.schema import MOST_CHOICES, Options, Packed, Table, choices, skipped_at

logger = logging.getLogger(__name__)

_MAX_PHOTOS_IN_A_ROW = 100


@dataclass(slots=True)
class PhotoRow:
    """A photo as one record names it, with the texts as they were written.

    Attributes:
        problem: Why it has no captions, if it has none.
        language, task: None if the table has no such field.
        split_origin: Who chose its split.
        path: Its file, once that has been found.
    """

    place: str
    name: str
    captions: list[str]
    problem: str
    shares_row: bool
    image_id: int | str | None
    language: str | None
    task: str | None
    split: str | None
    split_origin: str = ""
    path: str | None = None
    packed: Packed | None = None


class Annotations:
    """Chooses a table's captions, unless they are given, and reads its records.

    Raises `NotAnnotations` if it has none. What is merely unclear waits for `settle`, as the table
    may not be needed.
    """

    def __init__(
        self,
        table: Table,
        fields: Sequence[Field],
        photo: PhotoField | None,
        options: Options,
        captions: Field | None = None,
    ) -> None:
        self.photo, self._split = photo, choose_split(fields, photo.names if photo else ())
        taken = {table.id_field, *self._split.names}
        taken.update((*photo.names, photo.folder) if photo else ())
        self._language = next(filter(is_language_field, table.fields), None)
        self.captions, doubt = (
            (captions, "") if captions else choose_captions(table, fields, taken, options)
        )
        self._is_given = options.caption_column is not None
        self._doubt = (photo and photo.doubt) or doubt or self._overflow(table)
        taken.update(self.captions.names, [self._language], filter(rejecting_values, table.fields))
        texts = [f.name for f in fields if f.name not in taken and f.mostly(is_text)]
        prompts = (n for kind in (*TASK_FIELDS, *PROMPT_FIELDS) for n in texts if leaf(n) == kind)
        self.task_field = next(prompts, None)
        self.unused = [*(name for name in texts if name != self.task_field), *table.unread]
        self.skipped = list(table.skipped)
        self.items = self._items(table, options.split)
        # Only the table's description is needed from here on, and the records are large.
        self.table = replace(table, records=[], packed={})

    def described(self, role: str = "captions") -> str:
        has_field = self.photo and not self.table.path.is_dir()
        photos = f"photos from {listed(self.photo.names)}, " if self.photo and has_field else ""
        text = f"{self.title}: {photos}{role} from {listed(self.captions.names)}."
        if item := next((item for item in self.items if item.captions), None):
            text += f"\n    {item.name or item.place:.80}: {item.captions[0]!r:.120}"
        return text

    @property
    def title(self) -> str:
        if self.table.path.is_dir():
            return f"what is kept with each photo in {self.table.path}"
        others = (part.name for part in self.table.parts if part != self.table.path)
        return " with ".join([str(self.table), *others])

    @property
    def is_named(self) -> bool:
        """Whether the user or the field's name says that these are captions."""
        is_bare = is_nameless(self.captions.name) and self.captions.has_phrases
        return self._is_given or self.captions.rank <= CaptionName.TEXT or is_bare

    @property
    def paths(self) -> set[str]:
        return {item.path for item in self.items if item.path}

    def settle(self) -> None:
        if self._doubt:
            raise CaptionError(self._doubt)

    def skip(self, item: PhotoRow, reason: str) -> None:
        self.skipped.append(skipped_at(self.table.path, item.place, reason, item.name[:200]))

    def _overflow(self, table: Table) -> str:
        problem, joined = table.overflow or ("", None)
        return "" if (joined in self.captions.names if joined else self._is_given) else problem

    def _items(self, table: Table, split: str | None) -> list[PhotoRow]:
        items: list[PhotoRow] = []
        flags = list(filter(rejecting_values, table.fields))
        origin = "--split" if split else f"the field {listed(self._split.names)}"
        for record in table.records:
            names = self.photo.of(record) if self.photo else []
            texts = [text.strip() for name in self.captions.names for text in record.texts(name)]
            problem = _problem(names, texts, any(rejects(f, record.text(f)) for f in flags))
            captions = [] if problem else [unguarded(t) for t in texts if not is_missing(t)]
            task = self.task_field and " ".join(record.text(self.task_field).split())
            # A caption may be repeated beside each question about its photo.
            last = items[-1] if items and task and self.captions.rank <= CaptionName.TEXT else None
            if last and last.captions == captions and last.name in names and last.task != task:
                continue
            facts = (
                record.shares_row or len(names) > 1,
                (record.cells.get(table.id_field or "cocoid") or (None,))[0],
                self._language and record.text(self._language),
                task,
                split or self._split.of(record),
            )
            for name in (names[:1] if problem else names) or [""]:
                items.append(
                    item := PhotoRow(record.place, name, captions, problem, *facts, origin)
                )
                if packed := table.packed.get(name):
                    item.path, item.packed = f"/{packed.digest}/{name.rpartition('/')[2]}", packed
        return items


def _problem(names: Sequence[str], texts: Sequence[str], is_rejected: bool) -> str:
    if is_rejected:
        return "The caption is flagged as rejected."
    if len(names) > _MAX_PHOTOS_IN_A_ROW:
        return f"The row names {len(names)} images. Give each its own."
    if names and names[0].startswith("data:"):
        return "The image is given as base64 text. Save it as a file, and name that."
    if not any(texts):
        return "The image has no caption here."
    return f"{max(texts)} stands for a missing value." if all(map(is_missing, texts)) else ""


def select(tables: Sequence[Annotations], options: Options) -> None:
    """Keeps the rows of one language and one task. Asks which, if there are several."""
    _select(tables, "language", options.language, _has_languages, _languages_meant)
    _select(tables, "task", options.task, _has_tasks, _tasks_meant)


def _select(
    tables: Sequence[Annotations],
    kind: str,
    choice: str | None,
    needs_choice: Callable[[Sequence[Annotations]], bool],
    meant: Callable[[str, Sequence[str]], set[str]],
) -> None:
    rows: dict[str, list[PhotoRow]] = defaultdict(list)
    for item in _usable(tables):
        if (value := getattr(item, kind)) is not None:
            rows[value].append(item)
    if choice == "all" or not any(rows) or (choice is None and not needs_choice(tables)):
        return
    if not (wanted := set() if choice is None else meant(choice, list(rows))):
        common = sorted(rows, key=lambda value: -len(rows[value]))[:MOST_CHOICES]
        offered = [(f"--{kind}", value, rows[value][0].captions[0]) for value in common]
        problem = f"no rows of the {kind} {choice!r}" if choice else f"rows of several {kind}s"
        raise CaptionError(
            f"{tables[0].table.path.parent if tables[1:] else tables[0].table} has {problem}."
            + choices([*offered, (f"--{kind}", "all", "")])
        )
    kept = {None, *wanted}
    for each in tables:
        each.items = [item for item in each.items if getattr(item, kind) in kept]
    if others := sum(len(items) for value, items in rows.items() if value not in wanted):
        logger.info("Left out %d rows of other %ss.", others, kind)


def _usable(tables: Sequence[Annotations]) -> list[PhotoRow]:
    return [i for each in tables for i in each.items if i.captions and (i.name or not each.photo)]


def _has_languages(tables: Sequence[Annotations]) -> bool:
    codes = {item.language for each in tables for item in each.items}
    return len({_language(code) for code in codes if code and not is_missing(code)}) > 1


def _languages_meant(choice: str, codes: Sequence[str]) -> set[str]:
    wanted = {code.strip().casefold() for code in choice.split(",")}
    return {code for code in codes if {code.casefold(), _language(code)} & wanted}


def _language(code: str) -> str:
    """`en` for `en-GB`."""
    return re.split(r"[\W_]", unicodedata.normalize("NFKC", code))[0].casefold()


def _has_tasks(tables: Sequence[Annotations]) -> bool:
    """Prompts may be many wordings of one task, if each photo has one and gets a sentence."""
    items = [item for item in _usable(tables) if item.task is not None]
    asked = {(item.path or item.name or item.place, _task(item.task or "")) for item in items}
    if len({task for _, task in asked}) < 2:
        return False
    if any(leaf(each.task_field or "") in TASK_FIELDS for each in tables):
        return True
    short = sum(not is_sentence(item.captions[0]) for item in items)
    return len(asked) > len(dict(asked)) or 10 * short > len(items)


def _tasks_meant(choice: str, tasks: Sequence[str]) -> set[str]:
    """The task of that name, or else all prompts that hold the text."""
    same = {task for task in tasks if _task(task) == _task(choice)}
    return same or {task for task in tasks if _task(choice) in _task(task)}


def _task(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip("<>. ")
