import json
import os
import resource
import shutil
from contextlib import contextmanager

import pytest

import keras_caption as kc
from keras_caption.data import records, shards
from keras_caption.data.destination import input_files
from keras_caption.data.writing import resolve_data, write_prepared
from keras_caption.errors import CaptionError
from keras_caption.storage.files import locked
from keras_caption.storage.manifest import is_prepared, read_entries, read_manifest
from tests.data.sources import photo_bytes, table_source, write_files


@pytest.fixture(autouse=True)
def small_shards(monkeypatch, tmp_path):
    monkeypatch.setattr(shards, "MAX_SHARD_IMAGES", 4)
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def source(tmp_path):
    return table_source(tmp_path / "source", 20)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def all_shards(manifest):
    return [shard for split in manifest.splits.values() for shard in split.shards]


def written_at(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.tfrecord")}


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_entries_match_the_records_original_bytes(source, out):
    manifest = write_prepared(source, out)
    assert manifest == read_manifest(out) and manifest.source_name == "source"
    assert sum(split.images for split in manifest.splits.values()) == 20
    assert max(shard.images for shard in all_shards(manifest)) <= 4
    for name, split in manifest.splits.items():
        images = [
            image for shard in split.shards for image in records.read_images(out / shard.file)
        ]
        entries = read_entries(out, name)
        assert images == [(source / entry.name).read_bytes() for entry in entries]
        assert all(entry.captions == (f"photo {entry.image_id[:3]}",) for entry in entries)


def test_shards_are_capped_in_bytes(source, out, monkeypatch):
    monkeypatch.setattr(shards, "MAX_SHARD_BYTES", 10)
    assert len(all_shards(write_prepared(source, out))) == 20


def test_bad_photos_are_listed_on_every_run_until_mended(source, out):
    (source / "003.jpg").unlink()
    (source / "004.jpg").write_bytes(photo_bytes()[:-60])
    for _ in range(2):
        summary = write_prepared(source, out, split="test").summary()
        assert summary["splits"] == {"test": {"images": 18, "captions": 18}}
        assert [item["source"] for item in summary["skipped"]] == ["003.jpg", "004.jpg"]
        assert str(source) not in json.dumps(summary)
    write_files(source, "003.jpg", "004.jpg")
    assert not write_prepared(source, out, split="test").skipped


def test_a_rerun_rewrites_nothing_even_inside_the_source(source, caplog):
    first = write_prepared(source, source / "prepared")
    before = written_at(source / "prepared")
    assert write_prepared(source, source / "prepared") == first
    assert written_at(source / "prepared") == before and "Skipped" not in caplog.text


def test_identity_follows_content_not_place(source, out, tmp_path):
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    assert write_prepared(copy, tmp_path / "other").identity == write_prepared(source, out).identity


def test_a_new_caption_keeps_the_image_digests(source, out):
    old = write_prepared(source, out, split="train")
    edit(source / "captions.csv", "photo 007", "a corrected caption")
    new = write_prepared(source, out, split="train")
    assert new.identity != old.identity
    assert [s.images_digest for s in all_shards(new)] == [s.images_digest for s in all_shards(old)]
    assert ("a corrected caption",) in [entry.captions for entry in read_entries(out, "train")]
    assert set(written_at(out)) == {shard.file for shard in all_shards(new)}


@pytest.mark.parametrize("change", ["replace", "remove"])
def test_a_changed_photo_changes_one_shard(source, out, change):
    old = write_prepared(source, out, split="train")
    (source / "007.jpg").write_bytes(photo_bytes("another") if change == "replace" else b"")
    new = write_prepared(source, out, split="train")
    old_digests, new_digests = ({s.images_digest for s in all_shards(m)} for m in (old, new))
    assert new.identity != old.identity and len(old_digests - new_digests) == 1


def test_an_interrupted_run_carries_on(source, out, tmp_path, monkeypatch):
    write = records.write_records

    def stop_in_the_third(path, content):
        write(path, content)
        if len(list(out.glob("train-*.tfrecord"))) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(records, "write_records", stop_in_the_third)
        write_prepared(source, out)
    finished = written_at(out)
    assert len(finished) == 2 and not is_prepared(out)
    with pytest.raises(CaptionError, match="interrupted"):
        resolve_data(out)
    (out / ".partial-0123abcd.tfrecord").write_bytes(b"half")
    assert write_prepared(source, out) == write_prepared(source, tmp_path / "unbroken")
    assert finished.items() <= written_at(out).items() and not list(out.glob(".partial*"))


@pytest.mark.parametrize("pattern", ["*.tfrecord", "*.entries.json", "manifest.json"])
def test_a_rerun_repairs_damage(source, out, pattern):
    manifest = write_prepared(source, out, split="val")
    next(out.glob(pattern)).write_bytes(b"{")
    assert write_prepared(source, out, split="val") == manifest
    assert len(read_entries(out, "val")) == 20


def test_a_failed_write_keeps_the_old_data(source, out):
    old = write_prepared(source, out)
    edit(source / "captions.csv", "photo", "picture")
    with pytest.raises(CaptionError, match="too large.*free space"), files_limited_to(600):
        write_prepared(source, out)
    assert read_manifest(out) == old
    assert write_prepared(source, out).identity != old.identity


def test_a_second_writer_is_refused(source, out):
    with locked(out), pytest.raises(CaptionError, match="Another process"):
        write_prepared(source, out)


def test_other_files_are_never_touched(source, out):
    theirs = {"train-00000.tfrecord": "a", "notes.json": "b", "manifest.json": "{}"}
    write_files(out, texts=theirs)
    with pytest.raises(CaptionError, match="manifest.json exists.*--overwrite"):
        write_prepared(source, out)
    assert (out / "manifest.json").read_text() == theirs.pop("manifest.json")
    (out / "manifest.json").unlink()
    write_prepared(source, out)
    assert {name: (out / name).read_text() for name in theirs} == theirs


def test_mistaken_arguments_are_explained(source, out):
    with pytest.raises(CaptionError, match="does not exist"):
        write_prepared(source / "typo", out)
    with pytest.raises(CaptionError, match="train, val or test"):
        write_prepared(source, out, split="all")
    with pytest.raises(CaptionError, match="no folder"):
        write_prepared(source, out, images=source / "typo")
    with pytest.raises(CaptionError, match="not a folder"):
        write_prepared(source, source / "captions.csv")
    with pytest.raises(CaptionError, match="--images.\n  000.jpg: The image file is missing"):
        write_prepared(source, out, images=write_files(out / "elsewhere", "x.jpg"))


def test_a_source_is_cached_and_edits_are_noticed(source, tmp_path, caplog):
    folder = resolve_data(source)
    assert folder.is_relative_to(tmp_path / "cache") and resolve_data(folder) == folder
    assert resolve_data(source, split="test") != folder and "Skipped" not in caplog.text
    (source / "005.jpg").unlink()
    assert len(read_manifest(resolve_data(source)).skipped) == 1
    assert "Skipped 1 " in caplog.text and "005.jpg" in caplog.text


def test_files_that_are_only_named_like_ours_are_kept(source, out):
    names = ("val-0123456789abcdef.tfrecord", "val-0123456789abcdef.entries.json", ".partial-a.txt")
    write_files(out, texts=dict.fromkeys((*names, "manifest.json"), "{}"))
    with pytest.raises(CaptionError, match="manifest.json exists"):
        write_prepared(source, out)
    write_prepared(source, out, overwrite=True)
    assert [(out / name).read_text() for name in names] == ["{}"] * 3


def test_a_caption_file_named_manifest_is_never_replaced(tmp_path):
    write_files(tmp_path, "a.jpg", texts={"manifest.json": '{"a.jpg": "a dog on the grass"}'})
    with pytest.raises(CaptionError, match="never replaced"):
        write_prepared(tmp_path / "manifest.json", tmp_path, overwrite=True)


def forget_the_source(folder):
    """Older manifests hold only the source's name."""
    stored = json.loads((folder / "manifest.json").read_text())
    del stored["source_key"], stored["divided"]
    (folder / "manifest.json").write_text(json.dumps(stored, indent=1))


@pytest.mark.parametrize(
    "change", [str, forget_the_source, lambda f: (f / "manifest.json").unlink()]
)
def test_another_sources_shards_need_overwrite(source, out, tmp_path, change):
    write_prepared(source, out)
    change(out)
    edit(source / "captions.csv", "photo", "picture")
    write_prepared(source, out)
    change(out)
    before, namesake = written_at(out), table_source(tmp_path / "other/source", 20)
    for photo in namesake.glob("*.jpg"):
        photo.write_bytes(photo_bytes(f"other {photo.name}"))
    with pytest.raises(CaptionError, match="another source.*--overwrite"):
        write_prepared(namesake, out)
    assert written_at(out) == before
    write_prepared(namesake, out, overwrite=True)
    assert not before.keys() & written_at(out).keys()


def test_a_source_that_moved_is_the_same_source(source, out, tmp_path):
    identity = write_prepared(source, out).identity
    assert write_prepared(source.rename(tmp_path / "moved"), out).identity == identity


def test_a_pipe_among_the_photos_costs_only_itself(source, out):
    (source / "003.jpg").unlink()
    os.mkfifo(source / "003.jpg")
    os.mkfifo(source / "notes.csv")
    assert [item.source for item in write_prepared(source, out).skipped] == ["003.jpg"]


def test_a_cached_copy_knows_its_sources_files(source):
    assert set(source.iterdir()) <= set(input_files(resolve_data(source / "captions.csv")))


def test_only_our_own_split_is_announced(source, out, caplog):
    write_prepared(source, out, split="val")
    assert not caplog.records
    splits = write_prepared(source, out).splits
    kc.prepare(out)
    first, again = caplog.messages
    assert first == again and "20 of the 20 photos" in first and "--all-photos" in first
    assert all(f"{split.images} {name}" in first for name, split in splits.items())


def test_a_prepared_folder_gives_every_photo_to_training(source, out):
    before = write_prepared(source, out)
    merged = resolve_data(out, split="train")
    manifest = read_manifest(merged)
    assert manifest.summary()["splits"] == {"train": {"images": 20, "captions": 20}}
    assert manifest.identity != before.identity and read_manifest(out) == before
    images = [i for shard in all_shards(manifest) for i in records.read_images(merged / shard.file)]
    assert images == [(source / e.name).read_bytes() for e in read_entries(merged, "train")]
    assert resolve_data(out, split="train") == merged
