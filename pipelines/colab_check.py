"""Runs colab.ipynb as Colab's "Run all" does, and fails if that would need a restart.

    python pipelines/colab_check.py WORK --photos FOLDER --new-photos FOLDER --new-word WORD

It makes a virtual environment in WORK with Colab's versions, and starts one kernel there. That
imports what Colab's kernel has imported before a notebook starts, then runs every cell, the install
included. Run it with Python 3.13, as Colab does; it needs no package itself.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
VERSIONS = Path(__file__).with_name("colab-versions.txt")

_BEFORE = """
import importlib.metadata
import chardet, matplotlib.pyplot, numpy, PIL.Image, requests, google.protobuf

def installed():
    return {(found.name, found.version) for found in importlib.metadata.distributions()}

preinstalled = installed()
"""
_AFTER_INSTALL = """
assert preinstalled <= installed(), f"The install replaced {sorted(preinstalled - installed())}"
"""
_AFTER = """
import subprocess, sys

from PIL import Image

Image.open(photo).save("photo.heic")
print("HEIC:", model.caption("photo.heic"))
print(subprocess.check_output([sys.executable, f"{RUN}/device/caption.py", photo], text=True))
"""


def make_environment(folder: Path) -> Path:
    """Returns the folder of its programs."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = ["-m", "pip", "install", "--quiet", "--no-compile", "--requirement", str(VERSIONS)]
    subprocess.run([folder / "bin" / "python", *install], check=True)
    return folder / "bin"


def upload_project(folder: Path) -> None:
    shutil.copytree(ROOT / "keras_caption", folder / "keras_caption")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)


def checked_notebook(settings: dict[str, Any]) -> dict[str, Any]:
    """The notebook with our checks between its cells, and with `settings` in place of its own."""
    notebook = json.loads((ROOT / "pipelines" / "colab.ipynb").read_bytes())
    install, own_settings, *rest = (c for c in notebook["cells"] if c["cell_type"] == "code")
    assignments = "\n".join(f"{name} = {value!r}" for name, value in settings.items())
    before, after_install, changed_settings, after = (
        {**install, "id": f"check-{index}", "source": source}
        for index, source in enumerate((_BEFORE, _AFTER_INSTALL, assignments, _AFTER))
    )
    cells = [before, install, after_install, own_settings, changed_settings, *rest, after]
    return {**notebook, "cells": cells}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--photos", type=Path, required=True, help="photos with their captions")
    parser.add_argument("--new-photos", type=Path, required=True, help="the same, of a new thing")
    parser.add_argument("--new-word", required=True, help="that thing's name")
    parser.add_argument("--epochs", type=int, default=1)
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    work.mkdir(parents=True)
    upload_project(work / "keras-caption")
    settings = {
        "PHOTOS": str(arguments.photos.resolve()),
        "NEW_PHOTOS": str(arguments.new_photos.resolve()),
        "NEW_WORDS": [arguments.new_word],
        "EPOCHS": arguments.epochs,
    }
    (work / "colab.ipynb").write_text(json.dumps(checked_notebook(settings)), encoding="utf-8")
    programs = make_environment(work / "venv")
    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("PYTHONPATH", None)
    execute = [str(programs / "jupyter-execute"), "--inplace", "colab.ipynb"]
    subprocess.run(execute, cwd=work, env=environment, check=True)
    print(f"Every cell ran in one kernel. Their outputs are in {work / 'colab.ipynb'}.")


if __name__ == "__main__":
    main()
