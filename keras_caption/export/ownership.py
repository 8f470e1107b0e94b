"""The names of an export's files, and telling them from a user's own. Loads no TensorFlow."""

from __future__ import annotations

import hashlib
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keras_caption.tokens import SPECIAL_TOKENS

FORMAT = "keras-caption-tflite"
MODEL_FILE = "captioner.tflite"
SPLIT_FILES = {"encode": "encode.tflite", "search": "search.tflite"}
METADATA_FILE, VOCABULARY_FILE, SCRIPT_FILE = "metadata.json", "vocabulary.txt", "caption.py"
COMPANIONS = (METADATA_FILE, VOCABULARY_FILE, SCRIPT_FILE)
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"

# Bundles without hashes all came with this one caption.py.
_UNSEALED_SCRIPT = "8fb059a983d19f7d33468005f619daae47898ec4c3d6b81d13087c572554bc66"


def seal(folder: Path, names: Iterable[str], earlier: Path | None = None) -> None:
    """Records the files' hashes in the bundle's metadata, by which an edit is noticed later.

    Args:
        earlier: A bundle that this one is laid over. Its other files stay known.
    """
    kept = _metadata(earlier).get("files", {}) if earlier else {}
    files = {name: entry for name, entry in kept.items() if not name.endswith(".tflite")}
    for name in sorted(set(names) - {METADATA_FILE}):
        files[name] = {"bytes": (folder / name).stat().st_size, "sha256": _hash(folder / name)}
    metadata = {**_metadata(folder), "files": files}
    text = json.dumps({**metadata, "sha256": _hash_of_fields(metadata)}, indent=2)
    (folder / METADATA_FILE).write_text(text + "\n", encoding="utf-8")


def is_bundle_part(folder: Path, name: str) -> bool:
    """Whether a file is still as an export into this folder left it."""
    metadata, path = _metadata(folder), folder / name
    if not metadata or not path.is_file():
        return False
    if "files" not in metadata:
        return _is_unsealed_part(path)
    if name == METADATA_FILE:
        return metadata.pop("sha256", None) == _hash_of_fields(metadata)
    return name in metadata["files"] and metadata["files"][name]["sha256"] == _hash(path)


def is_single_file(path: Path) -> bool:
    """Whether a `.tflite` file has our companions appended."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist()) == set(COMPANIONS) and (
            FORMAT.encode() in archive.read(METADATA_FILE)
        )


def is_saved_model(folder: Path) -> bool:
    """Whether a SavedModel has our signatures, which its warm-up requests name."""
    warmup = folder / WARMUP_FILE
    marks = (b"image_bytes", b"beam_search")
    return warmup.is_file() and all(
        mark in content
        for content in (warmup.read_bytes(), (folder / "saved_model.pb").read_bytes())
        for mark in marks
    )


def _is_unsealed_part(path: Path) -> bool:
    if path.name == SCRIPT_FILE:
        return _hash(path) == _UNSEALED_SCRIPT
    if path.name == VOCABULARY_FILE:
        return path.read_bytes().startswith("\n".join(SPECIAL_TOKENS).encode())
    if path.name == MODEL_FILE:
        return b"search_features" in path.read_bytes()
    return path.name == METADATA_FILE


def _metadata(folder: Path) -> dict[str, Any]:
    """Empty if the folder holds none of ours."""
    try:
        metadata = json.loads((folder / METADATA_FILE).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return metadata if isinstance(metadata, dict) and metadata.get("format") == FORMAT else {}


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_of_fields(metadata: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(metadata, sort_keys=True).encode()).hexdigest()
