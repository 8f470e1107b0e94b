"""The names that a model can give to things, with the text embeddings by which it knows them."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_caption.errors import CaptionError

VERSION = 1
LINEAGE = 5  # a name and its broader words

# The groups that the package treats in a way of their own.
PAGE, PERSON, PRIMATE = "page", "person", "primate"
ANIMALS = ("mammal", "bird", "swimmer", "crawler", PRIMATE)
SIGNALS = ("agreement", "evidence", "is_animal", "depth", "bias")  # see `Namer.signals`
# What a cue may be: "a painting", "a person with", "in the snow", and the keyword "beach".
MEDIUM, HOLDER, SETTING, PLACE = "medium", "holder", "setting", "place"

_LEVELS = 31  # Six bits lose no accuracy, and let the wheel compress a quarter of each byte away.
_ARRAYS = ("embeddings", "scales", "priors", "basis", "offset", "origin", "directions")


class Name(NamedTuple):
    written: str  # as in a sentence: "German shepherd"
    article: str  # "a", "an" or none
    group: str  # decides which cues may go with it
    broader: Sequence[str] = ()  # other names in lower case, narrowest first
    texts: int = 1  # how many rows of `embeddings` describe it

    @property
    def plain(self) -> str:
        return self.written.lower()


class Cue(NamedTuple):
    """Words around a name, said of a photo that lies further than `threshold` in its direction."""

    text: str
    role: str
    group: str  # of the names that it may go with; none for all
    threshold: float


@dataclasses.dataclass(frozen=True, eq=False)
class NameBank:
    """It never changes, so copies of a model share it, and training leaves it alone.

    A row's logit for a photo's unit summary `x` is `(x - x B B' + offset) . row + prior`. The basis
    `B` plays down the ways in which all photos differ, such as light and framing.
    """

    names: Sequence[Name]
    embeddings: np.ndarray  # int8 [rows, channels], less `origin`
    scales: np.ndarray  # [rows]
    priors: np.ndarray  # [rows]
    basis: np.ndarray  # [channels, directions]
    offset: np.ndarray  # [channels]
    origin: np.ndarray  # [channels], the mean text embedding
    cues: Sequence[Cue]
    directions: np.ndarray  # [cues, channels]
    odds: Sequence[float]  # the weight of each signal in the log-odds of a name's being right
    learned: Sequence[str] = ()  # by `learn`
    ceded: Sequence[str] = ()  # to the decoder, which was fine-tuned on photos of them
    only_learned: bool = False  # The others are just their rivals, and keywords.
    in_english: bool = True  # Otherwise a name stands alone.

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """From 1, as 0 stands for no name."""
        return {name.plain: index for index, name in enumerate(self.names, 1)}

    @functools.cached_property
    def subjects(self) -> np.ndarray:
        """The id of each row's name."""
        ids = np.arange(1, len(self.names) + 1, dtype=np.int32)
        return np.repeat(ids, [name.texts for name in self.names])

    @functools.cached_property
    def lineages(self) -> np.ndarray:
        """`[1 + names, LINEAGE]`: each name's id, those of its broader words, and zeros."""
        lines = ([name.plain, *name.broader][:LINEAGE] for name in self.names)
        padded = [[*map(self.ids.__getitem__, line), *[0] * LINEAGE][:LINEAGE] for line in lines]
        return np.array([[0] * LINEAGE, *padded], np.int32)

    def rows(self) -> np.ndarray:
        return self.embeddings * self.scales[:, None]

    def among(self, plain: Iterable[str]) -> np.ndarray:
        """By id, whether a name is one of these."""
        flags = np.zeros(1 + len(self.names), bool)
        flags[[self.ids[name] for name in plain]] = True
        return flags

    def with_names(
        self, names: Sequence[Name], embeddings: np.ndarray, priors: np.ndarray
    ) -> NameBank:
        """With more names, given the unit embeddings of their texts. They must be new."""
        centred = embeddings - self.origin
        scales = np.abs(centred).max(axis=1, initial=1e-9) / _LEVELS
        levels = np.round(centred / scales[:, None]).astype(np.int8)
        return dataclasses.replace(
            self,
            names=[*self.names, *names],
            embeddings=np.concatenate([self.embeddings, levels]),
            scales=np.concatenate([self.scales, scales], dtype=np.float32),
            priors=np.concatenate([self.priors, priors], dtype=np.float32),
        )

    def get_config(self) -> dict[str, Any]:
        """What can be read of the bank without its arrays."""
        return {"count": len(self.learned if self.only_learned else self.names)}

    def arrays(self) -> dict[str, np.ndarray]:
        """Everything, for the file of a model's weights."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        arrays = {name: fields.pop(name) for name in _ARRAYS}
        text = json.dumps({"version": VERSION, **fields}, separators=(",", ":"))
        return {**arrays, "words": np.frombuffer(text.encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Any], channels: int) -> NameBank:
        try:
            fields = json.loads(np.asarray(stored["words"]).tobytes())
            if (version := fields.pop("version")) != VERSION:
                raise CaptionError(
                    f"The model's names have version {version}, and this keras-caption reads "
                    f"version {VERSION}. Upgrade keras-caption."
                )
            fields["names"] = [Name(*name) for name in fields["names"]]
            fields["cues"] = [Cue(*cue) for cue in fields["cues"]]
            fields.update({name: np.asarray(stored[name]) for name in _ARRAYS})
            bank = cls(**fields)
            if bank.is_whole(channels):
                return bank
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        raise CaptionError("The model's names are damaged. Copy the file again.")

    def is_whole(self, channels: int) -> bool:
        rows = sum(name.texts for name in self.names)
        shapes = [(rows, channels), (rows,), (rows,), (channels, self.basis.shape[-1])]
        shapes += [(channels,), (channels,), (len(self.cues), channels)]
        mentioned = {word for name in self.names for word in name.broader}
        mentioned.update(self.learned, self.ceded)
        has_shapes = [getattr(self, name).shape for name in _ARRAYS] == shapes
        return has_shapes and len(self.odds) == len(SIGNALS) and mentioned <= self.ids.keys()
