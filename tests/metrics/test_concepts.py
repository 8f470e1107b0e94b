import pytest

from keras_caption.errors import CaptionError
from keras_caption.metrics.concepts import mentions, word_scores


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("The Cat's bowl.", ["dog", "CAT"], True),
        ("a cat-shaped cake", ["cat"], True),
        ("a dog catches a bobcat", ["cat"], False),
        ("a fire truck", ["fire truck"], True),
        ("a truck on fire", ["fire truck"], False),
        ("一只熊猫在吃", ["熊猫"], True),
        ("a dog", "cat", False),
    ],
)
def test_mentions(text, words, expected):
    assert mentions(text, words) is expected


def test_counts_images_not_words():
    scores = word_scores(
        ["a cat and a cat", "cats", "a dog", "a dog", "a dog"],
        [["a pet", "a cat"], ["a dog"], ["cats", "a cat"], ["a cat"], ["a dog"]],
        ["cat", "cats"],
    )
    counts = {"predicted": 2, "actual": 3, "correct": 1}
    assert scores == pytest.approx({"precision": 1 / 2, "recall": 1 / 3, "f_score": 0.4} | counts)


def test_absent_concept_scores_zero():
    assert set(word_scores(["a dog"], [["a dog"]], ["cat"]).values()) == {0}


@pytest.mark.parametrize("words", [[], ["cat", ""], ["?"]])
def test_missing_words_are_refused(words):
    with pytest.raises(CaptionError, match="Give one or more words"):
        mentions("a cat", words)
