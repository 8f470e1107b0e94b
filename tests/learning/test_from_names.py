import dataclasses

import pytest

import keras_caption as kc
from keras_caption.encoders.registry import ENCODERS
from keras_caption.layers.learned_words import Lexicon


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "Name 1 to"), (["?!"], "Cannot learn '\\?!'")],
)
def test_mistakes_are_named(trained, words, message):
    with pytest.raises(kc.CaptionError, match=message):
        trained("mrnn").learn(words=words)


def test_an_encoder_without_a_text_tower_says_so(trained, monkeypatch, tmp_path):
    trained("mrnn").save(tmp_path / "model.keras")
    monkeypatch.setitem(ENCODERS, "tiny", dataclasses.replace(ENCODERS["tiny"], text_builder=None))
    with pytest.raises(kc.CaptionError, match=r"no text tower.*captioned photos"):
        kc.load(tmp_path).learn(words="quokka")


@pytest.mark.parametrize(
    "change", [{"forms": [9]}, {"swaps": [[4, 10]]}, {"subject": "5"}, {"context": [[10, 0.5]]}]
)
def test_a_damaged_lexicon_is_refused(change):
    term = {"forms": [5], "untrained": [], "plurals": [], "swaps": [[4, 5]], "subject": 5}
    term["context"] = [[6, 0.5]]
    config = {"version": 1, "kinds": [0] * 10, "people": [4], "terms": [term]}
    assert Lexicon.from_config(config, 10, (5,)).get_config() == config
    with pytest.raises(kc.CaptionError, match="damaged"):
        Lexicon.from_config({**config, "terms": [{**term, **change}]}, 10, (5,))
