import pytest

from keras_caption.errors import CaptionError
from keras_caption.readers.text import MAX_ANNOTATION_BYTES, read_text
from tests.data.sources import captions_of, read


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("utf-8", "कुत्ता 🐕"),
        ("utf-8-sig", "A café"),
        ("utf-16", "犬"),
        ("cp1252", "A café"),
        ("cp1252", "A piñata"),
        ("cp1252", "Un garçon joue près de la rivière"),
        ("cp1252", "A dog’s “big” ball – 5 €"),
        ("cp1251", "Кот"),
        ("cp1251", "Собака бежит по траве"),
        ("cp1250", "Kočka leží na střeše"),
        ("cp932", "犬が草の上を走っている"),
    ],
)
def test_short_files_are_decoded_and_guesses_are_reported(tmp_path, caplog, encoding, caption):
    found = read(tmp_path, f"image,caption\r\na.jpg,{caption}\r\n".encode(encoding))
    assert captions_of(found) == {"a.jpg": [caption]}
    assert ("--encoding" in caplog.text) == encoding.startswith("cp")


def test_a_late_accent_is_seen(tmp_path):
    (tmp_path / "a").write_bytes(("a dog\n" * 100_000 + "café").encode())
    assert read_text(tmp_path / "a").endswith("café")


def test_a_named_encoding_is_obeyed_and_checked(tmp_path):
    path = tmp_path / "a"
    path.write_bytes("x\nКот".encode("koi8-r"))
    assert read_text(path, "koi8-r") == "x\nКот"
    with pytest.raises(CaptionError, match="line 2: not utf-8 text.*--encoding"):
        read_text(path, "utf-8")
    with pytest.raises(CaptionError, match="--encoding klingon is unknown"):
        read_text(path, "klingon")


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "a").open("wb") as file:
        file.truncate(MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(CaptionError, match="more than 500 MB"):
        read_text(tmp_path / "a")
