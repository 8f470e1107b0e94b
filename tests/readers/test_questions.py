"""Where the rules do not decide, every option that the message offers settles the matter."""

import itertools
import shlex

import pytest

from keras_caption.errors import CaptionError
from tests.data.sources import read_folder
from tests.readers.layouts import lines, table

PHOTOS = ["a.jpg", "b.jpg", "c.jpg"]
SPLITS = ["train", "val", "test"]


def said(word):
    return [f"A {word} square with {count} dots" for count in range(3)]


def columns(**cells):
    return table(cells, *zip(*cells.values(), strict=True))


def records(**cells):
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def by_split(name, **cells):
    return {name.format(s): lines([r]) for s, r in zip(SPLITS, records(**cells), strict=True)}


SOURCES = {
    "two fields": {"x.csv": columns(image=PHOTOS, de=said("red"), en=said("blue"))},
    "odd names": {"x.csv": columns(image=PHOTOS, **{"a, b": said("red"), "-it's": said("blue")})},
    "no headers": {"x.tsv": table(*zip(PHOTOS, said("red"), said("blue"), strict=True))},
    "nested": {
        "x.json": records(image=PHOTOS, a=records(text=said("red")), b=records(text=said("blue")))
    },
    "numbers": {"x.json": records(image=PHOTOS, question=["How many?"] * 3, answer=[1, 2, 3])},
    "two photos": {"x.csv": columns(old=PHOTOS, new=PHOTOS[::-1], caption=said("red"))},
    "two files": {f"x [{w}], 1.csv": columns(image=PHOTOS, text=said(w)) for w in ("red", "blue")},
    "namesakes": {f"{f}x.csv": columns(image=PHOTOS, text=said(f)) for f in ("", "old/", "new/")},
    "sections": {"x.json": {w: records(image=PHOTOS, text=said(w)) for w in ("red", "blue")}},
    "mappings": {"x.json": {w: dict(zip(PHOTOS, said(w), strict=True)) for w in ("en", "de")}},
    "two sets": by_split("{}.jsonl", image=PHOTOS, text=said("red"))
    | by_split("{}_long.jsonl", image=PHOTOS, text=said("blue")),
    "tasks in files": by_split("{}.jsonl", image=PHOTOS, prefix=["<A>"] * 3, suffix=said("red"))
    | by_split("{}_long.jsonl", image=PHOTOS, prefix=["<AB>"] * 3, suffix=said("blue")),
    "long prompts": {
        "x.json": records(
            image=PHOTOS * 2,
            prompt=["Say, in 'few' words, " * 9 + end for end in "aaabbb"],
            response=said("red") + said("blue"),
        )
    },
    "languages": {"x.csv": columns(image=PHOTOS * 2, text=said("a") + said("b"), lang="eeeddd")},
    "text files": {"x.csv": columns(image=PHOTOS[:1], caption=["A cat"])}
    | {f"{p[0]}.txt": c for p, c in zip(PHOTOS, said("red"), strict=True)},
    "two suffixes": {
        f"{p[0]}.{end}": f"A {end} of {p[0]}" for p in PHOTOS for end in ("txt", "cap")
    },
    "structures": {"x.csv": columns(image=PHOTOS, text=records(a=said("red"), b=said("blue")))},
    "prompts": {"x.csv": columns(image=PHOTOS, text=[f"What is it? {c}" for c in said("red")])},
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_option_that_is_offered_works_and_reads_its_example(tmp_path, source):
    with pytest.raises(CaptionError, match="Choose one:") as question:
        read_folder(tmp_path, PHOTOS, SOURCES[source])
    offered = [line for line in str(question.value).split("\n") if line.startswith("  --")]
    outcomes = []
    for line in offered:
        first, *rest = shlex.split(line, comments=True)
        option, value = [first, *rest] if rest else first.split("=", 1)
        given = {option.removeprefix("--").replace("-", "_"): value}
        examples, _ = read_folder(tmp_path, [], {}, **given)
        outcomes.append([(each.name, each.captions) for each in examples])
        assert len(examples) == 3 or source == "text files"
        assert line.partition("  # such as ")[2].strip("'\"") in str(outcomes[-1])
    assert len(offered) > 1 and all(a != b for a, b in itertools.combinations(outcomes, 2))
