import pytest

from keras_caption.errors import CaptionError
from keras_caption.readers.examples import read_scenes
from keras_caption.readers.schema import Options

GROUPED = [("A dog, wet", "A pup"), ("A cat",)]


def scenes_in(folder, name, content, **options):
    (folder / name).write_text(content)
    return read_scenes(folder / name, Options(**options))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "scene\tcaption\n7\tA dog, wet\n8\tA cat\n7\tA pup\n"),
        ("a.csv", 'Caption,image\n"A dog, wet",a.jpg\nA pup,a.jpg\nA cat,b.jpg\n'),
        ("a.json", '{"x": ["A dog, wet", "A pup"], "y": ["A cat"]}'),
        ("a.txt", "a.jpg#0\tA dog, wet\na.jpg#1\tA pup\nb.jpg#0\tA cat\n"),
        ("a.csv", 'caption_1,caption_2\n"A dog, wet",A pup\nA cat,\n'),
        ("a.csv", "scene;text;split\n1;A dog, wet;train\n1;A pup;train\n2;A cat;\n3;A cow;test\n"),
    ],
)
def test_a_scene_or_a_lost_photo_groups_captions(tmp_path, name, content):
    assert scenes_in(tmp_path, name, content) == GROUPED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'caption\n"A dog, wet"\nA cat\n'),
        ("a.csv", '"A dog, wet"\nA cat\n'),
        ("a.tsv", "caption\nA dog, wet\nA cat\n"),
        ("a.json", '["A dog, wet", "A cat"]'),
        ("a.jsonl", '{"text": "A dog, wet"}\n{"text": "A cat"}'),
    ],
)
def test_without_a_scene_each_caption_stands_alone(tmp_path, name, content):
    assert scenes_in(tmp_path, name, content) == [("A dog, wet",), ("A cat",)]


def test_plain_lines_keep_commas_and_quotes(tmp_path):
    lines = ['"Stop", it says', "A dog, wet", 'A pipe of 5"', "a sign, some text, picture"]
    assert scenes_in(tmp_path, "a.txt", "\n\n".join(lines)) == [(line,) for line in lines]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", " \n", "is empty"),
        ("a.csv", "de,en\nEin nasser Hund,A wet dog\n", "--caption-column"),
    ],
)
def test_what_is_unclear_names_the_remedy(tmp_path, name, content, message):
    with pytest.raises(CaptionError, match=message):
        scenes_in(tmp_path, name, content)
