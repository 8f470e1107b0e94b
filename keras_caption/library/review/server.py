"""`review`: a server on this machine, whose page saves each edit into the library."""

from __future__ import annotations

import logging
import os
import secrets
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from typing import Any, Self

import waitress
from waitress import wasyncore

from keras_caption.decoding.settings import check_whole_number
from keras_caption.errors import CaptionError
from keras_caption.library.editing import Library
from keras_caption.library.review.app import make_app, places_of
from keras_caption.library.review.searching import MeaningSearch
from keras_caption.storage.files import PathLike

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_THREADS = 16  # A browser opens six connections, and a save should not wait for a photo.
_LARGEST_REQUEST = 2**20
_REFRESH_SECONDS = 3


def review(
    folder: PathLike,
    *,
    out: PathLike | None = None,
    sidecar: str | None = None,
    port: int = 0,
    browser: bool = True,
    wait: bool = True,
) -> ReviewServer:
    """Serves a page on which to correct a library's captions, and prints its address.

    Args:
        folder: A folder of photos that has been captioned into a table or sidecars.
        out: The table, if it cannot be found by itself.
        sidecar: `"xmp"` or `"txt"`, to write those sidecars even if the library has none yet.
        port: 0 takes any free one.
        browser: Whether to open the page.
        wait: Whether to serve until Ctrl-C. If not, it serves until the result is closed.

    Returns:
        The server, with its `url` and `close()`. It is a context manager.
    """
    check_whole_number("port", port, 0, 65535)
    library = Library(folder, out=out, sidecar=sidecar)
    server = ReviewServer(library, port)
    print(server.url, flush=True)
    if browser:
        server.open_in_browser()
    if wait:
        logger.info("Edits are saved into %s. Press Ctrl-C to stop.", places_of(library))
        with server, suppress(KeyboardInterrupt):
            threading.Event().wait()
    return server


class ReviewServer:
    """Serves from threads of its own until it is closed."""

    def __init__(self, library: Library, port: int):
        self._closed = threading.Event()
        self._sockets: dict[int, Any] = {}
        token, self._ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        app = make_app(library, MeaningSearch(self._closed), token, {self._ticket})
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # Photos may queue.
        try:
            self._server = waitress.create_server(
                app,
                self._sockets,
                host=_LOOPBACK,
                port=port,
                threads=_THREADS,
                max_request_body_size=_LARGEST_REQUEST,
            )
        except OSError as error:
            wasyncore.close_all(self._sockets)
            raise CaptionError(
                f"Port {port} cannot be used ({error.strerror}). Choose another with --port, or "
                "leave that out."
            ) from None
        self._address = f"http://{_LOOPBACK}:{self._server.effective_port}/"
        self.url = f"{self._address}?token={token}"
        self._serving = threading.Thread(target=self._server.run, daemon=True)
        self._serving.start()
        threading.Thread(target=self._watch, args=[library], daemon=True).start()

    def open_in_browser(self) -> None:
        """Other users can read a browser's command line, so its address works only once."""
        ways = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
        if sys.platform != "linux" or any(map(os.environ.get, ways)):  # Else it would be lynx.
            address = f"{self._address}?ticket={self._ticket}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    def close(self) -> None:
        """Lets the saves that have begun finish."""
        if not self._closed.is_set():
            self._closed.set()
            self._server.task_dispatcher.shutdown(timeout=30)
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._sockets))
            self._serving.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _watch(self, library: Library) -> None:
        """Keeps searches and counts up with other programs, in a tenth of the time at most."""
        pause = float(_REFRESH_SECONDS)
        while not self._closed.wait(pause):
            start = time.monotonic()
            with suppress(CaptionError, OSError):  # The page says so when it reads or saves.
                library.refresh()
            pause = max(_REFRESH_SECONDS, 10 * (time.monotonic() - start))
