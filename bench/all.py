"""Every bench in turn, each in a process of its own: make bench

    python -m bench.all [NAME...] [--quick]

A bench that lacks its data or a program is skipped, with the reason. The exit status is 1 if one
fails, as when its answers are wrong. A missed target is printed as MISSED, and is no failure here,
except in `soak`, `serve` and `crashes`, which say so with their own status.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from tests.support import rtsp_server


class Bench(NamedTuple):
    command: str
    quick: str  # further arguments that only show that it runs
    needs_data: bool = True


BENCHES = {
    "latency": Bench("latency --plot build/performance.png", "hailo"),
    "video": Bench("video --rounds 3", "--frames 30 --rounds 1"),
    "pipeline": Bench("pipeline", "cost --rounds 1"),
    "application": Bench("application --frames 60 --rounds 3", "--frames 8 --rounds 1"),
    "pictures": Bench("pictures", "--rounds 1"),
    "faces": Bench("faces", "--rounds 1"),
    "recording": Bench("recording", "--rounds 1 --frames 2"),
    "tracking": Bench("tracking --rounds 3", "--rounds 1"),
    "rates": Bench("streams rates --seconds 2.4", "--seconds 0.3 --device hailo"),
    "light": Bench("streams light --seconds 2.4", "--seconds 0.3 --device metis", False),
    "live": Bench("streams live --seconds 4", "--seconds 1 --device hailo", False),
    "growth": Bench("growth", "--rounds 1", False),
    "serve": Bench("serve --seconds 4", "--seconds 1 --rounds 1 --requests 20", False),
    "crashes": Bench("crashes", "--kills 1 --events-a-day 100", False),
    "soak": Bench(
        "soak --frames 20000 --cycles 50 --tracks 20000",
        "--frames 500 --cycles 10 --tracks 4000",
        False,
    ),
}


def why_not(name):
    if BENCHES[name].needs_data and not os.environ.get("EDGERUN_TEST_DATA"):
        return "needs EDGERUN_TEST_DATA, which docs/architecture.md describes"
    if name == "live" and not rtsp_server.is_installed():
        return rtsp_server.MISSING
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHES))
    parser.add_argument("--quick", action="store_true", help="too few frames to mean anything")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHES):
        parser.error(f"no bench {', '.join(unknown)}; there are {', '.join(BENCHES)}")
    Path("build").mkdir(exist_ok=True)
    outcomes, has_failed = {}, False
    for name in arguments.names or BENCHES:
        if reason := why_not(name):
            outcomes[name] = f"skipped: {reason}"
            continue
        command = f"bench.{BENCHES[name].command} {BENCHES[name].quick * arguments.quick}"
        print(f"\n=== python -m {command}", flush=True)
        started = monotonic()
        status = subprocess.run([sys.executable, "-m", *command.split()], check=False).returncode
        outcomes[name] = f"{'FAILED after' if status else 'ran in'} {monotonic() - started:.0f} s"
        has_failed |= bool(status)
    print("\n=== Summary")
    for name, outcome in outcomes.items():
        print(f"  {name:13}{outcome}")
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
