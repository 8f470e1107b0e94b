"""How the command's process ends, and what it does with an awkward standard output."""

import contextlib
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from keras_caption.cli import info
from keras_caption.cli.main import main
from keras_caption.metrics.meteor import meteor_score
from keras_caption.storage.files import atomic_path


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("argument", ["info", "--version"])
def test_a_full_standard_output_gives_one_message(argument):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "keras_caption", argument]
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=environment)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1 and line.startswith(b"error: Cannot write to standard output")


@pytest.mark.parametrize(("encoding", "status"), [("ascii", 0), ("utf-8", 0), ("cp1252", 1)])
def test_any_caption_and_file_name_is_printed_or_explained(encoding, status, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), encoding))
    monkeypatch.setattr(info, "run", lambda _: print("caf\udce9.jpg 红球"))
    assert main(["info"]) == status
    if status:
        assert "PYTHONUTF8=1" in capsys.readouterr().err
    else:
        assert printed.getvalue() == b"caf\xe9.jpg " + "红球\n".encode()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_partial_files_and_ends_java(number, cli, tmp_path, monkeypatch, request):
    pytest.importorskip("pycocoevalcap")
    before = signal.signal(number, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(number, before))
    java = tmp_path / "java"
    java.write_text(
        f'#!/bin/sh\necho $$ > "$0.pid"; sleep 0.5; kill -{number:d} $PPID\nexec sleep 9'
    )
    java.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def run(_):
        with atomic_path(tmp_path / "out/result") as partial:
            partial.write_text("half")
            try:
                meteor_score([["a"]], [[["a"]]])
            finally:
                signal.raise_signal(number)
                (tmp_path / "cleaned").touch()

    monkeypatch.setattr(info, "run", run)
    assert "Interrupted" in cli("info", status=128 + number).err
    assert not list((tmp_path / "out").iterdir()) and (tmp_path / "cleaned").exists()
    assert signal.getsignal(number) is signal.SIG_DFL
    with contextlib.suppress(psutil.NoSuchProcess):  # It was killed, but may not be reaped yet.
        psutil.Process(int((tmp_path / "java.pid").read_text())).wait(timeout=4)


def test_under_nohup_a_hangup_is_ignored(cli, monkeypatch, request):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    monkeypatch.setattr(info, "run", lambda _: signal.raise_signal(signal.SIGHUP))
    assert cli("info").err == ""


@pytest.fixture
def ctrl_c_works():
    """A shell starts a background job with SIGINT ignored, and its children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_works")
@pytest.mark.parametrize("module", ["logging", "keras_caption.cli.options"])
def test_ctrl_c_during_the_first_imports_gives_no_traceback(module):
    code = f"""if True:
        import signal, sys
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == {module!r}:
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt)
        import keras_caption.__main__
    """
    ended = subprocess.run([sys.executable, "-c", code, "info"], capture_output=True, text=True)
    assert ended.returncode == 130 and "Traceback" not in ended.stderr


@pytest.mark.usefixtures("ctrl_c_works")
def test_an_interrupt_that_a_library_turns_into_an_error_is_still_one(cli, monkeypatch):
    def run(_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("could not import module datetime") from None

    monkeypatch.setattr(info, "run", run)
    assert "Interrupted" in cli("info", status=130).err


@pytest.mark.slow
def test_starting_is_announced_and_spares_keras_its_optional_imports():
    code = """if True:
        import sys
        from keras_caption import backend
        from keras_caption.cli import info, main
        sys.stderr.isatty = lambda: True
        info.run = lambda _: backend.require_tensorflow() or __import__("keras_caption.models")
        main.main()
        assert not {"matplotlib", "keras_hub"} & sys.modules.keys()
        import matplotlib
    """
    environment = {**os.environ, "KERAS_CAPTION_DEBUG": "1"}
    command = [sys.executable, "-c", code, "info"]
    ended = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.startswith("Starting TensorFlow")


def test_a_native_crash_prints_its_stack():
    program = (
        "import os, resource, signal\n"
        "from keras_caption.cli.process import run\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "def doomed(): os.kill(os.getpid(), signal.SIGSEGV)\n"
        "run(doomed)"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == -signal.SIGSEGV
    assert "Segmentation fault" in ended.stderr and "in doomed" in ended.stderr
