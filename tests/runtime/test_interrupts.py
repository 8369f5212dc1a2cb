"""Ctrl-C at any point of a call leaves the model as good as it was."""

import itertools
import random
import sys
import threading
from pathlib import Path

import pytest

import edgerun
from tests.streaming.test_streaming import each_device, until
from tests.support.numbered import frame, number_of, running

PACKAGE = str(Path(edgerun.__file__).parent)
CALLS = {
    "predict": lambda model: model.predict(frame(1)),
    "submit": lambda model: [model.submit(frame(1)) for _ in range(14)],
    "regions": lambda model: model.predict_regions(frame(1), [(0, 0, 9, 9)] * 14),
    "stream": lambda model: list(model.stream([frame(1)] * 6)),
    "endless stream": lambda model: first_few(model.stream(map(frame, itertools.count()))),
}


def first_few(stream):
    with stream:
        return list(itertools.islice(stream, 3))


def interrupt(call, point):
    """Raise where Python handles signals: on entering a function, and after a built-in one.

    Returns how many such points of the library's own code were passed.
    """
    passed = 0

    def profile(frame, event, _):
        nonlocal passed
        code = frame.f_code
        is_ours = code.co_filename.startswith(PACKAGE) and code.co_name != "__del__"
        # Entering a generator may be its `close`, where a signal comes only after the handler.
        if is_ours and (event == "c_return" or (event == "call" and not code.co_flags & 0x20)):
            passed += 1
            if passed == point:
                raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return passed


def readers():
    return {thread for thread in threading.enumerate() if thread.name == "edgerun-reader"}


@each_device
@pytest.mark.parametrize("call", CALLS)
def test_an_interrupt_anywhere_leaves_nothing_behind(tmp_path, device, call):
    earlier = readers()
    with running(tmp_path, device, timeout=2) as (model, _):
        points = [interrupt(lambda: CALLS[call](model), 0) for _ in range(2)][-1]
        for point in random.Random(1).sample(range(1, points + 1), min(points, 80)):
            interrupt(lambda: CALLS[call](model), point)
            assert number_of(model.predict(frame(point))) == point
        until(lambda: model.stats.queue_depth == 0 and readers() <= earlier)
        futures = [model.submit(frame(number), block=False) for number in range(8)]
        assert [number_of(future.result(10)) for future in futures] == list(range(8))
    assert (model.stats.failures, model.stats.reopens) == (0, 0)
