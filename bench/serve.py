"""What does `edgerun serve` cost with no viewer, and what does a burst of requests leave behind?

    python bench/serve.py [--seconds 8] [--rounds 3] [--requests 200]

A tiny model on the tests' Hailo stand-in and a small camera make a frame as cheap as it can be, so
the server's share is at its largest. Its database is on. In a second case both count a box that
crosses a line twice a second. Linux only. The exit status is 1 if a target is missed.
"""

import argparse
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from edgerun import Line, Model
from edgerun.serve import serve
from edgerun.tools.scenes import draw_scene
from tests.serve.rigs import Camera, Client, encoded, free_port, until
from tests.support import numbered

MOST_CPU_RATIO = 1.10
MOST_GROWTH_MB = 10
SETTLE_SECONDS = 2  # the server returns free memory after a second with no request


class Swing:
    """A decoder whose one box goes to and fro."""

    frames = 0

    def __call__(self, _outputs) -> dict:
        self.frames += 1
        left = 2 + abs(self.frames % 30 - 15) * 1.2
        return {"scores": [0.9], "class_ids": [0], "boxes": [[left, 10, left + 10, 22]]}


def child(mode: str, port: str, case: str, *sources: str) -> None:
    """Streams or serves. For each line of input, prints its CPU seconds and results so far."""

    def report() -> None:
        for _ in sys.stdin:
            print(time.process_time(), model.stats.results, flush=True)

    with tempfile.TemporaryDirectory() as folder:
        path, chip = numbered.write(Path(folder), "hailo")
        chip.service_time, counts = 0.005, case == "counting"
        own = {"decoder": Swing(), "config": {"preprocess": "bytes"}}
        with (
            chip.installed(),
            Model(path, **own) if counts else numbered.open_model(path) as model,
        ):
            threading.Thread(target=report, daemon=True).start()
            stream = model.stream(*sources, track=counts) if sources else model
            if counts:
                stream.count(Line(("50%", "0%"), ("50%", "100%")))
            if mode == "serve":
                serve(stream, port=int(port), state=folder)
                return
            signal.signal(signal.SIGTERM, lambda *_: stream.close())
            for _ in stream:
                pass


@contextmanager
def started(mode: str, client: Client, case: str, *sources: str):
    command = [sys.executable, __file__, "--child", mode, str(client.port), case, *sources]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        try:
            until(lambda: mode != "serve" or client.is_listening(), 120)
            yield process
        finally:
            process.terminate()


def usage(process: subprocess.Popen) -> tuple[float, int]:
    print(file=process.stdin, flush=True)
    seconds, results = process.stdout.readline().split()
    return float(seconds), int(results)


def cpu_ratio(case: str, seconds: float, rounds: int) -> float:
    """The two run side by side, so that they meet the same machine."""
    client, ratios = Client(free_port()), []
    with (
        Camera(interval=1 / 30) as camera,
        started("stream", client, case, camera.address) as bare,
        started("serve", client, case, camera.address) as server,
    ):
        until(lambda: all(usage(process)[1] > 30 for process in (bare, server)), 120)
        for _ in range(rounds):
            before = [usage(bare), usage(server)]
            time.sleep(seconds)
            pairs = zip(before, [usage(bare), usage(server)], strict=True)
            alone, served = (1e3 * (b[0] - a[0]) / (b[1] - a[1]) for a, b in pairs)
            print(f"CPU a frame, {case}: stream {alone:.3f} ms, serve {served:.3f} ms")
            ratios.append(served / alone)
        assert client.metrics()["edgerun_database_up",]
        assert case != "counting" or client.get("/totals").json["rows"]
    return statistics.median(ratios)


def burst(requests: int) -> tuple[Counter, float, float]:
    """The statuses of three bursts, and the resident megabytes before and after."""
    client, photo = Client(free_port()), encoded(draw_scene(0, 1920, 1080).image, ".jpg")
    together = threading.Barrier(requests)

    def post(_: int) -> int:
        together.wait()
        return client.post("/predict", photo).status

    def megabytes() -> float:
        time.sleep(SETTLE_SECONDS)
        return client.metrics()["process_resident_memory_bytes",] / 1e6

    with started("serve", client, "plain"), ThreadPoolExecutor(requests) as pool:
        for _ in range(3):
            client.post("/predict", photo)
        before = megabytes()
        statuses = Counter(status for _ in range(3) for status in pool.map(post, range(requests)))
        return statuses, before, megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return child(*args.child)

    ratios = {case: cpu_ratio(case, args.seconds, args.rounds) for case in ("plain", "counting")}
    for case, ratio in ratios.items():
        print(f"With no viewer, {case}: {ratio:.3f} times as much (at most {MOST_CPU_RATIO}).")
    ratio = max(ratios.values())
    statuses, before, after = burst(args.requests)
    print(f"Three times {args.requests} requests at once, by status: {dict(statuses)}")
    print(f"Memory: {before:.1f} MB, then {after:.1f} MB (at most {MOST_GROWTH_MB} more).")
    is_answered = statuses[200] and set(statuses) <= {200, 503}
    sys.exit(ratio > MOST_CPU_RATIO or after - before > MOST_GROWTH_MB or not is_answered)


if __name__ == "__main__":
    main()
