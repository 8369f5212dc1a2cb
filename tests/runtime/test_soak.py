"""bench/soak.py, cut short."""

import sys

import pytest

from bench import soak
from tests.support.numbered import DEVICES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
each_device = pytest.mark.parametrize("device", DEVICES)


@each_device
def test_frames_with_faults_are_all_answered_and_leave_nothing_behind(tmp_path, device):
    report = soak.alone(soak.soak_frames, tmp_path, device, frames=1200, fault_every=200, seed=1)
    assert not report.misses
    counts = report.counts
    assert min(counts["injected errors"], counts["injected hangs"], counts["reopens"]) > 0
    assert counts["results"] > 1000
    assert counts["failures"] >= counts["injected errors"] + counts["injected hangs"] - 1


@each_device
def test_opening_and_closing_leaves_nothing_behind(tmp_path, device):
    report = soak.alone(soak.soak_cycles, tmp_path, device, cycles=20, seed=1)
    assert not report.misses
    assert report.counts["results"] >= 2 * 20


def test_memory_that_shrinks_hides_no_leak():
    assert soak.Report(resident_mb=[200, 180, 183, 186], objects=[0]).misses == ["grew by 6.0 MB"]
    assert not soak.Report(resident_mb=[200, 180, 181, 180], objects=[0]).misses


def test_a_leak_of_small_objects_is_seen():
    report, leaked = soak.Report(), []
    for _ in range(2):
        leaked += [object() for _ in range(3 * soak.MOST_NEW_OBJECTS)]
        report.read_memory()
    assert any("objects" in miss for miss in report.misses)
