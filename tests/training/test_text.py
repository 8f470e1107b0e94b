"""Training from captions without photos, and rehearsal."""

import numpy as np
import pytest

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.data import prepared
from keras_caption.encoders.text import TextEncoder
from keras_caption.layers.memory import MOST_GROUPS, directions
from keras_caption.models.config import built_from, config_of
from tests import support


@pytest.fixture
def text(balls, tmp_path):
    (tmp_path / "captions.txt").write_text("\n".join(balls.values()))
    return tmp_path / "captions.txt"


def fitted(architecture, data, repeats=150):
    model = support.tiny_model(architecture, data.vocabulary, grid_size=0)
    model.compile(learning_rate=0.02)
    model.fit(data.dataset("train", model, batch_size=8).repeat(repeats), verbose=0)
    return model


@pytest.mark.parametrize("architecture", ["nic", "blstm", "mrnn", "transformer"])
@pytest.mark.slow
def test_a_model_that_saw_no_photo_captions_photos_without_a_tower(
    architecture, text, balls, tmp_path, monkeypatch
):
    fitted(architecture, kc.prepare(text=text)).save(tmp_path / "model.keras")
    monkeypatch.delattr(support, "tiny_text_encoder")
    assert kc.load(tmp_path).caption(list(balls)) == list(balls.values())


def test_text_fills_in_what_the_photos_lack_and_only_text_gets_noise(balls, tmp_path):
    pictured = {photo: caption for photo, caption in balls.items() if "snow" in caption}
    (tmp_path / "more.txt").write_text("\n".join(set(balls.values()) - set(pictured.values())))
    data = kc.prepare(pictured.items(), split="train", text=tmp_path / "more.txt")
    model = fitted("transformer", data)
    assert model.caption(list(balls)) == list(balls.values())
    assert model.metadata["trained_on"]["images"] == 4

    def by_caption(epoch):
        model.clock.epoch = epoch
        (batch,) = data.dataset("train", model, batch_size=8).as_numpy_iterator()
        texts = map(model.vocabulary.decode, batch["tokens"][:, 0])
        return dict(zip(texts, batch["features"], strict=True))

    first, second = by_caption(0), by_caption(1)
    assert {text for text in first if np.array_equal(first[text], second[text])} == set(
        pictured.values()
    )


def test_interrupted_embedding_keeps_its_finished_shards(text, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(prepared, "SCENES_PER_SHARD", 2)
    encode, calls = TextEncoder.encode, []

    def dies_once(self, scenes):
        calls.append(scenes)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return encode(self, scenes)

    monkeypatch.setattr(TextEncoder, "encode", dies_once)
    data = kc.prepare(text=text)
    model = support.tiny_model("nic", data.vocabulary, grid_size=0)
    with pytest.raises(KeyboardInterrupt):
        data.dataset("train", model)
    data.dataset("train", model)
    data.dataset("train", model)
    assert len(calls) == 5


def test_the_command_trains_from_text_alone_and_refuses_other_text(text, balls, tmp_path, capsys):
    small = ["--encoder", "tiny", "--units", "8", "--embedding-dim", "8", "--epochs", "1"]
    command = ["train", "--text", str(text), "--out", str(tmp_path / "run"), *small]
    assert main(command) == 0
    assert kc.load(tmp_path / "run").metadata["trained_on"]["captions"] == 8
    text.write_text("\n".join(reversed(balls.values())))
    assert main(command) == 1
    assert "the data was" in capsys.readouterr().err


def test_mistakes_come_with_their_remedy(text, tmp_path):
    data = kc.prepare(text=text)
    (tmp_path / "empty.txt").write_text("\n")
    for cause, call in (
        ("grid_size=0", lambda: data.dataset("train", support.tiny_model("nic", data.vocabulary))),
        ("siglip-base", lambda: data.dataset("train", kc.ShowAndTell(data.vocabulary, "resnet18"))),
        ("only text", lambda: kc.evaluate(support.tiny_model("nic", data.vocabulary), data, "val")),
        ("no file at", lambda: kc.prepare(text=["a red ball"])),
        ("empty.txt", lambda: kc.prepare(text=tmp_path / "empty.txt")),
        ("no photos", kc.prepare),
    ):
        with pytest.raises(kc.CaptionError, match=cause):
            call()


@pytest.mark.slow
def test_fine_tuning_keeps_what_the_model_knew_unless_told_not_to(balls, tmp_path):
    base = kc.load(support.FIXTURES / "models-v2" / "summary.keras")
    new = support.write_balls(tmp_path, {"purple": (230, 20, 230)}, captions=("purple {ground}",))
    data = kc.prepare(tmp_path, split="train")

    def kept(start, **options):
        model = start.extended(data.vocabulary, **options)
        model.compile(learning_rate=0.02)
        model.fit(data.dataset("train", model, batch_size=10).repeat(100), verbose=0)
        assert model.caption(list(new)) == list(new.values())
        return sum(model.caption(photo) == caption for photo, caption in balls.items())

    # As a preset does, this one holds its public photos.
    preset = built_from(type(base), {**config_of(base), "memory_size": 2 * MOST_GROUPS})
    preset.standardize.set_weights(base.standardize.get_weights())
    preset.decoders[0].set_weights(base.decoders[0].get_weights())
    photos = directions(preset.standardize(support.features_of(preset, *balls))).numpy()
    preset.memory.store(photos, public=photos)

    # A remembered summary has lost its length, which matters in so few channels.
    assert kept(preset) >= 7
    assert kept(preset, rehearse=False) == 0
    # Eight private photos are too few to remember, which must not keep it from learning.
    assert not len(base.memory.means())
    kept(base)
