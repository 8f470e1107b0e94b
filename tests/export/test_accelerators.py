"""The slow tests run LiteRT's GPU accelerator on SwiftShader, which Debian's Chromium ships."""

import dataclasses
import functools
import pickle
import pkgutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import keras_caption as kc
from keras_caption.encoders.registry import ENCODERS
from keras_caption.encoders.siglip import merging, towers
from keras_caption.export import runtime, tflite
from keras_caption.export.model_graph import interpreter
from keras_caption.export.probes import probe_pixels
from keras_caption.layers.features import Standardize
from tests import support
from tests.smolvlm import tiny_folder

CHROMIUM = Path("/usr/lib/chromium")
SPLIT_BUNDLE = support.FIXTURES / "bundle-v2"
# Without the CPU to fall back on, a model compiles only if the GPU runs all of it.
ONLY_ON_THE_GPU = """
import sys, numpy as np
from ai_edge_litert.compiled_model import *
options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=True))
model = CompiledModel.from_file(sys.argv[1] + "/model.tflite", options=options)
inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
inputs[0].write(np.load(sys.argv[1] + "/pixels.npy"))
model.run_by_index(0, inputs, outputs)
np.save(sys.argv[1] + "/features.npy", outputs[0].read(int(sys.argv[2]), np.float32))
"""
SMALL_TOWER = {"builder": f"{__name__}:small_tower", "merging": f"{__name__}:small_summary"}
# Each encoder's operations, on fewer pixels, as SwiftShader needs a minute for a real photo.
SMALLER = {
    "resnet18": {"image_size": 96, "native_grid": 3},
    "resnet50": {"image_size": 64, "native_grid": 2},
    "dinov2-small": {"image_size": 42, "native_grid": 3},
    "dinov2-small-summary": {"image_size": 42, "native_grid": 3},
    "siglip-base": {"image_size": 56, "channels": 32, **SMALL_TOWER},
    "vgg19": {"image_size": 32, "native_grid": 2},
    "inception-v3": {"image_size": 107, "native_grid": 2},
    "mobilenet-v3": {"image_size": 96, "native_grid": 3},
}
small_tower = functools.partial(towers.vision_tower, sizes=towers.Sizes(3, heads=2, patch=4))
small_summary = functools.partial(merging.summary, merges=(18, 14, 0))


def with_random_weights(spec, pretrained):
    network = pkgutil.resolve_name(spec.source)(spec, False)
    random = np.random.default_rng(0)
    for weight in network.weights:
        if weight.dtype == "float32" and not weight.numpy().any():
            weight.assign(random.normal(size=weight.shape) / 8 + (weight.name == "gamma"))
    return network


@pytest.fixture
def on_gpu(tmp_path):
    if not (CHROMIUM / "vk_swiftshader_icd.json").exists():
        pytest.skip("Debian's chromium is not installed")
    (tmp_path / "vulkan").mkdir()
    (tmp_path / "vulkan" / "libvulkan.so.1").symlink_to(CHROMIUM / "libvulkan.so.1")
    return functools.partial(
        support.run,
        LD_LIBRARY_PATH=str(tmp_path / "vulkan"),
        VK_ICD_FILENAMES=str(CHROMIUM / "vk_swiftshader_icd.json"),
    )


def assert_right_on_gpu(encode, size, on_gpu, folder, quantize="float16"):
    pixels, spec = probe_pixels(size)[3:4].astype("float32"), [1, size, size, 3]
    graph = tflite.encoder_graph("encode", encode, tf.TensorSpec(spec, name="pixels"), quantize)
    (folder / "model.tflite").write_bytes(graph.content())
    np.save(folder / "pixels.npy", pixels)
    expected = np.ravel(encode(tf.constant(pixels)))
    if quantize == "float16":  # Rounding moves a random network's features more than photos do.
        on_cpu = interpreter(model_content=graph.content()).get_signature_runner()
        expected = np.ravel([*on_cpu(pixels=pixels).values()])
    result = on_gpu([sys.executable, "-c", ONLY_ON_THE_GPU, folder, str(expected.size)])
    assert result.returncode == 0, result.stderr
    error = np.linalg.norm(np.load(folder / "features.npy") - expected)
    assert error < 0.03 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "grid_size", "merges"),
    [(name, 2, False) for name in SMALLER]
    + [("dinov2-small-summary", 0, False), ("siglip-base", 0, False), ("siglip-base", 0, True)],
)
def test_each_encoder_runs_whole_and_right(name, grid_size, merges, on_gpu, tmp_path, monkeypatch):
    spec = dataclasses.replace(ENCODERS[name], **SMALLER[name])
    spec = dataclasses.replace(spec, builder=f"{__name__}:with_random_weights", source=spec.builder)
    monkeypatch.setitem(ENCODERS, name, spec)
    encoder = kc.Encoder(name, grid_size=grid_size)
    standardize = Standardize(encoder.feature_shape)
    standardize.adapt(encoder.encode(probe_pixels(encoder.image_size)))
    features = encoder.with_merged_tokens if merges else encoder
    assert_right_on_gpu(
        lambda pixels: standardize(features(pixels)).pack(), encoder.image_size, on_gpu, tmp_path
    )


@pytest.mark.slow
def test_smolvlms_encoder_does_too(on_gpu, tmp_path):
    model = kc.load(tiny_folder(tmp_path / "tiny")).pipeline()
    model.encoder.network()
    size = model.encoder.image_size
    assert_right_on_gpu(lambda pixels: model.features(pixels).pack(), size, on_gpu, tmp_path)


def awkward_backbone(pixels):
    """All that a user's own backbone may do which the accelerator misreads or refuses."""
    random = np.random.default_rng(0)
    table, mixing, kernel = (
        random.normal(size=s).astype("f") for s in [(64, 48), (5, 64), (48, 48)]
    )
    rows = tf.reshape(pixels / 255, [64, 48]) @ kernel
    tokens = tf.tanh(tf.reshape(rows, [1, 64, 48]) + table)
    tokens = mixing[None] @ (tokens + tf.reshape(tokens, [64, 48]) @ kernel)
    return tf.concat([tokens[:, -1][:, None] * 2, tokens], axis=1)


def test_the_rewriting_changes_nothing_on_a_cpu():
    pixels, spec = probe_pixels(32, 1).astype("float32"), tf.TensorSpec([1, 32, 32, 3], name="x")
    graph = tflite.encoder_graph("encode", awkward_backbone, spec, "none")
    (found,) = interpreter(model_content=graph.content()).get_signature_runner()(x=pixels).values()
    np.testing.assert_allclose(found, awkward_backbone(tf.constant(pixels)), atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("quantize", ["none", "float16", "dynamic"])
def test_a_users_own_backbone_does_too(quantize, on_gpu, tmp_path):
    assert_right_on_gpu(awkward_backbone, 32, on_gpu, tmp_path, quantize)


@pytest.mark.slow
def test_the_script_gives_pythons_captions_on_the_gpu(trained, balls, on_gpu, tmp_path):
    trained("soft").export(tmp_path / "device", "tflite", split=True, quantize="float16")
    script = tmp_path / "device" / "caption.py"
    result = on_gpu([sys.executable, script, "--accelerator", "gpu", *balls])
    assert result.stdout.splitlines() == [f"{path}\t{text}" for path, text in balls.items()]
    assert result.returncode == 0 and "SwiftShader" in result.stderr


class Delegated:
    """An interpreter that notes on which threads its delegate is used, and may be wrong."""

    def __init__(self, threads, factor, experimental_delegates=(), **options):
        self.real, self.is_delegated = Interpreter(**options), bool(experimental_delegates)
        self.threads, self.factor = threads, factor

    def get_signature_runner(self, name):
        runner = self.real.get_signature_runner(name)
        if not self.is_delegated:
            return runner
        self.threads.append(threading.get_ident())

        def run(pixels):
            self.threads.append(threading.get_ident())
            return {"features": self.factor * runner(pixels=pixels)["features"]}

        return run


def test_a_delegate_gets_only_the_encoder_and_stays_on_one_thread(balls):
    threads = []
    opener = functools.partial(Delegated, threads, 1)
    device = runtime.Captioner(SPLIT_BUNDLE, threads=4, interpreter=opener, delegates=[object()])
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(device.caption, balls)) == list(balls.values())
    assert device.caption(balls) == list(balls.values())
    assert len(threads) == 1 + 2 * len(balls) and len(set(threads)) == 1
    assert pickle.loads(pickle.dumps(device)).caption(balls) == list(balls.values())


def test_wrong_numbers_are_an_error_and_not_blamed_on_the_photo(balls):
    opener = functools.partial(Delegated, [], -1)
    device = runtime.Captioner(SPLIT_BUNDLE, interpreter=opener, delegates=[object()])
    for _ in range(2):
        with pytest.raises(RuntimeError, match="other features than the CPU"):
            list(device.outcomes(balls))


@pytest.mark.parametrize(
    ("version", "options", "message"),
    [
        (1, {"accelerator": "gpu"}, "--split"),
        (2, {"accelerator": "tpu"}, "must be one of"),
        (2, {"accelerator": "gpu", "delegates": ["a.so"]}, "either"),
        (2, {"delegates": ["no-such-library.so"]}, "not a delegate that can be loaded"),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # LiteRT's own
def test_what_cannot_be_accelerated_is_refused(version, options, message):
    with pytest.raises(kc.CaptionError, match=message):
        runtime.Captioner(support.FIXTURES / f"bundle-v{version}", **options)
