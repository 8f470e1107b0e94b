"""What a bank of names does to a search's tokens, on photos whose every cosine is chosen."""

import dataclasses
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.decoding.naming import Naming
from keras_caption.decoding.naming_rule import Signals, fitted_rule
from keras_caption.decoding.recognition import Look, Recognizer, scene_direction
from keras_caption.decoding.rules import IMPOSSIBLE, scored
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.stage import Candidates, Request
from keras_caption.decoding.steering import UNSTEERED
from keras_caption.decoding.wording import words_of
from keras_caption.layers.features import Standardize
from keras_caption.layers.name_bank import Cue, Name, NameBank
from keras_caption.text.tokens import END
from tests.learning import banks
from tests.learning.banks import photo

BANK = banks.bank_along(np.eye(16))
WORDS = "a an zebra dog dogs brown on of couch sitting bed rex man two table gorilla black wolf"
SCENE, THING = 1.0, -2.0
STANDARDIZE = Standardize((1, 16))


def named(captions, summary, scenic, bank=BANK, length=9, distinct=True, **settings):
    """The texts, the keywords and the probabilities. An empty caption is a lane without one."""
    vocabulary = kc.Vocabulary(WORDS.split())
    vocabulary.set_appendix(words_of(bank))
    memory = SimpleNamespace(nearness=lambda _: tf.constant([[0.5]]))
    with mock.patch(f"{Recognizer.__module__}.scene_direction", lambda: scenic * photo()):
        naming = Naming(bank, vocabulary, STANDARDIZE, memory, [vocabulary.ids["rex"]])
    rows = [[*map(vocabulary.ids.get, text.split()), END, *[0] * 9][:length] for text in captions]
    totals = [-4.0 - lane / 10 if text else IMPOSSIBLE for lane, text in enumerate(captions)]
    beam = scored(tf.constant([rows]), tf.constant([totals]), 0.0)
    request = Request(SearchSettings(length_penalty=0.0, **settings), UNSTEERED, distinct)
    found = naming(Candidates(beam.tokens, beam), STANDARDIZE(summary[None, None]), request)
    assert np.sum(found.tokens == END, axis=2)[0].tolist() == list(map(bool, captions))
    keywords = [vocabulary.decode([i]) for i in found.keywords.numpy()[0] if i]
    right = tf.sigmoid(found.notes["log_odds"]).numpy()[0]
    return list(map(vocabulary.decode, found.tokens.numpy()[0])), keywords, right


def best(*arguments, caption="a zebra on a table", **options):
    return named([caption], *arguments, **options)[0][0]


@pytest.mark.parametrize(
    ("cosines", "expected"),
    [
        ({"starfish": 0.1}, "a starfish"),
        ({"starfish": 0.1, "on_the_sand": 0.05}, "a starfish on the sand"),
        ({"starfish": 0.1, "in_the_snow": 0.05, "on_the_sand": 0.01}, "a starfish"),
        ({"afghan_hound": 0.1, "in_the_snow": 0.05}, "an afghan hound in the snow"),
        ({"afghan_hound": 0.1, "beagle": 0.1}, "a dog"),
        ({"broccoli": 0.1}, "broccoli"),
        ({"beagle": 0.15, "a_person_with": 0.05, "in_the_snow": 0.05}, "a person with a beagle"),
        ({"beagle": 0.1, "a_painting": 0.05, "in_the_snow": 0.05}, "a painting of a beagle"),
        ({"starfish": 0.1, "broccoli": 0.1, "gorilla": 0.1, "a_painting": 0.05}, "a painting"),
        (
            {"beagle": 0.1, "afghan_hound": 0.1, "black_wolf": 0.1, "a_painting": 0.05},
            "a painting of a dog",
        ),
        ({"chart": 0.1, "a_painting": 0.05}, "a chart"),
        ({"gorilla": 0.1}, "a gorilla"),
        ({"gorilla": 0.1, "person": 0.08, "a_person_with": 0.015}, "a zebra on a table"),
        ({"person": 0.1, "a_painting": 0.05}, "a painting of a person"),
    ],
)
def test_a_picture_of_a_thing_gets_only_what_is_seen(cosines, expected):
    assert best(photo(**cosines), THING) == expected


@pytest.mark.parametrize(
    ("caption", "cosines", "expected"),
    [
        ("a brown dog sitting on a bed", {"beagle": 0.15}, "a brown beagle sitting on a bed"),
        ("a man on a dog", {"afghan_hound": 0.15}, "a man on an afghan hound"),
        ("a dog on a bed", {"beagle": 0.15, "afghan_hound": 0.15}, "a dog on a bed"),
    ],
)
def test_a_sure_name_makes_a_noun_exact(caption, cosines, expected):
    assert best(photo(**cosines), THING, caption=caption) == expected


@pytest.mark.parametrize(
    ("caption", "name"),
    [
        ("a brown dog on a bed", "black wolf"),
        ("a dog bed", "beagle"),
        ("a dog of a man", "beagle"),
        ("two dogs on a bed", "beagle"),
    ],
)
def test_no_noun_is_replaced_where_the_sentence_would_break(caption, name):
    texts, _, _ = named([caption, "a man", "a table"], photo(**{name: 0.15}), THING)
    assert [text for text in texts if name in text] == [f"a {name}"]


def test_a_sentence_that_has_a_name_of_two_words_is_kept():
    sentence = "a black wolf on a bed"
    assert best(photo(black_wolf=0.15), THING, caption=sentence) == sentence
    assert best(photo(black_wolf=0.15), THING, caption="a wolf on a black bed") == "a black wolf"


def test_an_unsure_name_gets_a_second_unless_that_is_excluded():
    rivals = [each._replace(broader=()) for each in BANK.names]
    bank = dataclasses.replace(BANK, names=rivals)
    summary = photo(beagle=0.151, afghan_hound=0.15, in_the_snow=0.05)
    assert best(summary, THING, bank) == "a beagle or afghan hound in the snow"
    assert best(summary, THING, bank, exclude=["or"]) == "a beagle in the snow"
    assert best(summary, THING, bank, exclude=["hound"]) == "a beagle in the snow"
    assert best(summary, THING, bank, exclude=["or afghan"]) == "a beagle in the snow"


def test_an_excluded_medium_lends_a_name_no_confidence():
    summary = photo(starfish=0.1, broccoli=0.1, gorilla=0.1, a_painting=0.05)
    assert named(["a zebra"], summary, THING, exclude=["painting"])[2][0] < 0.5


def test_a_scene_keeps_a_sentence_and_prefers_one_whose_noun_is_seen():
    assert best(photo(starfish=0.1), SCENE) == "a zebra on a table"
    texts, _, right = named(["a zebra on a bed", "a dog on a bed"], photo(dog=0.08), SCENE)
    assert texts == ["a dog on a bed", "a zebra on a bed"] and right[0] > right[1]


def test_further_lanes_offer_other_captions_but_an_empty_lane_stays_empty():
    summary = photo(starfish=0.15, broccoli=0.14)
    texts, _, right = named(["a zebra", "a man", ""], summary, THING)
    assert texts == ["a starfish", "broccoli", ""] and right[0] > right[1]


def test_samples_keep_their_order():
    samples = ["a zebra", "a dog on a bed", "a zebra"]
    assert named(samples, photo(beagle=0.08), SCENE, distinct=False)[0] == samples
    found = named(samples, photo(beagle=0.15), THING, distinct=False)[0]
    assert found == ["a beagle", "a beagle on a bed", "a beagle"]


def test_a_users_wishes_come_first():
    beagle = photo(beagle=0.1, in_the_snow=0.05)
    assert best(beagle, THING, exclude=["Beagle", "snow"]) == "a dog"
    assert best(beagle, THING, exclude=["a"], caption="zebra") == "zebra"
    assert best(beagle, THING, caption="zebra", length=3) == "zebra"
    assert best(beagle, THING, caption="rex on a bed") == "rex on a bed"
    assert best(beagle, THING, names=False) == best(beagle, THING, start="a") != "a beagle"


@pytest.mark.parametrize(
    "domain", [{"domain_names": ["dog"]}, {"domain": np.float32([2 * photo(beagle=0.9)])}]
)
def test_photos_like_those_of_a_fine_tuning_are_left_to_the_decoder(domain):
    bank, sentences = dataclasses.replace(BANK, **domain), ["a zebra", "a dog"]
    assert named(sentences, photo(beagle=0.5), THING, bank)[0] == sentences
    assert best(photo(starfish=0.5), THING, bank) == "a starfish"
    taught = dataclasses.replace(bank, learned=["beagle"])
    assert named(sentences, photo(beagle=0.5), THING, taught)[0][0] == "a beagle"


def test_a_learned_name_is_said_whenever_it_is_sure_and_a_borrowed_bank_says_no_other():
    bank = dataclasses.replace(BANK, learned=["starfish"], only_learned=True)
    assert best(photo(starfish=0.1, on_the_sand=0.05), SCENE, bank) == "a starfish on the sand"
    assert best(photo(starfish=0.1, beagle=0.11), THING, bank) == "a zebra on a table"
    assert best(photo(beagle=0.1, a_painting=0.05), THING, bank) == "a zebra on a table"
    foreign = dataclasses.replace(bank, in_english=False)
    assert best(photo(starfish=0.1, on_the_sand=0.05), SCENE, foreign) == "starfish"


def test_a_learned_name_silences_none_of_its_kinds_and_spares_a_users_sentence():
    bank = dataclasses.replace(BANK, learned=["dog"])
    assert best(photo(beagle=0.1), THING, bank) == "a beagle"
    tuned = dataclasses.replace(bank, domain_names=["dog"])
    assert best(photo(beagle=0.15), THING, tuned, caption="two dogs") == "two dogs"


def test_keywords_are_the_sure_names_the_place_and_the_nouns_that_are_seen():
    def keywords(*sentences, **cosines):
        return named(sentences, photo(**cosines), SCENE, names=False)[1]

    assert keywords("a man", beagle=0.1, beach=0.05) == ["beagle", "dog", "beach"]
    assert keywords("a dog", starfish=0.1, dog=0.04) == ["starfish", "dog"]
    assert keywords("a dog", starfish=0.1) == ["starfish"]
    assert keywords("rex on a bed", beagle=0.1) == ["rex", "beagle", "dog"]
    assert keywords("a man", starfish=0.1, a_person_with=0.05) == ["starfish", "person"]
    assert keywords("a man", starfish=0.1, a_painting=0.05, beach=0.05) == ["starfish", "painting"]
    assert keywords("a man", "a dog", starfish=0.1, dog=0.06) == ["starfish", "dog"]


def test_the_rival_of_a_sure_word_is_no_keyword():
    summary = photo(starfish=0.1067, beagle=0.1, afghan_hound=0.1, black_wolf=0.1)
    assert named(["a man"], summary, THING)[1] == ["dog"]


def test_keywords_say_the_class_and_whether_it_is_outdoors():
    words = [Name(word, "a", "sight", texts=0) for word in ("animal", "outdoors")]
    cues = [*BANK.cues[:-1], Cue("outdoors", "shelter", "", 0.02)]  # on the axis of "beach"
    bank = dataclasses.replace(BANK, names=[*BANK.names, *words], cues=cues)
    unsure = photo(beagle=0.1, starfish=0.1, gorilla=0.1, beach=0.05)
    assert named(["a man"], unsure, THING, bank)[1] == ["animal", "outdoors"]
    assert named(["a man"], photo(broccoli=0.1), THING, bank)[1] == ["broccoli"]


def test_no_two_rivals_are_keywords():
    for cosines in np.random.default_rng(0).uniform(0.09, 0.11, (8, 3)):
        kinds = dict(zip(["beagle", "afghan hound", "black wolf"], cosines, strict=True))
        keywords = named(["a man"], photo(**kinds), SCENE, names=False)[1]
        assert "dog" in keywords and len(kinds.keys() & keywords) <= 1


def test_a_names_chance_is_that_of_all_its_kinds():
    summaries = np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32) / 50
    summaries[:, -1], summaries[:, banks.AXES.index("a person with")] = 1, 0
    recognition = Recognizer(BANK)(tf.constant(summaries))
    shares = tf.nn.softmax(recognition.evidence).numpy()
    for name, index in BANK.ids.items():
        kinds = [name in (each.plain, *each.broader) for each in banks.NAMES]
        found = recognition.chance_of(tf.fill([50, 1], index))[:, 0]
        np.testing.assert_allclose(found, shares[:, kinds].sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(np.sum(recognition.groups, axis=1), 1, atol=1e-5)


def test_the_rule_weighs_only_signals_that_exist():
    used = {signal for weights in fitted_rule().values() for signal in weights}
    assert used - {*Signals._fields, *Look._fields} == {"bias"}
    assert scene_direction().shape == (kc.Encoder("siglip-base").feature_shape[1],)


@pytest.mark.parametrize(
    "change",
    [{"priors": np.zeros(3)}, {"words": np.frombuffer(b"[]", np.uint8)}, {"domain": np.zeros(2)}],
)
def test_a_damaged_bank_is_refused(change):
    assert NameBank.from_arrays(BANK.arrays(), 16).ids == BANK.ids
    with pytest.raises(kc.CaptionError, match="damaged"):
        NameBank.from_arrays({**BANK.arrays(), **change}, 16)
