"""Process start to first result, and steady memory, beside a process that only imports."""

import compileall
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import time

import edgerun
from bench.race import Race
from bench.rigs import DATA
from tests.support import builds

_REPORT = "print(ready, open('/proc/self/status').read().split('VmRSS:')[1].split()[0])"
_BARE = f"""
import time, numpy, numba, onnxruntime, cv2
@numba.njit(cache=True)
def total(values):
    return values.sum()
total(numpy.ones(4))
ready = time.time()
{_REPORT}
"""
_OURS = f"""
import sys, time
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import numpy, cv2, edgerun
from tests.support.standins.axelera import Metis
frame = numpy.full((1080, 1920, 3), 99, numpy.uint8)
with Metis().installed(), edgerun.Model(sys.argv[1]) as model:
    model.predict(frame)
    ready = time.time()
    for _ in range(300):
        model.predict(frame)
    {_REPORT}
"""


def race(folder):
    _prepare(folder)
    runs = {"edgerun": [], "the bare imports and one kernel": []}
    for _ in range(8):
        for own, script in zip(runs.values(), ("ours.py", "bare.py"), strict=True):
            own.append(_start(folder, script))
    times, memory = (
        {name: median(run[i] for run in own[1:]) for name, own in runs.items()} for i in (0, 1)
    )
    _, bare = runs
    yield Race("Process start to first result, warm cache", {}, {bare: 1 / 1.5}).report(times)
    allowed = {bare: memory[bare] / (memory[bare] + 40)}
    yield Race(
        "Steady memory, with a 1080p frame: 40 MB more at most", {}, allowed, unit="MB"
    ).report(memory)


def first_start(folder):
    _prepare(folder)
    runs = {"with a warm cache": [], "with an empty kernel cache": []}
    for attempt in range(3):
        for own in reversed(runs.values()):  # the first fills the cache for the second
            own.append(_start(folder, "ours.py", NUMBA_CACHE_DIR=f"{folder}/cache{attempt}")[0])
    race = Race("Process start to first result", {}, at_most={"with an empty kernel cache": 4})
    yield race.report({name: median(own) for name, own in runs.items()})


def _prepare(folder):
    builds.forum_build(DATA, folder / "build")
    compileall.compile_dir(Path(edgerun.__file__).parent, quiet=1)  # as installing does
    (folder / "ours.py").write_text(_OURS)
    (folder / "bare.py").write_text(_BARE)


def _start(folder, script, **variables):
    """Milliseconds to the first result, and megabytes at the end."""
    started, command = time(), [sys.executable, folder / script, folder / "build"]
    ready, kilobytes = subprocess.check_output(command, env=os.environ | variables).split()
    return (float(ready) - started) * 1e3, int(kilobytes) / 1024
