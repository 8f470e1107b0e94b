"""The review page in a browser, with the files that it saves into."""

import pytest

from keras_caption.library.review.server import review
from tests import browsers
from tests.library.stand_in import ShadeReader, column, edit, run, write_photos

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

MARKUP = '</textarea></script><img src=x onerror="window.ran=1">{{7*7}}'


def show(tabs, server):
    page = tabs.new_page()
    page.goto(server.url)
    page.wait_for_selector(".card")
    return page


@pytest.fixture
def page(tabs, served):
    return show(tabs, served)


@pytest.fixture
def saved(page, photos):
    """The table's captions in the page's order, once the page says that they are saved."""

    def read(name="caption"):
        expect(page.locator("#saving")).to_have_text("✓ All saved")
        cells = column(photos / "t.csv", name)
        return [cells[photo] for photo in ("b.png", "été/c.jpg", "a.png")]

    return read


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_correcting_by_keyboard(page, saved):
    press(page, "Control+k", "Enter", "ControlOrMeta+a")
    page.keyboard.insert_text(MARKUP)
    press(page, "Enter", "Enter", "x")
    assert saved() == [MARKUP, "shade 50", "shade 90x"]  # A pause in the typing is enough.
    press(page, "Escape")
    assert saved("written_by") == ["person", "person", "model"]
    expect(page.locator(".status")).to_have_text(["Corrected", "Accepted", "Confidence 90%"])
    expect(page.locator("#scopes b")).to_have_text(["3", "1", "2", "0"])
    page.reload()
    expect(page.locator(".edit").nth(1)).to_have_value(MARKUP)
    assert page.evaluate("window.ran") is None


def test_slips_cost_nothing(page, saved):
    page.locator(".edit").first.focus()
    press(page, "ControlOrMeta+a", "Space", "Tab", "Space", "Tab")
    press(page, "ArrowLeft", "x", "Alt+Enter")
    expect(page.locator("#large")).to_be_visible()
    press(page, "Escape", "y", "Enter")
    assert saved() == ["shade 10", "shade 50", "shade 9xy0"]
    page.locator(".accept").first.dblclick()
    page.locator(".reject").nth(1).click()
    assert (saved(), saved("written_by")) == (["shade 10", "", "shade 9xy0"], ["person"] * 3)
    for _ in range(3):
        page.click("#undo")
    assert (saved(), saved("written_by")) == (["shade 10", "shade 50", "shade 90"], ["model"] * 3)


def test_keywords_are_added_and_removed(page, saved):
    page.locator(".edit").first.press("Alt+ArrowDown")
    page.keyboard.insert_text("Oslo, <b>snow")
    press(page, "Enter")
    page.get_by_label("Remove grey").first.dblclick()
    assert saved("keywords")[0] == "plain, Oslo, <b>snow"
    expect(page.locator(".card").first.locator(".keyword")).to_have_text(
        ["plain", "Oslo", "<b>snow"]
    )
    page.click("#undo")
    assert "grey" in saved("keywords")[0]


def test_an_edit_of_a_changed_caption_shows_both_and_asks(page, saved, photos):
    page.locator(".edit").first.fill("Mine")
    assert saved()[0] == "Mine"
    edit(photos / "t.csv", "Mine", "Theirs")
    page.locator(".edit").first.fill("Mine again")
    expect(page.locator(".question .choice p")).to_have_text(["Mine again", "Theirs"])
    expect(page.locator("#alarm")).to_contain_text("NOT saved")
    assert column(photos / "t.csv")["b.png"] == "Theirs"
    page.get_by_text("Keep this").first.click()
    assert saved()[0] == "Mine again" and page.is_hidden("#alarm")


def test_undo_does_not_erase_another_tabs_edit(tabs, served, page, saved, photos):
    page.locator(".edit").first.fill("First")
    saved()
    other = show(tabs, served)
    other.get_by_label("Caption of b.png").fill("Second")
    expect(other.locator("#saving")).to_have_text("✓ All saved")
    page.click("#undo")
    expect(page.locator(".question .choice p")).to_have_text(["shade 10", "Second"])
    page.get_by_text("Keep this").last.click()
    assert saved()[0] == "Second"


def test_two_captions_that_both_stand_are_shown_side_by_side(page, saved, photos):
    edit(photos / "t.csv", "shade 10", "In the table")
    edit(photos / "b.png.xmp", "shade 10", "In the sidecar", times=-1)
    page.reload()
    choices = page.locator(".question .choice")
    expect(choices).to_have_count(2)
    choices.filter(has_text="In the sidecar").get_by_role("button").click()
    assert saved()[0] == "In the sidecar"
    expect(page.locator(".earlier p").first).to_have_text("In the table")


def test_a_phone_says_loudly_that_an_edit_is_not_saved(page, served):
    page.set_viewport_size(browsers.PHONE)
    served.close()
    field = page.locator(".edit").last
    field.fill("more words " * 20)
    expect(page.locator("#alarm")).to_contain_text("NOT saved")
    expect(page.locator("#alarm")).to_be_in_viewport()
    assert field.input_value() == "more words " * 20
    assert field.evaluate("field => field.scrollHeight <= field.clientHeight + 1")
    assert page.evaluate("document.documentElement.scrollWidth") <= browsers.PHONE["width"]
    assert page.evaluate("!dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def test_a_search_without_matching_words_says_so_and_finds_by_meaning(page):
    page.fill("#search", "dark")
    expect(page.locator("#found .heading")).to_contain_text("No caption")
    expect(page.locator("#similar .name")).to_have_text(["b.png", "été/c.jpg", "a.png"])


def test_photos_load_as_they_scroll_into_view(tabs, tmp_path):
    write_photos(tmp_path, {f"{shade}.png": shade for shade in range(100)})
    run(tmp_path, ShadeReader(), out=tmp_path / "t.csv")
    with review(tmp_path, browser=False, wait=False) as server:
        page = show(tabs, server)
        assert page.locator(".card").count() == 48
        page.locator(".card").last.scroll_into_view_if_needed()
        expect(page.locator(".card")).to_have_count(96)
