"""The Ray Data job. Only the slow tests start Ray, and only on this machine's loopback."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import keras_caption as kc
from keras_caption.text.caption import Caption
from pipelines import ray_captions as job
from tests import support

BUNDLE = support.FIXTURES / "bundle-v1"


def results(table, column="image", folder="/"):
    return job.Worker(job.open_model(BUNDLE), column, str(folder))(table).to_pylist()


@pytest.fixture
def photos(balls, tmp_path):
    """A folder with awkward names and a bad photo, and each name's caption."""
    (red, red_text), (other, other_text) = list(balls.items())[:2]
    folder = tmp_path / "my photos"
    (folder / "sub").mkdir(parents=True)
    for name in ("a 100%#1.PNG", ".hidden.png"):
        shutil.copy(red, folder / name)
    shutil.copy(other, folder / "sub" / "é.png")
    for name in ("bad.jpg", "notes.txt"):
        (folder / name).write_text("not a photo")
    return folder, {"a 100%#1.PNG": red_text, "bad.jpg": None, "sub/é.png": other_text}


@pytest.mark.parametrize("prefix", ["{}", "file://{}", "store://bucket/my photos"])
def test_each_photo_of_a_folder_or_a_store_gets_a_caption_or_an_error(photos, prefix, monkeypatch):
    folder, expected = photos
    if prefix.startswith("store"):  # A bucket is the first part of its file system's paths.
        (folder.parent / "bucket").symlink_to(folder.parent)
        store = fs.SubTreeFileSystem(str(folder.parent), fs.LocalFileSystem())
        monkeypatch.setattr(job, "_buckets", {"store://bucket/": (store, "bucket")})
    source = prefix.format(folder)
    rows = results(job.list_photos(source))
    assert {row["image"]: row["caption"] for row in rows} == {
        f"{source}/{name}": caption for name, caption in expected.items()
    }
    assert [bool(row["error"]) for row in rows] == [False, True, False]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_need_not_be_utf_8(balls, tmp_path):
    path, text = next(iter(balls.items()))
    shutil.copy(path, tmp_path / os.fsdecode(b"caf\xe9.png"))
    (row,) = results(job.list_photos(str(tmp_path)))
    assert (row["image"], row["caption"]) == (f"{tmp_path}/caf\\xe9.png", text)


def test_a_table_may_hold_paths_bytes_or_both_and_keeps_its_other_columns(balls):
    path, text = next(iter(balls.items()))
    content = path.read_bytes()
    for cell, name in [
        (path.name, path.name),
        (str(path), str(path)),
        (content, hashlib.sha256(content).hexdigest()),
        ({"bytes": content, "path": "elsewhere.png"}, "elsewhere.png"),
    ]:
        table = pa.table({"id": [7, 8], "photo": [cell, None], "caption": ["mine", "too"]})
        good, empty = results(table, "photo", path.parent)
        assert (good["image"], good["caption"], good["error"]) == (name, text, None)
        assert (good["id"], good["source_caption"]) == (7, "mine")
        assert (empty["id"], empty["caption"], empty["error"]) == (
            8,
            None,
            "This row has no photo.",
        )


def test_confidence_and_keywords_are_columns(balls, monkeypatch):
    monkeypatch.setattr(job.Captioner, "describe", lambda *_: Caption("a", -1, 0.5, ("b", "c d")))
    (row,) = results(pa.table({"image": [str(next(iter(balls)))]}))
    assert (row["score"], row["confidence"], row["keywords"]) == (-1, 0.5, ["b", "c d"])


def test_mistakes_are_named_before_ray_starts(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "start_ray", lambda *_: pytest.fail("Ray was started"))
    table = tmp_path / "table.parquet"
    pq.write_table(pa.table({"id": [1]}), table)
    good = {"source": photos[0], "out": tmp_path / "out", "model": BUNDLE}
    for change, message in [
        ({"model": tmp_path}, "not a TFLite export"),
        ({"source": tmp_path / "missing"}, "does not exist"),
        ({"source": tmp_path / "missing.parquet"}, "does not exist"),
        ({"source": table}, "no column 'image'"),
        ({"source": table, "image_column": "id"}, "holds int64"),
        ({"out": tmp_path}, "not an empty folder"),
        ({"out": table}, "not an empty folder"),
    ]:
        with pytest.raises(kc.CaptionError, match=message):
            job.caption_photos(**{name: str(value) for name, value in (good | change).items()})
    assert not (tmp_path / "out").exists()


def test_results_outlast_a_stop_and_belong_to_one_job(tmp_path):
    def stopped():
        for name in "abc":
            yield pa.Table.from_pylist([{"image": name}], job.RESULT)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.Results(str(tmp_path), {"model": "one"}).write(stopped())
    assert not (tmp_path / job.DONE_FILE).exists()
    again = job.Results(str(tmp_path), {"model": "one"})
    assert sorted(again.column("image").to_pylist()) == ["a", "b", "c"]
    with pytest.raises(kc.CaptionError, match="another model"):
        job.Results(str(tmp_path), {"model": "two"})


@contextlib.contextmanager
def running(source, out, options=("--workers", "2")):
    command = [sys.executable, job.__file__, source, out, "--model", BUNDLE, *options]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.slow
def test_the_job_goes_from_a_store_to_parquet_and_later_adds_new_photos(photos, tmp_path):
    folder, expected = photos
    out = f"file://{tmp_path}/out"
    late = (folder / "sub").rename(tmp_path / "late")
    for run in ("first", "with a new photo", "with nothing to do"):
        if run == "with a new photo":
            late.rename(folder / "sub")
        with running(f"file://{folder}", out) as process:
            assert process.communicate(timeout=600)[0] == f"{out}\n" and process.returncode == 0
    table = pq.read_table(tmp_path / "out")
    assert table.schema.equals(job.RESULT) and (tmp_path / "out" / job.DONE_FILE).exists()
    assert table.sort_by("image")["caption"].to_pylist() == list(expected.values())


def open_for_writing(pipe, process):
    """Waits until a worker opens the pipe, or the job ends."""
    with ThreadPoolExecutor(1) as thread:
        opening = thread.submit(pipe.open, "wb")
        for _ in range(600):
            if process.poll() is None:
                with contextlib.suppress(TimeoutError):
                    return opening.result(timeout=1)
        with pipe.open("rb"), opening.result():  # which releases the thread
            pytest.fail("No worker asked for the photo.")


def reader_of(pipe, family):
    for member in family:
        with contextlib.suppress(OSError):
            if str(pipe) in (
                os.path.realpath(f.path) for f in os.scandir(f"/proc/{member.pid}/fd")
            ):
                return member
    return None


def kill_reader(pipe, process):
    with open_for_writing(pipe, process):
        family = psutil.Process(process.pid).children(recursive=True)
        worker = next(filter(None, (reader_of(pipe, family) for _ in range(1000))))
        worker.kill()
        psutil.wait_procs([worker], timeout=30)


@pytest.fixture
def piped(balls, tmp_path):
    """A table of 200 photos. Row 105 is a pipe, which holds its worker in the middle of a task."""
    if sys.platform != "linux":
        pytest.skip("finds the worker through /proc")
    paths, pipe = list(balls) * 25, tmp_path / "pipe"
    os.mkfifo(pipe)
    names = [str(pipe if number == 105 else path) for number, path in enumerate(paths)]
    table = tmp_path / "photos.parquet"
    pq.write_table(pa.table({"id": range(200), "image": names}), table, row_group_size=70)
    return table, pipe, paths[105].read_bytes(), [balls[path] for path in paths]


def captions_by_id(out):
    table = pq.read_table(out).sort_by("id")
    assert table["id"].to_pylist() == list(range(200))
    return table["caption"].to_pylist()


@pytest.mark.slow
def test_a_killed_worker_loses_and_doubles_no_photo(piped, tmp_path):
    table, pipe, photo, expected = piped
    with running(table, tmp_path / "out") as process:
        kill_reader(pipe, process)
        with open_for_writing(pipe, process) as file:
            pids = {member.pid for member in psutil.Process(process.pid).children(recursive=True)}
            addresses = {each.laddr.ip for each in psutil.net_connections() if each.pid in pids}
            file.write(photo)
        assert process.wait(timeout=600) == 0
    assert captions_by_id(tmp_path / "out") == expected
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.slow
def test_a_photo_that_kills_every_worker_costs_only_itself(piped, tmp_path):
    table, pipe, _, expected = piped
    with running(table, tmp_path / "out") as process:
        for _ in range(3):
            kill_reader(pipe, process)
        assert process.wait(timeout=600) == 0
    assert captions_by_id(tmp_path / "out") == [*expected[:105], None, *expected[106:]]
    (error,) = pq.read_table(tmp_path / "out")["error"].drop_null().to_pylist()
    assert "crashed" in error


@pytest.mark.slow
def test_a_stopped_job_carries_on(piped, tmp_path):
    table, pipe, photo, expected = piped
    out = tmp_path / "out"
    with running(table, out) as process, open_for_writing(pipe, process):
        wait_until(lambda: any(out.glob("*.parquet")))
        process.terminate()
        process.wait(timeout=600)
    assert 0 < pq.read_table(out).num_rows < 200 and not (out / job.DONE_FILE).exists()
    pipe.unlink()
    pipe.write_bytes(photo)
    with running(table, out) as process:
        assert process.wait(timeout=600) == 0
    assert captions_by_id(out) == expected


def wait_until(is_so):
    for _ in range(900):
        if is_so():
            return
        time.sleep(0.1)
    pytest.fail("It did not happen in time.")


GROWING_CLUSTER = """
from unittest import mock
from ray.cluster_utils import Cluster

with mock.patch("ray._private.services.start_api_server", return_value=("", None)):
    small = {"num_cpus": 2, "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False, **small})
print(cluster.address, flush=True)
try:
    input()
    cluster.add_node(**small)
    input()
finally:
    cluster.shutdown()
"""


@pytest.mark.slow
def test_a_machine_that_joins_later_gets_workers(piped, tmp_path, monkeypatch):
    """Every photo is the pipe, so each worker stays in sight."""
    table, pipe, *_ = piped
    pq.write_table(pa.table({"image": [str(pipe)] * 400}), table)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it on loopback
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", GROWING_CLUSTER], **pipes) as cluster:

        def workers():
            family = psutil.Process(cluster.pid).children(recursive=True)
            return sum(reader_of(pipe, [member]) is not None for member in family)

        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        with (
            running(table, tmp_path / "out", ("--address", address)) as process,
            open_for_writing(pipe, process),
        ):
            assert workers() <= 2
            cluster.stdin.write("grow\n")
            wait_until(lambda: workers() > 2)
        cluster.stdin.write("stop\n")
