"""What the review page may ask of the library, and who may ask."""

from __future__ import annotations

import functools
import itertools
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

import flask
import regex
from flask import abort, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from keras_caption.errors import CaptionError
from keras_caption.images.photos import open_photo
from keras_caption.library.editing import Conflict, Library
from keras_caption.library.records import Item
from keras_caption.library.review.searching import MeaningSearch, with_words
from keras_caption.visualization.pages import bare_jpeg

_LONGEST_CAPTION = 10_000

# With any port, as an SSH tunnel's end has its own.
_LOCAL_HOST = regex.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Cache-Control": "no-store",  # Private photos stay out of the browser's files.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SMALL_SIDE, _LARGE_SIDE = 600, 2560
_SCOPES: dict[str, Callable[[Item], bool]] = {
    "all": lambda item: True,
    "open": lambda item: item.author != "person" or bool(item.rivals),
    "reviewed": lambda item: item.author == "person" and not item.rivals,
    "disputed": lambda item: bool(item.rivals),
}
_SOURCES = {
    "table": "From the table",
    "xmp": "From the XMP sidecar",
    "short xmp": "From the XMP sidecar",
    "txt": "From the text file",
    "photo": "From inside the photo",
    "review": "From this page",
    "model": "From the model",
}


def make_app(
    library: Library, similar_to: MeaningSearch, token: str, tickets: set[str]
) -> flask.Flask:
    """Every request needs the `token`. Each of the `tickets` is exchanged for it once."""
    app = flask.Flask(__name__, static_folder="page", template_folder="page")
    photos = _Photos(library)

    @app.before_request
    def admit() -> ResponseReturnValue | None:
        # Another site's name can be made to point at this machine, and its pages can post here.
        host = request.headers.get("Host", "")
        if not _LOCAL_HOST.fullmatch(host) or request.origin not in (None, f"http://{host}"):
            abort(HTTPStatus.FORBIDDEN, "This server answers only its own page, on localhost.")
        if (ticket := request.args.get("ticket")) in tickets:
            tickets.remove(ticket)
            return flask.redirect(f"/?token={token}")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(
                HTTPStatus.FORBIDDEN, "Open the address that “keras-caption review” printed last."
            )
        return None

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> ResponseReturnValue:
        return {"error": error.description}, error.code or HTTPStatus.BAD_REQUEST

    @app.errorhandler(CaptionError)
    @app.errorhandler(OSError)
    def fail(error: Exception) -> ResponseReturnValue:
        return {"error": str(error)}, HTTPStatus.INTERNAL_SERVER_ERROR

    @app.get("/")
    def page() -> ResponseReturnValue:
        names = {"name": library.folder.resolve().name, "places": places_of(library)}
        return flask.render_template("index.html", token=token, **names).encode(errors="replace")

    @app.get("/search")
    def search() -> ResponseReturnValue:
        found = with_words(_in_scope(library), request.args.get("text", ""))
        return {"ids": photos.ids(sorted(found, key=_urgency)), "counts": photos.counts()}

    @app.get("/similar")
    def similar() -> ResponseReturnValue:
        items, text = _in_scope(library), request.args.get("text", "")
        by_words = {item.name for item in with_words(items, text)}
        found = similar_to((item for item in items if item.name not in by_words), text)
        return {"ids": photos.ids(found.items), "note": found.note, "is_done": found.is_done}

    @app.get("/photos")
    def read() -> ResponseReturnValue:
        ids, now = request.args.getlist("id", int), time.monotonic()
        described = [photos.describe(item, now) for item in map(photos.get, ids) if item]
        return {"photos": described, "counts": photos.counts()}

    @app.get("/photos/<int:number>/<any(small, large):size>")
    def picture(number: int, size: str) -> ResponseReturnValue:
        path = photos.require(number).path
        if size == "large":
            return flask.Response(_jpeg(path, _LARGE_SIDE), mimetype="image/jpeg")
        return flask.Response(_thumbnail(path, path.stat().st_ctime_ns), mimetype="image/jpeg")

    @app.post("/photos/<int:number>")
    def save(number: int) -> ResponseReturnValue:
        edit, status = _checked_edit(request.get_json()), HTTPStatus.OK
        answer: dict[str, Any] = {}
        try:
            item = _apply(library, photos.require(number), **edit)
        except Conflict as conflict:
            item, status = conflict.item, HTTPStatus.CONFLICT
            answer["error"] = "The caption was changed elsewhere. Choose which one stays."
        described = photos.describe(item, time.monotonic())
        return {**answer, "photo": described, "counts": photos.counts()}, status

    return app


def places_of(library: Library) -> str:
    """Such as "library.csv and the .xmp sidecars"."""
    table = [library.table.name] if library.table else []
    return " and ".join([*table, *(f"the .{kind} sidecars" for kind in library.sidecars)])


class _Photos:
    """The page knows each photo by a number, so no request can name a file."""

    def __init__(self, library: Library):
        self._library = library
        self._names: list[str] = []
        self._ids: dict[str, int] = {}
        self._lock = threading.Lock()
        self.ids(library.items())

    def ids(self, items: list[Item]) -> list[int]:
        with self._lock:
            for item in items:
                if item.name not in self._ids:
                    self._ids[item.name] = len(self._names)
                    self._names.append(item.name)
        return [self._ids[item.name] for item in items]

    def get(self, number: int) -> Item | None:
        """As the files have it now."""
        try:
            return self._library.get(self._names[number])
        except LookupError:
            return None

    def require(self, number: int) -> Item:
        return self.get(number) or abort(HTTPStatus.NOT_FOUND, "The photo was moved or deleted.")

    def counts(self) -> dict[str, int]:
        items = self._library.items()
        return {scope: sum(map(is_in, items)) for scope, is_in in _SCOPES.items()}

    def describe(self, item: Item, read_at: float) -> dict[str, Any]:
        """By `read_at`, the page passes over an answer that a later one has overtaken."""
        history = self._library.history(item.name)
        models = next((each for each in history if each.author == "model" and each.text), None)
        peoples = [each.text for each in history if each.author != "model"]
        standing = [item.caption, *(rival.text for rival in item.rivals)]
        return {
            "id": self._ids[item.name],
            "name": item.name,
            "caption": item.caption,
            "caption_id": item.caption_id,
            "author": item.author,
            "confidence": item.confidence,
            "keywords": item.keywords,
            "rivals": [{"text": r.text, "place": _SOURCES.get(r.source, "")} for r in item.rivals],
            "model": models and {"caption": models.text, "caption_id": models.id},
            "earlier": _earlier(peoples, [*standing, models.text if models else ""]),
            "read_at": read_at,
        }


def _earlier(texts: list[str], shown: list[str]) -> list[str]:
    """Each once, and without the half sentences that were saved during a pause in typing."""
    unfinished = {
        old for new, old in itertools.pairwise(texts) if new.startswith(old) and new != old
    }
    return [text for text in dict.fromkeys(texts) if text not in {"", *shown, *unfinished}]


def _in_scope(library: Library) -> list[Item]:
    is_in = _SCOPES.get(request.args.get("scope", "all")) or abort(HTTPStatus.BAD_REQUEST)
    return list(filter(is_in, library.items()))


def _urgency(item: Item) -> tuple[bool, bool, float]:
    confidence = 1.0 if item.confidence is None or item.author == "person" else item.confidence
    return not item.rivals, item.author == "person", confidence


def _checked_edit(edit: Any) -> dict[str, Any]:
    kinds = {"caption": str, "caption_id": str, "seen": list, "add": list, "remove": list}
    if not isinstance(edit, dict) or any(type(edit[name]) is not kinds.get(name) for name in edit):
        abort(HTTPStatus.BAD_REQUEST, "This is no edit.")
    texts = [edit.get("caption", ""), *edit.get("add", ()), *edit.get("remove", ())]
    if not all(isinstance(text, str) and len(text) <= _LONGEST_CAPTION for text in texts):
        abort(
            HTTPStatus.BAD_REQUEST, f"A caption may have {_LONGEST_CAPTION:,} characters at most."
        )
    return edit


def _apply(
    library: Library,
    item: Item,
    caption: str | None = None,
    caption_id: str | None = None,
    seen: Sequence[str] = (),
    add: Sequence[str] = (),
    remove: Sequence[str] = (),
) -> Item:
    """Keywords are added to and removed from those of this moment, so they never conflict.

    Args:
        caption_id: Brings back that version of the `caption`, with its author.
        seen: The captions that the person had in front of them. No other is replaced.
    """
    if caption is None:
        keywords = [word for word in dict.fromkeys((*item.keywords, *add)) if word not in remove]
        return library.save(item.name, item.version, keywords=keywords)
    standing = [item.caption, *(rival.text for rival in item.rivals)]
    if any(text != caption and text not in seen for text in standing):
        raise Conflict(item)
    if caption_id is not None:
        return library.restore(item.name, item.version, caption_id)
    return library.save(item.name, item.version, caption=caption)


@functools.lru_cache(maxsize=1000)
def _thumbnail(path: Path, changed_at: int) -> bytes:
    return _jpeg(path, _SMALL_SIDE)


def _jpeg(path: Path, side: int) -> bytes:
    """Always made anew, so that any browser shows any format, and gets no metadata."""
    image = open_photo(path, at_least=side // 2)
    image.thumbnail((side, side))
    return bare_jpeg(image, quality=82)
