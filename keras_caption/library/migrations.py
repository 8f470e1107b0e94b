"""What libraries of version 2 kept outside their tables and sidecars."""

from __future__ import annotations

import csv
import hashlib
import io
import os
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from keras_caption.library.names import PhotoNames
from keras_caption.library.records import Version
from keras_caption.metadata.stamps import Stamp, checksum
from keras_caption.readers.conventions import unguarded
from keras_caption.readers.text import read_text
from keras_caption.storage.files import cache_folder

REPLACED_FILE = ".replaced-captions.csv"


class CachedTextStamps:
    """The stamps of text sidecars. Each is needed only until its photo has a history."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp] = {}
        log = cache_folder("tables") / "text-sidecars.log"
        with suppress(OSError), log.open(encoding="ascii", errors="replace") as lines:
            for place, _, written in (line.partition(" ") for line in lines):
                if stamp := Stamp.parse(written):
                    self._stamps[place] = self._stamps[f"{stamp.photo} {stamp.text}"] = stamp

    def __bool__(self) -> bool:
        return bool(self._stamps)

    def at(self, sidecar: Path) -> Stamp | None:
        place = hashlib.sha256(os.fsencode(os.path.realpath(sidecar))).hexdigest()[:16]
        return self._stamps.get(place)

    def of(self, fingerprint: str, text: str) -> Stamp | None:
        """For a sidecar that has moved with its photo."""
        return self._stamps.get(f"{fingerprint} {checksum(text)}")


def replaced_captions(folder: Path) -> dict[str, list[Version]]:
    """Those in the folder's `.replaced-captions.csv`, by their photo's key."""
    found: dict[str, list[Version]] = defaultdict(list)
    if (path := folder / REPLACED_FILE).is_file():
        names = PhotoNames(folder)
        for row in csv.DictReader(io.StringIO(read_text(path)), restval=""):
            text, time = unguarded(row.get("caption", "")), 0
            with suppress(ValueError):
                time = int(datetime.fromisoformat(row.get("replaced", "")).timestamp())
            version = Version(checksum(f"{text} {time}"), text, "unknown", REPLACED_FILE, time)
            if row.get("written_by") == "person":
                version = version._replace(author="person")
            found[names.key(unguarded(row.get("image", "")))].append(version)
    return found
