import json
import random
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_caption as kc
from keras_caption.text.loading import tokenizer_of
from keras_caption.text.style import evened
from keras_caption.text.tokens import END, UNKNOWN
from tests import support

CAPTIONS = [
    'a 1/2" brass valve for $19.99',
    "a freezer at -18°C, 20% off",
    "a .5 l flask by B&Q, part XR-7.5/B",
    "Fluid: no. Nodule in the left lung.",
    "Fluid. No nodule in the left lung.",
    "red,round, small ,#tag ##ing <end> <unk> \\1",
    "The man 's dog's Dog’s 'S ball .",
    "EU:n lippu. İki IŞIK, Café café",
    "白纸上有1个红色方块。 一只 狗 iPhone",
    "สี่เหลี่ยมสีแดง บนพื้น",
    "کتا دوڑ رہا ہے۔ می\u200cرود 👩\u200d🔬 कुत्ता।",
]
PRESET = ["a", "dog", "on", "the", "grass", "london", "'s", "t-shirt", "狗", "red panda", "10"]


def through(vocabulary, captions):
    rows = vocabulary.encode(captions).to_list()
    assert all(token > END for ids in rows for token in ids)
    return list(map(vocabulary.decode, rows))


def reopened(vocabulary):
    return tokenizer_of(json.loads(json.dumps(vocabulary.get_config())))


def pieces_of(vocabulary, text):
    return [vocabulary.pieces[token] for token in vocabulary.encode([text]).to_list()[0]]


@pytest.mark.parametrize("options", [{}, {"min_count": 1}, {"max_words": 1}])
def test_captions_come_back_exactly(options):
    vocabulary = kc.Vocabulary.from_captions(CAPTIONS + CAPTIONS[::2] * 3, **options)
    assert through(reopened(vocabulary), CAPTIONS) == CAPTIONS
    assert through(reopened(vocabulary.after(kc.Vocabulary(PRESET))), CAPTIONS) == CAPTIONS


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.text(max_size=12) | st.text("aA'’s -#.3狗ー\n\xa0\u0301ส", max_size=12), max_size=6
    ),
    st.integers(1, 3),
)
def test_any_captions_come_back_but_for_runs_of_white_space(captions, min_count):
    captions = [*captions, "a dog"]
    vocabulary = kc.Vocabulary.from_captions(captions, min_count=min_count)
    expected = [" ".join(text.split()) for text in captions]
    assert through(reopened(vocabulary), captions) == expected
    assert through(reopened(vocabulary.after(kc.Vocabulary(PRESET))), captions) == expected


def test_white_space_is_what_python_takes_for_it():
    spaces = [f"a{c}b" for c in map(chr, range(sys.maxunicode + 1)) if c.isspace()]
    assert set(through(kc.Vocabulary.from_captions(spaces), spaces)) == {"a b"}


def test_it_encodes_inside_tf_data():
    vocabulary = kc.Vocabulary.from_captions(CAPTIONS).with_words(["left lung", "valve"])
    (rows,) = tf.data.Dataset.from_tensors(["", *CAPTIONS]).map(vocabulary.encode)
    assert list(map(vocabulary.decode, rows.to_list())) == ["", *CAPTIONS]


def test_a_file_holds_no_number_no_word_of_one_caption_and_no_phrase():
    private = "Call Ingeborg Quist, Ingeborg of Ward Seven, on 5550142."
    vocabulary = kc.Vocabulary.from_captions([private, "A call on 5550142.", "A call of a dog."])
    stored = json.dumps(vocabulary.get_config())
    assert not any(word in stored for word in ("Ing", "Quist", "Ward", "555", "A call"))
    assert "call" in vocabulary and through(vocabulary, [private]) == [private]


def test_rare_words_share_pieces_and_an_unseen_character_is_unknown():
    chance = random.Random(0)
    stems = ["".join(chance.choices("bcdfglmnpr", k=4)) for _ in range(30)]
    vocabulary = kc.Vocabulary.from_captions([f"a {stem}ssa talo" for stem in stems])
    assert pieces_of(vocabulary, "a talossa") == [" a", " talo", "ssa"]
    assert UNKNOWN in vocabulary.encode(["a ž"]).values.numpy()


def test_a_learned_word_is_read_in_any_case_and_written_in_its_own():
    vocabulary = kc.Vocabulary.from_captions(["A cat sat.", "A cat sat."])
    vocabulary = vocabulary.with_words(["mr whiskers", "rex", "quokka"])
    captions, typed = ["Quokka with a quokka and Rex."], ["Mr. Whiskers", "rex", "Quokka"]
    vocabulary.add_spelling(["mr whiskers", "rex", "quokka"], captions, typed)
    text = "mr whiskers MR. WHISKERS REX Quokka."
    assert through(reopened(vocabulary), [text]) == ["Mr. Whiskers Mr. Whiskers Rex quokka."]
    assert vocabulary.after(vocabulary).get_config() == vocabulary.get_config()
    tuned = kc.Vocabulary.from_captions(captions).after(vocabulary)
    assert through(tuned, captions) == captions
    assert tuned.pieces[: len(vocabulary)] == vocabulary.pieces[: len(vocabulary)]


def test_fine_tuning_starts_new_forms_from_the_words_that_the_model_knew():
    older = kc.Vocabulary(PRESET)
    older.learn_spelling(["A dog in London."])
    model = support.tiny_model("nic", older)
    twin = model.extended(kc.Vocabulary.from_captions(["A dog.", "A dog.", "Dog on GRASS."]))
    vocabulary, rows = twin.vocabulary, twin.decoders[0].words.embedding.numpy()
    assert pieces_of(vocabulary, "Dog on GRASS.") == [" Dog", " on", " GRASS", "."]
    assert vocabulary.decode([older.ids["london"]]) == "London"
    for new, old in [("A", "a"), ("Dog", "dog"), ("GRASS", "grass"), ("##.", "<end>")]:
        known = model.decoders[0].words.embedding.numpy()[older.ids[old]]
        np.testing.assert_array_equal(rows[vocabulary.ids[new]], known)
    assert vocabulary.restyled("a dog on the grass london") == "A dog on the grass London."


def test_only_what_the_image_cannot_tell_is_evened():
    careless = [("A dog runs .", "a dog runs", "A cat runs .", "iPhone 15 , red")]
    assert evened(careless) == [("A dog runs .", "A dog runs .", "A cat runs .", "iPhone 15 , red")]
    shouted = [("A DOG RUNS FAST", "A dog runs", "A cat runs")] + [("A dog", "A cat")] * 10
    assert evened(shouted)[0][0] == "A dog runs fast" and evened(shouted[:1]) == shouted[:1]
    by_image = [("A dog runs.", "A cat runs."), ("A dog runs.",), ("a dog runs", "a cat runs")]
    assert evened(by_image) == by_image


def test_a_stored_vocabulary_encodes_as_it_did():
    words = ["A", "dog", "'s", "##s", "1", "##5", "##.", "狗", " 狗", "##-", "t-shirt", "rex"]
    config = {"kind": "as-written", "words": words, "style": [True, "."], "learned": {"rex": "Rex"}}
    (ids,) = tokenizer_of(config).encode(["A dogs dog's 15. t-shirt- REX 狗狗"]).to_list()
    assert ids == [4, 5, 7, 5, 6, 8, 9, 10, 14, 13, 15, 12, 11]
