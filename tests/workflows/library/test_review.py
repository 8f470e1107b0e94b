import pytest

from keras_caption.data.sources import Options, opened_source
from keras_caption.errors import CaptionError
from keras_caption.pictures.review import ReviewItem, write_review_page
from keras_caption.workflows.library import review
from tests.workflows.library.stand_in import ShadeReader, csv_rows, run, write_photos

MARKUP = '</textarea></script><!--<img src=x onerror="window.ran=1">{{7*7}}'


@pytest.fixture
def show(browser):
    """Opens a page, and checks afterwards that it raised no error and needed no network."""
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url.startswith("file:") or problems.append(r.url))

    def open_page(path):
        page.goto(path.as_uri())
        page.wait_for_selector(".card")
        return page

    yield open_page
    page.close()
    assert not problems


def captions(page):
    return page.locator(".edit").evaluate_all("fields => fields.map(field => field.value)")


def download(page, button, path):
    with page.expect_download() as event:
        page.press(button, "Enter")
    event.value.save_as(path)
    return path


def test_corrections_by_keyboard_survive_and_become_training_data(show, photos):
    files = {"out": photos / "t.csv", "report": photos / "review.html"}
    run(photos, **files)
    page = show(photos / "review.html")
    assert captions(page) == ["shade 10", "shade 50", "shade 90"]
    for key in ("Control+k", "Tab", "Tab", "Tab", "Control+a"):
        page.keyboard.press(key)
    page.keyboard.insert_text('un café, "noir"')
    for key in ("Enter", "Enter", "x", "Escape"):
        page.keyboard.press(key)
    run(write_photos(photos, {"new.png": 70}), **files)
    page.reload()
    page.wait_for_selector(".card")
    assert captions(page) == ['un café, "noir"', "shade 50", "shade 70", "shade 90"]
    statuses = ["Corrected", "Accepted", "Confidence 70%", "Confidence 90%"]
    assert page.locator(".score").all_text_contents() == statuses
    with opened_source(download(page, "#download-reviewed", photos / "r.csv"), Options()) as read:
        found = {each.name: list(each.captions) for each in read.examples}
    assert found == {"b.png": ['un café, "noir"'], "été/c.jpg": ["shade 50"]}
    page.select_option("#scope", "open")
    page.locator(".edit").last.fill("=1+1")
    table = download(page, "#download-all", photos / "all.csv")
    assert csv_rows(table)[3:] == [["new.png", "shade 70", "0.7000"], ["a.png", "'=1+1", ""]]
    assert run(photos, out=table, sidecar="txt").captioned == 0
    assert (photos / "a.txt").read_text() == "=1+1\n"


def test_search_and_paging_with_five_thousand_photos(show, photos):
    texts = ["A Man runs", "a woman", "une crêpe", "一只熊猫", *(f"photo {n}" for n in range(4996))]
    write_review_page(photos / "r.html", [ReviewItem("a.png", text, None) for text in texts], [])
    page = show(photos / "r.html")
    assert captions(page) == texts[:60]
    page.locator(".edit").last.focus()
    assert captions(page) == texts[:120]
    for query, found in [("run MAN", [0]), ("crepe", [2]), ("熊", [3]), ("4995", [-1]), ("(", [])]:
        page.fill("#search", query)
        assert captions(page) == [texts[index] for index in found]
    assert page.inner_text("#count") == "0 of 5000 photos, 0 reviewed"


def test_markup_stays_text_and_every_photo_shows(show, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "MOST_THUMBNAILS", 1)
    photos = write_photos(tmp_path / "p", {"<b> #1?.png": 80, "z.png": 20})
    run(photos, ShadeReader(MARKUP, has_confidence=False), report=tmp_path / "r.html")
    page = show(tmp_path / "r.html")
    assert captions(page) == [MARKUP, MARKUP]
    assert page.locator(".name").all_text_contents() == ["p/z.png", "p/<b> #1?.png"]
    shown = "images => Promise.all(images.map(i => i.decode().then(() => i.src.slice(0, 4))))"
    assert page.locator("img").evaluate_all(shown) == ["data", "file"]
    assert page.evaluate("window.ran") is None


@pytest.mark.parametrize(
    ("name", "cause"), [("mine.html", "--overwrite"), ("a.png", "input"), ("t.csv", "both write")]
)
def test_the_page_replaces_no_other_file(name, cause, photos):
    (photos / "mine.html").write_text("<p>Mine")
    provider = ShadeReader()
    with pytest.raises(CaptionError, match=cause):
        run(photos, provider, out=photos / "t.csv", report=photos / name)
    assert not provider.started
