import pytest

from keras_caption.errors import CaptionError
from tests.data.sources import captions_of, read


@pytest.mark.parametrize(
    "gap", ["#0\t", "#0 ", "#12    ", "#0,", "#0;", "#zh#0 ", " - ", ": ", " ", "\t"]
)
def test_any_gap_after_the_name(tmp_path, gap):
    text = f'a b.jpg{gap}A dog and " ball "\n\nc.jpg{gap}Player #7 runs\n'
    assert captions_of(read(tmp_path, text, "x.token")) == {
        "a b.jpg": ['A dog and " ball "'],
        "c.jpg": ["Player #7 runs"],
    }


def test_commas_and_leading_quotes_are_text(tmp_path):
    text = 'a.jpg#0\t" Stop " , it says\na.jpg#1 One , two\nb.jpg.1#0\t"A ""big"" dog"\n'
    assert captions_of(read(tmp_path, text, "x.token", ["a.jpg", "b.jpg.1"])) == {
        "a.jpg": ['" Stop " , it says', "One , two"],
        "b.jpg.1": ['A "big" dog'],
    }


def test_a_stray_line_is_listed(tmp_path):
    found = read(tmp_path, "a.jpg#0\tA dog\nthat runs\nb.jpg#0\tA cat\n", "x.token")
    assert [item.source for item in found.skipped] == ["x.token, line 2"]


def test_a_third_column_is_not_glued_to_the_caption(tmp_path):
    with pytest.raises(CaptionError, match="--caption-column"):
        read(tmp_path, "a.jpg#0\tA dog\tchecked\nb.jpg#0\tA cat\tchecked\n", "x.token")
