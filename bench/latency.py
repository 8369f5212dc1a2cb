"""Host time beside the plain recipe, the peers and the floors. Run: make bench

The chips are the tests' stand-ins, and their time is subtracted, so no figure here is a chip's.
Needs EDGERUN_TEST_DATA. Arguments choose cases: python bench/latency.py yolov5 hailo
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
for threads in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS":
    os.environ[threads] = "1"
os.environ.update(YOLO_OFFLINE="1", RUST_LOG="error")


def main():
    import cv2

    from bench import cases, chart, startup, whole_images

    names = "yolov5", "yolov8", "masks", "hailo", "cameras", "scaling"
    known = {name: getattr(cases, name) for name in names}
    known |= {
        name: getattr(whole_images, name) for name in ("classifier", "hailo_input", "semantic")
    }
    known |= {"startup": startup.race, "first_start": startup.first_start}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(known))
    parser.add_argument("--plot", type=Path, help="write a chart of the host times to this file")
    parser.add_argument("--unpinned", action="store_true", help="let threads run on any core")
    args = parser.parse_args()
    if "EDGERUN_TEST_DATA" not in os.environ or not set(args.cases) <= known.keys():
        parser.error(f"set EDGERUN_TEST_DATA, and choose among {', '.join(known)}")
    if not cases.HAS_PEERS:
        print(
            "Ultralytics and EdgeFirst are not installed, so they sit out. `make bench` has them."
        )
    cv2.setNumThreads(1)
    if not args.unpinned:  # or the stand-in's copy would leave the heads in another core's cache
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    races = []
    for name in args.cases or known:
        with tempfile.TemporaryDirectory() as folder:
            races += known[name](Path(folder))
    if args.plot:
        chart.save([race for race in races if "host time" in race.title], args.plot)


if __name__ == "__main__":
    main()
