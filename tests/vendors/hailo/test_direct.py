"""The direct path on the stand-in of the C API, and recovery with both paths on one chip."""

import ctypes
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from edgerun import DeviceError, DeviceTimeout, InputError, Model, ModelError
from edgerun.loading import read_source
from edgerun.vendors import machine
from edgerun.vendors.diagnoses import Facts, Probe
from edgerun.vendors.hailo import c_api, network, setup_faults
from edgerun.vendors.hailo.vendor import VENDOR
from tests.support.hefs import Layer, Nms
from tests.support.standins import hailo_c
from tests.support.standins.hailo import Hailo
from tests.vendors.hailo.test_backend import echo, wait_until, write, write_nms

BINDING = {"api": "binding"}


@pytest.fixture
def hailo():
    with Hailo(echo, library=True).installed() as hailo:
        yield hailo
        wait_until(lambda: not hailo.vdevices)
        assert not hailo.functions.mapped


@pytest.fixture
def hef(tmp_path):
    return write(tmp_path)


def ask(model, value):
    """The number that came back for a frame of this one."""
    return int(model.run(np.full((8, 8, 3), value, "f4"))[0].max() * 2 - 1)


def route(model):
    return model.info.to_dict()["hailort"]["api"]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("order", ["NHWC", "FCR", "F8CR", "NC", "NHW"])
def test_every_layout_carries_tensors_both_ways(tmp_path, hailo, order, dtype):
    random = np.random.default_rng(0)
    for height, width, channels in (3, 13, 3), (2, 20, 255), (4, 33, 17), (1, 16, 16), (5, 8, 1):
        shape = {"NC": (width * channels,), "NHW": (height, width + -width % 8)}.get(
            order, (height, width, channels)
        )
        layers = [[Layer(name, shape, dtype, format=order)] for name in ("net/in", "net/out")]
        sent, answer = random.integers(0, np.iinfo(dtype).max, (2, *shape), dtype)
        seen = []
        hailo.compute = lambda inputs, seen=seen, answer=answer: seen.extend(inputs) or [answer]
        with Model(write(tmp_path, *layers), config={"task": "tensors"}) as model:
            assert route(model) == "direct"
            np.testing.assert_array_equal(model.run(sent.astype("f4"))[0][0], answer)
        np.testing.assert_array_equal(seen[0].reshape(shape), sent)


@pytest.mark.parametrize("order", ["NHWC", "FCR", "F8CR"])
def test_an_nms_file_gives_all_rows_and_the_boxes_of_the_binding(tmp_path, hailo, order):
    heads = [Layer(f"net/conv{g}", (g, g, 21), scale=1 / 255, format=order) for g in (8, 4, 2)]
    path = write(tmp_path, [Layer("net/in", (64, 64, 3))], heads, nms=Nms("yolov5", 2))
    random = np.random.default_rng(1)
    answers = [random.integers(0, 256, head.shape, np.uint8) for head in heads]
    hailo.compute, picture = lambda inputs: answers, np.zeros((48, 64, 3), np.uint8)
    with Model(path) as direct, Model(path, tail="kernel", device_options=BINDING) as binding:
        assert (route(direct), route(binding), len(hailo.loaded)) == ("direct", "binding", 1)
        ours, theirs = (model.predict(picture, conf=0.05, iou=0.7) for model in (direct, binding))
    assert (ours.raw.shape, len(ours) > 20) == ((1, 252, 7), True)
    np.testing.assert_array_equal(ours.raw, theirs.raw)  # after closing, too
    np.testing.assert_array_equal(ours.boxes, theirs.boxes)


@pytest.mark.parametrize(
    ("layer", "file", "options", "why"),
    [
        ({}, {"chip": "hailo10h"}, {}, "cannot configure a hailo10h"),
        ({"mux": True}, {}, {}, "shares a stream"),
        ({"transposed": True}, {}, {}, "transposed"),
        ({"logits": "argmax"}, {}, {}, "argmax"),
        ({"format": "NMS", "shape": (3, 5, 10)}, {}, {}, "NMS on the chip"),
        ({}, {"nms": Nms("ssd", 3)}, {}, "ssd op"),
        ({}, {}, {"multi_process_service": True}, "multi_process_service"),
    ],
)
def test_what_needs_the_binding_says_why(tmp_path, hailo, layer, file, options, why):
    outputs = [Layer(**{"name": f"net/{n}", "shape": (4, 4, 8)} | layer) for n in "ab"]
    path = write(tmp_path, outputs=outputs[: 1 + ("mux" in layer)], **file)
    chosen = read_source(path, device_options=options)[0].route
    assert (chosen.api, why in chosen.why) == ("binding", True)
    with pytest.raises(ModelError, match=f'api="direct" cannot apply.*{why}'):
        Model(path, device_options={"api": "direct", **options}, config={"task": "tensors"})


@pytest.mark.parametrize("version", ["4.19.0", "4.24.0"])
def test_an_unchecked_release_gives_the_same_heads_through_the_binding(tmp_path, version):
    path = write_nms(tmp_path)
    with Hailo(version=version, library=True).installed():
        with Model(path) as model:
            assert route(model) == "binding"
            assert model.predict(np.zeros((8, 8, 3), np.uint8)).raw.shape == (1, 252, 7)
        with pytest.raises(DeviceError, match=r"no libhailort 4\.20 to 4\.23"):
            Model(path, device_options={"api": "direct"})


def test_the_bindings_nms_opens_low_enough_for_tracking(tmp_path, hailo):
    hailo.compute, picture = None, np.zeros((8, 8, 3), np.uint8)
    with Model(path := write_nms(tmp_path), device_options=BINDING) as model:
        path.unlink()  # the binding would read it again for the first frame
        assert (hailo.score_threshold, len(model.predict(picture, conf=0.1))) == (0.1, 0)
        with pytest.raises(InputError, match="cannot take effect"):
            model.predict(picture, conf=0.05)


def test_the_direct_path_needs_no_binding(hef, hailo, monkeypatch):
    monkeypatch.setitem(sys.modules, "hailo_platform", None)
    with Model(hef, device_options={"batch_size": 2, "priority": 20}) as model:
        assert (ask(model, 7), hailo.batch_size, hailo.priority) == (7, 2, 20)


def test_the_chosen_network_group_is_configured(tmp_path, hailo):
    path = write(tmp_path, groups=("day", "night"))
    with Model(path, device_options={"network_group": "night"}):
        assert [each.program[1] for each in hailo.instances] == ["night"]


def test_buffers_are_mapped_once_and_results_keep_their_own(hef, hailo):
    with Model(hef, config={"task": "tensors"}) as model:
        assert [ask(model, value) for value in range(50)] == list(range(50))
        assert hailo.functions.maps == 3
        kept = [model.predict(np.full((8, 8, 3), value, np.uint8)) for value in range(50)]
        assert hailo.functions.maps <= 3 * 11  # pinned memory is bounded
    assert [result.outputs[0].max() * 2 - 1 for result in kept] == list(range(50))


def test_results_of_frames_in_flight_together_pin_bounded_memory(hef, hailo):
    def run(value):
        return device.run([np.full((1, 8, 8, 3), value, np.uint8)])

    hailo.service_time = 0.001
    with Model(hef) as model, ThreadPoolExecutor(4) as pool:
        device, kept = model._inference.device, []
        for start in range(0, 120, 4):
            kept += pool.map(run, range(start, start + 4))
        assert hailo.functions.maps <= 3 * (10 + 4)
    assert [outputs[0].max() - 1 for outputs in kept] == list(range(120))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_result_in_a_forked_child_is_not_overwritten(hef, hailo):
    with Model(hef) as model:
        outputs = model._inference.device.run([np.full((1, 8, 8, 3), 7, np.uint8)])
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.read(reader, 1)
            os._exit(int(outputs[1].max() != 7 * 256))
        del outputs
        try:
            for value in range(20, 24):
                ask(model, value)
        finally:
            os.write(writer, b"x")
            os.close(reader), os.close(writer)
        assert os.waitpid(child, 0)[1] == 0


def test_threads_get_their_own_answers(hef, hailo):
    with Model(hef) as model, ThreadPoolExecutor(9) as pool:
        assert list(pool.map(lambda n: ask(model, n % 250), range(500))) == [*range(250)] * 2
    assert hailo.most_queued <= hailo.queue_size


@pytest.mark.parametrize("call", ["stream_write_raw_buffer_async", "vdevice_dma_map_buffer"])
def test_half_a_frame_never_joins_the_next(hef, hailo, call):
    with Model(hef) as model:
        hailo.failures[call] = 36
        with pytest.raises(DeviceError, match="36"):
            ask(model, 1)
        hailo.failures.clear()
        assert ask(model, 2) == 2


@pytest.mark.parametrize("fault", ["hang", "fail"])
@pytest.mark.parametrize("apis", [({}, BINDING), (BINDING, {}), ({}, {}), (BINDING, BINDING)])
def test_one_models_fault_costs_its_neighbour_no_frame(hef, hailo, apis, fault):
    first, second = (Model(hef, timeout=0.3, device_options=options) for options in apis)
    with first, second:
        for turn in range(7):  # more often than a model would be reopened before giving up
            setattr(hailo, fault, 1)
            with pytest.raises(DeviceError):
                ask(first, 1)
            assert ask(second, turn) == turn
            if fault == "hang" or turn % 2:
                assert ask(first, turn) == turn
            if fault == "hang":
                break
        assert (second.stats.reopens, first.stats.hung) == (0, 0)


def test_both_paths_stream_through_faults_with_no_mix_up(hef, hailo):
    def work(model, offset):
        answered = 0
        for value in range(offset, offset + 100):
            if value % 100 in (20, 60) and not offset:
                hailo.hang, hailo.fail = value == 20, value == 60
            with suppress(DeviceError):
                assert ask(model, value) == value
                answered += 1
        return answered

    direct, binding = Model(hef, timeout=0.5), Model(hef, timeout=0.5, device_options=BINDING)
    with direct, binding, ThreadPoolExecutor(4) as pool:
        assert min(pool.map(work, [direct, binding] * 2, [0, 100, 150, 50])) >= 90
        assert (ask(direct, 1), ask(binding, 2)) == (1, 2)


def test_a_frame_abandoned_by_ctrl_c_keeps_its_buffers(hef, hailo):
    def interrupt():
        wait_until(lambda: hailo.running)
        time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    with Model(hef, timeout=60) as model:
        hailo.hang = 1
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            ask(model, 1)
        threading.Timer(0.05, hailo.resume.set).start()
        assert (ask(model, 2), model.stats.reopens) == (2, 0)


def test_closing_beside_another_instance_with_a_hung_frame(hef, hailo, monkeypatch):
    monkeypatch.setattr(network, "_CLOSE_SECONDS", 0.7)
    with Model(hef, timeout=600) as a, Model(hef, timeout=600) as b, ThreadPoolExecutor(1) as pool:
        hailo.hang = 1
        frame = pool.submit(ask, a, 1)
        wait_until(lambda: hailo.running)
        a.close()
        assert "closed" in str(frame.exception(10))
        assert ask(b, 2) == 2


def test_a_close_that_never_returns_is_bounded_and_frees_nothing(hef, hailo, monkeypatch):
    monkeypatch.setattr(network, "_CLOSE_SECONDS", 0.05)
    gate, enter = threading.Event(), hailo.enter
    hailo.enter = lambda name: gate.wait() if name == "shutdown_network_group" else enter(name)
    with Model(hef, timeout=0.2) as model:
        hailo.hang = 1
        with pytest.raises(DeviceTimeout):
            ask(model, 1)
        with pytest.raises(DeviceError, match=r"Gave up.*has not let go"):
            ask(model, 1)
        assert (model.stats.hung, len(hailo.functions.mapped)) == (1, 3)
    gate.set()


def test_a_device_is_unhealthy_until_a_frame_succeeds(hef, hailo):
    with Model(hef, timeout=0.5) as model, ThreadPoolExecutor(1) as pool:
        supervisor, hailo.hang = model._inference.device, 2
        with pytest.raises(DeviceTimeout):
            ask(model, 1)
        frame = pool.submit(ask, model, 2)
        wait_until(lambda: hailo.hang == 0)
        assert (supervisor.reopens, supervisor.fault is None) == (1, False)
        hailo.resume.set()
        assert (frame.result(10), supervisor.fault) == (2, None)


def test_a_replaced_file_is_not_run_after_a_fault(tmp_path, hef, hailo):
    with Model(hef) as model:
        write(tmp_path, weights=b"another network")
        assert ask(model, 1) == 1
        hailo.fail = 1
        with pytest.raises(DeviceError):
            ask(model, 1)
        with pytest.raises(DeviceError, match="has been replaced"):
            ask(model, 1)


def test_a_neighbour_that_cannot_be_reopened_is_unhealthy(tmp_path, hef, hailo):
    (tmp_path / "other").mkdir()
    with Model(hef) as idle, Model(write(tmp_path / "other")) as faulty:
        hef.unlink()
        hailo.fail = 1
        for model in faulty, idle:
            with pytest.raises(DeviceError):
                ask(model, 1)
        assert hef.name in str(idle._inference.device.fault)


def test_exit_with_a_hung_frame(hef):
    code = f"""
import atexit, threading, time, numpy
from tests.support.standins import hailo_c
from tests.support.standins.hailo import Hailo
hailo = Hailo(hang=1, library=True)
installed = hailo.installed()
installed.__enter__()
atexit.register(lambda: print(hailo.vdevices, hailo.functions.mapped, hailo.violations))
import edgerun
models = [edgerun.Model({str(hef)!r}, device_options=dict(api=a)) for a in ("direct", "binding")]
models[0].submit(numpy.zeros((8, 8, 3), "u1"))
while not hailo.running:
    time.sleep(0.001)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=100, env=environment
    )
    assert (done.returncode, done.stdout) == (0, "[] {} []\n"), done.stderr


@pytest.mark.parametrize("library", [False, True])
def test_temperatures_come_from_one_device(hef, library):
    with Hailo(library=library).installed() as hailo, Model(hef):
        before, name = hailo.devices_opened, hailo.ids[0]
        assert [VENDOR.temperatures(name) for _ in range(3)] == [{name: 43.25}] * 3
        assert hailo.devices_opened == before + 1


@pytest.mark.parametrize(("kilobytes", "batch"), [(100_000, None), (1_000_000, 8)])
def test_no_batch_is_chosen_when_memory_is_short(tmp_path, hailo, monkeypatch, kilobytes, batch):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text(f"MemTotal: 2000000 kB\nMemAvailable:  {kilobytes} kB\n")
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    with Model(write(tmp_path, extensions=[4, 26])):
        assert hailo.batch_size == batch


def test_no_contiguous_memory_has_advice(hef, hailo):
    hailo.failures["configure_vdevice"] = 81
    with pytest.raises(DeviceError, match="raise cma="):
        Model(hef)


@pytest.mark.parametrize("version", ["5.1.1", "5.2.0"])
def test_a_file_that_insists_on_its_compilers_release(tmp_path, version):
    path = write(tmp_path, chip="hailo10h", compiler="5.1.0", extensions=[26, 35])
    with Hailo(echo, version).installed():
        if version == "5.1.1":
            Model(path).close()
        else:
            with pytest.raises(ModelError, match=r"only on HailoRT 5\.1"):
                Model(path)


def test_structures_have_the_sizes_of_the_header():
    kinds = c_api.ConfigureParams, c_api.StreamInfo, c_api._VDeviceParams, c_api._Identity
    assert list(map(ctypes.sizeof, kinds)) == [84488, 340, 40, 140]


@pytest.mark.parametrize("misuse", ["freed", "reused", "unmapped", "changed"])
def test_the_stand_in_catches_a_buffer_misused_in_flight(hef, misuse, monkeypatch):
    hailo = Hailo(echo, library=True, hang=1)
    with pytest.raises(AssertionError, match=f"{misuse} in flight"), hailo.installed():  # noqa: PT012, SIM117
        with Model(hef) as model, ThreadPoolExecutor(1) as pool:
            frame = pool.submit(ask, model, 1)
            wait_until(lambda: hailo.running)
            link = model._inference.device.backend._networks[0]._link
            slot = next(iter(link._slots.values()))
            stream, address, size, *rest = slot.transfers[0][0]
            if misuse == "reused":
                link._write(stream, address, size, *rest)
            elif misuse == "unmapped":
                hailo.functions.hailo_vdevice_dma_unmap_buffer(link._vdevice, address, size, 0)
            elif misuse == "changed":
                ctypes.memset(address, 9, 1)
            else:  # really freeing it would let another allocation take its place
                monkeypatch.setattr(
                    hailo_c, "_is_allocated", lambda at, _: not hailo.functions.in_flight
                )
            hailo.resume.set()
            frame.exception(10)


@pytest.mark.parametrize(("offsets", "status"), [((0, 0), "ok"), ((0, 1), "problem")])
def test_the_doctor_compares_the_two_paths(hef, hailo, offsets, status):
    added, probe, diagnoses = iter(offsets), Probe(lambda facts: None), VENDOR.diagnoses()
    hailo.compute = lambda inputs: [echo(inputs)[0], np.uint16([next(added)] * 3)]
    diagnoses.probe_model(probe, read_source(hef)[0])
    [finding] = diagnoses.check_model(probe.facts, Facts())
    assert (finding.status, "net/b" in finding.cause) == (status, status == "problem")


def test_the_doctor_only_warns_of_a_missing_binding(hailo, monkeypatch):
    monkeypatch.setitem(sys.modules, "hailo_platform", None)
    probe, diagnoses = Probe(lambda facts: None), VENDOR.diagnoses()
    diagnoses.probe_device(probe)
    probe.facts.outcome = "done"
    found = {each.check: each.status for each in diagnoses.check_device(probe.facts)}
    assert (found["hailo.binding"], found["hailo.device"]) == ("warning", "ok")


@pytest.mark.parametrize(("forced", "is_fault"), [(0, True), (2048, False), (16384, True)])
def test_any_small_descriptor_page_serves(monkeypatch, forced, is_fault):
    monkeypatch.setattr(mmap, "PAGESIZE", 16384)
    monkeypatch.setattr(setup_faults, "driver_parameter", lambda name: str(forced))
    assert bool(setup_faults.page_size_fault()) == is_fault
