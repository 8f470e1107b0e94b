"""What `train` may replace in its folder."""

import json
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

from keras_caption.callbacks.checkpoint import model_settings
from keras_caption.cli.main import main
from keras_caption.errors import CaptionError
from keras_caption.storage.model_file import read_config
from keras_caption.training.devices import require_memory
from keras_caption.workflows.run_folder import check_run_folder, write_curves
from tests import support
from tests.data.sources import table_source, write_files

STORED = support.FIXTURES / "models-v1"


@pytest.fixture
def run(tmp_path):
    """A finished run, with only as much of a checkpoint as identifies it."""
    folder = write_files(tmp_path / "run", texts={"log.csv": "epoch,cross_entropy,loss\n1,2,3\n"})
    shutil.copy(STORED / "nic.keras", folder / "model.keras")
    state = {"format_version": 2, "settings": model_settings(read_config(STORED / "nic.keras"))}
    (folder / "checkpoints").mkdir()
    np.savez(folder / "checkpoints/checkpoint.npz", state=json.dumps(state))
    write_curves(folder, [{"epoch": 1, "cross_entropy": 2}])
    return folder


def test_a_runs_own_files_may_be_replaced_and_a_users_may_not(run):
    check_run_folder(run, (), overwrite=False)
    users_files = {
        "curves.png": Figure().savefig,
        "log.csv": lambda path: path.write_text("epoch,accuracy,loss\n1,0.5,2\n"),
        "model.record.json": lambda path: path.write_text("{}"),
        "model.keras": lambda path: shutil.copy(STORED / "soft.keras", path),
    }
    for name, write in users_files.items():
        write(run / name)
        with pytest.raises(CaptionError, match=f"{name} exists.*--overwrite"):
            check_run_folder(run, (), overwrite=False)
    check_run_folder(run, (), overwrite=True)


def test_a_checkpoints_folder_alone_proves_nothing(run):
    (run / "checkpoints/checkpoint.npz").unlink()
    with pytest.raises(CaptionError, match="model.keras exists"):
        check_run_folder(run, (), overwrite=False)
    (run / "checkpoints/.lock").touch()
    check_run_folder(run, (), overwrite=False)


def test_the_starting_model_and_the_caption_file_are_never_replaced(run, tmp_path, capsys):
    photos = table_source(tmp_path / "photos", 2)
    (photos / "captions.csv").rename(photos / "log.csv")
    for arguments in (("--out", run, "--from", run), ("--out", photos)):
        assert main(list(map(str, ("train", photos, *arguments, "--overwrite")))) == 1
        assert "is an input of this command" in capsys.readouterr().err


def test_a_model_too_large_for_the_memory_is_refused():
    require_memory(10**6)
    with pytest.raises(CaptionError, match="Lower --units"):
        require_memory(10**13)
