"""The whole process's CPU time for one 1080p frame, HailoRT's own work included.

    python -m bench.hailo MODEL.hef [--against CHECKOUT] [--tail kernel]

Needs HailoRT and its binding. The contenders take turns, each turn in a process of its own, since
a chip has one owner. The plain loop is OpenCV's letterbox and the binding's `run`, undecoded.
"""

import argparse
import os
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from time import process_time

import numpy as np

ROOT = Path(__file__).resolve().parents[1]


@contextmanager
def with_edgerun(model, tail):
    from edgerun import Model

    with Model(model, tail=tail) as opened:
        yield opened.predict


@contextmanager
def with_plain_loop(model, _):
    import cv2
    from hailo_platform import HailoSchedulingAlgorithm, VDevice

    params = VDevice.create_params()
    params.scheduling_algorithm = HailoSchedulingAlgorithm.ROUND_ROBIN
    with VDevice(params) as device:
        network = device.create_infer_model(model)
        height, width, _ = network.input().shape
        outputs = {s.name: np.empty(s.shape, s.format.type.name.lower()) for s in network.outputs}
        with network.configure() as configured:

            def predict(bgr):
                scale = min(height / bgr.shape[0], width / bgr.shape[1])
                small = cv2.cvtColor(cv2.resize(bgr, None, fx=scale, fy=scale), cv2.COLOR_BGR2RGB)
                canvas = np.full((height, width, 3), 114, np.uint8)
                canvas[: small.shape[0], : small.shape[1]] = small
                bindings = configured.create_bindings({network.input().name: canvas}, outputs)
                configured.run([bindings], 10_000)

            yield predict


def take_turn(contender, model, tail, frames):
    picture = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    with globals()[contender](model, tail) as predict:
        for _ in range(20):
            predict(picture)
        batches = []
        for _ in range(int(frames) // 20):
            started = process_time()
            for _ in range(20):
                predict(picture)
            batches.append((process_time() - started) * 1e3 / 20)
    print(statistics.median(batches))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    parser.add_argument("--tail", default="auto")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--frames", type=int, default=200)
    given = parser.parse_args()
    contenders = {"edgerun": ("with_edgerun", ROOT), "plain loop": ("with_plain_loop", ROOT)}
    if given.against:
        contenders[given.against.name] = "with_edgerun", given.against
    times = {name: [] for name in contenders}
    for _ in range(given.turns):
        for name, (contender, tree) in contenders.items():
            path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
            turn = ["--turn", contender, given.model, given.tail, str(given.frames)]
            output = subprocess.check_output(
                [sys.executable, __file__, *turn], env={**os.environ, "PYTHONPATH": path}
            )
            times[name].append(float(output))
    ours = statistics.median(times["edgerun"])
    print(f"{Path(given.model).name}, tail={given.tail}")
    for name, turns in times.items():
        median = statistics.median(turns)
        print(f"  {name:14}{median:6.2f} ms of CPU a frame {median / ours:5.1f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--turn"]:
        del sys.path[0]  # this folder, whose modules would hide others of the same name
        take_turn(*sys.argv[2:])
    else:
        main()
