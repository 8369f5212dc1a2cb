"""How well `stream` fills a device, and how fresh it keeps live cameras.

    python bench/streams.py [rates] [light] [live] [--seconds 10]

The chips are the tests' stand-ins with a set service time, so no figure here is a chip's. `rates`
needs EDGERUN_TEST_DATA, and `live` the server that tests/support/rtsp_server.py names.
"""

import argparse
import itertools
import json
import logging
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from bench.race import FRAMES
from bench.rigs import DATA, photos
from edgerun import Model
from edgerun.tools.scenes import draw_scene
from tests.support import builds, hailo_yolo, numbered, rtsp_server
from tests.support.networks import ANCHORS
from tests.support.standins.axelera import CORES, Metis, write_model_json
from tests.support.standins.hailo import Hailo

SERVICE_TIME, HD = 0.005, (1280, 720)
ROUNDS, WARM_UP = 3, 0.3
OVER_A_LOOP = 1.2
MOST_FPS = 20_000  # which no host reaches, so that the list of photos outlasts a run
CAMERAS, CAMERA_FPS, OVERLOAD = 4, 30, 2
AT_ONCE = {"metis": CORES, "metis batch 4": CORES, "hailo": 1}  # frames in one service time


@cache
def pictures():
    """Drawn scenes cost as much to resize as photos, and serve where the heads are made up."""
    if os.environ.get("EDGERUN_TEST_DATA"):
        return photos(HD)
    return [draw_scene(seed, *HD).image for seed in range(FRAMES)]


def verdict(is_met):
    return "met" if is_met else "MISSED"


def rate(frames, seconds):
    """Items a second from an endless iterator, once it is under way."""
    for span in WARM_UP, seconds:
        began, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < span:
            next(frames)
            count += 1
    return count / elapsed


def metis_peak(program, batch, seconds):
    """The vendor's calls and nothing else, from a thread for each instance."""
    from axelera import runtime

    def drive(connection):
        instance = connection.load_model_instance(model, num_sub_devices=batch, aipu_cores=batch)
        inputs, outputs = (
            [np.zeros(info.shape, np.int8) for info in side]
            for side in (model.inputs(), model.outputs())
        )
        return batch * rate((instance.run(inputs, outputs) for _ in itertools.count()), seconds)

    with runtime.Context() as context, ThreadPoolExecutor(CORES) as pool:
        model = context.load_model(str(program))
        connections = [context.device_connect(None, batch) for _ in range(CORES // batch)]
        return sum(pool.map(drive, connections))


def hailo_peak(path, seconds):
    """The vendor's calls and nothing else, with the queue always full."""
    from hailo_platform import HailoSchedulingAlgorithm, VDevice

    def submit():
        configured.wait_for_async_ready()
        configured.run_async([configured.create_bindings(inputs, outputs)])

    params = VDevice.create_params()
    params.scheduling_algorithm = HailoSchedulingAlgorithm.ROUND_ROBIN
    with VDevice(params) as device:
        model = device.create_infer_model(str(path))
        inputs, outputs = (
            {stream.name: np.zeros(stream.shape, np.uint8) for stream in side}
            for side in (model.inputs, model.outputs)
        )
        with model.configure() as configured:
            return rate(iter(submit, True), seconds)


def yolov5(folder, device):
    """The stand-in, a function that opens the model, and one that measures the stand-in's peak."""
    if device == "hailo":
        path = folder / "yolov5.hef"
        chip = Hailo(hailo_yolo.raw_heads(DATA, path))
        return chip, partial(Model, path, config={"anchors": ANCHORS}), partial(hailo_peak, path)
    manifest, batch = builds.forum_build(DATA, folder), 4 if "4" in device else 1
    for shape in manifest["input_shapes"] + manifest["output_shapes"]:
        shape[0] = batch
    (folder / "compiled_model_manifest.json").write_text(json.dumps(manifest))
    program = write_model_json(folder / "compiled_model", manifest)
    chip = Metis(builds.forum_chip(DATA, manifest), is_strict=False)
    return chip, partial(Model, folder), partial(metis_peak, program, batch)


def replay_real_answers(chip, open_model):
    """The chip computes each photo for `predict` and for `stream`, whose boxes must agree.

    From then on it only copies those answers in turn.
    """
    compute, answers, own, boxes = chip.compute, [], [], []
    chip.compute = lambda inputs: own.append(compute(inputs)) or own[-1]
    with open_model() as model:
        for photo in pictures():
            boxes.append(model.predict(photo).boxes)
            answers.append(own[0])  # the rest of a batch is filler
            own.clear()
        for result, expected in zip(model.stream(pictures()), boxes, strict=True):
            np.testing.assert_array_equal(result.boxes, expected)
    assert any(map(len, boxes)), "the model found nothing, so decoding would cost nothing"
    turns = itertools.cycle(answers)
    chip.compute = lambda _: next(turns)


def stream_rate(open_model, seconds):
    """Counts results, so never filler. The photos are a list, as a generator's would be copied."""
    frames = pictures() * int(MOST_FPS * (seconds + WARM_UP) / FRAMES)
    with open_model() as model, model.stream(frames) as stream:
        return rate(stream, seconds)


def loop_rate(open_model, seconds):
    with open_model() as model:
        return rate(map(model.predict, itertools.cycle(pictures())), seconds)


def light(folder, device, seconds):
    """As `rates`, with a quarter of the bytes to read back, to show what memory traffic costs."""
    if device != "hailo":
        rates(folder, device, seconds, five_classes, "YOLOv5 with 5 classes")


def five_classes(folder, device):
    batch, shapes = 4 if "4" in device else 1, [(1, 30, grid, grid) for grid in (80, 40, 20)]
    graph = builds.yolov5_tail(5, (640, 640), ANCHORS, (8, 16, 32), (0, 1, 2), sigmoid=False)
    builds.write_build(folder, (640, 640), shapes, builds.UNIT, graph=graph, batch=batch)
    heads = [np.full((1, *shape[2:], 64), -128, np.int8) for shape in shapes]
    heads[0][0, ::16, ::16, :6] = 100
    chip = Metis(lambda _: heads, is_strict=False)
    return chip, partial(Model, folder), partial(metis_peak, folder / "model.json", batch)


def rates(folder, device, seconds, build=yolov5, title="YOLOv5"):
    chip, open_model, peak_rate = build(folder, device)
    streaming, span = partial(stream_rate, open_model), seconds / ROUNDS
    contenders = [
        (SERVICE_TIME, peak_rate),
        (SERVICE_TIME, streaming),
        (SERVICE_TIME, partial(loop_rate, open_model)),
        (0, streaming),
        (0, partial(loop_rate, open_model)),
    ]
    runs = [[] for _ in contenders]
    with chip.installed():
        replay_real_answers(chip, open_model)
        for _ in range(ROUNDS):  # in turn, so that each sees the same machine
            for own, (chip.service_time, measure) in zip(runs, contenders, strict=True):
                own.append(measure(span))
    peak, stream, loop, most, free_loop = map(median, runs)
    nominal = AT_ONCE[device] / SERVICE_TIME
    print(f"\n{title} on {device}, {SERVICE_TIME * 1e3:g} ms a frame, 720p (nominal {nominal:g}/s)")
    for name, value, note in (
        ("stand-in driven directly", peak, ""),
        ("stream", stream, f"   target 95% of peak: {verdict(stream >= 0.95 * peak)}"),
        ("predict loop", loop, ""),
    ):
        shares = f"{value / peak:7.1%} of peak{value / nominal:8.1%} of nominal"
        print(f"  {name:28}{value:7.1f} frames/s {shares}{note}")
    print(f"  {'stream, no service time':28}{most:7.1f} frames/s   the most that this host feeds")
    gain = most / free_loop
    print(
        f"  {'loop, no service time':28}{free_loop:7.1f} frames/s   the stream is {gain:.2f} of it"
        f"   target {OVER_A_LOOP}: {verdict(gain >= OVER_A_LOOP)}"
    )


def restart(server):
    """Returns the time at which it was back."""
    server.kill()
    time.sleep(1)
    server.start()
    return time.monotonic()


def watch(model, server, seconds):
    """Each result's source, two ages, and whether all cameras were up; and the time to recover.

    Runs for `seconds` with all cameras up, half before a restart of the server and half after.
    """
    names = [f"camera {number}" for number in range(CAMERAS)]
    with model.stream(dict.fromkeys(names, server.address())) as stream:
        rows = []

        def take(is_done, *, is_steady):
            watchdog = threading.Timer(seconds + 60, stream.close)
            watchdog.start()
            try:
                while not is_done():
                    if (result := next(stream, None)) is None:
                        sys.exit("Not all cameras gave frames within a minute.")
                    ages = time.time() - result.timestamp, rtsp_server.age_of(result.frame)
                    rows.append((result.source, *ages, is_steady))
            finally:
                watchdog.cancel()

        def take_half():
            deadline = time.monotonic() + seconds / 2
            take(lambda: time.monotonic() > deadline, is_steady=True)

        take(lambda: len(model.stats.sources) == CAMERAS, is_steady=False)
        take_half()
        with ThreadPoolExecutor(1) as other:
            back = other.submit(restart, server)
            take(lambda: model.stats.reconnects >= CAMERAS, is_steady=False)
        recovery = time.monotonic() - back.result()
        take_half()
    return rows, recovery


def live(folder, device, seconds):
    if not rtsp_server.is_installed():
        sys.exit(f"This case {rtsp_server.MISSING}")
    service_time = AT_ONCE[device] * OVERLOAD / (CAMERAS * CAMERA_FPS)
    with (
        numbered.running(folder, device, service_time=service_time) as (model, _),
        rtsp_server.Server(CAMERA_FPS) as server,
    ):
        rows, recovery = watch(model, server, seconds)
    print(
        f"\n{CAMERAS} RTSP cameras at {CAMERA_FPS} frames/s on {device}, which takes "
        f"{AT_ONCE[device] / service_time:g}/s at {service_time * 1e3:.1f} ms each"
    )
    report_live(rows, model.stats, 3 / CAMERA_FPS + service_time, seconds)
    print(f"  {model.stats.reconnects} reconnects, the last {recovery:.1f} s after the restart")


def report_live(rows, stats, limit, seconds):
    sources, own_ages, true_ages, is_steady = map(np.array, zip(*rows, strict=True))
    for name, ages in ("timestamp", own_ages), ("sender", true_ages):
        p50, p99, most = np.percentile(ages, (50, 99, 100)) * 1e3
        print(
            f"  age from the {name:10} p50 {p50:.0f}, p99 {p99:.0f}, max {most:.0f} ms; "
            f"{(ages >= limit).sum()} of {len(ages)} reach {limit * 1e3:.0f} ms: "
            f"{verdict(ages.max() < limit)}"
        )
    shares = np.array(list(Counter(sources[is_steady]).values()))
    spread = np.ptp(shares) / shares.mean()
    print(
        f"  with all cameras up: {shares.sum() / seconds:.1f} results/s, shares {shares.tolist()}, "
        f"{spread:.1%} apart: {verdict(len(shares) == CAMERAS and spread <= 0.1)}"
    )
    adds_up = stats.queue_depth == 0 and stats.results == len(rows)
    print(
        f"  {stats.frames} frames = {len(rows)} results + {stats.drops} drops + "
        f"{stats.failures} failures: {verdict(adds_up)}"
    )


def main():
    known = {"rates": rates, "light": light, "live": live}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(known))
    parser.add_argument("--seconds", type=float, default=10, help="for each figure")
    parser.add_argument("--device", choices=numbered.DEVICES, action="append")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(known):
        parser.error(f"no case {', '.join(unknown)}; there are {', '.join(known)}")
    if "rates" in (arguments.cases or known) and not os.environ.get("EDGERUN_TEST_DATA"):
        parser.error("rates needs EDGERUN_TEST_DATA")
    logging.getLogger("edgerun").setLevel(logging.ERROR)
    for case in arguments.cases or known:
        for device in arguments.device or numbered.DEVICES:
            with tempfile.TemporaryDirectory() as folder:
                known[case](Path(folder), device, arguments.seconds)


if __name__ == "__main__":
    main()
