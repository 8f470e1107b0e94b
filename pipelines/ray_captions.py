"""Captions photos on Ray Data with a TFLite export, and writes a row for each to Parquet.

    python pipelines/ray_captions.py PHOTOS OUT --model device/ [--address HOST:PORT]

It needs the extra: pip install ".[ray]". The same command carries on after a stop. docs/ray.md
describes the columns.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import json
import os
import pickle
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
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
JOB_FILE = "_JOB.json"
ROW_HASH = "row_hash"  # Ray's name for the column that tells a table's rows apart.

_JOB_VERSION = 1
_PHOTOS_PER_TASK = 16  # A few seconds of work: what a lost worker costs.
_CRASHES_PER_PHOTO = 2  # After one, the machine may be to blame.
_CRASHED = "This photo crashed every worker that tried it. Check it, or save it again as JPEG."
_SECONDS_PER_FILE = 300

# Ray cannot send a function under `functools.cache` from a script to its workers.
_buckets: dict[str, tuple[fs.FileSystem, str]] = {}


class Worker:
    """Turns a table of photos into a table of results, on one core."""

    def __init__(self, captioner: Captioner, column: str, folder: str):
        """A relative path in `column` starts from `folder`."""
        self._captioner, self._column, self._folder = captioner, column, folder

    def __call__(self, photos: pa.Table) -> pa.Table:
        results = pa.Table.from_pylist(self._rows(photos), RESULT)
        for name in photos.drop_columns(self._column).column_names:
            kept_as = name
            while kept_as in results.column_names:
                kept_as = f"source_{kept_as}"
            results = results.append_column(kept_as, photos[name])
        return results

    def _rows(self, photos: pa.Table) -> list[dict[str, Any]]:
        return [self._row(cell) for cell in photos[self._column].to_pylist()]

    def _row(self, cell: Any) -> dict[str, Any]:
        name, content = _name_and_content(cell)
        try:
            best = self._captioner.describe(open_photo(content or self._source(name)))
        except (OSError, ValueError, MemoryError) as error:
            return {"image": _as_text(name), "error": _as_text(str(error) or repr(error))}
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


class _Attempts:
    """Counts the work that was begun and never ended. It is an actor, and outlives the workers."""

    def __init__(self) -> None:
        self._unfinished: Counter[str] = Counter()

    def begin(self, work: str) -> int:
        """Returns how many workers have died over it."""
        self._unfinished[work] += 1
        return self._unfinished[work] - 1

    def end(self, work: str) -> None:
        del self._unfinished[work]


class _RayWorker(Worker):
    """Ray repeats the task of a worker that died. This one then finds the photo that did it."""

    def __init__(self, shared: Any, attempts: Any, column: str, folder: str):
        """`shared` is in Ray's object store, so that machines need no copy of the model."""
        import ray

        pickled_captioner, self._done_hashes = ray.get(shared)
        super().__init__(pickle.loads(pickled_captioner), column, folder)
        self._attempts = attempts

    def __call__(self, photos: pa.Table) -> pa.Table:
        if len(done := self._done_hashes):
            hashes = photos[ROW_HASH].to_numpy()
            photos = photos.filter(done.take(done.searchsorted(hashes), mode="clip") != hashes)
        return super().__call__(photos)

    def _rows(self, photos: pa.Table) -> list[dict[str, Any]]:
        import ray

        cells = photos[self._column].to_pylist()
        keys = photos[ROW_HASH].to_pylist() if ROW_HASH in photos.column_names else cells
        task = f"the task from {keys[:1]}"
        if ray.get(self._attempts.begin.remote(task)):
            rows = list(map(self._watched_row, map(str, keys), cells))
        else:  # A call for each photo would be too many for one actor on a large cluster.
            rows = super()._rows(photos)
        self._attempts.end.remote(task)
        return rows

    def _watched_row(self, key: str, cell: Any) -> dict[str, Any]:
        import ray

        if ray.get(self._attempts.begin.remote(key)) >= _CRASHES_PER_PHOTO:
            return {"image": _as_text(_name_and_content(cell)[0]), "error": _CRASHED}
        row = self._row(cell)
        ray.get(self._attempts.end.remote(key))
        return row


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


def check_table(table: str, column: str) -> str:
    """Returns a digest of its files' names, sizes and dates, by which a change is noticed."""
    filesystem, path = _resolve(table)
    if filesystem.get_file_info(path).type == fs.FileType.NotFound:
        raise CaptionError(f"{table} does not exist. Check the path.")
    dataset = pyarrow.dataset.dataset(path, filesystem=filesystem)
    schema = dataset.schema
    if ROW_HASH in schema.names:
        raise CaptionError(
            f"{table} has a column {ROW_HASH!r}, which Ray would replace. Rename it."
        )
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
    files = filesystem.get_file_info(sorted(dataset.files))
    return _digest(repr((file.path, file.size, file.mtime_ns)).encode() for file in files)


class Results:
    """The output folder. It is new, or was begun by the same `job`, whose rows then stay."""

    def __init__(self, out: str, job: dict[str, Any]):
        self._filesystem, self._path = filesystem, path = _resolve(out)
        job, job_file = {"format_version": _JOB_VERSION, **job}, f"{path}/{JOB_FILE}"
        is_file = filesystem.get_file_info(path).is_file
        if not is_file and filesystem.get_file_info(job_file).is_file:
            with filesystem.open_input_stream(job_file) as file:
                begun = json.loads(file.read())
            if changed := [name for name in job if job[name] != begun.get(name)]:
                raise CaptionError(
                    f"{out} holds the results of a job with another {changed[0]}. Name a new "
                    "folder for this job's."
                )
        elif is_file or filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True)):
            raise CaptionError(f"{out} is not an empty folder. Name a new one for the results.")
        else:
            filesystem.create_dir(path)
            with filesystem.open_output_stream(job_file) as file:
                file.write(json.dumps(job).encode())

    def column(self, name: str) -> pa.ChunkedArray:
        """Of the rows that are written so far."""
        written = pyarrow.dataset.dataset(self._path, filesystem=self._filesystem)
        if not written.files:
            return pa.chunked_array([], pa.uint64() if name == ROW_HASH else pa.string())
        return written.to_table([name])[name]

    def write(self, tables: Iterable[pa.Table]) -> None:
        """Files come often at first and seldom later, so a killed job loses a tenth at most."""
        done_file = f"{self._path}/{DONE_FILE}"
        if self._filesystem.get_file_info(done_file).is_file:
            self._filesystem.delete_file(done_file)
        waiting: list[pa.Table] = []
        start = last = time.monotonic()
        try:
            for table in filter(len, tables):
                waiting.append(table)
                now = time.monotonic()
                if now - last > min((now - start) / 10, _SECONDS_PER_FILE):
                    ready, waiting, last = waiting, [], now
                    self._write_file(ready)
        finally:
            if waiting:
                self._write_file(waiting)
        self._filesystem.open_output_stream(done_file).close()

    def _write_file(self, tables: list[pa.Table]) -> None:
        """Readers of Parquet pass over a name that begins with an underscore."""
        name = f"{uuid.uuid4().hex}.parquet"
        partial = f"{self._path}/_{name}.partial"
        table = pa.concat_tables(tables, promote_options="permissive")
        pyarrow.parquet.write_table(table, partial, filesystem=self._filesystem)
        self._filesystem.move(partial, f"{self._path}/{name}")


def _digest(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def open_model(folder: str) -> Captioner:
    try:
        return Captioner(folder, threads=1)
    except (OSError, ValueError, KeyError) as error:
        raise CaptionError(
            f"{folder} is not a TFLite export ({error}). Make one with: keras-caption export "
            "--format tflite --quantize dynamic --out FOLDER"
        ) from error


def start_ray(address: str | None, workers: int | None) -> Any:
    """Joins a cluster or starts a Ray that stays on this machine. Returns the pool of workers."""
    if address and address != "local":
        import ray

        try:
            ray.init(address)
        except (ConnectionError, ValueError) as error:
            raise CaptionError(f"Cannot join Ray at {address} ({error}). Check it.") from error
        # Ray adds workers while tasks are waiting, also on machines that join later.
        return ray.data.ActorPoolStrategy(min_size=1, max_size=workers)
    # Ray reads these as it is imported. The second keeps its ports on loopback, on any system.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    workers = workers or usable_cores()
    # Even with the dashboard and usage statistics off, this server would start, and ask the
    # clouds' metadata addresses where it runs. Ray has no option that leaves it out.
    with mock.patch("ray._private.services.start_api_server", return_value=("", None)):
        # The tasks that read Parquet need a core that no worker holds.
        ray.init("local", num_cpus=workers + 1, num_gpus=0, include_dashboard=False)
    return ray.data.ActorPoolStrategy(size=workers)


def caption_photos(
    source: str,
    out: str,
    model: str,
    *,
    image_column: str | None = None,
    address: str | None = None,
    workers: int | None = None,
) -> tuple[int, int]:
    """Returns the number of rows in `out`, and how many of them are errors."""
    captioner, column = open_model(model), image_column or "image"
    job = {
        "source": source.rstrip("/") if _is_uri(source) else _resolve(source)[1],
        "image column": column,
        "model": _digest(map(Path.read_bytes, sorted(Path(model).glob("*.tflite*")))),
    }
    listed = None
    if image_column is not None or source.rstrip("/").lower().endswith(".parquet"):
        results = Results(out, job | {"version of the table": check_table(source, column)})
        done_hashes = np.sort(results.column(ROW_HASH).to_numpy())
    else:
        listed = list_photos(source)
        results, done_hashes = Results(out, job), np.zeros(0, np.uint64)
        listed = _without(listed, set(results.column("image").to_pylist()))
    if listed is not None and not len(listed):
        results.write([])
    else:
        pool = start_ray(address, workers)
        import ray

        shared = ray.put((pickle.dumps(captioner), done_hashes))
        attempts = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Attempts).remote()
        captions = _dataset(source, listed).map_batches(
            _RayWorker,
            fn_constructor_args=(shared, attempts, column, _folder_of(source)),
            batch_size=_PHOTOS_PER_TASK,
            batch_format="pyarrow",
            compute=pool,
            num_cpus=1,
        )
        results.write(captions.iter_batches(batch_size=None, batch_format="pyarrow"))
    errors = results.column("error")
    return len(errors), len(errors) - errors.null_count


def _without(listed: pa.Table, done: set[str]) -> pa.Table:
    paths = listed["image"].combine_chunks().field("path").to_pylist()
    return listed.filter(pa.array(_as_text(os.fsdecode(path)) not in done for path in paths))


def _dataset(source: str, listed: pa.Table | None) -> Any:
    """Each block is a worker's task."""
    import ray

    if listed is None:
        filesystem, path = _resolve(source)
        photos = ray.data.read_parquet(
            path, filesystem=filesystem, file_extensions=None, include_row_hash=True
        )
    else:
        photos = ray.data.from_arrow(listed)
    return photos.repartition(target_num_rows_per_block=_PHOTOS_PER_TASK)


def _folder_of(source: str) -> str:
    filesystem, path = _resolve(source)
    location = source.rstrip("/") if _is_uri(source) else path
    return location.rpartition("/")[0] if filesystem.get_file_info(path).is_file else location


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("source", metavar="PHOTOS", help="a folder or Parquet, by its path or a URI such as s3://")
    add("out", metavar="OUT", help="the folder for the results, by its path or a URI")
    add("--model", required=True, metavar="DIR", help="a TFLite export")
    add("--image-column", metavar="C", help="PHOTOS is Parquet with paths or bytes in this column")
    add("--address", default=os.environ.get("RAY_ADDRESS"), help="a cluster; default: a local Ray")
    add("--workers", type=positive, metavar="N", help="at most N, of one core each")
    arguments, start = parser.parse_args(), time.monotonic()
    if not all(map(importlib.util.find_spec, ("ray", "ai_edge_litert"))):
        sys.exit('error: This job needs Ray and LiteRT. Run: pip install ".[ray]"')
    try:
        rows, errors = caption_photos(**vars(arguments))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command carries on.")
    except CaptionError as error:
        sys.exit(f"error: {error}")
    except (OSError, pa.ArrowInvalid) as error:
        sys.exit(f"error: {str(error).rstrip('.')}. Check the locations, and your access to them.")
    seconds = time.monotonic() - start
    print(f"Done in {seconds:.0f} s: {rows:,} rows, {errors:,} with an error.", file=sys.stderr)
    print(arguments.out)


if __name__ == "__main__":
    main()
