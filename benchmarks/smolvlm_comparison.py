"""SmolVLM here and in `transformers`: whether the captions are equal, and which is quicker.

    python benchmarks/smolvlm_comparison.py captions PHOTOS/ --peer-python PYTHON
    python benchmarks/smolvlm_comparison.py speed PHOTOS/ --peer-python PYTHON
    python benchmarks/smolvlm_comparison.py fine-tuning TAGS/ --peer-python PYTHON [--peer-steps N]
    python benchmarks/smolvlm_comparison.py presets PHOTOS/

TAGS/ holds train/ and val/, each with photos and a metadata.jsonl. Each command is timed from start
to exit, once the downloads and the conversion for `--fast` are done, and with no cached features.
Processor seconds are given too, as only they mean much on a busy machine.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from keras_caption.presets.smolvlm import BASES

PROMPTS = (
    "Write a short caption for this photo.",
    "Describe this image in one sentence.",
    "Describe this image in detail.",
)


class Run(NamedTuple):
    output: str
    seconds: float
    processor_seconds: float

    def times(self, peer: Run | None = None) -> str:
        own = f"{self.seconds:.0f} s, {self.processor_seconds:.0f} processor s"
        if peer is None:
            return own
        wall, work = peer.seconds / self.seconds, peer.processor_seconds / self.processor_seconds
        return f"{own}: {wall:.2f} times as fast as the peer, {work:.2f} by processor time"


def run(*command: object, **environment: str) -> Run:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = time.perf_counter(), used()
    output = subprocess.check_output(list(map(str, command)), env=os.environ | environment)
    return Run(output.decode(), time.perf_counter() - began[0], used() - began[1])


def ours(*arguments: object, **environment: str) -> Run:
    return run(sys.executable, "-m", "keras_caption", *arguments, **environment)


def peer(given: argparse.Namespace, *arguments: object) -> Run:
    script = Path(__file__).with_name("smolvlm.py")
    return run(given.peer_python, script, "--model", BASES[given.model].source, *arguments)


def captions_of(done: Run) -> dict[str, str]:
    rows = map(json.loads, done.output.splitlines())
    return {Path(row["image"]).name: row["caption"] for row in rows}


def compare_captions(given: argparse.Namespace) -> None:
    asked = [part for prompt in PROMPTS for part in ("--prompt", prompt)]
    theirs = peer(given, given.folder, "--float32", "--most-tokens", 60, *asked)
    answers = json.loads(theirs.output)["answers"]
    for index, prompt in enumerate(PROMPTS):
        options = "--no-bfloat16", "--json", "--max-length", 60, "--prompt", prompt
        found = captions_of(ours("caption", given.folder, "--model", given.model, *options))
        equal = sum(found[name] == texts[index] for name, texts in answers.items())
        print(f"{equal} of {len(answers)} are equal for {prompt!r}")


def compare_speed(given: argparse.Namespace) -> None:
    """Both write the same prompt's answer, up to the same length."""
    options = "--model", given.model, "--prompt", PROMPTS[0], "--max-length", 30
    ours("caption", min(given.folder.iterdir()), *options, "--fast")
    theirs = peer(given, given.folder, "--prompt", PROMPTS[0], "--most-tokens", 30)
    report = json.loads(theirs.output)
    print(f"transformers in {report['dtype']}, {len(report['answers'])} photos: {theirs.times()}")
    print("Keras:", ours("caption", given.folder, *options).times(theirs))
    print("--fast:", ours("caption", given.folder, *options, "--fast").times(theirs))


def compare_presets(given: argparse.Namespace) -> None:
    """`detailed` beside the model that it is built on, and beside the default. It needs no peer."""
    for model in ("smolvlm-500m", "detailed", "general"):
        with tempfile.TemporaryDirectory() as cache:
            done = ours("caption", given.folder, "--model", model, KERAS_CAPTION_CACHE=cache)
        print(f"{model}: {done.times()}", flush=True)


def compare_fine_tuning(given: argparse.Namespace) -> None:
    """Both times include captioning the validation photos, which `train` does after each epoch."""
    held_out = given.folder / "val"
    rows = map(json.loads, (held_out / "metadata.jsonl").read_text().splitlines())
    right = {row["file_name"]: row["text"] for row in rows}

    def exact(found: dict[str, Any]) -> str:
        return f"{sum(found[name] == text for name, text in right.items())} of {len(right)} exact"

    limit = ["--most-steps", given.peer_steps] if given.peer_steps else []
    theirs = peer(given, held_out, "--fine-tune", given.folder / "train", "--epochs", 5, *limit)
    report = json.loads(theirs.output)
    if missing := report["steps"] - len(report["step_seconds"]):
        wall, work = map(min, zip(*report["step_seconds"], strict=True))
        theirs = Run("", theirs.seconds + missing * wall, theirs.processor_seconds + missing * work)
        print(f"PEFT, with {missing} steps counted at the time of its quickest: {theirs.times()}")
    else:
        answers = {name: texts[0] for name, texts in report["answers"].items()}
        print(f"PEFT: {exact(answers)}; {theirs.times()}")
    with tempfile.TemporaryDirectory() as folder:
        out, cache = Path(folder, "run"), {"KERAS_CAPTION_CACHE": str(Path(folder, "cache"))}
        options = "--from", given.model, "--epochs", 5, "--out", out
        trained = ours("train", given.folder, *options, **cache)
        for name, more in (("Keras", ()), ("--fast", ("--fast",))):
            found = ours("caption", held_out, "--model", out, "--json", *more, **cache)
            print(f"{name}: {exact(captions_of(found))}")
    print("train:", trained.times(theirs))


def main() -> None:
    tasks = {
        "captions": compare_captions,
        "speed": compare_speed,
        "presets": compare_presets,
        "fine-tuning": compare_fine_tuning,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", choices=BASES, default="smolvlm-256m")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has transformers")
    parser.add_argument("--peer-steps", type=int, help="time only so many of its training steps")
    given = parser.parse_args()
    tasks[given.task](given)


if __name__ == "__main__":
    main()
