"""Downloads through the Hugging Face client's session, whichever host they come from.

So all of them trust the same certificates and proxies, and wait out a busy or absent server.
The client itself fetches only whole files, and starts a broken download again from nothing.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlsplit

_ATTEMPTS = 5  # in a row, of connections that are made but bring nothing
_PAUSE_SECONDS = 1
_TIMEOUT_SECONDS = 60


class DownloadError(Exception):
    """Its text is the cause in one line, for a message that also names the host and a remedy."""


class NoRangesError(DownloadError):
    """The server answers a request for a part of a file with all of it."""


def download(url: str) -> bytes:
    """A whole file that fits in memory."""
    for _ in range(_ATTEMPTS):
        with suppress(NoRangesError):  # Such a server cannot carry on, so it starts again.
            return b"".join(chunks(url))
    raise DownloadError("the connection keeps breaking")


def chunks(
    url: str, start: int = 0, stop: int | None = None, headers: Mapping[str, str] | None = None
) -> Iterator[bytes]:
    """A file's bytes from `start` to `stop`. A broken connection carries on where it stopped."""
    failures = 0
    while start != stop:
        try:
            for chunk in _request(url, start, stop, headers or {}):
                start, failures = start + len(chunk), 0
                yield chunk
        except ConnectionAbortedError as error:
            if (failures := failures + 1) == _ATTEMPTS:
                raise DownloadError(cause_of(error)) from error
            time.sleep(_PAUSE_SECONDS * (failures - 1))
        else:
            if stop not in (None, start):
                raise DownloadError("it sent another part of the file than was asked for")
            return


def host_of(url: str) -> str:
    """Without the password that a mirror's address may hold."""
    return urlsplit(url).netloc.rpartition("@")[2]


def first_error(error: BaseException) -> BaseException:
    """Libraries wrap every failure in a general one. The first of the chain says what happened."""
    while inner := error.__cause__ or (not error.__suppress_context__ and error.__context__):
        error = inner
    return error


def cause_of(error: BaseException) -> str:
    error = first_error(error)
    if (response := getattr(error, "response", None)) is not None:
        return f"{response.status_code} {response.reason_phrase}"  # Its own text holds the address.
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return f"{cause}; if your network has a certificate of its own, name it in SSL_CERT_FILE"
    return cause


def _request(url: str, start: int, stop: int | None, headers: Mapping[str, str]) -> Iterator[bytes]:
    """Raises `ConnectionAbortedError` if the answer broke off, which the client does not retry."""
    from huggingface_hub.utils import http_stream_backoff  # Slow to import, and seldom needed.

    span = {"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if start or stop else {}
    headers, answered = {**headers, **span, "Accept-Encoding": "identity"}, False
    try:
        with http_stream_backoff("GET", url, headers=headers, timeout=_TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            if not span or response.status_code == HTTPStatus.PARTIAL_CONTENT:
                answered = True
                yield from response.iter_bytes()
                return
    except Exception as error:  # The client raises the errors of whichever HTTP library it uses.
        raise (ConnectionAbortedError if answered else DownloadError)(cause_of(error)) from error
    raise NoRangesError
