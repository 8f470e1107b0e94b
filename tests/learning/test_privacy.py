"""A model keeps statistics of its training photos, and never the summary of one."""

import io
import zipfile

import h5py
import numpy as np
import pytest
from PIL import Image

import keras_caption as kc
from keras_caption.layers import pooling
from keras_caption.layers.memory import PhotoMemory, directions
from tests import support


def clustered(count, seed=0):
    random = np.random.default_rng(seed)
    kinds = random.normal(size=(5, 64))[random.integers(0, 5, count)]
    return pooling.unit(kinds + random.normal(size=(count, 64))).astype(np.float32)


@pytest.mark.parametrize("count", [0, 1, 15, 16, 31, 32, 333])
def test_every_photo_is_in_one_group_of_many(count):
    photos = clustered(count, seed=count)
    groups = pooling.groups_of(photos)
    assert all(len(group) >= pooling.FEWEST_IN_A_GROUP for group in groups)
    assert sum(map(len, groups)) == (count if count >= pooling.FEWEST_IN_A_GROUP else 0)
    assert (pooling.unit(pooling.group_means(photos)) @ photos.T).max(initial=0) < 0.9


@pytest.mark.parametrize("others", [0, 3, 100])
def test_a_burst_counts_as_one_photo(others):
    picture, *rest = clustered(1 + others)
    burst = pooling.unit(picture + np.random.default_rng(0).normal(size=(40, 64)) / 200)
    means = pooling.group_means(np.array([*burst, *rest]))
    assert (pooling.unit(means) @ picture).max(initial=0) < 0.9


def test_stand_ins_and_boundaries_fit_photos_that_were_not_seen():
    seen, unseen = np.split(clustered(600), 2)
    groups, strangers = pooling.groups_of(seen), clustered(300, seed=1)
    drawn = pooling.stand_ins(pooling.group_means(seen), 300)
    np.testing.assert_allclose(drawn.mean(axis=0), unseen.mean(axis=0), atol=0.05)
    boundaries = np.array(list(map(pooling.boundary, groups)))
    own, other = ((each @ boundaries.T > 1).any(axis=1).mean() for each in (unseen, strangers))
    assert own > 0.9 and other < 0.05


def test_an_older_files_photos_are_pooled_when_it_opens():
    photos, memory = clustered(100), PhotoMemory(128, 64)
    memory.load_own_variables({"photos": np.pad(photos, [(0, 28), (0, 0)])})
    rows = memory.rows.numpy().astype(np.float32)
    assert rows.any(axis=1).sum() in range(4, 7)
    assert (pooling.unit(rows) @ photos.T).max() < 0.9


def test_a_presets_public_photos_are_rehearsed_and_a_users_groups_only_by_stand_ins():
    public, own, memory = clustered(200), clustered(40, seed=1), PhotoMemory(512, 64)
    memory.store(pooling.group_means(public), public)
    np.testing.assert_allclose(memory.to_rehearse(), public, atol=1e-3)
    memory.store(np.concatenate([pooling.group_means(own), memory.means()]))
    memory.load_own_variables({"photos": memory.rows.numpy()})
    drawn, kept = np.split(memory.to_rehearse(), [-200])
    np.testing.assert_allclose(kept, public, atol=1e-3)
    assert pooling.unit(drawn.mean(axis=0)) @ pooling.unit(own.mean(axis=0)) > 0.9


def stored_rows(path, channels):
    arrays = []
    if path.suffix == ".npz":
        arrays += dict(np.load(path)).values()
    else:
        with h5py.File(io.BytesIO(zipfile.ZipFile(path).read("model.weights.h5"))) as file:
            file.visititems(lambda _, x: arrays.append(x[()]) if hasattr(x, "shape") else None)
    fitting = (each for each in arrays if np.shape(each)[-1:] == (channels,))
    return pooling.unit(
        np.concatenate([np.float32(each).reshape(-1, channels) for each in fitting])
    )


@pytest.mark.parametrize("count", [1, 40])
def test_no_file_of_a_run_or_a_lesson_has_a_photos_summary(count, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (count + 1, 4, 4, 3), np.uint8)
    *photos, taught = (Image.fromarray(each).resize((32, 32)) for each in pixels)
    data = kc.prepare([(photo, "a ball on snow") for photo in photos], split="train")
    model = support.tiny_model("mrnn", data.vocabulary, grid_size=0)
    model.compile()
    model.fit(data.dataset("train", model), callbacks=[kc.Checkpoint(tmp_path)], verbose=0)
    student = model.learn(kc.prepare([(taught, "a quokka on snow")], split="train"), "quokka")
    student.save(tmp_path / "model.keras")
    packed = support.features_of(model, *photos, taught)
    summaries = directions(model.standardize(packed)).numpy()
    if count == 1:  # Of more, the mean is rightly like each, as this encoder's are all alike.
        summaries = np.concatenate([summaries, pooling.unit(packed[:, 0])])
    for name in ("checkpoint.npz", "model.keras"):
        assert (stored_rows(tmp_path / name, 16) @ summaries.T).max() < 0.97
    assert bool(len(student.memory.means())) == (count > 1)
