import pytest

from keras_caption.metrics.fluency import fluency_shares


@pytest.mark.parametrize(
    ("caption", "repeated", "unfinished"),
    [
        ("a woman and a woman wearing a green hat and black hat", 1, 0),
        ("a man in a hat in a park", 0, 0),
        ("a black dog and a white dog", 0, 0),
        ("A dog plays with a.", 0, 1),
        ("a crowd looks on", 0, 0),
        ("", 0, 1),
    ],
)
def test_faults(caption, repeated, unfinished):
    shares = fluency_shares([caption], [["a dog"]])
    assert (shares["repeated_share"], shares["unfinished_share"]) == (repeated, unfinished)


def test_references_show_which_words_cannot_end_a_caption():
    candidates = ["un chien avec une", "un chien avec une balle"] * 100
    assert fluency_shares(candidates, [["un chat avec une balle"]] * 200)["unfinished_share"] == 0.5


def test_case_and_punctuation_do_not_make_a_caption_distinct():
    shares = fluency_shares(["A dog.", "a dog", "a cat", "a cow"], [["a pet"]] * 4)
    assert shares["distinct_share"] == 0.75


@pytest.mark.parametrize(
    ("caption", "reference", "restated"),
    [
        ("a box of donuts covered in a donut", "a box", 1),
        ("a puppy with puppies", "a dog", 1),
        ("a cookie with cookies", "a plate", 1),
        ("a green and green trolley", "a trolley", 1),
        ("a glass of wine on top of a table", "a glass", 0),
        ("une femme avec une balle", "une fille et une balle", 0),
    ],
)
def test_a_thing_named_twice(caption, reference, restated):
    assert fluency_shares([caption], [[reference]])["restated_share"] == restated
