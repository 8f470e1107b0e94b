"""Describe a model."""

from __future__ import annotations

import argparse
from typing import Any

from keras_caption.cli import options
from keras_caption.metrics.formatting import format_scores
from keras_caption.presets import model_path
from keras_caption.storage.model_file import is_calibrated, read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("file", nargs="?", metavar="MODEL", help="the same as --model")
    options.add_model(either)  # type: ignore[arg-type]
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    config = read_config(model_path(arguments.file or arguments.model))
    metadata = dict(config["metadata"])
    facts = {
        "architecture": config["architecture"],
        "bidirectional": config["arguments"].get(
            "bidirectional", config["architecture"] == "blstm"
        ),
        "encoder": config["arguments"]["encoder"],
        "encoder_stored": config["encoder_stored"],
        **_tokens(config),
        "search": config["search"],
        "confidence": bool(config["calibration"]),
        "calibrated": is_calibrated(config),
        "names": config["names"]["count"] if config["names"] else 0,
        "format_version": config["format_version"],
        "trained_on": None,
        "scores": {},
        **metadata,
    }
    if arguments.json:
        options.print_json(facts)
        return
    scores = facts.pop("scores")
    for name, value in facts.items():
        print(f"{name.replace('_', ' ').capitalize() + ':':<17}{_plain(value)}")
    for split, figures in scores.items():
        print(f"\nScores on the {split} split:\n{format_scores(figures)}")


def _tokens(config: dict[str, Any]) -> dict[str, Any]:
    vocabulary = config["vocabulary"]
    if "words" not in vocabulary:
        return {"tokenizer": vocabulary["kind"], "lora_rank": config["arguments"]["lora_rank"]}
    return {"vocabulary_size": len(vocabulary["words"]), "tokenizer": vocabulary["tokenizer"]}


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name.replace('_', ' ')} {_plain(part)}" for name, part in value.items())
    if isinstance(value, list):
        return ", ".join(map(_plain, value)) or "nothing"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "nothing" if value in (None, "") else str(value)
