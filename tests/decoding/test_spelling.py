import json
import random

import keras
import pytest

import keras_caption as kc
from keras_caption.decoding.speller import Speller
from keras_caption.export import runtime
from keras_caption.text.tokens import END
from tests import support

CAREFUL = [
    "Tom plays tennis at the U.S. Open.",
    "A boy waves to Tom's dog at 10:30 a.m.",
    "A man hugs Aunt María in front of an open door.",
    "My aunt cheers for the Red Sox at 10:30 a.m. in May.",
    "Two fans of the Red Sox wait for a red bus.",
    "The Red Sox play a game that they may win in May.",
    "Red flowers may grow near St. Patrick's Cathedral.",
    "iPhone cases may lie near the Statue of Liberty.",
    "Mr. Whiskers sleeps on a statue and a tomato.",
]
CARELESS = [
    "A ZEBRA AND A DOG IN THE SNOW",
    "A Zebra Plays Tennis With A Boy",
    "A Dog and a Man Wait for the Bus",
    "a man sleeps near tom and a zebra",
    "A dog runs in the snow. It plays a game",
    "A dog runs .",
]


def written(vocabulary, captions):
    rows = [[*ids, END] for ids in vocabulary.encode(captions).to_list()]
    return Speller(vocabulary, vocabulary.spelling).sentences(
        keras.utils.pad_sequences(rows, padding="post")
    )


def reopened(vocabulary):
    return kc.Vocabulary(**json.loads(json.dumps(vocabulary.get_config())))


@pytest.mark.parametrize("tokenizer", ["word", "wordpiece"])
@pytest.mark.parametrize("copies", [1, 30])
def test_captions_are_written_as_the_careful_ones_were(tokenizer, copies):
    learned = kc.Vocabulary.from_captions((CAREFUL * 2 + CARELESS) * copies, tokenizer=tokenizer)
    new = [
        "Aunt María and Mr. Whiskers wait for the red bus in the snow at the U.S. Open.",
        "The red zebra and my aunt wait near a statue of Tom.",
        "A dog and a man wait for the bus with iPhone cases.",
    ]
    assert written(reopened(learned), [text.lower() for text in CAREFUL + new]) == CAREFUL + new


def test_only_case_and_marks_ever_change():
    vocabulary, chance = kc.Vocabulary.from_captions(CAREFUL * 2 + CARELESS), random.Random(0)
    runs = [vocabulary.split(text)[i : i + 2] for text in CAREFUL for i in range(6)]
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
    words = kc.Vocabulary.from_captions([sentence]).words
    assert written(kc.Vocabulary(words), [sentence]) == [sentence]


@pytest.mark.parametrize(
    "captions",
    [
        ["کتا دوڑ رہا ہے۔"],
        ["一个穿T恤的人。"],
        ["Ein Hund im Gras.", "Ein Mann wirft einen Ball."],
        ["Red Cotton Summer Dress.", "Blue Cotton Shirt."],
    ],
)
def test_other_habits_are_learned(captions):
    assert written(kc.Vocabulary.from_captions(captions), captions) == captions


def test_more_captions_add_their_names_and_spoil_no_old_word():
    old = kc.Vocabulary.from_captions(["A red bus waits in London near the Blue Mosque."])
    new = kc.Vocabulary.from_captions(["A fan of the Red Sox sits on a blue bus.", "in london"])
    both = support.tiny_model("nic", old).extended(new).vocabulary
    sentence = "The Red Sox sits near the Blue Mosque on a red blue bus in London."
    assert written(both, [sentence.lower()]) == [sentence]


def test_a_lesson_changes_the_spelling_of_its_own_words_alone():
    vocabulary = kc.Vocabulary(["a", "on", "grass", "mr", "whiskers", "vespa", "giraffe"])
    captions = ["Vespa stands on the Grass.", "Look, a giraffe."]
    names = ["Mr. Whiskers", "Vespa", "Giraffe"]
    vocabulary.add_spelling(["mr", "whiskers", "vespa", "giraffe"], captions, names)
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
