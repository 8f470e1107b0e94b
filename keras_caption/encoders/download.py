"""Fetching pretrained weights, with a message that says what to do when it fails."""

from __future__ import annotations

import logging
from pathlib import Path

import huggingface_hub

from keras_caption.encoders.registry import EncoderSpec
from keras_caption.errors import CaptionError
from keras_caption.presets import LIGHT_PRESET

_FILES = ("config.json", "model.safetensors")
_HEAVY_MIB = 500
_LIGHT_CHOICE = f" The light choice is the preset {LIGHT_PRESET}, or its encoder dinov2-small."

logger = logging.getLogger(__name__)


def checkpoint_folder(spec: EncoderSpec) -> Path:
    """The local folder of a Hugging Face checkpoint. A cached one needs no network."""
    cached = [
        huggingface_hub.try_to_load_from_cache(spec.source, name, revision=spec.revision)
        for name in _FILES
    ]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    logger.warning(
        "Downloading the encoder %s (%d MiB, once) from huggingface.co.%s",
        spec.source,
        spec.download_mib,
        _LIGHT_CHOICE if spec.download_mib > _HEAVY_MIB else "",
    )
    try:
        paths = [
            huggingface_hub.hf_hub_download(spec.source, name, revision=spec.revision)
            for name in _FILES
        ]
    except Exception as error:  # The client raises the errors of whichever HTTP library it uses.
        raise download_error(spec, error, "~/.cache/huggingface") from error
    return Path(paths[0]).parent


def download_error(spec: EncoderSpec, cause: Exception, cache: str) -> CaptionError:
    reason = (str(cause).strip().splitlines() or [type(cause).__name__])[0]
    return CaptionError(
        f"Could not download the weights of {spec.source} ({spec.download_mib} MiB): {reason}\n"
        "Check the connection and the free disk space, then try again. To work offline, run the "
        f"command once on a connected machine and copy its {cache} folder here."
    )
