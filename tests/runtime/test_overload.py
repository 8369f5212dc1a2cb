"""Waiting is no fault: a slow, healthy device is never reopened, however much is asked of it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgerun import DeviceTimeout, InputError
from tests.streaming.test_streaming import balanced, each_device, until
from tests.support.numbered import frame, number_of, running


@each_device
def test_24_threads_and_three_streams_lose_nothing(tmp_path, device):
    """The last frame waits for more than twice the timeout."""
    seconds = {"metis": 0.1, "metis batch 4": 0.1, "hailo": 0.025}[device]
    with (
        running(tmp_path, device, timeout=0.5, service_time=seconds) as (model, _),
        ThreadPoolExecutor(27) as pool,
    ):
        streams = [pool.submit(list, model.stream(list(map(frame, range(10))))) for _ in range(3)]
        results = list(pool.map(model.predict, map(frame, range(24))))
        for stream in streams:
            assert list(map(number_of, stream.result())) == list(range(10))
        frame_threads = [
            t for t in threading.enumerate() if t in model._pipeline.dispatcher._threads
        ]
        assert len(frame_threads) <= model._pipeline.device.depth
    assert list(map(number_of, results)) == list(range(24))
    stats = model.stats
    assert (stats.results, stats.failures, stats.reopens, balanced(stats)) == (54, 0, 0, True)


def test_a_device_queue_longer_than_the_timeout_loses_nothing(tmp_path):
    with running(tmp_path, "hailo", timeout=0.4, service_time=0.075, queue_size=27) as (model, _):
        results = list(model.stream(list(map(frame, range(20)))))
    assert list(map(number_of, results)) == list(range(20))
    assert max(result.timing["inference"] for result in results) > 400
    assert model.stats.reopens == 0


@each_device
def test_a_device_that_stops_still_times_out_with_frames_waiting(tmp_path, device):
    with running(tmp_path, device, timeout=0.2, hang=99) as (model, _):
        futures = [model.submit(frame(number)) for number in range(6)]
        errors = [future.exception(10) for future in futures]
    assert all(errors)
    assert any(isinstance(error, DeviceTimeout) for error in errors)


def test_a_large_group_of_regions_holds_up_no_other_frame(tmp_path):
    with running(tmp_path, service_time=0.01) as (model, _), ThreadPoolExecutor(1) as other:
        regions = other.submit(model.predict_regions, frame(1), [(0, 0, 9, 9)] * 200)
        until(lambda: model.stats.results)
        assert number_of(model.predict(frame(2))) == 2
        assert not regions.done()
        assert list(map(number_of, regions.result())) == [1] * 200


@each_device
def test_inference_is_split_into_wait_and_device(tmp_path, device):
    with running(tmp_path, device, service_time=0.03) as (model, _):
        alone = model.predict(frame(0)).timing
        timings = [result.timing for result in model.stream(list(map(frame, range(32))))]
    assert alone["device"] >= 30 > alone["wait"]
    assert all(t["wait"] + t["device"] == t["inference"] and t["wait"] >= 0 for t in timings)
    # At least as many frames queue as run, so most of a frame's time cannot be the device's.
    median = {part: model.stats.timing[part]["p50"] for part in ("inference", "device")}
    assert 20 < median["device"] < 0.75 * median["inference"]


@each_device
def test_the_event_loop_runs_on_while_40_requests_wait(tmp_path, device):
    async def main(model, chip):
        tasks = [asyncio.create_task(model.predict_async(frame(n))) for n in range(40)]
        await asyncio.sleep(0)  # every task has now run up to its wait, with the device stopped
        assert model.stats.queue_depth == 40
        for task in tasks[30:]:
            task.cancel()
        await asyncio.wait(tasks[30:])
        chip.resume.set()
        with pytest.raises(InputError):
            await model.predict_async(b"junk")
        return await asyncio.gather(*tasks[:30])

    with running(tmp_path, device, hang=99) as (model, chip):
        assert list(map(number_of, asyncio.run(main(model, chip)))) == list(range(30))
    stats = model.stats
    assert (stats.results, stats.drops, stats.failures, balanced(stats)) == (30, 10, 1, True)


def test_a_list_is_streamed_with_no_reader_thread(tmp_path):
    before = set(threading.enumerate())
    with running(tmp_path) as (model, _), model.stream([*map(frame, range(99))], every=2) as stream:
        first = next(stream)
        assert "edgerun-reader" not in {t.name for t in set(threading.enumerate()) - before}
        results = [first, *stream]
    assert [(r.index, number_of(r)) for r in results] == [(n, n) for n in range(0, 99, 2)]
    assert balanced(model.stats)
