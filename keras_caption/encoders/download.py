"""Fetching pretrained weights, with a message that says what to do when it fails.

SigLIP's checkpoint holds two towers. Fetching only the vision tower's bytes saves 421 MiB before
the first caption, which the hub's client cannot do.
"""

from __future__ import annotations

import errno
import functools
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

import huggingface_hub  # Its parts are slow to import, and load only when they are used.
from huggingface_hub import constants as hub_settings
from safetensors import SafetensorError, safe_open
from tqdm import tqdm

from keras_caption.encoders.registry import EncoderSpec
from keras_caption.errors import CaptionError
from keras_caption.presets import LIGHT_PRESET
from keras_caption.storage import fetching

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_KERAS_HOST = "storage.googleapis.com"
_HEAVY_MIB = 300
_LIGHT_CHOICE = f" The light choice is the preset {LIGHT_PRESET}, or the encoder dinov2-small."
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ENOTDIR)
_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # The format's own limit.

logger = logging.getLogger(__name__)


def hub_file(spec: EncoderSpec, name: str) -> Path:
    """One whole file of a Hugging Face checkpoint. A cached one needs no network."""
    if cached := _cached(spec, name):
        return cached
    with _from_hub(spec):
        path = huggingface_hub.hf_hub_download(spec.source, name, revision=spec.revision)
    _keep_from_pruning(spec)
    return Path(path)


def checkpoint_folder(spec: EncoderSpec) -> Path:
    """The local folder that holds a checkpoint's configuration and all its weights."""
    folder = hub_file(spec, _CONFIG).parent
    if not _cached(spec, _WEIGHTS):
        with _from_hub(spec):
            _announce(f"the encoder {spec.source}", spec.download_mib)
        hub_file(spec, _WEIGHTS)
    return folder


def cached_tower(spec: EncoderSpec, prefix: str) -> Path | None:
    return _cached(spec, _WEIGHTS) or _cached(spec, f"{prefix}safetensors")


def tower_file(spec: EncoderSpec, prefix: str) -> Path:
    """A safetensors file with the tensors whose names start with `prefix`, under those names.

    It is the whole checkpoint if that is cached. Otherwise only these tensors are fetched, and an
    interrupted download carries on where it stopped.
    """
    tower = prefix.rstrip(".")
    if cached := cached_tower(spec, prefix):
        return cached
    import filelock  # It brings asyncio, which a first caption should not wait for.

    # Beside the checkpoint's own files, so the hub's settings and tools move and delete it too.
    target = hub_file(spec, _CONFIG).with_name(f"{prefix}safetensors")
    url = huggingface_hub.hf_hub_url(spec.source, _WEIGHTS, revision=spec.revision)
    try:
        with _from_hub(spec), filelock.FileLock(f"{target}.lock"):
            if not target.exists():  # Another process may have fetched it while we waited.
                tensors = _RemoteTensors(url, prefix)
                mib = round(tensors.size / 2**20)
                has_light_choice = tower.startswith("vision") and mib > _HEAVY_MIB
                _announce(
                    f"{tower} of {spec.source}", mib, _LIGHT_CHOICE if has_light_choice else ""
                )
                tensors.save(target)
    except fetching.NoRangesError:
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


class _RemoteTensors:
    """The tensors at `url` whose names start with `prefix`. Making one fetches the header.

    A safetensors file is 8 bytes that give a header's length, the header as JSON, and the tensors.
    """

    def __init__(self, url: str, prefix: str) -> None:
        headers = huggingface_hub.utils.build_hf_headers()
        self._read = functools.partial(fetching.chunks, url, headers=headers)
        length = int.from_bytes(b"".join(self._read(0, _LENGTH_BYTES)), "little")
        if length > _LONGEST_HEADER:
            raise ValueError("what it sent is not a safetensors file")
        data_start = _LENGTH_BYTES + length
        header = json.loads(b"".join(self._read(_LENGTH_BYTES, data_start)))
        wanted = {name: entry for name, entry in header.items() if name.startswith(prefix)}
        if not wanted:
            raise ValueError(f"the checkpoint has no tensors named {prefix}*")

        self.size = 0
        self._spans: list[list[int]] = []
        for entry in sorted(wanted.values(), key=lambda entry: entry["data_offsets"]):
            start, stop = (data_start + offset for offset in entry["data_offsets"])
            if self._spans and self._spans[-1][1] == start:
                self._spans[-1][1] = stop
            else:
                self._spans.append([start, stop])
            entry["data_offsets"] = [self.size, self.size + stop - start]
            self.size += stop - start
        text = json.dumps(wanted).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)  # Keeps the tensors aligned.
        self._header = len(text).to_bytes(_LENGTH_BYTES, "little") + text

    def save(self, target: Path) -> None:
        """Writes them as a safetensors file. What an earlier call had fetched is kept."""
        partial = target.with_name(f"{target.name}.incomplete")
        with partial.open("ab+") as file:
            file.seek(0)
            if file.read(len(self._header)) != self._header:
                file.truncate(0)
                file.write(self._header)
            done = file.seek(0, os.SEEK_END) - len(self._header)
            with tqdm(
                total=self.size, initial=done, unit="B", unit_scale=True, unit_divisor=1024,
                leave=False, disable=None,
            ) as progress:  # fmt: skip
                for chunk in self._chunks_after(done):
                    progress.update(file.write(chunk))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)

    def _chunks_after(self, done: int) -> Iterator[bytes]:
        for start, stop in self._spans:
            skipped = min(done, stop - start)
            done -= skipped
            yield from self._read(start + skipped, stop)


def _repository(spec: EncoderSpec) -> Path:
    return Path(hub_settings.HF_HUB_CACHE, "--".join(["models", *spec.source.split("/")]))


def _cached(spec: EncoderSpec, name: str) -> Path | None:
    path = _repository(spec) / "snapshots" / str(spec.revision) / name
    if not path.is_file():
        return None
    try:
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")  # This compares the header with the file's size.
    except SafetensorError:
        logger.warning("%s is damaged, so it is needed again.", path)
        with _from_hub(spec):
            path.resolve().unlink()
            path.unlink(missing_ok=True)
        return None
    _keep_from_pruning(spec)
    return path


def _keep_from_pruning(spec: EncoderSpec) -> None:
    """`hf cache prune` deletes each revision that no reference names, as a pinned one is not."""
    reference = _repository(spec) / "refs" / f"keras-caption-{spec.revision}"
    with suppress(OSError):  # What cannot be written cannot be pruned either.
        if not reference.exists():
            reference.parent.mkdir(exist_ok=True)
            reference.write_text(str(spec.revision))


def _host() -> str:
    return fetching.host_of(hub_settings.ENDPOINT)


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
    except fetching.NoRangesError:
        raise
    except Exception as error:  # The client raises the errors of whichever HTTP library it uses.
        raise _failure(spec, error, _host(), cache, "HF_HUB_CACHE") from error


def _failure(
    spec: EncoderSpec, error: BaseException, host: str, cache: Path, cache_variable: str
) -> CaptionError:
    error = fetching.first_error(error)
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return CaptionError(
            f"Could not store the weights of {spec.source} in {cache}: {error.strerror}. Make "
            f"room there or allow writing, or name another folder in {cache_variable}."
        )
    return CaptionError(
        f"Could not download the weights of {spec.source} from {host}: "
        f"{fetching.cause_of(error)}\n"
        "Check the connection, then run the command again. To work offline, run it once on a "
        f"connected machine and copy that machine's cache to {cache}."
    )
