import collections
import dataclasses
import hashlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.data.feature_cache import parse_features, write_features
from keras_caption.data.spec import Workers, provenances_of
from keras_caption.data.stream import Stream, plan_rows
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


@pytest.fixture(scope="module")
def batches(stream):
    return contents(stream)


def test_an_epoch_holds_every_caption_once_beside_its_own_image(stream, batches):
    pairs = sum(batches, [])
    assert len(batches) == stream.rows.steps
    assert sorted(text for _, text in pairs) == sorted(text.strip() for text in stream.captions)
    assert all(text.split()[0] == f"w{image}" for image, text in pairs)


def test_the_order_depends_on_the_epochs_seed(stream, batches):
    assert batches != contents(stream, epoch_seed=lambda: 2)


@pytest.fixture
def global_seed():
    yield keras.utils.set_random_seed
    tf.random.set_seed(None)


def test_no_global_seed_changes_the_order_or_the_first_weights(stream, batches, global_seed):
    def weights():
        model = support.tiny_model("nic", stream.vocabulary)
        return [each.tolist() for each in model.get_weights()]

    unseeded = weights()
    for seed in (0, 7):
        global_seed(seed)
        assert (contents(stream), weights()) == (batches, unseeded)
        assert tf.compat.v1.get_seed(None)[0] == seed  # The user's own seed stays set.


def test_buckets_save_padding_and_bound_the_shapes(stream):
    lengths = [b["tokens"].shape[2] for b in dataclasses.replace(stream, few_shapes=True).dataset()]
    assert set(lengths) == set(stream.rows.bucket_lengths + 1)
    assert len(set(lengths)) > 1


def test_workers_read_only_their_shards_and_together_form_the_same_batches(
    stream, batches, tmp_path
):
    parts = []
    for index in range(2):
        files = list(stream.files)
        for other in range(1 - index, SHARDS, 2):
            files[other] = tmp_path / str(other)
            files[other].write_bytes(b"x" * stream.files[other].stat().st_size)
        parts.append(contents(stream, files=files, workers=Workers(2, index, replicas=2)))
    for whole, first, second in zip(batches, *parts, strict=True):
        # Each worker's rows stand twice, as tf.distribute keeps every second part.
        assert collections.Counter(first + second) == collections.Counter(whole * 2)


def test_a_dataset_follows_the_models_seed_and_epoch(ball_data):
    def orders(seed):
        model = support.tiny_model("nic", ball_data.vocabulary, seed=seed)
        dataset = ball_data.dataset("train", model, batch_size=8)
        for epoch in (1, 2, 1):
            model.clock.epoch = epoch
            yield next(iter(dataset))["tokens"].numpy().tolist()

    first, second, first_again = orders(seed=0)
    assert first == first_again != second
    assert first != next(orders(seed=1))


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


def test_a_dataset_knows_which_photos_it_has_handed_out(ball_data, balls):
    view = ball_data.where(lambda entry: "red" not in entry.name)
    model = support.tiny_model("nic", view.vocabulary)
    dataset = view.dataset("train", model, batch_size=2)
    served, cached = provenances_of(dataset)[0].served, dataset.take(1).cache()
    list(dataset)
    assert len(served.read().photo_digests) == 6
    served.begin()
    (batch,) = cached
    texts = [model.vocabulary.decode(row[0]) for row in batch["tokens"].numpy()]
    photos = [path.read_bytes() for path, text in balls.items() if text in texts]
    seen = served.read()
    assert sorted(seen.captions) == sorted(texts)
    assert set(seen.photo_digests) == {hashlib.sha256(photo).digest() for photo in photos}
    served.begin()
    list(cached)
    assert set(texts) <= set(served.read().captions)


def test_a_batch_is_not_padded_far_beyond_the_data():
    sizes = [plan_rows([1] * 8, np.ones(8, int), size).batch_size for size in (4, 32, 10**30)]
    assert sizes == [4, 32, 8]
