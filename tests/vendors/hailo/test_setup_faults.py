"""A machine that is set up wrongly: `Model` and `doctor` both name the cause and the cure."""

import mmap
from contextlib import suppress

import numpy as np
import pytest

from edgerun import DeviceError, DeviceNotFound, Model, ModelError
from edgerun.vendors import machine
from edgerun.vendors.diagnoses import Probe
from edgerun.vendors.hailo.diagnoses import HailoDiagnoses
from tests.support.hefs import Layer, write_hef
from tests.support.standins.hailo import Hailo

FORCED = "sys/module/hailo_pci/parameters/force_desc_page_size"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(mmap, "PAGESIZE", 4096)
    write(tmp_path, {"dev/hailo0": "", "sys/module/hailo_pci/version": "4.23.0\n", FORCED: "0\n"})
    return tmp_path


@pytest.fixture
def hef(tmp_path):
    return write_model(tmp_path / "net.hef")


def write_model(path, **keywords):
    keywords = {"compiler": "3.28.0", "header_version": 1} | keywords
    write_hef(path, [Layer("in", (8, 8, 3))], [Layer("out", (3, 5, 7))], **keywords)
    return path


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def doctor():
    """Its warnings and problems, with no model named."""
    probe, diagnoses = Probe(lambda _: None), HailoDiagnoses()
    probe.facts.outcome = "error"
    with suppress(Exception):
        diagnoses.probe_device(probe)
        probe.facts.outcome = "done"
    findings = [*diagnoses.check_device(probe.facts), *diagnoses.check_numpy("2.2.4", probe.facts)]
    faults = [each for each in findings if each.status in ("warning", "problem")]
    return "\n".join(f"{each.status}: {each.cause} {each.fix}" for each in faults)


@pytest.mark.parametrize(
    ("knobs", "files", "words"),
    [
        (
            {"large_descriptors": True},
            {},
            ["16 kB pages", "options hailo_pci force_desc_page_size=4096", "/etc/modprobe.d/"],
        ),
        (
            {"driver_mismatch": True},
            {"sys/module/hailo_pci/version": "4.20.0\n"},
            ["driver is 4.20.0", "4.23.0", "Install one release", "container"],
        ),
        ({"unreadable": True}, {}, ["node cannot be opened", "ls -l /dev/hailo", "udev"]),
        ({"firmware": "4.20.0"}, {}, ["firmware is 4.20.0 and the library 4.23.0", "hailo8_fw"]),
    ],
    ids=["page size", "driver", "permissions", "firmware"],
)
def test_a_fault_is_named_with_its_cure(root, hef, monkeypatch, knobs, files, words):
    write(root, files)
    if "large_descriptors" in knobs:
        monkeypatch.setattr(mmap, "PAGESIZE", 16384)
    with Hailo(**knobs).installed():
        report = doctor()
        with pytest.raises(DeviceError) as caught:
            Model(hef)
    assert "problem" in report
    for text in report, str(caught.value):
        assert [word for word in words if word not in text] == [], text


def test_4_18_gets_a_warning(root, hef, caplog):
    write(root, {"sys/module/hailo_pci/version": "4.18.0"})
    with Hailo(version="4.18.0").installed(), Model(hef):
        for text in doctor(), caplog.text:
            assert "idle for 60 seconds. Upgrade to HailoRT 4.19" in text


def test_a_stock_trixie_with_its_page_size_forced_is_healthy(root, hef, monkeypatch):
    write(root, {FORCED: "4096\n"})
    monkeypatch.setattr(mmap, "PAGESIZE", 16384)
    with Hailo(firmware="4.23.1").installed():
        assert doctor() == ""
    with Hailo(failures={"configure": 8}).installed(), pytest.raises(DeviceError) as caught:
        Model(hef)
    assert "page" not in str(caught.value)


def test_an_address_may_leave_out_any_domain(hef):
    with Hailo(domain=1).installed(), Model(hef, device="hailo:01:00.0") as model:
        assert model.device == "hailo:0001:01:00.0"


def test_an_address_that_fits_two_domains_is_refused(hef, monkeypatch):
    monkeypatch.setattr(Hailo, "ids", ["0000:01:00.0", "0001:01:00.0"])
    with Hailo().installed(), pytest.raises(DeviceNotFound, match="several"):
        Model(hef, device="hailo:01:00.0")


def test_a_10h_needs_no_service(tmp_path):
    path = write_model(tmp_path / "m.hef", chip="hailo10h", compiler="5.2.0", header_version=3)
    options = {"multi_process_service": True}
    with Hailo(version="5.2.0").installed(), Model(path, device_options=options) as model:
        assert model.device == "hailo:0000:01:00.0"


def test_an_old_file_runs_until_4_20(data):
    path = data / "hef/mnist_outdated_h8.hef"
    with Hailo(version="4.20.0").installed(), Model(path) as model:
        (output,) = model.run(np.zeros(model.info.source_inputs[0].shape, np.float32))
    assert output.size == 10
    with Hailo().installed() as hailo, pytest.raises(ModelError, match=r"3\.22\.1, is too old"):
        Model(path)
    assert not hailo.loaded


def test_the_33rd_file_names_the_limit(hef):
    others = [write_model(hef.with_name(f"{n}.hef")) for n in range(32)]
    with Hailo().installed():
        with Model(hef):
            for path in [*others[:31], others[0]]:
                Model(path).close()
            with pytest.raises(DeviceError, match=r"32 different files.*Close every model"):
                Model(others[31])
        Model(others[31]).close()
