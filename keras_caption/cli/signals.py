"""Ending on `kill` or a closed terminal as tidily as on Ctrl-C."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_ENDING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


class Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, which removes half-written files and ends child processes."""

    def __init__(self, number: int):
        self.number = number


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    with ExitStack() as restore:
        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
                restore.callback(signal.signal, number, signal.signal(number, _interrupt))
        yield


def exit_status(interrupt: KeyboardInterrupt) -> int:
    """What a shell reports for a process that the signal ended."""
    return 128 + (interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A closing terminal signals twice, and the second must not cut the cleaning up short.
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise Terminated(number)
