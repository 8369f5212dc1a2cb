"""submit, stream, and what happens to them under faults."""

import asyncio
import gc
import itertools
import json
import os
import pickle
import random
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from multiprocessing import get_context
from queue import Queue

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun import DeviceBusy, DeviceError, DeviceTimeout, InputError, Model, ModelError
from edgerun.cli import main
from edgerun.runtime import supervisor
from edgerun.runtime.stats import StatsCollector
from edgerun.tools.scenes import draw_scene
from tests.cli.test_cli import write_video
from tests.support import numbered, plain
from tests.support.numbered import DEVICES, frame, number_of, running

each_device = pytest.mark.parametrize("device", DEVICES)


def jitter():
    return random.random() * 0.003


def balanced(stats):
    return stats.frames == stats.results + stats.drops + stats.failures and stats.queue_depth == 0


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@each_device
def test_frames_come_back_matched_and_in_order(tmp_path, device):
    def one_array_refilled():
        array = frame(0)
        for number in range(300):
            array[:] = frame(number)
            yield array

    with running(tmp_path, device, service_time=jitter) as (model, _):
        results = list(model.stream(one_array_refilled()))
    assert [number_of(r) for r in results] == [r.index for r in results] == list(range(300))
    assert all(np.array_equal(r.frame, frame(r.index)) for r in results)
    assert sorted(r.timestamp for r in results) == [r.timestamp for r in results]
    assert (model.stats.results, balanced(model.stats)) == (300, True)
    assert list(model.stats.timing["inference"]) == ["p50", "p90", "p99", "max"]


@each_device
def test_eight_threads_each_get_their_own_answers(tmp_path, device):
    with (
        running(tmp_path, device, service_time=jitter) as (model, _),
        ThreadPoolExecutor(8) as pool,
    ):
        numbers = list(pool.map(lambda number: number_of(model.predict(frame(number))), range(300)))
    assert numbers == list(range(300))


@each_device
def test_submit_lets_go_of_the_image_at_once(tmp_path, device):
    with running(tmp_path, device, service_time=jitter) as (model, _):
        image, futures = frame(0), []
        for number in range(100):
            image[:] = frame(number)
            futures.append(model.submit(image))
        assert [number_of(future.result()) for future in futures] == list(range(100))
        with pytest.raises(InputError):
            model.submit(image.astype(float))
    assert (model.stats.failures, balanced(model.stats)) == (1, True)


def test_asyncio_awaits_a_future_whose_model_was_dropped(scene):
    async def main():
        return await asyncio.wrap_future(Model("shapes").submit(scene.image))

    assert len(asyncio.run(main())) == len(scene.boxes)


@each_device
def test_a_full_device_refuses_and_close_resolves_every_future(tmp_path, device):
    with running(tmp_path, device, hang=99) as (model, _), ThreadPoolExecutor(1) as other:
        futures = [
            model.submit(frame(number), block=False) for number in range(12 if "4" in device else 8)
        ]
        with pytest.raises(DeviceBusy):
            model.submit(frame(8), block=False)
        blocked = other.submit(model.submit, frame(9))
        model.close()
        assert not wait([*futures, blocked], timeout=5).not_done
    assert all(isinstance(future.exception(), ModelError) for future in [*futures, blocked])
    assert balanced(model.stats)


def test_a_stream_fills_every_core_of_every_card(tmp_path):
    path, _ = numbered.write(tmp_path, "metis")
    together = threading.Barrier(8, timeout=10)
    chip = numbered.Metis(
        lambda inputs: (together.wait(), numbered.metis_compute(inputs))[1], cards=2
    )
    with chip.installed(), numbered.open_model(path) as model:
        assert list(map(number_of, model.stream(list(map(frame, range(32)))))) == list(range(32))


def test_folders_and_videos_lose_no_frame(shapes, tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(3):
        cv2.imwrite(str(tmp_path / "photos" / f"{seed}.png"), draw_scene(seed).image)
    sources = {"photos": tmp_path / "photos", "clip": write_video(tmp_path / "é.avi", range(5))}
    results = list(shapes.stream(sources, color="rgb"))
    for name, count in ("photos", 3), ("clip", 5):
        own = [result for result in results if result.source == name]
        assert [result.index for result in own] == list(range(count))
        assert all(sorted(r.class_ids) == sorted(draw_scene(r.index).class_ids) for r in own)
    first = next(result for result in results if result.source == "photos")
    assert first.path.name == "0.png"
    np.testing.assert_array_equal(first.frame, draw_scene(0).image)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("nowhere.mp4", "no file or folder"),
        ("0", "as an int"),
        (frame(0), "got one ndarray"),
        ({}, "1 to 256"),
        (-1, "no camera"),
        (None, "NoneType"),
        (__file__, "no video"),
    ],
)
def test_bad_sources_are_named(shapes, source, cause):
    with pytest.raises(InputError, match=cause):
        list(shapes.stream(source))


def test_a_bad_frame_fails_alone(tmp_path):
    images, errors = [frame(0), b"junk", frame(2)], []
    with running(tmp_path) as (model, _):
        assert [r.index for r in model.stream(images, on_error="skip")] == [0, 2]
        assert [r.index for r in model.stream({"a": images}, on_error=errors.append)] == [0, 2]
        stream = model.stream(images)
        assert next(stream).index == 0
        with pytest.raises(InputError, match="Cannot decode"):
            next(stream)
    assert [(error.source, error.index) for error in errors] == [("a", 1)]
    assert (model.stats.failures, balanced(model.stats)) == (3, True)


def test_the_callers_own_error_comes_after_the_frames_before_it(tmp_path):
    def images():
        yield from map(frame, range(5))
        raise KeyError("mine")

    numbers = []
    with running(tmp_path) as (model, _), pytest.raises(KeyError, match="mine"):
        numbers.extend(map(number_of, model.stream(images(), on_error="skip")))
    assert numbers == list(range(5))


def test_sources_are_served_in_turn_and_a_silent_one_stalls_nobody(tmp_path):
    never = threading.Event()
    sources = {name: map(frame, itertools.count()) for name in "abc"} | {
        "dead": iter(never.wait, True)
    }
    with running(tmp_path, service_time=0.004) as (model, _):
        names = [result.source for result in itertools.islice(model.stream(sources), 300)]
    never.set()
    assert all(90 <= names.count(name) <= 110 for name in "abc")


def test_a_live_source_keeps_its_newest_frame_and_counts_the_rest(tmp_path):
    with running(tmp_path, hang=4) as (model, chip), ThreadPoolExecutor(1) as other:
        results = other.submit(list, model.stream({"cam": map(frame, range(200))}, live=True))
        until(lambda: model.stats.frames == 200)
        chip.resume.set()
        numbers = list(map(number_of, results.result()))
    counts = model.stats.sources["cam"]
    assert numbers == sorted(numbers)
    assert (numbers[-1], counts.results, counts.drops) == (199, len(numbers), 200 - len(numbers))
    assert len(numbers) <= 9


@each_device
def test_leaving_early_releases_everything(tmp_path, device):
    with running(tmp_path, device) as (model, _):
        threads, closed = set(threading.enumerate()), []

        def images():
            try:
                yield from map(frame, itertools.count())
            finally:
                closed.append(True)

        still_held = images()
        for result in model.stream(still_held):
            if result.index == 20:
                break
        pool = set(threading.enumerate()) - threads  # the model's, until it closes
        assert {thread.name for thread in pool} == {"edgerun-frame"}
        assert (closed, balanced(model.stats)) == ([True], True)
        assert number_of(model.predict(frame(7))) == 7
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("ending", ["Ctrl-C", "stream.close", "model.close"])
def test_a_waiting_stream_can_be_ended_by_a_signal(tmp_path, ending):
    never = threading.Event()
    with running(tmp_path) as (model, _):
        stream = model.stream(iter(never.wait, True))
        closers = {
            "stream.close": lambda *_: stream.close(),
            "model.close": lambda *_: model.close(),
        }
        before = signal.signal(signal.SIGALRM, closers.get(ending, signal.default_int_handler))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            outcome = list(stream)
        except (KeyboardInterrupt, ModelError) as error:
            outcome = type(error)
        signal.signal(signal.SIGALRM, before)
    never.set()
    assert (
        outcome
        == {"Ctrl-C": KeyboardInterrupt, "stream.close": [], "model.close": ModelError}[ending]
    )


@each_device
def test_a_fault_fails_frames_once_and_the_device_is_reopened(tmp_path, device):
    errors, numbers = [], []
    with running(tmp_path, device, service_time=jitter) as (model, chip):
        for result in model.stream(list(map(frame, range(200))), on_error=errors.append):
            assert number_of(result) == result.index
            numbers.append(result.index)
            chip.fail += len(numbers) in (30, 100)
    assert sorted(numbers + [error.index for error in errors]) == list(range(200))
    assert 2 <= len(errors) <= 2 * (12 if "4" in device else 8)
    assert all(isinstance(error, DeviceError) for error in errors)
    assert (model.stats.reopens, balanced(model.stats)) == (2, True)


def test_a_hung_core_is_counted_and_left_behind(tmp_path):
    with running(tmp_path, timeout=0.5, hang=1) as (model, chip):
        with pytest.raises(DeviceTimeout):
            model.predict(frame(1))
        assert list(map(number_of, model.stream(list(map(frame, range(20)))))) == list(range(20))
        assert (model.stats.hung, model.stats.reopens, chip.running) == (1, 1, 1)


@each_device
def test_reopening_is_bounded(tmp_path, device, monkeypatch):
    monkeypatch.setattr(supervisor, "PAUSES", (0, 0, 0))
    with running(tmp_path, device, fail=10**6) as (model, _):
        with pytest.raises(DeviceError, match="Gave up"):
            list(model.stream(map(frame, itertools.count()), on_error="skip"))
        with pytest.raises(DeviceError, match="Gave up"):
            model.predict(frame(0))
    assert (model.stats.reopens, balanced(model.stats)) == (3, True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_use_after_a_fork_is_an_error_and_leaves_the_parent_alone(tmp_path):
    with running(tmp_path) as (model, chip):
        if (child := os.fork()) == 0:
            try:
                model.predict(frame(1))
            except DeviceError as error:
                model.close()
                os._exit(7 if "fork" in str(error) and chip.held else 1)
            finally:
                os._exit(2)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert number_of(model.predict(frame(1))) == 1


def test_a_model_pickles_as_its_source_and_settings(scene):
    model = Model("shapes", classes=iter(["e"]), labels=list("abcde"), config={"fit": "letterbox"})
    assert len(pickle.dumps(model)) < 1000
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(Model.predict, model, scene.image).result()
    assert result.labels == ["e", "e"]


@pytest.mark.parametrize("color", ["bgr", "nv12"])
def test_a_region_gives_the_crops_boxes_in_the_frames_pixels(shapes, scene, color):
    planar = cv2.cvtColor(scene.image, cv2.COLOR_BGR2YUV_I420)
    nv12 = np.vstack([planar[:720], planar[720:].reshape(2, -1).T.reshape(-1, 1280)])
    image, bgr = (
        (nv12, cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12)) if color == "nv12" else [scene.image] * 2
    )
    result = shapes.predict(image, region=(181.5, 101, 820.2, 900), color=color)
    crop = shapes.predict(bgr[101:, 181:821].copy())
    assert (len(result), result.image_size) == (4, (720, 1280))
    np.testing.assert_allclose(result.boxes, crop.boxes + np.tile([181, 101], 2), atol=1e-3)
    assert result.draw(image).shape == (720, 1280, 3)
    for bad in (5, 5, 5, 9), (2000, 0, 2100, 9), (0, 0, np.nan, 9), (1, 2):
        with pytest.raises(InputError, match="region"):
            shapes.predict(image, region=bad, color=color)


def test_each_box_can_be_looked_at_again(shapes, scene):
    results = shapes.predict_regions(scene.image, scene.boxes + np.array([-500, -250, 500, 250]))
    for result, box in zip(results, scene.boxes, strict=True):
        assert plain.iou(box, result.boxes).max() > 0.8


def test_tiles_find_what_is_too_small_for_the_whole_frame(shapes):
    scenes = [draw_scene(seed, 640, 640) for seed in range(10, 16)]
    image, boxes = np.full((1280, 7680, 3), 200, np.uint8), []
    for index, scene in enumerate(scenes):
        left, top = 640 * (index % 3), 640 * (index // 3)
        image[top : top + 640, left : left + 640] = scene.image
        boxes += list(scene.boxes + np.tile([left, top], 2))

    def found(result):
        return sum(plain.iou(box, result.boxes).max(initial=0) > 0.7 for box in boxes)

    tiled = shapes.predict_tiles(image, conf=0.6)
    assert found(shapes.predict(image, conf=0.6)) < 0.7 * len(boxes)
    assert found(tiled) == len(boxes)
    assert len(tiled) <= len(boxes) + 2
    assert (np.diff(tiled.scores) <= 0).all()
    with pytest.raises(InputError, match="limit"):
        shapes.predict_tiles(image, tile=8)


def test_a_stream_keeps_its_model_open(scene):
    stream = Model("shapes").stream([scene.image])
    gc.collect()
    assert len(next(stream)) == len(scene.boxes)


def test_a_callback_may_use_the_same_model(tmp_path):
    answers = Queue()
    with running(tmp_path, service_time=0.02) as (model, _):
        regions = [(0, 0, 9, 9), (5, 32, 20, 32)]  # the second was clipped to a line
        for number in range(20):
            model.submit(frame(number)).add_done_callback(
                lambda _: answers.put(model.predict_regions(frame(7), regions))
            )
        assert all(number_of(answers.get(timeout=20)[0]) == 7 for _ in range(20))


def test_a_cut_off_video_is_a_failure(tmp_path):
    write_video(tmp_path / "whole.avi", range(10))
    content, errors = (tmp_path / "whole.avi").read_bytes(), []
    (tmp_path / "cut.avi").write_bytes(content[: len(content) // 2])
    with running(tmp_path) as (model, _):
        assert 0 < len(list(model.stream(tmp_path / "cut.avi", on_error=errors.append))) < 10
    assert "is cut off: it ended after" in str(errors[-1])


def test_a_busy_source_keeps_its_counts_among_many_others():
    tally = StatsCollector()
    for name in range(1000):
        tally.count("results", "camera")
        tally.count("results", name)
    sources = tally.stats(0, 0).sources
    assert (sources["camera"].frames, len(sources)) == (1000, 256)


def test_a_tensors_model_gives_its_outputs_however_it_is_called(tmp_path):
    path, chip = numbered.write(tmp_path, "metis")
    image = frame(7)
    with chip.installed(), Model(path, config={"task": "tensors"}) as model:
        expected = model.predict(image).outputs
        results = [
            *model.stream([image]),
            *model.predict_regions(image, [(0, 0, 32, 32)]),
            model.submit(image).result(),
            asyncio.run(model.predict_async(image)),
        ]
        list(model.stream([frame(8)] * 20))  # which must not reuse their buffers
    assert expected[0][0, 5 + 7, 0, 0] > 0.9
    for result in results:
        np.testing.assert_equal(result.outputs, expected)


def test_the_command_writes_a_tensors_models_outputs(tmp_path):
    path, chip = numbered.write(tmp_path, "metis")
    cv2.imwrite(str(tmp_path / "7.png"), frame(7))
    arguments = [str(path), str(tmp_path / "7.png"), "--config", "task=tensors"]
    with chip.installed():
        done = CliRunner().invoke(
            main, ["predict", *arguments, "--jsonl", str(tmp_path / "out.jsonl")]
        )
    assert (done.exit_code, "(1,255,4,4)" in done.output) == (0, True)
    first = json.loads((tmp_path / "out.jsonl").read_text())["outputs"][0]
    assert first["shape"] == [1, 255, 4, 4]
    assert np.array(first["values"])[0, 5:, 0, 0].argmax() == 7
