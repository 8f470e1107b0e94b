"""One run: the photos that still need the model go through a provider to their destinations."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from keras_caption.errors import CaptionError
from keras_caption.library.pipeline import Outcome, Provider, captioned
from keras_caption.library.run_options import LibraryOptions
from keras_caption.storage.outputs import Output, check_outputs
from keras_caption.text.caption import Caption

logger = logging.getLogger(__name__)

_FAST_GAIN = (2.4, 4.7)  # measured without instructions for 8-bit products, and with them
_PHOTOS_TIMED = 24
_LONG_RUN_SECONDS = 180
# A quicker run has a GPU, or knows its photos' summaries, and `--fast` would gain it little.
_SLOW_PHOTO_SECONDS = 0.1


@dataclass
class Summary:
    captioned: int = 0  # by the model, in this run
    unsure: int = 0  # of those, left empty
    kept: int = 0  # had a caption already
    keywords_added: int = 0  # of those
    sidecars_written: int = 0
    problems: dict[Path, str] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set)

    def add_problem(self, path: Path, problem: CaptionError) -> None:
        """A folder's problem is that of each of its photos, and is said once."""
        self.problems[path] = message = str(problem)
        if message not in self._said:
            self._said.add(message)
            _say(logging.ERROR, f"error: {message}")


def caption_photos(
    photos: Sequence[Path],
    provider: Provider,
    options: LibraryOptions,
    on_captions: Callable[[Path, list[Caption]], None],
    other_outputs: Sequence[Output] = (),
    suggest_fast: bool = False,
) -> Summary:
    """A problem with one photo is logged, and costs no other its caption."""
    summary, inputs = Summary(), [*provider.model_files, *photos]
    with ExitStack() as stack:
        destinations = None
        if options.writes_files:  # Imported only then, which keeps `--fast` quick on one photo.
            from keras_caption.library.destinations import Destinations

            destinations = Destinations(
                options, provider.identity, inputs, other_outputs, summary.add_problem
            )
            photos, summary.kept = stack.enter_context(destinations).plan(photos)
        else:
            check_outputs(other_outputs, inputs=inputs, overwrite=options.overwrite)
        outcomes = stack.enter_context(closing(captioned(provider, photos)))
        timed = _suggesting_fast(outcomes, len(photos)) if suggest_fast else outcomes
        hidden = None if destinations and photos else True  # None shows it on a terminal.
        for photo, found in tqdm(
            timed, "Captioning", len(photos), False, unit="photo", disable=hidden
        ):
            if isinstance(found, CaptionError):
                summary.add_problem(photo, found)
                continue
            made, *others = map(options.worded, found)
            stands = destinations.add(photo, made) if destinations else made
            if stands is None:
                continue
            if stands is made:
                summary.captioned += 1
                summary.unsure += options.is_unsure(made.confidence)
            else:
                summary.kept += 1
                summary.keywords_added += options.keywords
            on_captions(photo, [stands, *others])
        if destinations:
            destinations.finish()
            summary.sidecars_written = len(destinations.places.sidecars_written)
    return summary


def _suggesting_fast(outcomes: Iterable[Outcome], count: int) -> Iterator[Outcome]:
    """Times the photos after the first, which waits for the model to load."""
    start = 0.0
    for done, outcome in enumerate(outcomes):
        if done == 0:
            start = time.monotonic()
        elif done == _PHOTOS_TIMED:
            pace = (time.monotonic() - start) / done
            if pace > _SLOW_PHOTO_SECONDS and (left := pace * (count - done)) > _LONG_RUN_SECONDS:
                least, most = (round(left * (1 - 1 / gain) / 60) for gain in _FAST_GAIN)
                _say(
                    logging.WARNING,
                    f"This will take about {round(left / 60)} more minutes. --fast would save "
                    f"{least} to {most} of them, depending on the processor.",
                )
        yield outcome


def _say(level: int, message: str) -> None:
    with tqdm.external_write_mode(sys.stderr):
        logger.log(level, "%s", message)
