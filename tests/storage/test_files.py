import stat

from keras_caption.storage.files import cache_folder


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_cache_is_closed_to_others_but_the_folder_around_it_is_left(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    for folder in (tmp_path, tmp_path / "old"):
        folder.chmod(0o755)
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path))
    assert mode(cache_folder("old")) == mode(cache_folder("new")) == 0o700
    assert mode(tmp_path) == 0o755


def test_the_default_cache_of_an_earlier_release_is_closed_whole(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir(0o755)
    monkeypatch.delenv("KERAS_CAPTION_CACHE", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: tmp_path / "cache")
    cache_folder("any")
    assert mode(tmp_path / "cache") == 0o700
