import collections
import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.data.feature_cache import parse_features, write_features
from keras_caption.data.needs import Workers
from keras_caption.data.rows import plan_rows
from keras_caption.data.stream import Stream
from tests import support

IMAGES, SHARDS = 120, 4


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    """Image n has the feature n + 1, and one to seven captions that repeat the word wn."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("stream")
    groups = [
        [f"w{image} " * random.integers(1, 12) for _ in range(random.integers(1, 8))]
        for image in range(IMAGES)
    ]
    captions = sum(groups, [])
    files = [folder / str(shard) for shard in range(SHARDS)]
    for file, values in zip(files, np.split(np.arange(IMAGES) + 1, SHARDS), strict=True):
        write_features(file, values.astype(np.float16))
    lengths = np.array([len(caption.split()) for caption in captions])
    return Stream(
        files=files,
        images_per_file=[IMAGES // SHARDS] * SHARDS,
        read_images=lambda records, *_: {"features": parse_features(records, (1, 1))},
        rows=plan_rows(list(map(len, groups)), lengths, batch_size=4),
        captions=captions,
        vocabulary=kc.Vocabulary([f"w{image}" for image in range(IMAGES)]),
        weight=1.0,
        epoch_seed=lambda: 1,
    )


def contents(stream, **changes):
    """Per batch, the (image, caption) pairs."""
    return [
        [
            (int(features.item()) - 1, stream.vocabulary.decode(ids))
            for features, lanes in zip(batch["features"], batch["tokens"], strict=True)
            for ids in lanes
            if ids.any()
        ]
        for batch in dataclasses.replace(stream, **changes).dataset().as_numpy_iterator()
    ]


def test_an_epoch_holds_every_caption_once_beside_its_own_image(stream):
    batches = contents(stream)
    pairs = sum(batches, [])
    assert len(batches) == len(stream.dataset())
    assert sorted(text for _, text in pairs) == sorted(text.strip() for text in stream.captions)
    assert all(text.split()[0] == f"w{image}" for image, text in pairs)


def test_the_order_depends_on_the_epochs_seed_alone(stream):
    assert contents(stream) == contents(stream) != contents(stream, epoch_seed=lambda: 2)


def test_buckets_save_padding_and_bound_the_shapes(stream):
    lengths = [b["tokens"].shape[2] for b in dataclasses.replace(stream, few_shapes=True).dataset()]
    assert set(lengths) == set(stream.rows.bucket_lengths + 1)
    assert len(set(lengths)) > 1


def test_workers_read_only_their_shards_and_together_form_the_same_batches(stream, tmp_path):
    parts = []
    for index in range(2):
        files = list(stream.files)
        for other in range(1 - index, SHARDS, 2):
            files[other] = tmp_path / str(other)
            files[other].write_bytes(b"x" * stream.files[other].stat().st_size)
        parts.append(contents(stream, files=files, workers=Workers(2, index, replicas=2)))
    for whole, first, second in zip(contents(stream), *parts, strict=True):
        # Each worker's rows stand twice, as tf.distribute keeps every second part.
        assert collections.Counter(first + second) == collections.Counter(whole * 2)


def test_a_dataset_follows_the_models_seed_and_epoch(ball_data):
    def order(seed, epoch):
        model = support.tiny_model("nic", ball_data.vocabulary, seed=seed)
        dataset = ball_data.dataset("train", model, batch_size=8)
        model.clock.epoch = epoch
        return next(iter(dataset))["tokens"].numpy().tolist()

    assert order(0, 1) == order(0, 1)
    assert order(0, 1) != order(0, 2)
    assert order(0, 1) != order(1, 1)


def test_a_high_unknown_rate_is_reported_with_its_remedy(ball_data, caplog):
    ball_data.dataset("train", support.tiny_model("nic", kc.Vocabulary(["a", "ball", "on"])))
    assert "40% of the words" in caplog.text
    assert "--min-count" in caplog.text


def test_a_view_streams_only_its_images(ball_data):
    view = ball_data.where(lambda entry: "snow" in entry.name)
    model = support.tiny_model("nic", view.vocabulary)
    (batch,) = view.dataset("train", model, batch_size=4)
    (features,) = view.photos.features("train", model.encoder, 8)
    assert "coal" not in view.vocabulary
    assert sorted(tf.reduce_sum(batch["features"], [1, 2])) == sorted(
        tf.reduce_sum(features, [1, 2])
    )


def test_a_batch_is_not_padded_far_beyond_the_data():
    sizes = [plan_rows([1] * 8, np.ones(8, int), size).batch_size for size in (4, 32, 10**30)]
    assert sizes == [4, 32, 8]
