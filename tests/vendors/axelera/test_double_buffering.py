"""Instances that answer two calls late."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgerun.errors import DeviceError, DeviceTimeout
from edgerun.vendors.axelera import workers as axelera_workers
from tests.support import numbered
from tests.support.standins.axelera import Metis
from tests.vendors.axelera.test_backend import (
    FRAME,
    INT8,
    SHORT,
    answer,
    build,
    opened,
    threads_are_gone,
    wait_until,
)

ON = {"double_buffer": True}


@pytest.fixture
def metis():
    with Metis(compute=lambda inputs: [-inputs[0]]).installed() as metis:
        yield metis
    wait_until(lambda: not metis.held and threads_are_gone())


@pytest.fixture
def pool(metis):
    with ThreadPoolExecutor(24) as pool:
        yield pool


def echo(backend, number):
    """Sends a number as two digits, and reads it from the negated answer."""
    frame = np.zeros(FRAME, INT8)
    frame[..., :2] = divmod(number, 100)
    outputs = backend.run([frame], wait_for_batch=number % 3 > 0)
    high, low = outputs[0][0, 0, 0, :2].tolist()
    return -100 * high - low


def queue_behind_a_held_call(backend, metis, pool, count):
    """Frames 1 to `count`, in order. The first is inside a call that waits for `metis.resume`."""
    metis.hang = 1
    frames = [pool.submit(answer, backend, 1)]
    wait_until(lambda: metis.running)
    for value in range(2, count + 1):
        frames.append(pool.submit(answer, backend, value))
        wait_until(lambda: len(backend._workers._waiting) == len(frames) - 1)
    return frames


@pytest.mark.parametrize(("batch", "replica"), [(1, False), (2, True), (4, False)])
def test_10000_frames_get_their_own_answers_in_bursts_and_alone(
    tmp_path, metis, pool, batch, replica
):
    sizes, sent = random.Random(batch), 0
    with opened(build(tmp_path, batch, replica), **ON) as backend:
        while sent < 10_000:
            burst = range(sent + 1, sent + 1 + sizes.choice([1, 1, 1, 2, 3, 5, 13, 100]))
            assert list(pool.map(echo, itertools.repeat(backend), burst)) == list(burst)
            sent += len(burst)


@pytest.mark.parametrize("device", ["metis", "metis batch 4"])
def test_a_model_keeps_its_frames_apart_through_a_fault(tmp_path, device):
    path, chip = numbered.write(tmp_path, device)
    with chip.installed(), numbered.open_model(path, device_options=ON) as model:
        for _ in range(2):
            assert numbered.number_of(model.predict(numbered.frame(777))) == 777
            results = model.stream(map(numbered.frame, range(200)))
            assert list(map(numbered.number_of, results)) == list(range(200))
            chip.fail = 1
            with pytest.raises(DeviceError, match="InternalError"):
                model.predict(numbered.frame(1))
    assert not chip.held


def test_it_is_off_by_default(tmp_path, metis):
    with opened(build(tmp_path)) as backend:
        assert (answer(backend, 1), metis.runs) == ([-1], 1)


@pytest.mark.parametrize("count", [1, 2, 10])
def test_fillers_run_only_when_no_frame_waits(tmp_path, metis, pool, count):
    with opened(build(tmp_path), cores=1, **ON) as backend:
        metis.runs = 0
        frames = queue_behind_a_held_call(backend, metis, pool, count)
        metis.resume.set()
        assert [frame.result(10) for frame in frames] == [[-v] for v in range(1, count + 1)]
    assert metis.runs == count + 2


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("delay", [0, 1, 3, 4, 5, 9])
def test_any_other_delay_is_refused(tmp_path, metis, delay, batch):
    metis.delay = delay
    found = f"has a delay of {delay}" if delay < 2 else "no steady delay"
    with pytest.raises(DeviceError, match=f"2 calls late.*{found}.*double_buffer"):
        opened(build(tmp_path, batch), **ON)
    assert not metis.held


def test_each_instance_is_checked(tmp_path, metis):
    def compute(inputs):
        metis.delay = 1  # for those that load from now on
        return [-inputs[0]]

    metis.compute = compute
    with opened(build(tmp_path), **ON) as backend:
        assert (sum(metis.instances.values()), answer(backend, 5)) == (1, [-5])


def test_a_network_that_cannot_tell_frames_apart_is_refused(tmp_path, metis):
    calls, metis.is_strict = itertools.count(), False
    metis.compute = lambda inputs: [[7, 7, 7, next(calls)]]  # only the padding differs
    with pytest.raises(DeviceError, match="same answer to every test frame"):
        opened(build(tmp_path), **ON)


def test_a_network_that_is_blind_to_some_test_frames_is_accepted(tmp_path, metis):
    metis.compute = lambda inputs: [inputs[0].min() > 100]
    with opened(build(tmp_path), **ON) as backend:
        assert [answer(backend, value) for value in (0, 120, 0)] == [[0], [1], [0]]


@pytest.mark.parametrize(
    ("knob", "error", "message"),
    [("hang", DeviceTimeout, "did not answer"), ("fail", DeviceError, "test frame.*InternalError")],
)
def test_a_fault_during_the_check_fails_the_load(tmp_path, metis, knob, error, message):
    setattr(metis, knob, 1)
    with pytest.raises(error, match=message):
        opened(build(tmp_path), timeout=SHORT, **ON)
    metis.resume.set()
    wait_until(lambda: not metis.held)
    assert metis.runs == 1


def test_an_instance_that_failed_gets_no_more_frames(tmp_path, metis):
    with opened(build(tmp_path), cores=2, **ON) as backend:
        for _ in range(2):
            assert [answer(backend, value) for value in range(8)] == [[-v] for v in range(8)]
            metis.fail = 1
            with pytest.raises(DeviceError, match="InternalError"):
                answer(backend, 1)
        with pytest.raises(DeviceError, match="no working instance"):
            answer(backend, 1)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_fault_fails_every_frame_inside_the_instance(tmp_path, metis, pool, hangs):
    ends = threading.Event()

    def compute(inputs):
        if (inputs[0] == 4).all() and not (hangs and ends.wait(10)):
            raise RuntimeError("lost")
        return [-inputs[0]]

    metis.compute = compute
    with opened(build(tmp_path), timeout=1, cores=1, **ON) as backend:
        first, *others = queue_behind_a_held_call(backend, metis, pool, 5)
        metis.resume.set()
        assert first.result(10) == [-1]
        kinds = [type(frame.exception(10)) for frame in others]
        ends.set()
        assert kinds == [DeviceTimeout if hangs else DeviceError] * 4


def test_close_finishes_the_frames_inside_an_instance(tmp_path, metis, pool, monkeypatch):
    monkeypatch.setattr(axelera_workers, "_CLOSE_GRACE", 10)
    with opened(build(tmp_path), cores=1, **ON) as backend:
        inside, waiting = queue_behind_a_held_call(backend, metis, pool, 2)
        closing = pool.submit(backend.close)
        assert "closed" in str(waiting.exception(10))
        metis.resume.set()
        assert inside.result(10) == [-1]
        closing.result(10)
        assert not metis.held


def test_instances_are_given_up_under_load_with_no_frame_lost(tmp_path, metis, pool):
    spec = build(tmp_path)
    metis.service_time = 1e-3
    with opened(spec, **ON) as first:
        answers = pool.map(echo, itertools.repeat(first), range(600))
        with opened(spec, **ON) as second:
            assert (len(first.instance_cards), len(second.instance_cards)) == (2, 2)
            assert answer(second, 3) == [-3]
        assert list(answers) == list(range(600))
