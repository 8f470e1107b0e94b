"""Photos to captions in order, with decoding and captioning spread over the cores."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from keras_caption.captions import Caption
from keras_caption.data.images import PhotoError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

Outcome = tuple[Path, list[Caption] | PhotoError]

_MOST_DECODERS = 8  # Each may hold a photo at full size.


class Pace(NamedTuple):
    """A provider captions `batch_size` photos in a call, and takes `workers` calls at once."""

    batch_size: int = 1
    workers: int = 1


class Provider(Protocol):
    """Whatever captions pixels. Making one is cheap, as a finished library needs no model."""

    @property
    def model_files(self) -> Sequence[Path]: ...

    def start(self, photo_count: int) -> Pace:
        """Loads what it needs."""

    def read(self, photo: Path) -> Any:
        """The pixels that `caption` takes, or a `PhotoError`. Many threads call it at once."""

    def caption(self, pixels: list[Any]) -> list[list[Caption]]:
        """Each photo's captions, best first."""


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def captioned(provider: Provider, photos: Sequence[Path]) -> Generator[Outcome, None, None]:
    """Each photo with its captions, or with the reason that it has none."""
    if not photos:
        return
    batch_size, workers = provider.start(len(photos))

    def read(photo: Path) -> tuple[Path, Any]:
        try:
            return photo, provider.read(photo)
        except PhotoError as error:
            return photo, error

    def caption(batch: list[tuple[Path, Any]]) -> list[Outcome]:
        readable = [pixels for _, pixels in batch if not isinstance(pixels, PhotoError)]
        try:
            found = iter(provider.caption(readable) if readable else ())
        except PhotoError as error:  # A server may refuse a photo that we can read.
            return [(photo, error) for photo, _ in batch]
        return [
            (p, pixels if isinstance(pixels, PhotoError) else next(found)) for p, pixels in batch
        ]

    with closing(decoded(read, photos, ahead=2 * batch_size * workers)) as read_photos:
        batches = iter(lambda: list(itertools.islice(read_photos, batch_size)), [])
        if workers == 1:  # In this thread, so that Ctrl-C does not wait for a slow call.
            yield from itertools.chain.from_iterable(map(caption, batches))
        else:
            with closing(_in_threads(caption, batches, workers, ahead=2 * workers)) as outcomes:
                yield from itertools.chain.from_iterable(outcomes)


def decoded(
    decode: Callable[[Path], _Result], photos: Iterable[Path], ahead: int = 16
) -> Generator[_Result, None, None]:
    """`map` over several cores. Pillow lets other threads run while it decodes."""
    return _in_threads(decode, photos, min(usable_cores(), _MOST_DECODERS), ahead)


def _in_threads(
    work: Callable[[_Item], _Result], items: Iterable[_Item], workers: int, ahead: int
) -> Generator[_Result, None, None]:
    """Unlike `Executor.map`, starts only `ahead` items early, which keeps memory level."""
    pool = ThreadPoolExecutor(workers)
    started: deque[Future[_Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > ahead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
