import pytest

import keras_caption as kc
from keras_caption.export import bundle, destinations


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def write_saved_model(folder, text="new"):
    (folder / "variables").mkdir(parents=True)
    for name in ("saved_model.pb", "variables/variables.index"):
        (folder / name).write_text(text)


def write_bundle(model_file, text):
    model_file.parent.mkdir()
    for name in (*bundle.COMPANIONS, model_file.name):
        model_file.with_name(name).write_text(f'"{bundle.FORMAT}" {text}')


def test_a_version_appears_whole_with_the_next_number(tmp_path):
    for name in ("2", "10", "notes"):
        (tmp_path / name).mkdir()
    slow, quick = destinations.NextVersion(tmp_path), destinations.NextVersion(tmp_path)
    with slow.folder() as first:
        write_saved_model(first)
        assert [name for name in names(tmp_path) if name.isdecimal()] == ["10", "2"]
        with quick.folder() as second:
            write_saved_model(second)
    assert (quick.path.name, slow.path.name) == ("11", "12")
    assert names(tmp_path) == ["10", "11", "12", "2", "notes"]


def test_a_version_is_not_put_inside_another(tmp_path):
    write_saved_model(tmp_path)
    with (
        pytest.raises(kc.CaptionError, match="folder above"),
        destinations.NextVersion(tmp_path).folder(),
    ):
        pass


def test_a_saved_model_replaces_an_earlier_one_and_nothing_else(tmp_path):
    target = tmp_path / "1"
    write_saved_model(target, "old")
    with destinations.saved_model_folder(target) as folder:
        write_saved_model(folder)
    assert (target / "saved_model.pb").read_text() == "new" and names(tmp_path) == ["1"]
    (target / "variables" / "notes.txt").write_text("mine")
    with pytest.raises(kc.CaptionError, match="notes.txt"), destinations.saved_model_folder(target):
        pass


def test_a_bundle_replaces_an_earlier_one_and_keeps_other_files(tmp_path):
    (tmp_path / "app.py").write_text("mine")
    for text in ("old", "new"):
        with destinations.bundle_folder(tmp_path) as model_file:
            write_bundle(model_file, text)
    assert names(tmp_path) == sorted(["app.py", bundle.MODEL_FILE, *bundle.COMPANIONS])
    assert (tmp_path / bundle.MODEL_FILE).read_text().endswith("new")


@pytest.mark.parametrize("name", ["caption.py", "metadata.json"])
def test_a_bundle_does_not_overwrite_a_users_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(kc.CaptionError, match=name), destinations.bundle_folder(tmp_path):
        pass


@pytest.mark.parametrize("place", [destinations.saved_model_folder, destinations.bundle_folder])
def test_a_file_is_not_replaced_by_a_folder(tmp_path, place):
    (tmp_path / "file").touch()
    with pytest.raises(kc.CaptionError, match="is a file"), place(tmp_path / "file"):
        pass
