"""What a stream costs the host, and how full it keeps a device.

EDGERUN_TEST_DATA=... python -m bench.pipeline [cost] [peak] [motion] [--rounds 3] [--of CHECKOUT]

`cost` is CPU time a frame on all threads, with a stand-in Metis that answers at once. `peak` goes
by the clock, on stand-ins that take 5 ms, so it needs a quiet machine. `motion` runs a real network
on people.mp4 twice, for some minutes, and only if named. `--of` measures another checkout, such as
0.2's, in the same way (0.2 needs a PyAV before 19). No figure here is a chip's.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import av
import cv2
import numpy as np

from bench import rigs, streams
from bench.race import Race
from edgerun import Line, Model, Stream, Tracker
from tests.support import numbered
from tests.support.clips import write_clip

CAMERAS = 16
# Width and height, bits a second, frames, and the most that a stream may cost over decoding.
CLIPS = [((640, 360), 1_000_000, 600, 2.3), ((1920, 1080), 4_000_000, 180, 1.25)]
OVER_A_LOOP = 1.3
PAUSE, PAUSE_EVERY = 0.04, 100  # seconds, frames


def film(path, size, bit_rate, count):
    """A slow pan across a street, with a sensor's noise."""
    width, height = size
    street = cv2.resize(rigs.photos()[0], (width + count, height))
    noise = np.random.default_rng(0).integers(0, 5, (height + count, width, 1), np.uint8)

    class Pictures:
        def __getitem__(self, n):
            if n == count:
                raise IndexError
            return cv2.add(street[:, n : n + width], noise[n : n + height].repeat(3, 2))

    options = {"preset": "veryfast", "b": str(bit_rate), "g": "60"}
    return write_clip(path, Pictures(), matrix="bt709", options=options, rate=30)


def check(rig, compute, clip):
    """With the real network, the stream finds and tracks what a loop over BGR frames does."""
    rig.chip.compute, rig.chip.is_strict, tracker = compute, True, Tracker()
    with rig.model.stream(clip, track=True) as stream:
        ours = list(itertools.islice(stream, 3))
    for result in ours:
        theirs = tracker.update(rig.model.predict(result.frame, conf=0.1), result.position)
        clear = theirs[theirs.scores > 0.45]
        assert len(clear)
        distances = np.abs(clear.boxes[:, None] - result.boxes).max(2)
        assert (distances.min(1) <= 0.01 * result.image_size[1]).all()
        assert ((result.track_ids[distances.argmin(1)] > 0) == (clear.track_ids > 0)).all()
    rig.learn([ours[0].frame]).predict(0)  # from here on, the chip copies this answer
    rig.chip.is_strict = False  # or its checks and its spoiling of buffers would count as ours
    return ours[0].frame


def decode(clip):
    with av.open(str(clip)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def race(title, contenders, rounds, at_most):
    """Each contender returns its number of frames."""
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            before, began = switches(), time.process_time()
            frames = contender()
            spent = time.process_time() - began
            runs[name].append((spent * 1e3 / frames, (switches() - before) / frames))
    Race(title, contenders, at_most=at_most).report(
        {name: median(ms for ms, _ in own) for name, own in runs.items()}
    )
    counts = (f"{median(count for _, count in own):.1f}" for own in runs.values())
    print(f"  thread switches a frame: {', '.join(counts)}")


def switches():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_nvcsw + usage.ru_nivcsw


def count(results):
    return sum(1 for _ in results)


def cost_of_video(rig, clip, limit, rounds):
    many, model = dict.fromkeys(range(CAMERAS), clip), rig.model
    contenders = {
        "decoding alone, on one thread": lambda: decode(clip),
        "stream": lambda: count(model.stream(clip, track=True)),
        f"stream of {CAMERAS} at once": lambda: count(model.stream(many, track=True)),
    }
    title = f"{clip.stem} H.264 to tracked YOLOv5 boxes, CPU time a frame"
    race(title, contenders, rounds, dict.fromkeys(list(contenders)[1:], limit))


def cost_of_arrays(rig, picture, rounds):
    arrays, model = [picture.copy() for _ in range(12)] * 50, rig.model
    contenders = {
        "predict in a loop": lambda: sum(len(model.predict(a, keep_raw=False)) > 0 for a in arrays),
        "stream": lambda: count(model.stream(arrays)),
    }
    title = f"{picture.shape[1]}x{picture.shape[0]} arrays, CPU time a frame"
    race(title, contenders, rounds, {"stream": OVER_A_LOOP})


def cost(folder, rounds):
    with rigs.forum_yolov5(folder) as rig:
        compute = rig.chip.compute
        for size, bit_rate, frames, limit in CLIPS:
            clip = film(folder / "{}x{}.mp4".format(*size), size, bit_rate, frames)
            picture = check(rig, compute, clip)
            cost_of_video(rig, clip, limit, rounds)
            cost_of_arrays(rig, picture, rounds)


def peak(folder, rounds):
    """Two models share the Metis's cores. The stand-in Hailo gives each a queue of its own."""
    for device in "hailo", "metis":
        (own := folder / device).mkdir()
        path, chip = numbered.write(own, device)
        chip.service_time = streams.SERVICE_TIME
        with chip.installed():
            if device == "hailo":
                most = streams.hailo_peak(path, 1)
            else:
                most = streams.metis_peak(next(own.rglob("model.json")), 1, 1)
            print(f"\nA stand-in {device} that takes 5 ms, whose peak is {most:.0f} runs a second")
            seconds = (False, True) if hasattr(Stream, "then") else (False,)
            for has_second, pause in itertools.product(seconds, (0, PAUSE)):
                share = runs_a_second(path, device, has_second, pause) / most
                name = "stream" + ".then" * has_second + ", with pauses" * bool(pause)
                print(f"  {name:42}{share:9.1%}   {streams.verdict(share >= 0.98)}", flush=True)


def runs_a_second(path, device, has_second, pause):
    halves = {"device_options": {"cores": 2}} if has_second and device == "metis" else {}
    pictures = [numbered.frame(7)] * 100_000

    def checked(results):
        for result in results:
            assert numbered.number_of(result) == 7
            if has_second:
                assert numbered.number_of(result.data["again"][0]) == 7
            if result.index % PAUSE_EVERY == 0:
                time.sleep(pause)
            yield result

    with numbered.open_model(path, **halves) as model, model.stream(pictures) as stream:
        if not has_second:
            return streams.rate(checked(stream), 2)
        with numbered.open_model(path, **halves) as second:
            frames = streams.rate(checked(stream.then(second, name="again", classes=[7])), 2)
            return frames * (2 if halves else 1)


def motion(_folder, _rounds):
    runs = {}
    with Model(rigs.DATA / "models/yolov5n.onnx", classes=["person"]) as model:
        for is_on in True, False:
            stream = model.stream(rigs.DATA / "media/people.mp4", track=True, motion=is_on)
            seen = [(r.reused, r.events) for r in stream.count(Line((600, 0), (600, 432)))]
            runs[is_on] = [(e.index, e.direction) for _, events in seen for e in events]
            share = 1 - np.mean([reused for reused, _ in seen])
            print(f"motion={is_on}: ran on {share:.1%} of the frames; {runs[is_on]}", flush=True)
    assert [way for _, way in runs[True]] == [way for _, way in runs[False]]
    assert len(runs[True]) == 6


def main():
    parts = {"cost": cost, "peak": peak, "motion": motion}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="cost|peak|motion")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--of", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    if arguments.of:  # this file, on that checkout's library and stand-ins
        command = [sys.executable, __file__, *arguments.parts, f"--rounds={arguments.rounds}"]
        environment = {**os.environ, "PYTHONPATH": str(arguments.of.resolve())}
        sys.exit(subprocess.call(command, env=environment))
    for name in arguments.parts or ("cost", "peak"):
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
