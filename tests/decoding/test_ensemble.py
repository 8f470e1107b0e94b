import json

import keras
import numpy as np
import pytest

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.decoding import search
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.steps import averaged
from tests import support
from tests.decoding.scripted import (
    assert_ranked,
    every_caption,
    random_table,
    score,
    stepper,
    unpack,
)

STORED = support.FIXTURES / "models-v1"


@pytest.fixture(scope="module")
def nic():
    return kc.load(STORED / "nic.keras")


def test_a_wide_beam_of_averaged_steps_equals_exhaustive_search():
    tables = [random_table(seed) for seed in range(3)]
    mean = np.log(np.mean(np.exp(tables), axis=0))
    together = averaged([stepper(table, 2) for table in tables])
    beams = unpack(search.search([together], SearchSettings(beam_width=40, max_length=3)))
    for image, found in enumerate(beams):
        assert_ranked(found, {words: score(mean, image, words, 0.7) for words in every_caption(3)})


def test_a_model_with_itself_writes_what_it_writes_alone():
    model = kc.load(STORED / "blstm.keras")
    (found,) = model.search(
        support.draw_ball(support.COLOURS["red"], support.GROUNDS["snow"]), ensemble=model
    )
    expected = json.loads((STORED / "captions.json").read_text())["blstm"]
    assert dict(found) == pytest.approx(dict(expected), abs=1e-4)


def test_encoders_may_differ_and_the_commands_agree_with_python(
    nic, balls, ball_data, tmp_path, capsys
):
    backbone = keras.Sequential([keras.Input((12, 12, 3)), keras.layers.AveragePooling2D(4)])
    other = support.tiny_model("mrnn", nic.vocabulary, encoder=kc.Encoder(backbone))
    other.save(tmp_path / "other.keras")
    photo = next(iter(balls))
    with photo.open("rb") as file:  # It can be read only once.
        (expected,) = other.search(file, ensemble=[nic])
    assert expected[0].text == "a red ball on snow" != other.caption(photo)

    models = ["--model", str(STORED / "nic.keras"), "--ensemble", str(tmp_path / "other.keras")]
    assert main(["caption", str(photo), *models, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["caption"], printed["confidence"]) == (expected[0].text, None)
    assert printed["score"] == pytest.approx(expected[0].score, abs=1e-5)
    swapped = ["--model", models[3], "--ensemble", models[1]]  # The untrained one leads.
    assert main(["evaluate", str(ball_data.folder), *swapped, "--json", "--no-meteor"]) == 0
    assert json.loads(capsys.readouterr().out)["bleu_4"] > 0.3


def test_other_vocabularies_and_other_things_are_refused(nic):
    words = nic.vocabulary.words
    for other, message in (
        (("cat", *words), "only one of them knows 'cat'"),
        (words[::-1], "order"),
    ):
        with pytest.raises(kc.CaptionError, match=f"vocabularies.*model 3.*{message}"):
            nic.caption(
                "unread.jpg", ensemble=[nic, support.tiny_model("nic", kc.Vocabulary(other))]
            )
    with pytest.raises(kc.CaptionError, match="load"):
        nic.caption("unread.jpg", ensemble="other.keras")
