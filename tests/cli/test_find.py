"""`find`, and what it shares with `caption`. A tiny model stands in for the default preset."""

import json
import os
import re
import shutil
import sys

import lxml.html
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf

import keras_caption as kc
from keras_caption.encoders.registry import ENCODERS
from keras_caption.encoders.siglip import text, tokenizer, towers
from keras_caption.library import conversions, finding
from tests import support


@pytest.fixture(scope="module")
def gridless(ball_data, tmp_path_factory):
    """Untrained, but with its own scale of features."""
    model = support.tiny_model("nic", ball_data.vocabulary, grid_size=0)
    model.standardize.adapt(np.random.default_rng(0).normal(0.3, 0.5, (20, 1, 16)))
    model.encoder.fingerprint()
    model.save(path := tmp_path_factory.mktemp("gridless") / "model.keras")
    return path


@pytest.fixture(autouse=True)
def library(gridless, tmp_path, monkeypatch):
    """The text tower draws the ball that a text names."""
    tower = support.tiny_text_encoder().tower
    monkeypatch.setattr(finding, "QuantisedTextTower", lambda: lambda text: tower([text])[0, :16])
    monkeypatch.setattr(finding, "model_path", lambda _: gridless)
    monkeypatch.chdir(tmp_path)
    support.write_balls(tmp_path / "photos")


def refuse(*arguments):
    raise AssertionError("This work was done before.")


def test_the_best_photos_come_first(cli):
    lines = [line.split("\t") for line in cli("find", "red on coal", "photos").out.splitlines()]
    scores = [float(score) for _, score in lines]
    assert (len(lines), lines[0][0]) == (8, "photos/red-coal-0.png")
    assert scores == sorted(scores, reverse=True)
    printed = cli("find", "--top", 2, "--json", "red on coal", "photos", "photos").out
    matches = kc.find("red on coal", "photos", top=2)
    assert [str(image) for image, _ in matches] == [image for image, _ in lines[:2]]
    assert list(map(json.loads, printed.splitlines())) == [
        {"image": str(image), "score": score} for image, score in matches
    ]


def test_like_skip_and_what_is_passed_over(cli, tmp_path):
    support.draw_ball(support.COLOURS["blue"], support.GROUNDS["snow"], shift=3).save("query.jpg")
    shutil.copy("query.jpg", "photos/query-mask.jpg")
    (tmp_path / "photos" / "bad.jpg").write_text("no photo")
    (tmp_path / "photos" / "film.mp4").touch()
    printed = cli("find", "--like", "query.jpg", "photos", "--skip", "*-mask.*", status=1)
    assert printed.out.startswith("photos/blue-snow-0.png\t0.9")
    assert all(part in printed.err for part in ("bad.jpg is", "1 video", "1 matching --skip"))
    ((image, score),) = kc.find(paths="photos", like="query.jpg", top=1)
    assert (image.name, score) == ("query-mask.jpg", pytest.approx(1))


def test_the_page_shows_text_as_text_and_replaces_only_its_kind(cli, tmp_path):
    query, name = "<b>red</b> on coal", 'a "<i>" #1?.png'
    (tmp_path / "photos" / "red-coal-0.png").rename(tmp_path / "photos" / name)
    cli("find", "--like", f"photos/{name}", "photos", "--report", "out/found.html")
    cli("find", query, "photos", "--top", 3, "--report", "out/found.html")
    page = lxml.html.parse("out/found.html")
    assert (page.findtext(".//h1"), page.findtext(".//bdi")) == (f"“{query}”", name)
    assert page.find(".//a").get("href") == "../photos/a%20%22%3Ci%3E%22%20%231%3F.png"
    assert len(page.findall(".//li")) == 3
    (tmp_path / "mine.html").write_text("mine")
    assert "--overwrite" in cli("find", query, "photos", "--report", "mine.html", status=1).err
    arguments = ("--report", f"photos/{name}", "--overwrite")
    assert "is an input" in cli("find", query, "photos", *arguments, status=1).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["photos"], "Give a text and where"),
        (["--like", "car.jpg"], "Give a text and where"),
        (["red", "ball", "photos"], "ball does not exist.*in quotes"),
        (["?!", "photos"], "has no words"),
        (["--like", "absent.jpg", "photos"], "absent.jpg does not exist"),
        (["red", "photos", "--skip", "*.png"], "no photos.*8 matching"),
    ],
)
def test_a_mistake_is_refused(arguments, cause, cli):
    printed = cli("find", *arguments, status=1)
    assert re.search(cause, printed.err) and not printed.out


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_any_name_is_printed_as_one_harmless_line(cli, tmp_path):
    photo = tmp_path / "photos" / "red-coal-0.png"
    photo = photo.rename(photo.with_name("a\tb\n\x1b[31m.png"))
    first = cli("find", "red on coal", "photos", "--top", 1).out
    assert first.partition("\t")[0] == r"photos/a\tb\n\x1b[31m.png"
    photo.rename(photo.with_name(os.fsdecode(b"caf\xe9.png")))
    printed = cli("find", "red on coal", "photos", "--top", 1, "--json").out
    assert os.fsencode(json.loads(printed.encode())["image"]) == b"photos/caf\xe9.png"


def test_a_run_forgets_the_photos_that_were_deleted(cli, tmp_path):
    def is_stored(name):
        return name in finding.default_encoder().once.store.path.read_bytes()

    (tmp_path / "photos" / "red-coal-0.png").rename(photo := tmp_path / "photos" / "private.png")
    cli("find", "red", "photos")
    assert is_stored(b"private.png")
    photo.unlink()
    cli("find", "red", "photos")
    assert not is_stored(b"private.png") and is_stored(os.fsencode(tmp_path))
    for photo in (tmp_path / "photos").iterdir():
        photo.unlink()
    cli("find", "red", "photos", status=1)
    assert not is_stored(os.fsencode(tmp_path))


def test_a_photo_under_two_of_the_paths_is_given_once(cli, tmp_path):
    assert len(cli("find", "red", "photos", tmp_path / "photos").out.splitlines()) == 8


def test_what_caption_encoded_needs_no_encoder_again(cli, gridless, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    command = ("caption", "photos", "--model", gridless, "--json", "--max-length", 3)
    first = cli(*command).out
    monkeypatch.setattr(kc.Encoder, "__call__", refuse)
    assert cli(*command).out == first
    assert len(kc.find(paths="photos", like="photos/green-snow-0.png")) == 8
    exact, fast = (
        [json.loads(line)["score"] for line in out.splitlines()]
        for out in (first, cli(*command, "--fast").out)
    )
    assert fast == pytest.approx(exact, abs=0.02)
    assert [path.name[:6] for path in (tmp_path / "cache" / "fast").iterdir()] == ["search"]


def test_the_text_tower_is_converted_once_and_again_if_damaged(tmp_path, monkeypatch):
    sentences = iter(["a red ball", "a green ball on snow"])
    with (tmp_path / "pieces").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences, model_writer=file, model_type="char", minloglevel=2
        )
    monkeypatch.setattr(towers, "tower_weights", lambda *_: None)
    network = towers.text_tower(ENCODERS["tiny"], towers.Sizes(blocks=1, heads=2, pieces=30))
    random = np.random.default_rng(0)
    network.set_weights([random.normal(size=weight.shape) / 2 for weight in network.weights])
    monkeypatch.setattr(tokenizer, "downloaded_pieces", lambda: tmp_path / "pieces")
    monkeypatch.setattr(text, "text_tower", lambda spec: network)
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    expected = network(tf.constant(tokenizer.Tokenizer()(["A red ball."])))[0]
    np.testing.assert_allclose(conversions.QuantisedTextTower()("A red ball."), expected, atol=0.1)

    monkeypatch.setattr("keras_caption.export.tflite.plain_graph", refuse)
    with monkeypatch.context() as read_only:
        read_only.setattr(conversions, "locked", refuse)
        (tmp_path / "pieces").rename(tmp_path / "pruned")
        np.testing.assert_allclose(
            conversions.QuantisedTextTower()("a red ball"), expected, atol=0.1
        )
    (tmp_path / "pruned").rename(tmp_path / "pieces")
    (model,) = (tmp_path / "cache").rglob("*.tflite")
    model.write_bytes(model.read_bytes()[:-1] + b"\x55")
    with pytest.raises(AssertionError, match="done before"):
        conversions.QuantisedTextTower()


@pytest.mark.slow
def test_a_later_query_loads_no_tensorflow(gridless, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))  # No photo is known yet.
    kc.find("red", "photos")
    code = """
import sys
from pathlib import Path
from keras_caption.cli.main import main
from keras_caption.encoders.registry import ENCODERS, EncoderSpec
from keras_caption.library import finding
ENCODERS["tiny"] = EncoderSpec("", "", 0, 32, 4, 2, 16, (), ())
finding.model_path = lambda _: Path(sys.argv[1])
main(["find", "--like", *sys.argv[2:]])
assert not {"tensorflow", "keras", "huggingface_hub"} & sys.modules.keys()
"""
    support.draw_ball(support.COLOURS["red"], support.GROUNDS["snow"], shift=2).save("new.png")
    paths = map(os.path.abspath, ("new.png", "photos"))
    result = support.run([sys.executable, "-c", code, gridless, *paths])
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.split("\t")[0].endswith("red-snow-0.png")
