"""Agreement with Keras, size, CIDEr, latency, throughput and peak memory of each export.

    python benchmarks/exports.py flickr8k/ full_size/ [--model M] [--images N] [--json]

Every step runs in a process of its own. Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from processes import in_own_process

import keras_caption as kc
from keras_caption.cli.options import positive
from keras_caption.images.folders import find_images
from keras_caption.images.photos import load_pixels
from keras_caption.metrics.scores import image_scores

EXPORTS = {
    "SavedModel": {"format": "savedmodel"},
    "TFLite float32": {"format": "tflite"},
    "TFLite float16": {"format": "tflite", "quantize": "float16"},
    "TFLite dynamic": {"format": "tflite", "quantize": "dynamic"},
}
BEAM_WIDTH = 3
BATCH = 8
COLUMNS = {
    "size_mib": ("Size (MiB)", ".1f"),
    "same_on_test": ("Keras's caption, test", ".1%"),
    "same_on_full_size": ("Keras's caption, full size", ".1%"),
    "cider_lost": ("CIDEr points lost", ".2f"),
    "caption_ms": ("Caption (ms)", ".0f"),
    "encoder_ms": ("Encoder alone (ms)", ".0f"),
    "ratio": ("Ratio", ".2f"),
    "cpu_ratio": ("Ratio of CPU time", ".2f"),
    "images_per_second": ("Images/s", ".1f"),
    "peak_mib": ("Peak memory (MiB)", ".0f"),
}


def export_all(arguments: argparse.Namespace, work: Path, full_size: list[Path]) -> dict[str, Any]:
    """Writes the exports and the test photos, and gives Keras's captions."""
    from keras_caption.workflows.evaluation import write_captions

    model, data = kc.load(arguments.model), kc.prepare(arguments.data)
    model.set_search_defaults(beam_width=BEAM_WIDTH)
    for name, options in EXPORTS.items():
        model.export(work / name, **options)
    entries = data.photos.entries("test")[: arguments.images]
    photos = [work / f"{number}.jpg" for number in range(len(entries))]
    for path, contents in zip(photos, data.photos.images("test"), strict=False):
        path.write_bytes(contents)
    return {
        "photos": photos,
        "references": [entry.captions for entry in entries],
        "test": write_captions(model, data, "test", model.generator.settings(), arguments.images),
        "full_size": model.caption(full_size),
    }


def keras_captions(model: str | None, photos: list[Path]) -> dict[Path, str]:
    return dict(zip(photos, kc.load(model).caption(photos, beam_width=BEAM_WIDTH), strict=True))


def run_saved_model(folder: Path, photos: list[Path], timed: list[Path], model: str) -> dict:
    from keras_caption.export.saved_model import served

    with served(folder) as predict:

        def caption(paths: list[Path]) -> list[str]:
            found = predict("serving_default", [path.read_bytes() for path in paths])
            return [text.decode() for text in found["caption"]]

        result = caption_all(caption, photos, BATCH)
        encoder = kc.load(model).encoder
        pixels = {path: load_pixels(path, encoder.image_size)[None] for path in timed}
        return result | latency(lambda p: caption([p]), lambda p: encoder.encode(pixels[p]), timed)


def run_tflite(folder: Path, photos: list[Path], timed: list[Path], model: str) -> dict:
    from keras_caption.export.runtime import Captioner

    device = Captioner(folder)
    result = caption_all(lambda paths: list(map(device.caption, paths)), photos, 1)
    pixels = {path: device.pixels(path) for path in timed}
    return result | latency(device.caption, lambda path: device.encode(pixels[path]), timed)


def caption_all(caption: Callable, photos: list[Path], batch: int) -> dict[str, Any]:
    caption(photos[:1])
    start = time.perf_counter()
    captions = [text for i in range(0, len(photos), batch) for text in caption(photos[i:][:batch])]
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "captions": captions,
        "images_per_second": len(photos) / seconds,
        "peak_mib": peak / 2 ** (20 if sys.platform == "darwin" else 10),
    }


def latency(caption: Callable, encode: Callable, photos: list[Path]) -> dict[str, float]:
    """Medians. From file to text, and the encoder on ready pixels, take turns on each photo."""

    def clocks(function: Callable, photo: Path) -> tuple[float, float]:
        wall, cpu = time.perf_counter(), time.process_time()
        function(photo)
        return time.perf_counter() - wall, time.process_time() - cpu

    pairs = [(clocks(caption, p), clocks(encode, p)) for p in [photos[0], *photos]][1:]
    return {
        "caption_ms": 1000 * median(whole[0] for whole, _ in pairs),
        "encoder_ms": 1000 * median(part[0] for _, part in pairs),
        "ratio": median(whole[0] / part[0] for whole, part in pairs),
        "cpu_ratio": median(whole[1] / part[1] for whole, part in pairs),
    }


def share_equal(first: list[str], second: list[str]) -> float:
    return sum(a == b for a, b in zip(first, second, strict=True)) / len(first)


def measure(arguments: argparse.Namespace, work: Path) -> dict[str, Any]:
    full_size = find_images(arguments.full_size)[: arguments.images]
    keras = in_own_process(export_all, arguments, work, full_size)
    rows, on_test = {}, {}
    for name, options in EXPORTS.items():
        run = run_saved_model if options["format"] == "savedmodel" else run_tflite
        # float16 has no target on the test split, and is as slow as float32.
        test = [] if options.get("quantize") == "float16" else keras["photos"]
        row = rows[name] = in_own_process(
            run, work / name, full_size + test, full_size, arguments.model
        )
        captions = row.pop("captions")
        row["same_on_full_size"] = share_equal(captions[: len(full_size)], keras["full_size"])
        row["size_mib"] = sum(p.stat().st_size for p in (work / name).rglob("*")) / 2**20
        if test:
            on_test[name] = captions[len(full_size) :]

    # Cached features are float16, so Keras starts again from the photo where float32 differs.
    expected = dict(zip(keras["photos"], keras["test"], strict=True))
    compared = zip(expected, on_test["SavedModel"], on_test["TFLite float32"], strict=True)
    if doubtful := [photo for photo, *texts in compared if set(texts) != {expected[photo]}]:
        expected |= in_own_process(keras_captions, arguments.model, doubtful)

    def cider(captions: list[str]) -> float:
        return 100 * sum(image_scores(captions, keras["references"])) / len(captions)

    keras_cider = cider(list(expected.values()))
    for name, captions in on_test.items():
        rows[name]["same_on_test"] = share_equal(captions, list(expected.values()))
        rows[name]["cider_lost"] = keras_cider - cider(captions)
    return {
        "test_images": len(expected),
        "full_size_images": len(full_size),
        "keras_cider_points": keras_cider,
        "exports": rows,
    }


def markdown(result: dict[str, Any]) -> str:
    rows = result["exports"]
    table = [["", *rows], ["---", *["---:"] * len(rows)]]
    for key, (title, style) in COLUMNS.items():
        table.append([title, *(format(r[key], style) if key in r else "" for r in rows.values())])
    note = (
        f"{result['test_images']} test images, on which Keras scores "
        f"{result['keras_cider_points']:.1f} CIDEr, and {result['full_size_images']} full-size "
        f"photos, on which latency is timed. Beam width {BEAM_WIDTH}. Images/s and peak memory "
        f"are for batches of {BATCH} in the SavedModel and of 1 in TFLite."
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in table) + f"\n\n{note}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="Flickr8k, or its prepared folder")
    parser.add_argument("full_size", help="a folder of photos at their original size")
    parser.add_argument("--model", help="a .keras file or a preset")
    parser.add_argument("--images", type=positive, metavar="N", help="only the first N of each")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not find_images(arguments.full_size):
        parser.error(f"there are no photos in {arguments.full_size}")
    with tempfile.TemporaryDirectory() as work:
        result = measure(arguments, Path(work))
    print(json.dumps(result) if arguments.json else markdown(result))


if __name__ == "__main__":
    main()
