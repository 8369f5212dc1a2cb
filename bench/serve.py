"""What does `edgerun serve` cost with no viewer, and what does a burst of requests leave behind?

    python bench/serve.py [--seconds 8] [--rounds 3] [--requests 200]

A tiny model on the tests' Hailo stand-in and a small camera make a frame as cheap as it can be, so
the server's share is at its largest. Linux only. The exit status is 1 if a target is missed.
"""

import argparse
import json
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

from edgerun import Model
from edgerun.cli import main as edgerun
from edgerun.tools.scenes import draw_scene
from tests.serve.rigs import Camera, Client, encoded, free_port, until
from tests.support import numbered

MOST_CPU_RATIO = 1.10
MOST_GROWTH_MB = 10
SETTLE_SECONDS = 2  # the server returns free memory after a second with no request


def child(mode: str, port: str, *sources: str) -> None:
    """Streams or serves. For each line of input, prints its CPU seconds and results so far."""
    models, open_model = [], Model.__init__

    def remember(model: Model, *arguments, **keywords) -> None:
        open_model(model, *arguments, **keywords)
        models.append(model)

    def report() -> None:
        for _ in sys.stdin:
            print(time.process_time(), models[0].stats.results if models else -1, flush=True)

    Model.__init__ = remember
    threading.Thread(target=report, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        path, chip = numbered.write(Path(folder), "hailo")
        chip.service_time = 0.005
        with chip.installed():
            if mode == "serve":
                anchors = f"anchors={json.dumps(numbered.ANCHORS)}"
                edgerun(["serve", str(path), *sources, "--port", port, "--config", anchors])
            with numbered.open_model(path) as model, model.stream(*sources) as stream:
                signal.signal(signal.SIGTERM, lambda *_: stream.close())
                for _ in stream:
                    pass


@contextmanager
def started(mode: str, port: int, *sources: str):
    command = [sys.executable, __file__, "--child", mode, str(port), *sources]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True) as process:
        try:
            if mode == "serve":
                assert any(line.startswith("Serving") for line in process.stderr)
            yield process
        finally:
            process.terminate()


def usage(process: subprocess.Popen) -> tuple[float, int]:
    print(file=process.stdin, flush=True)
    seconds, results = process.stdout.readline().split()
    return float(seconds), int(results)


def cpu_a_frame(seconds: float) -> dict[str, float]:
    """Milliseconds. The two run side by side, so that they meet the same machine."""
    with (
        Camera(interval=1 / 30) as camera,
        started("stream", 0, camera.address) as bare,
        started("serve", free_port(), camera.address) as server,
    ):
        processes = {"stream": bare, "serve": server}
        until(lambda: all(usage(process)[1] > 30 for process in processes.values()), 120)
        before = {mode: usage(process) for mode, process in processes.items()}
        time.sleep(seconds)
        after = {mode: usage(process) for mode, process in processes.items()}
    return {
        mode: 1e3 * (after[mode][0] - cpu) / (after[mode][1] - results)
        for mode, (cpu, results) in before.items()
    }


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

    with started("serve", client.port), ThreadPoolExecutor(requests) as pool:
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

    rounds = [cpu_a_frame(args.seconds) for _ in range(args.rounds)]
    for one in rounds:
        print(f"CPU a frame: stream {one['stream']:.3f} ms, serve {one['serve']:.3f} ms")
    ratio = statistics.median(one["serve"] / one["stream"] for one in rounds)
    print(f"With no viewer, serve costs {ratio:.3f} times as much (at most {MOST_CPU_RATIO}).")
    statuses, before, after = burst(args.requests)
    print(f"Three times {args.requests} requests at once, by status: {dict(statuses)}")
    print(f"Memory: {before:.1f} MB, then {after:.1f} MB (at most {MOST_GROWTH_MB} more).")
    is_answered = statuses[200] and set(statuses) <= {200, 503}
    sys.exit(ratio > MOST_CPU_RATIO or after - before > MOST_GROWTH_MB or not is_answered)


if __name__ == "__main__":
    main()
