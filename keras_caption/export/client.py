"""Asking TensorFlow Serving for captions over REST. Loads no TensorFlow."""

from __future__ import annotations

import base64
import io
import itertools
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, overload

import requests

from keras_caption.captions import Caption
from keras_caption.data.images import Photo, PhotoError, is_one_photo, open_photo
from keras_caption.decoding.settings import MAX_BEAM_WIDTH, check_whole_number
from keras_caption.errors import CaptionError
from keras_caption.export.busy import BUSY_ANSWERS, ask_patiently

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


class ServingClient:
    """Captions photos with an exported model that TensorFlow Serving runs.

    A busy server is asked again, after waits that double.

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
        response = ask_patiently(lambda: self._send(request))
        if response.status_code in BUSY_ANSWERS:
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
        busy = BUSY_ANSWERS[response.status_code]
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
        elif not (status == 400 and _ABOUT_THE_IMAGE.search(reason)):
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


def _beam(row: dict[str, Any]) -> list[Caption]:
    confidences = map(float, row["confidence"]) if "confidence" in row else itertools.repeat(None)
    return list(map(Caption, row["captions"], map(float, row["scores"]), confidences))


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
