import dataclasses

import pytest
from PIL import Image

from keras_caption.data.sources import Options, read_contents
from keras_caption.errors import CaptionError
from keras_caption.metadata.authorship import Author, written_by
from keras_caption.visualization import review
from tests import browsers
from tests.library.stand_in import ShadeReader, column, edit, run, write_photos

MARKUP = '</textarea></script><!--<img src=x onerror="window.ran=1">{{7*7}}'
LOADED_WIDTH = """image => new Promise((done) => {
  if (image.complete && image.naturalWidth) done(image.naturalWidth);
  image.onload = () => done(image.naturalWidth);
})"""


def show(page, path):
    page.goto(path.as_uri())
    page.wait_for_selector(".card")
    return page


def write(photos, provider=None, **options):
    run(photos, provider, out=photos / "t.csv", report=photos / "review.html", **options)
    return photos / "review.html"


def captions(page):
    return page.locator(".edit").evaluate_all("fields => fields.map(field => field.value)")


def statuses(page):
    return page.locator(".score").all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_corrections_by_keyboard_survive_and_become_training_data(tabs, downloaded, photos):
    page = show(tabs.new_page(), write(photos))
    assert captions(page) == ["shade 10", "shade 50", "shade 90"]
    press(page, "Control+k", "Tab", "Tab", "Tab")
    page.keyboard.insert_text('un café, "noir"')
    press(page, "Enter", "Enter", "x", "Escape", "Shift+Tab", "Shift+Tab", "x", "Escape", "Escape")
    show(page, write(write_photos(photos, {"new.png": 70})))
    assert captions(page) == ['un café, "noir"', "shade 50", "shade 70", "shade 90"]
    assert statuses(page) == ["Corrected", "Accepted", "Confidence 70%", "Confidence 90%"]
    (photos / "r.csv").write_bytes(downloaded(page.locator("#download-reviewed").click))
    read = read_contents(photos / "r.csv", Options())
    found = {each.name: list(each.captions) for each in read.examples}
    assert found == {"b.png": ['un café, "noir"'], "été/c.jpg": ["shade 50"]}
    page.select_option("#scope", "open")
    page.locator(".edit").last.fill("=1+1")
    table = photos / "t.csv"
    table.write_bytes(content := downloaded(page.locator("#download-all").click))
    assert column(table)["a.png"] == "'=1+1"
    assert list(column(table, "written_by").values()) == ["person", "person", "model", "person"]
    page.evaluate("localStorage.clear()")
    show(page, write(photos, sidecar="txt"))
    assert table.read_bytes() == content  # The page's stamps are those that a run would write.
    assert (photos / "a.txt").read_text() == "=1+1\n"
    assert statuses(page) == ["Confidence 70%", *["By a person"] * 3]


def test_nothing_is_accepted_by_accident(tabs, photos):
    page = show(tabs.new_page(), write(write_photos(photos, {"d.png": 95}), min_confidence=0.2))
    page.locator(".edit").first.click()
    press(page, "Enter", "End", "x", "Backspace")
    assert page.inner_text("#count") == "4 of 4 photos, 0 reviewed"
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert statuses(page) == ["Confidence 10%", "Accepted", "Confidence 90%", "Confidence 95%"]
    page.locator(".edit").last.click()
    press(page, "x")
    assert captions(page)[-1] == "x"
    page.click("#undo")
    page.locator(".revert").nth(1).click()
    assert captions(page)[-1] == "shade 95" and "0 reviewed" in page.inner_text("#count")


def test_two_tabs_share_their_edits(tabs, downloaded, photos):
    one, other = (show(tabs.new_page(), write(photos)) for _ in range(2))
    one.locator(".edit").first.fill("Granny")
    other.locator(".revert").first.wait_for()
    other.locator(".edit").first.press("Enter")
    other.keyboard.insert_text("Rex")
    one.locator(".revert").nth(1).wait_for()
    (photos / "r.csv").write_bytes(downloaded(one.locator("#download-reviewed").click))
    assert column(photos / "r.csv") == {"b.png": "Granny", "été/c.jpg": "Rex"}


def test_an_edit_follows_its_photo_and_yields_to_a_later_one(tabs, browser, photos):
    page = show(tabs.new_page(), write(photos))
    for place, text in enumerate(("Granny", "Oslo", "Rex")):
        page.locator(".edit").nth(place).fill(text)
    edit(photos / "t.csv", "shade 10", "Grandma")
    (photos / "été").rename(photos / "summer")
    write_photos(photos, {"a.png": 91})
    if browser.browser_type.name == "chromium":  # Firefox gives each path a storage of its own.
        photos = photos.rename(photos.with_name("renamed"))
    show(page, write(photos))
    assert captions(page) == ["Oslo", "shade 91", "Grandma"]
    earlier = ["", "Before this photo changed: Rex", "Earlier on this page: Granny"]
    assert page.locator(".earlier").all_text_contents() == earlier


def test_edits_of_version_1_are_taken_over(tabs, library_v1):
    page = show(tabs.new_page(), library_v1 / "review.html")
    page.locator(".edit").last.fill("Granny")
    show(page, write(library_v1))
    assert captions(page) == ["", "shade 50", "Granny"]
    show(page, write(write_photos(library_v1, {"a.png": 91})))
    assert captions(page) == ["", "shade 50", "shade 90"]


def test_search_and_paging_with_five_thousand_photos(tabs, photos):
    texts = ["A Man runs", "a woman", "une crêpe", *(f"photo {n}" for n in range(4997))]
    entries = [written_by(Author.MODEL, text) for text in texts]
    entries[1] = dataclasses.replace(entries[1], keywords=("tiger", "zoo"))
    items = [review.ReviewItem("a.png", entry) for entry in entries]
    review.write_review_page(photos / "r.html", items, [])
    page = show(tabs.new_page(), photos / "r.html")
    assert captions(page) == texts[:60]
    page.locator(".edit").last.focus()
    assert captions(page) == texts[:120]
    page.fill("#search", "photo")
    assert page.locator(".card").first.bounding_box()["y"] > 0
    for query, found in [("run MAN", [0]), ("crepe", [2]), ("tiger", [1]), ("cat", [])]:
        page.fill("#search", query)
        assert captions(page) == [texts[index] for index in found]
    assert page.inner_text("#count") == "0 of 5000 photos, 0 reviewed"


def test_a_phone_shows_the_whole_photo_the_whole_caption_and_the_warning(tabs, tmp_path):
    for name in ("a.jpg", "b.tiff"):
        Image.new("L", (1000, 800), 20).save(tmp_path / name)
    page = tabs.new_page()
    page.set_viewport_size(browsers.PHONE)
    show(page, write(tmp_path, ShadeReader("many words " * 20)))
    for frame in page.locator(".frame").all():
        frame.click()
        assert page.locator("#large img").evaluate(LOADED_WIDTH) == 1000
        page.click("#large button")
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    field = page.locator(".edit").last
    field.fill("more words " * 20)
    assert field.evaluate("field => field.scrollHeight <= field.clientHeight + 1")
    bar, photo = (page.locator(name).last.bounding_box() for name in ("#controls", ".frame"))
    assert bar["y"] + bar["height"] <= 0 <= photo["y"]
    assert 0 < page.locator("#unsaved").bounding_box()["y"] < browsers.PHONE["height"]
    assert page.evaluate("document.documentElement.scrollWidth") <= browsers.PHONE["width"]
    page.click("#undo")


def test_markup_stays_text_and_every_photo_shows(tabs, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "MOST_THUMBNAILS", 1)
    photos = write_photos(tmp_path / "p", {"<b> #1?.png": 80, "z.png": 20})
    provider = ShadeReader(MARKUP, has_confidence=False, keywords=(MARKUP,))
    run(photos, provider, report=tmp_path / "r.html", keywords=True)
    page = show(tabs.new_page(), tmp_path / "r.html")
    assert captions(page) == page.locator(".keywords").all_text_contents() == [MARKUP, MARKUP]
    assert page.locator(".name").all_text_contents() == ["p/z.png", "p/<b> #1?.png"]
    shown = "images => Promise.all(images.map(i => i.decode().then(() => i.src.slice(0, 4))))"
    assert page.locator(".card img").evaluate_all(shown) == ["data", "file"]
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
