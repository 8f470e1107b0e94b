import pytest

from keras_caption.errors import CaptionError
from keras_caption.metrics.hallucination import Synonyms
from keras_caption.metrics.scorecard import Scorecard
from keras_caption.metrics.scores import score_captions
from keras_caption.metrics.training_record import TrainingRecord


@pytest.mark.parametrize(
    ("caption", "reference", "invented"),
    [
        ("Two puppies on a sofa.", "a dog on a couch", []),
        ("a man's dog and two women", "a dog", ["man", "women"]),
        ("a dog", "a hot dog", ["dog"]),
        ("a teddy bear and a baby elephant", "elephants and a stuffed animal", []),
        ("an orange cat", "a cat", []),
        ("oranges", "an orange", []),
        ("a person on skis", "a skier", []),
        ("a skier", "a person in the snow", ["skier"]),
        ("benches, buses and a bench", "a motorcycle-riding man", ["benches", "buses", "bench"]),
        ("a cat and a cat", "a catalogue", ["cat"]),
    ],
)
def test_invented_words(caption, reference, invented):
    assert Scorecard([caption], [["nothing here", reference]]).invented == [invented]


def test_people_are_counted_among_the_photos_that_have_none():
    captions = ["a man and a dog", "a man and a cat", "a man", "a bus", "a bus"]
    references = [["a dog"], ["a cat"], ["a girl"], ["a bus"], ["a train"]]
    scores = Scorecard(captions, references).scores()
    assert (scores["invented_share"], scores["invented_person_share"]) == (3 / 5, 2 / 4)
    assert list(scores["invented_words"].items()) == [("man", 2), ("bus", 1)]
    assert scores.items() >= score_captions(captions, references, meteor=False).items()


@pytest.mark.parametrize(
    "text",
    [
        "# Tiere\nperson, Mann\nHund, Welpe\n\n猫, 小猫\nKatze",
        'person;Mann;;\r\n"Hund";"Welpe"\r\n;;\r\n猫\t小猫\r\nKatze',
    ],
)
def test_other_languages_need_their_own_synonyms(text):
    captions, references = ["ein Welpe", "ein Mann", "一只小猫"], [["Hund"], ["Katze"], ["狗"]]
    assert Scorecard(captions, references).scores()["invented_share"] is None
    scores = Scorecard(captions, references, synonyms=Synonyms.from_text(text)).scores()
    assert scores["invented_words"] == {"mann": 1, "小猫": 1}
    assert scores["invented_person_share"] == 1 / 3


@pytest.mark.parametrize("text", ["", "# only a comment", "one two three " * 3])
def test_a_file_that_is_no_list_of_synonyms_is_refused(text):
    with pytest.raises(CaptionError, match="commas"):
        Synonyms.from_text(text)


def test_doubled_and_copied_captions():
    captions = ["a giraffe giraffe", "a dog runs", "a dog, a dog", "妈妈在家"]
    record = TrainingRecord().adding(["A dog runs.", "a cat"])
    scores = Scorecard(captions, [["x"]] * 4, trained_on=record).scores()
    assert (scores["doubled_share"], scores["copied_share"]) == (0.25, 0.25)
    assert Scorecard(captions, [["x"]] * 4).scores()["copied_share"] is None
