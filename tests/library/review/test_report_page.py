"""The page of `caption --report`."""

import csv
import json

import pytest

from keras_caption.errors import CaptionError
from keras_caption.library.review import report
from tests.library.stand_in import ShadeReader, run, write_photos

MARKUP = '</textarea></script><!--<img src=x onerror="window.ran=1">{{7*7}}'


def show(page, path):
    page.goto(path.as_uri())
    page.wait_for_selector(".card")
    return page


def texts(page, selector=".caption"):
    return page.locator(selector).all_text_contents()


def test_the_page_names_no_folder_outside_the_library(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "alice"))
    photos = write_photos(home / "divorce", {"a.png": 90, "sub/b.png": 10})
    disk = write_photos(tmp_path / "disk", {"c.png": 50})
    for paths, name in [(photos, '"sub/b.png"'), ([photos, disk], '"b.png"')]:
        run(paths, report=tmp_path / "out" / "page.html")
        page = (tmp_path / "out" / "page.html").read_text()
        assert name in page
        assert not any(word in page for word in ("alice", "divorce", tmp_path.name))


@pytest.mark.parametrize(
    ("name", "cause"), [("mine.html", "--overwrite"), ("a.png", "input"), ("t.csv", "both write")]
)
def test_the_page_replaces_no_other_file(name, cause, photos):
    (photos / "mine.html").write_text("<p>Mine")
    provider = ShadeReader()
    with pytest.raises(CaptionError, match=cause):
        run(photos, provider, out=photos / "t.csv", report=photos / name)
    assert not provider.started


def test_search_paging_and_markup(tabs, photos, monkeypatch):
    monkeypatch.setattr(report, "MOST_THUMBNAILS", 1)
    captions = [MARKUP, "A Man runs", "a woman", "une crêpe", *(f"n {n}" for n in range(200))]
    rows = [report.Row(photos / "été" / "c.jpg", caption) for caption in captions]
    rows[2] = report.Row(photos / "a.png", captions[2], ("tiger", "zoo"))
    report.write_report(photos / "r.html", rows)
    page = show(tabs.new_page(), photos / "r.html")
    assert texts(page) == captions[:60] and page.locator(".card img").count() == 1
    page.locator("#more").scroll_into_view_if_needed()
    page.locator(".card").nth(60).wait_for()
    for query, found in [("run MAN", [1]), ("crepe", [3]), ("tiger", [2]), ("ete", [])]:
        page.fill("#search", query)
        assert texts(page) == [captions[index] for index in found]
    assert "No caption" in page.inner_text("#nothing") and page.evaluate("window.ran") is None


def test_edits_that_earlier_releases_left_in_the_browser_can_be_got_back(
    tabs, downloaded, library_v1
):
    page = show(tabs.new_page(), library_v1 / "review.html")
    page.locator(".edit").last.fill("Granny")
    of_version_2 = ["keras-caption review 2 0a1b my photos/b.png", json.dumps({"text": "=Rex, 3"})]
    page.evaluate("([key, value]) => localStorage.setItem(key, value)", of_version_2)
    run(library_v1, out=library_v1 / "t.csv", report=library_v1 / "review.html")
    show(page, library_v1 / "review.html").get_by_text("still holds 2 earlier edits").click()
    table = downloaded(page.get_by_text("Download these edits").click).decode("utf-8-sig")
    assert list(csv.reader(table.splitlines())) == [
        ["image", "caption"],
        ["a.png", "Granny"],
        ["my photos/b.png", "'=Rex, 3"],
    ]
    assert "Granny" not in texts(page)
