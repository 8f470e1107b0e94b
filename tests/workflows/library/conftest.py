import pytest

from tests.workflows.library.stand_in import write_photos


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", {"a.png": 90, "b.png": 10, "été/c.jpg": 50})
