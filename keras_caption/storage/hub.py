"""Models that people share on the Hugging Face hub, named `hf://user/name`."""

from __future__ import annotations

import functools
import zipfile
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.storage.fetching import cause_of
from keras_caption.storage.files import atomic_path, cache_folder

SCHEME = "hf://"

# What Keras's own upload leaves in a repository: the members of a `.keras` file.
_UNZIPPED = ("config.json", "metadata.json", "model.weights.h5")


@functools.cache
def shared_model(address: str) -> Path:
    """The local copy of a repository's model. `hf://user/name@revision` chooses a version."""
    import huggingface_hub

    repository, _, revision = address.removeprefix(SCHEME).partition("@")
    try:
        folder = Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision or None, allow_patterns=["*.keras", *_UNZIPPED]
            )
        )
    except Exception as error:  # The client raises the errors of whichever HTTP library it uses.
        raise CaptionError(
            f"Could not download {address}: {cause_of(error)}\nCheck the name, which has the form "
            "hf://user/name, and the connection. For a private model, run `hf auth login` first."
        ) from error
    if all((folder / name).is_file() for name in _UNZIPPED):
        return _zipped(folder)
    files = sorted(folder.glob("model.keras")) or sorted(folder.rglob("*.keras"))
    if len(files) != 1:
        raise CaptionError(
            f"{address} must hold one Keras model, but has {len(files)} .keras files. Download "
            "the one that you want, and give its path."
        )
    return files[0]


def _zipped(snapshot: Path) -> Path:
    target = cache_folder("hub") / f"{snapshot.name}.keras"  # The name is the commit's hash.
    if not target.exists():
        with atomic_path(target) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name in _UNZIPPED:
                archive.write(snapshot / name, name)
    return target
