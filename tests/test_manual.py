"""Runs the manual's examples and the notebook on a few drawn photos."""

import csv
import dataclasses
import json
import re
import shlex
import subprocess
import sys

import nbformat
import numpy as np
import pytest

import keras_caption as kc
from keras_caption import presets
from keras_caption.cli.main import build_parser, main
from keras_caption.encoders.registry import ENCODERS
from keras_caption.encoders.siglip.text import BRIDGE_FILE
from keras_caption.encoders.text import Bridge, TextEncoder
from keras_caption.presets import PRESETS, model_path
from keras_caption.storage import migrations
from tests import smolvlm, support
from tests.learning import banks

PAGES = [support.ROOT / "README.md", *sorted((support.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"keras-caption [a-z].*")


def stand_in_network(spec, pretrained):
    import keras

    pixels = keras.Input((spec.image_size, spec.image_size, 3))
    cells = keras.layers.AveragePooling2D(spec.image_size // (spec.native_grid or 1))(pixels)
    initializer = keras.initializers.RandomNormal(stddev=0.5, seed=0)
    channels = keras.layers.Conv2D(spec.channels, 1, kernel_initializer=initializer)
    output = channels(cells)
    return keras.Model(pixels, output if spec.native_grid else keras.layers.Flatten()(output))


def stand_in_text_encoder():
    def tower(texts):
        return np.stack([np.random.default_rng(len(text)).normal(size=768) for text in texts])

    return TextEncoder("stand-in", lambda: tower, Bridge.read(BRIDGE_FILE))


@pytest.fixture
def stand_in_encoders(monkeypatch):
    """The presets' encoders become one cheap layer, which passes for the real one."""
    for name in ("dinov2-small", "dinov2-small-summary", "siglip-base"):
        text = ENCODERS[name].text_builder and f"{__name__}:stand_in_text_encoder"
        builders = {"builder": f"{__name__}:stand_in_network", "text_builder": text}
        monkeypatch.setitem(ENCODERS, name, dataclasses.replace(ENCODERS[name], **builders))
    monkeypatch.setattr(migrations, "fingerprint_matches", lambda *arguments: True)
    tower = "keras_caption.library.finding.QuantisedTextTower"
    monkeypatch.setattr(tower, lambda: lambda text: np.ones(ENCODERS["tiny"].channels))


@pytest.fixture
def small_default_preset(tmp_path_factory, monkeypatch):
    """A tiny model of the same kind stands in, as fine-tuning the real one takes minutes."""
    folder = tmp_path_factory.mktemp("presets")
    files = {name: model_path(name) for name in PRESETS}
    files["everyday"] = files["everyday-small"] = support.FIXTURES / "models-v2" / "summary.keras"
    files["general"] = support.FIXTURES / "models-v3" / "named.keras"
    monkeypatch.setattr("keras_caption.learning.names.embed", banks.embed)
    for name, file in files.items():
        (folder / f"{name}.keras").symlink_to(file)
    for description in presets.FOLDER.glob("*.json"):
        (folder / description.name).symlink_to(description)
    smolvlm.stand_in(monkeypatch, folder / "makers")
    monkeypatch.setattr(presets, "FOLDER", folder)


@pytest.fixture
def users_files(tmp_path, monkeypatch, stand_in_encoders, small_default_preset):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    (tmp_path / "samples").symlink_to(support.ROOT / "samples")
    (tmp_path / "dog.jpg").symlink_to(support.ROOT / "samples" / "cat.jpg")
    (tmp_path / "dogs.keras").write_bytes(model_path("flickr8k-small").read_bytes())
    support.write_balls(
        tmp_path / "quokkas", {"brown": (120, 70, 20)}, 2, ("a quokka on {ground}",)
    )
    for folder, sheet in (("my-photos", "my-photos/captions.csv"), ("photos", "captions.csv")):
        photos = support.write_balls(tmp_path / folder)
        for photo in photos:
            photo.with_suffix(".txt").unlink()
        with (tmp_path / sheet).open("w", newline="") as file:
            rows = [(photo.name, text) for photo, text in photos.items()]
            csv.writer(file).writerows([("image", "caption"), *rows])
    (tmp_path / "captions.txt").write_text("\n".join(text for _, text in rows))
    annotations = [{"id": i, "image_id": n, "caption": text} for i, (n, text) in enumerate(rows)]
    references = {"images": [{"id": name} for name, _ in rows], "annotations": annotations}
    (tmp_path / "references.json").write_text(json.dumps(references))


def commands_in(code):
    return [shlex.split(line, comments=True)[1:] for line in COMMAND.findall(code)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_parse_and_links_lead_somewhere(page):
    text = page.read_text()
    for language, code in BLOCK.findall(text):
        if language == "python":
            compile(code, page.name, "exec")
        else:
            for arguments in commands_in(code):
                build_parser().parse_args(arguments)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:  # GitHub makes one of a heading's letters, digits and hyphens.
            plain = re.sub(r"[^\w\s#-]", "", linked.read_text().lower())
            assert f"#-{anchor}\n" in plain.replace(" ", "-"), anchor


def test_the_index_leads_to_every_page():
    index = support.ROOT / "docs" / "index.md"
    linked = set(re.findall(r"\]\(([\w-]+\.md)\)", index.read_text()))
    assert linked == {page.name for page in index.parent.glob("*.md")} - {index.name}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, users_files, monkeypatch):
    """Except those that need a server; tests/export runs the client."""
    monkeypatch.setattr("keras_caption.metrics.scores.meteor_score", lambda *arguments: None)
    text = page.read_text()
    names = {"kc": kc, "__name__": __name__}
    if "```python" in text:
        names.update(model=kc.load("flickr8k-small"), data=kc.prepare("my-photos"))
    for language, code in BLOCK.findall(text):
        if language == "sh":
            for arguments in commands_in(code):
                assert "--server" in arguments or main(arguments) == 0, arguments
        elif "ServingClient" not in code:
            exec(compile(code, page.name, "exec"), names)


@pytest.mark.slow
def test_the_notebook_goes_from_photos_to_both_exports(users_files, tmp_path):
    notebook = nbformat.read(support.ROOT / "pipelines" / "colab.ipynb", as_version=4)
    nbformat.validate(notebook)
    install, *cells = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert install.startswith("%pip install")
    names = {}
    for cell in cells:
        exec(cell, names)
    assert "quokka" in names["model"].vocabulary
    assert (tmp_path / "run" / "saved_model" / "1" / "saved_model.pb").exists()
    command = [sys.executable, "run/device/caption.py", "dog.jpg"]
    assert re.fullmatch(r"dog.jpg\t\w.*\n", subprocess.check_output(command, text=True))
