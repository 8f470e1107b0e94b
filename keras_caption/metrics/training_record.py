"""Which captions and photos a model trained on.

The record cannot list them, but anyone who has it can test a photo or a caption. So it is a file
beside the model, and does not travel with it.
"""

from __future__ import annotations

import base64
import hashlib
import json
import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import regex

from keras_caption.errors import CaptionError
from keras_caption.storage.files import write_text
from keras_caption.storage.outputs import is_marked, marker

VERSION = 1

_KIND = "training-record"
is_record = is_marked(_KIND)

# One false photo would raise a warning, so photos get the most bits: about one error in a million.
# A false caption only moves a share, so large sets of captions get down to 10: under 1%.
_MOST_BITS_EACH, _FEWEST_BITS_EACH = 28, 10
_BITS_FOR_CAPTIONS = 1_000_000
# U+0307 is the dot that a Turkish capital İ leaves behind in lower case.
_NOT_WORDING = regex.compile(r"[^\p{L}\p{M}\p{N}]+|\u0307")

_MOST_PROBES = 32
_FEWEST_BYTES = 64


@dataclass(frozen=True)
class TrainingRecord:
    """A filter for each run that brought something new.

    Captions match whatever their case, spacing and punctuation; photos match byte for byte.
    """

    captions: tuple[BloomFilter, ...] = ()
    photos: tuple[BloomFilter, ...] = ()

    def adding(
        self,
        captions: Iterable[str] = (),
        photo_digests: Iterable[bytes] = (),
    ) -> TrainingRecord:
        """The record after training on these too. A digest is the SHA-256 of a photo's file."""
        texts = _new(self.captions, map(_wording, captions))
        bits = min(
            max(_BITS_FOR_CAPTIONS // max(len(texts), 1), _FEWEST_BITS_EACH), _MOST_BITS_EACH
        )
        files = _new(self.photos, photo_digests)
        return TrainingRecord(
            self.captions + ((BloomFilter.of(texts, bits),) if texts else ()),
            self.photos + ((BloomFilter.of(files, _MOST_BITS_EACH),) if files else ()),
        )

    def has_captions(self, captions: Iterable[str]) -> np.ndarray:
        return _in_any(self.captions, list(map(_wording, captions)))

    def has_digests(self, photo_digests: Iterable[bytes]) -> np.ndarray:
        return _in_any(self.photos, list(photo_digests))

    def get_config(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "captions": [each.get_config() for each in self.captions],
            "photos": [each.get_config() for each in self.photos],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any] | None) -> TrainingRecord | None:
        if config is None:
            return None
        try:
            if config["version"] <= VERSION:
                parts = (config["captions"], config["photos"])
                return cls(*(tuple(map(BloomFilter.from_config, part)) for part in parts))
        except (KeyError, TypeError, ValueError):
            raise CaptionError(
                "The model's record of its training data is damaged. Copy the file again."
            ) from None
        raise CaptionError(
            f"The model's record of its training data has version {config['version']}, and this "
            f"keras-caption reads up to version {VERSION}. Upgrade keras-caption."
        )


def record_path(model_file: Path) -> Path:
    """Such as `run/model.record.json`."""
    return model_file.with_suffix(".record.json")


def write_record(path: Path, record: TrainingRecord, data_folder: Path | None = None) -> None:
    """`data_folder` is the prepared data of the run."""
    folder = data_folder and str(data_folder.resolve())
    write_text(path, json.dumps({"format": marker(_KIND), "data": folder, **record.get_config()}))


def record_beside(model_file: Path) -> TrainingRecord | None:
    return TrainingRecord.from_config(_read_beside(model_file))


def data_folder_of(model_file: Path) -> Path | None:
    """Where the prepared data was when the run began."""
    folder = (_read_beside(model_file) or {}).get("data")
    return Path(folder) if folder else None


def without_private_data(config: dict[str, Any]) -> dict[str, Any]:
    """A model's config as a file holds it. Earlier releases also stored the data's name."""
    metadata = dict(config["metadata"])
    if isinstance(trained_on := metadata.get("trained_on"), dict):
        metadata["trained_on"] = {key: each for key, each in trained_on.items() if key != "name"}
    return {**config, "metadata": metadata, "training_record": None}


def _read_beside(model_file: Path) -> dict[str, Any] | None:
    path = record_path(model_file)
    if not path.is_file() or not is_record(path):
        return None
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise CaptionError(
            f"{path} is damaged. Delete it: the model works without it, and running the same "
            "`train` command again writes it anew."
        ) from None


def _wording(caption: str) -> bytes:
    # Through upper case, so that the Turkish dotless ı meets the I that it came from.
    folded = unicodedata.normalize("NFKC", caption).upper().casefold()
    return fingerprint(_NOT_WORDING.sub("", folded).encode())


def _in_any(filters: Sequence[BloomFilter], fingerprints: Sequence[bytes]) -> np.ndarray:
    found = np.zeros(len(fingerprints), bool)
    for each in filters:
        found |= each.has(fingerprints)
    return found


def _new(filters: Sequence[BloomFilter], fingerprints: Iterable[bytes]) -> list[bytes]:
    distinct = list(set(fingerprints))
    known = _in_any(filters, distinct)
    return [each for each, is_known in zip(distinct, known, strict=True) if not is_known]


def fingerprint(item: bytes) -> bytes:
    return hashlib.sha256(item).digest()


@dataclass(frozen=True)
class BloomFilter:
    """A set of `fingerprint`s that cannot list them. It may take a stranger for a member."""

    bits: bytes
    probes: int

    @classmethod
    def of(cls, fingerprints: Sequence[bytes], bits_each: int) -> BloomFilter:
        """The chance of a false answer is about 0.62 ** `bits_each`."""
        size = 8 * max(_FEWEST_BYTES, math.ceil(len(fingerprints) * bits_each / 8))
        probes = round(bits_each * math.log(2))
        bits = np.zeros(size, bool)
        bits[_positions(fingerprints, probes, size)] = True
        return cls(np.packbits(bits).tobytes(), probes)

    def has(self, fingerprints: Sequence[bytes]) -> np.ndarray:
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8))
        return bits[_positions(fingerprints, self.probes, len(bits))].all(axis=1)

    def get_config(self) -> dict[str, Any]:
        return {"probes": self.probes, "bits": base64.b64encode(self.bits).decode()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> BloomFilter:
        bits, probes = base64.b64decode(config["bits"], validate=True), int(config["probes"])
        if not bits or not 0 < probes <= _MOST_PROBES:
            raise ValueError("not a Bloom filter")
        return cls(bits, probes)


def _positions(fingerprints: Sequence[bytes], probes: int, size: int) -> np.ndarray:
    """`[items, probes]`, the same on every platform."""
    hashes = b"".join(hashlib.shake_128(each).digest(4 * probes) for each in fingerprints)
    return np.frombuffer(hashes, "<u4").reshape(-1, probes) % np.uint64(size)
