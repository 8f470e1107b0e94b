"""The package as a user installs it, with the real preset and its real encoder."""

import shutil
import subprocess
import sys
import zipfile

import pytest

import keras_caption as kc
from keras_caption.presets import PRESETS, model_path
from tests import support


def test_every_public_name_exists():
    assert [getattr(kc, name).__name__ for name in kc.__all__] == kc.__all__


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_small_and_have_a_card(preset):
    assert model_path(preset).stat().st_size < (25_000_000 if "flickr" in preset else 45_000_000)
    assert preset in model_path(preset).with_name("MODEL_CARD.md").read_text()


@pytest.mark.slow
def test_the_wheel_captions_a_photo_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(support.ROOT / "keras_caption", source / "keras_caption")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(support.ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    (built,) = tmp_path.glob("*.whl")
    assert built.stat().st_size < 100_000_000  # PyPI's limit
    with zipfile.ZipFile(built) as wheel:
        wheel.extractall(site)
    assert (site / "keras_caption" / "visualization" / "report.html").exists()
    assert (site / "keras_caption" / "export" / "page" / "index.html").exists()
    assert (site / "keras_caption" / "encoders" / "siglip" / "bridge.npz").exists()
    photos = [support.ROOT / "samples" / f"{name}.jpg" for name in ("cat", "horse")]
    command = [sys.executable, "-m", "keras_caption", "caption", *photos]
    result = subprocess.run(command, cwd=site, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for photo, line in zip(photos, result.stdout.splitlines(), strict=True):
        assert photo.stem in line.split("\t")[1].split()
    assert "tensorflow" not in result.stderr.lower()
