"""The timed loops: one frame at a time, the device kept full, and the device alone."""

import re
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from time import perf_counter, process_time

from edgerun.core.arrays import Array
from edgerun.model import Model
from edgerun.tools.bench.report import END_TO_END, Memory, Report, Run
from edgerun.tools.bench.workloads import Workload

LOOPS = 3  # each has its own warm-up
_SPARE_THREADS = 2  # one prepares and one decodes while the device is full


def measure(
    model: Model,
    workload: Workload,
    *,
    name: str,
    frames: int,
    warmup: int,
    advance: Callable[[], object] = lambda: None,
) -> Report:
    """`advance` is called once a frame: `LOOPS * (warmup + frames)` times."""

    def timed(loop: Iterable[object]) -> Run:
        """`loop` yields as each frame ends."""
        started, cpu_started = perf_counter(), process_time()
        for _ in loop:
            advance()
        return Run(frames, perf_counter() - started, process_time() - cpu_started)

    samples: dict[str, array[float]] = defaultdict(lambda: array("d"))
    timed(map(workload.run, range(warmup)))
    serial = timed(_one_at_a_time(workload, frames, samples))

    device = model._pipeline.device
    device.acquire_free_devices()  # as a stream does, and before the clock starts
    threads = device.depth if workload.pictures else device.backend.capacity + _SPARE_THREADS
    timed(_pipelined(model, workload, warmup, threads))
    pipelined = timed(_pipelined(model, workload, frames, threads))
    memory = _memory()

    buffers = [workload.device_inputs() for _ in range(threads)]
    timed(_device_alone(model, buffers, warmup))
    alone = timed(_device_alone(model, buffers, frames))

    notes = workload.notes
    if frames < 100:
        notes += ("With fewer than 100 frames, p99 is the slowest frame.",)
    return Report(
        model=name,
        device=model.device,
        inputs=workload.description,
        warmup=warmup,
        samples=dict(samples),
        serial=serial,
        pipelined=pipelined,
        device_alone=alone,
        threads=threads,
        memory=memory,
        notes=notes,
    )


def _one_at_a_time(
    workload: Workload, frames: int, samples: "dict[str, array[float]]"
) -> Iterator[None]:
    for number in range(frames):
        started = perf_counter()
        stages = workload.run(number)
        whole = (perf_counter() - started) * 1e3
        for stage, milliseconds in (*stages.items(), (END_TO_END, whole)):
            samples[stage].append(milliseconds)
        yield


def _pipelined(model: Model, workload: Workload, frames: int, threads: int) -> Iterator[object]:
    """Whole frames, with the device kept full."""
    if pictures := workload.pictures:
        # A list, since a stream copies each array that a generator gives it.
        return model.stream([pictures[number % len(pictures)] for number in range(frames)])
    return _from_threads(workload.run, frames, threads)


def _device_alone(
    model: Model, buffers: Sequence[Sequence[Array]], frames: int
) -> Iterator[object]:
    """The rate that no host code can pass. Each thread resends buffers of its own."""
    spare, own = list(buffers), threading.local()

    def send(_: int) -> None:
        if not hasattr(own, "inputs"):
            own.inputs = spare.pop()
        model._pipeline.device.run(own.inputs)

    return _from_threads(send, frames, len(buffers))


def _from_threads(call: Callable[[int], object], frames: int, threads: int) -> Iterator[object]:
    # Few frames wait at a time, so an error or Ctrl-C ends the run at once.
    pending: deque[Future[object]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for number in range(frames):
            pending.append(pool.submit(call, number))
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
