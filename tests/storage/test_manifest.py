import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from keras_caption.errors import CaptionError
from keras_caption.storage.manifest import Entry, is_prepared, read_entries, read_manifest

VERSION_1 = Path(__file__).parents[1] / "fixtures/prepared-v1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "prepared")


def test_version_1_is_read():
    assert read_manifest(VERSION_1).summary() == {
        "splits": {"train": {"images": 2, "captions": 3}, "val": {"images": 1, "captions": 1}},
        "skipped": [{"source": "absent.png", "reason": "The image file is missing."}],
    }
    assert read_entries(VERSION_1, "train") == [
        Entry("blue.png", 2, ("un carré bleu",)),
        Entry("red.png", 1, ("a red square", "Red, all over.")),
    ]


def test_reading_does_not_load_tensorflow():
    code = (
        "import sys, keras_caption.data.writing as p, keras_caption.readers.results;"
        f"p.resolve_data({str(VERSION_1)!r}); sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_newer_version_asks_for_an_upgrade(folder):
    (folder / "manifest.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(CaptionError, match="version 2.*Upgrade"):
        read_manifest(folder)


@pytest.mark.parametrize("content", ["", "[]", '{"version": 1}', '{"version": 1, "spl'])
def test_a_damaged_manifest_is_named(folder, content):
    (folder / "manifest.json").write_text(content)
    with pytest.raises(CaptionError, match="manifest.json is damaged"):
        read_manifest(folder)


@pytest.mark.parametrize("pattern", ["val-*.tfrecord", "val-*.entries.json"])
def test_a_cut_off_or_missing_file_is_named(folder, pattern):
    (path,) = folder.glob(pattern)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(CaptionError, match=f"{path.name} is .*damaged"):
        read_entries(folder, "val")
    path.unlink()
    with pytest.raises(CaptionError, match=f"{path.name} is missing"):
        read_entries(folder, "val")


def test_an_absent_split_lists_the_others():
    with pytest.raises(CaptionError, match="no 'test' split, only train, val"):
        read_entries(VERSION_1, "test")


def test_another_programs_manifest_is_not_ours(tmp_path):
    (tmp_path / "manifest.json").write_text('{"version": 1}')
    assert not is_prepared(tmp_path)
