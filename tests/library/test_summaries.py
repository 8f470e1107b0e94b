"""The store, behind an encoder that gives a photo's shade and counts its work."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from keras_caption.images.photos import PhotoError, load_pixels
from keras_caption.library.summaries import EncodeOnce, SummaryStore
from tests import support


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))


def write(path, shade):
    path.parent.mkdir(exist_ok=True)
    Image.new("L", (4, 4), shade).save(path, "BMP")  # All have the same size.
    return path


@pytest.fixture
def files(tmp_path):
    return [write(tmp_path / "photos" / f"{shade}.bmp", shade) for shade in (10, 20, 30)]


def run(files, exact=True, fingerprint="one", has_grid=False):
    """Each photo's summary, which is half a shade off unless exact, and the shades encoded."""
    encoded = []

    def encode(pixels):
        encoded.extend(pixels[:, 0, 0, 0].tolist())
        return pixels[:, : 1 + has_grid, 0].astype(np.float32) + (0 if exact else 0.5)

    store = SummaryStore(fingerprint, exact)
    once = EncodeOnce(store, lambda photo: load_pixels(photo, 2), encode, has_grid)
    features = once.features(list(map(once.read, files)))
    assert features.shape[1:] == (1 + has_grid, 3)
    return features[:, 0, 0].tolist(), encoded


def in_bulk(files):
    batches = SummaryStore("one", exact=False).unchanged(map(str, files))
    return {file: row[0] for batch in batches for file, row in zip(*batch, strict=True)}


def test_a_photo_is_encoded_once_for_each_encoder(files):
    assert run(files[1:2]) == ([20], [20])
    assert run(files) == ([10, 20, 30], [10, 30])
    assert run(files) == ([10, 20, 30], [])
    assert run(files, fingerprint="other") == ([10, 20, 30], [10, 20, 30])


def test_exact_summaries_serve_all_and_quantised_ones_only_their_like(files):
    run(files[:1])
    assert run(files, exact=False) == ([10, 20.5, 30.5], [20, 30])
    assert run(files) == ([10, 20, 30], [20, 30])
    assert run(files, exact=False) == ([10, 20, 30], [])


def test_an_encoder_with_a_grid_always_runs_and_leaves_its_summary(files):
    assert run(files, has_grid=True)[1] == run(files, has_grid=True)[1] == [10, 20, 30]
    assert run(files) == ([10, 20, 30], [])


def test_a_change_is_noticed_though_size_and_date_stay(files):
    run(files)
    before = files[0].stat()
    while files[0].stat().st_ctime_ns == before.st_ctime_ns:  # The clock ticks coarsely.
        os.utime(write(files[0], 99), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert in_bulk(files) == {str(files[1]): 20, str(files[2]): 30}
    assert run(files) == ([99, 20, 30], [99])


def test_a_moved_library_is_known_by_its_content(files, tmp_path):
    run(files)
    files[0].parent.rename(tmp_path / "moved")
    moved = [tmp_path / "moved" / file.name for file in files]
    moved[0] = moved[0].rename(moved[0].with_name(os.fsdecode(b"caf\xe9.bmp")))
    assert run(moved) == ([10, 20, 30], [])
    assert sorted(in_bulk(moved).values()) == [10, 20, 30]


def test_bulk_reading_gives_each_photo_its_own_by_any_spelling(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_caption.library.summaries._ROWS_AT_ONCE", 4)
    run([write(tmp_path / "ab"[shade % 2] / f"{shade}.bmp", shade) for shade in range(40)])
    (tmp_path / "link").symlink_to(tmp_path / "b")
    monkeypatch.chdir(tmp_path / "a")
    asked = {f"{'../link/' if shade % 2 else ''}{shade}.bmp": shade for shade in range(3, 40, 3)}
    assert in_bulk([*asked, "absent.bmp"]) == asked


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"not a database" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content[:200] + b"\xff" * (len(content) - 200),
        lambda content: content.replace(b"checksum", b"ch\xffcksum"),
        lambda content: content.replace(np.float32(20).tobytes(), np.float32(77).tobytes()),
    ],
)
def test_a_damaged_store_is_rebuilt(damage, files):
    run(files)
    path = SummaryStore("one", True).path
    path.write_bytes(damage(path.read_bytes()))
    assert in_bulk(files).get(str(files[1])) is None
    assert run(files)[0] == [10, 20, 30]
    assert run(files) == ([10, 20, 30], [])


def test_a_read_only_store_is_read_and_says_once_that_it_keeps_nothing(files, monkeypatch, caplog):
    run(files[:1])
    connect = sqlite3.connect

    def read_only(path, *arguments, **options):  # Permissions would not stop root.
        return connect(f"{path.as_uri()}?mode=ro", *arguments, uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    assert (run(files[:1]), caplog.messages) == (([10], []), [])
    assert run(files) == ([10, 20, 30], [20, 30])
    assert ["cannot be kept" in message for message in caplog.messages] == [True]


def test_a_store_that_stays_locked_costs_no_result(files, monkeypatch, caplog):
    monkeypatch.setattr("keras_caption.library.summaries._PATIENCE_SECONDS", 0.01)
    run(files)
    with closing(sqlite3.connect(SummaryStore("one", True).path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert run(files) == ([10, 20, 30], [10, 20, 30])
    assert (run(files)[1], len(caplog.messages)) == ([], 1)


def test_a_cache_that_cannot_be_made_costs_no_result(files, monkeypatch):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(files[0] / "below a file"))
    assert run(files)[0] == [10, 20, 30]


def test_runs_share_a_new_store(tmp_path, caplog):
    files = [write(tmp_path / f"{shade}.bmp", shade) for shade in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, (files[start:] for start in range(4))))
    assert [summaries for summaries, _ in results] == [[*range(start, 60)] for start in range(4)]
    assert (run(files)[1], caplog.messages) == ([], [])


def test_a_pipe_is_not_read_for_its_digest(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(PhotoError, match="is a pipe"):
        run([tmp_path / "pipe.jpg"])


def test_a_store_of_version_1_is_read(tmp_path):
    shutil.copytree(support.FIXTURES / "summaries-v1", tmp_path / "cache" / "summaries")
    assert run([tmp_path / "cache" / "summaries" / "10.bmp"]) == ([10], [])
