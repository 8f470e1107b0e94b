import json
import zipfile

import keras
import numpy as np
import pytest

import keras_caption as kc
from keras_caption.models.weights import optimizer_slots, weight_names
from keras_caption.presets.architectures import ARCHITECTURES
from keras_caption.storage import migrations
from tests import support

STORED = support.FIXTURES / "models-v1"
LEARNED = support.FIXTURES / "learned-v2"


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
    assert found.score == pytest.approx(numbers[0], abs=1e-3)
    assert found.confidence == pytest.approx(numbers[1], abs=0.02)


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
    weights = dict(zip(weight_names(model), model.weights, strict=True))
    slots = optimizer_slots(model)
    variables = [*weights.values(), *model.optimizer.variables]
    count = len(variables) + 3 * (len(model.decoders) - 1)  # Each had a memory and detectors.
    state = {"format_version": 1, "settings": {"architecture": name}, "callbacks": {}}
    stored = {f"variable/{n}": np.full(1, n) for n in range(count)}
    today = [f"weights/{each}" for each in weights] + [f"optimizer/{w}/{role}" for w, role in slots]
    by_name = migrations.checkpoint_arrays(state, stored, dict.fromkeys(sorted(weights), 1), slots)
    for key, variable in zip(today, variables, strict=True):
        if key.split("/")[1] not in ("memory", "learned_words"):  # Real copies are all alike.
            assert (variable.numpy() == by_name[key]).all(), key


@pytest.mark.parametrize("name", ["bidirectional-from-photos", "from-a-name", "compiled"])
def test_learned_words_memory_and_optimiser_of_format_2_survive_two_loads(name, tmp_path):
    expected = json.loads((LEARNED / "expected.json").read_text())
    keras.saving.load_model(LEARNED / f"{name}.keras").save(tmp_path / "model.keras")
    model = kc.load(tmp_path)
    balls = [((220, 30, 30), (245,) * 3), ((230, 20, 230), (15,) * 3), ((128,) * 3, (128,) * 3)]
    found = model.search([support.draw_ball(*colours) for colours in balls])
    for (best, *_), (text, *numbers) in zip(found, expected[name], strict=True):
        assert best.text == text
        assert best.score == pytest.approx(numbers[0], abs=1e-3)
        # Its eight photos are too few for a group, so all now count as equally familiar.
        assert best.confidence == pytest.approx(numbers[1], abs=0.2)
    if name == "compiled":
        sums = [np.abs(variable.numpy()).sum() for variable in model.optimizer.variables]
        assert sums == pytest.approx(expected["optimizer"], abs=1e-6)


def test_rehearsal_and_every_other_setting_survive_a_save(tmp_path):
    def rehearsed(model):
        return model.dataset_spec().rehearsal(1, [])

    base = kc.load(support.FIXTURES / "models-v2" / "summary.keras")
    base.generator.allow_doubling([5])
    model = base.extended(kc.Vocabulary(["cube"], max_length=30), seed=3, dropout=0.1)
    model.decoders[0].words.bias.value[-1].assign(50)  # The teacher did not know this word.
    model.set_search_defaults(max_length=2, exclude="red", diversity=1, sentence=True)
    model.compile(
        learning_rate=0.1,
        weight_decay=0.2,
        label_smoothing=0.3,
        scheduled_sampling=True,
        run_eagerly=True,
        steps_per_execution=2,
    )
    model.save(tmp_path / "model.keras")
    loaded = kc.load(tmp_path)
    assert loaded.get_config() == model.get_config()
    assert (loaded.recipe, loaded.generator.doubled) == (model.recipe, {5})
    assert (loaded.run_eagerly, loaded.steps_per_execution) == (True, 2)
    np.testing.assert_array_equal(rehearsed(loaded).features, rehearsed(model).features)
    assert rehearsed(loaded).scenes == rehearsed(model).scenes
    base.extended(base.vocabulary, rehearse=False).save(tmp_path / "model.keras")
    assert kc.load(tmp_path).dataset_spec().rehearsal is None
