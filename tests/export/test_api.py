import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.export import runtime, saved_model, web
from keras_caption.text.spelling import Spelling
from tests import support
from tests.export.photos import encoded, patches


@pytest.fixture
def mixed_precision():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.slow
@pytest.mark.usefixtures("png_only")
def test_an_unusual_model_exports_to_both(mixed_precision, tmp_path, capsys):
    """Word pieces, Chinese, added words, a fine-tuned encoder, mixed precision, its own search."""
    pieces = kc.Vocabulary(["dog", "##s", "'s", "狗"], "wordpiece")
    model = support.tiny_model("hard", pieces).extended(kc.Vocabulary(["café", "跑"], "wordpiece"))
    model.vocabulary.spelling = Spelling(("Café", "Cafés", "Dog", "Dogs"))  # as older files have it
    model.compile(encoder_learning_rate=1e-5)
    words = model.decoders[0].words
    words.bias.assign([0, 0, 0, -20] + [0] * 6)
    # No word may repeat and the end is dear, so a caption holds every word.
    model.set_search_defaults(beam_width=2, max_length=6, no_repeat_ngram=1, length_penalty=2.0)
    settings = {"likeliest_location": True, "sentence": True}
    photo = tmp_path / "photo.png"
    photo.write_bytes(encoded(patches((32, 32)).convert("RGB"), "PNG"))

    model.export(tmp_path / "server", verbose=True, **settings)
    assert str(tmp_path / "server") in capsys.readouterr().out
    model.export(tmp_path / "device", "litert", **settings)
    assert not capsys.readouterr().out

    keras.config.set_dtype_policy("float32")
    expected = support.copy_of(model).search(photo, **settings)[0]
    assert all(word in expected[0].text for word in ("Dog", "'s", "狗", "Café", "跑", "。"))
    with saved_model.served(tmp_path / "server") as predict:
        found = predict("beam_search", [photo.read_bytes()])
    assert [text.decode() for text in found["captions"][0]] == [text for text, _ in expected]
    np.testing.assert_allclose(found["scores"][0], [score for _, score in expected], atol=1e-5)
    device = runtime.Captioner(tmp_path / "device")
    assert device.caption(photo) == expected[0].text
    for ids in itertools.product(range(len(model.vocabulary)), repeat=2):
        assert device.text(ids) == model.vocabulary.decode(ids)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "onnx"}, "format must be one of"),
        ({"format": "tflite", "quantize": "int4"}, "quantize must be one of"),
        ({"quantize": "dynamic"}, "Only the tflite format"),
        ({"split": True}, "can be split"),
        ({"beam_width": 0}, "beam_width"),
        ({"direction": "backward"}, "Only a bidirectional"),
        ({"input_signature": [tf.TensorSpec([None, 32, 32, 3])]}, "input is always"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(trained, tmp_path, options, message):
    with pytest.raises(kc.CaptionError, match=message):
        trained("nic").export(tmp_path / "new" / "1", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("png_only")
def test_the_command_writes_the_next_version_and_a_site(trained_file, balls, tmp_path, capsys):
    command = ["export", "--model", str(trained_file("nic")), "--max-length", "2"]
    (tmp_path / "root" / "4").mkdir(parents=True)
    assert main([*command, "--format", "savedmodel", "--out", str(tmp_path / "root")]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'root' / '5'}\n"
    assert (tmp_path / "root" / "5" / "saved_model.pb").is_file()
    out = tmp_path / "device"
    out.mkdir()
    (out / "index.html").write_text("mine")
    command += ["--format", "web", "--quantize", "dynamic", "--out", str(out)]
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err and (out / "index.html").read_text() == "mine"
    assert main([*command, "--overwrite"]) == 0
    assert all((out / name).read_bytes() == content for name, content in web.site_files().items())
    device = runtime.Captioner(out)
    assert device.metadata["quantize"] == "dynamic"
    assert len(device.caption(next(iter(balls))).split()) <= 2
