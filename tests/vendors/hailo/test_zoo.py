import json
import shutil
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from edgerun.errors import DeviceBusy, DeviceError, DeviceNotFound, ModelError
from edgerun.loading.names import resolve
from edgerun.vendors.axelera import runtime as axelera_runtime
from edgerun.vendors.cpu import vendor as cpu
from edgerun.vendors.hailo import runtime as hailo_runtime
from edgerun.vendors.hailo import zoo as hailo
from tests.support.hefs import Layer, write_hef
from tests.support.standins.hailo import Hailo


@pytest.fixture(autouse=True)
def zoo(tmp_path, monkeypatch):
    """Empty search folders, no card, and a zoo on this machine in place of the real one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.asked.append(self.path)
            self.send_response(http.status)
            self.end_headers()
            self.wfile.write(http.body)

        def log_message(self, *_):
            pass

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGERUN_MODEL_PATH", str(tmp_path / "own"))
    monkeypatch.setenv("EDGERUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("AXELERA_FRAMEWORK", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for runtime in (axelera_runtime, hailo_runtime):
        monkeypatch.setattr(runtime, "_PCI_DEVICES", tmp_path / "pci")
        monkeypatch.setattr(runtime, "_DEVICE_NODES", tmp_path / "dev")
    monkeypatch.setitem(sys.modules, "axelera.runtime", None)
    monkeypatch.setattr(hailo, "_RASPBERRY_PI", tmp_path / "pi")
    monkeypatch.setattr(hailo, "_HAILO_APPS", tmp_path / "apps")
    for name in list(cpu.REPOSITORY.downloads):
        monkeypatch.delitem(cpu.REPOSITORY.downloads, name)
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.asked, http.status, http.body = [], 200, hef("served.hef").read_bytes()
        monkeypatch.setattr(hailo, "_ZOO", f"http://127.0.0.1:{http.server_port}")
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture
def fit():
    with ExitStack() as stack:

        def fit(chip="hailo8", version="4.23.0"):
            stack.close()
            stack.enter_context(Hailo(chip=chip, version=version).installed())

        yield fit


def hef(path, chip="hailo8", compiler="3.28.0", header_version=1, **more):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    layers = [Layer("in", (8, 8, 3))], [Layer("out", (4,))]
    write_hef(path, *layers, chip=chip, compiler=compiler, header_version=header_version, **more)
    return path


def cached():
    return [path.as_posix() for path in Path("cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("chip", "name", "files"),
    [
        ("hailo8", "yolov8s", {"pi/yolov8s_h8": "hailo8", "pi/yolov8s_h8l": "hailo8l"}),
        ("hailo8l", "yolov8s", {"pi/yolov8s_h8l": "hailo8l", "pi/yolov8s_h8": "hailo8"}),
        ("hailo8", "yolov8s", {"pi/yolov8s_h8l": "hailo8l", "pi/yolov8s_pose_h8": "hailo8"}),
        ("hailo8", "yolov8s", {"apps/hailo8/yolov8s": "hailo8", "pi/yolov8s_h8l": "hailo8l"}),
        ("hailo8", "yolov8s", {"own/yolov8s": "hailo8l", "pi/yolov8s_h8": "hailo8"}),
        ("hailo8l", "yolov8s", {"pi/yolov8s": "hailo8l", "pi/yolov8s_h8l": "hailo8"}),
        ("hailo8l", "YOLOv8s-pose", {"pi/yolov8s_pose_h8l_pi": "hailo8l"}),
        ("hailo8l", "yolov5n-seg", {"pi/yolov5n_seg_h8l_mz": "hailo8l"}),
        ("hailo8l", "scrfd_2.5g", {"pi/scrfd_2.5g_h8l": "hailo8l"}),
        ("hailo8", "yolo11n", {"apps/hailo8/yolov11n": "hailo8"}),
        ("hailo10h", "yolov8m", {"pi/yolov8m_h10": "hailo10h", "pi/yolov8m_h8": "hailo8"}),
    ],
)
@pytest.mark.parametrize("device", ["auto", "hailo", "hailo:0"])
def test_the_first_file_is_the_one_for_the_chip(fit, zoo, device, chip, name, files):
    fit(chip, "5.2.0" if chip == "hailo10h" else "4.23.0")
    expected, *_ = [hef(f"{stem}.hef", made_for) for stem, made_for in files.items()]
    assert (resolve(name, device), zoo.asked) == (expected, [])


@pytest.mark.parametrize(
    ("chip", "version", "name", "address"),
    [
        ("hailo8", "4.18.0", "yolov5s", "v2.12.0/hailo8/yolov5s.hef"),
        ("hailo8l", "4.20.1", "yolo11n", "v2.14.0/hailo8l/yolov11n.hef"),
        ("hailo8", "4.23.0", "yolov8n-seg", "v2.18.0/hailo8/yolov8n_seg.hef"),
        ("hailo10h", "5.1.1", "yolov8n", "v5.1.0/hailo10h/yolov8n.hef"),
        ("hailo10h", "5.3.0", "yolov8n", "v5.2.0/hailo10h/yolov8n.hef"),
    ],
)
def test_one_download_at_the_runtime_s_release(fit, zoo, caplog, chip, version, name, address):
    fit(chip, version)
    hef("pi/yolov5s_personface_h8l.hef", "hailo8l")
    zoo.body = hef("served.hef", chip).read_bytes()
    assert resolve(name).read_bytes() == resolve(name).read_bytes() == zoo.body
    release, _, file = address.split("/")
    assert (zoo.asked, cached()) == ([f"/{address}"], [f"cache/hailo/{chip}/{release}/{file}"])
    assert caplog.text.count("AGPL-3.0") == 1


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("scrfd_2.5g", "scrfd_2.5g"),
        ("SCRFD-2_5G", "scrfd_2.5g"),
        ("damoyolo_tinynasl20_t", "damoyolo_tinynasL20_T"),
        ("yolo26n", "yolo26n"),
        ("a_later_network", "a_later_network"),
    ],
)
def test_a_name_is_asked_for_as_the_zoo_spells_it(fit, zoo, name, spelling):
    fit()
    assert resolve(name) == resolve(name)
    assert zoo.asked == [f"/v2.18.0/hailo8/{spelling}.hef"]


def test_every_published_name_has_its_address(fit, data):
    fit()
    repository = hailo.REPOSITORY.attach(None)
    networks = json.loads((data / "zoo/networks.json").read_text())
    for name in (name for name, facts in networks.items() if facts["published_for_hailo8"]):
        assert repository.download_of(name.lower()).url.endswith(f"/hailo8/{name}.hef")


def test_the_cache_survives_an_upgrade_but_not_a_downgrade(fit, zoo):
    releases = []
    for version in ("4.21.0", "4.23.0", "4.20.0"):
        fit(version=version)
        releases.append(resolve("yolov5s").parent.name)
    assert (releases, len(zoo.asked)) == (["v2.15.0", "v2.15.0", "v2.14.0"], 2)


@pytest.mark.parametrize(
    ("status", "spoil", "cause"),
    [
        (403, bytes, "zoo has no such model"),
        (404, bytes, "zoo has no such model"),
        (503, bytes, "download failed: 503"),
        (200, lambda body: body[:-3], "download failed"),
        (200, lambda body: body[:-1] + b"?", "download failed.*checksum"),
        (200, lambda body: b"<html>Sign in</html>", "download failed"),
    ],
)
def test_a_bad_download_gets_no_name(fit, zoo, status, spoil, cause):
    fit()
    zoo.status, zoo.body = status, spoil(zoo.body)
    with pytest.raises(ModelError, match=cause):
        resolve("yolov5s")
    assert cached() == []


@pytest.mark.parametrize(
    ("chip", "compiler", "reason"), [("hailo8", "3.28.0", "hailo8l"), ("hailo8l", "3.33.0", "4.23")]
)
def test_a_file_that_cannot_run_is_passed_over_aloud(fit, zoo, caplog, chip, compiler, reason):
    fit("hailo8l", "4.20.0")
    hef("own/mine.hef", chip, compiler)
    zoo.status = 403
    with pytest.raises(ModelError, match=f"Passed over .*mine.hef.*{reason}"):
        resolve("mine")
    assert "mine.hef" in caplog.text


def test_a_damaged_file_is_not_replaced_unawares(fit, zoo):
    fit()
    hef("own/yolov5s.hef").write_bytes(zoo.body[:-3])
    with pytest.raises(ModelError, match=r"yolov5s\.hef"):
        resolve("yolov5s")
    assert zoo.asked == []


def test_several_network_groups_do_not_hide_the_chip(fit):
    fit()
    file = hef("own/pair.hef", groups=("a", "b"))
    assert resolve("pair") == file


@pytest.mark.parametrize("fault", [DeviceBusy, DeviceError, DeviceNotFound])
def test_a_fitted_hailo_that_fails_is_never_the_cpu(monkeypatch, fault):
    def attached_chip(device_id):
        raise fault("no answer")

    monkeypatch.setattr(hailo_runtime, "attached_chip", attached_chip)
    for file in map(Path, ("dev/hailo0", "own/yolov5s.onnx")):
        file.parent.mkdir()
        file.touch()
    with pytest.raises(fault, match="no answer"):
        resolve("yolov5s")


def test_compiled_takes_either_vendor_s_file_with_no_device(zoo):
    file = hef("pi/yolov5s_h8.hef")
    hef("pi/yolov5s_h8l.hef", "hailo8l")
    Path("own").mkdir()
    Path("own/yolov5s.onnx").touch()
    assert resolve("yolov5s", compiled=True) == file
    Path("own/yolov5s.axm").touch()
    assert resolve("yolov5s", compiled=True).suffix == ".axm"
    assert resolve("yolov5s", "hailo", compiled=True) == file
    with pytest.raises(ModelError, match="axelera or hailo"):
        resolve("yolov8n", compiled=True)
    assert zoo.asked == []


def test_downloads_can_be_ruled_out(fit, zoo):
    fit()
    with pytest.raises(ModelError, match="has not been downloaded"):
        resolve("yolov5s", download=False)
    assert zoo.asked == []


def test_a_real_file_is_verified_and_then_known_by_its_architecture(fit, zoo, data):
    fit()
    zoo.body = (data / "hef/yolov5n_seg_h8.hef").read_bytes()
    shutil.copytree(resolve("yolov5n-seg").parent, "own")
    fit("hailo8l")
    with pytest.raises(ModelError, match="compiled for a hailo8, but"):
        resolve("yolov5n-seg", download=False)
