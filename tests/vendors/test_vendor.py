"""A vendor that edgerun does not know gets all that a built-in one does."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from edgerun import DeviceError, DeviceNotFound, Model, ModelError, vendors
from edgerun.cli import main
from edgerun.loading.files import read_spec
from edgerun.loading.names import SHAPES
from edgerun.tools.doctor.child import all_diagnoses, run_probe
from tests.support import acme, networks

RELEASED = Path(__file__).parents[1] / "release/files"


@pytest.fixture
def vendor():
    vendors.register(vendor := acme.Acme())
    yield vendor
    vendors.unregister(vendor)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGERUN_MODEL_PATH", str(tmp_path))
    monkeypatch.setenv("EDGERUN_CACHE", str(tmp_path / "cache"))
    return acme.write(tmp_path / "colours.acme")


def picture(colour):
    rgb = [200 if name == colour else 25 for name in acme.COLOURS]
    return np.full((48, 64, 3), rgb[::-1], np.uint8)


@pytest.mark.parametrize("by_name", [False, True])
def test_predict_and_stream(vendor, path, by_name):
    colours = ["blue", "red", "green", "green", "red"]
    with Model("colours" if by_name else path) as model:
        assert (model.device, model.info.format) == ("acme:0", "acme")
        result = model.predict(picture("red"))
        assert (result.labels[0], result.scores[0]) == ("red", pytest.approx(0.8, abs=0.01))
        assert [result.labels[0] for result in model.stream(map(picture, colours))] == colours
    assert [backend.is_closed for backend in vendor.opened] == [True]


def test_its_device_id_and_option(vendor, path):
    with Model("colours", device="acme:3", device_options={"shift": 1}) as model:
        assert (model.device, model.predict(picture("red")).labels[0]) == ("acme:3", "green")


@pytest.mark.parametrize("emulate", [None, "float.onnx"])
@pytest.mark.parametrize("options", [{"shift": 3}, {"cores": 1}])
def test_one_schema_for_device_and_emulator(vendor, path, emulate, options):
    with pytest.raises(DeviceError, match=r"takes (threads, )?shift\."):
        Model(path, emulate=emulate, device_options=options)
    assert not vendor.opened


def test_it_is_emulated_with_no_code_of_its_own(vendor, path, tmp_path):
    network = networks.classifier(3, size=(acme.SIDE, acme.SIDE), softmax=True)
    network = networks.save(network, tmp_path / "float.onnx")
    options = {"shift": 1, "threads": 1}
    with (
        Model(path, emulate=network, device_options=options) as ours,
        Model(network, config={"mean": 0, "std": 1}) as theirs,
    ):
        found, expected = (model.predict(picture("red")) for model in (ours, theirs))
        assert ours.device == "emulator"
    np.testing.assert_allclose(found.scores, expected.scores, atol=1 / 255)


@pytest.mark.parametrize("by_name", [False, True])
def test_inspect(vendor, path, by_name):
    source = "colours" if by_name else str(path)
    assert re.search(
        "needed firmware +anvil-7", CliRunner().invoke(main, ["inspect", source]).output
    )
    found = json.loads(CliRunner().invoke(main, ["inspect", source, "--json"]).output)
    assert (found["task"], found["labels"]) == ("classify", list(acme.COLOURS))
    assert (found["acme"], found["hef"]) == ({"needed_firmware": "anvil-7"}, None)
    assert not vendor.opened


def test_doctor(vendor, path):
    [finding] = all_diagnoses()["acme"].check_device(run_probe("acme", timeout=60))
    assert finding.cause == "Anvil 7.1."
    facts = run_probe("model", str(path), timeout=60)
    assert (facts.outcome, facts.format) == ("done", "acme")


def test_messages_list_it(vendor, path):
    with pytest.raises(DeviceNotFound, match="auto, cpu, acme, axelera, hailo"):
        Model(path, device="gpu")
    with pytest.raises(ModelError, match="runs on device 'acme', not 'cpu'"):
        Model(path, device="cpu")
    with pytest.raises(ModelError, match=r"(?s)Put a \.acme file named other.*colours \(acme\)"):
        Model("other", device="acme")


def test_it_is_asked_first_until_unregistered(path, tmp_path):
    greedy = acme.Acme()
    greedy.suffixes = (".acme", ".hef")
    vendors.register(greedy)
    try:
        assert read_spec(acme.write(tmp_path / "a.hef")).format == "acme"
    finally:
        vendors.unregister(greedy)
    with pytest.raises(ModelError, match="not a kind of file"):
        read_spec(path)


def test_a_class_is_not_a_vendor():
    with pytest.raises(TypeError, match="an instance"):
        vendors.register(acme.Acme)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("v5.hef", "hailo"), ("detect.onnx", "cpu"), ("packed", "cpu"), ("split_float", "cpu")],
)
def test_vendor_of(name, expected):
    assert vendors.vendor_of(read_spec(RELEASED / name)).name == expected


@pytest.mark.parametrize("folder", [SHAPES, RELEASED / "split_calibrated"])
def test_an_uncompiled_folder_takes_any_vendors_options(vendor, folder):
    options = {"threads": 1, "cores": 2, "batch_size": 8, "shift": 1}
    Model(folder, emulate=True, device_options=options).close()
    for wrong in ({"batch_size": 0}, {"core": 2}):
        with pytest.raises(DeviceError, match=next(iter(wrong))):
            Model(folder, emulate=True, device_options=wrong)
