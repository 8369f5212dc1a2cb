"""`close(wait=True)` refuses new frames and finishes the accepted ones, wherever it is called."""

import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest

from edgerun import ModelError
from tests.streaming.test_streaming import balanced, each_device, until
from tests.support.numbered import frame, number_of, running


@each_device
def test_accepted_frames_finish_and_new_ones_are_refused(tmp_path, device):
    with running(tmp_path, device, hang=99) as (model, chip), ThreadPoolExecutor(2) as others:
        futures = [model.submit(frame(number)) for number in range(8)]
        regions = others.submit(model.predict_regions, frame(9), [(0, 0, 9, 9)] * 30)
        until(lambda: model.stats.frames > 8)
        closing = others.submit(model.close, wait=True)
        until(lambda: model._pipeline.dispatcher.is_closing)
        for call in model.predict, model.submit, lambda image: model.stream([image]):
            with pytest.raises(ModelError, match="closed"):
                call(frame(0))
        assert not closing.done()
        chip.resume.set()
        closing.result(10)
        assert [number_of(future.result(0)) for future in futures] == list(range(8))
        assert list(map(number_of, regions.result())) == [9] * 30
        assert "closed" in repr(model)
    assert (model.stats.results, model.stats.failures, balanced(model.stats)) == (38, 0, True)


@each_device
def test_a_predict_that_is_still_reading_its_picture_finishes(tmp_path, device):
    released, picture = threading.Event(), tmp_path / "a.png"
    cv2.imwrite(str(picture), frame(5))

    class SlowPath:
        def __fspath__(self):
            released.wait(10)
            return str(picture)

    (tmp_path / "model").mkdir()
    with running(tmp_path / "model", device) as (model, _), ThreadPoolExecutor(2) as others:
        predicted = others.submit(model.predict, SlowPath())
        until(lambda: model.stats.queue_depth)
        closing = others.submit(model.close, wait=True)
        until(lambda: model._pipeline.dispatcher.is_closing)
        released.set()
        assert number_of(predicted.result(10)) == 5
        closing.result(10)


def test_a_stream_that_had_started_all_its_frames_ends_without_an_error(tmp_path):
    with running(tmp_path) as (model, _):
        numbers = list(range(model._pipeline.device.depth + 3))  # the window, and one delivered
        stream = model.stream(list(map(frame, numbers)))
        results = [next(stream)]
        until(lambda: model.stats.frames == len(numbers))
        model.close(wait=True)
        results.extend(stream)
    assert list(map(number_of, results)) == numbers


@pytest.mark.parametrize("tiles", [False, True])
def test_a_stream_delivers_what_it_had_started(tmp_path, tiles):
    images = (frame(number, (64, 64)) for number in itertools.count())
    with running(tmp_path, service_time=0.01) as (model, chip):
        stream = model.stream(images, tiles=tiles)
        results = [next(stream)]
        model.close(wait=True)
        with pytest.raises(ModelError, match="closed"):
            results.extend(stream)
    assert [result.index for result in results] == list(range(len(results)))
    assert len(results) > 1
    assert chip.runs == len(results) * (10 if tiles else 1)
    assert (model.stats.failures, balanced(model.stats)) == (0, True)


def test_callbacks_may_close(tmp_path):
    with running(tmp_path, hang=99) as (model, chip):
        futures = [model.submit(frame(number)) for number in range(8)]
        for future in futures:
            future.add_done_callback(lambda _: model.close(wait=True))
        chip.resume.set()
        assert [number_of(future.result(10)) for future in futures] == list(range(8))
        until(lambda: not chip.held)


@each_device
def test_a_signal_handler_may_close_during_predict(tmp_path, device):
    with running(tmp_path, device, service_time=0.3) as (model, _):
        before = signal.signal(signal.SIGALRM, lambda *_: model.close(wait=True))
        signal.setitimer(signal.ITIMER_REAL, 0.15)
        try:
            assert number_of(model.predict(frame(5))) == 5
        finally:
            signal.signal(signal.SIGALRM, before)
        until(lambda: "closed" in repr(model))


def test_a_slow_signal_handler_ends_a_stream_whose_camera_is_silent(tmp_path):
    test_over, gave_up = threading.Event(), []

    def camera():
        if not test_over.wait(10):
            gave_up.append(True)
        yield from ()

    def close_slowly(*_):
        time.sleep(0.15)  # past the end of the stream's own wait
        model.close()

    with running(tmp_path, "hailo") as (model, _):
        stream = model.stream(camera(), live=True)
        before = signal.signal(signal.SIGALRM, close_slowly)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            with pytest.raises(ModelError, match="closed"):
                next(stream)
        finally:
            signal.signal(signal.SIGALRM, before)
            test_over.set()
    assert not gave_up
