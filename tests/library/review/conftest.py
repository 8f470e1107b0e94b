import numpy as np
import pytest
from PIL import Image

from keras_caption.library import finding
from tests.library.stand_in import ShadeReader, run


@pytest.fixture
def served(photos, monkeypatch):
    """A server for the photos, with a table and sidecars. To it, "dark" means a low shade."""
    from keras_caption.library.review.server import review

    def summaries(found, encoder):
        for file in found.files:
            yield [file], np.array([[Image.open(file).getpixel((0, 0)), 50]], np.float32)

    monkeypatch.setattr(finding, "summaries", summaries)
    monkeypatch.setattr(finding, "default_encoder", lambda: None)
    monkeypatch.setattr(finding, "text_embedder", lambda: lambda text: np.eye(2)[+(text == "dark")])
    provider = ShadeReader(keywords=("grey", "plain"))
    run(photos, provider, out=photos / "t.csv", sidecar="xmp", keywords=True)
    with review(photos, browser=False, wait=False) as server:
        yield server
