"""Downloads, against a mock hub on this machine."""

import dataclasses
import errno
import hashlib
import os
import shutil
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import close_session, constants, scan_cache_dir
from safetensors.numpy import load_file, save

from keras_caption import CaptionError
from keras_caption.encoders import download
from keras_caption.encoders.registry import ENCODERS
from keras_caption.storage import fetching

SPEC = dataclasses.replace(ENCODERS["siglip-base"], source="maker/towers")
_random = np.random.default_rng(0)
# The format sorts by type first, so each tower lies in two separate stretches of the file.
TENSORS = {
    f"{tower}.{name}": _random.normal(size=(300, 200)).astype(dtype)
    for tower in ("text_model", "vision_model")
    for name, dtype in [("a", "float32"), ("b", "float32"), ("c", "float16")]
}
FILES = {"config.json": b"{}", "spiece.model": b"pieces", "model.safetensors": save(TENSORS)}
TOWER_BYTES = 300 * 200 * (4 + 4 + 2)


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        return self.send_headers()

    def do_GET(self):
        server = self.server
        if trouble := server.troubles and server.troubles.pop(0):
            return None if trouble == "hang up" else self.send_error(trouble)
        body = self.send_headers()[: min(server.per_request, server.budget - server.sent)]
        server.sent += len(body)
        self.wfile.write(body)

    def send_headers(self):
        whole = body = FILES[self.path.rpartition("/")[2]]
        status = self.server.status
        if status == 200 and self.server.has_ranges and self.headers["Range"]:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            status, body = 206, whole[int(first) : int(last or len(whole)) + 1]
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(whole).hexdigest())
        self.send_header("X-Repo-Commit", SPEC.revision)
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.status, server.has_ranges, server.troubles, server.waits = 200, True, [], []
    monkeypatch.setattr(time, "sleep", server.waits.append)
    server.sent, server.budget, server.per_request = 0, 10**9, 10**9
    server.host = f"127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.removeprefix(constants.ENDPOINT)
    monkeypatch.setattr(constants, "ENDPOINT", f"http://{server.host}")
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", constants.ENDPOINT + template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def assert_holds(path, prefix):
    expected = {name: value for name, value in TENSORS.items() if name.startswith(prefix)}
    np.testing.assert_equal(load_file(path), expected)


@pytest.mark.parametrize("prefix", ["vision_model.", "text_model."])
def test_only_the_tower_is_fetched_and_only_once(hub, prefix, tmp_path, caplog, capsys):
    path = download.tower_file(SPEC, prefix)
    assert_holds(path, prefix)
    assert TOWER_BYTES < hub.sent < TOWER_BYTES + 1000
    assert f"from {hub.host} to {tmp_path / 'hub'}" in caplog.text
    assert capsys.readouterr().out == ""
    hub.status = 403
    assert download.tower_file(SPEC, prefix) == path


@pytest.mark.parametrize("budget", [700, 200_000, 560_000])
def test_an_interrupted_download_carries_on(hub, budget):
    hub.budget = budget
    with pytest.raises(CaptionError, match="run the command again"):
        download.tower_file(SPEC, "vision_model.")
    hub.budget = 10**9
    assert_holds(download.tower_file(SPEC, "vision_model."), "vision_model.")
    assert hub.sent < TOWER_BYTES + 2**16 + 2000


def test_a_connection_that_keeps_breaking_still_finishes(hub):
    hub.per_request = 100_000
    assert_holds(download.tower_file(SPEC, "vision_model."), "vision_model.")


def test_a_busy_server_and_failed_reconnections_are_waited_out(hub):
    download.hub_file(SPEC, "config.json")
    hub.per_request, hub.troubles = 100_000, [429, None, None, None, "hang up", "hang up", 503]
    assert_holds(download.tower_file(SPEC, "vision_model."), "vision_model.")
    assert not hub.troubles
    assert sum(wait > 0 for wait in hub.waits) == 4


def test_a_whole_file_carries_on_and_a_failure_names_no_password(hub):
    url = f"http://me:secret@{hub.host}/model.safetensors"
    hub.per_request = 500_000
    assert fetching.download(url) == FILES["model.safetensors"]
    hub.has_ranges = False
    with pytest.raises(fetching.DownloadError, match="keeps breaking"):
        fetching.download(url)
    hub.status = 404
    with pytest.raises(fetching.DownloadError, match="^404 Not Found$"):
        fetching.download(url)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on the PATH")
def test_a_companys_certificate_is_trusted_once_it_is_named(hub, tmp_path, monkeypatch, request):
    key, certificate = tmp_path / "key.pem", tmp_path / "company.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=company"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    hub.socket = context.wrap_socket(hub.socket, server_side=True)
    for name in ("ENDPOINT", "HUGGINGFACE_CO_URL_TEMPLATE"):
        monkeypatch.setattr(constants, name, getattr(constants, name).replace("http", "https"))
    with pytest.raises(CaptionError, match="SSL_CERT_FILE"):
        download.tower_file(SPEC, "vision_model.")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    close_session()
    request.addfinalizer(close_session)
    assert_holds(download.tower_file(SPEC, "vision_model."), "vision_model.")


def test_pruning_spares_the_weights_also_those_of_an_earlier_release(hub, tmp_path):
    for _ in range(2):
        download.tower_file(SPEC, "vision_model.")
        (repository,) = scan_cache_dir(tmp_path / "hub").repos
        assert [len(revision.refs) for revision in repository.revisions] == [1]
        shutil.rmtree(repository.repo_path / "refs")


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_cut_file_in_the_cache_is_fetched_again(hub, has_ranges, caplog):
    hub.has_ranges = has_ranges
    os.truncate(download.tower_file(SPEC, "vision_model."), 1000)
    assert_holds(download.tower_file(SPEC, "vision_model."), "vision_model." * has_ranges)
    assert "is damaged" in caplog.text


def test_a_whole_cached_checkpoint_is_used_offline(hub, monkeypatch):
    folder = download.checkpoint_folder(SPEC)
    assert download.hub_file(SPEC, "spiece.model").read_bytes() == b"pieces"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download.tower_file(SPEC, "text_model.") == folder / "model.safetensors"
    assert download.hub_file(SPEC, "spiece.model") == folder / "spiece.model"


def test_a_mirror_without_ranges_gives_the_whole_checkpoint(hub):
    hub.has_ranges = False
    assert_holds(download.tower_file(SPEC, "vision_model."), "")


def test_offline_mode_is_named_and_asks_no_server(hub, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CaptionError, match=f"not in {tmp_path / 'hub'}.*HF_HUB_OFFLINE"):
        download.tower_file(SPEC, "vision_model.")
    assert hub.sent == 0
    assert "Downloading" not in caplog.text


def test_a_refusal_names_the_host_the_cause_and_the_cache(hub, tmp_path):
    hub.status = 403
    with pytest.raises(CaptionError, match=f"(?s)towers from {hub.host}: .*403.*{tmp_path}"):
        download.checkpoint_folder(SPEC)


def test_a_full_disk_is_not_blamed_on_the_connection(hub, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    download.hub_file(SPEC, "config.json")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CaptionError, match="Could not store.*No space.*HF_HUB_CACHE"):
        download.tower_file(SPEC, "vision_model.")


def test_keras_downloads_keep_off_standard_output_and_name_their_cache(monkeypatch, capsys):
    monkeypatch.setenv("KERAS_HOME", "elsewhere")
    with (
        pytest.raises(CaptionError, match=r"(?s)googleapis.com: no route.*elsewhere.models"),
        download.keras_download(ENCODERS["vgg19"]),
    ):
        print("Downloading data")
        raise Exception("URL fetch failure") from ConnectionError("no route")
    assert capsys.readouterr() == ("", "Downloading data\n")
