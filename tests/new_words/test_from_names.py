import dataclasses

import numpy as np
import pytest

import keras_caption as kc
from keras_caption.encoders.registry import ENCODERS
from keras_caption.encoders.text import Bridge, TextEncoder
from keras_caption.layers.detectors import directions
from keras_caption.layers.lexicon import Lexicon
from keras_caption.workflows.learning import review
from tests import support


def test_a_name_alone_reaches_its_photo_and_survives_saving(trained, balls, tmp_path, monkeypatch):
    model, photo = trained("mrnn"), tmp_path / "new.png"
    support.draw_ball((128, 128, 128), (128, 128, 128)).save(photo)  # unlike any known photo
    # The tower's every text points at what sets this photo apart from the known ones.
    seen = directions(model.standardize(support.features_of(model, photo))).numpy()
    known = model.decoders[0].detectors.remembered()
    novel = (seen - seen @ np.linalg.pinv(known) @ known) * model.standardize.scale.numpy()[0]
    bridge = Bridge(np.eye(16), np.zeros(16), np.zeros(16), np.eye(16))
    text = TextEncoder("test", lambda: lambda texts: novel.repeat(len(texts), axis=0), bridge)
    monkeypatch.setattr(kc.Encoder, "text_encoder", lambda _: text)

    model.learn(words=["Sea Urchin", "ball"]).save(tmp_path / "model.keras")
    student = kc.load(tmp_path)
    assert student.metadata["learned_words"] == ["sea urchin"]
    *others, new = student.caption([*balls, photo], sentence=True)
    assert new.startswith("A Sea Urchin on ")
    assert others == [f"{caption.capitalize()}." for caption in balls.values()]
    assert review(student, None, ["Sea Urchin", "ball"])[1].startswith("  sea urchin: ")


@pytest.mark.parametrize(
    ("words", "message"),
    [("ball", "already knows 'ball'"), ([], "Name 1 to"), (["?!"], "Cannot learn '\\?!'")],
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
