"""METEOR 1.5 (Denkowski and Lavie 2014), by the Java program that pycocoevalcap ships."""

from __future__ import annotations

import importlib.util
import logging
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_caption.metrics.tokenizer import Tokens

logger = logging.getLogger(__name__)

_START_SECONDS = 300.0
_SECONDS_PER_IMAGE = 0.1


def meteor_score(
    candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]
) -> float | None:
    """The corpus score, or None with a logged reason."""
    jar, java = _find_jar(), shutil.which("java")
    if jar is None:
        logger.warning("METEOR is left out: it needs Java and `pip install pycocoevalcap`.")
        return None
    if java is None:
        logger.warning("METEOR is left out: it needs Java, and no `java` is on the PATH.")
        return None
    try:
        return _run(java, jar, candidates, references)
    except subprocess.TimeoutExpired as error:
        logger.warning("METEOR is left out: Java gave no answer in %.0f seconds.", error.timeout)
    except (subprocess.CalledProcessError, OSError, ValueError) as error:
        logger.warning(
            "METEOR is left out: Java failed (%s). Check that `java -version` works "
            "and that 2 GB of memory are free.",
            str(getattr(error, "stderr", None) or error).strip()[-300:],
        )
    return None


def _find_jar() -> Path | None:
    package = importlib.util.find_spec("pycocoevalcap")
    folders = (package and package.submodule_search_locations) or []
    jars = (Path(folder, "meteor", "meteor-1.5.jar") for folder in folders)
    return next((jar for jar in jars if jar.is_file()), None)


def _run(
    java: str, jar: Path, candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]
) -> float:
    # pycocoevalcap's own wrapper talks through pipes and deadlocks when Java dies. Given files,
    # the program ends by itself, and `subprocess.run` kills it on a timeout or an interrupt.
    per_image = max(len(group) for group in references)
    # Every image needs as many references; only the best counts, so repeats change nothing.
    padded = (group[index % len(group)] for group in references for index in range(per_image))
    with tempfile.TemporaryDirectory() as folder:
        files = [
            _write(Path(folder, "candidates"), candidates),
            _write(Path(folder, "all"), padded),
        ]
        options = ["-l", "en", "-norm", "-q", "-r", str(per_image)]
        finished = subprocess.run(
            [java, "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(jar), *files, *options],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=True,
            timeout=_START_SECONDS + _SECONDS_PER_IMAGE * len(candidates),
        )
    return float(finished.stdout.strip().rpartition("\n")[2])


def _write(path: Path, sentences: Iterable[Tokens]) -> str:
    path.write_text("".join(" ".join(tokens) + "\n" for tokens in sentences), encoding="utf-8")
    return str(path)
