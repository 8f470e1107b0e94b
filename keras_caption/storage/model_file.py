"""What a `.keras` file says about itself, read without TensorFlow."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.storage import migrations

FORMAT_VERSION = 4
DESCRIPTION = ".json"  # A SmolVLM that is not fine-tuned has no weights of its own, only a config.
_BYTE_PAIRS = "byte_pairs"  # the one kind of tokenizer whose tokens the config does not list

_CONFIG, _WEIGHTS = "config.json", "model.weights.h5"
_MAX_CONFIG_BYTES = 50 * 10**6
# Keras does not compress, and weights that a user has zipped again hardly shrink.
_MAX_COMPRESSION = 100
_FIELDS = {
    "architecture": str,
    "arguments": {"encoder": str},
    "vocabulary": dict,
    "search": dict,
    "memory_size": int,
    "detected": list,
    "encoder_stored": bool,
    "metadata": dict,
}


def read_config(path: Path) -> dict[str, Any]:
    if path.suffix == DESCRIPTION:
        return _read_description(path)
    with _opened(path) as archive:
        stored = json.loads(archive.read(_CONFIG))
        if damaged := archive.testzip():
            raise _not_whole(path, f"{damaged} is damaged")
        has_weights = _WEIGHTS in archive.namelist() and archive.getinfo(_WEIGHTS).file_size
    config = stored.get("config") if isinstance(stored, dict) else None
    if not isinstance(config, dict):
        raise _not_whole(path, "its config describes no model")
    if not {"format_version", "vocabulary"} <= config.keys():
        raise CaptionError(f"{path} is a Keras model, but was not made by keras-caption.")
    try:
        config = current_config(config)
        _check_fields(config, _FIELDS)
        if config["vocabulary"].get("kind") != _BYTE_PAIRS:
            _check_fields(config["vocabulary"], {"words": list})
    except (KeyError, TypeError) as error:
        raise _not_whole(path, f"its config is damaged at {error}") from None
    if not has_weights:
        raise _not_whole(path, "it holds no weights")
    return config


def is_calibrated(config: dict[str, Any]) -> bool:
    return bool(config["calibration"] and config["calibration"].get("is_current", True))


def check_before_loading(path: Path) -> None:
    """Refuses a file whose config does not fit its weights, before Keras allocates for it."""
    from keras_caption.storage.model_claims import false_claim  # `info` should not wait for h5py.

    config = read_config(path)
    with _opened(path) as archive:
        weights = archive.read(_WEIGHTS)
    if claim := false_claim(config, weights):
        raise _not_whole(path, claim)


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """A model's config of any earlier version, in today's form."""
    if config["format_version"] > FORMAT_VERSION:
        raise CaptionError(
            f"The model has format version {config['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade keras-caption."
        )
    return migrations.model_config(config)


def _read_description(path: Path) -> dict[str, Any]:
    try:
        config = current_config(json.loads(path.read_bytes()))
        _check_fields(config, _FIELDS)
    except (KeyError, TypeError, UnicodeDecodeError, json.JSONDecodeError):
        raise CaptionError(f"{path} is not a model. Give a .keras file or a preset.") from None
    return config


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            too_large = unpacked > _MAX_COMPRESSION * path.stat().st_size
            if too_large or archive.getinfo(_CONFIG).file_size > _MAX_CONFIG_BYTES:
                raise _not_whole(path, f"it would unpack to {unpacked:,} bytes")
            yield archive
    except CaptionError:
        raise
    # RuntimeError covers a password, an unknown compression and JSON that nests too deeply.
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
        raise _not_whole(path, str(error)) from None


def _check_fields(values: dict[str, Any], kinds: dict[str, Any]) -> None:
    for name, kind in kinds.items():
        if not isinstance(values[name], dict if isinstance(kind, dict) else kind):
            raise KeyError(name)
        if isinstance(kind, dict):
            _check_fields(values[name], kind)


def _not_whole(path: Path, reason: str) -> CaptionError:
    return CaptionError(f"{path} is not a whole .keras file ({reason}). Copy or download it again.")
