"""The names that a model can give to things, with the text embeddings by which it knows them."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_caption.errors import CaptionError
from keras_caption.layers.pooling import unit

VERSION = 2
LINEAGE = 5  # a name and its broader words

# The groups that the package treats in a way of their own.
PAGE, PERSON, PRIMATE = "page", "person", "primate"
# What a cue may be: "a painting", "a person with", "in the snow", and the keywords "beach" and
# "outdoors".
MEDIUM, HOLDER, SETTING, PLACE, SHELTER = "medium", "holder", "setting", "place", "shelter"

_LEVELS = 31  # Six bits lose no accuracy, and let the wheel compress a quarter of each byte away.
_ARRAYS = ("embeddings", "scales", "priors", "basis", "offset", "origin", "directions", "domain")
_VAGUENESS = 0.1  # A word with two hundred kinds says 0.6 of what an exact name does.
_FOR_A_LEARNED_NAME = 2.0  # so that it is proposed before its broader words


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
    """A name is a row and a prior, which is how much less it needs than its rivals to win.

    A row's logit for a photo's unit summary `x` is `(x - x B B' + offset) . row + prior`. The basis
    `B` plays down the ways in which all photos differ, such as light and framing.

    A bank never changes, so copies of a model share it.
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
    # [groups, channels]. A photo is like those of a fine-tuning, and so left to the decoder, if
    # the product of its `directions` with one of these exceeds 1.
    domain: np.ndarray
    learned: Sequence[str] = ()  # by `learn`
    domain_names: Sequence[str] = ()  # So are photos of these, after too few photos for a group.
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

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """By id."""
        return np.array(["", *(name.group for name in self.names)])

    @functools.cached_property
    def group_ids(self) -> np.ndarray:
        """By id, the place of its group in their sorted list."""
        return np.unique(self.groups, return_inverse=True)[1].astype(np.int32)

    def in_groups(self, wanted: Sequence[str]) -> np.ndarray:
        """`[groups, 1]`: 1 for each of these."""
        return np.isin(np.unique(self.groups), wanted).astype(np.float32)[:, None]

    @functools.cached_property
    def roles(self) -> np.ndarray:
        """Of each cue."""
        return np.array([cue.role for cue in self.cues])

    @functools.cached_property
    def breadths(self) -> np.ndarray:
        """By id, the logarithm of the number of names that a word covers."""
        return np.log([1, *np.bincount(self.lineages.ravel())[1:]], dtype=np.float32)

    @property
    def specificity(self) -> np.ndarray:
        """By id, how much a word says: 1 for an exact name, and less for a broader word."""
        return np.exp(-_VAGUENESS * self.breadths)

    @functools.cached_property
    def preferences(self) -> np.ndarray:
        """By id, how much a user wants a name."""
        return np.where(self.among(self.learned), _FOR_A_LEARNED_NAME, 1).astype(np.float32)

    @functools.cached_property
    def heads(self) -> np.ndarray:
        """By id, the broadest word of its lineage that a name contains: "chart" for "bar chart"."""
        within = (
            [each for each in (name.plain, *name.broader) if f" {each} " in f" {name.plain} "]
            for name in self.names
        )
        return np.array([0, *(self.ids[words[-1]] for words in within)], np.int32)

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        """By id. A name without a row gets its neighbour's."""
        rows = np.searchsorted(self.subjects, np.arange(1 + len(self.names)))
        return np.minimum(rows, len(self.subjects) - 1).astype(np.int32)

    def vectors(self, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """Of length 1, for comparing names with each other."""
        return unit(self.embeddings[self.first_rows[ids]].astype(np.float32))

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
            if (version := fields.pop("version")) not in (1, VERSION):
                raise CaptionError(
                    f"The model's names have version {version}, and this keras-caption reads "
                    f"up to {VERSION}. Upgrade keras-caption."
                )
            if version == 1:  # It had its own confidence, and knew a domain only by its names.
                del fields["odds"]
                fields["domain_names"] = fields.pop("ceded")
                stored = {key: stored[key] for key in stored.keys()}  # noqa: SIM118
                stored["domain"] = np.zeros((0, channels), np.float32)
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
        shapes += [(len(self.domain), channels)]
        mentioned = {word for name in self.names for word in name.broader}
        mentioned.update(self.learned, self.domain_names)
        has_shapes = [getattr(self, name).shape for name in _ARRAYS] == shapes
        return has_shapes and mentioned <= self.ids.keys()
