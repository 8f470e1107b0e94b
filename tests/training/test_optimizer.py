import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_caption.training.optimizer import AdamW


def state_after_steps(kind, clip, xla):
    random = np.random.default_rng(0)
    weights = [
        keras.Variable(random.normal(size=shape), dtype="float32", name=name)
        for name, shape in {"kernel": (5, 3), "bias": (3,)}.items()
    ]
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
    optimizer = kind(schedule, weight_decay=0.3, beta_2=0.99, global_clipnorm=clip)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    optimizer.build(weights)
    step = tf.function(lambda gradients: optimizer.apply(gradients, weights), jit_compile=xla)
    for size in (3, 0.01, 1e-7, 1):  # Some are clipped, and one is as small as epsilon.
        step([np.float32(size * random.normal(size=each.shape)) for each in weights])
    return {each.name: each.numpy() for each in (*weights, *optimizer.variables)}


@pytest.mark.parametrize(("clip", "xla"), [(1.0, False), (1.0, True), (None, False)])
def test_it_has_the_state_and_the_results_of_keras(clip, xla):
    ours, theirs = (state_after_steps(kind, clip, xla) for kind in (AdamW, keras.optimizers.AdamW))
    assert list(ours) == list(theirs)
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-5, atol=1e-7, err_msg=name)
