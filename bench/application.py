"""A whole application, from a 1080p H.264 file to boxes, in CPU time a frame.

    EDGERUN_TEST_DATA=... python -m bench.application [--frames 90] [--rounds 5]

All run YOLOv8n: edgerun and the recipe as a build on the Metis stand-in, and Ultralytics from the
ONNX file. Each one's network computes each frame once, for the check of the answers. From then on
it copies that answer, and the CPU time inside the network's call is subtracted. So no figure here
is a chip's, and Ultralytics gets for free the end of the head, which a Metis leaves to the host.
"""

import argparse
import importlib.util
import os
import tempfile
import zlib
from functools import partial
from pathlib import Path
from statistics import median
from time import process_time, thread_time
from unittest import mock

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # idle pools spin, on the clock
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

import cv2
import numpy as np

from bench import recipes, rigs
from bench.race import Race
from bench.video import DECODING, decode, film
from tests.support import builds
from tests.support.standins.axelera import ModelInstance

NETWORK = "yolov8n-w8"
in_networks = []  # the CPU seconds of each call


def off_the_clock(call):
    def timed(*arguments):
        started = thread_time()
        answer = call(*arguments)
        in_networks.append(thread_time() - started)
        return answer

    return timed


def remembering(compute):
    """Knows an input by a sample of its values, since a stream's frames come in any order."""
    answers = {}

    def network(inputs):
        key = zlib.crc32(inputs[0].reshape(-1)[::257].tobytes())
        if key not in answers:
            answers[key] = compute(inputs)
        return answers[key]

    return network


def as_device(compute):
    """The answer arrives in a fresh copy, as the stand-in's does."""
    network = remembering(compute)
    return off_the_clock(lambda inputs: [output.copy() for output in network(inputs)])


def edgerun_loop(model, clip, **arguments):
    return [result.boxes for result in model.stream(clip, **arguments)]


def recipe_loop(rig, device, clip):
    capture, boxes = cv2.VideoCapture(str(clip)), []
    while (frame := capture.read()[1]) is not None:
        heads = device([recipes.to_metis(frame, rig.manifest)])
        [raw] = builds.run(rig.graph, builds.read_outputs(rig.manifest, heads))
        boxes.append(recipes.yolov8_boxes(raw, frame.shape))
    capture.release()
    return boxes


def ultralytics_loops(clip, folder):
    """Its documented `predict` and `track`, with nothing replaced but the session's `run`."""
    os.environ["YOLO_CONFIG_DIR"] = str(folder)
    import torch
    from ultralytics import YOLO

    path = rigs.DATA / "models" / f"{NETWORK}.onnx"
    device = as_device(partial(builds.run, builds.session(path)))
    settings = {"conf": 0.25, "iou": 0.45, "verbose": False, "project": folder}

    def loop(method, **arguments):
        yolo = YOLO(path, task="detect")
        run = partial(getattr(yolo, method), **settings | arguments)
        run(rigs.photos()[0])  # makes its session
        yolo.predictor.model.backend.session.run = lambda _, feed: device(list(feed.values()))
        torch.set_num_threads(1)
        return lambda: [result.boxes.xyxy.numpy() for result in run(str(clip), stream=True)]

    return loop("predict"), loop("track", tracker="bytetrack.yaml")


def race(title, contenders, clip, count, rounds):
    ours, *others = (contender() for contender in contenders.values())
    assert len(ours) == count
    for theirs in others:  # int8 against float, and two ways to BGR, move boxes near the threshold
        rigs.check_boxes(ours, theirs, share=0.8, overlap=0.8)
    contenders = {**contenders, DECODING: partial(decode, clip)}
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            in_networks.clear()
            started = process_time()
            contender()
            runs[name].append((process_time() - started - sum(in_networks)) * 1e3 / count)
    title += f", {np.mean(list(map(len, ours))):.1f} a frame: CPU time a frame"
    Race(title, contenders).report({name: median(times) for name, times in runs.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--frames", type=int, default=90)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if "EDGERUN_TEST_DATA" not in os.environ:
        parser.error("set EDGERUN_TEST_DATA")
    cv2.setNumThreads(1)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(ModelInstance, "run", off_the_clock(ModelInstance.run)),
        rigs.metis_build_of(NETWORK, Path(folder, "build")) as rig,
    ):
        clip = film(Path(folder, "street.mp4"), arguments.frames)
        device = as_device(rig.chip.compute)
        rig.chip.compute, rig.chip.is_strict = remembering(rig.chip.compute), False
        plain = {
            "edgerun": partial(edgerun_loop, rig.model, clip),
            "OpenCV and the recipe": partial(recipe_loop, rig, device, clip),
        }
        tracked = {"edgerun": partial(edgerun_loop, rig.model, clip, track=True)}
        if importlib.util.find_spec("ultralytics"):
            loops = ultralytics_loops(clip, Path(folder))
            plain["Ultralytics"], tracked["Ultralytics, with ByteTrack"] = loops
        else:
            print("Ultralytics is not installed, so it sits out. `make bench` has it.")
        for what, contenders in ("boxes", plain), ("tracked boxes", tracked):
            race(f"1080p H.264 to {what}", contenders, clip, arguments.frames, arguments.rounds)


if __name__ == "__main__":
    main()
