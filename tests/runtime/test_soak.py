"""bench/soak.py, cut short."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from bench import soak
from tests.support.numbered import DEVICES

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.parametrize("device", DEVICES),
]


def alone(run, *arguments, **keywords):
    """In a new process, as pages that earlier tests freed count as growth when they are reused."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(run, *arguments, **keywords).result()


def test_frames_with_faults_are_all_answered_and_leave_nothing_behind(tmp_path, device):
    report = alone(soak.soak_frames, tmp_path, device, frames=1200, fault_every=200, seed=1)
    assert not report.misses
    counts = report.counts
    assert min(counts["injected errors"], counts["injected hangs"], counts["reopens"]) > 0
    assert counts["results"] > 1000
    assert counts["failures"] >= counts["injected errors"] + counts["injected hangs"] - 1


def test_opening_and_closing_leaves_nothing_behind(tmp_path, device):
    report = alone(soak.soak_cycles, tmp_path, device, cycles=20, seed=1)
    assert not report.misses
    assert report.counts["results"] >= 2 * 20
