"""Keeping TensorFlow's start-up noise off the terminal."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress

_STANDARD_ERROR = 2
_NOISY_LOGGERS = ("absl", "tensorflow", "huggingface_hub", "matplotlib")


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Shows our messages, and hides the libraries' unless `KERAS_CAPTION_DEBUG` is set."""
    with ExitStack() as stack:
        if not os.environ.get("KERAS_CAPTION_DEBUG"):
            if sys.stderr is sys.__stderr__:
                stack.enter_context(_native_output_dropped())
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            for name in _NOISY_LOGGERS:
                logger = logging.getLogger(name)
                logger.addFilter(_drop)
                stack.callback(logger.removeFilter, _drop)
        ours, handler = logging.getLogger("keras_caption"), logging.StreamHandler()
        ours.addHandler(handler)
        stack.callback(ours.removeHandler, handler)
        stack.callback(ours.setLevel, ours.level)
        ours.setLevel(logging.INFO)
        # absl gives the root logger a handler, which would print each message again.
        stack.callback(setattr, ours, "propagate", ours.propagate)
        ours.propagate = False
        yield


def _drop(record: logging.LogRecord) -> bool:
    return False


@contextmanager
def _native_output_dropped() -> Iterator[None]:
    """TensorFlow's C++ writes to the descriptor whatever its log level, so Python gets a copy."""
    terminal = os.dup(_STANDARD_ERROR)
    # Never closed: handlers that libraries make meanwhile keep writing to it.
    copy = open(  # noqa: SIM115
        terminal, "w", 1, sys.stderr.encoding, "backslashreplace", closefd=False
    )
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), _STANDARD_ERROR)
    try:
        with redirect_stderr(copy):
            yield
    finally:
        with suppress(OSError):  # The terminal may be gone.
            copy.flush()
        os.dup2(terminal, _STANDARD_ERROR)
