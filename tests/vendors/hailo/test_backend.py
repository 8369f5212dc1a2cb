"""The Hailo backend against the stand-in, and the stand-in against the real binding's record."""

import inspect
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgerun import DeviceBusy, DeviceError, DeviceNotFound, DeviceTimeout, InputError, ModelError
from edgerun.core.buffers import BufferPool
from edgerun.vendors.hailo import runtime as hailo_runtime
from edgerun.vendors.hailo.backend import HailoBackend
from edgerun.vendors.hailo.hef import read_hef
from edgerun.vendors.hailo.spec import HefSpec
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.standins import hailo as standin
from tests.support.standins.hailo import Hailo
from tests.support.standins.leaks import assert_no_leak

INPUTS = [Layer("net/in", (8, 8, 3))]
OUTPUTS = [Layer("net/a", (8, 8, 3), scale=0.5), Layer("net/b", (3,), "uint16", zero_point=7)]


def echo(inputs):
    return [inputs[0] + 1, inputs[0][0, 0].astype(np.uint16) * 256]


def frame(value=0):
    return [np.full((1, 8, 8, 3), value, np.uint8)]


def write(folder, inputs=INPUTS, outputs=OUTPUTS, **keywords):
    keywords = {"compiler": "3.28.0", "header_version": 1} | keywords
    write_hef(folder / "net.hef", inputs, outputs, **keywords)
    return folder / "net.hef"


def write_nms(folder, **keywords):
    heads = [Layer(f"net/conv{g}", (g, g, 21), scale=1 / 255) for g in (8, 4, 2)]
    return write(folder, [Layer("net/in", (64, 64, 3))], heads, nms=Nms("yolov5", 2, **keywords))


def start(spec, device_id=None, timeout=5, **options):
    return closing(HailoBackend(spec, device_id, options, timeout, (0.3, 0.55)))


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def spec(tmp_path):
    return read_hef(write(tmp_path))


@pytest.fixture(params=["4.18.0", "4.23.0", "5.2.0"])
def machine(request, tmp_path):
    """A stand-in of each version, and a model that it can run."""
    newer = {"chip": "hailo10h", "compiler": "5.2.0", "header_version": 3}
    path = write(tmp_path, **(newer if request.param > "5" else {}))
    with Hailo(echo, request.param).installed() as hailo:
        yield hailo, read_hef(path)
        assert not hailo.vdevices


def test_outputs_keep_their_native_types_and_closing_is_in_order(machine):
    hailo, spec = machine
    with start(spec, batch_size=2, priority=20) as backend:
        a, b = backend.run(frame(3))
    assert (a.dtype, a.shape, a.max()) == (np.uint8, (1, 8, 8, 3), 4)
    assert (b.dtype, b.tolist()) == (np.uint16, [[768] * 3])
    assert (backend.device, hailo.batch_size, hailo.priority) == ("hailo:0000:01:00.0", 2, 20)
    assert hailo.events == ["open", "configure", "exit", "release"]


def test_threads_fill_the_queue_and_never_overfill_it(machine):
    hailo, spec = machine
    hailo.hang = 1
    with start(spec) as backend, ThreadPoolExecutor(9) as pool:
        results = pool.map(lambda value: backend.run(frame(value)), range(100))
        wait_until(lambda: hailo.most_queued == hailo.queue_size)
        hailo.resume.set()
        assert [outputs[0].max() for outputs in results] == list(range(1, 101))


@pytest.mark.parametrize(("batch", "queued", "capacity"), [(None, 4, 4), (8, 16, 8)])
def test_a_long_queue_is_filled_only_as_far_as_helps(spec, batch, queued, capacity):
    hailo = Hailo(echo, hang=1, queue_size=27)
    with hailo.installed(), start(spec, batch_size=batch) as b, ThreadPoolExecutor(27) as pool:
        results = pool.map(lambda value: b.run(frame(value)), range(80))
        wait_until(lambda: hailo.most_queued >= queued)
        assert (hailo.most_queued, b.capacity) == (queued, capacity)
        hailo.resume.set()
        assert [outputs[0].max() for outputs in results] == list(range(1, 81))
        assert hailo.most_queued <= queued + 1  # a frame counts until its callback has returned


@pytest.mark.parametrize(
    ("extensions", "options", "largest", "expected"),
    [
        ([4, 26], {}, 63, 8),
        ([4, 26], {}, 4, None),
        ([4, 26], {"batch_size": 1}, 63, 1),
        ([26], {}, 63, None),
    ],
)
def test_several_contexts_run_in_batches_of_8_if_they_can(
    tmp_path, extensions, options, largest, expected
):
    spec = read_hef(write(tmp_path, chip="hailo8l", extensions=extensions))
    hailo = Hailo(echo, chip="hailo8l", largest_batch=largest)
    with hailo.installed(), start(spec, **options) as backend:
        assert backend.run(frame(1))[0].max() == 2
        assert (hailo.batch_size, backend.parallel) == (expected, expected or 1)


def test_a_failed_frame_raises_and_the_next_is_its_own(machine):
    hailo, spec = machine
    with start(spec) as backend:
        backend.run(frame(1))
        hailo.fail = 1
        with pytest.raises(DeviceError, match="could not run a frame"):
            backend.run(frame(2))
        assert backend.run(frame(3))[0].max() == 4


def test_a_timed_out_frame_keeps_its_buffers_until_it_ends(machine):
    hailo, spec = machine
    pool, gate = BufferPool([((1, 8, 8, 3), np.dtype(np.uint8))]), threading.Event()
    hailo.compute = lambda inputs: gate.wait(10) and echo(inputs)
    with start(spec, timeout=0.2) as backend:
        loan = pool.borrow()
        lent = loan[0]
        with pytest.raises(DeviceTimeout, match=r"0\.2 s"):
            backend.run(loan)
        del loan
        assert pool.borrow()[0] is not lent
        gate.set()
        assert backend.run(frame(5))[0].max() == 6
        wait_until(lambda: any(loan[0] is lent for loan in [pool.borrow(), pool.borrow()]))


def test_a_failed_submission_is_cured_by_loading_again(machine):
    hailo, spec = machine
    with start(spec) as backend:
        hailo.failures["run_async"] = 36
        with pytest.raises(DeviceError, match="could not take a frame"):
            backend.run(frame())
        hailo.failures.clear()
        assert backend.run(frame())[0].max() == 1
    assert hailo.events.count("configure") == 2


def test_the_numpy_2_failure_is_explained(spec, monkeypatch):
    monkeypatch.setattr(np, "__version__", "2.2.4")
    with Hailo(numpy2_bug=True).installed(), start(spec) as backend:  # noqa: SIM117
        with pytest.raises(DeviceError, match=r"4\.23\.0.*numpy 2\.2\.4.*numpy<2"):
            backend.run(frame())


@pytest.mark.parametrize(
    "inputs",
    [
        [],
        frame() * 2,
        [np.zeros((1, 3, 8, 8), np.uint8)],
        [np.zeros((1, 8, 8, 3), np.int8)],
        [np.frombuffer(bytes(192), np.uint8).reshape(1, 8, 8, 3)],
    ],
)
def test_a_wrong_buffer_never_reaches_the_runtime(spec, inputs):
    with Hailo(echo).installed(), start(spec) as backend:
        with pytest.raises(InputError, match="writable buffers"):
            backend.run(inputs)
        assert backend.run(frame())[0].max() == 1


def test_closing_fails_running_and_waiting_frames(machine):
    hailo, spec = machine
    hailo.hang = 1
    with start(spec, timeout=600) as backend, ThreadPoolExecutor(8) as pool:
        frames = [pool.submit(backend.run, frame()) for _ in range(8)]
        wait_until(lambda: hailo.most_queued == hailo.queue_size)
        backend.close()
        assert all("closed" in str(waiting.exception(10)) for waiting in frames)
    with pytest.raises(DeviceError, match="closed"):
        backend.run(frame())


def test_closing_on_the_callback_thread_as_the_collector_may(spec):
    with Hailo(echo).installed() as hailo, start(spec) as backend:
        hailo.compute = lambda inputs: backend.close() or echo(inputs)
        assert backend.run(frame())[0].max() == 1
        wait_until(lambda: "release" in hailo.events)


def test_models_left_open_at_exit_are_closed_and_leave_no_file(tmp_path):
    code = f"""
import atexit, sys, threading, time
from tests.support.standins.hailo import Hailo
hailo = Hailo(hang=1)
sys.modules.update(hailo.modules())
atexit.register(lambda: print(*hailo.events, *hailo.violations))
import numpy, edgerun
first, second = (edgerun.Model({str(write(tmp_path))!r}, timeout=600) for _ in range(2))
def run():
    try:
        first.run(numpy.zeros((1, 8, 8, 3), "f4"))
    except edgerun.ModelError:
        pass
threading.Thread(target=run, daemon=True).start()
while not hailo.running:
    time.sleep(0.001)
"""
    folder = tmp_path / "empty"
    folder.mkdir()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    done = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True, text=True, timeout=60, cwd=folder, env=environment,
    )  # fmt: skip
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "open configure open configure exit release exit release\n"
    assert not list(folder.iterdir())


def test_models_share_one_device_for_each_chip(spec):
    with Hailo(devices=2).installed() as hailo:
        with start(spec, "1") as a, start(spec, "01:00.0") as b, start(spec, "0000:02:00.0") as c:
            assert [backend.device[11:13] for backend in (a, b, c)] == ["02", "01", "02"]
            assert len({device._params.group_id for device in hailo.vdevices}) == 2
        with pytest.raises(DeviceNotFound, match=r"no Hailo '2'.*1 \(0000:02:00.0\)"):
            start(spec, "2")
    assert not hailo.vdevices


@pytest.mark.parametrize(("device_id", "buses"), [(None, ["01", "04"]), ("0", ["01"])])
def test_widen_skips_busy_and_unsuitable_chips(spec, device_id, buses):
    hailo = Hailo(echo, devices=4, busy={1}, other_chips={2: "hailo10h"})
    with hailo.installed(), start(spec, device_id, batch_size=2) as backend:
        backend.acquire_free_devices()
        backend.acquire_free_devices()
        assert backend.device == "hailo:" + ",".join(f"0000:{bus}:00.0" for bus in buses)
        assert (backend.parallel, backend.capacity) == (2 * len(buses), 4 * len(buses))
        hailo.hang = len(buses)
        with ThreadPoolExecutor(8) as pool:
            results = pool.map(lambda value: backend.run(frame(value)), range(100))
            wait_until(lambda: hailo.running == len(buses))
            hailo.resume.set()
            assert [outputs[0].max() for outputs in results] == list(range(1, 101))
    assert not hailo.vdevices


def test_widen_against_close(spec):
    with Hailo(devices=3).installed() as hailo, ThreadPoolExecutor(1) as pool:
        for turn in range(30):
            with start(spec) as backend:
                widening = pool.submit(backend.acquire_free_devices)
                time.sleep(turn * 5e-5)
            widening.result(10)
            assert not hailo.vdevices


def test_500_cycles_with_failures_leave_nothing(spec):
    def cycle():
        with start(spec) as backend:
            hailo.fail = 1
            with pytest.raises(DeviceError, match="could not run"):
                backend.run(frame())
            assert backend.run(frame(2))[0].max() == 3

    with Hailo(echo, service_time=lambda: 1e-5).installed() as hailo:
        assert_no_leak(cycle)


def test_a_forked_child_neither_uses_nor_closes_the_device(spec, monkeypatch):
    with Hailo().installed() as hailo, start(spec) as backend, monkeypatch.context() as child:
        child.setattr(os, "getpid", lambda: -1)
        with pytest.raises(DeviceError, match="fork"):
            backend.run(frame())
        with pytest.raises(DeviceBusy, match="fork"):
            start(spec)
        backend.close()
        assert hailo.vdevices


def test_the_service_shares_a_chip_that_is_otherwise_busy(spec):
    with Hailo(echo, busy=True, service=True).installed():
        assert hailo_runtime.attached_chip() == "hailo8"
        with start(spec, multi_process_service=True) as backend:
            assert backend.run(frame())[0].max() == 1
            with pytest.raises(DeviceBusy, match="same setting"):
                start(spec)


@pytest.mark.parametrize(
    ("knobs", "options", "kind", "cause"),
    [
        ({"devices": 0}, {}, DeviceNotFound, "sees no device"),
        ({"busy": True}, {}, DeviceBusy, "74.*multi_process_service"),
        ({"busy": True}, {"device_id": "0"}, DeviceBusy, "73.*another process"),
        ({"driver_mismatch": True}, {}, DeviceError, "76.*library is 4.23.0"),
        ({}, {"multi_process_service": True}, DeviceError, "systemctl"),
        ({"failures": {"create_infer_model": 26}}, {}, ModelError, "compiler does not suit"),
        ({"failures": {"configure": 93}}, {}, ModelError, "another chip"),
        ({"version": "4.18.0", "failures": {"configure": 93}}, {}, ModelError, "another chip"),
        ({"largest_batch": 4}, {"batch_size": 5}, DeviceError, "batch_size=5"),
        ({}, {"priority": 32}, DeviceError, "priority"),
        ({}, {"cores": 2}, DeviceError, "takes api, batch_size"),
    ],
)
def test_a_failure_to_open_names_its_cause_and_holds_nothing(spec, knobs, options, kind, cause):
    with Hailo(**knobs).installed() as hailo, pytest.raises(kind, match=cause) as caught:
        start(spec, **options)
    assert type(caught.value) is kind
    assert not hailo.vdevices


def test_a_wrong_file_is_refused_before_the_runtime_sees_it(spec):
    with Hailo(chip="hailo8l").installed() as hailo:  # noqa: SIM117
        with pytest.raises(ModelError, match="for a hailo8, but the device is a hailo8l"):
            start(spec)
    assert not hailo.loaded


@pytest.mark.parametrize(
    ("made_for", "compiler", "header", "chip", "version", "cause"),
    [
        ("hailo8l", "3.33.0", 2, "hailo8", (4, 23, 0), None),
        ("hailo8", "3.28.1", 1, None, (4, 18, 0), None),
        ("hailo10h", "5.1.0", 3, "hailo10h", (5, 2, 0), None),
        ("hailo8", "3.27.0", 0, "hailo8", (4, 17, 1), "needs 4.18"),
        ("hailo8", "3.31.0", 2, "hailo10h", (5, 2, 0), "device is a hailo10h"),
        ("hailo8", "3.31.0", 2, None, (5, 2, 0), "HailoRT 4.x, but HailoRT 5.2.0"),
        ("hailo10h", "5.1.0", 3, None, (4, 23, 0), "HailoRT 5.x, but HailoRT 4.23.0"),
        ("hailo8", "3.28.0", 2, None, (4, 19, 0), "4.20 or later, but HailoRT 4.19.0"),
        ("hailo8", "3.33.0", 2, None, (4, 20, 0), "4.23 or later, but HailoRT 4.20.0"),
        ("hailo10h", "5.4.0", 3, None, (5, 2, 0), "5.4 or later"),
    ],
)
def test_refusal(made_for, compiler, header, chip, version, cause):
    hef = HefSpec(made_for, compiler, header, (26,), "net", ("net",))
    found = hailo_runtime.refusal(hef, chip, version)
    assert found is None if cause is None else cause in found


@pytest.mark.parametrize(
    "change",
    [{"name": "other"}, {"shape": (3, 8, 8)}, {"dtype": np.dtype("u2")}, {"scale": 0.25}],
)
def test_streams_that_differ_from_our_reading_are_refused(spec, change):
    wrong = replace(spec, outputs=(replace(spec.outputs[0], **change), spec.outputs[1]))
    with Hailo().installed(), pytest.raises(ModelError, match="HailoRT reports"):
        start(wrong)


@pytest.mark.parametrize(
    ("boxes_only", "by_score", "expected"),
    [
        (False, False, (0.3, 0.55, None)),
        (False, True, (0.3, 0.55, "HAILO_NMS_BY_SCORE")),
        (True, False, (None, None, None)),
    ],
)
def test_nms_settings_reach_the_runtime(tmp_path, boxes_only, by_score, expected):
    spec = read_hef(write_nms(tmp_path, boxes_only=boxes_only), nms_by_score=by_score)
    with Hailo().installed() as hailo, start(spec, nms_by_score=by_score) as backend:
        assert not backend.run([np.zeros((1, 64, 64, 3), np.uint8)])[0].any()
    assert (hailo.score_threshold, hailo.iou_threshold, hailo.format_order) == expected


def test_by_score_needs_4_21(tmp_path):
    spec = read_hef(write_nms(tmp_path), nms_by_score=True)
    with Hailo(version="4.18.0").installed(), pytest.raises(DeviceError, match=r"needs.*4\.21"):
        start(spec)


def test_the_chosen_network_group_is_loaded(tmp_path):
    path = write(tmp_path, groups=("day", "night"))
    with Hailo().installed() as hailo, start(read_hef(path, group="night"), network_group="night"):
        assert hailo.loaded == [(path, "night")]


@pytest.mark.parametrize("given", [None, "/var/log/hailo"])
def test_there_is_no_log_file_unless_the_user_asks(spec, monkeypatch, given):
    monkeypatch.delenv("HAILORT_LOGGER_PATH", raising=False)
    if given:
        monkeypatch.setenv("HAILORT_LOGGER_PATH", given)
    with Hailo().installed() as hailo, start(spec):
        assert os.environ.get("HAILORT_LOGGER_PATH") == given
    assert hailo.log_paths == {given or "NONE"}


def test_an_absent_binding_is_told_from_a_broken_one(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "hailo_platform", raising=False)
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(DeviceNotFound, match="not installed"):
        hailo_runtime.import_runtime()
    (tmp_path / "hailo_platform.py").write_text("raise ImportError('libhailort.so.4.23.0')")
    sys.path.append(str(tmp_path))
    with pytest.raises(DeviceError, match=r"fails to import.*libhailort"):
        hailo_runtime.import_runtime()


@pytest.mark.parametrize(
    ("file", "text", "devices", "fitted"),
    [
        ("0/vendor", "0x1e60\n", 0, True),
        ("0/vendor", "0x8086\n", 0, False),
        ("0/vendor", "0x8086\n", 1, True),
        ("hailo0", "", 0, True),
    ],
)
def test_is_fitted(tmp_path, monkeypatch, file, text, devices, fitted):
    monkeypatch.setattr(hailo_runtime, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(hailo_runtime, "_DEVICE_NODES", tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    with Hailo(devices=devices).installed():
        assert hailo_runtime.is_fitted() == fitted


@pytest.mark.parametrize(
    "name",
    [
        "lightface_slim_h10",
        "mobilenet_v2_11cls_h8",
        "xfeat_2ctx_h8",
        "yolov5n_seg_h8",
        "yolov8n_nms_320_h8",
        "yolov8s_nms_h8l_metadata_only",
    ],
)
def test_real_files_agree_with_what_hailort_reported(data, name):
    spec = read_hef(data / f"hef/{name}.hef")
    record = json.loads((data / f"hef/{name}.expected.json").read_text())["runtime"]["infer_model"]
    with Hailo(version="5.4.0" if "h10" in name else "4.23.0").installed(), start(spec) as backend:
        outputs = backend.run([np.zeros(t.frame.shape, t.dtype) for t in spec.inputs])
    assert [list(output.shape[1:]) for output in outputs] == [s["shape"] for s in record["outputs"]]


@pytest.mark.parametrize("version", ["4.23.0", "5.2.0"])
def test_the_stand_in_offers_nothing_that_the_real_binding_lacks(data, version):
    real = json.loads((data / "hef/api-signatures.json").read_text())[version]
    hailo = Hailo(version=version)
    package, _, inner = hailo.modules().values()
    public = {name for name in vars(package) if name[0].isupper()}
    assert public <= set(real["top_level_names"])
    classes = ["VDevice", "Device", "InferModel", "InferModel.InferStream", "ConfiguredInferModel"]
    classes += ["ConfiguredInferModel.Bindings", "AsyncInferJob", "AsyncInferCompletionInfo"]
    for path in classes:
        outer, _, nested = path.partition(".")
        kind = getattr(getattr(inner, outer), nested) if nested else getattr(inner, outer)
        for name, member in inspect.getmembers(kind, lambda member: not inspect.isclass(member)):
            if (name.startswith("_") and name != "__init__") or name == "scan":
                continue  # the record shows `scan` only by its result
            recorded = real["classes"][path][name]
            if isinstance(member, property):
                assert recorded["kind"] == "property"
            else:
                assert str(inspect.signature(member)) == recorded["signature"], (path, name)
    for name, members in real["enums"].items():
        assert {member.name: member.value for member in getattr(inner, name)} == members
    params = package.VDevice.create_params()
    defaults = {name: getattr(params, name) for name in params.__slots__}
    defaults["scheduling_algorithm"] = params.scheduling_algorithm.value
    assert defaults == real["default_vdevice_params"]
    unrecorded = {3, 5, 8, 16, 81}  # whose names come from hailort.h
    for status in {*standin.vendor.CLASSES, *standin.vendor.NAMES} - unrecorded:
        error, recorded = hailo.error(status), real["status_to_exception"][str(status)]
        assert (type(error).__name__, str(error)) == (recorded["type"], recorded["message"])
        assert type(error).__base__.__name__ == real["exception_bases"][recorded["type"]]


def test_the_stand_in_has_the_real_bindings_traps(spec):
    hailo, calls = Hailo(fail=2), []
    runtime = hailo.modules()["hailo_platform"]
    params = runtime.VDevice.create_params()
    params.scheduling_algorithm = runtime.HailoSchedulingAlgorithm.ROUND_ROBIN
    outputs = {t.name: np.zeros(t.shape, t.dtype) for t in spec.outputs}

    def record(completion_info):
        calls.append((threading.get_ident(), completion_info.exception))

    with runtime.VDevice(params) as device:  # noqa: SIM117
        with device.create_infer_model(str(spec.program)).configure() as model:

            def bind(buffer):
                return [model.create_bindings({"net/in": buffer}, outputs)]

            model.run(bind(*frame()), 5000)  # fails, silently
            model.run_async(bind(*frame()), record).wait(5000)
            assert calls[0][0] != threading.get_ident()
            assert isinstance(calls[0][1], runtime.HailoRTException)
            with pytest.raises(ValueError, match="read-only"):
                bind(np.frombuffer(bytes(192), np.uint8))
            with pytest.raises(runtime.HailoRTException, match="Invalid operation"):
                model.run_async(bind(np.zeros(191, np.uint8)))
            with pytest.raises(runtime.HailoRTException, match="aborted"):
                model.run_async(bind(*frame()))
    assert len(hailo.violations) == 2
