"""Everything that is known about earlier stored formats. Loads no TensorFlow.

Each function takes what a file holds, of any version, and returns it in today's form.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

_OPTIONAL_BEFORE_V3 = (
    "lexicon",
    "calibration",
    "training_record",
    "rehearsal",
    "doubled_words",
    "names",
)
# Before version 3, each decoder's `detectors` held a copy of these weights.
_MOVED_IN_V3 = {"photos": "memory", "kernel": "learned_words", "bias": "learned_words"}

_V1_FINGERPRINT = "v1-"

# Version 1 stored weights by position. Sorting the parts of their names by these gives its order.
_V1_START = "standardize decoders baseline words detectors"
_V1_VARIABLES = "embedding output_kernel photos kernel bias mean_output mean scale gamma beta"
_V1_ATTENTION = "location whole initial_state attention keys query score gate cell deep_output"
_V1_LAYERS = {
    "nic": "image cell to_words",
    "soft": _V1_ATTENTION,
    "hard": _V1_ATTENTION,
    "blstm": "image image_gates text_cell multimodal_cell to_words",
    "mrnn": "cell image text intermediate",
    "transformer": "location whole blocks norm norms self_inputs self_output image_inputs "
    "image_query image_output widen narrow",
}

# What the settings that a version-1 checkpoint may lack amounted to in its run.
_V1_IMPLIED_SETTINGS = {"weight_decay": None, "rehearsal": False}


def model_config(config: dict[str, Any]) -> dict[str, Any]:
    if config["format_version"] > 2:
        return config
    config = {**dict.fromkeys(_OPTIONAL_BEFORE_V3), **config}
    if config["format_version"] > 1:
        return config
    fingerprint = config["encoder_fingerprint"]
    return {
        **config,
        "own_encoder": None,
        "vocabulary": {**config["vocabulary"], "splitting": 1},
        "encoder_fingerprint": fingerprint and _V1_FINGERPRINT + fingerprint,
    }


def is_current_fingerprint(stored: str | None) -> bool:
    return stored is not None and not stored.startswith(_V1_FINGERPRINT)


def fingerprint_matches(stored: str, present: str, weights: Iterable[Any]) -> bool:
    """Whether a backbone is the one that a model was trained on. Version 1 summed the kernels."""
    if is_current_fingerprint(stored):
        return stored == present
    sums = sorted(
        int(variable.numpy().view("uint32").sum(dtype="uint64"))
        for variable in weights
        if variable.name == "kernel"
    )
    return stored == _V1_FINGERPRINT + hashlib.sha256(repr(sums).encode()).hexdigest()[:16]


def layer_weights(store: Any, names: Sequence[str]) -> dict[str, np.ndarray]:
    """A layer's weights by name, from Keras's store of its part of a file."""
    import numpy as np  # `info` needs this module, and starts sooner without NumPy.

    if not store.keys() and set(names) <= _MOVED_IN_V3.keys():
        first_decoder = next(iter(store.h5_file["decoders"].values()))
        store, names = first_decoder["detectors/vars"], list(_MOVED_IN_V3)
    keys = {name: name for name in names}
    if "0" in store:
        order = [name for name in _V1_VARIABLES.split() if name in names]
        keys = {name: str(position) for position, name in enumerate(order)}
    return {name: np.asarray(store[key]) for name, key in keys.items()}


def checkpoint_state(state: dict[str, Any]) -> dict[str, Any]:
    if state["format_version"] > 1:
        return {"splitting": 2, **state}  # A run with capitals stores None.
    settings = {**_V1_IMPLIED_SETTINGS, **state["settings"]}
    if settings["architecture"] == "transformer":
        settings.setdefault("bidirectional", False)
    if settings["the data"] is None:  # A derived data set had lost its origin.
        del settings["the data"], settings["batch_size"]
    return {**state, "settings": settings, "splitting": 1}


def vocabulary_options(state: dict[str, Any]) -> dict[str, Any]:
    """A run that began before version 4 has lower-case words, split by the rules of its time."""
    splitting = state.get("splitting")
    return {"lowercase": True, "splitting": splitting} if splitting else {}


def checkpoint_arrays(
    state: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
    shapes: Mapping[str, Sequence[int]],
    slots: Sequence[tuple[str, str]],
) -> dict[str, np.ndarray]:
    """The arrays by name, given each weight's shape and the optimiser's (weight, slot) pairs."""
    import numpy as np

    if state["format_version"] > 2:
        return dict(arrays)
    if state["format_version"] == 1:
        arrays = _v1_arrays_by_name(state, arrays, _v2_names(shapes), slots)
    moved = {}
    for key, array in arrays.items():
        if found := re.fullmatch(r"([^/]+)/decoders/\d+/detectors/(\w+)", key):
            name = f"{_MOVED_IN_V3[found[2]]}/{found[2]}"
            # Each decoder of a bidirectional transformer had half the memory. The rest is empty.
            whole = np.zeros(shapes[name], array.dtype)
            whole[: len(array)] = array
            key, array = f"{found[1]}/{name}", whole
        moved[key] = array
    return moved


def _v2_names(weights: Iterable[str]) -> list[str]:
    kept = [name for name in weights if name.split("/")[0] not in _MOVED_IN_V3.values()]
    decoders = {name.split("/")[1] for name in kept if name.startswith("decoders/")}
    return kept + [f"decoders/{n}/detectors/{name}" for n in decoders for name in _MOVED_IN_V3]


def _v1_arrays_by_name(
    state: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
    weights: Sequence[str],
    slots: Sequence[tuple[str, str]],
) -> dict[str, np.ndarray]:
    order = _in_v1_order(weights, state["settings"]["architecture"])
    trained = list(dict.fromkeys(weight for weight, _ in slots if weight))
    in_its_place = dict(zip(trained, (name for name in order if name in trained), strict=True))
    groups = {
        "variable": [f"weights/{name}" for name in order]
        + [f"optimizer/{in_its_place.get(weight, '')}/{slot}" for weight, slot in slots],
        **{f"best-{key}": [f"best-{key}/{name}" for name in order] for key in state["callbacks"]},
    }
    positions = (key.rpartition("/") for key in arrays)
    return {groups[group][int(i)]: arrays[f"{group}/{i}"] for group, _, i in positions}


def _in_v1_order(names: Sequence[str], architecture: str) -> list[str]:
    parts = f"{_V1_START} {_V1_LAYERS[architecture]} gates {_V1_VARIABLES}".split()
    backbone = [name for name in names if name.startswith("backbone/")]

    def position(name: str) -> list[int]:
        return [int(part) if part.isdecimal() else parts.index(part) for part in name.split("/")]

    return sorted((name for name in names if name not in backbone), key=position) + backbone
