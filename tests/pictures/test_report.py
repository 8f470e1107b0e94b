import io
import weakref

import numpy as np
import pytest
from PIL import Image

from keras_caption.pictures.report import ReportItem, Scored, is_report, write_report

MARKUP = '"></title></script><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{7*7}}'
SCORES = {"bleu_4": 0.245, "meteor": None}


def item(caption, score=0.5, name="a.jpg", references=("a pet",), **attention):
    return ReportItem(
        name, Image.new("RGB", (40, 20), "grey"), caption, references, score, **attention
    )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and checks afterwards that it raised no error and fetched nothing."""
    page, path, problems = browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))

    def open_report(items, title="Report", scores=SCORES, **options):
        write_report(path, title=title, scores=scores, items=items, **options)
        assert is_report(path)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert not problems


def captions(page):
    return page.locator(".caption").all_text_contents()


def test_scores_order_and_paging_with_a_thousand_images(show):
    page = show(item(f"photo {i * 7 % 1000}", i * 7 % 1000 / 100) for i in range(1000))
    assert page.inner_text("#scores").split() == ["BLEU-4", "24.5", "METEOR", "n/a"]
    assert captions(page) == [f"photo {999 - i}" for i in range(60)]
    assert page.locator(".score").first.text_content() == "CIDEr 999.0"
    page.check("#worst")
    page.click("#more")
    assert captions(page) == [f"photo {i}" for i in range(120)]
    page.fill("#search", "500")
    assert captions(page) == ["photo 500"]
    assert page.inner_text("#count") == "1 of 1000 images"
    assert page.is_hidden("#more")


def test_search(show):
    page = show(
        [item("A Man runs"), item("a woman", references=["x", "man"]), item("一只熊猫在吃")]
    )
    for scope, query, expected in [
        ("all", "man", ["A Man runs", "a woman"]),
        ("caption", "man", ["A Man runs"]),
        ("references", "man", ["a woman"]),
        ("all", "run  MAN", ["A Man runs"]),
        ("all", "熊猫", ["一只熊猫在吃"]),
        ("all", "zebra(", []),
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
    assert cells == ["100.0", "150.0", "-50.0", "-70.0 to -30.0", "clear"]
    assert (
        page.text_content("#verdict") == page.locator(".author bdi").last.text_content() == MARKUP
    )
    page.check("#gains")
    assert captions(page)[::2] == ["better", "same", "worse"]
    page.fill("#search", "zebra")
    assert captions(page) == ["worse", "a zebra"]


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
