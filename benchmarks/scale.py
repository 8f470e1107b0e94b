"""Time and peak memory of `prepare` and of one pass of the stream, at two sizes of data.

    python benchmarks/scale.py flickr8k/ [--sizes 8000 80000] [--json]

The source's photos are repeated by symbolic links. Every step runs in a process of its own.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from processes import in_own_process


def repeat_photos(data: Path, source: Path, count: int) -> None:
    from keras_caption.readers.examples import read_source
    from keras_caption.readers.schema import Options

    examples, _ = read_source(data, Options())
    (source / "photos").mkdir(parents=True)
    with (source / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption", "split"])
        for number, example in zip(range(count), itertools.cycle(examples)):
            name = f"photos/{number}{Path(example.path).suffix}"
            (source / name).symlink_to(example.path)
            table.writerows([name, caption, "train"] for caption in example.captions)


def prepare(source: Path, out: Path) -> dict[str, float]:
    import keras_caption.data.records  # noqa: F401 - keeps TensorFlow's start out of the timing
    from keras_caption.data.writing import write_prepared

    start = time.perf_counter()
    write_prepared(source, out)
    return usage_since(start)


def stream(source: Path, out: Path) -> dict[str, float]:
    import keras_caption as kc

    data = kc.prepare(source, out)
    model = kc.ShowAttendAndTell(data.vocabulary, encoder="resnet18")
    # A trainable encoder makes the stream decode photos instead of reading cached features.
    model.compile(encoder_learning_rate=1e-5)
    start = time.perf_counter()
    for _ in data.dataset("train", model):
        pass
    return usage_since(start)


def usage_since(start: float) -> dict[str, float]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else peak * 1024
    return {"seconds": round(time.perf_counter() - start, 2), "peak_mib": peak_bytes // 2**20}


def measure(data: Path, count: int, steps: list[str]) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "source"), Path(folder, "prepared")
        in_own_process(repeat_photos, data, source, count)
        return [
            {"step": step.__name__, "images": count, **in_own_process(step, source, out)}
            for step in (prepare, stream)
            if step.__name__ in steps
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="any source that `prepare` reads")
    parser.add_argument("--sizes", type=int, nargs="+", default=[8_000, 80_000])
    steps = ["prepare", "stream"]
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    rows = [
        row for size in arguments.sizes for row in measure(arguments.data, size, arguments.steps)
    ]
    if arguments.json:
        print(json.dumps(rows))
        return
    print("| Step | Images | Seconds | Images/s | Peak MiB |\n|---|---|---|---|---|")
    for row in rows:
        cells = [row["step"], row["images"], row["seconds"]]
        cells += [round(row["images"] / max(row["seconds"], 0.01)), row["peak_mib"]]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
