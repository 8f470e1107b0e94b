"""`find`: a library's photos, ranked by their likeness to a text or to a photo."""

from __future__ import annotations

import functools
import itertools
import logging
import os
import re
import sys
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_caption.decoding.settings import check_whole_number
from keras_caption.encoders.registry import ENCODERS
from keras_caption.errors import CaptionError
from keras_caption.images.folders import Found, find_photos
from keras_caption.images.photos import PhotoError, open_photo
from keras_caption.library.conversions import (
    EncoderIdentity,
    ModelFile,
    QuantisedEncoder,
    QuantisedTextTower,
    require_litert,
)
from keras_caption.library.pipeline import decoded, processed
from keras_caption.library.summaries import forget_deleted
from keras_caption.presets import model_path
from keras_caption.storage.files import PathLike
from keras_caption.storage.model_file import read_config
from keras_caption.storage.outputs import Output, check_outputs

logger = logging.getLogger(__name__)

USUAL_TOP = 20

_MOST_ON_A_PAGE = 1000
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029]")


class Match(NamedTuple):
    image: Path
    score: float  # the cosine of the query and the photo's summary


class Ranking(NamedTuple):
    matches: list[Match]
    problems: dict[Path, str]  # why a photo was not compared


def find(
    text: str | None = None,
    paths: PathLike | Iterable[PathLike] = (),
    *,
    like: PathLike | None = None,
    top: int = USUAL_TOP,
    skip: str | Iterable[str] = (),
    report: PathLike | None = None,
    overwrite: bool = False,
) -> list[Match]:
    """The photos that fit best, as (`image`, `score`), best first.

    A photo that cannot be read is logged and left out.

    Args:
        text: What the photo shows, in English.
        paths: A photo or a folder of photos, or several.
        like: A photo's path, in place of `text`.
        top: How many to give at most.
        skip: Globs of the files to leave out.
        report: An HTML page that shows the photos.
        overwrite: Allows `report` to replace a file of another kind.
    """
    return rank(text, paths, like, top, skip, report, overwrite).matches


def rank(
    text: str | None,
    paths: PathLike | Iterable[PathLike],
    like: PathLike | None,
    top: int,
    skip: str | Iterable[str],
    report: PathLike | None,
    overwrite: bool,
) -> Ranking:
    """`find`, with the problems that it met."""
    text = _checked_text(text, like)
    check_whole_number("top", top, 1, 2**63)
    require_litert("find")
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    found = _library(paths, skip)
    if report:
        from keras_caption.library.matches import is_matches_page

        page = Output(report, "--report", is_matches_page)
        check_outputs([page], inputs=[like, *found.files], overwrite=overwrite)
    encoder = default_encoder()
    files, likeness = [], [np.zeros(0, np.float32)]
    with ThreadPoolExecutor(1) as pool:
        query = _query(text, like, encoder, pool)
        for batch, values in summaries(found, encoder):
            files += batch
            likeness.append(cosines(values, query()))
    forget_deleted(paths, found.files)
    scores = np.concatenate(likeness)
    matches = [Match(Path(files[i]), float(scores[i])) for i in _best(scores, files, top)]
    if report:
        _write_report(report, text, like, matches, len(files))
    if line := found.passed_over_line():
        logger.info(line)
    return Ranking(matches, found.problems)


def printable(name: str) -> str:
    """Spells out tabs, line breaks and a terminal's codes, which a file's name may hold."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], name)


def default_encoder() -> QuantisedEncoder:
    """That of the default preset, whose summaries and conversion `caption` shares."""
    model = ModelFile(model_path(None))
    config = read_config(model.path)
    name, fingerprint = config["arguments"]["encoder"], config["encoder_fingerprint"]
    identity = EncoderIdentity(name, fingerprint, ENCODERS[name].image_size, grid_size=0)
    return QuantisedEncoder(model, identity)


def text_embedder() -> Callable[[str], np.ndarray]:
    """From a text to the vector that the default encoder's summaries are compared with."""
    require_litert("A search by text")
    return QuantisedTextTower()


def summaries(
    found: Found, encoder: QuantisedEncoder
) -> Generator[tuple[list[str], np.ndarray], None, None]:
    """Batches of photos and their summaries. A photo that has none goes to `found.problems`."""
    unknown = set(found.files)
    for files, values in encoder.once.store.unchanged(found.files):
        yield files, values
        unknown.difference_update(files)
    if not unknown:
        return
    from tqdm import tqdm  # A library that is known has no time to load it.

    photos, once = list(map(Path, sorted(unknown))), encoder.once
    pace = encoder.start(photos)
    with closing(processed(once.read, once.features, photos, pace)) as outcomes:
        for photo, features in tqdm(
            outcomes, "Encoding new photos", len(photos), False, unit="photo", disable=None
        ):
            if isinstance(features, PhotoError):
                found.problems[photo] = str(features)
                with tqdm.external_write_mode(sys.stderr):
                    logger.error("error: %s", printable(str(features)))
            else:
                yield [str(photo)], features


def _checked_text(text: str | None, like: PathLike | None) -> str:
    if (text is None) == (like is None):
        raise CaptionError("Give either a text to look for or a photo to be like, and not both.")
    if text is None:
        return ""
    if not isinstance(text, str) or not any(map(str.isalnum, text)):
        raise CaptionError(f'{text!r} has no words. Say what to look for, such as "a red car".')
    return text.encode(errors="replace").decode()


def _library(paths: list[PathLike], skip: str | Iterable[str]) -> Found:
    for path in itertools.filterfalse(os.path.exists, paths):
        advice = "A text comes before the paths, in quotes, and not together with --like."
        raise CaptionError(f"{path} does not exist. Check the path. {advice}")
    found = find_photos(paths, skip)
    if len(paths) > 1:  # They may overlap.
        real = functools.cache(os.path.realpath)
        places = ((real(folder), name) for folder, name in map(os.path.split, found.files))
        found.files = list(dict(zip(places, found.files, strict=True)).values())
    if not found.files:
        forget_deleted(paths)
        reasons = " ".join([*found.problems.values(), found.passed_over_line()]).strip()
        raise CaptionError(reasons or "No photos were given. Name a folder.")
    for problem in found.problems.values():
        logger.error("error: %s", printable(problem))
    return found


def _query(
    text: str, like: PathLike | None, encoder: QuantisedEncoder, pool: Executor
) -> Callable[[], np.ndarray]:
    """Gives the vector to compare with. A text is embedded while the files' dates are read."""
    if like is None:
        return pool.submit(text_embedder(), text).result
    summary = encoder.once.features([encoder.once.read(Path(like))])[0, 0]
    return lambda: summary


def cosines(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows) * (vector @ vector))
    return (np.einsum("ij,j->i", rows, vector) / lengths).clip(-1, 1)


def _best(scores: np.ndarray, files: list[str], top: int) -> list[int]:
    """Copies of a photo come in the order of their paths, whichever was known first."""
    if not files:
        return []
    lowest = np.sort(scores)[-min(top, len(files))]
    places = np.flatnonzero(scores >= lowest).tolist()
    return sorted(places, key=lambda i: (-scores[i], files[i]))[:top]


def _write_report(
    path: PathLike, text: str, like: PathLike | None, matches: list[Match], compared: int
) -> None:
    from keras_caption.library.matches import THUMBNAIL_SIDE, Card, write_matches_page
    from keras_caption.library.names import PhotoNames

    names, scores = PhotoNames(Path(path).parent), dict(matches[:_MOST_ON_A_PAGE])

    def card(photo: Path) -> Card:
        return Card.of(open_photo(photo, THUMBNAIL_SIDE), names.name(photo), scores.get(photo))

    query = text if like is None else card(Path(like))
    write_matches_page(path, query, list(decoded(card, scores)), compared)
