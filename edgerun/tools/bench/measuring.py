"""The timed loops: one frame at a time, the device kept full, the device alone, and decoding."""

import re
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from operator import add
from pathlib import Path
from time import perf_counter, process_time, time

import numpy as np

from edgerun.core.arrays import Array
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.tools.bench.report import DECODE, END_TO_END, Demand, Memory, Provenance, Report, Run
from edgerun.tools.bench.workloads import Then, Workload, device_inputs

_SPARE_THREADS = 2  # one prepares and one decodes while the device is full
# Of a stream's frame: how far its index and its position are from its source's last, and 1 if the
# network ran on it.
_STEP, _INTERVAL, _RAN = "step", "interval", "ran"


def count_loops(workload: Workload, then: Sequence[Then]) -> int:
    return (4 if workload.video else 3) + len(then)


def measure(
    model: Model,
    workload: Workload,
    provenance: Provenance,
    *,
    name: str,
    frames: int,
    warmup: int,
    then: Sequence[Then] = (),
    advance: Callable[[], object] = lambda: None,
) -> Report:
    """`advance` is called once a frame: `warmup + frames` times in each loop."""
    clock, video, device = _Clock(frames, warmup, advance), workload.video, model._inference.device
    decoding_alone = None
    decoded: _Samples = {}
    if video:
        decoding_alone, decoded = clock.time_endless(_decoding(video.frames()))
        serial, stages = clock.time_endless(_one_at_a_time(workload, video.frames()))
    else:
        serial, stages = clock.time(lambda count: _one_at_a_time(workload, range(count)))

    device.acquire_free_devices()  # as a stream does, and before the clock starts
    takes_tensors = not (workload.pictures or video)
    threads = device.backend.capacity + _SPARE_THREADS if takes_tensors else device.depth
    streamed = -model.stats.results
    if video:
        pipelined, loaded = clock.time_endless(_with_ages(video.results(model, then)))
    else:
        pipelined, loaded = clock.time(lambda count: _pipelined(model, workload, count, threads))
    streamed += model.stats.results
    memory = _memory()

    buffers = [workload.device_inputs() for _ in range(threads)]
    alone, _ = clock.time(lambda count: _device_alone(model, buffers, count))

    notes, dropped, demand = workload.notes, None, None
    if video:
        steps = np.array(loaded[_STEP]) / video.every
        if video.is_live:
            dropped = round(np.maximum(steps - 1, 0).sum())
        if (seconds := sum(loaded[_INTERVAL])) > 0:
            demand = Demand(
                video.count,
                float(steps.sum() / seconds),
                max(sum(loaded[_RAN]), 1) / frames,
                sum(_seconds_a_frame(second.model, streamed, clock) for second in then),
            )
        for samples in stages, loaded:
            samples[END_TO_END] = array("d", map(add, samples[END_TO_END], decoded[DECODE]))
        if video.restarts:
            notes += ("The video was too short and was played again, so opening it is timed too.",)
    if frames < 100:
        notes += ("With fewer than 100 frames, p99 is the slowest frame.",)
    return Report(
        model=name,
        device=model.device,
        inputs=workload.description,
        warmup=warmup,
        samples={**decoded, **stages},
        serial=serial,
        pipelined=pipelined,
        device_alone=alone,
        threads=threads,
        memory=memory,
        ages=loaded[END_TO_END],
        provenance=provenance,
        decoding_alone=decoding_alone,
        dropped=dropped,
        notes=notes,
        demand=demand,
    )


_Loop = Generator[Mapping[str, float], None, None]  # yields each frame's figures as it ends
_Samples = dict[str, "array[float]"]


@dataclass(frozen=True)
class _Clock:
    frames: int
    warmup: int
    advance: Callable[[], object]

    def time(self, loop: Callable[[int], _Loop]) -> tuple[Run, _Samples]:
        """`loop` runs so many frames, from an empty device to an empty one."""
        self._run(loop(self.warmup))
        return self._run(loop(self.frames))

    def time_endless(self, loop: _Loop) -> tuple[Run, _Samples]:
        """Opening a video is no frame's cost, so the first frame is never timed."""
        with closing(loop):
            next(loop)
            self._run(islice(loop, self.warmup))
            return self._run(islice(loop, self.frames))

    def _run(self, loop: Iterable[Mapping[str, float]]) -> tuple[Run, _Samples]:
        samples: _Samples = defaultdict(lambda: array("d"))
        started, cpu_started = perf_counter(), process_time()
        for figures in loop:
            for name, value in figures.items():
                samples[name].append(value)
            self.advance()
        run = Run(self.frames, perf_counter() - started, process_time() - cpu_started)
        return run, dict(samples)


def _decoding(frames: Iterable[object]) -> _Loop:
    """In CPU time: the clock would miss a decoder's own threads, and count a camera's pauses."""
    before = process_time()
    for _ in frames:
        now = process_time()
        yield {DECODE: (now - before) * 1e3}
        before = now


def _one_at_a_time(workload: Workload, frames: Iterable[object]) -> _Loop:
    for frame in frames:
        started = perf_counter()
        stages = workload.run(frame)
        yield {**stages, END_TO_END: (perf_counter() - started) * 1e3}


def _pipelined(model: Model, workload: Workload, frames: int, threads: int) -> _Loop:
    """Whole frames, with the device kept full."""
    if pictures := workload.pictures:
        # A list, since a stream copies each array that a generator gives it.
        listed = [pictures[number % len(pictures)] for number in range(frames)]
        return _with_ages(model.stream(listed, region=workload.region))
    return _from_threads(workload.run, frames, threads)


def _with_ages(results: Iterable[Result]) -> _Loop:
    """How old each frame is when its result arrives, and how far it is from its source's last."""
    latest: dict[object, tuple[int, float]] = {}
    for result in results:
        assert result.timestamp is not None
        assert result.index is not None
        age = (time() - result.timestamp) * 1e3
        now = result.index, result.position or 0.0
        before = min(latest.get(result.source, now), now)  # a file may have started again
        latest[result.source] = now
        step, interval = now[0] - before[0], now[1] - before[1]
        yield {END_TO_END: age, _STEP: step, _INTERVAL: interval, _RAN: not result.reused}


def _seconds_a_frame(second: Model, streamed: int, clock: _Clock) -> float:
    """The device time that a second model took for each of the frames `streamed`."""
    blank = np.zeros((64, 64, 3), np.uint8)
    buffers = [device_inputs(second, blank) for _ in range(second._inference.device.depth)]
    alone, _ = clock.time(lambda count: _device_alone(second, buffers, count))
    return second.stats.results / streamed / alone.fps


def _device_alone(model: Model, buffers: Sequence[Sequence[Array]], frames: int) -> _Loop:
    """The device's own rate, which bounds that of any host code.

    Each thread resends buffers of its own.
    """
    spare, own = list(buffers), threading.local()

    def send(_: int) -> None:
        if not hasattr(own, "inputs"):
            own.inputs = spare.pop()
        model._inference.device.run(own.inputs)

    return _from_threads(send, frames, len(buffers))


def _from_threads(call: Callable[[int], object], frames: int, threads: int) -> _Loop:
    def timed(number: int) -> Mapping[str, float]:
        started = perf_counter()
        call(number)
        return {END_TO_END: (perf_counter() - started) * 1e3}

    # Few frames wait at a time, so an error or Ctrl-C ends the run at once.
    pending: deque[Future[Mapping[str, float]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for number in range(frames):
            pending.append(pool.submit(timed, number))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _memory() -> Memory | None:
    """Linux only. `getrusage` would count the peak of the process that started this one."""
    try:
        status = Path("/proc/self/status").read_bytes()
    except OSError:
        return None
    kibibytes = dict(re.findall(rb"(VmRSS|VmHWM):\s*(\d+)", status))
    if len(kibibytes) < 2:
        return None
    return Memory(*(int(kibibytes[key]) * 1024 / 1e6 for key in (b"VmRSS", b"VmHWM")))
