"""METEOR's ways of failing. Its real score is checked in test_metrics.py."""

import os
import sys

import pytest

from keras_caption.metrics import meteor


@pytest.fixture
def java(tmp_path, monkeypatch):
    """Empties the PATH, and returns a function that puts a script there as `java`."""
    pytest.importorskip("pycocoevalcap")
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(code):
        (tmp_path / "java").write_text(f"#!{sys.executable}\nimport os, sys, time\n{code}\n")
        (tmp_path / "java").chmod(0o755)

    return install


def score():
    return meteor.meteor_score([["a", "dog"]], [[["a", "cat"]]])


def test_without_java(java, caplog):
    assert score() is None
    assert "needs Java" in caplog.text


def test_without_pycocoevalcap(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    assert score() is None
    assert "pip install pycocoevalcap" in caplog.text


@pytest.mark.parametrize(("code", "hint"), [("sys.exit('no heap')", "no heap"), ("", "failed")])
def test_broken_java(java, caplog, code, hint):
    java(code)
    assert score() is None
    assert hint in caplog.text


@pytest.mark.slow
def test_stuck_java_is_ended(java, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(meteor, "_START_SECONDS", 2)
    java(f"print(os.getpid(), file=open({str(tmp_path / 'pid')!r}, 'w')); time.sleep(600)")
    assert score() is None
    assert "no answer" in caplog.text
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
