import hashlib

import numpy as np
import pytest

import keras_caption as kc
from keras_caption.data import feature_cache as features
from keras_caption.encoders.encoder import Encoder
from keras_caption.images.photos import load_pixels
from tests import support


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    support.write_balls(tmp_path / "photos", copies=3)
    return kc.prepare(tmp_path / "photos")


def cache(data, encoder):
    shards = [shard for split in data.splits for shard in data.photos.split(split).shards]
    return features.cached_features(data.folder, shards, encoder)


def test_cached_features_are_those_that_captioning_computes(data):
    encoder = Encoder("tiny")
    pixels = np.stack([load_pixels(photo, 32) for photo in data.photos.images("train")])
    (cached,) = data.photos.features("train", encoder, 100)
    np.testing.assert_allclose(cached, encoder.encode(pixels), atol=1e-3)


def test_an_interrupted_cache_keeps_whole_shards_and_encodes_only_the_rest(data, monkeypatch):
    encoder, encode, calls = Encoder("tiny"), features.encode_shard, []

    def dies_once_in_the_second_shard(path, *arguments):
        calls.append(path)
        for image in encode(path, *arguments):
            yield image
            if len(calls) == 2:
                raise KeyboardInterrupt

    monkeypatch.setattr(features, "encode_shard", dies_once_in_the_second_shard)
    with pytest.raises(KeyboardInterrupt):
        cache(data, encoder)
    assert len(list(features.feature_folder(encoder).glob("*.tfrecord"))) == 1
    files = cache(data, encoder)
    assert len(calls) == len(files) + 1
    assert calls.count(calls[0]) == 1


def test_a_cut_off_file_is_encoded_again(data):
    file = cache(data, Encoder("tiny"))[0]
    whole = file.read_bytes()
    file.write_bytes(whole[:-5])
    assert cache(data, Encoder("tiny"))[0].read_bytes() == whole


def test_a_flipped_bit_stops_training_and_names_the_file(data):
    model = support.tiny_model("nic", data.vocabulary)
    model.compile()
    dataset, file = data.dataset("train", model), cache(data, model.encoder)[0]
    damaged = bytearray(file.read_bytes())
    damaged[40] ^= 1
    file.write_bytes(damaged)
    with pytest.raises(kc.CaptionError, match="damaged") as raised:
        model.fit(dataset, verbose=0)
    assert file.name in str(raised.value)


def test_each_grid_has_its_own_cache(data):
    assert not set(cache(data, Encoder("tiny", grid_size=2))) & set(
        cache(data, Encoder("tiny", grid_size=3))
    )


def test_photos_are_hashed_once(data, monkeypatch):
    digests = [hashlib.sha256(photo).digest() for photo in data.photos.images("train")]
    assert data.photos.digests("train") == digests
    monkeypatch.delattr(features, "read_images")
    assert kc.prepare(data.folder).photos.digests("train") == digests
