import itertools
import threading
from pathlib import Path

import pytest

from keras_caption.errors import CaptionError
from keras_caption.images.photos import PhotoError
from keras_caption.library.pipeline import Pace, captioned
from tests.library.stand_in import ShadeReader, csv_rows, run, write_photos


@pytest.mark.parametrize("pace", [Pace(), Pace(batch_size=4), Pace(workers=3), Pace(3, 2)])
def test_photos_keep_their_order_and_their_own_captions(pace, tmp_path):
    write_photos(tmp_path, {f"{n}.png": n for n in range(30) if n % 7})
    photos = [tmp_path / f"{n}.png" for n in range(30)]
    outcomes = list(captioned(ShadeReader(pace=pace), photos))
    assert [photo for photo, _ in outcomes] == photos
    texts = [None if isinstance(found, PhotoError) else found[0].text for _, found in outcomes]
    assert texts == [f"shade {n}" if n % 7 else None for n in range(30)]


def test_workers_run_at_once_and_read_only_a_little_ahead():
    both, calls, read = threading.Barrier(2), itertools.count(), []

    class Meeting(ShadeReader):
        def read(self, photo):
            read.append(photo)

        def caption(self, pixels):
            if next(calls) < 2:
                both.wait(timeout=30)
            return [[]]

    threads = threading.active_count()
    outcomes = captioned(Meeting(pace=Pace(workers=2)), [Path("a.png")] * 100_000)
    next(outcomes)
    outcomes.close()
    assert len(read) <= 10
    assert threading.active_count() == threads


def test_unsure_captions_are_empty_and_counted(photos):
    summary = run(photos, prefix="AI:", min_confidence=0.5, out=photos / "t.csv")
    assert (summary.captioned, summary.unsure) == (3, 1)
    assert [row[1] for row in csv_rows(photos / "t.csv")[1:]] == [
        "AI: shade 90",
        "",
        "AI: shade 50",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_confidence": 0.5}, "gives no confidence"),
        ({"min_confidence": 50}, "from 0 to 1"),
        ({"min_confidence": float("nan")}, "from 0 to 1"),
        ({"prefix": "two\nlines"}, "one line"),
        ({"sidecar": "json"}, "one of"),
    ],
)
def test_a_mistake_writes_nothing(options, cause, photos):
    with pytest.raises(CaptionError, match=cause):
        run(photos, ShadeReader(has_confidence=False), out=photos / "t.csv", **options)
    assert not (photos / "t.csv").exists()
