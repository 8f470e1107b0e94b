"""From MS COCO and nocaps, as their authors publish them, to the folder that everyday.py reads.

python pipelines/everyday_data.py COCO NOCAPS.json --out EVERYDAY

COCO holds annotations/, train2014/ and val2014/ from https://cocodataset.org/#download, and
NOCAPS.json is nocaps_val_4500_captions.json from https://nocaps.org/download. Training takes
train2014 alone, which has no photo of Karpathy's validation and test splits.
"""

from __future__ import annotations

import argparse
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keras_caption.storage.files import write_text

# In the order in which they are drawn from each source.
TRAINING_COUNTS = {"captioned": 39_837, "uncaptioned": 5_000, "text": 32_979}
SCORED_COUNTS = {"val": 400, "test": 600}
CAPTIONS_PER_SCENE = 5

Image = dict[str, Any]  # COCO's record, with its "annotations" added


def read_images(path: Path) -> list[Image]:
    document = json.loads(path.read_bytes())
    images = {image["id"]: {**image, "annotations": []} for image in document["images"]}
    for annotation in document["annotations"]:
        images[annotation["image_id"]]["annotations"].append(annotation)
    return [images[key] for key in sorted(images)]


def draw(images: list[Image], counts: dict[str, int]) -> dict[str, list[Image]]:
    """Sets without overlap. A source with too few images gives each its share."""
    images = random.Random(0).sample(images, len(images))
    share, drawn = min(1.0, len(images) / sum(counts.values())), {}
    for name, count in counts.items():
        drawn[name], images = images[: int(share * count)], images[int(share * count) :]
    return drawn


def captions_of(image: Image) -> list[str]:
    annotations = image["annotations"][:CAPTIONS_PER_SCENE]
    return [" ".join(annotation["caption"].split()) for annotation in annotations]


def write_table(path: Path, key: str, rows: Iterable[tuple[object, str]]) -> None:
    write_text(path, "".join(f"{name}\t{text}\n" for name, text in [(key, "caption"), *rows]))


def write_scenes(path: Path, images: Iterable[Image]) -> None:
    rows = ((image["id"], text) for image in images for text in captions_of(image))
    write_table(path, "scene", rows)


def link_photos(images: Iterable[Image], source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for image in images:
        if not (link := folder / image["file_name"]).is_symlink():
            link.symlink_to((source / image["file_name"]).resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("nocaps", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--year", default="2014", help="of COCO's folders")
    arguments = parser.parse_args()
    root, out = arguments.coco, arguments.out
    names = [f"train{arguments.year}", f"val{arguments.year}"]
    train, val = (read_images(root / "annotations" / f"captions_{name}.json") for name in names)
    drawn = draw(train, TRAINING_COUNTS)
    link_photos(drawn["captioned"], root / names[0], out / "photos")
    link_photos(drawn["uncaptioned"], root / names[0], out / "uncaptioned")
    rows = ((image["file_name"], captions_of(image)[0]) for image in drawn["captioned"])
    write_table(out / "photo_captions.tsv", "image", rows)
    write_scenes(out / "text" / "coco.tsv", drawn["text"])
    write_scenes(out / "text" / "nocaps.tsv", read_images(arguments.nocaps))
    for split, images in draw(val, SCORED_COUNTS).items():
        link_photos(images, root / names[1], out / "scored" / split)
        annotations = [each for image in images for each in image.pop("annotations")]
        document = json.dumps({"images": images, "annotations": annotations})
        write_text(out / "scored" / "annotations" / f"captions_{split}.json", document)


if __name__ == "__main__":
    main()
