"""Ways to write one data set. Each takes photos and gives files' contents by name."""

import csv
import io
import json
from typing import NamedTuple

SPLITS = ("train", "val", "test")


class Photo(NamedTuple):
    number: int
    split: str
    captions: list[str]

    @property
    def stem(self):
        return f"{self.number:04}"

    @property
    def name(self):
        return f"{self.stem}.jpg"

    @property
    def path(self):
        return f"pics/{self.name}"


def pairs(photos):
    return [(photo, caption) for photo in photos for caption in photo.captions]


def table(*rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def lines(values):
    return "".join(f"{v if isinstance(v, str) else json.dumps(v)}\n" for v in values)


def by_split(photos):
    groups = {split: [photo for photo in photos if photo.split == split] for split in SPLITS}
    return {split: group for split, group in groups.items() if group}.items()


def coco(photos):
    return {
        "info": {"description": "A set of made-up photos"},
        "licenses": [{"id": photos[0].number, "name": "Free for any use"}],
        "images": [
            {"id": p.number, "file_name": p.name, "coco_url": f"http://x/{p.name}"} for p in photos
        ],
        "annotations": [{"image_id": p.number, "caption": c} for p, c in pairs(photos)],
    }


def chat(photo, caption):
    question = [{"type": "image", "image": photo.path}, {"type": "text", "text": "Describe it."}]
    answer = [{"type": "text", "text": caption}]
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return {"messages": turns}


def conversation(photo, caption):
    turns = [{"from": "human", "value": "<image>\nWhat is it?"}, {"from": "gpt", "value": caption}]
    return {"id": f"item_{photo.number}", "image": photo.name, "conversations": turns}


def label_studio(photo):
    def result(texts):
        return [{"value": {"text": texts}, "from_name": "caption", "type": "textarea"}]

    return {
        "id": 1,
        "data": {"captioning": f"/data/upload/1/0a1b2c3d-{photo.name}"},
        "annotations": [
            {"result": result(photo.captions), "was_cancelled": False},
            {"result": result(["this one was withdrawn"]), "was_cancelled": True},
        ],
        "predictions": [{"result": result([f"a model saw photo {photo.number}"])}],
    }


def columns(photos):
    rows = pairs(photos)
    return {"image": [p.name for p, _ in rows], "caption": [c for _, c in rows]}


# Each of these is one file, which is named after its split.
ONE_FILE = {
    "coco.json": coco,
    "coco without images.json": lambda ps: {"annotations": coco(ps)["annotations"]},
    "mapping.json": lambda ps: {p.name: p.captions for p in ps},
    "mapping of stems.json": lambda ps: {p.stem: p.captions for p in ps},
    "mapping of objects.json": lambda ps: {p.stem: {"size": 3, "texts": p.captions} for p in ps},
    "mapping of lists.json": lambda ps: {p.stem: [{"text": c} for c in p.captions] for p in ps},
    "wrapped mapping.json": lambda ps: {"v": 1, "captions": {p.name: p.captions for p in ps}},
    "wrapped.json": lambda ps: {"a": {"b": [{"img": p.path, "blurb": c} for p, c in pairs(ps)]}},
    "albums.json": lambda ps: [
        {
            "title": "Our trip to the sea",
            "photos": [{"file": p.name, "text": p.captions} for p in g],
        }
        for g in (ps[:1], ps[1:])
        if g
    ],
    "pairs.json": lambda ps: [[p.name, c] for p, c in pairs(ps)],
    "columns.json": columns,
    "pandas.json": lambda ps: {key: dict(enumerate(cells)) for key, cells in columns(ps).items()},
    "label studio.json": lambda ps: list(map(label_studio, ps)),
    "chat.jsonl": lambda ps: lines(chat(*pair) for pair in pairs(ps)),
    "conversations.jsonl": lambda ps: lines(conversation(*pair) for pair in pairs(ps)),
    "one mapping a line.jsonl": lambda ps: lines({p.name: p.captions} for p in ps),
    "prompted.jsonl": lambda ps: lines(
        {"image": {"path": p.path}, "prefix": "Say what you see", "suffix": c} for p, c in pairs(ps)
    ),
    "tokens.txt": lambda ps: lines(f"{p.name}#en#0\t{c}" for p, c in pairs(ps)),
    "ids and words.txt": lambda ps: lines(f"{p.stem} {c}" for p, c in pairs(ps)),
    "no header.tsv": lambda ps: table(*((p.stem, c) for p, c in pairs(ps)), separator="\t"),
    "unknown header.csv": lambda ps: table(
        ("Zeile", "Satz", "Nr"), *((9000, c, p.number) for p, c in pairs(ps)), separator=";"
    ),
    "comments.csv": lambda ps: table(
        ("File name", "Caption (English)", "Comments"),
        *((p.name, c, f"ask about number {p.number} again") for p, c in pairs(ps)),
    ),
    "list cells.csv": lambda ps: table(("image", "raw"), *((p.name, p.captions) for p in ps)),
}


def _split_column(photos):
    return {
        "a.csv": table(("set", "text", "path"), *((p.split, c, p.path) for p, c in pairs(photos)))
    }


def _split_flags(photos):
    rows = ((p.name, c, p.split == "val", int(p.split == "test")) for p, c in pairs(photos))
    return {"a.csv": table(("image", "caption", "is_val", "is_test"), *rows)}


def _karpathy(photos):
    images = [
        {"filename": p.name, "split": p.split, "sentences": [{"raw": c} for c in p.captions]}
        for p in photos
    ]
    return {"a.json": {"images": images, "dataset": "made up"}}


def _split_keys(photos):
    return {"a.json": {split: coco(group) for split, group in by_split(photos)}}


def _split_named_inside(photos):
    parts = enumerate(by_split(photos))
    return {f"{n}.json": {"split": split, "rows": columns(group)} for n, (split, group) in parts}


def _sidecars_and_lists(photos):
    lists = {f"sets/{split}.txt": lines(p.stem for p in g) for split, g in by_split(photos)}
    return {f"pics/{p.stem}.caption": lines(p.captions) for p in photos} | lists


def _text_folder_and_split_table(photos):
    splits = table(("image", "fold"), *((p.name, p.split) for p in photos))
    return {f"words/{p.stem}.txt": lines(p.captions) for p in photos} | {"folds.csv": splits}


def _json_sidecars_and_lists(photos):
    lists = {split: [p.name for p in group] for split, group in by_split(photos)}
    return {f"pics/{p.stem}.json": {"captions": p.captions} for p in photos} | {"s.json": lists}


def _parallel_lines(photos):
    files = {}
    for split, group in by_split(photos):
        files[f"{split}.txt"] = lines(p.name for p, _ in pairs(group))
        files[f"{split}.de"] = lines(c for _, c in pairs(group))
    return files


def _file_for_each_split(name, write):
    suffix = name.rpartition(".")[2]
    return lambda photos: {f"my_{s}_v2.{suffix}": write(group) for s, group in by_split(photos)}


LAYOUTS = {name: _file_for_each_split(name, write) for name, write in ONE_FILE.items()} | {
    write.__name__.strip("_"): write
    for write in (
        *(_split_column, _split_flags, _karpathy, _split_keys, _split_named_inside),
        *(_sidecars_and_lists, _text_folder_and_split_table, _json_sidecars_and_lists),
        _parallel_lines,
    )
}
