"""Chats, tasks, and rows with several photos."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keras_caption.data.writing import divide
from keras_caption.errors import CaptionError
from keras_caption.readers.examples import read_source
from keras_caption.readers.schema import Options
from tests.data.sources import captions_of, photo_bytes, read_folder
from tests.readers.layouts import lines, table

PHOTOS = ["a.jpg", "b.jpg"]
EXPECTED = {"a.jpg": ["A dog runs on grass."], "b.jpg": ["Two girls play outside."]}
PAIRS = [(photo, caption) for photo, (caption,) in EXPECTED.items()]


def turns(*contents, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, (roles[n % 2], c), strict=True)) for n, c in enumerate(contents)]


def text(words):
    return {"type": "text", "text": words}


LLAVA = {"keys": ("from", "value"), "roles": ("human", "gpt")}
SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
# Each gives the row's own fields and the question, for a list of photos.
QUESTIONS = {
    "placeholder": lambda p: "<image>\nDescribe it.",
    "numbered": lambda p: "<|image_1|> Describe it.",
    "part": lambda p: [{"type": "image", "text": None}, text("Describe it.")],
    "named part": lambda p: [{"type": "image", "image": f"file://{p}"}, text("Describe it.")],
    "url": lambda p: [text("Describe it."), {"type": "image_url", "image_url": {"url": p}}],
    "tag": lambda p: f"Picture 1: <img>{p}</img>\nDescribe it.",
}
ROWS = {
    "llava": lambda p, c: {"image": p, "conversations": turns("Describe it.", c, **LLAVA)},
    "string": lambda p, c: {"image": p, "chat": json.dumps(turns("<image>", [text(c)]))},
    "repr": lambda p, c: {"image": p, "chat": str({"messages": turns("<image>", c)})},
    "pairs": lambda p, c: {"images": [p], "texts": [{"user": "Describe it.", "assistant": c}]},
    "columns": lambda p, c: {"image": p, "chat": {"from": ["human", "gpt"], "value": ["Hi", c]}},
    "query": lambda p, c: {"query": f"<img>{p}</img>Describe it.", "response": c},
    "bare": lambda p, c: turns(QUESTIONS["url"](p), c),
    "late": lambda p, c: {"image": p, "messages": turns("Hello", "Hi there!", "<image>", c)},
    "completion": lambda p, c: {
        "completion": [{"role": "assistant", "content": c}],
        "prompt": turns("Describe it."),
        "images": [p],
    },
    "gemini": lambda p, c: {
        "contents": turns(
            [{"fileData": {"mimeType": "image/jpeg", "fileUri": f"gs://x/{p}"}}, {"text": "Hi"}],
            [{"text": c}],
            keys=("role", "parts"),
            roles=("user", "model"),
        )
    },
}


def captions_in(folder, rows, **options):
    return captions_of(read_folder(folder, PHOTOS, {"x.jsonl": lines(rows)}, **options)[0])


@pytest.mark.parametrize("form", ROWS)
def test_the_answer_is_the_caption(tmp_path, form):
    assert captions_in(tmp_path, [ROWS[form](*pair) for pair in PAIRS]) == EXPECTED


@pytest.mark.parametrize("form", QUESTIONS)
@pytest.mark.parametrize("chats", [[PAIRS], [PAIRS[:1], PAIRS[1:]]], ids=["together", "apart"])
def test_each_photo_gets_the_answer_to_its_own_turn(tmp_path, form, chats):
    def row(pairs):
        said = [t for p, c in pairs for t in (QUESTIONS[form](p), c, "Is it night?", "No.")]
        listed = {} if form in ("named part", "url", "tag") else {"images": [p for p, _ in pairs]}
        return {"messages": [SYSTEM, *turns(*said)], **listed}

    assert captions_in(tmp_path, map(row, chats)) == EXPECTED


def test_the_photos_of_a_chat_may_have_a_field_each(tmp_path):
    chat = turns(*(text for _, caption in PAIRS for text in ("<image>", caption)))
    assert (
        captions_in(tmp_path, [{"image_1": "a.jpg", "image_2": "b.jpg", "chat": chat}]) == EXPECTED
    )


def test_a_caption_beside_questions_is_read_once(tmp_path):
    asked = [{"question": "Is it day?", "answer": "Yes"}, {"question": "Who?", "answer": "Me"}]
    assert (
        captions_in(tmp_path, [{"image": p, "caption": c, "qas": asked} for p, c in PAIRS])
        == EXPECTED
    )


def test_later_answers_can_be_asked_for(tmp_path):
    rows = [{"image": "a.jpg", "messages": turns("<image>", "A dog.", "Another?", "A pup.")}]
    found = captions_in(tmp_path, rows, caption_column="assistant,later_answers")
    assert found == {"a.jpg": ["A dog.", "A pup."]}


def test_photos_that_the_turns_do_not_account_for_get_no_answer(tmp_path):
    chat = turns("<image>", "One dog runs.", "<image>", "Two dogs run.")
    rows = [ROWS["late"](*PAIRS[0]), {"image": ["a.jpg", "b.jpg", "c.jpg"], "messages": chat}]
    assert captions_in(tmp_path, rows) == {"a.jpg": EXPECTED["a.jpg"]}


def test_a_chat_in_a_cell_and_one_with_its_photos_inside(tmp_path):
    rows = [(p, json.dumps(turns("<image>", c, "Is it night?", "No."))) for p, c in PAIRS]
    files = {"x.csv": table(("image", "messages"), *rows)}
    assert captions_of(read_folder(tmp_path, PHOTOS, files)[0]) == EXPECTED
    row = {
        "images": [{"bytes": photo_bytes(p), "path": p} for p in PHOTOS],
        "messages": turns(*(t for _, c in PAIRS for t in (QUESTIONS["part"](0), [text(c)]))),
    }
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "x.parquet")
    assert captions_of(read_source(tmp_path / "x.parquet", Options())[0]) == EXPECTED


def test_wordings_of_one_request_are_one_task(tmp_path):
    asked = zip(["Describe it.", "What is this?"], PAIRS, strict=True)
    rows = [{"image": p, "messages": turns(prompt, c)} for prompt, (p, c) in asked]
    assert captions_in(tmp_path, rows) == EXPECTED


@pytest.mark.parametrize(
    ("row", "wanted", "other"),
    [
        (lambda p, q, a: {"image": p, "prefix": q, "suffix": a}, "caption en", "detect dog"),
        (lambda p, q, a: {"image": p, "task": q, "text": a}, "<CAPTION>", "<DETAILED_CAPTION>"),
        (lambda p, q, a: {"image": p, "question": q, "answer": a}, "What is it?", "Is it day?"),
        (lambda p, q, a: {"image": p, "messages": turns(q, a)}, "Describe it.", "Is it day?"),
    ],
    ids=range(4),
)
def test_several_tasks_need_a_choice(tmp_path, row, wanted, other):
    rows = [row(p, wanted, c) for p, c in PAIRS] + [row("a.jpg", other, "Yes")]
    with pytest.raises(CaptionError, match="several tasks"):
        captions_in(tmp_path, rows)
    assert captions_in(tmp_path, rows, task=wanted.upper()) == EXPECTED
    assert captions_in(tmp_path, rows, task="all")["a.jpg"] == [*EXPECTED["a.jpg"], "Yes"]
    with pytest.raises(CaptionError, match="several tasks"):  # Also if no photo has both.
        captions_in(tmp_path, rows[1:])


@pytest.mark.parametrize("gap", [", ", ",", ";", " | ", " ", "\n"])
@pytest.mark.parametrize("name", ["{}", "https://x.org/w_64,h_64/{}?v=1"])
def test_each_photo_of_a_cell_gets_the_caption(tmp_path, gap, name):
    cell = gap.join(map(name.format, PHOTOS))
    files = {"x.csv": table(("Description", "Images"), ("A red tile", cell))}
    examples, skipped = read_folder(tmp_path, PHOTOS, files)
    assert [e.captions for e in examples] == [("A red tile",)] * 2 and not skipped


VIEWS = [(f"{case}_front.jpg", f"{case}_side.jpg") for case in range(30)]
REPORTS = [f"A spot of {case} mm is seen" for case in range(30)]
SHARED_ROWS = {
    "cell": {
        "x.csv": table(("image", "caption"), *zip(map(";".join, VIEWS), REPORTS, strict=True))
    },
    "list": {"x.json": [{"image": v, "text": r} for v, r in zip(VIEWS, REPORTS, strict=True)]},
    "series": {"x.csv": table(("image_1", "image_2", "text"), *((*v, REPORTS[0]) for v in VIEWS))},
    "objects": {"x.json": [{"text": "A spot", "images": [{"src": n} for n in v]} for v in VIEWS]},
    "join": {
        "views.csv": table(("uid", "file"), *((n, v) for n, vs in enumerate(VIEWS) for v in vs)),
        "reports.csv": table(("uid", "findings"), *enumerate(REPORTS)),
    },
    "chat": {
        "x.json": [
            {"images": v, "messages": turns("<image>", r, "<image>", "The same as before")}
            for v, r in zip(VIEWS, REPORTS, strict=True)
        ]
    },
}


@pytest.mark.parametrize("form", SHARED_ROWS)
def test_photos_that_share_a_row_share_a_split(tmp_path, form):
    photos = [view for views in VIEWS for view in views]
    examples = read_folder(tmp_path, photos, SHARED_ROWS[form])[0]
    for count in (4, 6, 8, 60):  # The smaller sets have photos moved.
        splits = divide(examples[:count])
        split_of = {e.name: name for name, group in splits.items() for e in group}
        assert all(split_of[front] == split_of[side] for front, side in VIEWS[: count // 2])
        assert len(split_of) == count and splits["train"] and splits["val"]


def test_a_photo_that_is_alone_in_its_row_keeps_its_split(tmp_path):
    alone = [f"{number}.jpg" for number in range(30)]
    rows = [("image", "caption"), *((name, "A dog") for name in alone)]

    def splits(*more):
        files = {"x.csv": table(*rows, *more)}
        divided = divide(read_folder(tmp_path, [*alone, *PHOTOS, "c.jpg"], files)[0])
        return {e.name: name for name, group in divided.items() for e in group}

    before, after = splits(), splits(("a.jpg, c.jpg", "A cat"), ("b.jpg, c.jpg", "A cow"))
    assert before.items() < after.items() and after["a.jpg"] == after["b.jpg"] == after["c.jpg"]
