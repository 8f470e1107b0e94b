import shutil

import pytest

from tests.library.stand_in import FIXTURES, write_photos


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", {"a.png": 90, "b.png": 10, "été/c.jpg": 50})


@pytest.fixture
def library_v1(tmp_path):
    """Tables, sidecars and a page as release 0.3 wrote them, with `--min-confidence 0.2`."""
    return shutil.copytree(FIXTURES / "library-v1", tmp_path / "library")
