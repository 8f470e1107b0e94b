"""One run: the photos that still need a caption go through a provider to their destinations."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from keras_caption.captions import Caption
from keras_caption.errors import CaptionError
from keras_caption.outputs import Output
from keras_caption.workflows.library.destinations import Destinations, Files
from keras_caption.workflows.library.pipeline import Provider, captioned
from keras_caption.workflows.library.wording import Wording

logger = logging.getLogger(__name__)


@dataclass
class Summary:
    captioned: int = 0  # by the model, in this run
    unsure: int = 0  # of those, left empty
    kept: int = 0  # had a caption already
    sidecars_written: int = 0
    sidecars_kept: int = 0
    problems: dict[Path, str] = field(default_factory=dict)

    def add_problem(self, path: Path, problem: CaptionError | str) -> None:
        self.problems[path] = str(problem)
        with tqdm.external_write_mode(sys.stderr):
            logger.error("error: %s", problem)


def caption_photos(
    photos: Sequence[Path],
    provider: Provider,
    files: Files,
    wording: Wording,
    on_captions: Callable[[Path, list[Caption]], None],
    other_outputs: Sequence[Output] = (),
) -> Summary:
    """A problem with one photo is logged, and costs no other its caption."""
    summary = Summary()
    with Destinations(files, summary.add_problem) as destinations:
        pending, summary.kept = destinations.plan(photos, provider.model_files, other_outputs)
        hidden = None if files.wanted and pending else True  # None shows it on a terminal.
        with closing(captioned(provider, pending)) as outcomes:
            for photo, found in tqdm(
                outcomes, "Captioning", len(pending), False, unit="photo", disable=hidden
            ):
                if isinstance(found, CaptionError):
                    summary.add_problem(photo, found)
                    continue
                summary.unsure += wording.is_unsure(found[0])
                summary.captioned += 1
                captions = list(map(wording.worded, found))
                destinations.add(photo, captions[0])
                on_captions(photo, captions)
        destinations.finish()
    summary.sidecars_written = destinations.sidecars_written
    summary.sidecars_kept = destinations.sidecars_kept
    return summary
