import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_caption import CaptionError, Vocabulary
from keras_caption.storage.migrations import model_config
from keras_caption.text.splitting import words_of
from keras_caption.text.tokens import UNKNOWN

OLD_WORDS = ["i\u0307ki", "işık", "hình", "vuông", "有", "1"]

lower_case = functools.partial(Vocabulary.from_captions, lowercase=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A dog's T-shirt, is RED.", ["a", "dog", "'s", "t-shirt", "is", "red"]),
        ("the dog 's ball ; don’t", ["the", "dog", "'s", "ball", "don't"]),
        ('"Stop" - 3.5 km\tto\ngo', ["stop", "3.5", "km", "to", "go"]),
        ("Un CAFE\u0301 à l'ÉTÉ, Straße", ["un", "café", "à", "l'été", "straße"]),
        ("СОБАКА бежит.", ["собака", "бежит"]),
        ("कुत्ता घास पर है।", ["कुत्ता", "घास", "पर", "है"]),
        ("一只狗。ボールと2人", ["一", "只", "狗", "ボ", "ー", "ル", "と", "2", "人"]),
        ("İki kare, IŞIK ve sarı", ["iki", "kare", "ışık", "ve", "sarı"]),
        ("In I\u0307zmir", ["in", "izmir"]),
        ("_một_ hình_vuông", ["một", "hình_vuông"]),
        ("<end> ##ing", ["end", "ing"]),
        ("... !", []),
    ],
)
def test_lower_case_words(text, words):
    assert words_of(text) == words


@pytest.mark.parametrize("tokenizer", ["word", "wordpiece"])
def test_lower_case_captions_come_back(tokenizer):
    captions = ["the dog's jumping", "собака бежит", "कुत्ता घास पर है", "一只狗在草地上", "un café"]
    captions += ["有1个t恤和12.5米的ice cream", "1个 2", "một hình_vuông", "สี่เหลี่ยมสีแดง บนพื้น"]
    vocabulary = lower_case(captions * 2, tokenizer=tokenizer)
    assert [vocabulary.decode(ids) for ids in vocabulary.encode(captions).to_list()] == captions


def test_a_model_of_the_first_format_splits_as_it_did():
    config = model_config(
        {"format_version": 1, "encoder_fingerprint": None, "vocabulary": {"words": OLD_WORDS}}
    )
    vocabulary = Vocabulary(**config["vocabulary"])
    (ids,) = vocabulary.encode(["İki Işık hình_vuông 有1"]).to_list()
    assert [vocabulary.tokens[index] for index in ids] == OLD_WORDS


def test_a_word_is_known_whatever_stands_before_it():
    vocabulary = Vocabulary(["有", "1"])
    assert vocabulary.encode(["有1"]).to_list() == vocabulary.encode(["有 1"]).to_list()


def test_word_pieces_spell_a_word_that_no_caption_has():
    captions = ["jumping walked", "walking dogs", "jumps"]
    vocabulary = lower_case(captions, tokenizer="wordpiece")
    (ids,) = vocabulary.encode(["jumped"]).to_list()
    assert vocabulary.decode(ids) == "jumped"


def test_the_most_frequent_words_are_kept_and_others_are_unknown():
    captions = ["b a", "b c", "b a d d"]
    assert lower_case(captions, min_count=2).words == ("b", "a", "d")
    vocabulary = lower_case(captions, max_words=2)
    assert vocabulary.encode(["a d"]).to_list() == [[5, UNKNOWN]]


def test_no_words_is_an_error():
    with pytest.raises(CaptionError, match="min_count"):
        lower_case(["a b"], min_count=2)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text("aZé'’s -.,3狗ーя्", max_size=20))
def test_splitting_split_words_changes_nothing(text):
    words = words_of(text)
    assert words_of(" ".join(words)) == words
