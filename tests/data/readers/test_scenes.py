import pytest

from keras_caption.data.readers.example import Options
from keras_caption.data.readers.scenes import read_scenes
from keras_caption.errors import CaptionError

GROUPED = [("A dog, wet", "A pup"), ("A cat",)]


def scenes_in(folder, name, content, **options):
    (folder / name).write_text(content)
    return read_scenes(folder / name, Options(**options))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "scene\tcaption\n7\tA dog, wet\n8\tA cat\n7\tA pup\n"),
        ("a.csv", 'Caption,image\n"A dog, wet",a.jpg\nA pup,a.jpg\nA cat,b.jpg\n'),
    ],
)
def test_a_scene_or_a_lost_photo_groups_captions(tmp_path, name, content):
    assert scenes_in(tmp_path, name, content) == GROUPED


def test_plain_lines_keep_commas_and_quotes(tmp_path):
    lines = ['"Stop", it says', "A dog, wet", 'A pipe of 5"']
    assert scenes_in(tmp_path, "a.txt", "\n\n".join(lines)) == [(line,) for line in lines]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", " \n", "Write one|is empty"),
        ("a.csv", "de,en\nEin nasser Hund,A wet dog\n", "--caption-column"),
    ],
)
def test_what_is_unclear_names_the_remedy(tmp_path, name, content, message):
    with pytest.raises(CaptionError, match=message):
        scenes_in(tmp_path, name, content)
