"""Stand-ins for the summaries of photos of which only the captions are known.

A text tower puts a caption near its photo, but in another region of the space. A linear bridge
gives the summary to expect of such a photo, and noise shaped like the bridge's errors makes the
stand-ins vary as real photos do. A decoder trained on them then reads photos as it finds them.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

Tower = Callable[[Sequence[str]], np.ndarray]  # texts to embeddings `[texts, channels]`


class Bridge(NamedTuple):
    """`pipelines/text_bridge.py` fits one on captioned photos."""

    kernel: np.ndarray  # [channels, channels], from an embedding of length 1
    bias: np.ndarray  # [channels]
    joined_bias: np.ndarray  # [channels], in place of `bias` where several captions were joined
    scatter: np.ndarray  # [channels, channels], from standard normal noise to a photo's deviation

    @classmethod
    def read(cls, path: Path) -> Bridge:
        with np.load(path) as stored:
            return cls(*(stored[name].astype(np.float32) for name in cls._fields))

    def expected(self, embeddings: np.ndarray, joined: np.ndarray) -> np.ndarray:
        units = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
        return units @ self.kernel + np.where(joined[:, None], self.joined_bias, self.bias)


class TextEncoder:
    """The tower is loaded on first use, as training from cached stand-ins does without it."""

    def __init__(self, name: str, load_tower: Callable[[], Tower], bridge: Bridge):
        self.name, self.bridge = name, bridge
        self._load_tower = load_tower

    def fingerprint(self) -> str:
        """Of what `encode` depends on. A tower's weights are pinned by its name."""
        parts = (self.bridge.kernel, self.bridge.bias, self.bridge.joined_bias)
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]

    @functools.cached_property
    def tower(self) -> Tower:
        return self._load_tower()

    def encode(self, scenes: Sequence[Sequence[str]]) -> np.ndarray:
        """`[scenes, 1, channels]`: the summary to expect of each scene, from all its captions."""
        embeddings = self.tower([" ".join(captions) for captions in scenes])
        joined = np.array([len(captions) > 1 for captions in scenes])
        return self.bridge.expected(embeddings, joined)[:, None]

    def deviations(self, noise: tf.Tensor) -> tf.Tensor:
        """Standard normal `[images, channels]` to how far real photos lie from the expected."""
        return tf.matmul(noise, self.bridge.scatter)
