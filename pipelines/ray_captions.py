"""Captions photos on Ray Data with a TFLite export, and writes a row for each to Parquet.

    python pipelines/ray_captions.py PHOTOS OUT --model device/ [--address HOST:PORT]

It needs the extra: pip install ".[ray]". docs/ray.md describes the columns.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import pyarrow.dataset
from pyarrow import fs

from keras_caption.backend import usable_cores
from keras_caption.cli.options import positive
from keras_caption.errors import CaptionError
from keras_caption.export.runtime import Captioner
from keras_caption.images.folders import find_photos, is_in_library
from keras_caption.images.photos import is_image_name, open_photo

RESULT = pa.schema(
    {
        "image": pa.string(),
        "caption": pa.string(),
        "score": pa.float32(),
        "confidence": pa.float32(),
        "keywords": pa.list_(pa.string()),
        "error": pa.string(),
    }
)
DONE_FILE = "_SUCCESS"

_PHOTOS_PER_TASK = 16  # A few seconds of work: what a lost worker costs.
_ROWS_PER_FILE = 100_000
_TASK_RETRIES = 5  # Ray's default is for ever, also for a photo that crashes every worker.
_CORES_PER_SPARE = 16  # Tasks that read and write Parquet need cores that no worker holds.

# Ray cannot send a function under `functools.cache` from a script to its workers.
_buckets: dict[str, tuple[fs.FileSystem, str]] = {}


class Worker:
    """Turns a table of photos into a table of results, on one core."""

    def __init__(self, captioner: Captioner, column: str, folder: str):
        """A relative path in `column` starts from `folder`."""
        self._captioner, self._column, self._folder = captioner, column, folder

    def __call__(self, photos: pa.Table) -> pa.Table:
        rows = [self._row(cell) for cell in photos[self._column].to_pylist()]
        results = pa.Table.from_pylist(rows, RESULT)
        for name in photos.drop_columns(self._column).column_names:
            kept_as = name
            while kept_as in results.column_names:
                kept_as = f"source_{kept_as}"
            results = results.append_column(kept_as, photos[name])
        return results

    def _row(self, cell: Any) -> dict[str, Any]:
        name, content = _name_and_content(cell)
        try:
            best = self._captioner.describe(open_photo(content or self._source(name)))
        except (OSError, ValueError) as error:
            return {"image": _as_text(name), "error": _as_text(str(error))}
        found = {"score": best.score, "confidence": best.confidence, "keywords": best.keywords}
        return {"image": _as_text(name), "caption": best.text, **found}

    def _source(self, name: str) -> str | bytes:
        if not name:
            raise CaptionError("This row has no photo.")
        location = name if _is_uri(name) or Path(name).is_absolute() else f"{self._folder}/{name}"
        if not _is_uri(location):
            return location
        filesystem, path = _resolve(location)
        with filesystem.open_input_stream(path, compression=None) as file:
            return file.read()


class _RayWorker(Worker):
    """Gets the model from Ray's object store, so that machines need no copy of its folder."""

    def __init__(self, pickled_captioner: Any, column: str, folder: str):
        import ray

        super().__init__(pickle.loads(ray.get(pickled_captioner)), column, folder)


def _name_and_content(cell: Any) -> tuple[str, bytes | None]:
    """A cell holds a path, a file's bytes, or both as Hugging Face's datasets store them."""
    if isinstance(cell, dict):
        name, content = os.fsdecode(cell.get("path") or ""), cell.get("bytes")
    else:
        name, content = ("", cell) if isinstance(cell, bytes) else (cell or "", None)
    return name or (hashlib.sha256(content).hexdigest() if content else ""), content


def _as_text(name: str) -> str:
    """Parquet holds only UTF-8, and a file's name can be any bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _is_uri(location: str) -> bool:
    return "://" in location


def _resolve(location: str) -> tuple[fs.FileSystem, str]:
    """A path, or a URI whose key is taken literally: it may hold spaces, `%` or `#`."""
    if not _is_uri(location):
        return fs.LocalFileSystem(), Path(location).absolute().as_posix()
    scheme, _, rest = location.partition("://")
    bucket, _, key = rest.partition("/")
    if (uri := f"{scheme}://{bucket}/") not in _buckets:
        _buckets[uri] = fs.FileSystem.from_uri(uri)
    filesystem, root = _buckets[uri]
    return filesystem, f"{root.rstrip('/')}/{key}".rstrip("/")


def list_photos(folder: str) -> pa.Table:
    """The photos in a folder or under a URI, in the column `image`. Workers read them."""
    if _is_uri(folder):
        filesystem, root = _resolve(folder)
        entries = filesystem.get_file_info(fs.FileSelector(root, recursive=True))
        keys = sorted(entry.path.removeprefix(root) for entry in entries if entry.is_file)
        names = [f"{folder.rstrip('/')}{key}" for key in keys if is_in_library(key)]
        names = list(filter(is_image_name, names))
        if others := len(keys) - len(names):
            print(f"Passed over: {others:,} other files.", file=sys.stderr)
    else:
        found = find_photos(Path(folder).absolute())
        if found.problems and not found.files:
            raise CaptionError(next(iter(found.problems.values())))
        names = [*found.files, *map(str, found.problems)]  # An unreadable subfolder gets a row.
        if line := found.passed_over_line():
            print(line, file=sys.stderr)
    if not names:
        raise CaptionError(f"There are no photos in {folder}. Check the path.")
    paths = pa.array(map(os.fsencode, names), pa.large_binary())
    return pa.table({"image": pa.StructArray.from_arrays([paths], ["path"])})


def check_table(table: str, column: str) -> None:
    filesystem, path = _resolve(table)
    if filesystem.get_file_info(path).type == fs.FileType.NotFound:
        raise CaptionError(f"{table} does not exist. Check the path.")
    schema = pyarrow.dataset.dataset(path, filesystem=filesystem).schema
    if column not in schema.names:
        raise CaptionError(
            f"{table} has no column {column!r}. Name one of {schema.names} with --image-column."
        )
    kind = schema.field(column).type
    if not any(word in str(kind) for word in ("string", "binary")) or pa.types.is_list(kind):
        raise CaptionError(
            f"The column {column!r} holds {kind}, not paths or photos' bytes. Name another with "
            "--image-column."
        )


def claim_output(out: str) -> tuple[fs.FileSystem, str]:
    """Rows added to an earlier run's would double photos, so the folder must be new or empty."""
    filesystem, path = _resolve(out)
    is_file = filesystem.get_file_info(path).is_file
    if is_file or filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True)):
        raise CaptionError(f"{out} is not an empty folder. Name a new one for the results.")
    filesystem.create_dir(path)
    return filesystem, path


def open_model(folder: str) -> Captioner:
    try:
        return Captioner(folder, threads=1)
    except (OSError, ValueError, KeyError) as error:
        raise CaptionError(
            f"{folder} is not a TFLite export ({error}). Make one with: keras-caption export "
            "--format tflite --quantize dynamic --out FOLDER"
        ) from error


def start_ray(address: str | None, workers: int | None) -> int:
    """Joins a cluster or starts a Ray that stays on this machine. Returns the workers to use."""
    if address and address != "local":
        import ray

        try:
            ray.init(address)
        except (ConnectionError, ValueError) as error:
            raise CaptionError(f"Cannot join Ray at {address} ({error}). Check it.") from error
        cores = int(ray.cluster_resources().get("CPU", 0))
        return workers or max(1, cores - 1 - cores // _CORES_PER_SPARE)
    # Ray reads these as it is imported. The second keeps its ports on loopback, on any system.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    workers = workers or usable_cores()
    # Even with the dashboard and usage statistics off, this server would start, and ask the
    # clouds' metadata addresses where it runs. Ray has no option that leaves it out.
    with mock.patch("ray._private.services.start_api_server", return_value=("", None)):
        cores = workers + 1 + workers // _CORES_PER_SPARE
        ray.init("local", num_cpus=cores, num_gpus=0, include_dashboard=False)
    return workers


def caption_photos(
    source: str,
    out: str,
    model: str,
    *,
    image_column: str | None = None,
    address: str | None = None,
    workers: int | None = None,
) -> tuple[int, int]:
    """Returns the number of rows written, and how many of them are errors."""
    captioner, column = open_model(model), image_column or "image"
    is_table = image_column is not None or source.rstrip("/").lower().endswith(".parquet")
    if is_table:
        check_table(source, column)
    listed = None if is_table else list_photos(source)
    out_filesystem, out_path = claim_output(out)
    workers = start_ray(address, workers)
    import ray

    if listed is None:
        filesystem, path = _resolve(source)
        photos = ray.data.read_parquet(path, filesystem=filesystem, file_extensions=None)
    else:
        photos = ray.data.from_arrow(listed)
    results = photos.repartition(target_num_rows_per_block=_PHOTOS_PER_TASK).map_batches(
        _RayWorker,
        fn_constructor_args=(ray.put(pickle.dumps(captioner)), column, _folder_of(source)),
        batch_size=_PHOTOS_PER_TASK,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=1,
        max_task_retries=_TASK_RETRIES,
    )
    results.write_parquet(out_path, filesystem=out_filesystem, min_rows_per_file=_ROWS_PER_FILE)
    out_filesystem.open_output_stream(f"{out_path}/{DONE_FILE}").close()
    written = pyarrow.dataset.dataset(out_path, filesystem=out_filesystem)
    failed = pyarrow.dataset.field("error").is_valid()
    return written.count_rows(), written.count_rows(filter=failed)


def _folder_of(source: str) -> str:
    filesystem, path = _resolve(source)
    location = source.rstrip("/") if _is_uri(source) else path
    return location.rpartition("/")[0] if filesystem.get_file_info(path).is_file else location


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("source", metavar="PHOTOS", help="a folder or Parquet, by its path or a URI such as s3://")
    add("out", metavar="OUT", help="a new folder for the results, by its path or a URI")
    add("--model", required=True, metavar="DIR", help="a TFLite export")
    add("--image-column", metavar="C", help="PHOTOS is Parquet with paths or bytes in this column")
    add("--address", default=os.environ.get("RAY_ADDRESS"), help="a cluster; default: a local Ray")
    add("--workers", type=positive, metavar="N", help="one core each; default: nearly all cores")
    arguments, start = parser.parse_args(), time.monotonic()
    if not all(map(importlib.util.find_spec, ("ray", "ai_edge_litert"))):
        sys.exit('error: This job needs Ray and LiteRT. Run: pip install ".[ray]"')
    try:
        rows, errors = caption_photos(**vars(arguments))
    except CaptionError as error:
        sys.exit(f"error: {error}")
    except (OSError, pa.ArrowInvalid) as error:
        sys.exit(f"error: {str(error).rstrip('.')}. Check the locations, and your access to them.")
    seconds = time.monotonic() - start
    print(f"Wrote {rows:,} rows in {seconds:.0f} s; {errors:,} have an error.", file=sys.stderr)
    print(arguments.out)


if __name__ == "__main__":
    main()
