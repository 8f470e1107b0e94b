import random

import keras
import pytest

import keras_caption as kc
from keras_caption.decoding.speller import Speller
from keras_caption.export import runtime
from keras_caption.text.tokens import END
from tests import support

SENTENCES = [
    "Tom plays tennis at the U.S. Open.",
    "A boy waves to Tom's dog at 10:30 a.m.",
    "Two fans of the Red Sox wait for a red bus.",
    "iPhone cases lie near an open door and a tomato.",
]
STORED = {
    "version": 1,
    "forms": ["Tom", "iPhone", "Red Sox", "U.S.", "U.S. Open", "a.m."],
    "guesses": {"sox": "Sox"},
    "stops": {},
}


def lower_case(captions, **options):
    return kc.Vocabulary.from_captions(captions, lowercase=True, **options)


def stored(**options):
    return kc.Vocabulary(
        **{**lower_case(SENTENCES * 2, **options).get_config(), "spelling": STORED}
    )


def written(vocabulary, captions):
    rows = [[*ids, END] for ids in vocabulary.encode(captions).to_list()]
    return Speller(vocabulary, vocabulary.spelling).sentences(
        keras.utils.pad_sequences(rows, padding="post")
    )


@pytest.mark.parametrize("tokenizer", ["word", "wordpiece"])
def test_a_stored_spelling_restores_its_words_and_phrases(tokenizer):
    assert written(stored(tokenizer=tokenizer), [text.lower() for text in SENTENCES]) == SENTENCES


def test_only_case_and_marks_ever_change():
    vocabulary, chance = stored(), random.Random(0)
    runs = [vocabulary.split(text)[i : i + 2] for text in SENTENCES for i in range(6)]
    plain = [" ".join(sum(chance.choices(runs, k=4), [])) for _ in range(300)]
    sentences = written(vocabulary, plain)
    assert vocabulary.encode(sentences).to_list() == vocabulary.encode(plain).to_list()
    assert all(text.endswith(".") and ".." not in text for text in sentences)


@pytest.mark.parametrize(
    "sentence",
    [
        "Éclairs on a plate.",
        "Собака бежит.",
        "İki kız koşuyor.",
        "一只狗有1个球。",
        "कुत्ता दौड़ रहा है।",
        "หมาวิ่ง",
        "ძაღლი გარბის.",
        "2 dogs.",
    ],
)
def test_without_a_spelling_a_capital_and_a_stop_suit_the_script(sentence):
    words = lower_case([sentence]).words
    assert written(kc.Vocabulary(words), [sentence]) == [sentence]


def test_a_new_spelling_holds_single_words_only():
    captions = ["Red cars wait near Ingeborg Quist. Then a red bus.", "iPhone in London"]
    assert set(lower_case(captions).spelling.forms) == {"Ingeborg", "Quist", "iPhone", "London"}


def test_a_lesson_changes_the_spelling_of_its_own_words_alone():
    vocabulary = kc.Vocabulary(["a", "on", "grass", "mr whiskers", "vespa", "giraffe"])
    captions = ["Vespa stands on the Grass.", "Look, a giraffe."]
    names = ["Mr. Whiskers", "Vespa", "Giraffe"]
    vocabulary.add_spelling(["mr whiskers", "vespa", "giraffe"], captions, names)
    sentence = "A giraffe on Mr. Whiskers on a Vespa on grass."
    assert written(vocabulary, [sentence.lower()]) == [sentence]


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "Upgrade"), ({"forms": [1]}, "damaged")]
)
def test_a_spelling_that_cannot_be_read_is_refused(change, message):
    config = kc.Vocabulary(["a"]).get_config()
    with pytest.raises(kc.CaptionError, match=message):
        kc.Vocabulary(**{**config, "spelling": {**config["spelling"], **change}})


def test_a_model_writes_sentences_on_request_with_the_same_scores(balls, ball_data, tmp_path):
    model, photo = kc.load(support.FIXTURES / "models-v1" / "mrnn.keras"), next(iter(balls))
    (plain,) = model.search(photo)
    assert model.caption(photo, sentence=True) == "A red ball on snow."
    model.vocabulary.learn_spelling(["They throw a Red Ball here."])
    model.save(tmp_path / "spelled.keras")
    assert kc.load(tmp_path / "spelled.keras").vocabulary.spelling.forms
    (spelled,) = model.search(photo, sentence=True)
    assert (plain[0].text, spelled[0].text) == ("a red ball on snow", "A Red Ball on snow.")
    assert [each.score for each in spelled] == [each.score for each in plain]
    assert model.sample(photo, top_k=1, sentence=True)[0][0].text == spelled[0].text

    results = tmp_path / "results.json"
    scores = kc.evaluate(model, ball_data, meteor=False, sentence=True, results=results)
    assert scores == kc.evaluate(model, ball_data, meteor=False)
    assert spelled[0].text in results.read_text()


def test_a_bundle_keeps_the_spelling_and_the_steering(balls, tmp_path):
    model, photo = kc.load(support.FIXTURES / "models-v1" / "mrnn.keras"), next(iter(balls))
    model.vocabulary.learn_spelling(["They throw a Blue Ball here."])
    settings = {"sentence": True, "start": "a blue", "exclude": "on snow", "diversity": 1}
    model.export(tmp_path / "bundle", "tflite", **settings)
    device = runtime.Captioner(tmp_path / "bundle")
    texts = device.texts(device.outputs(device.encode(device.pixels(photo))))
    assert texts == [caption.text for caption in model.search(photo, **settings)[0]]
    assert device.caption(photo).startswith("A Blue Ball")
