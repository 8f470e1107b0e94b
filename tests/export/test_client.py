import base64
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.images.photos import PhotoError, open_photo
from tests import support
from tests.export.photos import encoded, exif, patches

PHOTO = encoded(patches(), "PNG")


def test_it_captions_like_the_model(client, server, trained, balls):
    paths = list(balls)
    assert client.caption(paths[0]) == balls[paths[0]]
    assert client.caption(iter(paths * 2)) == list(balls.values()) * 2
    assert max(len(request["instances"]) for request in server.requests) == 8
    assert client.caption([]) == []
    (found,), (expected,) = client.search(paths[0], 2), trained("soft").search(paths[0])
    assert found[0].text == expected[0].text
    assert [c.score for c in found] == pytest.approx([c.score for c in expected[:2]], abs=0.02)
    with pytest.raises(kc.CaptionError, match="--beam-width 4"):
        client.search(paths[0], num_captions=4)


def test_many_threads_get_the_serial_answers(client, balls):
    serial = [client.search(path) for path in balls]
    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(client.search, [*balls] * 4)) == serial * 4


def test_it_passes_on_confidence_and_keywords_where_there_are_any(client, server):
    best = client.search(PHOTO)[0][0]
    assert best.confidence is None and best.keywords is None
    row = {"captions": ["a", "b"], "scores": [-1, -2], "confidence": [0.75, 0.5]}
    row["keywords"] = ["sea lion", "rock", ""]
    server.override = lambda request: (200, {"predictions": [row]})
    (beam,) = client.search(PHOTO)
    assert [caption.confidence for caption in beam] == [0.75, 0.5]
    assert [caption.keywords for caption in beam] == [("sea lion", "rock")] * 2


@pytest.mark.parametrize("ending", ["/", ":predict", "/versions/1", "/versions/1:predict/"])
def test_it_takes_urls_as_people_type_them(server, ending):
    for url in (server.url, server.url.removeprefix("http://")):
        assert kc.ServingClient(url + ending).caption(PHOTO)


@pytest.mark.parametrize("url", ["", "http://127.0.0.1:8501", "ftp://127.0.0.1/v1/models/a"])
def test_other_urls_are_refused(url):
    with pytest.raises(kc.CaptionError, match="/v1/models/NAME"):
        kc.ServingClient(url)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf")])
def test_a_bad_timeout_is_refused(server, timeout):
    with pytest.raises(kc.CaptionError, match="timeout"):
        kc.ServingClient(server.url, timeout)


def test_what_the_graph_cannot_read_is_sent_losslessly(client, server):
    rgb = patches().convert("RGB")
    jpeg = encoded(rgb, "JPEG", exif=exif(6))
    open_photo(jpeg)  # which registers HEIF with Pillow
    photos = [jpeg, encoded(rgb, "TIFF", exif=exif(6)), encoded(rgb, "HEIF"), rgb, np.array(rgb)]
    photos += [encoded(Image.new("1", (9, 9)), "BMP"), open_photo(jpeg)]
    assert len(client.caption(photos)) == len(photos)
    sent = [base64.b64decode(row["b64"]) for row in server.requests[0]["instances"]]
    assert sent[0] == jpeg
    for photo, contents in zip(photos, sent, strict=True):
        np.testing.assert_array_equal(open_photo(contents), open_photo(photo))


def test_an_unreadable_photo_is_never_sent(client, server):
    with pytest.raises(PhotoError):
        client.caption([PHOTO, PHOTO[:100]])
    assert not server.requests


def test_a_photo_that_the_server_refuses_costs_no_other(server, balls, tmp_path, capsys):
    Image.new("L", (70_000, 1)).save(tmp_path / "wide.png")
    good = next(iter(balls))
    assert main(["caption", str(tmp_path / "wide.png"), str(good), "--server", server.url]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"{good}\t{balls[good]}\n"
    assert "wide.png was refused by the server: The image is too large" in printed.err


def test_another_callers_bad_image_costs_one_more_try(client, server, balls):
    def once(request):
        server.override = None
        return 400, {"error": "assertion failed: [Cannot decode the image]"}

    server.override = once
    path, text = next(iter(balls.items()))
    assert client.caption(path) == text and len(server.requests) == 2
    server.override = lambda request: (400, {"error": "Cannot decode the image"})
    with pytest.raises(PhotoError, match="refused by the server"):
        client.caption(path)
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (404, {"error": "Servable not found for request: Latest(png)"}, "404: Servable not found"),
        (400, {"error": 'Serving signature name: "beam_search" not found'}, "400: Serving sig"),
        (502, b"<html>", "502: Bad Gateway"),
        (200, b"<html>", "did not answer with captions"),
        (200, {"predictions": [[0.1, 0.9]]}, "did not answer with captions"),
        (200, {"predictions": []}, "did not answer with captions"),
    ],
)
def test_a_servers_fault_is_not_the_photos(client, server, status, body, message):
    server.override = lambda request: (status, body)
    with pytest.raises(kc.CaptionError, match=message) as raised:
        client.caption(PHOTO)
    assert not isinstance(raised.value, PhotoError)


def test_lanes_without_a_caption_are_left_out(client, server):
    row = {"captions": ["ball", ""], "scores": [-1, -1e9]}
    server.override = lambda request: (200, {"predictions": [row]})
    assert client.search(PHOTO) == [[("ball", -1.0)]]


def test_a_silent_server_times_out(server):
    released = threading.Event()
    server.override = lambda request: released.wait(10) and (200, b"")
    with pytest.raises(kc.CaptionError, match="did not answer in 0.05 seconds"):
        kc.ServingClient(server.url, timeout=0.05).caption(PHOTO)
    released.set()


def test_a_closed_port_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{reserved.getsockname()[1]}/v1/models/captioner"
        with pytest.raises(kc.CaptionError, match=f"Cannot reach http://{url}"):
            kc.ServingClient(url, timeout=2).caption(PHOTO)


def test_it_needs_no_tensorflow(server, balls):
    code = (
        "import sys; sys.modules['tensorflow'] = None; import keras_caption as kc;"
        "print(kc.ServingClient(sys.argv[1]).caption(sys.argv[2]))"
    )
    path = next(iter(balls))
    assert support.run([sys.executable, "-c", code, server.url, path]).stdout == f"{balls[path]}\n"
