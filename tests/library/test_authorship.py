"""The one rule, under edits, reruns, moves and kills in any order."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from keras_caption.metadata.xmp import Xmp
from tests.library.stand_in import (
    ShadeReader,
    column,
    csv_rows,
    edit,
    put_aside,
    run,
    touch,
    write_photos,
)

PHOTOS = st.sampled_from([0, 1])


class Library(RuleBasedStateMachine):
    """Knows the last edit of each photo. People's captions begin with "Mine", and all differ."""

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.folder = self.home / "now" / "photos"
        self.numbers = itertools.count(1)
        self.names, self.shades = ["a.png", "b.png"], [101, 102]
        self.edits = {}  # photo: the newest that a run has seen
        self.unseen = {}  # (photo, place): text, in the order in which their files were saved
        cache = {"KERAS_CAPTION_CACHE": str(self.home / "now" / "cache")}
        self.patches = [mock.patch.dict(os.environ, cache), mock.patch("os.fsync")]
        self.fsync = [patch.start() for patch in self.patches][-1]

    def teardown(self):
        for patch in self.patches:
            patch.stop()
        shutil.rmtree(self.home)

    @initialize(kind=st.sampled_from(["xmp", "txt"]), described=st.booleans())
    def caption_a_library(self, kind, described):
        self.kind = kind
        write_photos(self.folder, dict(zip(self.names, self.shades, strict=True)))
        if described:
            self.edit_a_sidecar(0)
        self.rerun(overwrite=False)

    @rule(photo=PHOTOS, reject=st.booleans())
    def edit_a_row(self, photo, reject):
        rows = csv_rows(self.folder / "t.csv")
        (row,) = (row for row in rows if row[0] == self.names[photo])
        row[1] = "" if reject and row[1] and (photo, "row") not in self.unseen else self.new_words()
        (self.folder / "t.csv").write_text("".join(f"{','.join(row)}\n" for row in rows))
        self.unseen[photo, "row"] = row[1]
        self.saved(self.folder / "t.csv", [(each, "row") for each in (0, 1)])

    @rule(photo=PHOTOS)
    def edit_a_sidecar(self, photo):
        path, text = self.sidecar(photo), self.new_words()
        if self.kind == "xmp":
            xmp = Xmp(path.read_bytes() if path.exists() else b"")
            xmp.set("dc:description", [text])
        path.write_bytes(xmp.content() if self.kind == "xmp" else text.encode())
        self.unseen[photo, "sidecar"] = text
        self.saved(path, [(photo, "sidecar")])

    @rule(photo=PHOTOS)
    def save_a_sidecar_with_the_same_caption(self, photo):
        if self.sidecar(photo).exists():
            self.saved(self.sidecar(photo), [(photo, "sidecar")])

    @rule()
    def move_the_folder(self):
        self.folder = self.folder.rename(self.folder.with_name(f"photos {next(self.numbers)}"))

    @rule(photo=PHOTOS)
    def rename_a_photo(self, photo):
        old = self.folder / self.names[photo], self.sidecar(photo)
        self.names[photo] = f"{next(self.numbers)}.png"
        for path, new in zip(
            old, (self.folder / self.names[photo], self.sidecar(photo)), strict=True
        ):
            if path.exists():
                path.rename(new)
        self.rerun(overwrite=False)

    @rule(photo=PHOTOS)
    def replace_a_photo(self, photo):
        self.shades[photo] = next(self.numbers)
        write_photos(self.folder, {self.names[photo]: self.shades[photo]})
        self.rerun(overwrite=False)

    @rule()
    def run_without_writing_sidecars(self):
        if self.kind == "xmp":  # Text files are read only by the runs that write them.
            self.checked_run()

    @rule(write=st.integers(1, 4))
    def kill_a_run(self, write):
        """Goes back to the files as they were in the middle of a write, with nothing tidied up."""
        now, then, writes = self.home / "now", self.home / "then", itertools.count(1)
        words = self.peoples_words()
        self.fsync.side_effect = lambda _: next(writes) == write and shutil.copytree(now, then)
        run(self.folder, out=self.folder / "t.csv", sidecar=self.kind)
        self.fsync.side_effect = None
        if then.exists():
            shutil.rmtree(now)
            then.rename(now)
        assert words <= self.peoples_words()
        self.rerun(overwrite=False)

    @rule(overwrite=st.booleans())
    def rerun(self, overwrite):
        self.checked_run(sidecar=self.kind, overwrite=overwrite)
        for photo, name in enumerate(self.names):
            assert set(self.in_sidecar(photo)) == {column(self.folder / "t.csv")[name]}
        assert {path.name for path in self.folder.glob(".*")} <= {".replaced-captions.csv"}
        files = {path: path.read_bytes() for path in self.folder.iterdir()}
        run(self.folder, idle := ShadeReader(), out=self.folder / "t.csv", sidecar=self.kind)
        assert not idle.started
        assert {path: path.read_bytes() for path in self.folder.iterdir()} == files

    def checked_run(self, **options):
        words = self.peoples_words()
        assert not run(self.folder, out=self.folder / "t.csv", **options).problems
        assert words <= self.peoples_words()
        self.edits |= {photo: text for (photo, _), text in self.unseen.items()}
        self.unseen = {}
        assert {row[0]: (row[1], row[3]) for row in csv_rows(self.folder / "t.csv")[1:]} == {
            name: (self.edits[photo], "person")
            if photo in self.edits
            else (f"shade {shade}", "model")
            for photo, (name, shade) in enumerate(zip(self.names, self.shades, strict=True))
        }

    def saved(self, path, edits):
        touch(path)
        self.unseen |= {each: self.unseen.pop(each) for each in edits if each in self.unseen}

    def new_words(self):
        return f"Mine {next(self.numbers)}"

    def sidecar(self, photo):
        path = self.folder / self.names[photo]
        return path.with_suffix(".txt" if self.kind == "txt" else ".png.xmp")

    def in_sidecar(self, photo):
        if not (path := self.sidecar(photo)).exists():
            return [""]
        if self.kind == "txt":
            return [path.read_text().strip()]
        xmp = Xmp(path.read_bytes())
        return [xmp.value("dc:description"), *xmp.values("tiff:ImageDescription")]

    def peoples_words(self):
        rows = column(self.folder / "t.csv").values() if (self.folder / "t.csv").exists() else ()
        texts = (*rows, *self.in_sidecar(0), *self.in_sidecar(1), *put_aside(self.folder))
        return {text for text in texts if text.startswith("Mine")}


TestLibrary = Library.TestCase
TestLibrary.settings = settings(
    max_examples=25,
    stateful_step_count=15,
    derandomize=True,
    phases=[Phase.generate],
    deadline=None,
    database=None,
)


def test_a_caption_that_was_corrected_does_not_return_when_its_file_is_saved_again(photos):
    xmp = Xmp()
    xmp.set("dc:description", ["Granny"])
    (photos / "a.png.xmp").write_bytes(xmp.content())
    run(photos, out=photos / "t.csv")
    for old, new in (("Granny", "Grandma"), ("Grandma", "Oma")):
        edit(photos / "t.csv", old, new)
        touch(photos / "a.png.xmp")
        run(photos, out=photos / "t.csv")
        assert column(photos / "t.csv")["a.png"] == new
