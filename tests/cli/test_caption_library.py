"""The `caption` command's files and `--fast`, with a real model."""

import json
import sys

import pytest
from PIL import Image

import keras_caption as kc
from keras_caption.storage.files import cache_folder
from tests import support
from tests.library.stand_in import csv_rows


@pytest.fixture(scope="module")
def calibrated(trained_file):
    """The file of a model that has a confidence."""
    return trained_file("mrnn")


@pytest.fixture
def library(tmp_path):
    photos = support.write_balls(tmp_path / "photos")
    for photo in photos:
        photo.with_suffix(".txt").unlink()
    return dict(sorted(photos.items()))


def test_all_the_files_at_once(cli, model, library, tmp_path):
    table, page = tmp_path / "t.csv", tmp_path / "r.html"
    options = ("--out", table, "--report", page, "--sidecar", "txt", "--prefix", "AI:")
    printed = cli("caption", tmp_path / "photos", "--model", model, *options)
    assert printed.out == ""
    assert "8 captioned, 0 had" in printed.err
    expected = [[f"photos/{photo.name}", f"AI: {text}"] for photo, text in library.items()]
    assert [row[:2] for row in csv_rows(table)[1:]] == expected
    assert [photo.with_suffix(".txt").read_text()[:-1] for photo in library] == [
        caption for _, caption in expected
    ]
    again = cli("caption", tmp_path / "photos", "--model", model, *options)
    assert "0 captioned, 8 had" in again.err


def test_a_lower_case_models_captions_become_sentences_in_a_table(cli, library, tmp_path):
    old, photo = support.FIXTURES / "models-v2" / "summary.keras", next(iter(library))
    cli("caption", photo, "--model", old, "--out", tmp_path / "a.csv")
    cli("caption", photo, "--model", old, "--out", tmp_path / "b.csv", "--no-sentence")
    sentence, plain = (csv_rows(tmp_path / name)[1][1] for name in ("a.csv", "b.csv"))
    assert plain.islower() and sentence == f"{plain.capitalize()}."


def test_python_takes_a_model_and_names_what_failed(trained, library, tmp_path):
    (tmp_path / "photos" / "bad.jpg").write_text("not a photo")
    captions, problems = kc.caption_library([tmp_path / "photos", "absent"], trained("soft"))
    assert {photo: caption.text for photo, caption in captions.items()} == library
    assert [path.name for path in problems] == ["absent", "bad.jpg"]


@pytest.mark.slow
def test_fast_is_made_once_and_then_needs_no_tensorflow(
    cli, trained, calibrated, library, tmp_path
):
    first = cli("caption", tmp_path / "photos", "--model", calibrated, "--fast")
    assert first.out.splitlines() == [f"{photo}\t{text}" for photo, text in library.items()]
    assert "only once" in first.err
    table = cli("caption", *library, "--model", calibrated, "--fast", "--out", tmp_path / "t.csv")
    assert "only once" not in table.err
    assert csv_rows(tmp_path / "t.csv")[1][1] == "a blue ball on coal"
    (tmp_path / "renamed.keras").write_bytes(calibrated.read_bytes())
    large = support.draw_ball(support.COLOURS["red"], support.GROUNDS["coal"], size=(1200, 1000))
    large.save(tmp_path / "large.jpg")
    code = """
import sys
from keras_caption.cli.main import main
main(["caption", "--fast", "--json", *sys.argv[1:]])
assert not {"tensorflow", "keras"} & sys.modules.keys()
"""
    arguments = (tmp_path / "large.jpg", "--model", tmp_path / "renamed.keras")
    again = support.run([sys.executable, "-c", code, *arguments])
    assert (again.returncode, again.stderr) == (0, "")
    found, (expected,) = json.loads(again.stdout), trained("mrnn").search(large, num_captions=1)[0]
    assert found["caption"] == expected.text == "a red ball on coal"
    assert found["confidence"] == pytest.approx(expected.confidence, abs=0.1)


@pytest.mark.slow
def test_other_settings_other_weights_or_damage_make_it_anew(cli, calibrated, library, monkeypatch):
    photo = next(iter(library))
    cli("caption", photo, "--model", calibrated, "--fast")

    def refuse(*arguments, **options):
        raise kc.CaptionError("converting again")

    monkeypatch.setattr("keras_caption.export.bundle.write", refuse)
    changed = kc.load(calibrated)
    changed.set_search_defaults(max_length=3)
    changed.save(other := photo.with_name(calibrated.name))
    for arguments in ((calibrated, "--max-length", 3), (other,)):
        assert "again" in cli("caption", photo, "--fast", "--model", *arguments, status=1).err
    assert kc.caption_library(photo, calibrated, fast=True).captions[photo].text == library[photo]
    for stored in cache_folder("fast").glob("search-*/files/*.tflite"):
        stored.write_bytes(stored.read_bytes()[:1000])
    printed = cli("caption", photo, "--fast", "--model", calibrated, status=1)
    assert "was damaged" in printed.err and "converting again" in printed.err


def test_attention_pictures_replace_only_their_own_kind(cli, model, library, tmp_path):
    folder, photo = tmp_path / "one", next(iter(library))
    folder.mkdir()
    picture = photo.rename(folder / "a.png").with_name("a.attention.png")
    command = ("caption", folder, "--model", model, "--attention", folder)
    assert cli(*command).out == cli(*command).out == f"{folder / 'a.png'}\t{library[photo]}\n"
    Image.new("RGB", (300, 300), "white").save(picture)
    command = ("caption", folder / "a.png", *command[2:])
    assert "--overwrite" in cli(*command, status=1).err
    assert Image.open(picture).size == (300, 300)
    cli(*command, "--overwrite")
    assert Image.open(picture).size != (300, 300)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--fast --attention x", "cannot go with --attention"),
        ("--fast --num-captions 3 --beam-width 2", "cannot exceed"),
        ("--num-captions 2 --out t.csv", "one caption for each photo"),
        ("--fast --ensemble {model}", "holds one model"),
        ("--include red --exclude red", "cannot include 'red' and exclude 'red'"),
        ("--report {model} --overwrite", "is an input"),
    ],
)
def test_a_mistake_is_refused(options, cause, cli, model, library):
    options = options.format(model=model).split()
    assert cause in cli("caption", *library, "--model", model, *options, status=1).err
