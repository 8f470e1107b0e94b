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
from keras_caption.library.summaries import EncodeOnce, SummaryStore, forget_deleted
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


def stored_bytes(tmp_path):
    return b"".join(path.read_bytes() for path in (tmp_path / "cache" / "summaries").iterdir())


def holds(tmp_path, shade):
    return np.full(3, shade, "<f4").tobytes() in stored_bytes(tmp_path)


def test_deleted_photos_leave_no_trace_in_any_store(files, tmp_path):
    secret = write(tmp_path / "photos" / "the ward" / "x-ray.bmp", 77)
    elsewhere = write(tmp_path / "photos 2" / "other.bmp", 88)
    for fingerprint in ("one", "two-b"):
        run([*files, secret, elsewhere], fingerprint=fingerprint)
    assert holds(tmp_path, 77) and b"the ward" in stored_bytes(tmp_path)
    shutil.rmtree(secret.parent)
    for photo in (files[0], elsewhere):
        photo.unlink()
    forget_deleted(tmp_path / "photos", files[2:])  # The run skipped a photo that exists.
    assert [holds(tmp_path, shade) for shade in (10, 20, 30, 77, 88)] == [0, 1, 1, 0, 1]
    assert not any(name in stored_bytes(tmp_path) for name in (b"the ward", b"x-ray", b"10.bmp"))
    assert run(files[1:]) == ([20, 30], [])


def test_a_photo_behind_a_link_is_forgotten_too(files, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "link").symlink_to(tmp_path / "photos")
    linked = [tmp_path / "library" / "link" / file.name for file in files]
    run(linked)
    files[0].unlink()
    forget_deleted(tmp_path / "library", linked[1:])
    assert [holds(tmp_path, shade) for shade in (10, 20)] == [False, True]


def test_a_moved_photo_is_kept_and_when_deleted_is_forgotten_at_its_old_place(files, tmp_path):
    run(files)
    library = files[0].parent.rename(tmp_path / "moved")
    run(sorted(library.iterdir()))
    (library / "sub").mkdir()
    moved = (library / "20.bmp").rename(library / "sub" / "20.bmp")
    (library / "10.bmp").unlink()
    forget_deleted(library, [moved, library / "30.bmp"])
    assert not holds(tmp_path, 10)
    assert run([moved]) == ([20], [])


@pytest.mark.parametrize("mount_point_stays", [True, False])
def test_an_unplugged_disk_is_not_forgotten(mount_point_stays, files, tmp_path, monkeypatch):
    disk, is_mount = tmp_path / "photos" / "usb", os.path.ismount
    disk.mkdir()
    photo = write(disk / "2019" / "a.bmp", 77)
    with monkeypatch.context() as plugged:
        plugged.setattr(os.path, "ismount", lambda p: os.fsdecode(p) == str(disk) or is_mount(p))
        run([*files, photo])
        disk.rename(tmp_path / "in a drawer")
    if mount_point_stays:
        disk.mkdir()
    forget_deleted([tmp_path / "photos", disk], files)
    assert holds(tmp_path, 77)
    disk.mkdir(exist_ok=True)
    monkeypatch.setattr(os.path, "ismount", lambda path: True)  # It is back, without the photo.
    forget_deleted(tmp_path / "photos", files)
    assert not holds(tmp_path, 77)


def test_a_store_that_noted_no_disks_keeps_only_what_was_in_an_empty_folder(files, tmp_path):
    photo = write(tmp_path / "photos" / "usb" / "a.bmp", 77)
    run([*files, photo])
    with closing(sqlite3.connect(SummaryStore("one", True).path)) as store:
        store.execute("DROP TABLE disks")
    photo.unlink()
    files[0].unlink()
    forget_deleted(tmp_path / "photos", files[1:])
    assert [holds(tmp_path, shade) for shade in (10, 20, 77)] == [False, True, True]


def test_only_the_owner_reads_a_store_even_one_that_others_could(files):
    path = SummaryStore("one", True).path
    for _ in ("new", "from an earlier release"):
        run(files)
        assert [each.stat().st_mode & 0o077 for each in (path, path.parent)] == [0, 0]
        path.chmod(0o644)
        path.parent.chmod(0o755)
