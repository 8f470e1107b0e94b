import errno
import json
import os
import shutil

import pytest

import keras_caption as kc
from keras_caption.export import destinations
from keras_caption.export.formats import export_kind
from tests import support

BUNDLE = [destinations.MODEL_FILE, *destinations.COMPANIONS]


def next_version(path):
    return export_kind("savedmodel").destination(path, next_version=True)


def saved_model(path):
    return export_kind("savedmodel").destination(path)


def bundle(path, split=False):
    return export_kind("tflite", split=split).destination(path)


def single_file(path):
    return bundle(path.with_suffix(".tflite"))


def site(path):
    return destinations.BundleFolder(path, [*destinations.COMPANIONS, "index.html", "*.tflite.*"])


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def write_saved_model(folder, text="new", marker=destinations.SAVED_MODEL_MARKER):
    for name in ("saved_model.pb", "variables/variables.index", destinations.WARMUP_FILE):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / destinations.MARKER_FILE).write_text(marker)


def export(destination, text="new", extra_names=(), **options):
    destination.check(**options)
    with destination.folder() as folder:
        if not destination.model_files:
            write_saved_model(folder, text)
            return
        for name in (*destinations.COMPANIONS, *destination.model_files.values(), *extra_names):
            (folder / name).write_text(
                json.dumps({"format": destinations.BUNDLE_FORMAT, "text": text})
            )


def assert_needs_overwrite(destination, file):
    before = file.read_bytes()
    with pytest.raises(kc.CaptionError, match="--overwrite"):
        export(destination)
    assert file.read_bytes() == before
    export(destination, overwrite=True)
    assert file.read_bytes() != before


def test_a_version_appears_whole_with_the_next_number(tmp_path):
    for name in ("2", "10", "notes"):
        (tmp_path / name).mkdir()
    slow, quick = next_version(tmp_path), next_version(tmp_path)
    with slow.folder() as first:
        write_saved_model(first)
        assert [name for name in names(tmp_path) if name.isdecimal()] == ["10", "2"]
        export(quick)
    assert (quick.path.name, slow.path.name) == ("11", "12")
    assert names(tmp_path) == ["10", "11", "12", "2", "notes"]


def test_a_version_is_not_put_inside_another(tmp_path):
    write_saved_model(tmp_path)
    with pytest.raises(kc.CaptionError, match="folder above"):
        next_version(tmp_path).check()


def test_a_saved_model_replaces_an_earlier_one_and_never_other_files(tmp_path):
    target = tmp_path / "1"
    for text in ("old", "new"):
        export(saved_model(target), text)
    assert (target / "saved_model.pb").read_text().endswith("new") and names(tmp_path) == ["1"]
    (target / "variables" / "notes.txt").write_text("mine")
    with pytest.raises(kc.CaptionError, match="notes.txt"):
        saved_model(target).check(overwrite=True)


def test_an_unrelated_saved_model_needs_overwrite(tmp_path):
    write_saved_model(tmp_path / "1", "a classifier", marker="another program's")
    assert_needs_overwrite(saved_model(tmp_path / "1"), tmp_path / "1" / "saved_model.pb")


def test_a_bundle_replaces_an_earlier_one_and_keeps_other_files(tmp_path):
    (tmp_path / "app.py").write_text("mine")
    for text in ("old", "new"):
        export(bundle(tmp_path), text)
    assert names(tmp_path) == sorted(["app.py", *BUNDLE])
    assert "new" in (tmp_path / destinations.MODEL_FILE).read_text()


@pytest.mark.parametrize("name", BUNDLE)
def test_a_users_file_or_an_edited_one_needs_overwrite(tmp_path, name):
    file = tmp_path / name
    file.write_text("mine")
    assert_needs_overwrite(bundle(tmp_path), file)
    file.write_text(file.read_text().replace("new", "edited"))
    assert_needs_overwrite(bundle(tmp_path), file)


def test_an_earlier_versions_words_go_with_its_model(tmp_path):
    export(bundle(tmp_path), "old", ["vocabulary.txt"])
    export(bundle(tmp_path))
    assert names(tmp_path) == sorted(BUNDLE)


def test_exports_of_other_kinds_follow_each_other_in_one_folder(tmp_path):
    page = ["index.html"]
    export(site(tmp_path), "web", page)
    export(bundle(tmp_path, split=True))
    assert names(tmp_path) == sorted([*page, *BUNDLE[1:], "encode.tflite", "search.tflite"])
    (tmp_path / "search.tflite").write_text("mine")
    export(site(tmp_path), "web", page)
    assert names(tmp_path) == sorted([*page, *BUNDLE, "search.tflite"])


def test_a_models_parts_go_with_it_and_a_users_own_is_kept(tmp_path):
    parts = [f"{destinations.MODEL_FILE}.00{number}" for number in (1, 2)]
    export(site(tmp_path), "old", parts)
    export(site(tmp_path), "new", parts[:1])
    assert names(tmp_path) == sorted([*BUNDLE, parts[0]])
    (tmp_path / parts[0]).write_text("mine")
    with pytest.raises(kc.CaptionError, match="--overwrite"):
        site(tmp_path).check()


def test_a_single_file_replaces_only_its_own_kind_and_never_an_input(tmp_path):
    file = tmp_path / "a.tflite"
    shutil.copy(support.FIXTURES / "bundle-v1" / "captioner.tflite", file)
    assert_needs_overwrite(single_file(file), file)
    export(single_file(file))
    with pytest.raises(kc.CaptionError, match="an input"):
        export(single_file(file), overwrite=True, inputs=[file])


def test_links_stay_links(tmp_path):
    (tmp_path / "bundle").mkdir()
    for link, destination in [
        (tmp_path / "a.tflite", single_file(tmp_path / "a.tflite")),
        (tmp_path / "bundle" / "caption.py", bundle(tmp_path / "bundle")),
    ]:
        link.symlink_to(tmp_path / f"real-{link.name}")
        export(destination)
        export(destination)
        assert link.is_symlink() and link.read_bytes()


@pytest.mark.parametrize("kind", [saved_model, next_version, bundle])
def test_a_file_is_not_replaced_by_a_folder(tmp_path, kind):
    (tmp_path / "file").touch()
    with pytest.raises(kc.CaptionError, match="is a file"):
        kind(tmp_path / "file").check(overwrite=True)


@pytest.mark.parametrize("kind", [saved_model, next_version, bundle, single_file])
@pytest.mark.parametrize(
    ("fault", "reported"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (RuntimeError(f"variables.data; {os.strerror(errno.ENOSPC)}"), kc.CaptionError),
    ],
)
def test_an_interruption_or_a_full_disk_leaves_nothing(tmp_path, kind, fault, reported):
    with pytest.raises(reported), kind(tmp_path / "new" / "folder" / "out").folder() as folder:
        (folder / "half").touch()
        raise fault
    assert not names(tmp_path)


def test_what_a_killed_export_left_is_cleared_by_the_next(tmp_path):
    write_saved_model(tmp_path / ".partial-killed" / "export")
    (tmp_path / ".partial-other").mkdir()
    export(next_version(tmp_path))
    assert names(tmp_path) == [".partial-other", "1"]
