import io
import weakref

import numpy as np
import pytest
from PIL import Image

from keras_caption.visualization.report import ReportItem, Scored, is_report, write_report
from tests.browsers import PHONE

MARKUP = '"></title></script><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{7*7}}'
SCORES = {"bleu_4": 0.245, "meteor": None}


def item(caption, score=0.5, name="a.jpg", references=("a pet",), **attention):
    return ReportItem(
        name, Image.new("RGB", (40, 20), "grey"), caption, references, score, **attention
    )


@pytest.fixture
def show(tabs, tmp_path):
    """Opens a report, and checks afterwards that it logged nothing and fetched nothing."""
    page, path, problems = tabs.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))

    def open_report(items, title="Report", scores=SCORES, **options):
        write_report(path, title=title, scores=scores, items=items, **options)
        assert is_report(path)
        page.goto(path.as_uri())
        return page

    yield open_report
    assert not problems


def captions(page):
    return page.locator(".caption").all_text_contents()


def test_scores_order_and_paging_with_many_images(show):
    page = show(item(f"photo {i * 7 % 200}", i * 7 % 200 / 100) for i in range(200))
    assert page.inner_text("#scores dl").split() == ["BLEU-4", "24.5", "METEOR", "n/a"]
    assert captions(page) == [f"photo {199 - i}" for i in range(60)]
    assert page.locator(".score").first.text_content() == "CIDEr 199.0"
    page.check("#worst")
    page.click("#more")
    assert captions(page) == [f"photo {i}" for i in range(120)]
    page.fill("#search", "150")
    assert captions(page) == ["photo 150"]
    assert page.inner_text("#count") == "1 of 200 images"
    assert page.is_hidden("#more")


def test_search(show):
    texts = ["A Man runs", "一只熊猫穿T恤", "the girl's café in a Straße", "หมาวิ่ง", "a $5 t-shirt"]
    page = show([*map(item, texts), item("a woman", references=["x", "man"])])
    for scope, query, expected in [
        ("all", "man", ["A Man runs", "a woman"]),
        ("caption", "man", ["A Man runs"]),
        ("references", "man", ["a woman"]),
        ("all", "run  MAN,", ["A Man runs"]),
        ("all", "熊猫 t恤", [texts[1]]),
        ("all", "girl’s cafe strasse", [texts[2]]),
        ("all", "วิ่ง", [texts[3]]),
        ("all", "$5 T-shirt", [texts[4]]),
        ("all", "zebra( +[\\", []),
    ]:
        page.select_option("#scope", scope)
        page.fill("#search", query)
        assert captions(page) == expected


def test_attention_follows_pointer_and_focus(show):
    attention = np.zeros((2, 2, 3))
    attention[0, 0, 2] = attention[1, 1, 0] = 1
    page = show([item("a dog", words=["a", " dog"], attention=attention)])

    def brightest_cell():
        shot = Image.open(io.BytesIO(page.locator(".photo").screenshot()))
        return divmod(np.asarray(shot.convert("L").resize((3, 2))).argmax(), 3)

    assert captions(page) == ["a dog"]
    page.locator(".word").first.hover()
    assert brightest_cell() == (0, 2)
    page.hover("h1")
    assert page.locator("canvas").count() == 0
    page.locator(".word").last.focus()
    assert brightest_cell() == (1, 0)


def test_markup_stays_text(show):
    plain = item(MARKUP, name=MARKUP, references=[MARKUP])
    page = show([plain, item(MARKUP, words=[MARKUP], attention=np.ones((1, 7, 7)))], title=MARKUP)
    assert captions(page) == [MARKUP, MARKUP]
    for selector in ("title", "h1", ".name", ".references li"):
        assert page.locator(selector).first.text_content() == MARKUP
    assert page.locator("img").first.get_attribute("alt") == MARKUP
    assert (page.locator("img").count(), page.locator("script").count()) == (2, 1)
    assert page.evaluate("window.ran") is None


def test_confidence_inventions_and_warnings_are_shown(show):
    items = [
        item("a man", 0.9, confidence=0.25, invented=["man"]),
        item("a pet", 1, confidence=0.8),
    ]
    page = show(items, warnings=[MARKUP], scores={"invented_words": {"man": 1}})
    assert page.text_content(".warning") == MARKUP
    assert "invented: man (1)" in page.inner_text("header")
    page.check("#unsure")
    assert captions(page) == ["a man", "a pet"]
    assert page.locator(".score").first.text_content() == "Confidence 0.25 · CIDEr 90.0"
    assert page.locator(".invented").all_text_contents() == ["In no reference: man"]


def test_a_comparison_shows_both_captions_with_the_largest_change_first(show):
    items = [
        item("same", 2, against=Scored("same", 2)),
        item("better", 1, against=Scored(MARKUP, 0.5)),
        item("worse", 0, against=Scored("a zebra", 3)),
    ]
    change = {"difference": -0.5, "interval": [-0.7, -0.3], "clear": True}
    against = {"scores": {"cider": 1.5}, "differences": {"cider": change}, "verdict": MARKUP}
    page = show(items, scores={"cider": 1.0, "against": against}, names=["new", MARKUP])
    assert captions(page) == ["worse", "a zebra", "better", MARKUP, "same", "same"]
    cells = page.locator(".clear td").all_text_contents()
    assert cells == ["100.0", "150.0", "-50.0", "-70.0 to -30.0", "clearly worse"]
    assert (
        page.text_content("#verdict") == page.locator(".author bdi").last.text_content() == MARKUP
    )
    page.check("#gains")
    assert captions(page)[::2] == ["better", "same", "worse"]
    page.fill("#search", "zebra")
    assert captions(page) == ["worse", "a zebra"]


@pytest.fixture
def comparison(show):
    """A hundred and fifty photos, on a phone."""
    items = [item(f"dog {i}", i, against=Scored(f"cat {i % 2}x", 70)) for i in range(150)]
    change = {"difference": -1.5, "interval": [-1.7, -1.3], "clear": True}
    against = {"scores": {"cider": 2.5}, "differences": {"cider": change}, "verdict": "Worse."}
    names = ["runs/transformer_with_a_long_name/best.keras", "everyday-small"]
    page = show(items, scores={"cider": 1.0, "against": against}, names=names)
    page.set_viewport_size(PHONE)
    return page


def test_a_comparison_fits_a_phone(comparison):
    edges = "cells => cells.map((cell) => cell.getBoundingClientRect().right)"
    assert max(comparison.locator("th, td").evaluate_all(edges)) <= PHONE["width"]
    assert comparison.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_searching_and_sorting_show_the_first_result(comparison):
    page = comparison
    for change in (lambda: page.fill("#search", "dog"), lambda: page.check("#losses")):
        page.evaluate("scrollTo(0, 5000)")
        change()
        controls, first = (
            page.locator(part).first.bounding_box() for part in ("#controls", ".card")
        )
        assert first["y"] == pytest.approx(controls["y"] + controls["height"], abs=1)


def test_going_back_restores_the_controls_and_their_results(comparison, tmp_path):
    page, other = comparison, tmp_path / "other.html"
    page.fill("#search", "1x")
    page.check("#losses")
    page.click("#more")
    before = captions(page)
    assert len(before) == 2 * 75
    other.write_text("<!doctype html><meta charset=utf-8>")
    page.goto(other.as_uri())
    page.go_back()
    page.get_by_text("75 of 150").wait_for()
    assert captions(page) == before
    assert page.input_value("#search") == "1x" and page.is_checked("#losses")


def test_photos_are_not_kept(tmp_path):
    photos = []

    def items():
        for _ in range(5):
            assert sum(photo() is not None for photo in photos) <= 1
            made = item("a dog", name="not-unicode-\udcff.jpg")
            photos.append(weakref.ref(made.photo))
            yield made

    write_report(tmp_path / "report.html", title="Report", scores={}, items=items())
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<article") == 5
