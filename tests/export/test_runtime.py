"""The exported `Captioner`, on a stored bundle, so that nothing is trained or converted."""

import io
import json
import multiprocessing
import pickle
import re
import shutil
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from werkzeug.serving import make_server

import keras_caption as kc
from keras_caption.export import runtime, standalone
from keras_caption.images.photos import load_pixels
from tests import support
from tests.export.photos import encoded, exif, patches

BUNDLE = support.FIXTURES / "bundle-v1"
TURNED = encoded(patches().convert("RGB"), "JPEG", exif=exif(6))


@pytest.fixture(scope="module")
def script():
    """The names of `caption.py` as it is exported."""
    names = {"__name__": "caption"}
    exec(standalone.script(), names)
    return names


@pytest.fixture
def device(script):
    return script["Captioner"](BUNDLE, threads=4)


@pytest.mark.parametrize("version", [1, 2])
def test_many_threads_get_the_serial_answers(version, balls):
    device = runtime.Captioner(support.FIXTURES / f"bundle-v{version}", threads=3)
    photos = [*balls, *(patches(seed=seed) for seed in range(8))]
    serial = list(map(device.describe, photos))
    assert [caption.text for caption in serial[:8]] == list(balls.values())

    def in_steps(photo):
        return device.beam(device.outputs(device.encode(device.pixels(photo))))[0]

    with ThreadPoolExecutor(16) as threads:
        for work in (device.describe, in_steps):
            assert list(threads.map(work, photos * 8)) == serial * 8
        assert list(threads.map(device.describe, [photos] * 4)) == [serial] * 4


def test_threads_can_be_given_one_image_that_is_not_loaded_yet(device):
    expected = device.describe(TURNED)
    images = [image for _ in range(10) for image in [Image.open(io.BytesIO(TURNED))] * 8]
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(device.describe, images)) == {expected}


def test_a_list_is_shared_among_as_many_interpreters_as_there_are_cores(balls):
    together, opened = threading.Barrier(3, timeout=30), []

    def interpreter(model_content, num_threads):
        opened.append(num_threads)
        if num_threads == 1:
            together.wait()
        return Interpreter(model_content=model_content, num_threads=num_threads)

    device = runtime.Captioner(BUNDLE, threads=3, interpreter=interpreter)
    assert device.caption(list(balls) * 5) == list(balls.values()) * 5
    assert opened == [3, 1, 1, 1]


def test_it_takes_every_kind_of_photo_as_the_model_does(device, tmp_path):
    path, array = tmp_path / "turned.jpg", np.array(patches().convert("RGB"))
    path.write_bytes(TURNED)
    photos = [path, str(path), TURNED, bytearray(TURNED), io.BytesIO(TURNED), Image.open(path)]
    photos += [patches(), array, array / 255, array.astype(int), array[..., 0]]
    for photo in photos:
        np.testing.assert_array_equal(device.pixels(photo), load_pixels(photo, 32))
    assert device.caption(photos) == list(map(device.caption, photos))
    assert device.caption(np.stack([array, array])) == [device.caption(array)] * 2
    assert device.caption([]) == []


def test_a_generator_may_close_each_photo(device, balls):
    def opened(opener):
        for path in balls:
            with opener(path) as photo:
                yield photo

    for opener in (Image.open, lambda path: path.open("rb")):
        assert device.caption(opened(opener)) == list(balls.values())


def test_a_bad_photo_is_named_and_costs_no_other(device, tmp_path):
    thin = Image.new("1", (1, 1_000_001))
    bad = [tmp_path / "missing.jpg", b"", TURNED[:700], np.zeros((4, 4, 7)), None, thin]
    for photo in bad:
        with pytest.raises(ValueError, match=r"photos\[1\]"):
            device.caption([TURNED, photo])
    outcomes = [outcome for _, outcome in device.outcomes([*bad, TURNED])]
    assert all(isinstance(outcome, OSError | ValueError) for outcome in outcomes[:-1])
    assert outcomes[-1] == device.describe(TURNED)
    with pytest.raises(FileNotFoundError):
        device.caption(bad[0])


def test_the_manuals_service_answers_concurrent_clients(script, balls, monkeypatch):
    (code,) = re.findall(r"```py\n(.*?)```", (support.ROOT / "docs/devices.md").read_text(), re.S)
    monkeypatch.setitem(sys.modules, "caption", types.SimpleNamespace(**script))
    monkeypatch.chdir(BUNDLE)
    service = {"__name__": "service"}
    exec(code, service)
    server = make_server("127.0.0.1", 0, service["app"], threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def ask(body):
        answer = requests.post(f"http://127.0.0.1:{server.port}/caption", body, timeout=60)
        return answer.status_code, answer.json().get("caption")

    expected = {path.read_bytes(): (200, text) for path, text in balls.items()}
    expected |= dict.fromkeys([b"", TURNED[:700], bytes(next(iter(balls)))], (400, None))
    try:
        with ThreadPoolExecutor(12) as clients:
            assert list(clients.map(ask, [*expected] * 8)) == [*expected.values()] * 8
    finally:
        server.shutdown()


def test_postscript_is_not_run(device):
    with pytest.raises(ValueError, match="PostScript"):
        device.caption(encoded(patches().convert("RGB"), "EPS"))


def test_it_and_its_pickle_outlive_the_folder(balls, tmp_path):
    device = runtime.Captioner(shutil.copytree(BUNDLE, tmp_path / "bundle"), threads=2)
    shutil.rmtree(tmp_path / "bundle")
    for each in (device, pickle.loads(pickle.dumps(device))):
        assert each.caption(balls) == list(balls.values())


def test_it_works_in_a_forked_process(balls):
    device, (path, text) = runtime.Captioner(BUNDLE, threads=2), next(iter(balls.items()))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(device.caption(path) != text), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_it_gives_confidence_and_keywords_where_the_model_has_them(device):
    best = device.describe(TURNED)
    assert best.confidence is None and best.keywords is None
    words = (BUNDLE / "vocabulary.txt").read_text().splitlines()
    outputs = device.outputs(device.encode(device.pixels(TURNED)))
    outputs |= {"confidence": np.full(3, 0.5), "keywords": np.array([6, 4, 0, 0])}
    found = device.beam(outputs)[0]
    assert (found, found.confidence, found.keywords) == (best, 0.5, (words[6], words[4]))


def test_a_model_in_parts_is_joined(balls, tmp_path):
    folder = shutil.copytree(BUNDLE, tmp_path / "site")
    whole = folder / "captioner.tflite"
    parts = {"one": whole.read_bytes()[:1000], "two": whole.read_bytes()[1000:]}
    for name, content in parts.items():
        (folder / name).write_bytes(content)
    whole.unlink()
    metadata = json.loads((folder / "metadata.json").read_text())
    metadata |= {"format_version": 3, "parts": {whole.name: list(parts)}}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    assert runtime.Captioner(folder).caption(balls) == list(balls.values())


def test_a_negative_number_of_threads_is_refused():
    with pytest.raises(kc.CaptionError, match="threads"):
        runtime.Captioner(BUNDLE, threads=-2)
