"""A model's one queue of frames, and the threads that take them through the device.

KeyboardInterrupt can arrive on a caller's thread between any two calls. So callers only ever add
to the queue or set a flag, and the pool's own threads do all that has to be undone.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic, perf_counter, sleep
from typing import Any

from edgerun.core.wakeup import Flag
from edgerun.errors import CLOSED, DeviceBusy, ModelError
from edgerun.runtime.job import Job, T, Work
from edgerun.runtime.stats import Outcome, StatsCollector

_CLOSE_GRACE = 1.0  # seconds that `close` gives the running jobs
_DRAIN_POLL = 0.002
_THREADS_PER_SLOT = 8  # at most; more than one only while futures' callbacks are slow


class _ThreadState(threading.local):
    in_pool = False
    in_job = False
    is_free = False  # it is delivering a finished job, and will then take another


class Dispatcher:
    """Runs jobs in the order of their arrival, `depth()` at a time. A job may wait for any time.

    Unlike a `ThreadPoolExecutor` it can hold callers back, and never holds up an exit.
    """

    def __init__(self, depth: Callable[[], int], stats: StatsCollector) -> None:
        self._depth, self._stats = depth, stats
        self._lock = threading.RLock()  # a signal handler or the garbage collector may close
        self._waiting: deque[Job[Any]] = deque()
        self._unfinished: set[Job[Any]] = set()  # waiting or running
        self._running = self._in_callbacks = self._finished = 0
        self._threads: list[threading.Thread] = []
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._this_thread = _ThreadState()
        self._inline = threading.Lock()  # held while a caller runs its own work
        self._inline_thread = 0
        self.callers: dict[object, int] = {}  # the thread of each `predict` that is under way
        self.is_closing = self._is_closed = False
        self._was_drained = False

    @property
    def was_aborted(self) -> bool:
        """Whether it was closed without waiting for its jobs."""
        return self._is_closed and not self._was_drained

    def call(self, work: Work[T], *, may_inline: bool) -> T:
        """Wait for one job. With nothing else in flight it runs here, which saves two wake-ups."""
        if may_inline and not (self._unfinished or self._inline.locked()):
            with self._inline:
                self._inline_thread = threading.get_ident()
                if self.is_closing and not self._may_finish():
                    raise ModelError(CLOSED)
                return work(0.0)
        return self.call_all([work])[0]

    def call_all(self, works: Iterable[Work[T]], *, counted: bool = False) -> list[T]:
        """Wait for several jobs. The first error drops those that have not started."""
        cancelled = Flag()
        jobs = [Job(work, cancelled, counted=counted) for work in works]
        try:
            if self._this_thread.in_pool:  # every other thread might be waiting here too
                return [self._run_nested(job) for job in jobs]
            self.start(jobs)
            return [job.result() for job in jobs]
        finally:
            cancelled.is_set = True

    def submit(self, work: Work[T], *, block: bool) -> Future[T]:
        """A counted job with a future. With `block`, wait here until there is a place for it."""
        future: Future[T] = Future()
        job = Job(work, counted=True, future=future)
        try:
            self.start([job])
            must_wait = block and not self._this_thread.in_pool
            if must_wait and len(self._unfinished) > self._depth() and not job.wait_for_start():
                raise ModelError(CLOSED)
        except BaseException:
            job.cancelled.is_set = True
            raise
        return future

    def check_room(self) -> None:
        if len(self._unfinished) >= (depth := self._depth()):
            raise DeviceBusy(
                f"{depth} frames are in flight, which is the limit. Try again when one has "
                "finished, or pass block=True."
            )

    def start(self, jobs: Sequence[Job[Any]]) -> None:
        """Accept a group of jobs, and never wait.

        Only `depth` of them are in the queue at a time, so a large group holds up nobody else.
        """
        depth = self._depth()
        first, backlog = jobs[:depth], deque(jobs[depth:])
        with self._lock:
            self._find_threads(len(first), taking=self._this_thread.is_free)
            for job in first:
                job.backlog = backlog
                self._enqueue(job)
            # Checked last, as `drain` takes no lock and a signal handler may close at any point.
            if self.is_closing and not self._may_finish():
                for job in first:
                    with suppress(ValueError):
                        self._waiting.remove(job)
                    self._unfinished.discard(job)
                    self._stats.end(job, "failures")
                raise ModelError(CLOSED)

    def drain(self, patience: float) -> bool:
        """Refuse new jobs, and wait for the accepted ones.

        False if this thread cannot wait for them: one is its own, or none has finished for
        `patience` seconds, as when a signal handler has interrupted the holder of a lock.
        """
        self.is_closing = True
        is_inline = self._inline.locked() and self._inline_thread == threading.get_ident()
        if is_inline or self._may_finish():
            return False
        if self._this_thread.in_pool:
            with self._lock:
                self._find_threads()
        finished, since = self._finished, monotonic()
        while (self._unfinished or self.callers or self._inline.locked()) and not self._is_closed:
            sleep(_DRAIN_POLL)
            if finished != self._finished:
                finished, since = self._finished, monotonic()
            elif monotonic() - since > patience:
                return False
        self._was_drained |= not self._is_closed
        return True

    def close(self, interrupt: Callable[[], None]) -> None:
        """Fail the jobs that have not started, `interrupt` the others, and give them a moment."""
        with self._lock:
            self.is_closing = self._is_closed = True
            self._wakes.put(None)  # each thread passes it on
        while job := self._take_any():
            self._serve_job(job)
        interrupt()
        deadline = monotonic() + _CLOSE_GRACE
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - monotonic(), 0))

    def _may_finish(self) -> bool:
        """Whether this thread is within work that was accepted, and so may still add to it."""
        is_within = (
            self._this_thread.in_job or threading.get_ident() in self.callers.copy().values()
        )
        return is_within and not self._is_closed

    def _enqueue(self, job: Job[Any]) -> None:
        """Appends first, so that after Ctrl-C a pool thread still takes the job and cleans up."""
        job.queued_at = perf_counter()
        self._waiting.append(job)
        self._unfinished.add(job)
        if job.counted:
            self._stats.begin(job)

    def _find_threads(self, arriving: int = 0, taking: int = 0) -> None:
        """Start or wake a thread for each waiting job that has a place. Call with the lock held.

        `taking` is 1 if this thread is itself about to take one of them.
        """
        depth = self._depth()
        startable = min(len(self._waiting) + arriving, depth - self._running)
        wanted = self._running + self._in_callbacks + startable
        if not self.is_closing:  # then callbacks may be waiting in `drain` for the other jobs
            wanted = min(wanted, _THREADS_PER_SLOT * depth)
        while len(self._threads) < wanted and not self._is_closed:
            thread = threading.Thread(target=self._serve, name="edgerun-frame", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # out of threads, so use those that exist
                if self._threads:
                    break
                raise
            self._threads.append(thread)
        for _ in range(startable - taking - self._wakes.qsize()):
            self._wakes.put(None)

    def _serve(self) -> None:
        self._this_thread.in_pool = True
        while job := self._take():
            self._serve_job(job)
            del job  # or an idle thread would keep the last frame, and its model, alive
        self._wakes.put(None)

    def _take(self) -> Job[Any] | None:
        """Wait for a job that has a place. None once closed."""
        while True:
            with self._lock:
                if self._is_closed or (self._waiting and self._running < self._depth()):
                    return self._take_any()
            self._wakes.get()

    def _take_any(self) -> Job[Any] | None:
        with self._lock:
            if not self._waiting:
                return None
            self._running += 1
            return self._waiting.popleft()

    def _serve_job(self, job: Job[Any]) -> None:
        outcome = self._run(job)
        has_callbacks = job.future is not None
        # The place is freed before delivery, so that whoever waits can submit again at once.
        with self._lock:
            self._stats.end(job, outcome)
            if job.backlog:
                following = job.backlog.popleft()
                following.backlog = job.backlog
                self._enqueue(following)
            self._unfinished.discard(job)
            self._running -= 1
            self._finished += 1
            self._in_callbacks += has_callbacks
            if self._waiting:
                self._find_threads(taking=not has_callbacks)
        self._this_thread.is_free = self._this_thread.in_pool and not has_callbacks
        try:
            job.deliver()
        finally:
            self._this_thread.is_free = False
            if has_callbacks:
                with self._lock:
                    self._in_callbacks -= 1

    def _run(self, job: Job[Any]) -> Outcome:
        if not job.is_wanted():
            job.error = CancelledError()
            return "drops"
        if self._is_closed:
            job.error = ModelError(CLOSED)
            return "failures"
        state = self._this_thread
        was_in_job, state.in_job = state.in_job, True
        job.run(perf_counter() - job.queued_at)
        state.in_job = was_in_job
        return "results" if job.error is None else "failures"

    def _run_nested(self, job: Job[T]) -> T:
        """A callback's or a decoder's own call, on the thread that it already has."""
        job.queued_at = perf_counter()
        self._unfinished.add(job)
        try:
            if self.is_closing and not self._may_finish():
                raise ModelError(CLOSED)
            if job.counted:
                self._stats.begin(job)
            self._stats.end(job, self._run(job))
        finally:
            self._unfinished.discard(job)
        job.deliver()
        return job.result()
