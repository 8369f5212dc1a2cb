"""What `record=` costs the host. Run: python bench/recording.py

The chip is the tests' stand-in, and its time is subtracted, so no figure here is a chip's.
Needs EDGERUN_TEST_DATA. Give --folder on the disk that you mean to record to.
"""

import argparse
import os
import sys
import tempfile
from itertools import islice
from pathlib import Path
from time import perf_counter, process_time

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import msgspec

from bench.race import FRAMES, ROUNDS, Race, Stages
from bench.rigs import FULL_HD, metis_build_of, photos
from edgerun import Model, Recording
from edgerun.runtime.recording.format import pack_frame, read_frame

BOUND_MB = 100  # soon reached, so that making room is part of the cost


def measure(rig, build, field, rounds):
    height, width = rig.frames[0].shape[:2]
    with Model(build, record=field, record_mb=BOUND_MB) as recorder:
        writer = recorder._inference.writer

        def predict(model, clock=perf_counter, then=lambda: None):
            def timed(frame):
                rig._showing = frame
                in_chip, started = rig.chip.seconds_in_run, clock()
                model.predict(rig.frames[frame])
                then()
                return Stages(all=(clock() - started - rig.chip.seconds_in_run + in_chip) * 1e3)

            return timed

        races = {
            "the caller's host time": {},
            "CPU time, with the writing thread's": {"clock": process_time, "then": writer.wait},
            "until the frame is on the disk": {"then": writer.wait},
        }
        for title, how in races.items():
            contenders = {"plain": predict(rig.model, **how), "record=": predict(recorder, **how)}
            idle = dict.fromkeys(contenders, lambda _: writer.wait())
            race = Race(f"YOLOv5n on a Metis, {width}x{height}: {title}", contenders, before=idle)
            race.run(rounds, len(rig.frames))
    assert recorder.stats.unrecorded == 0, "a lost frame would have cost nothing"
    megabytes = max(field.iterdir()).stat().st_size / 1e6
    rate = 1e3 / race.values["record="]
    print(f"\nA frame takes {megabytes:.2f} MB. This disk keeps up with about {rate:.0f} a second.")


def measure_video(field):
    """The picture's share of a file. The rest depends on the network's outputs."""
    video = Path(os.environ["EDGERUN_TEST_DATA"], "media", "people.mp4")
    with Model("shapes", record=field) as model, model.stream(video, every=20) as results:
        live = [result.frame for result in islice(results, 20)]
    sizes = []
    for kept, picture in zip(Recording(field), live, strict=True):
        assert (kept.image == picture).all()
        header, planes, _ = read_frame(kept.path)
        sizes.append(len(pack_frame(msgspec.structs.replace(header, answers=()), planes)))
    (height, width, _), kilobytes = picture.shape, sum(sizes) / len(sizes) / 1e3
    print(
        f"A video frame of {width}x{height}: {kilobytes:.0f} kB, from {picture.nbytes / 1e3:.0f}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="where to write; it is left as it was")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--frames", type=int, default=FRAMES)
    args = parser.parse_args()
    if "EDGERUN_TEST_DATA" not in os.environ:
        parser.error("set EDGERUN_TEST_DATA")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        measure_video(Path(folder, "video"))
        build = Path(folder, "build")
        with metis_build_of("yolov5n", build) as rig:
            for size in (640, 480), FULL_HD:
                rig.learn(photos(size)[: args.frames])
                measure(rig, build, Path(folder, f"field-{size[0]}"), args.rounds)


if __name__ == "__main__":
    main()
