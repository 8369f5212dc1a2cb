"""Downloads, from a server on this machine."""

import hashlib
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from edgerun.errors import ModelError
from edgerun.loading.names import resolve
from edgerun.vendors import downloads
from edgerun.vendors.cpu import vendor as cpu
from edgerun.vendors.hailo import zoo as hailo
from edgerun.vendors.repository import Download
from tests.support.hefs import Layer, write_hef
from tests.support.standins.hailo import Hailo

WEIGHTS = bytes(range(256)) * 8


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Gives each of its `answers` once, and then the file."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.requests += 1
            answer = http.answers.pop(0) if http.answers else 200
            if answer == "hang up":
                return
            self.send_response(200 if answer == "cut" else answer)
            self.send_header("Content-Length", str(len(WEIGHTS)))
            self.end_headers()
            self.wfile.write(WEIGHTS[:100] if answer == "cut" else WEIGHTS)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("EDGERUN_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "_PAUSES", (0, 0))
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.requests, http.answers = 0, []
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def fetch(server):
    download = Download(
        url=f"http://127.0.0.1:{server.server_port}/net.onnx",
        sha256=hashlib.sha256(WEIGHTS).hexdigest(),
        subfolder="cpu",
        licence="MIT",
    )
    return downloads.fetch(download, "Not found.")


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_a_download_gets_the_mode_of_any_new_file(server, umask, mode):
    before = os.umask(umask)
    try:
        assert fetch(server).stat().st_mode & 0o777 == mode
    finally:
        os.umask(before)


@pytest.mark.parametrize("answers", [[503], [429, 502], ["cut"], ["hang up"]])
def test_a_passing_fault_is_tried_again(server, answers):
    server.answers = list(answers)
    assert fetch(server).read_bytes() == WEIGHTS
    assert server.requests == len(answers) + 1


@pytest.mark.parametrize(("status", "requests"), [(503, 3), (404, 1)])
def test_a_lasting_fault_leaves_no_file(server, tmp_path, status, requests):
    server.answers = [status] * 9
    with pytest.raises(ModelError, match=str(status)):
        fetch(server)
    assert server.requests == requests
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("value", ["", "0"])
def test_offline_may_be_switched_off(server, monkeypatch, value):
    monkeypatch.setenv("EDGERUN_OFFLINE", value)
    assert fetch(server).read_bytes() == WEIGHTS


@pytest.mark.parametrize(("device", "suffix"), [("cpu", "onnx"), ("hailo", "hef")])
def test_offline_a_name_is_refused_until_its_file_is_put_in_place(
    server, monkeypatch, device, suffix
):
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(hailo, "_ZOO", address)
    monkeypatch.setitem(cpu.REPOSITORY.downloads, "net", Download(f"{address}/net.onnx", None, ""))
    monkeypatch.setenv("EDGERUN_OFFLINE", "1")
    with Hailo().installed():
        with pytest.raises(ModelError, match="EDGERUN_OFFLINE is set") as refusal:
            resolve("net", device)
        advice = re.search(rf"Fetch {address}\S*/net.{suffix} .* as (\S+),", str(refusal.value))
        (place := Path(advice[1])).parent.mkdir(parents=True, exist_ok=True)
        write_hef(place, [Layer("in", (8, 8, 3))], [Layer("out", (4,))])  # no ONNX file is read
        assert resolve("net", device) == place
    assert server.requests == 0
