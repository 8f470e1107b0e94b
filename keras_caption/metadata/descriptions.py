"""The captions that people keep with a photo: in XMP sidecars, inside it, and in Google Takeout."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.metadata.authorship import (
    Author,
    Entry,
    Stamp,
    checksum,
    one_line,
    standing,
    written_by,
)
from keras_caption.metadata.embedded import Embedded
from keras_caption.metadata.xmp import TOOLKIT, NotXmp, Xmp

# Most photo managers read the first. immich prefers the second.
CAPTION_PROPERTIES = ("dc:description", "tiff:ImageDescription")
STAMP_PROPERTY = "kc:stamp"

# What cameras and programs fill in. It must match the whole text.
_FILLER = re.compile(
    r"""
    # Data and codes: JSON, markup, settings, identifiers, file names, and nothing but padding.
      \{.*[:=].*\} | \[[\d\s.,"-]*\] | <.*> | [\w.-]+=\S* | [\w.-]+\ ?=\ ?\S+[\s;,].*\w\ ?=.*
    | [\w-]+:\ ?\S+[;,](.*?\w:\ ?[-(\d]){2}.*
    | (?a:(?=_|.*(\d|[A-Z]{3}))[\w.-]*_[\w.-]* | [A-Z]{2,5}(?!(19|20)\d\d$)\d{4,} | DCIM[\w\\/.]*)
    | \S+\.(?i:jpe?g|png|tiff?|heic|dng)
    | [\x20-\x2f\x3a-\x40\ufffd0]*
    # A maker's name, alone or with a model or the word "camera".
    | (?i:(\ ?(olympus|sony|samsung|(konica\ )?minolta|(eastman\ )?kodak|sanyo|nikon|canon|pentax
        |ricoh|casio|fujifilm|panasonic|leica|gopro|dji|benq|hp|vluu|digimax|kenox|dvc|hisilicon)
        (\ (dsc|csc|hdmi|/|company|techwin|balong|eos|powershot|coolpix|finepix|optio|lumix
        |(?!(19|20)\d\d$)[a-z]*\d[\w.,]*+|(digital\ )?(still\ )?camera(\ pictures)?))*)++\.?)
    | ([A-Z\d]+\ )*(?i:digital\ ((still|game)\ )?(camera|image|photo)) | (?i:(back|front)\ camera)
    # A program's signature.
    | (?i:(processed|created|made|edited|optimized|compressed|converted|generated)\ (with|by|using)
        \ (the\ )?(vsco|gimp|imlib|adobe|photoshop|snapseed|moldiv|picsart|jpeg|accusoft)
        | lead\ technologies | file\ written\ by | creator:\ gd-jpeg | intel\(r\)\ jpeg
        | acd\ systems | autosave-file\ vom | exif\ jpeg).*
    | (?i:my\ beautiful\ picture|screenshot|default|untitled|camera|image|picture|photo|jpe?g|ascii
        |(binary|user)\ comments?|description|none|null|unknown|applemark|picasa|lavc[\d.]+)
    # Phones' shooting modes.
    | smart|soft|vivi|burst|raw|dav|cof|nor|ptr|mde|mon|edf|qrf|rpt|frem|frontbhdp|dig|hrp|bdr
    | (r|w|fsh)?(sdr|hdr(pl)?|bsh|f?bt[fmry]?(hdr|mdn)?) | [of]z(nor|edf)\w*
    """,
    re.VERBOSE,
)
_JUDGED_ENDS = 250  # Of a long text, this much of each end is matched, which keeps that quick.
_TAKEOUT_NAME_LENGTH = 46  # Longer names are cut, before the number and `.json` are added.
_TAKEOUT_ENDING = ".supplemental-metadata"
_TAKEOUT_COPY = re.compile(
    r"(.*?)(?:-(?:edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|編集済み))?(\(\d+\))?",
    re.DOTALL,
)


def persons_caption(photo: Path) -> str | None:
    """The newest caption that a person keeps with a photo, on one line.

    Neither the model's captions count, nor what a camera has filled in.
    """
    entry = standing(entries_with(photo, Embedded(photo), xmp_sidecars(photo)))
    return one_line(entry.text) or None if entry and entry.author is Author.PERSON else None


def entries_with(photo: Path, embedded: Embedded, sidecars: Iterable[Path]) -> list[Entry]:
    """The captions in these sidecars, in Takeout's file and in the photo."""
    entries: list[Entry | None] = []
    for path in sidecars:
        with suppress(CaptionError):
            entries.append(xmp_entry(read_xmp(path), saved_at(path)))
    saved = saved_at(photo)
    older = (Entry(text, saved=saved) for text in embedded.descriptions() if is_caption(text))
    inside = (_takeout_entry(photo), xmp_entry(embedded.xmp(), saved), *older)
    entries += (replace(entry, place="photo") for entry in inside if entry)
    return [entry for entry in entries if entry]


def xmp_sidecars(photo: Path) -> list[Path]:
    """Those that exist: `dog.jpg.xmp` before `dog.xmp`."""
    names = (stem + end for stem in (str(photo), _stem(photo)) for end in (".xmp", ".XMP"))
    return [Path(name) for name in names if os.path.lexists(name)]


def read_xmp(path: Path) -> Xmp:
    try:
        return Xmp(sidecar_content(path))
    except NotXmp as error:
        raise CaptionError(
            f"{path} is left as it is, because it is not valid XMP ({error}). "
            "Repair it, or move it away."
        ) from None


def xmp_entry(xmp: Xmp, saved: int) -> Entry | None:
    """Whichever caption a person has changed. Programs change one property, and leave the other."""
    texts = [xmp.value(name) for name in CAPTION_PROPERTIES]
    if stamp := Stamp.parse(xmp.value(STAMP_PROPERTY)):
        edits = (text for text in texts if checksum(text) != stamp.text and is_caption(text))
        unchanged = (text for text in texts if checksum(text) == stamp.text)
        text = next(edits, None) or next(unchanged, None)
        keywords = tuple(xmp.values("kc:keywords"))
        return None if text is None else Entry(text, stamp, saved, keywords=keywords)
    found = (
        text for name in (*CAPTION_PROPERTIES, "exif:UserComment") for text in xmp.values(name)
    )
    if not (text := next(filter(is_caption, found), None)):
        return None
    # Version 1 set just these two. digiKam sets them too, but also the comment.
    is_alike = texts == [text, text] and xmp.value("exif:UserComment") != text
    is_ours = is_alike and xmp.toolkit == TOOLKIT
    entry = written_by(Author.UNKNOWN, text, saved) if is_ours else Entry(text, None, saved)
    return replace(entry, like_version_1=is_alike)


def is_caption(text: str) -> bool:
    line = one_line(text)
    return not _FILLER.fullmatch(line[:_JUDGED_ENDS] + line[_JUDGED_ENDS:][-_JUDGED_ENDS:])


def sidecar_content(path: Path) -> bytes:
    """Nothing if there is no such file."""
    try:
        if path.is_file():
            return path.read_bytes()
        if not path.exists():
            return b""
        problem = "it is not an ordinary file"
    except OSError as error:
        problem = str(error.strerror).lower()
    raise CaptionError(f"Cannot use {path} as a sidecar: {problem}. Check it, or rename the photo.")


def saved_at(path: Path) -> int:
    """In milliseconds since 1970, or 0 if there is no such file."""
    try:
        return max(0, path.stat().st_mtime_ns // 10**6)
    except OSError:
        return 0


def takeout_files(photo: Path) -> Iterator[Path]:
    """The JSON files that Google Takeout may have written for a photo, likeliest first.

    That of `dog(1).jpg` is `dog.jpg(1).json`, and `dog-edited.jpg` shares that of `dog.jpg`.
    `.supplemental-metadata` may come before the number, cut off anywhere.
    """
    copy = _TAKEOUT_COPY.fullmatch(photo.stem)
    original, number = copy.groups("") if copy else (photo.stem, "")
    # A name that is cut before its own number would lead to the file of its namesake.
    whole = [(photo.stem, "")] if len(photo.stem) <= _TAKEOUT_NAME_LENGTH or not number else []
    ends = [photo.suffix + _TAKEOUT_ENDING[:size] for size in range(len(_TAKEOUT_ENDING), -1, -1)]
    ends += [photo.suffix.swapcase() + _TAKEOUT_ENDING, photo.suffix.swapcase(), ""]
    names = (
        f"{(stem + end)[:_TAKEOUT_NAME_LENGTH]}{number}.json"
        for stem, number in dict.fromkeys([*whole, (original, number)])
        for end in ends
    )
    folder = str(photo).removesuffix(photo.name)
    return (
        Path(folder, name) for name in dict.fromkeys(names) if os.access(folder + name, os.F_OK)
    )


def _takeout_entry(photo: Path) -> Entry | None:
    for path in takeout_files(photo):
        with suppress(CaptionError, ValueError, RecursionError):
            match json.loads(sidecar_content(path)):
                case {"title": str(title), "description": str(text)} if _fits(title, photo):
                    return Entry(text, saved=saved_at(path)) if is_caption(text) else None
    return None


def _fits(title: str, photo: Path) -> bool:
    """Names that were cut can be the same for different photos. The letter after the cut tells."""
    own = photo.stem[_TAKEOUT_NAME_LENGTH:][:1]
    return not own.isalnum() or title[_TAKEOUT_NAME_LENGTH:].startswith(own)


def _stem(photo: Path) -> str:
    return str(photo).removesuffix(photo.suffix)
