"""One thread for each model instance, and a time limit on a vendor call that has none.

The runtime ties an instance to one thread, so a frame's own thread cannot make the call. Nor does
an instance's thread prepare or decode frames, as its core would stand idle meanwhile.

A double-buffered instance answers each frame some calls later, and has no flush. While it owes an
answer and no frame waits, its thread feeds it fillers.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Generic, Protocol, TypeVar

from edgerun.core.arrays import Array
from edgerun.errors import CLOSED, DeviceError, DeviceTimeout
from edgerun.vendors.axelera.runtime import translate

_CLOSE_GRACE = 1.0  # seconds that `close` gives the frames on the device
_RECOVERY = "Close the model, check the card with `axdevice`, and open it again."


class Job:
    """One frame or batch. It holds its buffers, so that a late answer cannot overwrite another."""

    __slots__ = ("done", "error", "inputs", "outputs", "settled")

    def __init__(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.settled = False
        self.error: DeviceError | None = None
        self.done = threading.Lock()  # a bare lock wakes a thread sooner than a Future does
        self.done.acquire()

    def settle(self, error: DeviceError | None = None) -> None:
        """The first outcome stands. Call with the workers' lock held."""
        if not self.settled:
            self.settled = True
            self.error = error
            self.done.release()


class _Runner(Protocol):
    card: str
    delay: int  # a call gives the answer to the frame of so many calls before

    def check(self, before_call: Callable[[], None]) -> None:
        """Raise `DeviceError` unless test frames show that delay."""

    def run(self, inputs: Sequence[Array] | None, outputs: Sequence[Array] | None) -> None: ...


_Instance = TypeVar("_Instance", bound=_Runner)


@dataclass(eq=False)
class _Worker(Generic[_Instance]):
    instance: _Instance
    thread: threading.Thread | None = None
    # What each call that is not yet answered carried, oldest first. None is a filler.
    jobs: deque[Job | None] = field(default_factory=deque)
    started: float = 0.0  # its latest call
    hung: bool = False
    leaving: bool = False
    wake: SimpleQueue[None] = field(default_factory=SimpleQueue)

    @property
    def is_busy(self) -> bool:
        """Whether it owes an answer, and so is inside a vendor call or between two."""
        return any(self.jobs)

    def fail(self, error: Callable[[], DeviceError]) -> None:
        for job in filter(None, self.jobs):
            job.settle(error())


class Workers(Generic[_Instance]):
    """Deals frames to whichever instance is free.

    `release` is given each instance once, and never while that instance runs.
    """

    def __init__(self, timeout: float, release: Callable[[Sequence[_Instance]], None]) -> None:
        self.hung = 0
        self.cards: list[str] = []  # of each instance that takes frames; replaced whole
        self._timeout = min(timeout, threading.TIMEOUT_MAX)
        self._release = release
        self._waiting: deque[Job] = deque()
        self._lock = threading.RLock()  # the garbage collector may call `close` on any thread
        self._refusal: str | None = None
        self._workers: list[_Worker[_Instance]] = []  # replaced whole, so read without the lock
        self._idle: list[_Worker[_Instance]] = []  # last in, first woken: its cache is the warmest

    def add(self, instance: _Instance) -> None:
        """Returns once the instance takes frames, which a delayed one does only if checked."""
        check = Job((), ()) if instance.delay else None
        worker = _Worker(instance, jobs=deque([check] if check else []), started=time.monotonic())
        name = f"edgerun-{instance.card}"
        worker.thread = threading.Thread(target=self._serve, args=(worker,), name=name, daemon=True)
        with self._lock:
            try:
                if self._refusal:
                    raise DeviceError(self._refusal)
                worker.thread.start()
            except BaseException:
                worker.leaving = True
                self._release([instance])
                raise
            self._workers = [*self._workers, worker]
            self._list_cards()
        if check:
            self._wait(check)

    def dismiss(self, card: str, timeout: float) -> bool:
        """Release an instance on this card between two frames, unless it is the last."""
        with self._lock:
            staying = [w for w in self._workers if not (w.hung or w.leaving)]
            here = [worker for worker in staying if worker.instance.card == card]
            if len(staying) < 2 or not here:
                return False
            worker = min(here, key=lambda w: (w.is_busy, -w.started))  # the least likely hung
            worker.leaving = True
            worker.wake.put(None)
            self._list_cards()
        if worker.thread:
            worker.thread.join(min(timeout, threading.TIMEOUT_MAX))
        with self._lock:
            worker.leaving = not worker.is_busy  # one that is still running stays after all
            self._list_cards()
            return worker.leaving

    def run(self, job: Job) -> None:
        """Waiting for a core has no limit. Only a core that overruns `timeout` fails a frame."""
        try:
            with self._lock:
                if self._refusal:
                    raise DeviceError(self._refusal)
                self._wake_one()
                self._waiting.append(job)
            self._wait(job)
        except BaseException:  # after Ctrl-C too, nobody wants the frame any more
            with self._lock:
                self._withdraw(job)
                job.error = None  # a cycle through its traceback would hold the buffers
            raise

    def close(self) -> None:
        with self._lock:
            self._refuse(CLOSED)
            threads = [w.thread for w in self._workers if w.thread and not w.hung]
        deadline = time.monotonic() + min(self._timeout, _CLOSE_GRACE)
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))
        with self._lock:
            for worker in self._workers:
                if worker.is_busy:
                    self._abandon(worker, DeviceError, CLOSED)
            self._remove([worker for worker in self._workers if not worker.is_busy])

    def _wait(self, job: Job) -> None:
        seconds = self._timeout
        while not job.done.acquire(timeout=seconds):
            seconds = self._retire_hung()
        if job.error:
            raise job.error

    def _serve(self, worker: _Worker[_Instance]) -> None:
        if worker.instance.delay:
            self._check(worker)
        while self._take(worker):
            self._call(worker)
        with self._lock:
            if (worker.hung or worker.leaving) and worker in self._workers:
                self._remove([worker])
            self._wake_one()  # in case a frame had counted on this worker

    def _check(self, worker: _Worker[_Instance]) -> None:
        def before_call() -> None:
            if self._refusal or worker.hung:
                raise DeviceError(CLOSED)
            worker.started = time.monotonic()

        try:
            worker.instance.check(before_call)
        except Exception as error:
            self._fail(worker, error)
        else:
            with self._lock:  # the test frames that are still inside count as fillers
                worker.jobs.extend([None] * worker.instance.delay)

    def _call(self, worker: _Worker[_Instance]) -> None:
        sent, answered = worker.jobs[-1], worker.jobs[0]
        try:
            worker.instance.run(
                sent.inputs if sent else None, answered.outputs if answered else None
            )
        except Exception as error:
            self._fail(worker, error)

    def _fail(self, worker: _Worker[_Instance], cause: Exception) -> None:
        """Drops a double-buffered instance, as nothing says which frame it would answer next."""

        def error() -> DeviceError:
            return cause if isinstance(cause, DeviceError) else translate(cause, "run a frame")

        with self._lock:
            if not worker.instance.delay:
                worker.fail(error)
                return
            self._remove([worker])
            worker.fail(error)
            worker.jobs.clear()
            worker.leaving = True
            if not self._refusal and not self.cards:
                self._refuse(f"This model has no working instance left. {error()}")

    def _take(self, worker: _Worker[_Instance]) -> bool:
        """Hand back the job that the last call answered, and wait for the next. False to stop."""
        jobs = worker.jobs
        while True:
            with self._lock:
                if worker.hung:
                    jobs.clear()
                elif len(jobs) > worker.instance.delay:
                    if jobs[0]:
                        jobs[0].settle()
                    jobs.popleft()
                if worker in self._idle:
                    self._idle.remove(worker)
                stops = self._refusal or worker.hung or worker.leaving
                has_frame = self._waiting and not stops
                if has_frame or worker.is_busy:
                    jobs.append(self._waiting.popleft() if has_frame else None)
                    worker.started = time.monotonic()
                    return True
                if stops:
                    return False
                self._idle.append(worker)
            worker.wake.get()

    def _wake_one(self) -> None:
        if self._idle:
            self._idle[-1].wake.put(None)  # first, so that Ctrl-C cannot lose the worker
            self._idle.pop()

    def _withdraw(self, job: Job) -> None:
        job.settle()
        if job in self._waiting:
            self._waiting.remove(job)

    def _retire_hung(self) -> float:
        """Abandon the instances that have overrun. Returns the seconds until another could."""
        silence = f"did not answer within {self._timeout:g} s"
        with self._lock:
            now = time.monotonic()
            for worker in self._workers:
                if worker.is_busy and now >= worker.started + self._timeout:
                    message = f"The Metis {silence}; that core gets no more frames. {_RECOVERY}"
                    self._abandon(worker, DeviceTimeout, message)
            if not self._refusal and not self.cards:
                reason = f"Every core that this model holds is hung: each {silence}. {_RECOVERY}"
                self._refuse(reason, DeviceTimeout)
            oldest = min(
                (w.started for w in self._workers if w.is_busy and not w.hung), default=now
            )
        return max(self._timeout - (now - oldest), 0)

    def _abandon(self, worker: _Worker[_Instance], kind: type[DeviceError], message: str) -> None:
        """Its own thread releases the instance, if the call ever returns."""
        self.hung += not worker.hung
        worker.hung = True
        self._list_cards()
        worker.fail(partial(kind, message))

    def _refuse(self, reason: str, kind: type[DeviceError] = DeviceError) -> None:
        """Fail the frames that wait and all later ones, and tell the threads to stop."""
        self._refusal = reason
        while self._waiting:
            self._waiting.popleft().settle(kind(reason))
        for worker in self._workers:
            worker.wake.put(None)

    def _remove(self, workers: list[_Worker[_Instance]]) -> None:
        self._workers = [worker for worker in self._workers if worker not in workers]
        self._list_cards()
        self._release([worker.instance for worker in workers])

    def _list_cards(self) -> None:
        self.cards = [w.instance.card for w in self._workers if not (w.hung or w.leaving)]
