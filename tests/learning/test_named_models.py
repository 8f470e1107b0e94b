"""A model with a bank of names: through a file, the exports, `learn` and fine-tuning."""

import json

import numpy as np
import pytest

import keras_caption as kc
from keras_caption.data.spec import Examples
from keras_caption.export import runtime
from keras_caption.export.saved_model import served
from keras_caption.models import teaching
from keras_caption.workflows.learning import review
from tests import support
from tests.learning.banks import remembering

FOLDER = support.FIXTURES / "models-v3"


@pytest.fixture(scope="module")
def model():
    """It was trained on the balls, and its bank sees a starfish in `starfish.png` alone."""
    return kc.load(FOLDER / "named.keras")


@pytest.fixture(scope="module")
def photos(balls):
    return [FOLDER / "starfish.png", FOLDER / "unknown.png", *balls]


def described(captions):
    return [[each.text, round(each.confidence, 2), list(each.keywords)] for each in captions]


def test_version_3_gives_its_captions(model, photos, balls):
    found = [beam[0] for beam in model.search(photos)]
    stored = json.loads((FOLDER / "captions.json").read_text())
    assert [each.text for each in found] == [text for text, _, _ in stored]
    assert found[0].keywords == ("starfish",) and found[0].confidence > 10 * found[1].confidence
    assert [each.text for each in found[2:]] == list(balls.values())
    assert model.caption(photos[0], sentence=True) == "A starfish on the sand."
    assert model.vocabulary.decode(model.predict(photos[:1], verbose=0)[0]) == found[0].text
    assert "ball" in model.caption(photos[0], names=False)
    assert model.search(photos[0], ensemble=model)[0][0].keywords == found[0].keywords


def test_version_4_gives_its_captions_and_keeps_its_domain(photos):
    model = kc.load(support.FIXTURES / "models-v4" / "named.keras")
    found = described(beam[0] for beam in model.search(photos[:2]))
    assert found == [
        ["a starfish on the sand", 0.44, ["starfish"]],
        ["a green ball on snow", 0, ["dog"]],
    ]
    assert model.generator.stages.names.domain.shape == (1, 16)


def test_both_exports_name_things_as_keras_does(model, photos, tmp_path):
    expected = described(beam[0] for beam in model.search(photos))
    model.export(tmp_path / "device", format="tflite")
    device = runtime.Captioner(tmp_path / "device")
    assert described(device.describe(photos)) == expected
    model.export(tmp_path / "served")
    with served(tmp_path / "served") as predict:
        best = predict("serving_default", [photos[0].read_bytes()])
    assert best["caption"][0].decode() == expected[0][0]
    assert [word.decode() for word in best["keywords"][0] if word] == expected[0][2]


@pytest.fixture
def tower(model, photos, monkeypatch):
    """Every text points at what sets `unknown.png` apart from the other photos."""
    cosines = np.where(np.arange(len(photos)) == 1, 0.1, -0.1)
    row = np.linalg.pinv(model.embed(photos)) @ cosines
    monkeypatch.setattr("keras_caption.learning.names._PRIOR", 1.0)  # It has few rivals here.
    monkeypatch.setattr(
        "keras_caption.learning.names.embed", lambda _, texts: np.stack([row] * len(texts))
    )


def test_a_name_alone_reaches_its_photo_and_keeps_the_confidence(model, photos, tower, tmp_path):
    model.learn(words=["Sea Urchin", "broccoli"]).save(tmp_path / "model.keras")
    student = kc.load(tmp_path)
    before, after = ([beam[0] for beam in each.search(photos)] for each in (model, student))
    assert after.pop(1).text == "a sea urchin" != before.pop(1).text
    assert [each.text for each in after] == [each.text for each in before]
    assert student.is_calibrated() and student.metadata["learned_words"] == [
        "sea urchin",
        "broccoli",
    ]
    assert student.caption(photos[1], sentence=True) == "A Sea Urchin."
    assert "sea urchin" in student.caption(photos[2], include="sea urchin")
    assert review(student, None, ["Sea Urchin"])[1].startswith("  Sea Urchin: ")


def test_a_model_without_names_borrows_them_and_may_learn_a_word_that_it_knows(
    model, trained, photos, tower, monkeypatch
):
    monkeypatch.setattr(teaching, "load", lambda preset: model)
    teacher = trained("mrnn")
    before, after = teacher.caption(photos), teacher.learn(words="red").caption(photos)
    assert after.pop(1) == "a red" != before.pop(1)
    assert after == before


def test_fine_tuning_takes_over_the_things_that_it_saw(model, photos):
    data = kc.prepare([(photos[0], "a sea star")], split="train")
    student = model.extended(data.vocabulary)
    assert student.rehearsal is None
    student.compile()
    student.fit(data.dataset("train", student), epochs=0, verbose=0)
    assert student.generator.stages.names.domain_names == ["starfish"]
    (found,) = student.search(photos[0], num_captions=1)[0]
    assert "ball" in found.text and "starfish" in found.keywords
    assert found.confidence is not None and not student.is_calibrated()


def test_include_takes_any_name_of_the_bank(model, photos):
    text = model.caption(photos[2], include=["Afghan Hound", "beagle", "coal"])
    assert all(words in text for words in ("afghan hound", "beagle", "coal"))
    with pytest.raises(kc.CaptionError, match="cannot include 'afghan hound' and exclude"):
        model.caption(photos[2], include="afghan hound", exclude="hound")


def test_another_language_gets_no_english_names(model, photos):
    german = kc.Vocabulary.from_captions(["ein roter kreis liegt im gras"])
    assert "starfish" not in model.extended(german).caption(photos[0])


def test_rehearsal_leaves_out_the_photos_that_are_like_the_users(model, balls):
    photo, caption = next(iter(balls.items()))
    teacher = remembering(model, balls)
    student = teacher.extended(model.vocabulary, rehearse=True)
    new = [Examples(support.features_of(model, photo), [(caption,)])]
    rehearsed = [scene[0] for scene in student.dataset_spec().rehearsal(1, new).scenes]
    assert caption not in rehearsed and 0 < len({*rehearsed} & {*balls.values()}) <= len(balls) / 2
