"""CPU time and peak memory of `prepare` on Parquet and WebDataset, at two sizes of data.

    python benchmarks/packed.py [--sizes 10000 100000]

Each set is one file of different 16-pixel JPEGs with a caption each. Every step runs in a process
of its own, so the peak includes TensorFlow, which writes the shards.
"""

from __future__ import annotations

import argparse
import io
import resource
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from processes import in_own_process

FILES = ("train.parquet", "train.tar")


def write_sets(folder: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows, random = [], np.random.default_rng(0)
    with tarfile.open(folder / "train.tar", "w") as archive:
        for number in range(count):
            file = io.BytesIO()
            Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8)).save(file, "JPEG")
            photo, caption = file.getvalue(), f"A square of coloured noise with the number {number}"
            rows.append({"image": {"bytes": photo, "path": None}, "text": caption})
            for suffix, content in (("jpg", photo), ("txt", caption.encode())):
                member = tarfile.TarInfo(f"{number:09}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    pq.write_table(pa.Table.from_pylist(rows), folder / "train.parquet")


def prepare(source: Path, out: Path) -> tuple[int, float, int]:
    import keras_caption.data.records  # noqa: F401 - keeps TensorFlow's start out of the timing
    from keras_caption.data.writing import write_prepared

    start = time.process_time()
    images = write_prepared(source, out).splits["train"].images
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return images, time.process_time() - start, peak >> (20 if sys.platform == "darwin" else 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    print("| File | Photos | CPU seconds | Peak MiB |\n|---|---|---|---|")
    for count in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as name:
            in_own_process(write_sets, folder := Path(name), count)
            for file in FILES:
                images, seconds, peak = in_own_process(
                    prepare, folder / file, folder / f"{file}.out"
                )
                print(f"| {file} | {images:,} | {seconds:.1f} | {peak} |", flush=True)


if __name__ == "__main__":
    main()
