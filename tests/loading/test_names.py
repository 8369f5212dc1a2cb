import hashlib
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pooch
import pytest

import edgerun.loading
from edgerun.errors import DeviceNotFound, ModelError
from edgerun.loading.names import resolve
from edgerun.vendors.axelera import runtime as axelera_runtime
from edgerun.vendors.cpu import vendor as cpu
from edgerun.vendors.hailo import runtime as hailo_runtime
from edgerun.vendors.hailo import zoo as hailo
from edgerun.vendors.repository import Download
from tests.support.standins.axelera import Metis

WEIGHTS = b"weights" * 1000
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()
OFFICIAL = dict(cpu.REPOSITORY.downloads)
ZOO = "sdk/build/yolov5s-v7-coco"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """Empty search folders, no card, and no real address left to download from."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGERUN_MODEL_PATH", f"{tmp_path / 'one'}{os.pathsep}{tmp_path / 'twö'}")
    monkeypatch.setenv("AXELERA_FRAMEWORK", str(tmp_path / "sdk"))
    monkeypatch.setenv("EDGERUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for runtime in (axelera_runtime, hailo_runtime):
        monkeypatch.setattr(runtime, "_PCI_DEVICES", tmp_path / "pci")
        monkeypatch.setattr(runtime, "_DEVICE_NODES", tmp_path / "dev")
    monkeypatch.setitem(sys.modules, "hailo_platform", None)
    monkeypatch.setattr(hailo, "_RASPBERRY_PI", tmp_path / "pi")
    monkeypatch.setattr(hailo, "_HAILO_APPS", tmp_path / "apps")
    for name in OFFICIAL:
        monkeypatch.delitem(cpu.REPOSITORY.downloads, name)
    with Metis(cards=0).installed():
        yield


@pytest.fixture
def offer(monkeypatch):
    def offer(url, sha256=SHA256):
        download = Download(f"{url}/yolov5s.onnx", sha256, "AGPL-3.0")
        monkeypatch.setitem(cpu.REPOSITORY.downloads, "yolov5s", download)

    return offer


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.requests += 1
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("Content-Length", str(len(WEIGHTS)))
            self.end_headers()
            self.wfile.write(WEIGHTS[:100] if "cut" in self.path else WEIGHTS)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.requests, http.url = 0, f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def touch(*files):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def fit_metis():
    touch("dev/metis-0:1:0")


def test_an_existing_path_is_returned():
    touch("a/net.onnx")
    assert resolve("a/net.onnx") == resolve(Path("a/net.onnx")) == Path("a/net.onnx")


@pytest.mark.parametrize("source", ["yolov5s.onnx", "a/yolov5s", "~nobody/x", Path("yolov5s")])
def test_a_missing_path_is_not_taken_for_a_name(source):
    touch("one/yolov5s.onnx")
    with pytest.raises(ModelError, match="no model at"):
        resolve(source)


@pytest.mark.parametrize("source", ["", None, 5, b"yolov5s"])
def test_what_is_neither_path_nor_name(source):
    with pytest.raises(ModelError, match="path or a name"):
        resolve(source)


def test_unknown_device():
    with pytest.raises(DeviceNotFound, match="auto, cpu, axelera"):
        resolve("yolov5s", "gpu")


def test_shapes_is_built_in_even_beside_a_card():
    fit_metis()
    assert resolve("shapes") == Path(edgerun.loading.__file__).parent / "shapes"


def test_folders_are_searched_in_order(tmp_path):
    files = [tmp_path / f / "yolov5s.axm" for f in ("one", "twö", "sdk/build", "cache")]
    touch(*files)
    for file in files:
        assert resolve("YOLOv5s", "axelera") == file
        file.unlink()


@pytest.mark.parametrize(
    ("fitted", "device", "expected"),
    [
        (False, "auto", "one/yolov5s.onnx"),
        (False, "axelera", ZOO),
        (True, "auto", ZOO),
        (True, "cpu", "one/yolov5s.onnx"),
    ],
)
def test_the_device_decides_between_build_and_onnx(tmp_path, fitted, device, expected):
    touch("one/yolov5s.onnx", f"{ZOO}/yolov5s-v7-coco/1/model.json")
    if fitted:
        fit_metis()
    assert resolve("yolov5s", device) == tmp_path / expected


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("yolov8n", ["yolov8n-coco-onnx/m/4/model.json"]),
        ("yolov8n", ["yolov8n_axelera_model/yolov8n.axm"]),
        ("yolov8n-seg", ["yolov8nseg-coco.zip"]),
        ("yolov11n", ["yolo11n-coco-onnx.zip"]),
        ("yolov5s", ["yolov5s-v7-coco.zip"]),
        ("yolov5s", ["yolov5s-v7-coco/m/1/model.json", "yolov5s-v7-coco.zip"]),
        ("yolov5s", ["yolov5s/compiled_model/model.json", "yolov5s-v7-coco.zip"]),
        ("squeezenet1.1", ["squeezenet1.1-imagenet/m/1/model.json"]),
    ],
)
def test_layouts_of_a_build(tmp_path, name, files):
    touch(*(f"one/{file}" for file in files))
    assert resolve(name) == tmp_path / "one" / Path(files[0]).parts[0]


@pytest.mark.parametrize(
    "other",
    ["yolov5s6-coco", "yolov5s-seg-coco", "yolov5s-v7-helmets", "yolov5s-relu-coco", "yolov5s-v5"],
)
def test_a_similar_build_is_listed_but_not_taken(tmp_path, other):
    fit_metis()
    touch(f"sdk/build/{other}/m/1/model.json")
    with pytest.raises(ModelError, match=f"Known names: .*{other}"):
        resolve("yolov5s")
    assert resolve(other) == tmp_path / "sdk/build" / other


def test_two_builds_that_fit_are_both_named():
    touch("one/yolov8n-coco.axm", "one/yolov8n-coco-onnx.axm")
    with pytest.raises(ModelError, match=r"yolov8n-coco-onnx\.axm, yolov8n-coco\.axm"):
        resolve("yolov8n", "axelera")


def test_a_fitted_card_never_falls_back_to_the_cpu(server, offer):
    fit_metis()
    offer(server.url)
    touch("one/yolov5s.onnx", f"{ZOO}/m/quantized/manifest.json")
    with pytest.raises(ModelError, match=r'deploy\.py.*device="cpu"'):
        resolve("yolov5s")
    assert server.requests == 0


def test_an_unknown_name_lists_the_known_ones(server, offer):
    offer(server.url)
    touch("twö/mine.onnx")
    with pytest.raises(ModelError, match=r"shapes \(built in\); mine, yolov5s \(cpu\)"):
        resolve("yolo5s")


def test_download_happens_once_and_tells_the_licence(tmp_path, server, offer, caplog, monkeypatch):
    offer(server.url)
    printed = []
    monkeypatch.setattr(pooch.get_logger().handlers[0], "emit", printed.append)
    assert resolve("yolov5s") == resolve("yolov5s") == tmp_path / "cache/yolov5s.onnx"
    assert (tmp_path / "cache/yolov5s.onnx").read_bytes() == WEIGHTS
    assert server.requests == 1
    assert [(r.name, "AGPL-3.0" in r.message) for r in caplog.records] == [("edgerun", True)]
    assert printed == pooch.get_logger().filters == []


@pytest.mark.parametrize(
    ("route", "sha256", "cause"),
    [("good", "0" * 64, "SHA256"), ("cut", SHA256, "Incomplete|SHA256"), ("absent", SHA256, "404")],
)
def test_a_failed_download_leaves_no_file(tmp_path, server, offer, route, sha256, cause):
    offer(f"{server.url}/{route}", sha256)
    with pytest.raises(ModelError, match=cause):
        resolve("yolov5s")
    assert list((tmp_path / "cache").iterdir()) == []


def test_offline_error_says_where_it_looked_and_where_to_put_the_file(tmp_path, offer):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        offer(f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(ModelError, match="refused") as caught:
            resolve("yolov5s")
    for place in ("one", "twö", "cache/yolov5s.onnx"):
        assert str(tmp_path / place) in str(caught.value)


def test_a_cache_that_cannot_be_made(server, offer):
    offer(server.url)
    touch("cache")
    with pytest.raises(ModelError, match="EDGERUN_MODEL_PATH"):
        resolve("yolov5s")


def test_the_pinned_hash_is_the_official_file_s(data):
    official = (data / "models/yolov5n-v7.0-fp16.onnx").read_bytes()
    assert OFFICIAL["yolov5n"].sha256 == hashlib.sha256(official).hexdigest()
