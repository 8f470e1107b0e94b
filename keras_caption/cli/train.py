"""Train a captioner. The same command again resumes."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from keras_caption.backend import require_tensorflow
from keras_caption.cli import options
from keras_caption.decoding.settings import check_whole_number
from keras_caption.encoders.registry import DEFAULT_ENCODER, ENCODERS, TEXT_ENCODER
from keras_caption.errors import CaptionError
from keras_caption.presets import model_path
from keras_caption.presets.architectures import (
    ARCHITECTURES,
    DEFAULT_ARCHITECTURE,
    MAX_WIDTH,
    SUMMARY_ARCHITECTURE,
)
from keras_caption.storage.model_file import read_config

_HIGHEST = {"epochs": 1_000_000, "units": MAX_WIDTH, "embedding_dim": MAX_WIDTH}
_VOCABULARY = ("min_count", "max_words", "lowercase", "tokenizer")
_MODEL = (
    "encoder",
    "grid_size",
    "embedding_dim",
    "units",
    "dropout",
    "tie_output",
    "bidirectional",
)
_COMPILE = (
    "learning_rate",
    "weight_decay",
    "label_smoothing",
    "self_critical",
    "encoder_learning_rate",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count: dict[str, Any] = {"type": options.positive, "metavar": "N"}
    number: dict[str, Any] = {"type": float, "metavar": "X"}
    flag: dict[str, Any] = {"action": "store_true", "default": None}
    add = parser.add_argument
    add("data", nargs="?", metavar="DATA", help="a prepared folder, or photos and captions")
    options.add_source(parser)
    add(
        "--text",
        action="append",
        metavar="FILE",
        help="captions without photos, with or without DATA; may be given several times",
    )
    add("--all-photos", **flag, help="train on every photo, and keep none back to validate")
    add("--out", required=True, metavar="RUN", help="the folder for model.keras, logs and more")
    options.add_overwrite(parser)
    add("--from", dest="start_from", metavar="M", help="fine-tune this preset or .keras file")
    add(
        "--rehearsal",
        dest="rehearse",
        action=argparse.BooleanOptionalAction,
        help="keep what --from knew; default: yes, unless it has names or gains a grid",
    )
    add("--epochs", **count, help="default: 1 to 40, by the model and the amount of data")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")

    add = parser.add_argument_group("model").add_argument
    add(
        "--architecture",
        choices=ARCHITECTURES,
        help=f"default: {DEFAULT_ARCHITECTURE}, or {SUMMARY_ARCHITECTURE} without a grid",
    )
    add(
        "--encoder",
        choices=ENCODERS,
        help=f"default: {DEFAULT_ENCODER}, or {TEXT_ENCODER} with --text",
    )
    add(
        "--grid-size",
        type=options.whole,
        metavar="N",
        help="pool the grid to N by N; 0 drops it. A preset gains a grid if the captions need one",
    )
    add("--embedding-dim", **count, help="default: 256")
    add("--units", **count, help="the LSTMs' width (default: 256)")
    add("--dropout", **number, help="default: 0.3")
    add("--bidirectional", **flag, help="give the transformer a second, backward decoder")
    add(
        "--untied-output",
        dest="tie_output",
        action="store_false",
        default=None,
        help="give the output layer its own weights; `learn` then cannot add words",
    )

    add = parser.add_argument_group("with --from smolvlm-256m or smolvlm-500m").add_argument
    add("--prompt", metavar="TEXT", help="what the model is asked; it is saved with the model")
    add("--lora-rank", type=options.whole, metavar="N", help="default: 8; 0 trains all weights")

    add = parser.add_argument_group("vocabulary").add_argument
    add(
        "--lowercase",
        action="store_true",
        default=None,
        help="drop capitals and punctuation, as the papers do",
    )
    add("--tokenizer", choices=("word", "wordpiece"), help="with --lowercase; default: word")
    add(
        "--min-count",
        **count,
        help="spell rarer words from pieces (default: 2, or 5 with much data)",
    )
    add("--max-words", **count, help="default: 10000")

    add = parser.add_argument_group("training").add_argument
    add("--batch-size", **count, help="images in a batch (default: 4 to 32)")
    add("--learning-rate", **number, help="the peak rate")
    add("--weight-decay", **number, help="default: 0.1")
    add("--label-smoothing", **number, help="default: 0.1")
    add(
        "--patience",
        **count,
        help="stop after N epochs without a better validation CIDEr (default: every epoch runs)",
    )
    add(
        "--scheduled-sampling",
        choices=("none", "linear", "exponential", "inverse-sigmoid"),
        help="default: linear for blstm, otherwise none",
    )
    add("--final-truth-rate", **number, help="where scheduled sampling ends (default: 0.75)")
    add("--self-critical", **flag, help="train on CIDEr-D, as a second phase with --from")
    add("--encoder-learning-rate", **number, help="fine-tune the encoder too, such as at 1e-5")
    add("--jit-compile", **flag, help="compile the step with XLA")
    add = parser.add_argument_group("precision").add_mutually_exclusive_group().add_argument
    add("--mixed-float16", **flag, help="faster on a GPU without bfloat16, such as a T4")
    add(
        "--bfloat16",
        action=argparse.BooleanOptionalAction,
        help="train and encode in it, if the CPU or GPU has it (default: only for SmolVLM)",
    )


def run(arguments: argparse.Namespace) -> None:
    start = None if arguments.start_from is None else model_path(arguments.start_from)
    for name, value in options.given(arguments, tuple(_HIGHEST)).items():
        check_whole_number(f"--{name.replace('_', '-')}", value, 1, _HIGHEST[name])
    if arguments.data is None and not arguments.text:
        raise CaptionError("There is nothing to train on. Give DATA, or captions with --text FILE.")
    require_tensorflow()
    from keras_caption.data.prepared import prepare
    from keras_caption.training.strategies import choose_strategy, workers_of
    from keras_caption.workflows.run_ending import closing_words
    from keras_caption.workflows.run_folder import MODEL_FILE, check_run_folder
    from keras_caption.workflows.training import Plan, train

    strategy = choose_strategy()
    if not workers_of(strategy).index:  # Before the photos are prepared, which can take long.
        named = [start, arguments.data, *(arguments.text or ())]
        check_run_folder(Path(arguments.out), named, arguments.overwrite)
    plan = Plan(
        **options.given(
            arguments, ("architecture", "start_from", "epochs", "batch_size", "patience", "seed")
        ),
        rehearse=arguments.rehearse,
        **options.given(arguments, ("prompt", "lora_rank", "bfloat16")),
        float16=bool(arguments.mixed_float16),
        overwrite=arguments.overwrite,
        vocabulary=options.given(arguments, _VOCABULARY),
        model=options.given(arguments, _MODEL),
        compile={**options.given(arguments, (*_COMPILE, "jit_compile")), **_sampling(arguments)},
    )
    source = options.given(arguments, ("text", *options.SOURCE_OPTIONS))
    data = prepare(arguments.data, split="train" if arguments.all_photos else None, **source)
    history = train(data, Path(arguments.out), plan, strategy)
    if workers_of(strategy).index:
        return
    print(Path(arguments.out, MODEL_FILE))
    if scores := read_config(Path(arguments.out, MODEL_FILE))["metadata"].get("scores"):
        cider, bleu = (100 * scores["val"][name] for name in ("cider", "bleu_4"))
        print(f"Best of {len(history)} epochs: validation CIDEr {cider:.1f}, BLEU-4 {bleu:.1f}")
    if data.splits:
        print(
            closing_words(
                Path(arguments.out, MODEL_FILE), arguments.start_from, data, plan.scores_in_bfloat16
            )
        )


def _sampling(arguments: argparse.Namespace) -> dict[str, Any]:
    from keras_caption.training.schedules import ScheduledSampling

    given = {"schedule": arguments.scheduled_sampling, "final_rate": arguments.final_truth_rate}
    given = {name: value for name, value in given.items() if value is not None}
    if given.get("schedule") != "none":
        return {"scheduled_sampling": ScheduledSampling(**given)} if given else {}
    if "final_rate" in given:
        raise CaptionError("--final-truth-rate has no effect with --scheduled-sampling none.")
    return {"scheduled_sampling": False}
