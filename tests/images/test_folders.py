import os

import pytest

from keras_caption.images.folders import find_photos, is_in_library


@pytest.fixture
def folder(tmp_path):
    names = ("a.jpg", "a-Mask.png", "a.jpg.xmp", "b.MOV", "c.mp4", "d.pdf", "e.psd", "small/f.jpg")
    for name in (*names, "@eaDir/a.jpg/s.jpg", "My.photoslibrary/originals/g.jpg"):
        (path := tmp_path / "masks" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return tmp_path / "masks"


def test_what_is_no_photo_is_counted_by_kind(folder):
    assert find_photos(folder, "*mask*").passed_over_line() == (
        "Passed over: 2 videos, 1 system folder, 1 photo manager's own folder, 1 matching --skip, "
        "1 PDF, 1 unknown .psd file."
    )


def test_another_listing_leaves_out_the_same_folders(folder):
    keys = (path.relative_to(folder).as_posix() for path in folder.rglob("*.jpg") if path.is_file())
    assert sorted(filter(is_in_library, keys)) == ["a.jpg", "small/f.jpg"]


@pytest.mark.parametrize(
    ("skip", "left"),
    [
        (["*mask*"], ["a.jpg", "f.jpg"]),
        (["small/", "*.png"], ["a.jpg"]),
        (["small/*"], ["a-Mask.png", "a.jpg"]),
        (["**/small/**", "masks/a.jpg"], ["a-Mask.png"]),
    ],
)
def test_skip_matches_names_and_the_ends_of_paths(skip, left, folder):
    assert [photo.name for photo in find_photos(folder, skip).photos] == left


def test_an_unreadable_subfolder_is_named(folder, monkeypatch):
    scandir = os.scandir

    def refuse_one(path):
        if path == folder / "small":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_one)
    found = find_photos(folder)
    assert len(found.photos) == 2
    assert "cannot be read (Permission denied)" in found.problems[folder / "small"]
