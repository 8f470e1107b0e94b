import functools
import shutil

import numpy as np
import pytest

import keras_caption as kc
from keras_caption.export import parity, saved_model
from keras_caption.export.probes import probe_pixels
from keras_caption.text.caption import Caption
from tests import support

PROBES = probe_pixels(32)


@pytest.fixture
def soft(trained):
    return trained("soft")


@pytest.fixture(scope="module")
def changed(trained):
    model = support.copy_of(trained("soft"))
    embedding = model.decoders[0].words.embedding
    embedding.assign(embedding.numpy()[::-1])
    return model


def test_one_stray_caption_passes_but_not_two_or_other_scores(soft):
    best = [beam[0] for beam in soft.search(PROBES)]
    stray = [Caption("ball", caption.score) for caption in best]
    parity.same_captions(soft.pipeline(), soft.generator.settings(), PROBES, stray[:1] + best[1:])
    for wrong in (
        stray[:2] + best[2:],
        [Caption(text, score - 0.1) for text, score in best],
        [Caption("", np.nan), *best[1:]],
        [beam[1] for beam in soft.search(PROBES)],
    ):
        with pytest.raises(kc.CaptionError, match="does not match the Keras model"):
            parity.same_captions(soft.pipeline(), soft.generator.settings(), PROBES, wrong)


def test_either_side_of_a_tie_passes(soft):
    model = support.copy_of(soft)
    words = model.decoders[0].words
    ball, twin = (model.vocabulary.tokens.index(word) for word in ("ball", "on"))
    for weight in (words.embedding, words.bias):
        values = weight.numpy()
        values[twin] = values[ball]
        weight.assign(values)
    beams = model.search(PROBES)
    tied = int(np.argmin([beam[0].score - beam[1].score for beam in beams]))
    # Thrice, since one differing caption would pass anyway.
    pixels, runners_up = PROBES[[tied] * 3], [beams[tied][1]] * 3
    parity.same_captions(model.pipeline(), model.generator.settings(), pixels, runners_up)


def test_a_quantised_encoder_may_be_noisy_but_not_wrong(soft):
    features = np.asarray(soft.standardize(soft.encoder.encode(PROBES)).pack())
    noise = np.random.RandomState(0).normal(size=features.shape) * features.std()
    parity.similar_features(soft.pipeline(), PROBES, features + 0.2 * noise)
    one_wrong = np.concatenate([features[:1] + 2 * noise[:1], features[1:]])
    for wrong in (noise, one_wrong, features * np.nan, features * 0):
        with pytest.raises(kc.CaptionError, match="other features"):
            parity.similar_features(soft.pipeline(), PROBES, wrong)


def test_a_failed_export_leaves_the_earlier_one(changed, exported, tmp_path, monkeypatch):
    folder = shutil.copytree(exported("soft", "savedmodel"), tmp_path / "1")
    before = (folder / "saved_model.pb").read_bytes()
    copy = functools.partial(shutil.copytree, folder, dirs_exist_ok=True)
    monkeypatch.setattr(saved_model, "write", lambda job, staged: copy(staged))
    with pytest.raises(kc.CaptionError, match="discarded"):
        changed.export(folder)
    assert list(tmp_path.iterdir()) == [folder]
    assert (folder / "saved_model.pb").read_bytes() == before
