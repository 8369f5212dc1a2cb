"""CPU time a frame of `stream` on 1080p H.264, against decoding alone. The chip takes no time.

EDGERUN_TEST_DATA=... python -m bench.video [--frames 240] [--rounds 5]
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from time import process_time

import av
import cv2
import numpy as np

from bench import rigs
from bench.race import Race
from tests.support.clips import write_clip

BIT_RATE = 6_000_000  # a surveillance camera's main stream
DECODING = "decoding alone (PyAV)"


def film(path, count, is_busy=True):
    """A slow pan across a street, with a sensor's noise. Or a still one, the cheapest to decode."""
    street = cv2.resize(rigs.photos()[0], (1920 + count, 1080))
    noise = np.random.default_rng(0).integers(0, 5, (1080 + count, 1920, 1), np.uint8)

    class Pictures:
        def __getitem__(self, n):
            if n == count:
                raise IndexError
            if not is_busy:
                return street[:, :1920]
            return cv2.add(street[:, n : n + 1920], noise[n : n + 1080].repeat(3, 2))

    options = {"preset": "veryfast", "b": str(BIT_RATE), "g": "60"}
    return write_clip(path, Pictures(), matrix="bt709", options=options, rate=30)


def check(rig, clip):
    """With the real network, the planes find what the BGR frame does."""
    with rig.model.stream(clip, every=10) as stream:
        ours = [result for _, result in zip(range(3), stream, strict=False)]
    theirs = [rig.model.predict(result.frame) for result in ours]
    for one, other in zip(ours + theirs, theirs + ours, strict=True):
        clear = one.boxes[one.scores > 0.3]
        assert (np.abs(clear[:, None] - other.boxes).max(2).min(1) <= 2).all()
        assert len(clear)
    rig.learn([ours[0].frame]).predict(0)  # from here on, the chip copies this answer


def decode(clip):
    with av.open(str(clip)) as container:
        container.streams.video[0].codec_context.thread_count = 1  # as `stream` has it
        return sum(1 for _ in container.decode(video=0))


def opencv_and_predict(model, clip):
    capture = cv2.VideoCapture(str(clip))
    while (answer := capture.read())[0]:
        model.predict(answer[1], keep_raw=False)


def race(rig, clip, count, rounds):
    model = rig.model
    contenders = {
        DECODING: lambda: decode(clip),
        "stream": lambda: sum(map(len, model.stream(clip))),
        "stream, every=5": lambda: sum(map(len, model.stream(clip, every=5))),
        "stream, with result.frame": lambda: sum(r.frame.size for r in model.stream(clip)),
        "OpenCV's VideoCapture and predict": lambda: opencv_and_predict(model, clip),
    }
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            started = process_time()
            contender()
            runs[name].append((process_time() - started) * 1e3 / count)
    title = f"1080p H.264 of a {clip.stem} scene to YOLOv5 boxes, CPU time a frame"
    return Race(title, contenders, at_most={"stream": 1.4}).report(
        {name: median(times) for name, times in runs.items()}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=240)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for scene in "busy", "still":
        with tempfile.TemporaryDirectory() as name:
            clip = film(Path(name, f"{scene}.mp4"), arguments.frames, scene == "busy")
            assert decode(clip) == arguments.frames
            Path(name, "build").mkdir()
            with rigs.forum_yolov5(Path(name, "build")) as rig:
                check(rig, clip)
                race(rig, clip, arguments.frames, arguments.rounds)


if __name__ == "__main__":
    main()
