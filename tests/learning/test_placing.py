import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.decoding.placing import Placer
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.steering import known_phrases, steering_of
from keras_caption.layers.features import Features
from keras_caption.layers.learned_words import Kind, LearnedWords, Lexicon, Term
from keras_caption.text.tokens import END, PAD

WORDS = {
    Kind.A: "a",
    Kind.AN: "an",
    Kind.NUMBER: "two",
    Kind.OF: "of",
    Kind.OTHER: "on with",
    Kind.MODIFIER: "brown and white holding",
    Kind.SINGULAR: "bear man rock photo clock tower",
    Kind.PLURAL: "bears men",
    Kind.LEARNED_AFTER_AN: "echidna echidnas",
    Kind.LEARNED_NAME: "rex",
}
KINDS = {word: kind for kind, words in WORDS.items() for word in words.split()}
VOCABULARY = kc.Vocabulary(KINDS)
SEES = {"echidna": [1.0, -1.0], "rex": [-1.0, 1.0], "nothing": [-1.0, -1.0]}


def placed(rows, sees="echidna", include=(), only_named=False, **settings):
    one, many, rex, bear, bears = map(VOCABULARY.ids.get, "echidna echidnas rex bear bears".split())  # noqa: SIM905
    terms = (
        Term([one, many], [one] * only_named, [(one, many)], [(bear, one), (bears, many)], one),
        Term([rex], [], [], [(bear, rex)], rex),
    )
    learned = LearnedWords([one, rex], len(VOCABULARY), channels=2)
    learned.assign([one, rex], np.eye(2), 0.0)
    learned.lexicon = Lexicon(terms, (0, 0, 0, 0, *KINDS.values()), (VOCABULARY.ids["man"],))
    required = known_phrases(VOCABULARY, include)
    steering = steering_of(VOCABULARY, SearchSettings(**settings), required)
    tokens = np.int32([[[*row, END] + [PAD] * (10 - len(row)) for row in rows]])
    photo = Features(tf.constant([SEES[sees]]), None)
    return Placer(learned, VOCABULARY, steering).place(tf.constant(tokens), photo)[0].numpy()


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ("a brown and white bear on a rock", "an echidna on a rock", {}),
        ("a man holding a bear", "a man holding an echidna", {}),
        ("a man holding bears", "a man holding echidnas", {}),
        ("a photo of a man on a rock", "a photo of an echidna on a rock", {}),
        ("a man on a rock", "a man on an echidna", {"only_named": True}),
        ("two brown men on a rock", "two echidnas on a rock", {}),
        ("a clock tower with a clock", "an echidna with a clock", {}),
        ("a echidna with a bear", "an echidna with a bear", {}),
        ("two brown echidna", "two brown echidnas", {}),
        ("brown and white", "brown and white", {}),
        ("a brown bear on a rock", "rex on a rock", {"sees": "rex"}),
        ("a brown rex on a rock", "rex on a rock", {"sees": "rex"}),
        ("two men on a rock", "two men on a rock", {"sees": "rex"}),
        ("a bear on a rock", "a bear on a rock", {"sees": "nothing"}),
        ("a brown bear", "a brown bear", {"include": ["brown"]}),
        ("a brown bear", "a brown bear", {"exclude": ["echidna"]}),
        ("a brown bear", "a brown bear", {"start": "a brown"}),
    ],
)
def test_a_learned_word_takes_a_known_one_s_place(before, after, options):
    assert VOCABULARY.decode(placed(VOCABULARY.encode([before]).to_list(), **options)[0]) == after


@pytest.mark.parametrize("sees", ["echidna", "rex"])
def test_any_caption_stays_whole_and_gains_one_word_at_most(sees):
    random = np.random.default_rng(0)
    known = np.arange(END + 1, VOCABULARY.ids["echidna"])
    rows = [random.choice(known, random.integers(1, 11)).tolist() for _ in range(300)]
    results = placed(rows, sees)
    for before, after in zip(rows, results.tolist(), strict=True):
        length = after.index(END)
        assert 0 < length <= len(before)
        assert min(after[:length]) > END
        assert not any(after[length + 1 :])
    assert set((results > known[-1]).sum(axis=1)) == {0, 1}


@pytest.mark.parametrize("tokenizer", ["word", "wordpiece"])
def test_a_name_of_several_words_is_one_token(tokenizer):
    vocabulary = kc.Vocabulary(["a", "red", "red panda", "熊 猫", "joe 's"], tokenizer)
    rows = vocabulary.encode(["A red Red Panda, red panda", "熊猫", "Joe's", ""]).to_list()
    assert rows == [[4, 5, 6, 6], [7], [8], []]
    assert list(map(vocabulary.decode, rows[:3])) == ["a red red panda red panda", "熊猫", "joe's"]
