"""Exports as `evaluate` opens them, and their check on the user's photos."""

import base64
import functools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.export import bundle, runtime, saved_model
from keras_caption.export.exported import is_export, open_export
from keras_caption.export.validation import Comparison, Sample
from tests import support


@pytest.mark.parametrize("format", ["tflite", "savedmodel"])
def test_an_export_opens_and_searches_like_its_model(exported, trained, balls, format):
    folder, model = exported("soft", format), trained("soft")
    export = open_export(folder.parent if format == "savedmodel" else folder)
    assert is_export(folder) and export.image_size == 32
    assert export.settings["beam_width"] == model.generator.settings().beam_width
    for found, expected in zip(export.search(balls), model.search(balls), strict=True):
        assert found[0].text == expected[0].text
        assert [c.score for c in found] == pytest.approx([c.score for c in expected], abs=0.02)


def test_other_paths_are_no_exports_and_half_of_one_is_named(trained_file, tmp_path):
    for path in (trained_file("soft"), tmp_path, tmp_path / "missing", "general"):
        assert not is_export(path) and open_export(path) is None
    alone = shutil.copy(support.FIXTURES / "bundle-v1" / "captioner.tflite", tmp_path)
    with pytest.raises(kc.CaptionError, match="not a whole export"):
        open_export(alone)


@pytest.mark.parametrize("format", ["tflite", "savedmodel"])
def test_an_export_says_nothing_of_its_training_photos(exported, trained, balls, format):
    folder, photo = exported("soft", format), next(iter(balls))
    summary = support.features_of(trained("soft"), photo)[:, 0]
    standardized = np.asarray(trained("soft").standardize(summary[:, None]).summary)
    private = [photo.parent.name.encode(), photo.name.encode(), balls[photo].encode()]
    private += [row.astype(t).tobytes() for row in (summary, standardized) for t in ("f2", "f4")]
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        assert not [each for each in private if each in file.read_bytes()], file


@pytest.mark.parametrize("seed", range(3))
def test_any_bytes_give_the_same_text_everywhere(seed, tmp_path):
    tokens = [
        b"",
        b" a",
        b"\n",
        b"\r\n",
        b"\xc3",
        b"\xa9",
        b"\xe7\x8b",
        b"\x97",
        b"\xf0\x9f",
        b"\0",
    ]
    tokens += [b" ", "\u3000".encode(), "\xa0".encode(), b"\xff", b"\xed\xa0\x80", b"##s"]
    rows = np.random.default_rng(seed).integers(0, len(tokens), (300, 5))
    expected = [b"".join(tokens[i] for i in row).decode(errors="replace").strip() for row in rows]
    served = saved_model.joined_text(tf.gather(tokens, rows))
    assert [text.decode() for text in served.numpy()] == expected
    folder = shutil.copytree(support.FIXTURES / "bundle-v4", tmp_path / "bundle")
    (folder / "tokens.txt").write_bytes(b"".join(base64.b64encode(t) + b"\r\n" for t in tokens))
    assert list(map(runtime.Captioner(folder).text, rows)) == expected


def test_only_a_large_and_sure_loss_is_too_much():
    things = [f"{count} {colour} things" for count in range(10) for colour in support.COLOURS]
    compare = functools.partial(Comparison.of, things, references=[[text] for text in things])
    same, one_slip = compare(things), compare(["nothing", *things[1:]])
    assert same.agreeing == len(things) and "(0.0 lost)" in str(same) and same.is_telling
    assert one_slip.agreeing == len(things) - 1 and not one_slip.loses_much
    assert compare(["nothing"] * (len(things) // 2) + things[len(things) // 2 :]).loses_much
    few = Comparison.of(things[:4], ["nothing", *things[1:4]], [[text] for text in things[:4]])
    assert not few.loses_much and not few.is_telling


def test_the_sample_is_of_validation_photos_or_of_all_that_were_named(held_out, balls):
    assert len(Sample.of(held_out, 32).photos) == 100
    assert len(Sample.of(held_out, 512).photos) == 20
    named = Sample.of(next(iter(balls)).parent, 32)
    assert sorted(text for (text,) in named.captions) == sorted(balls.values())


def test_the_check_reports_and_discards_what_loses_much(
    exported, trained_file, held_out, tmp_path, monkeypatch, capsys
):
    def write(job, staged):
        shutil.copytree(folder, staged, dirs_exist_ok=True)

    folder = shutil.copytree(exported("soft", "tflite"), tmp_path / "made")
    monkeypatch.setattr(bundle, "write", write)
    command = ["export", "--model", str(trained_file("soft")), "--format", "tflite"]
    command += ["--check-on", str(held_out.folder), "--out"]
    assert main([*command, str(tmp_path / "good")]) == 0
    printed = capsys.readouterr()
    assert "100 of 100 captions agree" in printed.err and printed.out == f"{tmp_path / 'good'}\n"

    lines = (folder / "tokens.txt").read_text().splitlines(keepends=True)
    (folder / "tokens.txt").write_text("".join(lines[:4] + lines[:3:-1]))
    assert main([*command, str(tmp_path / "bad")]) == 1
    assert "loses too much on your photos: 0 of 100" in capsys.readouterr().err
    assert not (tmp_path / "bad").exists()
    assert json.loads((tmp_path / "good" / "metadata.json").read_text())["format_version"] == 4
