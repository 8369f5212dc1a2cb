"""Process start to first result, and steady memory, beside a process that only imports."""

import compileall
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
from tests.standins.axelera import Metis
frame = numpy.full((1080, 1920, 3), 99, numpy.uint8)
with Metis().installed(), edgerun.Model(sys.argv[1]) as model:
    model.predict(frame)
    ready = time.time()
    for _ in range(300):
        model.predict(frame)
    {_REPORT}
"""


def race(folder):
    builds.forum_build(DATA, folder / "build")
    compileall.compile_dir(Path(edgerun.__file__).parent, quiet=1)  # as installing does
    runs = {"edgerun": [], "the bare imports and one kernel": []}
    for _ in range(8):
        for index, (own, code) in enumerate(zip(runs.values(), (_OURS, _BARE), strict=True)):
            if not (script := folder / f"script{index}.py").exists():
                script.write_text(code)
            started = time()
            ready, kilobytes = subprocess.check_output(
                [sys.executable, script, folder / "build"]
            ).split()
            own.append(((float(ready) - started) * 1e3, int(kilobytes) / 1024))
    times, memory = (
        {name: median(run[i] for run in own[1:]) for name, own in runs.items()} for i in (0, 1)
    )
    _, bare = runs
    yield Race("Process start to first result, warm cache", {}, {bare: 1 / 1.5}).report(times)
    allowed = {bare: memory[bare] / (memory[bare] + 40)}
    yield Race(
        "Steady memory, with a 1080p frame: 40 MB more at most", {}, allowed, unit="MB"
    ).report(memory)
