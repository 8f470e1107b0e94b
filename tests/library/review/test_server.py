"""The review server, asked as its page asks it."""

import io
import subprocess
import sys
import webbrowser
from queue import Queue
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from PIL import Image

from keras_caption.errors import CaptionError
from keras_caption.library import finding
from keras_caption.library.review.server import review
from tests.images.raws import dng_bytes
from tests.library.stand_in import ShadeReader, column, edit, run


def ask(server, path, body=None, headers=None, **query):
    address, _, token = server.url.partition("?token=")
    method, query = "GET" if body is None else "POST", {"token": token, **query}
    return requests.request(method, address + path, params=query, json=body, headers=headers)


def listed(server, path="search", **query):
    ids = ask(server, path, **query).json()["ids"]
    return ask(server, "photos", id=ids).json()["photos"]


def names(server, path="search", **query):
    return [photo["name"] for photo in listed(server, path, **query)]


def save(server, photo, **edit):
    return ask(server, f"photos/{photo['id']}", {"seen": [photo["caption"]], **edit})


def test_an_edit_is_in_the_table_and_the_sidecar_at_once_and_outlasts_a_run(served, photos):
    first, second, _ = listed(served)
    assert (first["name"], second["name"]) == ("b.png", "été/c.jpg")
    assert save(served, first, caption="=Granny <3").json()["counts"]["open"] == 2
    assert save(served, second, add=["Oslo"], remove=["plain"]).json()["photo"]["author"] == "model"
    for _ in ("at once", "after a run"):
        assert column(photos / "t.csv")["b.png"] == "'=Granny <3"
        assert column(photos / "t.csv", "keywords")["été/c.jpg"] == "grey, Oslo"
        assert "=Granny &lt;3" in (photos / "b.png.xmp").read_text()
        sidecar = (photos / "été" / "c.jpg.xmp").read_text()
        assert ">Oslo<" in sidecar and ">plain<" not in sidecar
        provider = ShadeReader(keywords=("grey", "plain"))
        run(photos, provider, out=photos / "t.csv", sidecar="xmp", keywords=True)


@pytest.mark.parametrize("file", ["t.csv", "b.png.xmp"])
def test_an_edit_against_text_that_has_changed_is_refused_and_neither_is_lost(served, photos, file):
    photo = listed(served)[0]
    edit(photos / file, "shade 10", "Theirs", times=-1)
    refusal = save(served, photo, caption="Mine")
    assert (refusal.status_code, refusal.json()["photo"]["caption"]) == (409, "Theirs")
    assert "Theirs" in (photos / file).read_text()
    saved = save(served, refusal.json()["photo"], caption="Mine").json()["photo"]
    assert (saved["caption"], saved["earlier"]) == ("Mine", ["Theirs"])


def test_a_rejected_caption_counts_as_reviewed_and_the_models_can_come_back(served):
    photo = save(served, listed(served)[0], caption="").json()["photo"]
    assert names(served, scope="reviewed") == ["b.png"]
    assert names(served, scope="open") == ["été/c.jpg", "a.png"]
    photo = save(served, photo, **photo["model"]).json()["photo"]
    assert (photo["caption"], photo["author"], photo["confidence"]) == ("shade 10", "model", 0.1)


def test_half_sentences_are_not_offered_as_earlier_captions(served):
    photo = listed(served)[0]
    for caption in ("Gran", "Granny at", "Granny at home", "Rex"):
        photo = save(served, photo, caption=caption).json()["photo"]
    assert photo["earlier"] == ["Granny at home"]


def test_search_by_words(served):
    first, second, _ = listed(served)
    save(served, first, caption="A Man's crêpe")
    save(served, second, caption="a woman 在海边")
    for text, found in {
        "CREPE man": ["b.png"],
        "海边": ["été/c.jpg"],
        "grey a.png": ["a.png"],
        "photos": [],
        "été": [],
        "ete/": ["été/c.jpg"],
    }.items():
        assert names(served, text=text) == found


def test_search_by_meaning_adds_what_the_words_missed(served):
    assert names(served, "similar", text="dark") == ["b.png", "été/c.jpg", "a.png"]
    save(served, listed(served)[1], caption="light")
    assert names(served, "similar", text="light") == ["a.png", "b.png"]


def test_a_search_by_meaning_that_cannot_start_says_why(served, monkeypatch):
    def fail():
        raise CaptionError("No network.")

    monkeypatch.setattr(finding, "text_embedder", fail)
    answer = ask(served, "similar", text="dark").json()
    assert "No network." in answer["note"] and answer["is_done"]


def test_only_its_own_page_is_answered(served, photos):
    table, port = (photos / "t.csv").read_bytes(), urlsplit(served.url).port
    body = {"caption": "x", "seen": ["shade 10", "shade 50", "shade 90"]}
    for path, sent in [
        ("", None),
        ("page/card.js", None),
        ("photos/0/small", None),
        ("photos/0", body),
    ]:
        for token in (None, "wrong", "é"):
            assert ask(served, path, sent, token=token).status_code == 403
        for headers in [
            {"Host": f"site.example:{port}"},
            {"Host": "localhost.example"},
            {"Origin": "http://site.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ]:
            assert ask(served, path, sent, headers).status_code == 403
    for path in ("photos/3/small", "photos/t.csv", "page/..%2Fapp.py", "t.csv"):
        assert ask(served, path).status_code == 404
    for wrong in ([], {"caption": 3}, {"add": [None]}, {"name": "x"}, {"caption": "x" * 10_001}):
        assert ask(served, "photos/0", wrong).status_code == 400
    assert (photos / "t.csv").read_bytes() == table
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert ask(served, "photos/0", body, tunnel).ok
    listening = [
        each.laddr for each in psutil.Process().net_connections() if each.laddr.port == port
    ]
    assert {address.ip for address in listening} == {"127.0.0.1"}


def test_the_address_on_a_browsers_command_line_works_once(served, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setattr(webbrowser, "open", (opened := Queue()).put)
    served.open_in_browser()
    address = opened.get(timeout=30)
    assert requests.get(address).url == served.url != address
    assert requests.get(address).status_code == 403


@pytest.mark.parametrize("name", ["a.heic", "a.tiff", "a.dng"])
def test_a_photo_that_browsers_cannot_read_opens_large(name, tmp_path):
    import pillow_heif

    pillow_heif.register_heif_opener()
    if name.endswith(".dng"):
        (tmp_path / name).write_bytes(dng_bytes(sensor_size=(1800, 64)))  # developed at half size
    else:
        Image.new("RGB", (900, 60), "grey").save(tmp_path / name)
    run(tmp_path, out=tmp_path / "t.csv")
    with review(tmp_path, browser=False, wait=False) as server:
        for size, width in [("small", 600), ("large", 900)]:
            picture = Image.open(io.BytesIO(ask(server, f"photos/0/{size}").content))
            assert (picture.format, picture.width) == ("JPEG", width)


def test_a_port_that_is_taken_is_named(served, photos):
    with pytest.raises(CaptionError, match="Port .* cannot be used"):
        review(photos, port=urlsplit(served.url).port, browser=False)


@pytest.mark.slow
def test_the_command_prints_its_address_and_can_be_stopped(photos):
    run(photos, out=photos / "t.csv")
    command = [sys.executable, "-m", "keras_caption", "review", photos, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "Review captions" in requests.get(process.stdout.readline().strip()).text
        finally:
            process.terminate()
        assert process.wait(timeout=60) == 0
