"""One run of `train`, as a user meets it: what it prints, keeps private and lets be scored."""

import contextlib
import io
import json
import re
import shutil
import zipfile

import pytest

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.metrics.training_record import TrainingRecord
from keras_caption.workflows.run_folder import validation_data
from keras_caption.workflows.unseen_photos import Training, photos_to_score
from tests import support

EPOCHS = 6


def write_photos(folder, widths):
    folder.mkdir(exist_ok=True)
    for number, width in enumerate(widths):
        for colour, rgb in support.COLOURS.items():
            support.draw_ball(rgb, (0, 0, 0), size=(width, 40)).save(
                photo := folder / f"{colour}{number}.png"
            )
            photo.with_suffix(".txt").write_text(f"a {colour} ball")
    return folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("own") / "ward-seven", range(40, 100))


@pytest.fixture(scope="module")
def run(photos):
    """The folder, and all that was printed. CIDEr cannot rise after the first epoch or two."""
    options = f"--encoder tiny --architecture nic --units 16 --embedding-dim 16 --epochs {EPOCHS}"
    folder, printed = photos.with_name("run"), io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        command = ["train", str(photos), "--out", str(folder), "--learning-rate=0.03"]
        assert main([*command, *options.split()]) == 0
    return folder, printed.getvalue()


def test_every_epoch_runs_and_the_log_has_one_scale_and_no_bars(run):
    _, printed = run
    ciders = re.findall(r"^Epoch .*CIDEr ([\d.]+)", printed, re.MULTILINE)
    assert len(ciders) == EPOCHS and "Stopping" not in printed
    assert f"validation CIDEr {max(ciders, key=float)}," in printed
    assert "\r" not in printed and "\b" not in printed


def test_the_record_stays_in_the_folder(run, photos, tmp_path):
    folder, _ = run
    model, data = kc.load(folder), kc.prepare(photos)
    assert model.config.training_record.has_digests(data.photos.digests("train")).all()
    assert validation_data(folder / "model.keras").folder == data.folder
    model.save(tmp_path / "again.keras")
    for file in (shutil.copy(folder / "model.keras", tmp_path), tmp_path / "again.keras"):
        assert b"ward-seven" not in zipfile.ZipFile(file).read("config.json")
        assert kc.load(file).config.training_record is None
    assert validation_data(tmp_path / "model.keras") is None


def test_an_earlier_releases_record_is_used_but_not_saved_again(tmp_path):
    model = kc.load(support.FIXTURES / "learned-v2" / "compiled.keras")
    assert model.config.training_record.photos and model.metadata["trained_on"]["name"]
    model.save(tmp_path / "again.keras")
    again = kc.load(tmp_path / "again.keras")
    assert again.config.training_record is None
    assert again.metadata["trained_on"].keys() == {"images", "captions"}


def test_a_folder_of_new_photos_is_scored_whole(run, tmp_path, capsys):
    held = write_photos(tmp_path / "held", range(100, 110))
    assert main(["evaluate", str(held), "--model", str(run[0]), "--no-meteor", "--json"]) == 0
    printed = capsys.readouterr()
    assert "Scoring 40 images" in printed.err
    assert json.loads(printed.out)["copied_share"] == 1


def test_no_photo_that_shaped_the_model_is_scored(run, photos, tmp_path):
    def scored(source, model, split=None):
        data, splits, *_ = photos_to_score(kc.prepare(source), split, [model])
        return {entry.name for each in splits for entry in data.photos.entries(each)}

    own = kc.prepare(photos)
    train, test = ({entry.name for entry in own.photos.entries(s)} for s in ("train", "test"))
    known = Training(kc.load(run[0]).config.training_record, len(train))
    assert scored(photos, known) == scored(photos, known._replace(record=None)) == test
    assert len(scored(photos, known, "all")) == len(scored(photos, Training(None, 9000))) == 240
    assert scored(write_photos(tmp_path / "resized", range(140, 200)), known) == test
    mixed = write_photos(tmp_path / "mixed", range(100, 110))
    new = scored(mixed, known._replace(record=None))
    for file in photos.glob(min(train).replace("png", "*")):
        shutil.copy(file, mixed / f"copy{file.suffix}")
    assert len(new) == 40 and scored(mixed, known) == new
    everything = TrainingRecord().adding([], (d for s in own.splits for d in own.photos.digests(s)))
    assert scored(photos, Training(everything, 240)) == test


def test_info_takes_the_model_as_its_argument(run, capsys):
    assert main(["info", str(run[0] / "model.keras"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["architecture"] == "nic"
