"""Many frames with faults, and many openings: does anything leak, go missing or get mixed up?

    python bench/soak.py [--frames 200000] [--cycles 500] [--tracks 100000] [--device hailo]

Runs a tiny model on the tests' stand-ins. Linux only. The exit status is 1 if a target is missed.

Memory that is freed during a run could hide a leak. So free pages go back to the system before each
of several readings, and growth is the largest rise from any reading to a later one. Python's
objects are counted too, since small ones can leak for a long time into pages that it already has.
"""

import argparse
import gc
import logging
import os
import random
import sys
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise
from multiprocessing import get_context
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from edgerun import DeviceError, DeviceTimeout, Line, Model, ModelError
from edgerun.core.buffers import return_free_memory
from tests.support import numbered
from tests.support.numbered import CLASSES, DEVICES, frame, number_of

MOST_GROWTH_MB, MOST_NEW_OBJECTS = 5, 10_000
READINGS = 10  # at even steps; the first step is the warm-up
MOST_FAULTS = 200  # in a long run, or it would mostly wait for hangs to time out
TIMEOUT = 0.25  # the model's, which each injected hang costs
PATIENCE = 10  # seconds before a future or a thread counts as left behind


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)  # of the library; all must stay at zero
    resident_mb: list = field(default_factory=list)
    objects: list = field(default_factory=list)

    def read_memory(self):
        gc.collect()
        return_free_memory()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        self.resident_mb.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
        self.objects.append(sys.getallocatedblocks())

    @property
    def misses(self):
        misses = [f"{name}: {count}" for name, count in self.faults.items() if count]
        if (growth := largest_rise(self.resident_mb)) >= MOST_GROWTH_MB:
            misses.append(f"grew by {growth:.1f} MB")
        if (growth := largest_rise(self.objects)) >= MOST_NEW_OBJECTS:
            misses.append(f"grew by {growth:,} objects")
        return misses

    def answered(self, number, result):
        self.counts["results"] += 1
        self.faults["wrong answers"] += number_of(result) != number % CLASSES**3

    def resolved(self, number, future, expected):
        is_done = future.done() or not wait([future], PATIENCE).not_done
        self.faults["unresolved futures"] += not is_done
        if is_done and isinstance(future.exception(), expected):
            self.counts["failures"] += 1
        elif is_done:
            self.answered(number, future.result())

    def compare_handles(self, before):
        deadline = time.monotonic() + PATIENCE
        while (extra := handles() - before) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.faults.update({f"{kind} left": extra[kind] for kind in before})

    def __str__(self):
        figures = [f"{count:,} {name}" for name, count in (self.counts | self.faults).items()]
        clean = [f"no {name}" for name, count in self.faults.items() if not count]
        verdict = f"MISSED ({'; '.join(self.misses)})" if self.misses else "met"
        return (
            f"  {', '.join(figures + clean)}\n"
            f"  resident MB: {' '.join(f'{reading:.1f}' for reading in self.resident_mb)}\n"
            f"  largest rise {largest_rise(self.resident_mb):.2f} MB and "
            f"{largest_rise(self.objects):,} objects: {verdict}"
        )


def largest_rise(readings):
    return max(now - least for now, least in zip(readings, accumulate(readings, min), strict=True))


def steps(count):
    edges = (count * step // READINGS for step in range(READINGS + 1))
    return [range(*pair) for pair in pairwise(edges)]


def handles():
    """Threads, those of native code included, and file descriptors."""
    folders = {"threads": "/proc/self/task", "file descriptors": "/proc/self/fd"}
    return Counter({kind: len(list(Path(folder).iterdir())) for kind, folder in folders.items()})


class FaultyRun:
    """Numbered frames through one model, whose chip now and then fails or hangs.

    In streams, a second model on the other vendor's stand-in reads each frame's number again.
    """

    def __init__(self, model, second, chip, report, fault_every, seed):
        self.model, self.second, self.chip, self.report = model, second, chip, report
        self._random, self._fault_every = random.Random(seed), fault_every
        self._until_fault = fault_every // 2

    def run(self, numbers):
        half = len(numbers) // 2
        self._stream(numbers[:half])
        self._submit(numbers[half:])

    def _stream(self, numbers):
        expected = iter(range(len(numbers)))

        def failed(error):
            self._end_hang(error)
            self.report.counts["failures"] += 1
            self.report.faults["frames out of order"] += error.index != next(expected)

        stream = self.model.stream(map(self._frame, numbers), on_error=failed)
        for result in stream.then(self.second, name="again", classes=range(0, CLASSES, 3)):
            for row in result:
                again = row.data["again"]
                expected_again = None if row.class_id % 3 else number_of(result)
                self.report.faults["wrong answers"] += (
                    again and number_of(again)
                ) != expected_again
            self.report.faults["frames out of order"] += result.index != next(expected)
            self.report.answered(numbers[result.index], result)

    def _submit(self, numbers):
        pending = deque()
        for number in numbers:
            future = self.model.submit(self._frame(number))
            future.add_done_callback(lambda done: self._end_hang(done.exception()))
            pending.append((number, future))
            if len(pending) > 64:
                self.report.resolved(*pending.popleft(), DeviceError)
        for number, future in pending:
            self.report.resolved(number, future, DeviceError)

    def _frame(self, number):
        self._until_fault -= 1
        if self._until_fault <= 0:
            self._until_fault = round(self._fault_every * self._random.uniform(0.5, 1.5))
            knob, name = self._random.choice([("fail", "errors"), ("hang", "hangs")])
            self.report.counts[f"injected {name}"] += 1
            with self.chip.lock:
                setattr(self.chip, knob, getattr(self.chip, knob) + 1)
        return frame(number)

    def _end_hang(self, error):
        """A call that never returned would keep its thread and its cores for good."""
        if isinstance(error, DeviceTimeout):
            self.chip.resume.set()
            self.chip.resume.clear()


def soak_frames(folder, device, frames, fault_every=1000, seed=0):
    path, chip = numbered.write(folder, device)
    report, fault_every = Report(), max(fault_every, frames // MOST_FAULTS)
    (folder / "second").mkdir()
    other, other_chip = numbered.write(folder / "second", "metis" if device == "hailo" else "hailo")
    with chip.installed(), other_chip.installed():
        one_cycle(path, Report(), random.Random(seed))  # starts the libraries' own thread pools
        before = handles()
        with (
            numbered.open_model(path, timeout=TIMEOUT) as model,
            numbered.open_model(other) as second,
        ):
            list(second.stream([frame(0)] * 1000))  # fills its recent timings, which are bounded
            run = FaultyRun(model, second, chip, report, fault_every, seed)
            for numbers in steps(frames):
                run.run(numbers)
                report.read_memory()
        report.compare_handles(before)
    stats, counts = model.stats, report.counts
    counts.update(reopens=stats.reopens)
    report.faults["lost frames"] = abs(frames - counts["results"] - counts["failures"])
    seen = (frames, counts["results"], counts["failures"])
    report.faults["miscounts"] = int((stats.frames, stats.results, stats.failures) != seen)
    return report


def one_cycle(path, report, dice):
    """Leaves a stream early, and closes with frames in flight."""
    numbers = range(first := dice.randrange(10_000), first + 8)
    with numbered.open_model(path) as model:
        report.answered(first, model.predict(frame(first)))
        for result in islice(model.stream(map(frame, numbers)), dice.randint(1, 8)):
            report.answered(numbers[result.index], result)
        futures = {number: model.submit(frame(number)) for number in numbers}
    for number, future in futures.items():
        report.resolved(number, future, ModelError)


def soak_cycles(folder, device, cycles, seed=0):
    path, chip = numbered.write(folder, device)
    report, dice = Report(), random.Random(seed)
    chip.service_time = 0.001
    with chip.installed():
        one_cycle(path, Report(), dice)
        before = handles()
        for step in steps(cycles):
            for _ in step:
                one_cycle(path, report, dice)
            report.read_memory()
        report.compare_handles(before)
    return report


def soak_tracks(folder, device, tracks, seed=0):
    """Twenty objects jump every third frame. Each track is asked about once, and counted."""
    path, chip = numbered.write(folder, device)
    report = Report()

    def jumping(outputs):
        top = int(outputs[0].reshape(255, -1)[5:85, 0].argmax())
        boxes = [[1.5 * x, top, 1.5 * x + 0.5, top + 0.4] for x in range(20)]
        return {"scores": [0.9] * 20, "class_ids": [0] * 20, "boxes": boxes}

    jumps = tracks // 20
    frames = (frame(n // 3 % 30) for n in range(3 * jumps))
    with (
        chip.installed(),
        Model(path, decoder=jumping, config={"preprocess": "unit"}) as model,
    ):
        stream = model.stream(frames, track=True).then(model, name="again", per="track")
        readings = {3 * step.stop - 1 for step in steps(jumps)}
        for result in stream.count(Line((9, 0), (9, 32))):
            report.counts["ended tracks"] += len(result.ended_tracks)
            if result.index in readings and len(result):
                report.read_memory()
    report.faults["tracks that never ended"] = 20 * jumps - report.counts["ended tracks"]
    report.faults["miscounts"] = int(model.stats.results != 23 * jumps)
    return report


SOAKS = {"frames": soak_frames, "cycles": soak_cycles, "tracks": soak_tracks}


def alone(run, *arguments, **keywords):
    """In a new process, or it would leak unseen into the pages that earlier work has freed."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(run, *arguments, **keywords).result()


def one_run(unit, device, count, seed):
    logging.getLogger("edgerun").setLevel(logging.ERROR)  # each reopening is a warning
    with tempfile.TemporaryDirectory() as folder:
        return SOAKS[unit](Path(folder), device, count, seed=seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--frames", type=int, default=200_000, help="for each device")
    parser.add_argument("--cycles", type=int, default=500, help="for each device")
    parser.add_argument(
        "--tracks", type=int, default=100_000, help="on the Metis, whatever --device says"
    )
    parser.add_argument("--device", choices=DEVICES, action="append")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if min(arguments.frames, arguments.cycles) < READINGS:
        parser.error(f"memory is read {READINGS} times, so give at least so many frames and cycles")
    runs = [
        (unit, device, getattr(arguments, unit), arguments.seed)
        for unit in SOAKS
        for device in (["metis"] if unit == "tracks" else arguments.device or DEVICES)
    ]
    misses = []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        reports = pool.map(lambda run: alone(one_run, *run), runs)
        for (unit, device, count, _), report in zip(runs, reports, strict=True):
            print(f"{device}, {count:,} {unit}\n{report}", flush=True)
            misses += report.misses
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
