import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from keras_caption.errors import CaptionError
from keras_caption.storage.files import write_text
from keras_caption.storage.outputs import Output, check_outputs, mentions, starts_with


def results(path):
    return Output(path, "--results", starts_with(b"ours"))


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.txt").write_text("a user's notes")
    return tmp_path / "mine.txt"


def test_new_empty_and_own_files_pass_and_nothing_is_written(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "own").write_text("ours, from before")
    outputs = [results(tmp_path / name) for name in ("empty", "own", "new/deep/file")]
    check_outputs([*outputs, Output(tmp_path / "new", "--out", folder=True)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "own"]


@pytest.mark.parametrize("is_ours", [None, mentions(b"user", b"ours"), lambda path: 1 / 0])
def test_a_users_file_needs_overwrite(mine, is_ours):
    with pytest.raises(CaptionError, match="mine.txt exists.*--overwrite"):
        check_outputs([Output(mine, "--report", is_ours)])
    check_outputs([Output(mine, "--report", is_ours)], overwrite=True)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_never_replaced_under_any_name(tmp_path, link):
    (tmp_path / "input").write_text("ours")
    link(tmp_path / "input", tmp_path / "alias")
    inputs = [None, tmp_path / "gone", tmp_path / "input"]
    with pytest.raises(CaptionError, match="never replaced"):
        check_outputs([results(tmp_path / "alias")], inputs=inputs, overwrite=True)


@pytest.mark.parametrize("second", ["a", "b/../a", "a/page.html"])
def test_two_outputs_do_not_share_a_place(tmp_path, second):
    with pytest.raises(CaptionError, match="--results and --report"):
        check_outputs([results(tmp_path / "a"), Output(tmp_path / second, "--report")])


def test_the_wrong_kind_of_place_is_refused(mine):
    for output, reason in (
        (results(mine.parent), "is a folder"),
        (results(mine / "below"), "part of that path is a file"),
        (results(mine.with_name("x" * 300)), "too long"),
        (Output(mine, "--out", folder=True), "is a file"),
        (Output(os.devnull, "--out", folder=True), "is a file"),
    ):
        with pytest.raises(CaptionError, match=reason):
            check_outputs([output], overwrite=True)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_place_is_refused(mine):
    mine.chmod(0o444)
    mine.parent.chmod(0o555)
    for path, reason in ((mine, "read-only"), (mine.parent / "new/file", "takes no new file")):
        with pytest.raises(CaptionError, match=reason):
            check_outputs([results(path)], overwrite=True)


def test_a_link_is_judged_by_its_file_and_stays_a_link(mine):
    link = mine.with_name("link")
    link.symlink_to(mine)
    mine.chmod(0o600)
    with pytest.raises(CaptionError, match="--overwrite"):
        check_outputs([results(link)])
    write_text(link, "ours")
    assert link.is_symlink() and mine.read_text() == "ours"
    assert stat.S_IMODE(mine.stat().st_mode) == 0o600


def test_a_pipe_is_written_into(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    check_outputs([results(pipe)])
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        write_text(pipe, "ours")
    assert received.result() == "ours" and pipe.is_fifo()


def test_redirected_standard_output_is_written_into(capfd):
    os.write(1, b"before ")
    check_outputs([results("/dev/stdout")])
    write_text("/dev/stdout", "ours")
    assert capfd.readouterr().out == "before ours"


def test_a_name_that_no_file_can_have_is_a_mistake(tmp_path):
    for name in ("a\0.json", "a\ud800.json"):
        for folder in (False, True):
            with pytest.raises(CaptionError, match="Choose another name"):
                check_outputs([Output(tmp_path / name, "--out", folder=folder)])
        with pytest.raises(CaptionError, match="Choose another name"):
            write_text(tmp_path / name, "")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner(tmp_path):
    (path := tmp_path / "table.csv").touch(0o640)
    os.chown(path, 1234, 5678)
    write_text(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (
        1234,
        5678,
        0o640,
    )
