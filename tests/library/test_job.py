import itertools
import json

import pytest

from keras_caption.cli.main import main
from keras_caption.errors import CaptionError
from keras_caption.images.folders import find_photos
from keras_caption.library import api, job
from keras_caption.library.run_options import LibraryOptions
from tests.library.stand_in import ShadeReader


@pytest.mark.parametrize(("seconds", "said"), [(10, 1), (0.01, 0)])
def test_a_long_run_says_once_what_fast_would_save(seconds, said, photos, monkeypatch, caplog):
    clock = itertools.count(0, 24 * seconds)
    monkeypatch.setattr(job, "time", type("Clock", (), {"monotonic": clock.__next__}))
    many = find_photos(photos).photos * 28
    job.caption_photos(many, ShadeReader(), LibraryOptions(), lambda *_: None, suggest_fast=True)
    assert caplog.text.count("10 more minutes. --fast would save 6 to 8") == said
    assert len(caplog.records) == said


@pytest.fixture
def command(monkeypatch, capsys):
    monkeypatch.setattr(api, "KerasProvider", lambda *_: ShadeReader(keywords=("dog", "beach")))

    def caption(*arguments, status=0):
        assert main(["caption", *map(str, arguments)]) == status
        return capsys.readouterr()

    return caption


def test_keywords_and_the_count_of_what_was_passed_over(command, photos):
    (photos / "film.mp4").touch()
    printed = command(photos, "--keywords", "--skip", "b.*", "--skip", "été")
    assert printed.out == f"{photos / 'a.png'}\tshade 90\tdog, beach\n"
    assert printed.err == "Passed over: 2 matching --skip, 1 video.\n"
    record = json.loads(command(photos / "a.png", "--keywords", "--json").out)
    assert record["keywords"] == ["dog", "beach"]
    assert "keywords" not in json.loads(command(photos / "a.png", "--json").out)
    made, _ = api.caption_library(photos, keywords=True, skip="*.png", out=photos / "t.jsonl")
    assert [caption.keywords for caption in made.values()] == [("dog", "beach")]
    assert json.loads((photos / "t.jsonl").read_bytes())["keywords"] == ["dog", "beach"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--alt-text", "Add --sidecar xmp"),
        ("--lightroom --sidecar txt", "Add --sidecar xmp"),
        ("--keywords --sidecar txt", "no room for --keywords"),
        ("--fast --seed 0", "--fast cannot go with --seed"),
        ("--min-confidence 0 --ensemble x", "an ensemble has no confidence"),
    ],
)
def test_options_that_cannot_go_together(options, cause, command, photos):
    assert cause in command(photos, *options.split(), status=1).err


def test_python_is_refused_what_the_command_is(photos):
    with pytest.raises(CaptionError, match="the TFLite form only searches"):
        api.caption_library(photos, fast=True, include=["dog"])
