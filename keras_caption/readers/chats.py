"""Chats as records. A photo's caption is the answer to the turn that shows it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from keras_caption.readers.conventions import PhotoName, names_a_photo, photo_name, plain
from keras_caption.readers.schema import Cells

_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "model", "bot"], "assistant"),
}
_SPEAKER_KEYS = ("role", "from", "speaker")
_TEXT_KEYS = ("content", "value", "text", "parts")
_PHOTO_KEY = re.compile("image|img|url|uri|path|file", re.IGNORECASE)
_PHOTO_IN_TEXT = re.compile(r"<(img|image)>([^<>\n]+)</\1>|<\|?image(?:_?\d+|_placeholder)?\|?>")


@dataclass
class Turn:
    """`photos` has a name for each photo that is shown, or "" where the row lists them."""

    role: str
    text: str = ""
    photos: list[str] = field(default_factory=list)


def turns_in(value: Any) -> list[Turn]:
    """Those of the user and the assistant, or none if the value is no chat."""
    if isinstance(value, dict) and any(isinstance(value.get(k), list) for k in _SPEAKER_KEYS):
        # Hugging Face stores a list of objects as an object of lists.
        lists = {key: each for key, each in value.items() if isinstance(each, list)}
        value = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=False)]
    turns = []
    for message in value if isinstance(value, list) else ():
        if not isinstance(message, dict):
            return []
        speaker = next((message[key] for key in _SPEAKER_KEYS if key in message), None)
        if isinstance(speaker, str):
            said = {plain(speaker): message}
        elif "user" in message and "assistant" in message:
            said = {role: message[role] for role in ("user", "assistant")}
        else:
            return []
        for name in filter(_ROLES.__contains__, said):
            turns.append(_read(said[name], "text", Turn(_ROLES[name])))
    return turns


def exchanges(turns: list[Turn], row: Cells, prefix: str) -> list[Cells]:
    """A record for each question that shows photos, with the other cells of the chat's row."""
    pairs, question = [], Turn("user")
    for turn in turns:
        if turn.role == "user":
            question = Turn("user", f"{question.text} {turn.text}", question.photos + turn.photos)
        else:
            pairs.append((question, turn.text))
            question = Turn("user")
    shown = sum(len(turn.photos) for turn in turns if turn.role == "user")
    lists = [name for name, cell in row.items() if len(cell) > 1 and _lists_photos(name, cell)]
    # The row's photos may also have a field each, as `image_1` and `image_2`.
    singles = [name for name, cell in row.items() if len(cell) == 1 and names_a_photo(cell[0])]
    records: list[Cells] = []
    start, later = 0, f"{prefix}later_answers"
    for question, answer in pairs:
        if question.photos or not (shown or records):
            cells = row | {f"{prefix}user": (question.text,), f"{prefix}assistant": (answer,)}
            if any(question.photos):
                cells[f"{prefix}user.image"] = tuple(filter(None, question.photos))
            end = start + len(question.photos)
            # If the counts differ, nothing tells which photo a turn shows, so it gets none.
            for name in lists if len(question.photos) < shown else ():
                cells[name] = row[name][start:end] if len(row[name]) == shown else ()
            if not lists and len(singles) == shown:
                cells |= dict.fromkeys(singles[:start] + singles[end:], ())
            records.append(cells)
            start = end
        elif records:
            records[-1][later] = (*records[-1].get(later, ()), answer)
    return records or [row]


def photos_named_in(prompt: str) -> tuple[str, ...]:
    return tuple(name.strip() for _, name in _PHOTO_IN_TEXT.findall(prompt))


def _lists_photos(name: str, cell: tuple[str | int, ...]) -> bool:
    return photo_name(name) <= PhotoName.PHOTO_ID or names_a_photo(cell[0])


def _read(content: Any, key: str, turn: Turn) -> Turn:
    """Adds the texts and photos of a message, which may be nested in parts."""
    before = len(turn.photos)
    if isinstance(content, list):
        for part in content:
            _read(part, key, turn)
    elif isinstance(content, dict):
        for name, part in content.items():
            _read(part, name, turn)
        if "image" in str(content.get("type")) and len(turn.photos) == before:
            turn.photos.append("")
    elif isinstance(content, str) and key in _TEXT_KEYS:
        turn.photos += photos_named_in(content)
        turn.text = f"{turn.text}\n{_PHOTO_IN_TEXT.sub('', content)}".strip()
    elif isinstance(content, str) and content and _PHOTO_KEY.search(key):
        turn.photos.append(content)
    return turn
