import json
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.core.framework import tensor_pb2

import keras_caption as kc
from keras_caption.export.destinations import WARMUP_FILE
from tests import support

SESSION_LOADER = """
import json, pathlib, sys
sys.modules.update(keras_caption=None, tensorflow_text=None, keras_hub=None)
import tensorflow as tf
folders, photos = json.loads(sys.argv[1])
answers = []
for folder in folders:
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        beam = signatures["beam_search"]
        found = session.run(
            {name: tensor.name for name, tensor in beam.outputs.items()},
            {beam.inputs["image_bytes"].name: [pathlib.Path(p).read_bytes() for p in photos]},
        )
        answers.append({"signatures": list(signatures), **found})
print(json.dumps(answers, default=lambda v: v.decode() if isinstance(v, bytes) else v.tolist()))
"""


@pytest.mark.slow
def test_every_architecture_serves_without_this_package(exported, trained, balls, request):
    exported("soft", "savedmodel")
    request.getfixturevalue("png_only")
    folders = [exported(name, "savedmodel") for name in support.ARCHITECTURES]
    arguments = json.dumps([folders, list(balls)], default=str)
    result = support.run([sys.executable, "-c", SESSION_LOADER, arguments])
    assert result.returncode == 0, result.stderr
    for name, answer in zip(support.ARCHITECTURES, json.loads(result.stdout), strict=True):
        beams = trained(name).search(balls)
        assert [row[0] for row in answer["captions"]] == [beam[0].text for beam in beams], name
        scores = [[score for _, score in beam] for beam in beams]
        np.testing.assert_allclose(answer["scores"], scores, atol=0.02, err_msg=name)
        assert ("confidence" in answer) == (name == "mrnn")
        if "confidence" in answer:
            expected = [[caption.confidence for caption in beam] for beam in beams]
            np.testing.assert_allclose(answer["confidence"], expected, atol=0.05)
        assert ("attention" in answer["signatures"]) == (name in ("soft", "hard", "transformer"))


def test_the_default_signature_gives_the_best_caption(predict, balls):
    photos = [path.read_bytes() for path in balls]
    best, beams = predict("serving_default", photos), predict("beam_search", photos)
    assert [text.decode() for text in best["caption"]] == list(balls.values())
    np.testing.assert_allclose(best["score"], beams["scores"][:, 0], atol=1e-5)


def test_attention_is_that_of_keras_and_padded(predict, trained, balls):
    model, paths = trained("soft"), list(balls)[:2]
    found = predict("attention", [path.read_bytes() for path in paths])
    assert found["attention"].shape == (2, 10, 2, 2)
    explained = model.generator.explain(
        support.features_of(model, *paths), model.generator.settings()
    )
    for path, words, maps, expected in zip(
        paths, found["words"], found["attention"], explained, strict=True
    ):
        assert [word.decode() for word in words] == balls[path].split() + [""] * 5
        np.testing.assert_allclose(maps[:5], expected.attention, atol=1e-2)
        assert not maps[5:].any()


def test_only_the_weights_in_use_are_stored_and_each_once(exported, trained):
    model = trained("soft")
    checkpoint = tf.train.load_checkpoint(
        str(exported("soft", "savedmodel") / "variables/variables")
    )
    stored = sum(
        np.prod(shape) for shape in checkpoint.get_variable_to_shape_map().values() if shape
    )
    decoder = model.decoders[0].trainable_weights
    used = [*model.encoder.network().weights, *model.standardize.weights, *decoder]
    assert stored == sum(np.prod(weight.shape) for weight in used)


def fields(message):
    parsed = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return {field.field_number: field.data for field in parsed}


def test_the_warm_up_requests_run_every_signature(exported, predict):
    signatures = []
    for log in tf.data.TFRecordDataset(str(exported("soft", "savedmodel") / WARMUP_FILE)):
        request = fields(fields(fields(log.numpy())[6])[1])
        signatures.append(fields(request[1])[3].decode())
        name, tensor = fields(request[2]).values()
        assert name == b"image_bytes"
        assert predict(signatures[-1], tf.make_ndarray(tensor_pb2.TensorProto.FromString(tensor)))
    assert signatures == ["serving_default", "beam_search", "attention"]


def test_a_bad_image_fails_its_batch_with_a_reason(predict, balls):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot decode the image"):
        predict("serving_default", [next(iter(balls)).read_bytes(), b"text"])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="no server on PATH")
def test_the_real_server(exported, balls):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        rest, grpc = one.getsockname()[1], two.getsockname()[1]
    command = [
        "tensorflow_model_server",
        f"--port={grpc}",
        f"--rest_api_port={rest}",
        "--model_name=captioner",
        f"--model_base_path={exported('soft', 'savedmodel').parent}",
        "--enable_batching",
        f"--batching_parameters_file={support.ROOT / 'saved_models' / 'batching.config'}",
    ]
    client = kc.ServingClient(f"http://127.0.0.1:{rest}/v1/models/captioner")
    with subprocess.Popen(command) as server:
        try:
            for _ in range(120):
                try:
                    client.caption(next(iter(balls)))
                    break
                except kc.CaptionError:
                    assert server.poll() is None
                    time.sleep(0.5)
            assert client.caption(balls) == list(balls.values())
        finally:
            server.terminate()
