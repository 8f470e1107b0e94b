"""Flickr's token files: `name.jpg#0<TAB>caption`."""

from __future__ import annotations

import re

from keras_caption.data.images import IMAGE_SUFFIXES
from keras_caption.data.readers.annotations import Annotations

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Editors turn the tab into spaces, and spreadsheets into their own separator.
_NUMBERED = re.compile(r'\s*"?([^\t"#][^\t"]{0,1000}?)#\d+"?(?:\s*[,;|]|\s|$)(.*)')
_UNNUMBERED = re.compile(rf"\s*([^\t]{{1,1000}}?(?:{_SUFFIX})):?\s+(.*)", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"[,;]*')
_LINES_SAMPLED = 50


def has_numbered_lines(lines: list[str]) -> bool:
    # In `a.jpg,Player #7 runs` the number belongs to the caption.
    inside_name = re.compile(rf"(?:{_SUFFIX})[\s,;|]", re.IGNORECASE)
    matches = map(_NUMBERED.match, _sample(lines))
    return _most([bool(m and "." in m[1] and not inside_name.search(m[1])) for m in matches])


def has_unnumbered_lines(lines: list[str]) -> bool:
    return _most([bool(_UNNUMBERED.match(line)) for line in _sample(lines)])


def read_tokens(lines: list[str], into: Annotations) -> None:
    numbered = has_numbered_lines(lines)
    for number, line in enumerate(lines, 1):
        if match := (numbered and _NUMBERED.match(line)) or _UNNUMBERED.match(line):
            into.add(f"line {number}", match[1], [_unquoted(match[2].strip())])
        elif line.strip(" \t,;|"):
            into.skip(f"line {number}", f"Expected an image's name and a caption: {line!r:.80}")


def _unquoted(caption: str) -> str:
    match = _QUOTED.fullmatch(caption)
    return match[1].replace('""', '"') if match else caption


def _sample(lines: list[str]) -> list[str]:
    return [line for line in lines[: 10 * _LINES_SAMPLED] if line.strip()][:_LINES_SAMPLED]


def _most(matches: list[bool]) -> bool:
    return any(matches) and 2 * sum(matches) >= len(matches)
