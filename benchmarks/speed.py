"""Our soft-attention model against a tutorial-style one of the same sizes, interleaved.

python benchmarks/speed.py [--sizes wide|default] [--bfloat16] [--json]

Features and words are random; caption lengths follow Flickr8k's. Needs no data and no download.
"""

from __future__ import annotations

import argparse
import json
import resource
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from timing import interleaved, seconds
from tutorial_baseline import TutorialModel

import keras_caption as kc
from keras_caption.data.feature_cache import parse_features, write_features
from keras_caption.data.stream import Stream, plan_rows
from keras_caption.text.tokens import END

# How many of Flickr8k's 30,000 training captions have 1, 2, 3, ... words.
LENGTH_COUNTS = (
    0, 15, 126, 346, 862, 1958, 2537, 2927, 3318, 3320, 3132, 2778, 2320, 1848, 1329, 977, 662,
    513, 365, 204, 136, 110, 74, 52, 33, 20, 11, 7, 9, 4, 3, 1, 2, 0, 0, 1,
)  # fmt: skip
WORDS, IMAGES, CAPTIONS, SHARDS = 2600, 1024, 5, 4
BEAM, SEARCH_LENGTH = 3, 12


class Sizes(NamedTuple):
    encoder: str
    width: int
    attention: int
    batch: int  # images, each with five captions


SIZES = {"wide": Sizes("resnet50", 512, 512, 16), "default": Sizes("dinov2-small", 256, 64, 32)}


@contextmanager
def random_stream(model: kc.Captioner, batch_size: int) -> Iterator[tf.data.Dataset]:
    random, shape = np.random.default_rng(0), model.encoder.feature_shape
    shares = np.array(LENGTH_COUNTS) / sum(LENGTH_COUNTS)
    lengths = 1 + random.choice(len(shares), IMAGES * CAPTIONS, p=shares)
    words = np.array(model.vocabulary.words)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{shard}.tfrecord") for shard in range(SHARDS)]
        for file in files:
            values = random.standard_normal((IMAGES // SHARDS, *shape), np.float32)
            write_features(file, values.astype(np.float16))
        yield Stream(
            files=files,
            images_per_file=[IMAGES // SHARDS] * SHARDS,
            read_images=lambda records, *_: {"features": parse_features(records, shape)},
            rows=plan_rows([CAPTIONS] * IMAGES, lengths, batch_size),
            captions=[" ".join(random.choice(words, length)) for length in lengths],
            vocabulary=model.vocabulary,
            weight=1e-3,
            epoch_seed=lambda: 1,
        ).dataset()


def useful_flops(model: kc.Captioner, batches: list[dict[str, tf.Tensor]]) -> float:
    """Of the matrix products on real tokens, forward and backward. Padding counts for nothing."""
    (decoder,) = model.decoders
    size, locations = (lambda layer: np.prod(layer.kernel.shape)), decoder.sizes.locations
    attention = decoder.attention
    # The features need no gradient, so their projections cost two products, not three.
    per_image = 2 * (locations * size(decoder.location) + size(decoder.whole))
    per_image += 3 * (locations * size(attention.keys) + size(decoder.initial_state))
    layers = (attention.query, decoder.gate, decoder.cell.gates, decoder.deep_output, decoder.words)
    per_token = sum(map(size, layers)) + locations * (size(attention.score) + decoder.words.width)
    images = sum(np.count_nonzero(batch["tokens"][:, 0, 0]) for batch in batches)
    tokens = sum(np.count_nonzero(batch["tokens"]) for batch in batches)
    return float(2 * (images * per_image + 3 * tokens * per_token))


def trainers(
    model: kc.Captioner, tutorial: TutorialModel, batches: list[dict[str, tf.Tensor]], xla: bool
) -> dict[str, Callable[[], Any]]:
    def spec(tensor: tf.Tensor) -> tf.TensorSpec:
        free_length = [*tensor.shape[:-1], None] if tensor.dtype == tf.int32 else tensor.shape
        return tf.TensorSpec(free_length, tensor.dtype)

    ours = tf.function(model.train_step, [tf.nest.map_structure(spec, batches[0])], autograph=False)
    # The baseline gets our length-bucketed batches, which spare it padding that tutorials have.
    rows = [
        (
            tf.repeat(batch["features"][:, 1:], CAPTIONS, axis=0),
            tf.reshape(batch["tokens"], [-1, batch["tokens"].shape[2]]),
        )
        for batch in batches
    ]
    contenders = {"ours": lambda: [ours(batch)["loss"].numpy() for batch in batches]}
    for name, jit in {"graph": False, **({"xla": True} if xla else {})}.items():
        signature = None if jit else list(map(spec, rows[0]))  # XLA compiles each length anyway.
        step = tf.function(tutorial.train_step, signature, autograph=False, jit_compile=jit)
        contenders[name] = lambda step=step: [step(*row).numpy() for row in rows]  # type: ignore[misc]
    return contenders


def searchers(
    model: kc.Captioner, tutorial: TutorialModel, features: np.ndarray
) -> dict[str, Callable[[], Any]]:
    bias = model.decoders[0].words.bias
    bias.assign(np.where(np.arange(bias.shape[0]) == END, -1e3, bias.numpy()))
    settings = model.generator.settings(beam_width=BEAM, max_length=SEARCH_LENGTH)
    contenders = {"ours": lambda: model.generator.search(features, settings)}
    for name, xla in (("graph", False), ("xla", True)):
        search = tutorial.searcher(BEAM, SEARCH_LENGTH, xla)
        contenders[name] = lambda search=search: [search(image[1:]) for image in features]  # type: ignore[misc]
    return contenders


def measure(sizes: Sizes, steps: int, rounds: int, xla: bool, policy: str) -> dict[str, Any]:
    vocabulary = kc.Vocabulary(f"w{index}" for index in range(WORDS))
    widths: dict[str, Any] = {
        "embedding_dim": sizes.width,
        "units": sizes.width,
        "attention_dim": sizes.attention,
    }
    keras.config.set_dtype_policy(policy)
    model = kc.ShowAttendAndTell(vocabulary, sizes.encoder, **widths)
    keras.config.set_dtype_policy("float32")
    model.compile()
    with random_stream(model, sizes.batch) as dataset:
        everything = list(dataset)
        stream_seconds = seconds(lambda: sum(1 for _ in dataset))
    full = [batch for batch in everything if np.all(batch["tokens"][:, :, 0])]
    full.sort(key=lambda batch: batch["tokens"].shape[2])
    batches = [full[(2 * step + 1) * len(full) // (2 * steps)] for step in range(steps)]
    features = np.concatenate([batch["features"] for batch in full])[:128]
    del everything, full
    tutorial = TutorialModel(len(vocabulary), sizes.width, sizes.attention)
    tutorial.build(tf.constant(features[:1, 1:]))
    square = tf.random.normal([2048, 2048])
    product = {"product": lambda: [tf.matmul(square, square).numpy() for _ in range(4)]}
    training = interleaved({**trainers(model, tutorial, batches, xla), **product}, rounds)
    peak = 4 * 2 * 2048**3 / training.pop("product")
    search = interleaved(searchers(model, tutorial, features), rounds)
    ours_training, ours_search = training.pop("ours"), search.pop("ours")
    captions = steps * sizes.batch * CAPTIONS
    return {
        "train_speedup": min(training.values()) / ours_training,
        "search_speedup": min(search.values()) / ours_search,
        "train_captions_per_second": captions / ours_training,
        "baseline_train_captions_per_second": {k: captions / v for k, v in training.items()},
        "search_captions_per_second": len(features) / ours_search,
        "baseline_search_captions_per_second": {k: len(features) / v for k, v in search.items()},
        "input_captions_per_second": IMAGES * CAPTIONS / stream_seconds,
        "matrix_peak_gflops": peak / 1e9,
        "share_of_peak": useful_flops(model, batches) / ours_training / peak,
        "peak_memory_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", choices=SIZES, default="wide")
    parser.add_argument("--steps", type=int, default=3, help="batches, from short to long")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-xla", dest="xla", action="store_false", help="for baseline training")
    parser.add_argument("--bfloat16", action="store_true", help="for our model alone")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    policy = "mixed_bfloat16" if arguments.bfloat16 else "float32"
    sizes = SIZES[arguments.sizes]
    results = measure(sizes, arguments.steps, arguments.rounds, arguments.xla, policy)
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 2))
    lines = (f"{name}: {value}" for name, value in rounded.items())
    print(json.dumps(rounded) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
