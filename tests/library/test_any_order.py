"""The one rule, under random sequences of edits, saves, moves, copies, kills and runs."""

import itertools
import random
import shutil
from unittest import mock

import pytest

from keras_caption.library.editing import Library
from keras_caption.metadata.xmp import Xmp
from tests.library.stand_in import ShadeReader, csv_rows, run, save_rows, write_photos

PHOTOS = (0, 1)


class Household:
    """Does things to a library, and works out what must stand from who saw what."""

    def __init__(self, home, seed, cache):
        self.random, self.numbers, self.cache = random.Random(seed), itertools.count(1), cache
        self.kind = ("xmp", "txt", None)[seed % 3]
        self.names, self.shades = ["a.png", "b.png"], [101, 102]
        self.folder = write_photos(home / "photos", dict(zip(self.names, self.shades, strict=True)))
        self.stand = [set(), set()]  # people's captions
        self.written = [set(), set()]  # all of theirs that a run has met
        self.keywords = [{"grey"}, {"grey"}]
        self.edits = {}  # by photo and place, since the last run: what was seen, and the new text
        self.left_open = None  # the rows in a spreadsheet, and the photos' names at the time
        self.run()

    def edit_a_row(self, photo):
        rows = csv_rows(self.table)
        self.edit(photo, "row", row := self.row(rows, photo), 1)
        row[2] = self.random.choice([row[2], ""])
        save_rows(self.table, rows)

    def edit_a_sidecar(self, photo):
        if self.kind:
            self.edit(photo, "sidecar", cell := [self.in_sidecar(photo)], 0)
            self.set_sidecar(photo, "dc:description", cell)

    def change_a_keyword(self, photo):
        """Someone adds one or removes one, in the table or in the sidecar."""
        self.run()
        words = self.keywords[photo]
        words ^= {self.random.choice([f"tag{next(self.numbers)}", *sorted(words)])}
        if self.kind == "xmp" and self.random.random() < 0.5:
            self.set_sidecar(photo, "dc:subject", sorted(words))
        else:
            self.row(rows := csv_rows(self.table), photo)[3] = ", ".join(sorted(words))
            save_rows(self.table, rows)
        self.run(sidecars=self.random.random() < 0.5)

    def open_the_spreadsheet(self, photo):
        self.run()
        self.left_open = csv_rows(self.table), [*self.names]

    def save_the_old_spreadsheet(self, photo):
        if self.left_open:
            (rows, names), self.left_open = self.left_open, None
            self.edits = {key: edit for key, edit in self.edits.items() if key[1] != "row"}
            if self.random.random() < 0.7:
                self.edit(photo, "row", next(row for row in rows if row[0] == names[photo]), 1)
            save_rows(self.table, rows)
            if names != self.names:
                self.run()

    def save_without_cyrillic(self, photo):
        self.run()
        self.table.write_bytes(self.table.read_text("utf-8-sig").encode("cp1252", "replace"))
        self.run()

    def delete_our_columns(self, photo):
        self.run()
        save_rows(self.table, [row[:4] for row in csv_rows(self.table)])
        self.run()

    def save_in_review(self, photo):
        library, text = Library(self.folder), self.new_words()
        item = library.get(name := self.names[photo])
        self.meet_edits([photo])
        assert self.peoples(item) == self.stand[photo]
        library.save(name, item.version, text)
        self.stand[photo] = {text}
        self.written[photo].add(text)
        assert self.row(csv_rows(self.table), photo)[1] == text
        assert not self.kind or self.in_sidecar(photo) == text

    def delete_the_cache(self, photo):
        shutil.rmtree(self.cache, ignore_errors=True)

    def move_the_folder(self, photo):
        self.folder = self.folder.rename(self.folder.with_name(f"moved {next(self.numbers)}"))

    def copy_the_folder(self, photo):
        copy = self.folder.with_name(f"copy {next(self.numbers)}")
        self.folder = shutil.copytree(self.folder, copy, copy_function=shutil.copyfile)

    def rename_a_photo(self, photo):
        old, sidecar = self.folder / self.names[photo], self.sidecar(photo)
        self.names[photo] = f"{next(self.numbers)}.png"
        old.rename(self.folder / self.names[photo])
        if self.kind:
            sidecar.rename(self.sidecar(photo))
        self.run()

    def swap_the_photos(self, photo):
        """Their sidecars stay where they are."""
        self.run()
        self.names = self.names[::-1]
        write_photos(self.folder, dict(zip(self.names, self.shades, strict=True)))
        self.run()

    def kill_a_run(self, photo):
        """Goes back to the files as they were in the middle of a write."""
        then, writes = self.folder.with_name(f"killed {next(self.numbers)}"), itertools.count()
        last = self.random.randrange(5)

        def copy(_):
            return next(writes) == last and shutil.copytree(self.folder, then)

        with mock.patch("os.fsync", copy):
            run(self.folder, out=self.table, sidecar=self.kind)
        self.folder = then if then.exists() else self.folder
        self.run()

    def run_without_sidecars(self, photo):
        self.run(sidecars=False)

    def run(self, photo=None, sidecars=True):
        options = {"out": self.table, "sidecar": self.kind if sidecars else None, "keywords": True}
        assert not run(self.folder, ShadeReader(keywords=("grey",)), **options).problems
        self.meet_edits(PHOTOS)
        library = Library(self.folder)
        for photo, name in enumerate(self.names):
            item, row = library.get(name), self.row(csv_rows(self.table), photo)
            allowed = self.stand[photo] or {f"shade {self.shades[photo]}"}
            assert self.peoples(item) == self.stand[photo]
            assert row[1] in allowed
            assert not options["sidecar"] or self.in_sidecar(photo) in allowed
            assert set(filter(None, row[3].split(", "))) == self.keywords[photo]
            if options["sidecar"] == "xmp":
                listed = Xmp(self.sidecar(photo).read_bytes()).values("dc:subject")
                assert set(listed) == self.keywords[photo]
            assert self.written[photo] <= {version.text for version in library.history(name)}

    def check_that_another_run_changes_nothing(self):
        self.run()
        files = {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
        run(self.folder, idle := ShadeReader(), out=self.table, sidecar=self.kind, keywords=True)
        assert not idle.started
        assert {path: path.read_bytes() for path in files} == files

    def edit(self, photo, place, cells, index):
        seen, _ = self.edits.get((photo, place), (cells[index], None))
        cells[index] = self.new_words()
        self.edits[photo, place] = seen, cells[index]

    def meet_edits(self, photos):
        for photo, place in [key for key in self.edits if key[0] in photos]:
            seen, text = self.edits.pop((photo, place))
            self.stand[photo] = self.stand[photo] - {seen} | {text}
            self.written[photo].add(text)

    def new_words(self):
        return f"{self.random.choice(['Mine', 'Моё', 'IMG_'])}{next(self.numbers)}"

    def peoples(self, item):
        return (
            {item.caption, *(each.text for each in item.rivals)}
            if item.author != "model"
            else set()
        )

    @property
    def table(self):
        return self.folder / "t.csv"

    def row(self, rows, photo):
        (row,) = (row for row in rows if row[0] == self.names[photo])
        return row

    def sidecar(self, photo):
        return (self.folder / self.names[photo]).with_suffix(
            ".txt" if self.kind == "txt" else ".png.xmp"
        )

    def in_sidecar(self, photo):
        content = self.sidecar(photo).read_bytes()
        return (
            content.decode().strip() if self.kind == "txt" else Xmp(content).value("dc:description")
        )

    def set_sidecar(self, photo, name, values):
        if self.kind == "xmp":
            (xmp := Xmp(self.sidecar(photo).read_bytes())).set(name, values)
        self.sidecar(photo).write_bytes(xmp.content() if self.kind == "xmp" else values[0].encode())


STEPS = (
    *("edit_a_row", "edit_a_sidecar", "open_the_spreadsheet", "save_the_old_spreadsheet") * 3,
    *("change_a_keyword", "save_without_cyrillic", "delete_our_columns", "save_in_review"),
    *("delete_the_cache", "move_the_folder", "copy_the_folder", "rename_a_photo"),
    *("swap_the_photos", "kill_a_run", "run", "run_without_sidecars", "run_without_sidecars"),
)


@pytest.mark.parametrize(
    "seed", [*range(7), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(7, 60))]
)
def test_a_text_is_replaced_only_by_someone_who_saw_it(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("os.fsync", lambda _: None)
    household = Household(tmp_path, seed, tmp_path / "cache")
    for _ in range(25):
        step, photo = household.random.choice(STEPS), household.random.choice(PHOTOS)
        print(step, photo)  # shown if it fails
        getattr(household, step)(photo)
    household.check_that_another_run_changes_nothing()
