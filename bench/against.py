"""This checkout's host time against another's, in turns: python bench/against.py ../other

It is latency.py's first case, YOLOv5 at 1080p on the Metis stand-in, with a process for each
checkout on one core. Needs EDGERUN_TEST_DATA.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

ROUNDS = 150
CHILD = """
import json, pathlib, sys, tempfile
from bench import rigs
with tempfile.TemporaryDirectory() as folder, rigs.forum_yolov5(pathlib.Path(folder)) as rig:
    rig.learn(rigs.photos())
    for _ in sys.stdin:
        print(json.dumps([rig.host_time(frame) for frame in range(len(rig.frames))]), flush=True)
"""


def start(checkout):
    environment = {**os.environ, "PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", CHILD], cwd=checkout, env=environment, **pipes)


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    children = {
        "this": start(Path(__file__).parents[1]),
        "other": start(Path(sys.argv[1]).resolve()),
    }
    frames = {name: [] for name in children}
    for _ in range(ROUNDS):
        for name, child in children.items():
            print(file=child.stdin, flush=True)
            frames[name] += json.loads(child.stdout.readline())
    totals = {}
    for name, child in children.items():
        child.communicate()
        totals[name] = median(sum(stages.values()) for stages in frames[name])
        parts = (
            f"{stage} {median(f[stage] for f in frames[name]):.3f}" for stage in frames[name][0]
        )
        print(f"{name:6}{totals[name]:.3f} ms   ({', '.join(parts)})")
    print(f"this / other: {totals['this'] / totals['other']:.3f}")


if __name__ == "__main__":
    main()
