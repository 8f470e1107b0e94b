"""Model files that are damaged, or that claim more than they hold."""

import functools
import io
import json
import operator
import random
import zipfile

import h5py
import pytest

from keras_caption.errors import CaptionError
from keras_caption.presets import PRESETS, model_path
from keras_caption.storage.model_file import check_before_loading, read_config
from tests import support

STORED = support.FIXTURES / "models-v1"
with zipfile.ZipFile(STORED / "soft.keras") as original:
    CONFIG, WEIGHTS = original.read("config.json"), original.read("model.weights.h5")


@pytest.fixture
def check(tmp_path):
    def write_and_check(config=CONFIG, weights=WEIGHTS):
        with zipfile.ZipFile(tmp_path / "m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("config.json", config)
            if weights is not None:
                archive.writestr("model.weights.h5", weights)
        check_before_loading(tmp_path / "m.keras")

    return write_and_check


def changed(field, value):
    stored = json.loads(CONFIG)
    *parents, name = field.split(".")
    functools.reduce(operator.getitem, parents, stored["config"])[name] = value
    return json.dumps(stored)


def test_real_files_pass_even_if_zipped_again(check):
    check()
    for path in (*STORED.glob("*.keras"), *map(model_path, PRESETS)):
        check_before_loading(path)


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("memory_size", 20_000_000, "memory_size of 20000000"),
        ("detected", [4] * 500, "learned words"),
        ("vocabulary.words", list(map(str, range(500))), "500 words"),
        ("arguments.embedding_dim", 8192, "no embedding"),
        ("arguments.units", 8192, "units of 8192"),
        ("arguments.attention_dim", 10**9, "attention_dim"),
        ("arguments", [], "damaged at 'arguments'"),
        ("vocabulary.words", None, "damaged at 'words'"),
        ("format_version", "1", "damaged"),
    ],
)
def test_a_claim_must_fit_the_weights(check, field, value, reason):
    with pytest.raises(CaptionError, match=reason):
        check(changed(field, value))


@pytest.mark.parametrize("config", ["[]", "7", '{"config": []}', "[" * 9000, " " * 10**7], ids=len)
def test_a_config_that_is_no_model_is_refused(check, config):
    with pytest.raises(CaptionError, match="not a whole .keras file"):
        check(config)


def test_weights_must_be_there(check):
    hollow = io.BytesIO(WEIGHTS)
    with h5py.File(hollow, "a") as file:
        file.create_dataset("hollow", (20_000_000, 16), "float16")
    cases = {None: "no weights", b"": "no weights", b"text": "be read", hollow.getvalue(): "larger"}
    for weights, reason in cases.items():
        with pytest.raises(CaptionError, match=reason):
            check(changed("memory_size", 20_000_000), weights)


@pytest.mark.parametrize("seed", range(5))
def test_a_file_with_bytes_cut_out_is_refused(seed, tmp_path):
    content, chance = bytearray((STORED / "soft.keras").read_bytes()), random.Random(seed)
    start = chance.randrange(len(content))
    del content[start : start + chance.randrange(1, 100)]
    (tmp_path / "m.keras").write_bytes(content)
    with pytest.raises(CaptionError, match="not a whole"):
        check_before_loading(tmp_path / "m.keras")


@pytest.mark.parametrize("content", [b"{}", b"[1]", b"\xff", b'{"format_version": 4}'])
def test_a_json_file_that_describes_no_model_is_refused(content, tmp_path):
    (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(CaptionError, match="is not a model"):
        read_config(tmp_path / "m.json")
