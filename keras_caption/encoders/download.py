"""Fetching pretrained weights, with a message that says what to do when it fails."""

from __future__ import annotations

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from urllib.parse import urlsplit

import filelock
import huggingface_hub
from huggingface_hub import constants as hub_settings
from huggingface_hub.utils import build_hf_headers

from keras_caption.encoders.registry import EncoderSpec
from keras_caption.encoders.remote_tensors import NoRangesError, RemoteTensors
from keras_caption.errors import CaptionError
from keras_caption.presets import LIGHT_PRESET

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_KERAS_HOST = "storage.googleapis.com"
_HEAVY_MIB = 300
_LIGHT_CHOICE = f" The light choice is the preset {LIGHT_PRESET}, or the encoder dinov2-small."
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ENOTDIR)

logger = logging.getLogger(__name__)


def hub_file(spec: EncoderSpec, name: str) -> Path:
    """One whole file of a Hugging Face checkpoint. A cached one needs no network."""
    if cached := _cached(spec, name):
        return cached
    with _from_hub(spec):
        return Path(huggingface_hub.hf_hub_download(spec.source, name, revision=spec.revision))


def checkpoint_folder(spec: EncoderSpec) -> Path:
    """The local folder that holds a checkpoint's configuration and all its weights."""
    folder = hub_file(spec, _CONFIG).parent
    if not _cached(spec, _WEIGHTS):
        with _from_hub(spec):
            _announce(f"the encoder {spec.source}", spec.download_mib)
        hub_file(spec, _WEIGHTS)
    return folder


def tower_file(spec: EncoderSpec, prefix: str) -> Path:
    """A safetensors file with the tensors whose names start with `prefix`, under those names.

    It is the whole checkpoint if that is cached. Otherwise only these tensors are fetched, and an
    interrupted download carries on where it stopped.
    """
    tower = prefix.rstrip(".")
    name = f"{tower}.safetensors"
    if cached := _cached(spec, _WEIGHTS) or _cached(spec, name):
        return cached
    # Beside the checkpoint's own files, so the hub's settings and tools move and delete it too.
    target = hub_file(spec, _CONFIG).with_name(name)
    url = huggingface_hub.hf_hub_url(spec.source, _WEIGHTS, revision=spec.revision)
    try:
        with _from_hub(spec), filelock.FileLock(f"{target}.lock"):
            if not target.exists():  # Another process may have fetched it while we waited.
                tensors = RemoteTensors(url, prefix, build_hf_headers())
                mib = round(tensors.size / 2**20)
                has_light_choice = tower.startswith("vision") and mib > _HEAVY_MIB
                _announce(
                    f"{tower} of {spec.source}", mib, _LIGHT_CHOICE if has_light_choice else ""
                )
                tensors.save(target)
    except NoRangesError:
        logger.warning("%s sends no parts of files, so the whole checkpoint is needed.", _host())
        return hub_file(spec, _WEIGHTS)
    return target


@contextmanager
def keras_download(spec: EncoderSpec) -> Iterator[None]:
    """Surrounds a call that may make Keras fetch weights, which it reports on standard output."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
        raise _failure(spec, error, _KERAS_HOST, home / "models", "KERAS_HOME") from error


def _cached(spec: EncoderSpec, name: str) -> Path | None:
    found = huggingface_hub.try_to_load_from_cache(spec.source, name, revision=spec.revision)
    return Path(found) if isinstance(found, str) else None


def _host() -> str:
    """Without the password that a mirror's address may hold."""
    return urlsplit(hub_settings.ENDPOINT).netloc.rpartition("@")[2]


def _announce(what: str, mib: int, advice: str = "") -> None:
    logger.warning(
        "Downloading %s (%d MiB, once) from %s to %s.%s",
        *(what, mib, _host(), hub_settings.HF_HUB_CACHE, advice),
    )


@contextmanager
def _from_hub(spec: EncoderSpec) -> Iterator[None]:
    cache = Path(hub_settings.HF_HUB_CACHE)
    if hub_settings.HF_HUB_OFFLINE:
        raise CaptionError(
            f"The weights of {spec.source} are not in {cache}, and offline mode forbids "
            "downloading them. Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE, or run the command "
            "once on a connected machine and copy its cache to that folder."
        )
    try:
        yield
    except NoRangesError:
        raise
    except Exception as error:  # The client raises the errors of whichever HTTP library it uses.
        raise _failure(spec, error, _host(), cache, "HF_HUB_CACHE") from error


def _failure(
    spec: EncoderSpec, error: BaseException, host: str, cache: Path, cache_variable: str
) -> CaptionError:
    # Libraries wrap every failure in one general error; the first of the chain says what happened.
    while inner := error.__cause__ or (not error.__suppress_context__ and error.__context__):
        error = inner
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return CaptionError(
            f"Could not store the weights of {spec.source} in {cache}: {error.strerror}. Make "
            f"room there or allow writing, or name another folder in {cache_variable}."
        )
    return CaptionError(
        f"Could not download the weights of {spec.source} from {host}: {reason}\n"
        "Check the connection, then run the command again. To work offline, run it once on a "
        f"connected machine and copy that machine's cache to {cache}."
    )
