import json
import shutil

import pytest

from keras_caption.export import runtime, web
from keras_caption.export.formats import export_kind
from tests import support

BALL = support.draw_ball(support.COLOURS["red"], support.GROUNDS["coal"])


def publish(folder, version):
    destination = export_kind("web").destination(folder)
    destination.check()
    with destination.folder() as staged:
        shutil.copytree(support.FIXTURES / f"bundle-v{version}", staged, dirs_exist_ok=True)
        metadata = json.loads((staged / "metadata.json").read_bytes())
        metadata.pop("sha256", None)  # A new export has not been sealed yet.
        (staged / "metadata.json").write_text(json.dumps(metadata))
        web.cut_models(staged)
    return json.loads((folder / "metadata.json").read_bytes())


@pytest.mark.parametrize("version", [1, 2])
def test_large_models_are_cut_into_parts_that_a_later_export_clears(tmp_path, monkeypatch, version):
    with monkeypatch.context() as small:
        small.setattr(web, "PART_BYTES", 5000)
        metadata = publish(tmp_path, version)
    assert not list(tmp_path.glob("*.tflite"))
    for model in (support.FIXTURES / f"bundle-v{version}").glob("*.tflite"):
        parts = [(tmp_path / name).read_bytes() for name in metadata["parts"][model.name]]
        assert b"".join(parts) == model.read_bytes() and max(map(len, parts)) == 5000
    assert runtime.Captioner(tmp_path).caption(BALL) == "a red ball on coal"

    assert "parts" not in publish(tmp_path, version)
    assert not list(tmp_path.glob("*.tflite.*"))
