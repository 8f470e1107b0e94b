"""A model writes as its training captions do, and can still be steered in any letter case."""

import re

import numpy as np
import pytest

import keras_caption as kc
from keras_caption.decoding.repeats import rules_allowing
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.stage import Candidates
from keras_caption.decoding.styling import Styling
from keras_caption.export import runtime
from keras_caption.text.tokens import END, PAD
from tests import support

CAPTIONS = {
    "red": "A red Ball and a red Ball, -18°C.",
    "green": 'A green Ball: 1/2" for $19.99.',
    "blue": "Fluid: no. A blue Ball.",
    "yellow": "Fluid. No yellow Ball.",
}


@pytest.fixture(scope="module")
def photos():
    return [support.draw_ball(support.COLOURS[name], support.GROUNDS["snow"]) for name in CAPTIONS]


@pytest.fixture(scope="module")
def model(photos):
    """Fine-tuned from a model in lower case, whose search forbade repeats."""
    data = kc.prepare(list(zip(photos, CAPTIONS.values(), strict=True)), split="train")
    older = support.tiny_model("nic", kc.Vocabulary(["a", "an", "ball", *CAPTIONS, "and"]))
    older.set_search_defaults(no_repeat_ngram=2, no_repeat_words=True)
    model = older.extended(data.vocabulary)
    model.compile(learning_rate=0.02)
    model.fit(data.dataset("train", model).cache().repeat(200), verbose=0)
    return model


def test_it_writes_signs_capitals_and_repeats(model, photos, tmp_path):
    assert model.caption(photos) == list(CAPTIONS.values())
    model.save(tmp_path / "model.keras")
    assert kc.load(tmp_path / "model.keras").caption(photos, sentence=True) == [*CAPTIONS.values()]


def test_a_new_capital_is_expected_at_the_start_before_any_training(trained, balls):
    twin = trained("transformer").extended(kc.Vocabulary.from_captions(["A cube."] * 2))
    captions = [text.removesuffix(".") for text in twin.caption(list(balls))]
    assert captions == [text.capitalize() for text in balls.values()]


def test_steering_ignores_letter_case(model, photos):
    assert model.caption(photos[1], start="a GREEN") == CAPTIONS["green"]
    assert model.caption(photos[2], include=["ball", "fluid"]) == CAPTIONS["blue"]
    assert re.search(r"\$1\b", model.caption(photos[1], include="$1"))  # and not just "$19.99"
    for text in model.caption(photos, exclude=["ball", "FLUID", "19.99"]):
        assert not any(word in text.lower() for word in (" ball", "fluid", "$19.99"))


def test_the_rule_on_repeats_ignores_letter_case(model, photos):
    assert model.caption(photos[0], no_repeat_ngram=4) == CAPTIONS["red"]
    assert model.caption(photos[0], no_repeat_ngram=3).lower().count("a red ball") == 1


def test_words_that_a_stage_put_in_get_the_capital_and_the_stop():
    vocabulary = kc.Vocabulary.from_captions(["A dog.", "A dog."])
    assert not Styling.of(vocabulary)
    vocabulary.set_appendix(["a", "German shepherd", "iPod"])
    a, shepherd, pod = range(len(vocabulary), len(vocabulary) + 3)
    own = vocabulary.encode(["A dog"]).to_list()[0]
    rows = [[a, shepherd, END, PAD], [pod, END, PAD, PAD], [a, a, pod, END], [*own, END, PAD]]
    (stage,) = Styling.of(vocabulary)
    tokens = stage(Candidates(np.array([rows], np.int32), None), None, None).tokens.numpy()[0]
    assert [*map(vocabulary.decode, tokens)] == ["A German shepherd.", "iPod.", "A a iPod", "A dog"]
    assert (tokens == END).sum(axis=1).tolist() == [1] * 4


@pytest.mark.parametrize(
    ("scenes", "ngram", "words"),
    [
        ([("a red circle and a blue square",)], 2, True),
        ([("a red circle and a red square",), *[("a blue square",)] * 50], 3, False),
        ([("a dog and a dog", "two dogs", "dogs", "some pets", "pets", "two pets")], 2, True),
        ([("红色的球和蓝的方块",)], 2, False),
        ([("it can be seen on a table. " * 4,)], 0, False),
    ],
)
def test_a_rule_on_repeats_stays_only_if_the_captions_keep_it(scenes, ngram, words):
    vocabulary = kc.Vocabulary.from_captions([text for scene in scenes for text in scene] * 2)
    rules = rules_allowing(
        scenes, vocabulary, SearchSettings(no_repeat_ngram=2, no_repeat_words=True)
    )
    assert rules == {"no_repeat_ngram": ngram, "no_repeat_words": words}


def test_fit_keeps_a_rule_that_the_user_chose(model):
    assert model.generator.defaults.no_repeat_ngram > 2
    chosen = support.copy_of(model)
    chosen.set_search_defaults(no_repeat_ngram=2)
    data = kc.prepare([(support.draw_ball("red", "white"), CAPTIONS["red"])], split="train")
    chosen.compile()
    chosen.fit(data.dataset("train", chosen), verbose=0)
    assert chosen.generator.defaults.no_repeat_ngram == 2


def test_a_learned_word_is_written_as_its_captions_have_it(tmp_path):
    texts = ("A {colour} ball on {ground}.",)
    known = support.write_balls(tmp_path / "known", captions=texts)
    new = support.write_balls(tmp_path / "new", {"Magenta": (230, 20, 230)}, 3, texts)
    data = kc.prepare(tmp_path / "known", split="train")
    model = support.tiny_model("mrnn", data.vocabulary)
    model.compile(learning_rate=0.02)
    model.fit(data.dataset("train", model, batch_size=8).cache().repeat(150), verbose=0)
    student = model.learn(kc.prepare(tmp_path / "new"), "magenta")
    # The tiny encoder can hardly tell red from magenta.
    expected = {photo: text for photo, text in (known | new).items() if "red" not in text}
    assert student.caption(list(expected)) == list(expected.values())


@pytest.mark.slow
def test_an_export_writes_the_same(model, photos, tmp_path):
    model.export(tmp_path / "bundle", "tflite", sentence=True)
    device = runtime.Captioner(tmp_path / "bundle")
    for photo, caption in zip(photos, CAPTIONS.values(), strict=True):
        photo.save(tmp_path / "photo.png")
        assert device.caption(tmp_path / "photo.png") == caption
