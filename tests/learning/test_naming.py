"""What a bank of names does to a search's tokens, on photos whose every cosine is chosen."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.decoding.naming import Footing, Namer, words_of
from keras_caption.layers.name_bank import NameBank
from keras_caption.text.tokens import END
from tests.learning import banks
from tests.learning.banks import photo

BANK = banks.bank_along(np.eye(16))
WORDS = "a an zebra dog dogs brown on couch sitting bed rex man two table"
FAMILIAR, FOREIGN = 0.9, 0.0


def named(captions, summary, familiarity, bank=BANK, exclude=(), length=9, fluency=-0.5):
    vocabulary = kc.Vocabulary(WORDS.split())
    vocabulary.set_appendix(words_of(bank))
    namer = Namer(bank, vocabulary, [vocabulary.ids["rex"]])
    rows = [[*map(vocabulary.ids.get, text.split()), END, *[0] * 9][:length] for text in captions]
    sight = namer.look(tf.constant(summary[None]))
    footing = Footing(tf.constant([[familiarity]]), tf.constant([[fluency]]))
    tokens = namer.rewritten(tf.constant([rows]), sight, footing, exclude)
    assert (np.sum(tokens == END, axis=2) == 1).all()
    keywords = [vocabulary.decode([i]) for i in namer.keywords(tokens, sight).numpy()[0] if i]
    odds = namer.log_odds(tokens, sight).numpy()[0]
    return list(map(vocabulary.decode, tokens.numpy()[0])), keywords, odds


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
        ({"beagle": 0.1, "a_person_with": 0.05, "in_the_snow": 0.05}, "a person with a beagle"),
        ({"beagle": 0.1, "a_painting": 0.05, "in_the_snow": 0.05}, "a painting of a beagle"),
        ({"starfish": 0.1, "broccoli": 0.1, "gorilla": 0.1, "a_painting": 0.05}, "a painting"),
        ({"chart": 0.1, "a_painting": 0.05}, "a chart"),
        ({"gorilla": 0.1}, "a gorilla"),
        ({"gorilla": 0.1, "person": 0.08, "a_person_with": 0.015}, "a zebra on a table"),
        ({"person": 0.1, "a_painting": 0.05}, "a painting of a person"),
    ],
)
def test_a_foreign_photo_gets_only_what_is_seen(cosines, expected):
    assert best(photo(**cosines), FOREIGN) == expected


@pytest.mark.parametrize(
    ("caption", "cosines", "expected"),
    [
        ("a brown dog sitting on a bed", {"beagle": 0.1}, "a brown beagle sitting on a bed"),
        ("a man on a dog", {"afghan_hound": 0.1}, "a man on an afghan hound"),
        ("a dog on a bed", {"beagle": 0.1, "afghan_hound": 0.095}, None),
        ("a brown dog on a bed", {"black_wolf": 0.1}, None),
        ("a dog bed", {"beagle": 0.1}, None),
        ("two dogs on a bed", {"beagle": 0.1}, None),
        ("a zebra on a bed", {"starfish": 0.1}, None),
        ("a zebra on a bed", {"chart": 0.1}, "a chart"),
    ],
)
def test_on_a_familiar_photo_a_name_only_makes_a_noun_exact(caption, cosines, expected):
    assert best(photo(**cosines), FAMILIAR, caption=caption) == (expected or caption)


def test_further_lanes_offer_the_next_names_with_lower_odds():
    summary = photo(starfish=0.1, broccoli=0.09)
    texts, _, odds = named(["a zebra", "a man", "a table"], summary, FOREIGN)
    assert texts[:2] == ["a starfish", "broccoli"] and "table" not in texts[2]
    assert odds[0] > 0 > odds[1] > odds[2]


def test_a_sentence_that_agrees_or_a_scene_with_people_gets_the_benefit_of_the_doubt():
    def kept(caption, fluency=-0.5, **cosines):
        steps = np.linspace(FOREIGN, FAMILIAR, 12, dtype=np.float32)
        found = (best(photo(**cosines), each, caption=caption, fluency=fluency) for each in steps)
        return sum("bed" in text for text in found)

    assert kept("a zebra on a bed", dog=0.1) < kept("a zebra on a bed", dog=0.1, a_person_with=0.01)
    assert kept("a dog on a bed", -2.0, dog=0.1) < kept("a dog on a bed", dog=0.1) < 12


def test_a_page_is_one_though_its_kind_is_unsure():
    pages = [name._replace(group="page") for name in BANK.names]
    summary = photo(chart=0.101, broccoli=0.1, starfish=0.1)
    assert best(summary, FAMILIAR, dataclasses.replace(BANK, names=pages)) == "a chart"


@pytest.mark.parametrize(
    ("learned", "only_learned", "expected"),
    [(["dog"], False, "a beagle"), (["dog", "beagle"], True, "a beagle"), (["dog"], True, "a dog")],
)
def test_a_learned_broader_word_silences_none_of_its_kinds(learned, only_learned, expected):
    bank = dataclasses.replace(BANK, learned=learned, only_learned=only_learned)
    assert best(photo(beagle=0.1), FOREIGN, bank) == expected


def test_a_word_that_was_learned_from_photos_agrees_as_its_kind_would():
    vocabulary = kc.Vocabulary(["rex", "dog", "zebra"])
    namer = Namer(BANK, vocabulary, [vocabulary.ids["rex"]])
    tokens = tf.constant([[[vocabulary.ids[word], END] for word in ("rex", "dog", "zebra")]])
    rex, dog, zebra = namer.agreement(tokens, namer.look(photo(beagle=0.1)[None]))[0]
    assert rex == dog > 0 > zebra


def test_a_users_wishes_come_first():
    beagle = photo(beagle=0.1, in_the_snow=0.05)
    assert best(beagle, FOREIGN, exclude=["Beagle", "snow"]) == "a dog"
    assert best(beagle, FOREIGN, exclude=["a"], caption="zebra") == "zebra"
    assert best(beagle, FOREIGN, caption="zebra", length=3) == "zebra"
    assert best(beagle, FOREIGN, caption="rex on a bed") == "rex on a bed"
    ceded = dataclasses.replace(BANK, ceded=["dog", "painting"])
    assert best(photo(beagle=0.1, a_painting=0.05), FOREIGN, ceded, caption="a dog") == "a dog"
    assert best(photo(starfish=0.1), FOREIGN, ceded) == "a starfish"
    assert best(photo(beagle=0.1), FOREIGN, ceded) == "a beagle"
    assert best(photo(dog=0.1), FOREIGN, ceded) == "a zebra on a table"


def test_a_borrowed_bank_says_only_what_was_learned():
    bank = dataclasses.replace(BANK, learned=["starfish"], only_learned=True)
    assert best(photo(starfish=0.1, on_the_sand=0.05), FAMILIAR, bank) == "a starfish on the sand"
    assert best(photo(beagle=0.1, a_painting=0.05), FOREIGN, bank) == "a zebra on a table"
    foreign = dataclasses.replace(bank, in_english=False)
    assert best(photo(starfish=0.1, on_the_sand=0.05), FAMILIAR, foreign) == "starfish"


def test_keywords_are_the_likely_names_the_place_and_the_captions_true_nouns():
    def keywords(caption, **cosines):
        return named([caption], photo(**cosines), FAMILIAR)[1]

    assert keywords("a man", beagle=0.1, beach=0.05) == ["beagle", "dog", "beach"]
    assert keywords("a dog", starfish=0.1, dog=0.04) == ["starfish", "dog"]
    assert keywords("a dog", starfish=0.1) == ["starfish"]
    assert keywords("rex on a bed", beagle=0.1) == ["rex", "beagle", "dog"]
    assert keywords("a man", starfish=0.1, a_person_with=0.05) == ["starfish", "person"]
    assert keywords("a man", starfish=0.1, a_painting=0.05, beach=0.05) == ["starfish", "painting"]


def test_a_names_chance_is_that_of_all_its_kinds():
    summaries = np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32) / 50
    summaries[:, -1], summaries[:, banks.AXES.index("a person with")] = 1, 0
    sight = Namer(BANK, kc.Vocabulary(["a"]), ()).look(tf.constant(summaries))
    shares = tf.nn.softmax(sight.evidence).numpy()
    for name, index in BANK.ids.items():
        kinds = [name in (each.plain, *each.broader) for each in banks.NAMES]
        found = np.sum(sight.chances.numpy() * (sight.names.numpy() == index), axis=1)
        np.testing.assert_allclose(found, shares[:, kinds].sum(axis=1), atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [{"priors": np.zeros(3)}, {"words": np.frombuffer(b"[]", np.uint8)}, {"offset": np.zeros(2)}],
)
def test_a_damaged_bank_is_refused(change):
    assert NameBank.from_arrays(BANK.arrays(), 16).ids == BANK.ids
    with pytest.raises(kc.CaptionError, match="damaged"):
        NameBank.from_arrays({**BANK.arrays(), **change}, 16)
