"""The captions that people keep with a photo: in XMP sidecars, inside it, and in Google Takeout."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.metadata.embedded import Embedded
from keras_caption.metadata.stamps import Stamp, checksum, one_line
from keras_caption.metadata.xmp import NotXmp, Xmp

# Most photo managers read the first. immich prefers the second.
CAPTION_PROPERTIES = ("dc:description", "tiff:ImageDescription")
STAMP_PROPERTY = "kc:stamp"

# What cameras and programs fill in. It must match the whole text.
_FILLER = re.compile(
    r"""
    # Data and codes: JSON, markup, settings, identifiers, file names, and nothing but padding.
      \{.*[:=].*\} | \[[\d\s.,"-]*\] | <[^<>]*> | <\?xml.* | [\w.-]+=\S*
    | [\w.-]+\ ?=\ ?\S+[\s;,].*\w\ ?=.*
    | [\w-]+:\ ?\S+[;,](.*?\w:\ ?[-(\d]){2}.*
    | (?a:(?!.*[a-z]{2}_[a-z]{2})(?=_|.*(\d|[A-Z]{3}))[\w.-]*_[\w.-]*
        | [A-Z]{2,5}(?!(19|20)\d\d$)\d{4,} | DCIM[\w\\/.]*)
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
# An image generator's line of settings, which follows its prompt.
_GENERATOR_SETTINGS = re.compile(r"\bSteps: \d+, (Sampler|CFG scale|Seed|Schedule type): ")
_JUDGED_ENDS = 250  # Of a long text, this much of each end is matched, which keeps that quick.
_TAKEOUT_NAME_LENGTH = 46  # Longer names are cut, before the number and `.json` are added.
_TAKEOUT_ENDING = ".supplemental-metadata"
_TAKEOUT_COPY = re.compile(
    r"(.*?)(?:-(?:edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|編集済み))?(\(\d+\))?",
    re.DOTALL,
)


def persons_caption(photo: Path) -> str | None:
    """The caption that a person keeps with a photo, on one line. A sidecar's comes first.

    Neither what a stamp marks as the model's counts, nor what a camera has filled in.
    """
    embedded, found = Embedded(photo), []
    for path in xmp_sidecars(photo):
        with suppress(CaptionError):
            found.append(sidecar_caption(read_xmp(path), embedded))
    found.append(own_caption(photo, embedded))
    models = {stamp.text for _, stamp in found if stamp and stamp.author != "person"}
    texts = (text for text, _ in found if text is not None and checksum(text) not in models)
    return one_line(next(texts, "")) or None


def sidecar_caption(xmp: Xmp, embedded: Embedded) -> tuple[str | None, Stamp | None]:
    """Its caption and our stamp. The caption is "" if ours was removed, and None if it has none.

    Whatever a person typed is a caption. Filler gets into a sidecar only as a copy of the photo's.
    """
    stamp = Stamp.parse(xmp.value(STAMP_PROPERTY))
    texts = [xmp.value(name) for name in CAPTION_PROPERTIES]
    copied = {one_line(text) for text in embedded.descriptions()}
    typed = [text for text in texts if text and (is_caption(text) or one_line(text) not in copied)]
    if stamp is None:
        others = (*xmp.values(CAPTION_PROPERTIES[0]), texts[1], *xmp.values("exif:UserComment"))
        return texts[0] if texts[0] in typed else next(filter(is_caption, others), None), None
    # Programs change one property, and leave the other. darktable drops one that it has not read.
    edits = [text for text in typed if checksum(text) != stamp.text]
    if not any(texts) or xmp.values(CAPTION_PROPERTIES[0])[:1] == [""]:
        edits.append("")
    return next(iter(edits + [text for text in texts if checksum(text) == stamp.text]), None), stamp


def own_caption(photo: Path, embedded: Embedded) -> tuple[str | None, Stamp | None]:
    """The one that came with the photo, from Google Takeout or inside it."""
    texts = (_takeout_caption(photo), *embedded.descriptions())
    return next(filter(is_caption, texts), None), Stamp.parse(embedded.xmp().value(STAMP_PROPERTY))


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


def is_caption(text: str) -> bool:
    line = one_line(text)
    if _GENERATOR_SETTINGS.search(line):
        return False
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


def _takeout_caption(photo: Path) -> str:
    for path in takeout_files(photo):
        with suppress(CaptionError, ValueError, RecursionError):
            match json.loads(sidecar_content(path)):
                case {"title": str(title), "description": str(text)} if _fits(title, photo):
                    return text
    return ""


def _fits(title: str, photo: Path) -> bool:
    """Names that were cut can be the same for different photos. The letter after the cut tells."""
    own = photo.stem[_TAKEOUT_NAME_LENGTH:][:1]
    return not own.isalnum() or title[_TAKEOUT_NAME_LENGTH:].startswith(own)


def _stem(photo: Path) -> str:
    return str(photo).removesuffix(photo.suffix)
