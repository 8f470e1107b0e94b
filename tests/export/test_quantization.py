import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_caption.export import quantization, tflite
from keras_caption.export.model_graph import Op, interpreter
from keras_caption.export.probes import probe_pixels


def run(graph, pixels):
    runner = interpreter(model_content=graph.content()).get_signature_runner()
    return np.concatenate([runner(pixels=each[None])["features"] for each in pixels])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("shape", "summed"), [((8, 3, 3, 20), (1, 2)), ((8, 1, 1, 200), 3)])
def test_a_flat_region_meets_almost_no_rounding_error(seed, shape, summed):
    weights = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    weights[0] = 0
    integers, scales = quantization.rounded_weights(weights)
    errors = integers - weights / scales[:, None, None, None]
    assert integers.dtype == np.int8 and np.abs(errors).max() < 1
    assert np.abs(errors.sum(summed)).max() <= 0.501


@pytest.mark.parametrize("seed", range(5))
def test_the_few_products_that_cause_the_error_are_found_in_few_trials(seed):
    own_errors, trials = np.full(70, 1e-4), []
    culprits = np.random.default_rng(seed).choice(70, 3, replace=False)
    own_errors[culprits] = 0.4, 0.07, 0.03

    def error(rounded):
        trials.append(rounded)
        return own_errors[list(rounded)].sum()

    assert sorted(quantization.sensitive_products(error, 70)) == sorted(culprits)
    assert len(trials) < 40


@pytest.mark.parametrize("each", [1e-5, 1e-3])
def test_an_error_that_is_small_or_spread_keeps_nothing_in_floating_point(each):
    assert quantization.sensitive_products(lambda rounded: each * len(rounded), 70) == []


def test_a_product_with_an_outlier_among_its_inputs_stays_exact():
    random = np.random.default_rng(0)
    sizes = [(8, 8, 3, 48), (48, 48), (48, 48)]
    patches, sensitive, last = (random.normal(size=size).astype("float32") / 7 for size in sizes)
    sensitive[0] = 0  # It ignores the outlier, whose size sets the step for all other inputs.

    def encode(pixels):
        tokens = tf.reshape(tf.nn.conv2d(pixels / 255, patches, 8, "VALID"), [1, 16, 48])
        tokens = keras.ops.tanh(tokens) + np.float32(300 * np.eye(48)[0])
        return {"features": keras.ops.tanh(tokens @ sensitive) @ last}

    spec, pixels = tf.TensorSpec([1, 32, 32, 3], name="pixels"), probe_pixels(32).astype("float32")
    expected = np.concatenate([encode(tf.constant(each[None]))["features"] for each in pixels])

    def error(graph):
        return np.linalg.norm(run(graph, pixels) - expected) / np.linalg.norm(expected)

    graph = tflite.encoder_graph("encode", encode, spec, "dynamic")
    assert error(graph) < 0.03 < 0.2 < error(tflite.plain_graph("encode", encode, spec, "dynamic"))
    products = [
        o for o in graph.graph.operators if graph.kind(o) in (Op.CONV_2D, Op.FULLY_CONNECTED)
    ]
    is_rounded = [graph.values(each.inputs[1], "int8") is not None for each in products]
    assert is_rounded == [True, False, True] and graph.runtime_version == "2.17.0"
    assert len(graph.content()) < 0.6 * (patches.nbytes + sensitive.nbytes + last.nbytes)
