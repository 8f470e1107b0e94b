"""Captions photos with the TFLite model beside this file: python caption.py PHOTO...

It needs only: pip install numpy pillow ai-edge-litert
"""

from __future__ import annotations

import argparse
import base64
import collections
import functools
import io
import itertools
import json
import math
import os
import sys
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_caption.backend import usable_cores
from keras_caption.errors import CaptionError
from keras_caption.images.photos import MAX_SIDE, is_one_photo, plain_photo
from keras_caption.images.pixels import square_pixels, upright_rgb
from keras_caption.text.caption import Caption

FORMAT_VERSION = 4  # Version 2 added a file for each signature, 3 parts, and 4 tokens as bytes.
ACCELERATORS = ("cpu", "gpu", "npu")

_BAD_PHOTO = (OSError, ValueError)
_MOST_LANES = 16  # Each lane's interpreter holds its own copy of the weights.
_MOST_THREADS_FOR_ONE = 4
_LEAST_COSINE = 0.75  # of an accelerator's features with the CPU's, which rounds otherwise

Runners = dict[str, Callable[..., Any]]  # by signature


class Captioner:
    """An exported bundle. `Captioner(folder).caption("dog.jpg")` gives a string.

    Threads can share one. It can be pickled, and the pickle holds the whole model.

    Args:
        folder: The bundle's folder, or its single file.
        threads: How many cores to use. By default all of them, and up to 4 for a single photo.
        accelerator: `"gpu"` or `"npu"` runs the encoder there. The search stays on the CPU, as it
            has a loop, and numbers that do not fit in a GPU's float16.
        delegates: For other hardware, which runs the encoder: each a library's name, or what
            `load_delegate` gives.
    """

    def __init__(
        self,
        folder: str | Path,
        threads: int | None = None,
        interpreter: Any = None,
        delegates: Sequence[Any] = (),
        accelerator: str = "cpu",
    ):
        path = Path(folder)
        files: Any = zipfile.Path(path) if zipfile.is_zipfile(path) else path
        self.metadata = json.loads((files / "metadata.json").read_bytes())
        if self.metadata["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError("metadata.json is of another version. Use the caption.py beside it")
        self._tokens = _read_tokens(files, self.metadata)
        models = _read_models(path, self.metadata)
        self._pool = _Pool(models, threads, interpreter, delegates, accelerator)

    def caption(self, photos: Any) -> Any:
        """The best caption of a photo, or a list of them for several photos.

        A photo is a path, an open file, encoded bytes, a Pillow image, an array or a tensor.
        """
        best = self.describe(photos)
        return best.text if isinstance(best, Caption) else [caption.text for caption in best]

    def describe(self, photos: Any) -> Any:
        """Like `caption`, but each has a `text`, a `score`, a `confidence` and `keywords`."""
        if is_one_photo(photos):
            return self._best(self._plain(photos), alone=True)
        captions = []
        for index, (photo, outcome) in enumerate(self.outcomes(photos)):
            if isinstance(outcome, Exception):
                name = f" ({photo})" if isinstance(photo, str | os.PathLike) else ""
                raise CaptionError(f"photos[{index}]{name} cannot be read: {outcome}") from outcome
            captions.append(outcome)
        return captions

    def outcomes(self, photos: Iterable[Any]) -> Iterator[tuple[Any, Caption | Exception]]:
        """Each photo in turn with its best caption, or with the error that it cannot be read."""
        alone = isinstance(photos, Sized) and len(photos) == 1
        started: collections.deque[tuple[Any, Future[Caption]]] = collections.deque()
        with ThreadPoolExecutor(self._pool.lanes) as workers:
            for photo in photos:
                try:  # It is read now, as a generator may close it next.
                    future = workers.submit(self._best, self._plain(photo), alone)
                except _BAD_PHOTO as error:
                    future = Future()
                    future.set_exception(error)
                started.append((photo, future))
                if len(started) > 2 * self._pool.lanes:
                    yield _outcome(*started.popleft())
            yield from itertools.starmap(_outcome, started)

    def pixels(self, photo: Any) -> np.ndarray:
        """uint8 `[size, size, 3]`. A bad photo raises an `OSError` or a `ValueError`."""
        return self._square(self._plain(photo))

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """`[size, size, 3]` in 0..255 to the features of one photo."""
        with self._pool.lease() as runners:
            return _run(runners["encode"], pixels=pixels)["features"]

    def search(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every beam's token ids and score, best first."""
        found = self.outputs(features)
        return found["tokens"], found["scores"]

    def outputs(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """All that the search gives for one photo, by name, such as each beam's `confidence`."""
        with self._pool.lease() as runners:
            return _run(runners["search"], features=features)

    def beam(self, outputs: dict[str, np.ndarray]) -> list[Caption]:
        """The captions in a photo's `outputs`, best first."""
        scores = outputs["scores"].tolist()
        sure = outputs["confidence"].tolist() if "confidence" in outputs else [None] * len(scores)
        keywords = None
        if "keywords" in outputs:
            keywords = tuple(self.text([index]) for index in outputs["keywords"] if index)
        best, *others = map(Caption, self.texts(outputs), scores, sure, [keywords] * len(scores))
        return [best, *(caption for caption in others if caption.text)]

    def texts(self, outputs: dict[str, np.ndarray]) -> list[str]:
        """Every beam's caption, as a sentence if the model was exported with `--sentence`."""
        if "sentence_tokens" not in outputs:
            return list(map(self.text, outputs["tokens"]))
        pieces = self.metadata["sentence_pieces"]
        return ["".join(pieces[i] for i in ids).strip() for ids in outputs["sentence_tokens"]]

    def text(self, tokens: Iterable[int]) -> str:
        return b"".join(self._tokens[token] for token in tokens).decode(errors="replace").strip()

    def _plain(self, photo: Any) -> str | bytes | Image.Image:
        """A path, bytes or an image that is ours alone: other threads may be given the same."""
        # Bytes may come from a stranger, so they are never taken for a path.
        plain = photo if isinstance(photo, bytes) else plain_photo(photo)
        if not isinstance(plain, Image.Image):
            return plain
        with _decoding(), self._pool.copying:
            return self._accepted(plain).copy()

    def _square(self, plain: str | bytes | Image.Image) -> np.ndarray:
        with _decoding(), _opened(plain) as image:
            upright = upright_rgb(self._accepted(image))
            via = self.metadata.get("resized_via", 0)
            return square_pixels(upright, self.metadata["image_size"], via)

    def _accepted(self, image: Image.Image) -> Image.Image:
        if image.format == "EPS":  # Pillow would run it in Ghostscript.
            raise CaptionError("it is a PostScript program. Save it as JPEG or PNG.")
        if image.width * image.height > self.metadata["max_pixels"] or max(image.size) > MAX_SIDE:
            raise CaptionError("it has too many pixels. Scale it down.")
        return image

    def _best(self, plain: str | bytes | Image.Image, alone: bool) -> Caption:
        # It is decoded within the lease, so that those who wait hold no photo at its full size.
        with self._pool.lease(alone) as runners:
            features = _run(runners["encode"], pixels=self._square(plain))
            return self.beam(_run(runners["search"], **features))[0]


class _Pool:
    """Lends interpreters, each to one thread at a time, and opens more as they are needed.

    A photo that comes alone gets one with several threads. Otherwise each lane gets its share of
    the cores, which is quicker in all. The models are held as bytes, so that an interpreter that
    is opened later is not affected by what has become of the folder.
    """

    def __init__(
        self,
        models: dict[str, bytes],
        threads: int | None,
        interpreter: Any,
        delegates: Sequence[Any],
        accelerator: str,
    ):
        if threads is not None and threads < 0:
            raise CaptionError(f"threads must be 1 or more, but is {threads}")
        self._arguments = (models, threads, interpreter, delegates, accelerator)
        cores = threads or usable_cores()
        self._threads_alone = threads or min(cores, _MOST_THREADS_FOR_ONE)
        self.lanes = min(cores, _MOST_LANES)
        self._threads_in_lane = cores // self.lanes
        self._models, self._interpreter = models, interpreter or _litert_interpreter
        self._accelerated = None
        if delegates or accelerator != "cpu":
            self._accelerated = self._open_accelerated(delegates, accelerator)
        self._free_lanes = threading.Semaphore(self.lanes)
        self.copying, self._counting = threading.Lock(), threading.Lock()
        self._lent = 0
        self._idle: dict[tuple[int, int], list[Runners]] = collections.defaultdict(list)
        with self.lease():  # A damaged model fails now, and not at the first photo.
            pass

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    @contextmanager
    def lease(self, alone: bool = True) -> Iterator[Runners]:
        with self._free_lanes:
            with self._counting:
                threads = self._threads_alone if alone and not self._lent else self._threads_in_lane
                # A forked process inherits interpreters without their threads.
                idle = self._idle[os.getpid(), threads]
                runners = idle.pop() if idle else None
                self._lent += 1
            try:
                runners = runners or self._open(threads)
                yield runners
            finally:
                with self._counting:
                    self._lent -= 1
                    if runners:
                        idle.append(runners)

    def _open(self, threads: int) -> Runners:
        models = self._models
        searcher = self._interpreter(model_content=models["search"], num_threads=threads)
        runners = {"search": searcher.get_signature_runner("search")}
        if self._accelerated:
            runners["encode"] = self._accelerated
        elif models.get("encode") is models["search"]:
            runners["encode"] = searcher.get_signature_runner("encode")
        elif "encode" in models:
            runners["encode"] = self._open_encoder(threads)
        return runners

    def _open_encoder(self, threads: int, delegates: Sequence[Any] = ()) -> Callable[..., Any]:
        return self._interpreter(
            model_content=self._models["encode"],
            num_threads=threads,
            experimental_delegates=list(map(_delegate, delegates)),
        ).get_signature_runner("encode")

    def _open_accelerated(self, delegates: Sequence[Any], accelerator: str) -> _Accelerated:
        models, threads = self._models, self._threads_alone
        if accelerator not in ACCELERATORS:
            raise CaptionError(f"accelerator must be one of {ACCELERATORS}, but is {accelerator!r}")
        if accelerator != "cpu" and delegates:
            raise CaptionError("Choose either an accelerator or a delegate")
        if accelerator != "cpu" and models["encode"] is models["search"]:
            raise CaptionError("An accelerator needs an export that was made with --split")
        on_cpu = functools.partial(self._open_encoder, threads)
        if delegates:
            return _Accelerated(functools.partial(on_cpu, delegates), on_cpu)
        return _Accelerated(functools.partial(_compiled, models["encode"], accelerator), on_cpu)


class _Accelerated:
    """An encoder that is opened and run on one thread of its own, as GPUs demand.

    An accelerator can give wrong numbers without an error, so the CPU checks its first photo.
    """

    def __init__(self, open_encoder: Callable[[], Any], open_on_cpu: Callable[[], Any]):
        self._thread, self._process = ThreadPoolExecutor(1), os.getpid()
        self._held = threading.local()  # so that the same thread closes it
        self._open_on_cpu, self._is_checked = open_on_cpu, False
        self._thread.submit(lambda: setattr(self._held, "encode", open_encoder())).result()

    def __call__(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        if os.getpid() != self._process:
            raise RuntimeError("An accelerator does not survive a fork. Open it in each process.")
        return self._thread.submit(self._encode, pixels).result()

    def _encode(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        found = self._held.encode(pixels=pixels)["features"]
        if not self._is_checked:
            expected = self._open_on_cpu()(pixels=pixels)["features"]
            lengths = np.linalg.norm(expected) * np.linalg.norm(found)
            if not np.vdot(expected, found) > _LEAST_COSINE * lengths:
                raise RuntimeError(
                    "The accelerator computes other features than the CPU, so its captions would "
                    "be wrong. Export again with the newest keras-caption, or use the CPU."
                )
            self._is_checked = True
        return {"features": found}


def _compiled(model: bytes, accelerator: str) -> Callable[..., Any]:
    """The encoder as LiteRT's `CompiledModel`. The CPU takes what the accelerator cannot run."""
    from ai_edge_litert import compiled_model as litert

    hardware = litert.HardwareAccelerator[accelerator.upper()] | litert.HardwareAccelerator.CPU
    # A vision transformer's largest values would overflow float16 when they are squared.
    options = litert.Options(hardware, gpu_options=litert.GpuOptions(enforce_f32=True))
    try:
        compiled = litert.CompiledModel.from_buffer(model, options=options)
    except RuntimeError as error:
        raise CaptionError(  # The error itself names only a line of LiteRT's source.
            f"LiteRT cannot use this machine's {accelerator.upper()}, and its log says why. Check "
            "the driver, or leave the accelerator out"
        ) from error
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    shape = compiled.get_output_tensor_details("encode")["features"]["shape"]

    def encode(pixels: np.ndarray) -> dict[str, np.ndarray]:
        inputs[0].write(np.ascontiguousarray(pixels))
        compiled.run_by_index(0, inputs, outputs)
        return {"features": np.array(outputs[0].read(math.prod(shape), np.float32)).reshape(shape)}

    return encode


def _litert_interpreter(**options: Any) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(**options)


def _read_tokens(files: Any, metadata: dict[str, Any]) -> list[bytes]:
    """What each id adds to a caption."""
    if metadata["format_version"] >= 4:
        return list(map(base64.b64decode, (files / "tokens.txt").read_bytes().splitlines()))
    words = (files / "vocabulary.txt").read_bytes().splitlines()
    tokens = [b" " + word for word in words]
    for index in metadata["no_space_before"]:
        tokens[index] = words[index].removeprefix(b"##")
    for index in metadata["special_ids"].values():
        tokens[index] = b""
    return tokens


def _read_models(folder: Path, metadata: dict[str, Any]) -> dict[str, bytes]:
    """Each signature's model. Those in one file share one object."""
    if folder.is_file():
        return dict.fromkeys(metadata["signatures"], folder.read_bytes())
    signatures, parts = metadata["signatures"], metadata.get("parts", {})
    files = {name: signatures[name].get("file") or metadata["model"] for name in signatures}
    contents = {
        file: b"".join([(folder / part).read_bytes() for part in parts.get(file, [file])])
        for file in set(files.values())
    }
    return {name: contents[file] for name, file in files.items()}


def _opened(plain: str | bytes | Image.Image) -> Image.Image:
    if isinstance(plain, Image.Image):
        return plain
    return Image.open(io.BytesIO(plain) if isinstance(plain, bytes) else plain)


def _run(runner: Callable[..., Any], **inputs: np.ndarray) -> dict[str, np.ndarray]:
    """Runs a signature on one photo, without the batch axis."""
    batch = {name: value[None].astype(np.float32) for name, value in inputs.items()}
    return {name: value[0] for name, value in runner(**batch).items()}


def _outcome(photo: Any, future: Future[Caption]) -> tuple[Any, Caption | Exception]:
    try:
        return photo, future.result()
    except _BAD_PHOTO as error:
        return photo, error


@contextmanager
def _decoding() -> Iterator[None]:
    """Pillow's decoders raise many kinds of error for a damaged file. Callers catch only two."""
    try:
        yield
    except (*_BAD_PHOTO, MemoryError):
        raise
    except Exception as error:
        raise CaptionError(str(error)) from error


def _delegate(library: Any) -> Any:
    if not isinstance(library, str | os.PathLike):
        return library
    from ai_edge_litert.interpreter import load_delegate

    try:
        return load_delegate(os.fspath(library))
    except (OSError, ValueError, AttributeError) as error:
        raise CaptionError(f"{library} is not a delegate that can be loaded: {error}") from error


def main() -> int:
    parser = argparse.ArgumentParser(description="Prints path<TAB>caption for each photo.")
    parser.add_argument("photos", nargs="+", metavar="PHOTO")
    parser.add_argument("--threads", type=int, metavar="N", help="default: all the cores")
    parser.add_argument("--accelerator", choices=ACCELERATORS, default="cpu", help="of the encoder")
    parser.add_argument("--delegate", metavar="LIBRARY", help="a delegate for the encoder")
    arguments = parser.parse_args()
    folder, delegates = Path(__file__).resolve().parent, filter(None, [arguments.delegate])
    try:
        captioner = Captioner(folder, arguments.threads, None, [*delegates], arguments.accelerator)
    except ImportError as error:
        sys.exit(f"error: {error}. Run: pip install --upgrade ai-edge-litert")
    except CaptionError as error:
        sys.exit(f"error: {error}.")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}. Keep the exported files together in one folder.")
    failed = False
    try:
        for path, outcome in captioner.outcomes(arguments.photos):
            if isinstance(outcome, Exception):
                print(f"error: {path} cannot be read as a photo: {outcome}", file=sys.stderr)
                failed = True
            else:  # A caption of several lines is put on one.
                print(f"{path}\t{' '.join(outcome.text.split())}", flush=True)
    except RuntimeError as error:
        sys.exit(f"error: {error}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
