"""The process around a command: its signals, its two output streams, and how it ends.

Without it, a user would see a screen of TensorFlow's notices before each result, a traceback for
a full disk, and half-written files after `kill`.
"""

from __future__ import annotations

import codecs
import faulthandler
import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from types import FrameType

from keras_caption.errors import CaptionError

_STANDARD_ERROR = 2
_NOISY_LOGGERS = ("absl", "tensorflow", "huggingface_hub", "matplotlib")
_ENDING = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def run(command: Callable[[], int | None]) -> int:
    """The exit status. A user's mistake becomes one message."""
    with _signals_as_interrupts() as received, _quiet_libraries():
        try:
            with _checked_standard_output():
                return command() or 0
        except BaseException as error:
            # An interrupted import may come out as any other error.
            if received or isinstance(error, KeyboardInterrupt):
                _say("Interrupted. The same command carries on.")
                return 128 + (received[0] if received else signal.SIGINT)
            if not isinstance(error, (CaptionError, OSError, *_memory_errors())):
                raise
            if not isinstance(error, BrokenPipeError):  # The reader, such as `head`, had enough.
                _say(f"error: {_describe(error)}")
            return 1


def _say(message: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(message, file=sys.stderr)


def _memory_errors() -> tuple[type[Exception], ...]:
    """Looks for TensorFlow without importing it, as some commands never load it."""
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    return (MemoryError, errors.ResourceExhaustedError) if errors else (MemoryError,)


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        place = error.filename2 or error.filename
        return (
            f"{error.strerror}{f': {place}' if place else ''}. Check the path, its permissions "
            "and the free disk space, then run the command again."
        )
    if isinstance(error, _memory_errors()):
        return "The memory or the disk is full. Free some, or use a smaller batch or model."
    return str(error)


@contextmanager
def _signals_as_interrupts() -> Iterator[list[int]]:
    """`kill` unwinds as Ctrl-C does, which removes half-written files. Yields the signals seen."""
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        # A closing terminal signals twice, and the second must not cut the cleaning up short.
        if number == signal.SIGINT or not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    with ExitStack() as restore:
        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            # Under nohup, SIGHUP stays ignored.
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                restore.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Shows our messages, and hides the libraries' unless `KERAS_CAPTION_DEBUG` is set."""
    with ExitStack() as stack:
        is_real_stream = sys.stderr is sys.__stderr__
        if os.environ.get("KERAS_CAPTION_DEBUG"):
            # Only thus does TensorFlow name the CUDA libraries that it cannot find.
            os.environ.setdefault("TF_CPP_VMODULE", "dso_loader=2")
        else:
            if is_real_stream:
                stack.enter_context(_native_output_dropped())
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            for name in _NOISY_LOGGERS:
                logger = logging.getLogger(name)
                logger.addFilter(_drop)
                stack.callback(logger.removeFilter, _drop)
        if is_real_stream:
            # A crash in native code would otherwise end the command without a word.
            faulthandler.enable(sys.stderr)
            stack.callback(faulthandler.disable)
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


@contextmanager
def _checked_standard_output() -> Iterator[None]:
    """Reports a failed write here, where Python would only mention it as it shuts down."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # ASCII means that no locale was set. File names keep their bytes in any encoding.
        is_ascii = codecs.lookup(sys.stdout.encoding).name == "ascii"
        errors = "surrogateescape" if sys.stdout.errors == "strict" else sys.stdout.errors
        sys.stdout.reconfigure(encoding="utf-8" if is_ascii else None, errors=errors)
    try:
        yield
    except UnicodeEncodeError as error:
        raise CaptionError(
            f"{error.object[error.start : error.end]!a} cannot be written in {error.encoding}. "
            "Set PYTHONUTF8=1 or use a UTF-8 locale, then run the command again."
        ) from None
    finally:
        _flush()


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError as error:
        # What is still buffered must go somewhere, or the shutdown fails on it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise CaptionError(
            f"Cannot write to standard output: {error.strerror}. Free some space or send it "
            "elsewhere, then run the command again."
        ) from None
