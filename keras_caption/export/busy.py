"""The answers of a busy TensorFlow Serving, and asking it again."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable
from typing import NamedTuple

import requests

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0
_MORE_CAPACITY = "Send less at once, or give the server more cores"

logger = logging.getLogger(__name__)


class Busy(NamedTuple):
    cause: str
    remedy: str
    retries: int


BUSY_ANSWERS = {
    429: Busy("has too many requests, and this one expired in its queue", _MORE_CAPACITY, 5),
    503: Busy(
        "is busy or unavailable, as when its queue is full",
        f"{_MORE_CAPACITY} or a higher max_enqueued_batches",
        5,
    ),
    504: Busy(
        "gave up at its own time limit, which is 30 seconds by default",
        "Raise the server's --rest_api_timeout_in_ms, and the client's timeout with it",
        2,  # as each try has taken that long
    ),
}


def ask_patiently(ask: Callable[[], requests.Response]) -> requests.Response:
    """The first answer that is not a busy one, or the last if all of them are."""
    response, retries = ask(), 0
    while (busy := BUSY_ANSWERS.get(response.status_code)) and retries < busy.retries:
        wait = _wait_seconds(response, retries)
        logger.warning("The server %s. Trying again in %.1f seconds.", busy.cause, wait)
        time.sleep(wait)
        response, retries = ask(), retries + 1
    return response


def _wait_seconds(response: requests.Response, retries: int) -> float:
    """Partly random, so that clients which were refused together do not return together."""
    asked = response.headers.get("Retry-After", "")  # A proxy may send it.
    doubled = _FIRST_WAIT * 2**retries * random.uniform(1, 1.5)
    return min(max(doubled, float(asked) if asked.isdecimal() else 0), _LONGEST_WAIT)
