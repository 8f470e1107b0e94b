import pytest

import keras_caption as kc
from keras_caption.cli.main import main
from tests.export.photos import encoded, patches
from tests.export.stand_in import stand_in

PHOTO = encoded(patches(), "PNG")
ANSWER = (200, {"predictions": [{"captions": ["a ball"], "scores": [-1]}]})
FULL = (503, {"error": "The queue is full"})


@pytest.fixture
def server():
    with stand_in(predict=None) as running:
        yield running


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr("time.sleep", seconds.append)
    return seconds


def answer_in_turn(server, *answers):
    remaining = iter(answers)
    server.override = lambda request: next(remaining)


@pytest.fixture
def folder(tmp_path):
    for name in "abcde":
        (tmp_path / f"{name}.png").write_bytes(PHOTO)
    return tmp_path


def test_a_busy_server_is_asked_again_after_growing_waits(server, waits):
    answer_in_turn(server, (504, b""), FULL, (429, b""), FULL, ANSWER)
    assert kc.ServingClient(server.url).caption(PHOTO) == "a ball"
    assert len(waits) == 4 and waits == sorted(waits) and waits[-1] >= 4


def test_retry_after_is_obeyed_within_reason(server, waits):
    delays = ("7", "9" * 400, "soon")
    answer_in_turn(server, *((429, b"", ("Retry-After", delay)) for delay in delays), ANSWER)
    kc.ServingClient(server.url).caption(PHOTO)
    assert waits[:2] == [7, 30] and waits[2] <= 3


@pytest.mark.parametrize(
    ("status", "message", "tries"),
    [
        (429, "too many requests", 6),
        (503, "queue is full.*max_enqueued_batches", 6),
        (504, "30 seconds.*--rest_api_timeout_in_ms", 3),
        (500, "log of the server", 1),
        (404, "model's name", 1),
    ],
)
def test_each_cause_is_named(server, status, message, tries):
    server.override = lambda request: (status, {"error": "its own words"})
    with pytest.raises(kc.CaptionError, match=message) as raised:
        kc.ServingClient(server.url).caption(PHOTO)
    assert "its own words" in str(raised.value)
    assert ("model's name" in str(raised.value)) == (status == 404)
    assert len(server.requests) == tries


def test_a_long_rush_costs_one_photo_of_a_folder(server, folder, capsys):
    answer_in_turn(server, *[*[FULL] * 6, ANSWER] * 2, *[FULL] * 6)
    assert main(["caption", str(folder), "--server", server.url]) == 1
    printed = capsys.readouterr()
    assert printed.out == "".join(f"{folder / name}.png\ta ball\n" for name in "bd")
    assert all(f"{name}.png got no caption" in printed.err for name in "ace")


def test_a_server_that_never_recovers_ends_the_run(server, folder):
    server.override = lambda request: FULL
    assert main(["caption", str(folder), "--server", server.url]) == 1
    assert len(server.requests) == 3 * 6
