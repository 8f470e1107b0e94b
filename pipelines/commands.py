"""Runs `keras-caption` for the recipes, each command in a process of its own."""

from __future__ import annotations

import shlex
import subprocess
import sys


def keras_caption(*arguments: object) -> str:
    """Shows the command, runs it and returns what it printed. A failure ends the recipe."""
    words = list(map(str, arguments))
    print(f"$ keras-caption {shlex.join(words)}", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", "keras_caption", *words]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout
