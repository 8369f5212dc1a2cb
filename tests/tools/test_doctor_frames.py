"""`doctor MODEL` runs a frame, and it and `Model` name the faults of a Metis's set-up."""

import tempfile
from pathlib import Path

import pytest

from edgerun import DeviceError, Model
from edgerun.tools.doctor import examine
from edgerun.tools.doctor.child import run_probe
from edgerun.vendors.axelera import faults as metis_faults
from edgerun.vendors.diagnoses import Facts
from tests.support.builds import UNIT, write_build
from tests.support.hefs import Layer, write_hef
from tests.support.standins.axelera import Metis
from tests.tools import test_doctor
from tests.tools.test_doctor import AXELERA, METIS, STAND_IN, assert_says, faults, install, write

root = test_doctor.root


@pytest.fixture
def build():
    write_build(Path("build"), (32, 32), [(1, 8, 4, 4)], UNIT)
    return "build"


def test_a_board_that_loads_a_model_but_fails_its_frame(build):
    install("axelera", STAND_IN.format(vendor="axelera", machine="Metis(fail=1)"))
    report = examine(build, timeout=60)
    assert not report.ok
    assert_says(faults(report.findings), "problem model", "failed to run a frame")


def test_a_hef_runs_a_frame():
    install("hailo_platform", STAND_IN.format(vendor="hailo", machine="Hailo()"))
    write_hef("net.hef", [Layer("in", (8, 8, 3))], [Layer("out", (4,))])
    facts = run_probe("model", "net.hef", timeout=60)
    assert (facts.step, facts.outcome) == ("tail", "done"), facts.error
    assert facts.device.startswith("hailo")


def test_no_folder_need_be_writable(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    facts = run_probe("model", "shapes", timeout=60)
    assert (facts.outcome, facts.device) == ("done", "emulator"), facts.error


@pytest.mark.parametrize(
    ("files", "variables", "runtime", "words"),
    [
        (METIS, {"PATH": "bin/pci"}, None, ["`lsmod`", "apt install kmod"]),
        (METIS, {"PATH": "bin/mod"}, None, ["`lspci`", "apt install pciutils"]),
        ({"dev/metis-0-1-0": ""}, {}, None, ["with colons", "ln -s"]),
        (METIS, {"AXELERA_DEVICE_DIR": ""}, None, ["AXELERA_DEVICE_DIR is not set", "omega"]),
        (METIS, {"AXELERA_DEVICE_DIR": "gone"}, None, ["gone, which is no folder", "omega"]),
        ({**METIS, "sys/class/metis/version": "1.4.3"}, {}, "1.6.0", ["needs 1.4.4", "--install"]),
        ({**METIS, "sys/class/metis/version": "1.4.4"}, {}, "1.7.1", ["needs 1.5.5", "--install"]),
        ({"sys/bus/pci/devices/1/vendor": "0x1f9d"}, {}, None, ["not loaded", "--install"]),
    ],
)
def test_set_up_faults(root, build, monkeypatch, files, variables, runtime, words):
    write(root, files)
    for tool in ("bin/pci/lspci", "bin/mod/lsmod"):
        write(Path(), {tool: ""})
        Path(tool).chmod(0o755)
    for name, value in {"PATH": "bin/pci:bin/mod", "AXELERA_DEVICE_DIR": ".", **variables}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(metis_faults, "runtime_version", lambda: runtime)
    assert_says(faults(AXELERA.check_device(Facts("open", version=runtime))), *words)
    with Metis(cards=0).installed(), pytest.raises(DeviceError) as caught:
        Model(build)
    _, fault = str(caught.value).splitlines()
    assert_says(fault, *words)
