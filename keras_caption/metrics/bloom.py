"""A Bloom filter: a set that answers "is this in it?" and cannot list what it holds."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_MOST_PROBES = 32
_FEWEST_BYTES = 64


def fingerprint(item: bytes) -> bytes:
    return hashlib.sha256(item).digest()


@dataclass(frozen=True)
class BloomFilter:
    """Holds `fingerprint`s. It never misses a member, and takes a stranger for one by chance."""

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
