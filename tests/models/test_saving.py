import json
import zipfile

import keras
import numpy as np
import pytest

import keras_caption as kc
from keras_caption import migrations
from keras_caption.architectures import ARCHITECTURES
from keras_caption.models.weight_names import optimizer_slots, weight_names
from tests import support

STORED = support.FIXTURES / "models-v1"


def same_weights(first, second):
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_files_of_format_1_give_the_captions_they_gave(architecture):
    expected = json.loads((STORED / "captions.json").read_text())[architecture]
    photo = support.draw_ball(support.COLOURS["red"], support.GROUNDS["snow"])
    (found,) = kc.load(STORED / f"{architecture}.keras").search(photo)
    assert [caption.text for caption in found] == [text for text, _ in expected]
    assert [caption.score for caption in found] == pytest.approx([s for _, s in expected], abs=1e-4)


@pytest.mark.parametrize("name", ["summary", "own-encoder"])
def test_files_of_format_2_give_the_captions_they_gave(name):
    folder = support.FIXTURES / "models-v2"
    text, *numbers = json.loads((folder / "captions.json").read_text())[name]
    photo = support.draw_ball(support.COLOURS["red"], support.GROUNDS["snow"])
    found = kc.load(folder / f"{name}.keras").search(photo, sentence=True)[0][0]
    assert found.text == text
    assert [found.score, found.confidence] == pytest.approx(numbers, abs=1e-3)


def test_the_optimiser_is_restored_or_left_out(trained, tmp_path):
    model = trained("nic")
    model.save(tmp_path / "full.keras")
    model.save(tmp_path / "lean.keras", include_optimizer=False)
    full, lean = kc.load(tmp_path / "full.keras"), kc.load(tmp_path / "lean.keras")
    assert same_weights(full.optimizer.variables, model.optimizer.variables)
    assert same_weights(lean.get_weights(), model.get_weights())
    assert model.compiled
    assert not lean.compiled
    assert (tmp_path / "lean.keras").stat().st_size < (tmp_path / "full.keras").stat().st_size * 0.6


def test_the_encoder_is_stored_only_on_request(trained, balls, tmp_path):
    model = trained("nic")
    model.save(tmp_path / "offline.keras", include_encoder=True)
    model.save(tmp_path / "plain.keras")
    offline = kc.load(tmp_path / "offline.keras")
    assert kc.load(tmp_path / "plain.keras").backbone is None
    assert offline.backbone is not model.encoder.network()
    assert offline.caption(list(balls)) == list(balls.values())


def test_search_defaults_and_notes_are_saved(trained, balls, tmp_path):
    model = support.copy_of(trained("nic"))
    model.set_search_defaults(max_length=2)
    model.metadata["note"] = {"by": ["ünïcode"]}
    model.save(tmp_path / "model.keras")
    loaded = kc.load(tmp_path)
    assert loaded.metadata["note"] == {"by": ["ünïcode"]}
    assert len(loaded.caption(next(iter(balls))).split()) <= 2


def test_an_extended_model_keeps_its_ids_and_captions(trained, balls):
    model = trained("soft")
    extended = model.extended(kc.Vocabulary(["cube", "ball"]))
    assert extended.vocabulary.tokens == (*model.vocabulary.tokens, "cube")
    assert extended.caption(list(balls)) == list(balls.values())


def test_files_that_are_not_ours_are_named(tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(tmp_path / "other.keras")
    (tmp_path / "cut.keras").write_bytes((STORED / "nic.keras").read_bytes()[:-100])
    config = json.loads(zipfile.ZipFile(STORED / "nic.keras").read("config.json"))
    config["config"]["format_version"] = 99
    with zipfile.ZipFile(tmp_path / "newer.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
    causes = {"other": "not made by", "cut": "not a whole", "newer": "Upgrade", "no": "no model at"}
    for name, cause in causes.items():
        with pytest.raises(kc.CaptionError, match=cause):
            kc.load(tmp_path / f"{name}.keras")


@pytest.mark.parametrize("name", ["blstm", "transformer"])
def test_a_compiled_file_and_a_checkpoint_of_format_1_give_each_variable_its_value(name):
    """In these files, each weight holds its position in that release, and each slot its own."""
    model = kc.load(support.FIXTURES / "compiled-v1" / f"{name}.keras")
    variables = [*model.weights, *model.optimizer.variables]
    assert all((variable.numpy() == n).all() for n, variable in enumerate(variables))
    names, slots = weight_names(model), optimizer_slots(model)
    state = {"format_version": 1, "settings": {"architecture": name}, "callbacks": {}}
    stored = {f"variable/{n}": n for n in range(len(variables))}
    today = [f"weights/{each}" for each in names] + [f"optimizer/{w}/{role}" for w, role in slots]
    by_name = migrations.checkpoint_arrays(state, stored, sorted(names), slots)
    assert [by_name[each] for each in today] == list(range(len(variables)))
