"""Checks that opening and closing on a stand-in leaves nothing behind."""

import gc
import sys
import time
import tracemalloc
from pathlib import Path

from tests.support.standins.common import RECORD_LENGTH


def _handles():
    """Threads, those that Python did not start included, and file descriptors."""
    return len(sys._current_frames()), len(list(Path("/dev/fd").iterdir()))


def _traced_after(cycle, count):
    for _ in range(count):
        cycle()
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def assert_no_leak(cycle, count=500):
    cycle()
    threads, files = _handles()
    tracemalloc.start()
    try:
        warm = _traced_after(cycle, RECORD_LENGTH)
        middle, end = (_traced_after(cycle, (count - RECORD_LENGTH) // 2) for _ in range(2))
    finally:
        tracemalloc.stop()
    # A leak shows in both halves. Python 3.10's cache for a function, at its 1,024th call, in one.
    growth = middle - warm, end - middle
    assert min(growth) < 16_000, f"grew by {growth} bytes"
    deadline = time.monotonic() + 10
    while (now := _handles())[0] > threads or now[1] > files:
        assert time.monotonic() < deadline, f"{now} threads and files, from {(threads, files)}"
        time.sleep(0.002)
