import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_caption.metrics.tokenizer import tokenize


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("A man's \"red\" T-shirt isn't wet.", "a man 's red t-shirt is n't wet"),
        ("A man 's shirt is n't wet .", "a man 's shirt is n't wet"),
        (
            "It’s 5:30 (or so) - $3.50, Mr. O'Neil!",
            "it 's 5:30 -lrb- or so -rrb- $ 3.50 mr. o'neil",
        ),
        ("Un CAFÉ près d'ici", "un café près d'ici"),
        ("cafe\u0301", "café"),
        ("«Собака» бежит.", "собака бежит"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
        ("一只狗，在跑。", "一 只 狗 在 跑"),
        ("2匹の犬がTVとボールを見る。", "2 匹 の 犬 が tv と ボ ー ル を 見 る"),
        ("개가 달린다.", "개가 달린다"),
        ("İki kare, IŞIK ve sarı", "iki kare ışık ve sarı"),
        ("In İzmir", "in izmir"),
        ("một hình_vuông", "một hình_vuông"),
        ("สีแดง อยู่", "สี แ ด ง อ ยู่"),
        (" ... ", ""),
    ],
)
def test_tokens(text, tokens):
    assert tokenize(text) == tokens.split()


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_tokens_fit_on_one_line_between_spaces(text):
    tokens = tokenize(text)
    assert " ".join(tokens).split() == tokens
