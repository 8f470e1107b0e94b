import json
import sys

import pytest

import keras_caption as kc
from tests import support


@pytest.fixture
def folder(balls):
    return next(iter(balls)).parent


def test_help_and_info_load_no_tensorflow():
    code = """
import sys
from keras_caption.cli.main import main
main(["info"])
main(["info", "--model", "flickr8k-large"])
assert not {"tensorflow", "keras", "numpy"} & sys.modules.keys()
"""
    result = support.run([sys.executable, "-c", code])
    assert result.returncode == 0, result.stderr
    assert "CIDEr" in result.stdout
    assert "Bidirectional:   yes" in result.stdout


def test_prepare_reports_splits_and_what_it_skipped(cli, tmp_path):
    support.write_balls(tmp_path / "photos")
    (tmp_path / "photos" / "red-snow-0.png").write_bytes(b"not a photo")
    printed = cli(
        "prepare", tmp_path / "photos", "--out", tmp_path / "d", "--split", "val", "--json"
    )
    summary = json.loads(printed.out)
    assert summary["splits"] == {"val": {"images": 7, "captions": 7}}
    assert [item["source"] for item in summary["skipped"]] == ["red-snow-0.png"]


def test_caption_prints_a_line_per_photo_and_a_bad_one_costs_no_other(
    cli, model, balls, folder, tmp_path
):
    cut = tmp_path / "cut.png"
    cut.write_bytes(next(iter(balls)).read_bytes()[:80])
    printed = cli("caption", cut, folder, "absent.jpg", "--model", model, status=1)
    assert printed.out.splitlines() == [f"{path}\t{balls[path]}" for path in sorted(balls)]
    assert "cut.png" in printed.err
    assert "absent.jpg" in printed.err


def test_caption_gives_several_ranked_captions_and_pictures(cli, model, balls, tmp_path):
    photo = next(iter(balls))
    options = ("--model", model, "--num-captions", 4, "--json", "--attention", tmp_path)
    rows = list(map(json.loads, cli("caption", photo, photo, *options).out.splitlines()))[:4]
    assert list(rows[0]) == ["image", "caption", "score", "confidence"]
    assert (rows[0]["image"], rows[0]["caption"]) == (str(photo), balls[photo])
    assert len({row["caption"] for row in rows}) == 4
    assert rows == sorted(rows, key=lambda row: -row["score"])
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_samples_repeat_by_seed(cli, model, balls):
    options = ("--model", model, "--num-captions", 5, "--temperature", 2, "--seed")
    first, again, other = (cli("caption", next(iter(balls)), *options, s).out for s in (1, 1, 2))
    assert first == again != other


def test_evaluate_and_score_agree(cli, model, ball_data, balls, tmp_path):
    results, references, page = (tmp_path / name for name in ("r.json", "refs.json", "page.html"))
    options = ("--results", results, "--report", page, "--words", "red,blue", "--no-meteor")
    scores = json.loads(cli("evaluate", ball_data.folder, "--model", model, "--json", *options).out)
    assert scores["bleu_4"] == pytest.approx(1)
    assert (scores["meteor"], scores["f_score"], scores["distinct_share"]) == (None, 1, 1)
    assert "red-snow-0.png" in page.read_text()
    annotations = [
        {"id": index, "image_id": path.name, "caption": text}
        for index, (path, text) in enumerate(balls.items())
    ]
    images = [{"id": path.name} for path in balls]
    references.write_text(json.dumps({"images": images, "annotations": annotations}))
    again = json.loads(cli("score", results, references, "--json", "--no-meteor").out)
    assert again["cider"] == pytest.approx(scores["cider"])


def test_learn_proposes_learns_and_does_not_overwrite(cli, model, tmp_path):
    photos = support.write_balls(tmp_path / "new", {"purple": (230, 20, 230)}, copies=2)
    learn = ("learn", tmp_path / "new", "--model", model)
    assert cli(*learn).out == "purple\t4\n"
    assert "--overwrite" in cli(*learn, "--words", "purple", "--out", model, status=1).err
    cli(*learn, "--words", "purple", "--out", tmp_path / "new.keras")
    assert "purple" in cli("caption", next(iter(photos)), "--model", tmp_path / "new.keras").out
    facts = json.loads(cli("info", "--model", tmp_path / "new.keras", "--json").out)
    assert (facts["architecture"], facts["learned_words"]) == ("soft", ["purple"])


@pytest.mark.slow
def test_train_from_a_model_adds_words_in_another_language(cli, model, tmp_path):
    photos = support.write_balls(
        tmp_path / "zh", {"红": (220, 30, 30), "绿": (30, 190, 40)}, 3, ("一个{colour}色的球",)
    )
    data = kc.prepare(tmp_path / "zh", split="train")
    options = ("--from", model, "--learning-rate", 0.03, "--epochs", 8, "--batch-size", 1)
    assert (
        "No photo was held out"
        in cli("train", data.folder, "--out", tmp_path / "run", *options).out
    )
    tuned, old = kc.load(tmp_path / "run"), kc.load(model).vocabulary.tokens
    assert tuned.vocabulary.tokens[: len(old)] == old
    assert tuned.caption(list(photos)) == list(photos.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("caption {photo} --model {model} --beam-width 1000", "from 1 to 100"),
        ("caption {photo} --model {model} --beam-width 2 --num-captions 3", "cannot exceed"),
        ("caption {photo} --model {model} --include zebra", "keras-caption learn"),
        ("caption {photo} --model {model} --top-p 0.9 --include red", "cannot go with"),
        ("caption {photo} --model nothing", "flickr8k-small"),
        ("evaluate {data} --model {model} --split test", "Choose one of: train"),
        ("train {data} --out {out} --self-critical", "--from"),
        ("train {data} --out {out} --from {model} --architecture nic", "keeps the model's"),
        ("train {data} --out {out} --bidirectional", "is for --architecture transformer"),
        ("train {data} --out {out} --encoder tiny --weight-decay -1", "weight_decay must be"),
        ("train {data} --out {out} --encoder tiny --dropout 1", "dropout must be"),
        ("train {data} --out {photo}/run --encoder tiny", "is a file, not a folder"),
        ("train {data} --out {out} --epochs 99999999999", "--epochs must be"),
        ("train {data} --out {out} --units 100000", "--units must be"),
        ("caption {photo} --model {model} --temperature 1e-300", "temperature must be"),
    ],
)
def test_a_mistake_gives_one_message(arguments, cause, cli, model, balls, ball_data, tmp_path):
    places = {"photo": next(iter(balls)), "model": model, "data": ball_data.folder, "out": tmp_path}
    printed = cli(*(word.format(**places) for word in arguments.split()), status=1)
    assert printed.out == ""
    assert printed.err.startswith("error: ")
    assert cause in printed.err
