"""Quantised TFLite forms of an encoder, a search and the text tower, each made once and cached.

Only making one loads TensorFlow.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import json
import logging
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import xxhash

from keras_caption import __version__
from keras_caption.backend import require_tensorflow, usable_cores
from keras_caption.encoders.registry import ENCODERS, TEXT_ENCODER
from keras_caption.errors import CaptionError
from keras_caption.export.probes import probe_pixels
from keras_caption.images.photos import open_photo
from keras_caption.images.pixels import square_pixels
from keras_caption.library.pipeline import Pace
from keras_caption.library.summaries import EncodeOnce, SummaryStore, content_digest
from keras_caption.storage.files import atomic_path, cache_folder, locked
from keras_caption.text.caption import Caption

if TYPE_CHECKING:
    from keras_caption.export.pipeline import Pipeline

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3

_QUANTIZE = "dynamic"
_MODEL, _CHECKSUM = "model.tflite", "checksum"
_MOST_INTERPRETERS = 16  # Each holds its own copy of the weights.

_Made = TypeVar("_Made")


@dataclasses.dataclass(frozen=True)
class EncoderIdentity:
    """All that decides an encoder's features. Models with the same one share its conversion."""

    name: str
    fingerprint: str
    image_size: int
    grid_size: int
    resized_via: int = 0


class _Conversion:
    """A folder in the cache that `write` fills. Only writing needs the lock."""

    def __init__(self, kind: str, key: object, title: str, write: Callable[[Path], None]):
        made_with = json.dumps([FORMAT_VERSION, __version__, key], sort_keys=True, default=str)
        name = f"{kind}-{xxhash.xxh3_64_hexdigest(made_with.encode())}"
        self._folder = cache_folder("fast") / name / "files"
        self._title, self._write = title, write
        self._is_checked = False

    def exists(self) -> bool:
        return self._folder.exists()

    def folder(self) -> Path:
        """Made now, unless an earlier run left it whole."""
        if not (self._is_checked or self._is_whole()):
            with locked(self._folder.parent, wait=True):
                if not self._is_whole():  # Another process may have made it while we waited.
                    self._make()
        self._is_checked = True
        return self._folder

    def _is_whole(self) -> bool:
        try:
            return (self._folder / _CHECKSUM).read_bytes() == _checksum(self._folder)
        except OSError:
            return False

    def _make(self) -> None:
        require_tensorflow()
        if self.exists():
            logger.warning("The fast form of %s was damaged, and is made again.", self._title)
            shutil.rmtree(self._folder)
        else:
            logger.warning("Making the fast form of %s. This happens only once.", self._title)
        with atomic_path(self._folder) as partial:
            partial.mkdir()
            self._write(partial)
            (partial / _CHECKSUM).write_bytes(_checksum(partial))


class ModelFile:
    """Loaded only if something has to be converted."""

    def __init__(self, path: Path):
        self.path = path

    @functools.cached_property
    def pipeline(self) -> Pipeline:
        from keras_caption.models.config import load

        return load(self.path).pipeline()


class QuantisedEncoder:
    """One interpreter for each worker, which is quicker than one that has a thread for each."""

    def __init__(self, model: ModelFile, identity: EncoderIdentity):
        self._model, self._identity = model, identity
        self._threads = usable_cores()
        key, title = dataclasses.astuple(identity), f"the encoder {identity.name}"
        self._conversion = _Conversion("encoder", key, title, self._write)
        self._runner = _per_thread(lambda: _runner(self._conversion.folder(), self._threads))
        store = SummaryStore(identity.fingerprint, exact=False)
        self.once = EncodeOnce(store, self._decode, self._encode, bool(identity.grid_size))

    def start(self, photos: Sequence[Path]) -> Pace:
        """Converts now if a photo needs it, as Ctrl-C would have to wait for a worker."""
        workers = min(usable_cores(), len(photos), _MOST_INTERPRETERS)
        self._threads = usable_cores() // workers
        if self._conversion.exists() or not all(map(self.once.knows, photos)):
            self._conversion.folder()
        return Pace(workers=workers)

    def _decode(self, photo: Path) -> np.ndarray:
        # Half the makers' enlargement gives nearly the same pixels, in a third of the time.
        size, via = self._identity.image_size, self._identity.resized_via // 2
        return square_pixels(open_photo(photo, at_least=size), size, via)

    def _encode(self, pixels: np.ndarray) -> np.ndarray:
        return np.stack([self._runner()(each) for each in pixels])

    def _write(self, folder: Path) -> None:
        from keras_caption.export import parity, tflite

        model = self._model.pipeline
        model = model.merging_tokens() if model.encoder.can_merge_tokens else model
        model.encoder.network()  # Loaded now, not while a graph is traced.
        encode = model.encoder.with_merged_tokens if model.merges_tokens else model.encoder
        spec = tflite.input_spec(model)
        graph = tflite.encoder_graph("run", lambda pixels: encode(pixels), spec, _QUANTIZE)
        (folder / _MODEL).write_bytes(graph.content())
        probes = probe_pixels(model.encoder.image_size)
        features = np.stack(list(map(_runner(folder, usable_cores()), probes)))
        standardized = np.asarray(model.generator.standardize(features).pack())
        try:
            parity.similar_features(model, probes, standardized)
        except CaptionError as error:
            raise CaptionError(
                f"In 8 bits, this model's encoder {self._identity.name} gives other features, so "
                "its captions would be wrong. Leave out --fast."
            ) from error


class QuantisedSearch:
    """From an encoder's own features to captions. Threads can share one."""

    _ENCODER, _SCALING = "encoder.json", "scaling.npy"

    def __init__(self, model: ModelFile, settings: Mapping[str, Any], num_captions: int):
        from keras_caption.export.runtime import Captioner

        self._model, self._settings, self._num_captions = model, settings, num_captions
        key = content_digest(model.path).hex(), settings, num_captions
        folder = _Conversion("search", key, model.path.name, self._write).folder()
        self.encoder = EncoderIdentity(**json.loads((folder / self._ENCODER).read_bytes()))
        self._mean, self._scale = np.load(folder / self._SCALING)
        # A shared one would start more threads while another worker encodes.
        self._device = _per_thread(lambda: Captioner(folder, threads=1))

    def beam(self, features: np.ndarray, sentence: bool) -> list[Caption]:
        """A search that writes sentences gives the plain text too."""
        device = self._device()
        outputs = device.outputs((features - self._mean) * self._scale)
        if not sentence:
            outputs.pop("sentence_tokens", None)
        return device.beam(outputs)[: self._num_captions]

    def _write(self, folder: Path) -> None:
        from keras_caption.export import bundle, parity
        from keras_caption.export.pipeline import Job

        model = self._model.pipeline
        encoder, standardize = model.encoder, model.generator.standardize
        settings = model.generator.settings(self._num_captions, **self._settings, sentence=True)
        bundle.write(Job(model, settings, _QUANTIZE, {"search": _MODEL}), folder)
        identity = encoder.name, encoder.fingerprint(), encoder.image_size, encoder.grid_size
        (folder / self._ENCODER).write_text(
            json.dumps(dataclasses.asdict(EncoderIdentity(*identity, encoder.resized_via)))
        )
        # The first row is for the summary, and the second for every cell of the grid.
        rows = np.minimum(np.arange(encoder.feature_shape[0]), 1)
        scaling = [each.numpy()[rows] for each in (standardize.mean, standardize.scale)]
        np.save(folder / self._SCALING, scaling)
        if standardize.is_adapted():  # Its features are about normal, so no encoder is needed.
            shape = (4, *encoder.feature_shape)
            features = np.random.default_rng(0).standard_normal(shape, np.float32)
        else:
            features = encoder.encode(probe_pixels(encoder.image_size, 2))
        parity.similar_search(model, settings, features, bundle.opened(folder).device)


class QuantisedTextTower:
    """The word pieces are looked up outside TFLite, where they would lose most by quantising."""

    _PIECES, _TOKENS, _POSITIONS = "spiece.model", "tokens.npy", "positions.npy"

    def __init__(self) -> None:
        from keras_caption.encoders.siglip.tokenizer import Tokenizer

        key = ENCODERS[TEXT_ENCODER].revision
        folder = _Conversion("text", key, "the text tower", self._write).folder()
        self._tokenizer = Tokenizer(folder / self._PIECES)
        self._tokens = np.load(folder / self._TOKENS, mmap_mode="r")
        self._positions = np.load(folder / self._POSITIONS)
        self._run = _runner(folder, threads=1)

    def __call__(self, text: str) -> np.ndarray:
        return self._run(self._tokens[self._tokenizer([text])[0]] + self._positions)

    def _write(self, folder: Path) -> None:
        import keras
        import tensorflow as tf

        from keras_caption.encoders.siglip.text import TextTower
        from keras_caption.encoders.siglip.tokenizer import downloaded_pieces
        from keras_caption.export.tflite import plain_graph

        shutil.copyfile(downloaded_pieces(), folder / self._PIECES)
        network = TextTower().network
        embedding = network.layers[1]
        tokens = embedding.token_embedding.embeddings.numpy()
        np.save(folder / self._TOKENS, tokens.astype(np.float16))
        np.save(folder / self._POSITIONS, embedding.position_embedding.embeddings.numpy())
        rest = keras.Model(embedding.output, network.output)
        spec = tf.TensorSpec([1, *embedding.output.shape[1:]])
        graph = plain_graph("run", lambda tokens: rest(tokens), spec, _QUANTIZE)
        (folder / _MODEL).write_bytes(graph.content())


def require_litert(user: str) -> None:
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise CaptionError(f"{user} needs the LiteRT runtime. Run: pip install ai-edge-litert")


def _checksum(folder: Path) -> bytes:
    """Of our files, which all have a suffix. File managers add hidden ones."""
    files = sorted(folder.glob("[!.]*.*"))
    return "".join(f"{content_digest(file).hex()} {file.name}\n" for file in files).encode()


def _runner(folder: Path, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    """Of a model with one input and one output, without the batch axis."""
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(str(folder / _MODEL), num_threads=threads).get_signature_runner()
    (name,) = signature.get_input_details()

    def run(values: np.ndarray) -> np.ndarray:
        (output,) = signature(**{name: values[None].astype(np.float32)}).values()
        return output[0]

    return run


def _per_thread(make: Callable[[], _Made]) -> Callable[[], _Made]:
    made = functools.cache(lambda thread: make())
    return lambda: made(threading.get_ident())
