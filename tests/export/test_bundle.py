import base64
import json
import shutil
import sys
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import keras_caption as kc
from keras_caption.decoding.stage import Candidates
from keras_caption.export import bundle, quantization, runtime, saved_model
from keras_caption.export.model_graph import ModelGraph
from tests import support
from tests.export.jobs import job_of
from tests.export.photos import encoded, exif
from tests.export.stand_in import stand_in

WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules.update(tensorflow=None, keras=None, keras_caption=None)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_script(folder, *photos):
    return support.run([sys.executable, "-c", WITHOUT_TENSORFLOW, folder / "caption.py", *photos])


@pytest.mark.parametrize(
    "architecture",
    [
        pytest.param(name, marks=() if name == "soft" else pytest.mark.slow)
        for name in support.ARCHITECTURES
    ],
)
def test_every_architecture_gives_the_beam_of_keras(exported, trained, balls, architecture):
    folder = exported(architecture, "tflite")
    device = runtime.Captioner(folder)
    for path, beam in zip(balls, trained(architecture).search(balls), strict=True):
        tokens, scores = device.search(device.encode(device.pixels(path)))
        assert device.text(tokens[0]) == beam[0].text
        np.testing.assert_allclose(scores, [score for _, score in beam], atol=1e-3)
        found = device.outputs(device.encode(device.pixels(path)))
        assert found.keys() == device.metadata["signatures"]["search"]["outputs"].keys()
        confidences = list(found.get("confidence", [None] * len(beam)))
        assert confidences == pytest.approx([each.confidence for each in beam], abs=1e-3)
    codes = schema.ModelT.InitFromPackedBuf((folder / "captioner.tflite").read_bytes(), 0)
    assert not any(code.customCode for code in codes.operatorCodes)


def test_the_metadata_describes_the_tensors(exported, trained):
    folder = exported("soft", "tflite")
    metadata = json.loads((folder / "metadata.json").read_text())
    interpreter = Interpreter(str(folder / "captioner.tflite"))
    assert interpreter.get_signature_list().keys() == {"encode", "search"}
    for name, sides in metadata["signatures"].items():
        assert sides["file"] == "captioner.tflite" and sides["min_runtime_version"][:2] == "2."
        runner = interpreter.get_signature_runner(name)
        actual = {"inputs": runner.get_input_details(), "outputs": runner.get_output_details()}
        for side, tensors in actual.items():
            assert sides[side] == {
                key: {"shape": list(found["shape_signature"]), "dtype": found["dtype"].__name__}
                for key, found in tensors.items()
            }
    tokens = list(map(base64.b64decode, (folder / "tokens.txt").read_text().splitlines()))
    assert tokens == list(trained("soft").vocabulary.token_bytes)
    assert metadata["format_version"] == 4 and not tokens[metadata["special_ids"]["end"]]


def test_the_script_runs_alone_and_survives_a_bad_photo(exported, balls, tmp_path):
    bad, turned = tmp_path / "bad.jpg", tmp_path / "turned.jpg"
    bad.write_text("not a photo")
    ball = support.draw_ball(support.COLOURS["red"], support.GROUNDS["coal"])
    turned.write_bytes(encoded(ball.rotate(90, expand=True), "JPEG", exif=exif(6)))
    result = run_script(exported("soft", "tflite"), bad, *balls, turned)
    expected = {**balls, turned: "a red ball on coal"}
    assert result.stdout.splitlines() == [f"{path}\t{text}" for path, text in expected.items()]
    assert result.returncode == 1
    assert f"{bad} cannot be read" in result.stderr and "Traceback" not in result.stderr


def test_float16_is_smaller_and_keeps_the_whole_beam(exported, trained, balls, tmp_path):
    model = trained("soft")
    shutil.copytree(exported("soft", "tflite"), tmp_path, dirs_exist_ok=True)
    file = tmp_path / "captioner.tflite"
    graph = ModelGraph(file.read_bytes())
    quantization.to_float16(graph)
    file.write_bytes(graph.content())
    device = runtime.Captioner(tmp_path)
    for path, beam in zip(balls, model.search(balls), strict=True):
        tokens, scores = device.search(device.encode(device.pixels(path)))
        assert device.text(tokens[0]) == beam[0].text
        np.testing.assert_allclose(scores, [score for _, score in beam], atol=0.02)
    half, full = (f / "captioner.tflite" for f in (tmp_path, exported("soft", "tflite")))
    assert half.stat().st_size < 0.8 * full.stat().st_size


@pytest.mark.slow
def test_a_tflite_name_gives_one_file_that_holds_the_rest(exported, trained, balls, tmp_path):
    file = tmp_path / "balls.tflite"
    trained("soft").export(file, "litert", quantize="dynamic")
    assert list(tmp_path.iterdir()) == [file]
    assert file.stat().st_size < (exported("soft", "tflite") / "captioner.tflite").stat().st_size
    assert runtime.Captioner(file).caption(balls) == list(balls.values())
    with zipfile.ZipFile(file) as archive:
        archive.extractall(tmp_path)
    assert list(map(runtime.Captioner(tmp_path).caption, balls)) == list(balls.values())


@pytest.mark.slow
def test_a_split_export_has_the_search_in_a_file_of_its_own(trained, balls, tmp_path):
    trained("nic").export(tmp_path, "tflite", split=True, quantize="float16")
    device = runtime.Captioner(tmp_path)
    assert device.caption(balls) == list(balls.values())
    impossible = np.float32(-1e9).tobytes()
    assert impossible in (tmp_path / "search.tflite").read_bytes()
    assert impossible not in (tmp_path / "encode.tflite").read_bytes()


@pytest.mark.slow
def test_keywords_reach_the_device_and_the_client(trained, balls, tmp_path, monkeypatch, png_only):
    def outputs(self):
        keywords = tf.zeros_like(self.tokens[:, 0, :3]) + [5, 4, 0]
        return {"tokens": self.tokens, "scores": self.scores, "keywords": keywords}

    monkeypatch.setattr(Candidates, "outputs", outputs)
    model, photo = support.copy_of(trained("nic")), next(iter(balls))
    model.export(tmp_path / "device", "tflite")
    model.export(tmp_path / "server")
    with saved_model.served(tmp_path / "server") as predict, stand_in(predict) as server:
        served = kc.ServingClient(server.url).search(photo)[0][0]
    on_device = runtime.Captioner(tmp_path / "device").describe(photo)
    expected = tuple(model.vocabulary.decode([index]) for index in (5, 4))
    assert served.keywords == on_device.keywords == expected


def test_the_oldest_runtime_is_the_newest_that_anything_asks_for():
    graph = ModelGraph((support.FIXTURES / "bundle-v1" / "captioner.tflite").read_bytes())
    graph.require_runtime("2.7.0")
    assert graph.runtime_version == "2.17.0"
    graph.require_runtime("2.100.0")
    assert ModelGraph(graph.content()).runtime_version == "2.100.0"


def test_the_check_does_without_litert(exported, trained, monkeypatch):
    folder = exported("soft", "tflite")
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    bundle.check(job_of(trained("soft")), bundle.opened(folder))


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_bundle_of_each_version_still_runs(version, balls):
    device = runtime.Captioner(support.FIXTURES / f"bundle-v{version}")
    assert list(map(device.caption, balls)) == list(balls.values())


def test_a_bundle_of_another_version_is_refused(exported, balls, tmp_path):
    folder = shutil.copytree(exported("soft", "tflite"), tmp_path / "bundle")
    (folder / "metadata.json").write_text('{"format_version": 99}')
    result = run_script(folder, next(iter(balls)))
    assert result.returncode == 1 and "another version" in result.stderr
