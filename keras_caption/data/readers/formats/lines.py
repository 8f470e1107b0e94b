"""Files with one record a line and no header, such as Flickr's `name.jpg#0<TAB>caption`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from keras_caption.data.images import IMAGE_SUFFIXES
from keras_caption.data.readers.names import KEY, VALUE
from keras_caption.data.readers.records import Cells, Record, Table, skipped_at

_SUFFIX = f"(?i:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_NUMBER = r"(?:#(?P<language>[A-Za-z-]{2,8}))?#\d+"
# In `a.jpg,Player #7 runs` the number belongs to the caption. Editors turn the tab into spaces,
# and spreadsheets into their own separator.
_NUMBERED = re.compile(
    rf'"?(?=[^\t"#]{{0,1000}}\.)(?P<name>(?:(?!{_SUFFIX}[\s,;|])[^\t"]){{1,1000}}?(?<!\s))'
    rf'{_NUMBER}"?(?:\s*[,;|]|\s|$)(?P<text>.*)'
)
_NAMED = re.compile(rf"(?P<name>[^\t]{{1,1000}}?{_SUFFIX})(?::| [-–=]>?)?\s+(?P<text>.*)")
_IDENTIFIED = re.compile(rf"(?=[\w-]{{0,200}}\d)(?P<name>[\w-]+)(?:{_NUMBER})?\s(?P<text>[^\t]*)$")
_ONLY_A_NAME = re.compile(rf"(?P<name>[^\s,;|]+|[^\t,;|]+{_SUFFIX})$")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"[,;]*')
_LINES_SAMPLED = 50
_CHARACTERS_SAMPLED = 10**5


@dataclass(frozen=True)
class LineForm:
    """A way to write a line. The first pattern identifies it; the others are accepted too."""

    patterns: tuple[re.Pattern[str], ...]
    name_field: str

    def fits(self, text: str) -> bool:
        head = text.lstrip()[:_CHARACTERS_SAMPLED].split("\n")
        sample = [line.strip() for line in head if line.strip()][:_LINES_SAMPLED]
        return 2 * sum(bool(self.patterns[0].match(line)) for line in sample) >= len(sample)

    def read(self, text: str, path: Path) -> Table:
        records, skipped = [], []
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if match := next(filter(None, (each.match(line) for each in self.patterns)), None):
                records.append(Record(f"line {number}", self._cells(match.groupdict())))
            elif line.strip(" \t,;|"):
                reason = f"Expected an image's name and a caption: {line!r:.80}"
                skipped.append(skipped_at(path, f"line {number}", reason))
        return Table(path, records, skipped=skipped)

    def _cells(self, parts: dict[str, str]) -> Cells:
        cells: Cells = {self.name_field: (parts["name"],)}
        if "text" in parts:
            language = parts.get("language")
            cells[f"caption.{language}" if language else VALUE] = (_unquoted(parts["text"]),)
        return cells


NUMBERED = LineForm((_NUMBERED, _NAMED), "image")
NAMED = LineForm((_NAMED,), "image")
IDENTIFIED = LineForm((_IDENTIFIED,), KEY)
NAMES = LineForm((_ONLY_A_NAME,), KEY)


def plain_lines(text: str, path: Path, quoted: bool) -> Table:
    """Each line as one caption. A spreadsheet has `quoted` those with a comma."""
    lines = map(_unquoted if quoted else str.strip, text.split("\n"))
    records = [Record(f"line {n}", {"caption": (line,)}) for n, line in enumerate(lines, 1) if line]
    return Table(path, records)


def _unquoted(caption: str) -> str:
    caption = caption.strip()
    match = _QUOTED.fullmatch(caption)
    return match[1].replace('""', '"') if match else caption
