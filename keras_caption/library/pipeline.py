"""Photos to captions in order, with decoding and captioning spread over the cores."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from keras_caption.backend import usable_cores
from keras_caption.images.photos import PhotoError
from keras_caption.text.caption import Caption

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

Outcome = tuple[Path, list[Caption] | PhotoError]

_MOST_DECODERS = 8  # Each may hold a photo at full size.


class Pace(NamedTuple):
    """A provider captions `batch_size` photos in a call, and takes `workers` calls at once."""

    batch_size: int = 1
    workers: int = 1


class Provider(Protocol):
    """Whatever captions photos. Making one is cheap, as a finished library needs no model."""

    @property
    def model_files(self) -> Sequence[Path]: ...

    @property
    def identity(self) -> str:
        """Tells its model from others, which may be sure of a photo where this one was not."""

    def start(self, photos: Sequence[Path]) -> Pace:
        """Loads what it needs."""

    def read(self, photo: Path) -> Any:
        """What `caption` takes, or a `PhotoError`. Many threads call it at once."""

    def caption(self, photos: list[Any], /) -> list[list[Caption]]:
        """Each photo's captions, best first."""


def captioned(provider: Provider, photos: Sequence[Path]) -> Generator[Outcome, None, None]:
    """Each photo with its captions, or with the reason that it has none."""
    if photos:
        pace = provider.start(photos)
        yield from processed(provider.read, provider.caption, photos, pace)


def processed(
    read: Callable[[Path], _Item],
    work: Callable[[list[_Item]], Iterable[_Result]],
    photos: Iterable[Path],
    pace: Pace,
) -> Generator[tuple[Path, _Result | PhotoError], None, None]:
    """Each photo in order with its result, or with the error from `read` or `work`."""
    batch_size, workers = pace

    def read_one(photo: Path) -> tuple[Path, Any]:
        try:
            return photo, read(photo)
        except PhotoError as error:
            return photo, error

    def work_on(batch: list[tuple[Path, Any]]) -> list[tuple[Path, _Result | PhotoError]]:
        readable = [item for _, item in batch if not isinstance(item, PhotoError)]
        try:
            results = iter(work(readable) if readable else ())
        except PhotoError as error:  # A server may refuse a photo that we can read.
            return [(photo, error) for photo, _ in batch]
        return [(p, item if isinstance(item, PhotoError) else next(results)) for p, item in batch]

    with closing(decoded(read_one, photos, ahead=2 * batch_size * workers)) as read_photos:
        batches = iter(lambda: list(itertools.islice(read_photos, batch_size)), [])
        if workers == 1:  # In this thread, so that Ctrl-C does not wait for a slow call.
            yield from itertools.chain.from_iterable(map(work_on, batches))
        else:
            with closing(_in_threads(work_on, batches, workers, ahead=2 * workers)) as outcomes:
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
