import importlib
import json
import shutil
import sys
import threading
import time
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np
import pytest

from edgerun.core.buffers import BufferPool
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import (
    DeviceBusy,
    DeviceError,
    DeviceNotFound,
    DeviceTimeout,
    InputError,
    ModelError,
)
from edgerun.vendors.axelera import batches as axelera_batches
from edgerun.vendors.axelera import runtime as axelera_runtime
from edgerun.vendors.axelera import workers as axelera_workers
from edgerun.vendors.axelera.backend import AxeleraBackend, describe, is_fitted
from tests.support.standins.axelera import JUNK, Metis, write_blobs, write_model_json
from tests.support.standins.leaks import assert_no_leak

INT8 = np.dtype(np.int8)
FRAME = (1, 2, 3, 4)
SHORT = 0.2


def build(folder, batch=1, replica=False, manifest_name="manifest.json", l2_bytes=None):
    shape = (batch, *FRAME[1:])
    manifest = {
        "input_shapes": [shape],
        "output_shapes": [shape],
        "quantize_params": [[0.5, -130]] * (1 + replica),
        "dequantize_params": [[0.25, 3]],
        "n_padded_ch_outputs": [[0, 0, 0, 0, 0, 0, 0, 1]],
    }
    program = write_model_json(folder / "compiled_model", manifest, l2_bytes)
    (program.parent / manifest_name).write_text(json.dumps(manifest))
    inputs = [TensorSpec("in", shape, INT8, FRAME, batch=batch)]
    if replica:
        inputs.append(TensorSpec("copy", (24 * batch,), INT8, (24 * batch,), replica_of=0))
    output = TensorSpec("out", shape, INT8, (1, 2, 3, 3), ((0, 0),) * 3 + ((0, 1),), batch=batch)
    return ModelSpec(folder, "axelera", program, tuple(inputs), (output,))


def opened(spec, device_id=None, timeout=10.0, **options):
    return closing(AxeleraBackend(spec, device_id, options, timeout))


def answer(backend, value, wait_for_batch=False):
    outputs = backend.run([np.full(FRAME, value, INT8)], wait_for_batch=wait_for_batch)
    return np.unique(outputs[0][..., :3]).tolist()


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def threads_are_gone():
    return not any(thread.name.startswith("edgerun-metis") for thread in threading.enumerate())


@pytest.fixture
def spec(tmp_path):
    return build(tmp_path)


@pytest.fixture
def metis():
    """A card that negates its input, and must be left with nothing held."""
    with Metis(compute=lambda inputs: [-inputs[0]]).installed() as metis:
        yield metis
    wait_until(lambda: not metis.held and threads_are_gone())


@pytest.fixture
def pool(metis):
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.mark.parametrize("replica", [False, True])
@pytest.mark.parametrize("batch", [1, 2, 4])
def test_each_caller_gets_its_own_answer(tmp_path, metis, pool, batch, replica):
    with opened(build(tmp_path, batch, replica)) as backend:
        assert backend.device == "axelera:metis-0:1:0"
        assert answer(backend, 7) == [-7]
        assert list(pool.map(lambda v: answer(backend, v), range(120))) == [
            [-v] for v in range(120)
        ]
    count = 4 // batch
    assert metis.released == ["ModelInstance"] * count + ["Connection"] * count + [
        "Model",
        "Context",
    ]


def test_four_frames_run_at_once(spec, metis, pool):
    together = threading.Barrier(4, timeout=10)
    metis.compute = lambda inputs: [together.wait()]
    with opened(spec) as backend:
        assert sorted(pool.map(lambda v: answer(backend, v), range(4))) == [[0], [1], [2], [3]]


def test_a_batch_takes_the_frames_that_wait(tmp_path, metis, pool):
    metis.hang = 1
    with opened(build(tmp_path, batch=4)) as backend:
        frames = [pool.submit(answer, backend, 0)]
        wait_until(lambda: metis.running)
        frames += [pool.submit(answer, backend, value) for value in (1, 2, 3)]
        wait_until(lambda: getattr(backend._batches._filling, "frames", 0) == 3)
        metis.resume.set()
        assert [frame.result() for frame in frames] == [[0], [-1], [-2], [-3]]
    assert metis.runs == 2


def test_inputs_are_not_copied_and_outputs_stay_the_caller_s(spec, metis):
    with opened(spec) as backend:
        frame = np.ones(FRAME, INT8)
        first = backend.run([frame])
        assert (frame == JUNK).all()
        assert [answer(backend, 2) for _ in range(8)] == [[-2]] * 8
    assert first[0][0, 0, 0].tolist() == [-1, -1, -1, 127]


@pytest.mark.parametrize(
    "inputs",
    [
        [],
        [np.zeros(FRAME, np.uint8)],
        [np.zeros((1, 2, 3, 3), INT8)],
        [np.zeros((1, 2, 3, 8), INT8)[..., ::2]],
        [np.frombuffer(bytes(24), INT8).reshape(FRAME)],
    ],
)
def test_a_wrong_buffer_never_reaches_the_runtime(spec, metis, inputs):
    with opened(spec) as backend, pytest.raises(InputError, match="C-contiguous"):
        backend.run(inputs)


@pytest.mark.parametrize(
    ("knobs", "options", "cores"),
    [({"busy": {0: 1}}, {}, 3), ({"instance_limit": 1}, {}, 1), ({}, {"cores": 2}, 2)],
)
def test_fewer_cores(spec, metis, knobs, options, cores):
    vars(metis).update(knobs)
    with opened(spec, **options) as backend:
        assert metis.reserved["metis-0:1:0"] == backend.parallel == cores
        assert answer(backend, 1) == [-1]


@pytest.mark.parametrize(("device_id", "busy"), [("1", {}), ("metis-0:2:0", {}), (None, {0: 4})])
def test_choice_of_card(spec, device_id, busy):
    metis = Metis(cards=2, busy=busy)
    with metis.installed(), opened(spec, device_id, clock_mhz=600, mvm_limit=57) as backend:
        assert backend.device == "axelera:metis-0:2:0"
    caps = {f"mvm_utilisation_core_{core}": 57 for core in range(4)}
    assert metis.settings == {"metis-0:1:0": {}, "metis-0:2:0": {"clock_profile": 600, **caps}}


@pytest.mark.parametrize(
    ("knobs", "arguments", "error", "message"),
    [
        ({"devices": []}, {}, DeviceNotFound, "sees no Metis"),
        ({}, {"device_id": "3"}, DeviceNotFound, "metis-0:1:0"),
        ({"busy": {0: 4}}, {}, DeviceBusy, "seem to be taken"),
        ({"connects_whole": True}, {}, DeviceError, "^Nothing holds.*NULL_POINTER.*batch 4"),
        ({"instance_limit": 0}, {}, DeviceError, "L2 memory"),
        ({"failures": {"load_model": "InternalError"}}, {}, ModelError, "SDK release"),
        ({"failures": {"list_devices": "UnknownError"}}, {}, DeviceError, "UnknownError"),
        ({"failures": {"device_connect": "ConnectionError"}}, {}, DeviceError, "axdevice"),
        ({"polls_until_ready": 10**6}, {"mvm_limit": 5, "timeout": 0.1}, DeviceTimeout, "apply"),
        ({}, {"cores": 5}, DeviceError, "has 4"),
        ({}, {"cores": 0}, DeviceError, ">= 1"),
        ({}, {"core": 1}, DeviceError, "takes cores, clock_mhz"),
    ],
)
def test_a_failed_open_holds_nothing(spec, metis, knobs, arguments, error, message):
    vars(metis).update(knobs)
    with pytest.raises(error, match=message):
        opened(spec, **arguments)
    assert not metis.held


@pytest.mark.parametrize("file", ["model.json", "pool_l2_const.bin", "kernel_function.elf"])
def test_a_missing_file_is_named(spec, metis, file):
    (spec.program.parent / file).unlink()
    with pytest.raises(ModelError, match=file):
        opened(spec)


def test_a_cut_off_model_json(spec, metis):
    spec.program.write_text(spec.program.read_text()[:50])
    with pytest.raises(ModelError, match="damaged"):
        opened(spec)


def test_the_runtime_must_agree_with_the_manifest(spec, metis):
    with pytest.raises(ModelError, match="2 outputs, the runtime 1"):
        opened(replace(spec, outputs=spec.outputs * 2))
    with pytest.raises(ModelError, match=r"\(1, 3, 2, 4\).*\(1, 2, 3, 4\)"):
        opened(replace(spec, inputs=(replace(spec.inputs[0], shape=(1, 3, 2, 4)),)))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (None, DeviceNotFound, "not installed"),
        ("import libaxruntime_absent", DeviceError, "fails to import.*libaxruntime_absent"),
        ("raise OSError('libaxruntime.so')", DeviceError, "fails to import.*libaxruntime.so"),
    ],
)
def test_absent_or_broken_runtime(spec, tmp_path, monkeypatch, source, error, message):
    (tmp_path / "axelera").mkdir()
    (tmp_path / "axelera/__init__.py").touch()
    if source:
        (tmp_path / "axelera/runtime.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DeviceError, match=message) as caught:
        opened(spec)
    del sys.modules["axelera"]
    assert caught.type is error
    assert caught.value.__cause__


def test_a_failed_frame_leaves_the_backend_usable(spec, metis):
    with opened(spec, cores=1) as backend:
        metis.failures["run"] = "InternalError"
        with pytest.raises(DeviceError, match="InternalError") as caught:
            answer(backend, 1)
        assert type(caught.value.__cause__).__module__ == "axelera.runtime"
        metis.failures.clear()
        assert answer(backend, 2) == [-2]


def test_a_hung_core_keeps_its_buffers_and_is_released_only_when_it_returns(spec, metis):
    metis.hang = 1
    inputs = BufferPool([(FRAME, INT8)])
    with opened(spec, timeout=SHORT) as backend:
        loan = inputs.borrow()
        lent = loan[0]
        with pytest.raises(DeviceTimeout, match="did not answer"):
            backend.run(loan)
        del loan
        assert inputs.borrow()[0] is not lent
        assert [answer(backend, 3) for _ in range(8)] == [[-3]] * 8
    assert sorted(metis.held.values()) == ["Connection", "Context", "Model", "ModelInstance"]
    metis.resume.set()
    wait_until(lambda: not metis.held)
    assert metis.released[-4:] == ["ModelInstance", "Connection", "Model", "Context"]


def test_when_all_cores_hang_frames_are_refused(spec, metis):
    metis.hang = 2
    with opened(spec, timeout=SHORT, cores=2) as backend:
        for _ in range(2):
            with pytest.raises(DeviceTimeout):
                answer(backend, 1)
        metis.resume.set()
        wait_until(threads_are_gone)
        with pytest.raises(DeviceError, match=r"Every core.*hung"):
            answer(backend, 1)
    assert metis.runs == 2


def test_a_frame_waits_past_the_timeout_for_a_core_within_its_limit(spec, metis, pool):
    metis.hang = 1
    with opened(spec, timeout=SHORT, cores=1) as backend:
        workers = backend._workers
        blocker = axelera_workers.Job([np.zeros(FRAME, INT8)], [np.zeros(FRAME, INT8)])
        workers._waiting.append(blocker)
        workers._wake_one()
        wait_until(lambda: metis.running)
        workers._workers[0].started += 1  # busy, but within its own limit
        queued = pool.submit(answer, backend, 1)
        with pytest.raises(futures.TimeoutError):
            queued.result(2 * SHORT)
        metis.resume.set()
        assert queued.result(10) == [-1]
        assert answer(backend, 2) == [-2]
    assert metis.runs == 3


def test_a_frame_that_timed_out_behind_a_hung_core_never_runs(spec, metis, pool):
    metis.hang = 1
    with opened(spec, timeout=SHORT, cores=1) as backend:
        pool.submit(answer, backend, 1)
        wait_until(lambda: metis.running)
        with pytest.raises(DeviceError, match=r"Every core.*hung"):
            answer(backend, 2)
        metis.resume.set()
        wait_until(threads_are_gone)
    assert metis.runs == 1


def test_close_fails_running_and_waiting_frames(spec, metis, pool, monkeypatch):
    monkeypatch.setattr(axelera_workers, "_CLOSE_GRACE", 0.01)
    metis.hang = 4
    with opened(spec, timeout=float("inf")) as backend:
        frames = [pool.submit(answer, backend, 1) for _ in range(6)]
        wait_until(lambda: metis.running == 4)
    for frame in [*frames, pool.submit(answer, backend, 1)]:
        with pytest.raises(DeviceError, match="closed"):
            frame.result(10)
    assert metis.released == []


@pytest.mark.parametrize("batch", [1, 4])
def test_close_from_several_threads_under_load(tmp_path, metis, pool, batch):
    def feed(backend, value):
        while True:
            assert answer(backend, value) == [-value]

    for _ in range(20):
        metis.runs = 0
        with opened(build(tmp_path, batch)) as backend:
            feeders = [pool.submit(feed, backend, value) for value in range(6)]
            wait_until(lambda: metis.runs > 5)
            other = pool.submit(backend.close)
        other.result(10)
        assert all("closed" in str(feeder.exception(10)) for feeder in feeders)
        assert not metis.held


def test_patient_frames_fill_a_batch_and_a_plain_one_flushes_it(tmp_path, metis, pool, monkeypatch):
    with opened(build(tmp_path, batch=4)) as backend:
        assert answer(backend, 9, wait_for_batch=True) == [
            -9
        ]  # nobody came, and it ran all the same
        monkeypatch.setattr(axelera_batches, "_PATIENCE", 600)
        for last_is_patient, others in ((True, 3), (False, 1)):
            frames = [pool.submit(answer, backend, value, True) for value in range(others)]
            wait_until(
                lambda count=others: getattr(backend._batches._filling, "frames", 0) == count
            )
            assert answer(backend, 5, last_is_patient) == [-5]
            assert [frame.result() for frame in frames] == [[-value] for value in range(others)]
    assert metis.runs == 3


@pytest.mark.parametrize(
    ("arguments", "cores"),
    [({}, [4, 0, 3]), ({"device_id": "0"}, [4, 0, 0]), ({"cores": 4}, [4, 0, 0])],
)
def test_widen_takes_the_free_cards_while_frames_run(spec, arguments, cores):
    metis = Metis(lambda inputs: [-inputs[0]], cards=3, busy={1: 4, 2: 1})
    with metis.installed(), opened(spec, **arguments) as backend, ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda value: answer(backend, value), range(100))
        backend.acquire_free_devices()
        backend.acquire_free_devices()
        assert list(answers) == [[-value] for value in range(100)]
        assert list(metis.reserved.values()) == cores
        assert backend.parallel == backend.capacity == sum(cores)
        assert backend.device == "axelera:metis-0:1:0" + ",metis-0:3:0" * bool(cores[2])
        assert list(metis.held.values()).count("Context") == 1
        together = threading.Barrier(sum(cores), timeout=10)
        metis.compute = lambda inputs: [together.wait()]
        assert len({a[0] for a in pool.map(answer, [backend] * sum(cores), range(8))}) == sum(cores)
    assert not metis.held


def test_widen_against_close(spec):
    with Metis(cards=3).installed() as metis, ThreadPoolExecutor(1) as pool:
        for turn in range(40):
            with opened(spec) as backend:
                widening = pool.submit(backend.acquire_free_devices)
                time.sleep(turn * 2e-5)
            widening.result(10)
            assert not metis.held


@pytest.mark.parametrize(
    ("models", "cores"),
    [
        ([(1, None), (1, None)], [2, 2]),
        ([(1, None)] * 3, [1, 1, 2]),
        ([(1, None)] * 4, [1, 1, 1, 1]),
        ([(1, None), (1, 1)], [1, 3]),
        ([(1, None), (2, None)], [2, 2]),
        ([(2, None), (1, None)], [2, 2]),
    ],
)
def test_models_split_the_cores(tmp_path, metis, models, cores):
    with ExitStack() as stack:
        backends = [
            stack.enter_context(opened(build(tmp_path / str(index), batch), cores=asked))
            for index, (batch, asked) in enumerate(models)
        ]
        assert sorted(backend.parallel for backend in backends) == cores
        assert [answer(backend, 3) for backend in backends] == [[-3]] * len(models)


@pytest.mark.parametrize(
    ("first", "asked", "second", "message"),
    [
        (4, None, 1, "Another Model.*batch-4.*cannot share"),
        (1, None, 4, "This model is a batch-4.*cannot share"),
        (1, 4, 1, "none to spare"),
    ],
)
def test_models_that_cannot_share(tmp_path, metis, first, asked, second, message):
    with opened(build(tmp_path / "a", first), cores=asked) as backend:
        with pytest.raises(DeviceBusy, match=message):
            opened(build(tmp_path / "b", second))
        assert (backend.parallel, metis.released.count("ModelInstance")) == (4, 0)


def test_a_running_instance_is_given_up_only_after_its_frame(spec, metis, pool):
    metis.hang = 4
    with opened(spec) as first:
        frames = [pool.submit(answer, first, value) for value in range(7)]
        wait_until(lambda: metis.running == 4)
        with pytest.raises(DeviceBusy):
            opened(spec, timeout=0.05)
        assert (first.parallel, metis.reserved["metis-0:1:0"]) == (4, 4)
        opening = pool.submit(opened, spec)
        wait_until(lambda: first.parallel == 3)
        metis.resume.set()
        with opening.result(10) as second:
            assert (first.parallel, second.parallel) == (2, 2)
        assert [frame.result() for frame in frames] == [[-value] for value in range(7)]


def test_cores_go_back_if_the_newcomer_cannot_use_them(spec, metis):
    with opened(spec) as first:
        metis.failures["configure_device"] = "InvalidConfiguration"
        with pytest.raises(DeviceError, match="InvalidConfiguration"):
            opened(spec, clock_mhz=1)
        assert first.parallel == 4


def test_reopening_beside_a_hung_instance(spec, metis):
    for left in (3, 2, 1, 0):
        with opened(spec, timeout=SHORT) as backend:
            assert answer(backend, 1) == [-1]
            metis.hang = 1
            with pytest.raises(DeviceTimeout):
                answer(backend, 1)
            assert backend.parallel == left
        assert backend.hung == 1
    with pytest.raises(DeviceBusy, match="hung"):
        opened(spec)
    metis.resume.set()
    wait_until(lambda: not metis.held)


def test_500_cycles_with_failures_leave_nothing(spec, metis):
    metis.service_time = lambda: 1e-5

    def cycle():
        with opened(spec) as backend:
            metis.fail = 1
            with pytest.raises(DeviceError, match="InternalError"):
                answer(backend, 1)
            assert answer(backend, 2) == [-2]

    assert_no_leak(cycle)


def test_a_failed_release_does_not_stop_the_rest(spec, metis, caplog):
    with opened(spec):
        metis.failures["release"] = "UnknownError"
    assert not metis.held
    assert "failed to release" in caplog.text


@pytest.mark.parametrize(
    ("manifest_name", "expected"),
    [
        ("manifest.json", (0.25, 3, (1, 2, 3, 3))),
        ("../compiled_model_manifest.json", (1.0, 0, (1, 2, 3, 4))),
    ],
)
def test_describe(tmp_path, metis, manifest_name, expected):
    (output,) = describe(build(tmp_path, manifest_name=manifest_name).program).outputs
    assert (output.scale, output.zero_point, output.source_shape) == expected


def test_describe_a_real_build_with_a_replica(data, tmp_path, metis):
    for name in ("model.json", "manifest.json"):
        shutil.copyfile(data / "axelera/pointnet/compiled_pointnet_lite" / name, tmp_path / name)
    write_blobs(tmp_path)
    inputs = describe(tmp_path / "model.json").inputs
    assert [tensor.source_shape for tensor in inputs] == [(1, 255, 1, 4), (16320,)]


@pytest.mark.parametrize(
    ("file", "text", "cards", "expected"),
    [
        ("pci/0000:01:00.0/vendor", "0x1f9d\n", 0, True),
        ("pci/0000:01:00.0/vendor", "0x8086\n", 0, False),
        ("pci/0000:01:00.0/vendor", "0x8086\n", 1, True),
        ("dev/metis-0:1:0", "", 0, True),
    ],
)
def test_is_fitted(tmp_path, monkeypatch, file, text, cards, expected):
    monkeypatch.setattr(axelera_runtime, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(axelera_runtime, "_DEVICE_NODES", tmp_path / "dev")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(text)
    with Metis(cards=cards).installed() as metis:
        assert is_fitted() is expected
    assert not metis.held


def buffers():
    return [np.zeros(FRAME, INT8), np.zeros(24, INT8)], [np.zeros(FRAME, INT8)]


def run_from_two_threads(connections, instance):
    instance.run(*buffers())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(instance.run, *buffers())


@pytest.mark.parametrize(
    ("misuse", "rule"),
    [
        (lambda _, i: i.run(buffers()[0][:1], buffers()[1]), "one per tensor"),
        (lambda _, i: i.run([np.ones(FRAME, INT8), buffers()[0][1]], buffers()[1]), "replica"),
        (lambda _, i: (i.release(), i.release()), "second release"),
        (lambda held, i: (held.clear(), i.run(*buffers())), "run on a released"),
        (run_from_two_threads, "one thread"),
    ],
)
def test_the_stand_in_reports_a_swallowed_violation(tmp_path, misuse, rule):
    def session():
        with Metis().installed():
            runtime = importlib.import_module("axelera.runtime")
            context = runtime.Context()
            model = context.load_model(str(build(tmp_path, replica=True).program))
            held = [context.device_connect(None, 1)]
            instance = held[0].load_model_instance(model, num_sub_devices=1, aipu_cores=1)
            with suppress(runtime.InvalidArgument):
                misuse(held, instance)

    with pytest.raises(AssertionError, match=rule):
        session()
