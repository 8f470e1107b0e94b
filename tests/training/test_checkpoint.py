import errno
import shutil

import keras
import numpy as np
import pytest

import keras_caption as kc
from keras_caption.callbacks.checkpoint import read_state
from keras_caption.cli.main import main
from keras_caption.storage import migrations
from keras_caption.storage.files import locked
from keras_caption.text.counting import counted
from tests import support


def at_step(epoch, action):
    state = {}
    return keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda number, logs: state.update(epoch=number),
        on_train_batch_end=lambda batch, logs: state["epoch"] == epoch and action(),
    )


def interrupt():
    raise KeyboardInterrupt


def fit(data, folder, *callbacks, architecture="nic", epochs=4, model=None, **options):
    model = model or support.tiny_model(architecture, data.vocabulary, dropout=0.2)
    model.compile(**options)
    checkpoint = kc.Checkpoint(folder)
    dataset = data.dataset("train", model, batch_size=3)
    model.fit(dataset, epochs=epochs, callbacks=[checkpoint, *callbacks], verbose=0)
    return model, checkpoint


@pytest.mark.slow
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(ball_data, tmp_path):
    def run(folder, *callbacks):
        scores = kc.CaptionScores(ball_data, split="train", patience=4)
        options = {"architecture": "hard", "scheduled_sampling": True}
        model, checkpoint = fit(ball_data, tmp_path / folder, scores, *callbacks, **options)
        return model.get_weights(), checkpoint.history, (scores.best, scores.wait)

    weights, history, best = run("unbroken")
    with pytest.raises(KeyboardInterrupt):
        run("broken", at_step(2, interrupt))
    resumed_weights, resumed_history, resumed_best = run("broken", at_step(0, pytest.fail))
    for pair in zip(weights, resumed_weights, strict=True):
        np.testing.assert_array_equal(*pair)
    assert (resumed_history, resumed_best) == (history, best)
    assert [row["truth_rate"] for row in history] == pytest.approx(
        [31 / 32, 29 / 32, 27 / 32, 25 / 32]
    )


@pytest.fixture
def stored(tmp_path):
    """Two of four epochs, written by the release that introduced format 1."""
    return shutil.copytree(support.FIXTURES / "checkpoint-v1", tmp_path / "run")


def lower_case(data):
    return kc.Vocabulary.from_captions(data.captions("train"), lowercase=True)


def small_model(data):
    return support.tiny_model("nic", lower_case(data), embedding_dim=4, units=4)


@pytest.fixture
def data():
    return kc.prepare(support.FIXTURES / "prepared-v1")


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_checkpoint_of_each_format_resumes(version, data, tmp_path):
    stored = shutil.copytree(support.FIXTURES / f"checkpoint-v{version}", tmp_path / "run")
    vocabulary = lower_case(data) if version < 4 else data.vocabulary
    model = support.tiny_model("nic", vocabulary, embedding_dim=4, units=4)
    options = {"model": model, "weight_decay": 0.1}  # a newer setting, at its default
    model, checkpoint = fit(data, stored, at_step(1, pytest.fail), **options)
    assert [row["epoch"] for row in checkpoint.history] == [1, 2, 3, 4]
    assert int(model.optimizer.iterations) == 4 * len(data.dataset("train", model, batch_size=3))


def test_a_run_of_format_1_goes_on_splitting_words_as_it_began_to(stored):
    options = migrations.vocabulary_options(read_state(stored / "checkpoint.npz"))
    assert counted(["Traffic_light"], **options).words == ("light", "traffic")


def test_an_old_run_says_which_vocabulary_it_needs(data, stored):
    model = support.tiny_model("nic", data.vocabulary, embedding_dim=4, units=4)
    with pytest.raises(kc.CaptionError, match="lowercase=True"):
        fit(data, stored, model=model)


@pytest.mark.slow
def test_a_run_keeps_the_default_loss_weights_that_it_began_with(data, tmp_path):
    """Stored after one of two epochs, by a release with other defaults."""
    folder = shutil.copytree(support.FIXTURES / "checkpoint-v1-hard", tmp_path / "checkpoints")

    model = support.tiny_model("hard", lower_case(data), embedding_dim=4, units=4)
    with pytest.raises(kc.CaptionError, match=r"reinforce_weight was 1\.0 and is now 0\.1"):
        fit(data, folder, model=model, epochs=2)
    options = "--encoder tiny --architecture hard --embedding-dim 4 --units 4 --dropout 0"
    command = ["train", str(data.folder), "--out", str(tmp_path), "--epochs=2", "--batch-size=3"]
    assert main([*command, *options.split()]) == 0
    _, second = read_state(folder / "checkpoint.npz")["history"]
    assert second["entropy_bonus"] == pytest.approx(-0.01 * np.log(4), rel=1e-3)
    assert kc.load(tmp_path).get_config()["arguments"]["reinforce_weight"] == 1


def test_each_fault_is_named_and_leaves_the_checkpoint(data, ball_data, stored, monkeypatch):
    before = (stored / "checkpoint.npz").read_bytes()

    def refused(cause, *callbacks, data=data, model=None, **options):
        with pytest.raises(kc.CaptionError, match=cause):
            fit(data, stored, *callbacks, model=model or small_model(data), **options)
        assert [path.name for path in stored.glob("*.npz")] == ["checkpoint.npz"]
        assert (stored / "checkpoint.npz").read_bytes() == before

    def full_disk(file, **arrays):
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    refused("epochs was 4 and is now 5", epochs=5)
    refused("label_smoothing was 0.1", label_smoothing=0.0)
    refused("weight_decay was None and is now 0.0", weight_decay=0.0)
    refused("the data was", data=ball_data)
    with locked(stored):
        refused("Another process")
    model = small_model(data)
    bias = model.decoders[0].words.bias
    refused("NaN", at_step(2, lambda: bias.assign(bias * np.nan)), model=model)
    monkeypatch.setattr(np, "savez", full_disk)
    refused("No space left")


def test_a_damaged_checkpoint_is_not_trusted(data, stored):
    (stored / "checkpoint.npz").write_bytes((stored / "checkpoint.npz").read_bytes()[:-50])
    with pytest.raises(kc.CaptionError, match="damaged"):
        fit(data, stored, model=small_model(data))


def test_an_interrupted_cell_can_run_again_on_the_same_model(data, tmp_path):
    model = small_model(data)
    with pytest.raises(KeyboardInterrupt):
        fit(data, tmp_path, at_step(1, interrupt), model=model, epochs=2)
    model.save(tmp_path / "so-far.keras")
    assert len(fit(data, tmp_path, model=model, epochs=2)[1].history) == 2


def test_a_run_whose_two_decoders_each_had_half_the_memory_resumes(data, tmp_path):
    folder = shutil.copytree(support.FIXTURES / "checkpoint-v2-bidirectional", tmp_path / "run")
    vocabulary = kc.Vocabulary([*lower_case(data).words, *(f"w{n}" for n in range(130))])
    sizes = {"grid_size": 0, "bidirectional": True, "embedding_dim": 4, "units": 2}
    model = support.tiny_model("transformer", vocabulary, **sizes)
    best = keras.callbacks.EarlyStopping("loss", patience=5, restore_best_weights=True)
    _, checkpoint = fit(data, folder, best, at_step(0, pytest.fail), model=model, epochs=2)
    assert model.memory.size > 1024
    assert checkpoint.history[1]["loss"] == pytest.approx(4.3445, abs=1e-4)  # as in that release
