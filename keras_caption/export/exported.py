"""An export of any format, opened to caption photos, as `evaluate` and the export's check do."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.export import runtime
from keras_caption.export.destinations import METADATA_FILE, SAVED_MODEL_METADATA
from keras_caption.images.photos import Photo, open_photo
from keras_caption.storage.files import PathLike
from keras_caption.text.caption import Caption

_PHOTOS_AT_ONCE = 8


class Exported:
    """What is known of an export. Those of earlier releases do not say everything.

    Attributes:
        settings: The search settings that are fixed in it.
        training_images: How many photos its model was trained on.
    """

    def __init__(self, metadata: dict[str, Any]):
        self.image_size: int | None = metadata.get("image_size")
        self.settings: dict[str, Any] = metadata.get("search", {})
        self.training_images: int | None = metadata.get("training_images")

    def search(self, photos: Iterable[Photo]) -> list[list[Caption]]:
        """Each photo's captions, best first."""
        raise NotImplementedError


class ExportedBundle(Exported):
    def __init__(self, device: runtime.Captioner):
        super().__init__(device.metadata)
        self.device = device

    def search(self, photos: Iterable[Photo]) -> list[list[Caption]]:
        device = self.device
        pixels = (device.pixels(open_photo(photo)) for photo in photos)
        return [device.beam(device.outputs(device.encode(each))) for each in pixels]


class ExportedSavedModel(Exported):
    def __init__(self, folder: Path):
        metadata = folder / SAVED_MODEL_METADATA
        super().__init__(json.loads(metadata.read_bytes()) if metadata.exists() else {})
        self._folder = folder

    def search(self, photos: Iterable[Photo]) -> list[list[Caption]]:
        from keras_caption.export.saved_model import served  # which loads TensorFlow

        images, beams = map(_png, photos), []
        with served(self._folder) as predict:
            while batch := list(itertools.islice(images, _PHOTOS_AT_ONCE)):
                found = predict("beam_search", batch)
                beams += [_beam(found, row) for row in range(len(batch))]
        return beams


def is_export(path: PathLike) -> bool:
    path = Path(path).expanduser()
    return _is_bundle(path) or _saved_model_in(path) is not None


def open_export(path: PathLike) -> Exported | None:
    """A bundle's folder or single file, a SavedModel, or the newest of a folder of versions."""
    path = Path(path).expanduser()
    try:
        if folder := _saved_model_in(path):
            return ExportedSavedModel(folder)
        return ExportedBundle(runtime.Captioner(path)) if _is_bundle(path) else None
    except ImportError:
        raise CaptionError(f"{path} needs LiteRT to run. Run: pip install ai-edge-litert") from None
    except (OSError, ValueError, KeyError) as error:
        raise CaptionError(
            f"{path} is not a whole export ({error}). Name the folder that `export` wrote."
        ) from error


def _is_bundle(path: Path) -> bool:
    if path.is_file():
        return path.suffix == ".tflite"
    return (path / METADATA_FILE).is_file() and any(path.glob("*.tflite*"))


def _saved_model_in(path: Path) -> Path | None:
    if (path / "saved_model.pb").is_file():
        return path
    versions = (file.parent for file in path.glob("*/saved_model.pb"))
    numbered = [folder for folder in versions if folder.name.isdecimal()]
    return max(numbered, key=lambda folder: int(folder.name), default=None)


def _png(photo: Photo) -> bytes:
    file = io.BytesIO()
    open_photo(photo).save(file, "PNG", compress_level=0)
    return file.getvalue()


def _beam(found: dict[str, Any], row: int) -> list[Caption]:
    texts, scores = [text.decode() for text in found["captions"][row]], found["scores"][row]
    sure = found["confidence"][row].tolist() if "confidence" in found else [None] * len(texts)
    keywords = None
    if "keywords" in found:
        keywords = tuple(word.decode() for word in found["keywords"][row] if word)
    best, *others = map(Caption, texts, scores.tolist(), sure, [keywords] * len(texts))
    return [best, *(caption for caption in others if caption.text)]
