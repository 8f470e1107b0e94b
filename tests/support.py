"""A tiny encoder and tiny data, so that tests need no download. Importing it registers both."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import keras_caption as kc
from keras_caption.encoders.registry import ENCODERS, EncoderSpec
from keras_caption.images.photos import load_pixels
from keras_caption.presets.architectures import ARCHITECTURES

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT / ".." / "shared" / "data"

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 190, 40),
    "blue": (30, 50, 220),
    "yellow": (240, 220, 30),
}
GROUNDS = {"snow": (245, 245, 245), "coal": (15, 15, 15)}

ENCODERS["tiny"] = EncoderSpec(
    "tests.support:tiny_network",
    "tiny",
    download_mib=0,
    image_size=32,
    native_grid=4,
    default_grid=2,
    channels=16,
    mean=(127.5,) * 3,
    std=(127.5,) * 3,
    text_builder="tests.support:tiny_text_encoder",
)


def tiny_network(spec, pretrained):
    import keras

    pixels = keras.Input((32, 32, 3))
    convolution = keras.layers.Conv2D(16, 8, strides=8)
    grid = keras.layers.Activation("tanh")(keras.layers.BatchNormalization()(convolution(pixels)))
    if pretrained:
        random = np.random.RandomState(0)
        kernel = random.normal(size=(1, 1, 3, 16)) + random.normal(size=(8, 8, 3, 16))
        convolution.set_weights([kernel / 100, random.normal(size=16) / 2])
    return keras.Model(pixels, grid)


def tiny_text_encoder():
    """Its tower draws the ball that a text names, and so knows the photo without being given it."""
    from keras_caption.encoders.text import Bridge, TextEncoder

    def tower(texts):
        def named(table, text):
            return next((rgb for name, rgb in table.items() if name in text), (128, 128, 128))

        balls = [draw_ball(named(COLOURS, t), named(GROUNDS, t), size=(32, 32)) for t in texts]
        summaries = kc.Encoder("tiny").encode(np.stack(balls))[:, 0]
        # A constant last part keeps the summaries' lengths through the scaling to length 1.
        return np.pad(summaries, [(0, 0), (0, 1)], constant_values=1000)

    zeros, scatter = np.zeros(16, "float32"), 0.02 * np.eye(16, dtype="float32")
    return TextEncoder(
        "tiny-text", lambda: tower, Bridge(1000 * np.eye(17, 16), zeros, zeros, scatter)
    )


def features_of(model, *photos):
    """Packed, as the encoder gives them."""
    return model.encoder.encode(np.stack([load_pixels(photo, 32) for photo in photos]))


def copy_of(model):
    return model.extended(model.vocabulary)


def draw_ball(colour, ground, shift=0, size=(48, 40)):
    image = Image.new("RGB", size, ground)
    width, height = size
    box = (width // 8 + shift, height // 8, width * 3 // 4 + shift, height * 7 // 8)
    ImageDraw.Draw(image).ellipse(box, fill=colour)
    return image


def write_balls(folder, colours=COLOURS, copies=1, captions=("a {colour} ball on {ground}",)):
    """Photos with a text file beside each. Returns each photo's path and first caption."""
    folder.mkdir(parents=True, exist_ok=True)
    written = {}
    for colour, rgb in colours.items():
        for ground, ground_rgb in GROUNDS.items():
            for copy in range(copies):
                path = folder / f"{colour}-{ground}-{copy}.png"
                draw_ball(rgb, ground_rgb, shift=copy).save(path)
                texts = [text.format(colour=colour, ground=ground) for text in captions]
                path.with_suffix(".txt").write_text("\n".join(texts), encoding="utf-8")
                written[path] = texts[0]
    return written


def tiny_model(architecture, vocabulary, **options):
    class_name, arguments = ARCHITECTURES[architecture]
    smaller = {"mrnn": {"multimodal_dim": 32}, "transformer": {"num_layers": 1, "num_heads": 2}}
    options = {
        "encoder": "tiny",
        "embedding_dim": 32,
        "units": 32,
        "dropout": 0.0,
        **smaller.get(architecture, {}),
        **arguments,
        **options,
    }
    return getattr(kc, class_name)(vocabulary, **options)


def python_command(code, *arguments):
    """Runs `code` in a new process that knows the tiny encoder."""
    return [sys.executable, "-c", f"import tests.support\n{code}", *map(str, arguments)]


def cli_command(*arguments):
    return python_command("from keras_caption.cli.main import main; exit(main())", *arguments)


def run(command, **environment):
    return subprocess.run(
        command,
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_two_workers(work):
    """The results of `work(index, tf_config)`, called for both workers at once."""
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, range(2), map(json.dumps, configs)))
