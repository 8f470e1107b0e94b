import shutil

import pytest

from keras_caption.cli.main import main
from keras_caption.errors import CaptionError
from keras_caption.library.editing import Conflict, Library
from tests.library.stand_in import (
    FIXTURES,
    ShadeReader,
    column,
    csv_rows,
    edit,
    put_aside,
    run,
    save_rows,
    write_photos,
)


@pytest.fixture
def table(photos):
    run(photos, out=photos.parent / "t.csv", sidecar="xmp")
    return photos.parent / "t.csv"


def test_an_edit_reaches_every_file_and_leaves_the_users_own_cells(photos, table):
    header, *rows = csv_rows(table)
    save_rows(table, [[*header, "note"], *([*row, "mine"] for row in rows), ["gone.png", "Rex"]])
    library = Library(photos)
    assert (library.table, library.sidecars) == (table, ("xmp",))
    first, *_ = items = library.items()
    assert [item.name for item in items] == ["a.png", "b.png", "été/c.jpg"]
    item = library.save("a.png", first.version, keywords=["Oma"])
    assert (item.author, item.keywords) == ("model", ("Oma",))
    library.save("a.png", item.version, "=Granny")
    assert column(table)["photos/a.png"] == "'=Granny" and column(table)["gone.png"] == "Rex"
    assert column(table, "note")["photos/a.png"] == "mine"
    assert column(table, "keywords")["photos/a.png"] == "Oma"
    assert "=Granny" in (photos / "a.png.xmp").read_text()
    assert Library(photos).items() == library.items()


def test_an_edit_against_a_text_that_has_changed_is_refused(photos, table):
    library = Library(photos)
    seen = library.items()[0]
    edit(table, "shade 90", "Granny")
    edit(photos / "a.png.xmp", "shade 90", "Oma")
    with pytest.raises(Conflict) as conflict:
        library.save("a.png", seen.version, "Grandma")
    now = conflict.value.item
    assert (now.caption, [rival.text for rival in now.rivals]) == ("Granny", ["Oma"])
    assert not library.save("a.png", now.version, "Oma").rivals
    assert column(table)["photos/a.png"] == "Oma" and put_aside(photos) == ["Granny"]
    with pytest.raises(KeyError):
        library.get("../t.csv")


def test_accepting_rejecting_and_undoing(photos, table):
    library = Library(photos)
    item = first = library.get("a.png")
    for text in ("shade 90", ""):
        item = library.save("a.png", item.version, text)
        assert (item.caption, item.author) == (text, "person")
        item = library.restore("a.png", item.version, first.caption_id)
        assert csv_rows(table)[1][1:4] == ["shade 90", "0.9", "model"]
    run(photos, idle := ShadeReader(), out=table, sidecar="xmp")
    assert not idle.started
    edit(table, ",model,", ",person,")
    assert library.get("a.png").author == "person"


def test_it_notices_changes_and_saves_during_a_run(photos, table):
    library = Library(photos)
    assert library.items() and not library.refresh()
    edit(photos / "b.png.xmp", "shade 10", "Rex")
    write_photos(photos, {"d.png": 4, "e.png": 5})
    assert library.refresh()
    assert [item.caption for item in library.items()] == ["shade 90", "Rex", "", "", "shade 50"]

    def meanwhile():
        for name in ("a.png", "d.png"):
            library.save(name, library.get(name).version, f"My {name}")

    run(photos, ShadeReader(meanwhile=meanwhile), out=table, sidecar="xmp")
    library.refresh()
    expected = ["My a.png", "Rex", "My d.png", "shade 5", "shade 50"]
    assert [item.caption for item in library.items()] == expected
    assert sorted(column(table).values()) == sorted(expected)


def test_a_folder_without_captions_says_what_to_do(photos):
    with pytest.raises(CaptionError, match="--out"):
        Library(photos)


def test_earlier_captions_are_listed_until_they_are_forgotten(tmp_path):
    photos = shutil.copytree(FIXTURES / "library-v2", tmp_path / "library")
    library = Library(photos)
    for name, text in (("a.png", "Secret"), ("a.png", "Oma"), ("b.png", "Gone")):
        library.save(name, library.get(name).version, text)
    (photos / "b.png").unlink()
    assert put_aside(photos) == ["Secret", "Granny", "Grandmother", "Gone"]
    Library(photos).forget()
    hidden = b"".join(path.read_bytes() for path in photos.glob(".keras-caption/*"))
    assert not put_aside(photos) and b"Secret" not in hidden and b"Gone" not in hidden
    run(photos, out=photos / "t.csv", sidecar="xmp")
    assert Library(photos).items()[0].caption == "Oma"


def test_forgetting_reaches_every_history_in_the_folder(photos):
    files = {"out": (table := photos / "t.csv"), "sidecar": "txt"}
    run(photos, **files)
    for shade in (90, 10, 50):
        edit(table, f"shade {shade}", f"Secret {shade}")
    run(photos, **files)
    edit(table, "Secret 90", "Oma")
    run(photos, **files)
    for path in photos.glob("été/c.*"):  # Its folder has only the history left.
        path.unlink()
    table = table.rename(photos / "renamed.csv")
    run(photos, out=table, sidecar="txt")
    edit(table, "Secret 10", "Rex")  # No run has met this.
    assert put_aside(photos) == ["Secret 90", "Secret 10", "Secret 50"]
    Library(photos).forget()
    assert not any(b"Secret" in path.read_bytes() for path in photos.rglob(".keras-caption/*"))
    run(photos, out=table, sidecar="txt")
    items = Library(photos).items()
    assert [(item.caption, item.rivals) for item in items] == [("Oma", ()), ("Rex", ())]


def test_forgetting_erases_the_caption_of_a_deleted_sidecar(photos):
    (photos / "a.txt").write_text("Secret")
    run(photos, sidecar="txt")
    (photos / "a.txt").unlink()
    Library(photos).forget()
    assert not any(b"Secret" in path.read_bytes() for path in photos.rglob(".keras-caption/*"))


def test_a_table_that_has_no_history_is_listed_without_reading_its_photos(tmp_path, monkeypatch):
    photos = shutil.copytree(FIXTURES / "library-v2", tmp_path / "library")
    with monkeypatch.context() as patch:
        for name in ("fingerprint", "Embedded"):
            patch.setattr(f"keras_caption.library.places.{name}", None)
        library = Library(photos)
        assert [item.caption for item in library.items()] == ["Granny", "shade 10"]
    edit(photos / "b.png.xmp", "shade 10", "Rex", times=3)
    assert library.refresh() and library.items()[1].caption == "Rex"


def test_the_command_prints_and_forgets(photos, table, capsys):
    library = Library(photos)
    for text in ("Granny", "Oma"):
        library.save("a.png", library.get("a.png").version, text)
    for options, expected in ((), 1), (("--forget",), 0), ((), 0):
        assert main(["history", str(photos), *options]) == 0
        assert capsys.readouterr().out.count(f"{photos / 'a.png'}\tGranny\t") == expected
