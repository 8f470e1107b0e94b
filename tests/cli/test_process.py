"""How the command's process ends, and what it does with an awkward standard output."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from keras_caption.cli import info
from keras_caption.cli.main import main
from keras_caption.files import atomic_path
from keras_caption.metrics.meteor import meteor_score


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
        f'#!/bin/sh\necho $$ > "$0.pid"; sleep 0.1; kill -{number:d} $PPID\nexec sleep 9'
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
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "java.pid").read_text()), 0)


def test_under_nohup_a_hangup_is_ignored(cli, monkeypatch, request):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    monkeypatch.setattr(info, "run", lambda _: signal.raise_signal(signal.SIGHUP))
    assert cli("info").err == ""
