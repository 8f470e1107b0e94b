import json
import shutil

import pytest

import keras_caption as kc
from keras_caption.cli.main import main
from tests import support


@pytest.fixture
def evaluate(trained_file, tmp_path, monkeypatch, capsys):
    """Runs the command beside `model.keras`, and returns its exit code and output."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained_file("nic"), "model.keras")
    support.write_balls(tmp_path / "photos")

    def run(options):
        code = main(["evaluate", "photos", "--model=model.keras", "--no-meteor", *options.split()])
        return code, capsys.readouterr()

    return run


def test_against_another_model_with_own_synonyms(trained_file, ball_data, tmp_path, caplog):
    model = kc.load(trained_file("soft"))
    model.config.record_training(ball_data.captions("train"), ball_data.photos.digests("train"))
    untrained = support.tiny_model("nic", ball_data.vocabulary)
    options = {"meteor": False, "synonyms": {"red": [], "coal": ["snow"]}}
    page = tmp_path / "page.html"
    scores = kc.evaluate(model, ball_data, against=untrained, report=page, **options)
    against = scores.pop("against")
    assert against["scores"] == kc.evaluate(untrained, ball_data, **options)
    assert (scores["bleu_4"], scores["invented_share"]) == (pytest.approx(1), 0)
    assert against["differences"]["cider"]["difference"] > 1
    assert "too few" in against["verdict"] and "Too few photos" in caplog.text
    assert (scores["copied_share"], against["scores"]["copied_share"]) == (1, None)
    assert "This model trained on 8 of these 8 photos" in caplog.text
    assert page.read_text().count('class="caption"') == 16
    with pytest.raises(kc.CaptionError, match="load"):
        kc.evaluate(untrained, ball_data, against="flickr8k-small")


def test_the_command_replaces_only_its_own_files(evaluate, tmp_path):
    theirs = json.dumps([{"image_id": 1, "caption": "another system's"}])
    (tmp_path / "theirs.json").write_text(theirs)
    (tmp_path / "things.txt").write_text("ball")
    for options, message in [
        ("--results theirs.json", "--overwrite"),
        ("--report theirs.json", "--overwrite"),
        ("--report model.keras --overwrite", "input"),
        ("--synonyms things.txt --results things.txt --overwrite", "input"),
        ("--results same --report same", "both"),
        ("--synonyms missing.txt", "missing.txt"),
    ]:
        code, printed = evaluate(options)
        assert code == 1 and message in printed.err, options
    assert (tmp_path / "theirs.json").read_text() == theirs
    assert evaluate("--results theirs.json --report page.html --overwrite --no-names")[0] == 0
    code, printed = evaluate("--results theirs.json --report page.html --against model.keras")
    assert code == 0 and "model.keras and model.keras write the same captions" in printed.out


def test_an_export_is_scored_and_compared_like_a_model(evaluate, trained, ball_data):
    trained("nic").export("device", "tflite")
    code, printed = evaluate("--model device --against model.keras --split all")
    assert code == 0 and "device and model.keras write the same captions" in printed.out
    assert kc.evaluate("device", ball_data, meteor=False)["bleu_4"] == pytest.approx(1)
    code, printed = evaluate("--model device --beam-width 2")
    assert code == 1 and "search is fixed" in printed.err
