"""Asking TensorFlow Serving for captions over REST. Loads no TensorFlow."""

from __future__ import annotations

import base64
import io
import itertools
import logging
import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, overload

import requests
import tenacity

from keras_caption.decoding.settings import MAX_BEAM_WIDTH, check_whole_number
from keras_caption.errors import CaptionError
from keras_caption.images.photos import Photo, PhotoError, is_one_photo, open_photo
from keras_caption.text.caption import Caption

_PHOTOS_AT_ONCE = 8
_LONGEST_REASON = 1000
_MODEL_URL = re.compile(
    r"(?P<scheme>https?://)?"
    r"(?P<model>[^/\s]+(?:/[^/\s]+)*?/v1/models/[^/:\s]+(?:/(?:versions/\d+|labels/[^/:\s]+))?)"
    r"/?(?::predict)?/?"
)
_SENT_AS_IT_IS = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP", re.DOTALL)
# The export's own refusals, and those of TensorFlow's decoders.
_ABOUT_THE_IMAGE = re.compile(r"the image|image file|\b(?:jpeg|png|webp)\b", re.IGNORECASE)
_ASSERTION = re.compile(r"assertion failed: \[((?:[^]]|] \[(?!\[))*)]")
_BUSY_FAILURES_IN_A_ROW = 3
_REMEDIES = {
    400: "Check that `keras-caption export` wrote the model, and that max_batch_size is 8 or more",
    404: "Check the model's name and version, and that the server has finished loading it",
    502: "Check that the server behind this proxy is running",
}
_MORE_CAPACITY = "Send less at once, or give the server more cores"
_LONGEST_WAIT = 30.0
# Partly random, so that clients which were refused together do not return together.
_BACKOFF = tenacity.wait_exponential(0.5) + tenacity.wait_random(0, 0.5)

logger = logging.getLogger(__name__)


class _Busy(NamedTuple):
    cause: str
    remedy: str
    retries: int


_BUSY_ANSWERS = {
    429: _Busy("has too many requests, and this one expired in its queue", _MORE_CAPACITY, 5),
    503: _Busy(
        "is busy or unavailable, as when its queue is full",
        f"{_MORE_CAPACITY} or a higher max_enqueued_batches",
        5,
    ),
    504: _Busy(
        "gave up at its own time limit, which is 30 seconds by default",
        "Raise the server's --rest_api_timeout_in_ms, and the client's timeout with it",
        2,  # as each try has taken that long
    ),
}


class ServingClient:
    """Captions photos with an exported model that TensorFlow Serving runs.

    A busy server is asked again, after waits that double. Threads can share a client.

    Args:
        url: Such as `http://localhost:8501/v1/models/captioner`, optionally with `/versions/N`.
        timeout: Seconds to wait for the connection, and for the answer to each request.
    """

    def __init__(self, url: str, timeout: float = 60.0):
        parts = _MODEL_URL.fullmatch(url.strip())
        if parts is None:
            raise CaptionError(
                f"{url!r} is not a model's URL. Write it as http://HOST:8501/v1/models/NAME."
            )
        if not 0 < timeout < math.inf:
            raise CaptionError(f"timeout must be a number of seconds above 0, but is {timeout}.")
        self.url = f"{parts['scheme'] or 'http://'}{parts['model']}:predict"
        self.timeout = timeout
        self._busy_failures = 0

    @overload
    def caption(self, photos: Photo) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def caption(self, photos: Iterable[Photo]) -> list[str]: ...

    def caption(self, photos: Any) -> str | list[str]:
        """The best caption of a photo, or of each of several."""
        best = [captions[0].text for captions in self.search(photos)]
        return best[0] if is_one_photo(photos) else best

    def search(self, photos: Any, num_captions: int | None = None) -> list[list[Caption]]:
        """For each photo, (`text`, `score`) pairs, best first: the whole beam by default."""
        if num_captions is not None:
            check_whole_number("num_captions", num_captions, 1, MAX_BEAM_WIDTH)
        remaining, found = iter([photos] if is_one_photo(photos) else photos), []
        while batch := list(itertools.islice(remaining, _PHOTOS_AT_ONCE)):
            for beam in self._beams(self._post(batch), len(batch)):
                if len(beam) < (num_captions or 0):
                    raise CaptionError(
                        f"The server's model was exported with a beam width of {len(beam)}. Ask "
                        f"for fewer captions, or export it with --beam-width {num_captions}."
                    )
                found.append([caption for caption in beam if caption.text][:num_captions])
        if not all(found):
            raise CaptionError(f"{self.url} found no caption. Export the model again.")
        return found

    def _post(self, photos: list[Photo]) -> requests.Response:
        images = [{"b64": base64.b64encode(_encoded(photo)).decode()} for photo in photos]
        request = {"signature_name": "beam_search", "instances": images}
        response = _patiently(self._send, request)
        if _blames_an_image(response):  # The server may have batched it with another caller's.
            response = _patiently(self._send, request)
        if response.status_code in _BUSY_ANSWERS:
            raise self._still_busy(response, photos)
        self._busy_failures = 0
        if not response.ok:
            raise self._refusal(response, photos)
        return response

    def _send(self, request: dict[str, Any]) -> requests.Response:
        try:
            return requests.post(self.url, json=request, timeout=self.timeout)
        except requests.Timeout:
            raise CaptionError(
                f"{self.url} did not answer in {self.timeout:g} seconds. Raise the timeout."
            ) from None
        except requests.RequestException as error:
            raise CaptionError(
                f"Cannot reach {self.url} ({type(error).__name__}). Check that the server is "
                "running, and that this is its REST port, usually 8501."
            ) from error

    def _still_busy(self, response: requests.Response, photos: list[Photo]) -> CaptionError:
        """Costs only these photos, until it is clear that the server does not recover."""
        busy = _BUSY_ANSWERS[response.status_code]
        message = (
            f"{self.url} {busy.cause}. It answered {response.status_code} "
            f"({_reason(response).rstrip('.')}), also when asked again. {busy.remedy}."
        )
        self._busy_failures += 1
        if self._busy_failures >= _BUSY_FAILURES_IN_A_ROW:
            return CaptionError(message)
        return _photo_error(photos, f"got no caption: {message}")

    def _refusal(self, response: requests.Response, photos: list[Photo]) -> CaptionError:
        status, reason = response.status_code, _reason(response)
        if status == 413:
            reason = "the request is too large. Send a smaller photo."
        elif not _blames_an_image(response):
            remedy = _REMEDIES.get(status, "Look in the log of the server, or of its proxy")
            return CaptionError(f"{self.url} answered {status}: {reason.rstrip('.')}. {remedy}.")
        if asserted := _ASSERTION.search(reason):
            reason = asserted[1].replace("] [", " ")
        return _photo_error(photos, f"was refused by the server: {reason}")

    def _beams(self, response: requests.Response, count: int) -> list[list[Caption]]:
        try:
            beams = list(map(_beam, response.json()["predictions"]))
        except (ValueError, KeyError, TypeError):
            beams = []
        if len(beams) != count:
            raise CaptionError(
                f"{self.url} did not answer with captions. Check that it is TensorFlow Serving, "
                "with a model from `keras-caption export`."
            )
        return beams


def _patiently(send: Callable[[Any], requests.Response], request: Any) -> requests.Response:
    """The first answer that is not a busy one, or the last if all of them are."""

    def answer(state: Any) -> requests.Response:
        return state.outcome.result()

    def busy(state: Any) -> _Busy:
        return _BUSY_ANSWERS[answer(state).status_code]

    def wait(state: Any) -> float:
        asked = answer(state).headers.get("Retry-After", "")  # A proxy may send it.
        return min(max(_BACKOFF(state), float(asked) if asked.isdecimal() else 0), _LONGEST_WAIT)

    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda response: response.status_code in _BUSY_ANSWERS),
        stop=lambda state: state.attempt_number > busy(state).retries,
        wait=wait,
        before_sleep=lambda state: logger.warning(
            "The server %s. Trying again in %.1f seconds.", busy(state).cause, state.upcoming_sleep
        ),
        retry_error_callback=answer,
    )(send, request)


def _beam(row: dict[str, Any]) -> list[Caption]:
    confidences = map(float, row["confidence"]) if "confidence" in row else itertools.repeat(None)
    keywords = tuple(filter(None, row["keywords"])) if "keywords" in row else None
    scores = map(float, row["scores"])
    return list(map(Caption, row["captions"], scores, confidences, itertools.repeat(keywords)))


def _blames_an_image(response: requests.Response) -> bool:
    return response.status_code == 400 and bool(_ABOUT_THE_IMAGE.search(_reason(response)))


def _reason(response: requests.Response) -> str:
    try:
        return " ".join(str(response.json()["error"]).split())[:_LONGEST_REASON]
    except (ValueError, KeyError, TypeError):
        return response.reason


def _photo_error(photos: list[Photo], problem: str) -> PhotoError:
    names = (os.fspath(p) if isinstance(p, str | os.PathLike) else "An image" for p in photos)
    error = PhotoError(f"{' or '.join(dict.fromkeys(names))} {problem}")
    error.problem = problem
    return error


def _encoded(photo: Photo) -> bytes:
    """The photo's own file if the graph reads every kind of its format, or else a PNG.

    It is decoded here first, because one bad photo would fail the server's whole batch.
    """
    image = open_photo(photo)
    contents = Path(photo).read_bytes() if isinstance(photo, str | os.PathLike) else photo
    if isinstance(contents, bytes) and _SENT_AS_IT_IS.match(contents):
        return contents
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return png.getvalue()
