"""A bounded pool of threads, each of which takes one frame through the device."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from time import monotonic

from edgerun.errors import CLOSED, DeviceBusy, ModelError
from edgerun.results.result import Result
from edgerun.runtime.stats import Event

Work = Callable[[], Result]
_CLOSE_GRACE = 1.0
_THREADS_A_PLACE = 8  # at most; more than one only while callbacks are slow


class Dispatcher:
    """Unlike a `ThreadPoolExecutor` it holds callers back, and never holds up an exit."""

    def __init__(self, count: Callable[[Event], None] = lambda _: None) -> None:
        self._count = count
        self._jobs: SimpleQueue[tuple[Future[Result], Work] | None] = SimpleQueue()
        self._places: SimpleQueue[None] = SimpleQueue()  # waiting on it ends with Ctrl-C
        self._depth = 0
        self._unfinished = 0  # also counts a frame whose callbacks still hold their thread
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()  # a signal handler or the garbage collector may close
        self._closed = False

    def submit(
        self, prepare: Callable[[], Work], depth: int, *, block: bool = True
    ) -> Future[Result]:
        """With fewer than `depth` frames in flight, `prepare` here and do its work on a thread."""
        self._take_place(depth, block)
        try:
            future: Future[Result] = Future()
            work = prepare()
            with self._lock:
                if self._closed:
                    raise ModelError(CLOSED)
                self._unfinished += 1
                if len(self._threads) < min(self._unfinished, _THREADS_A_PLACE * self._depth):
                    self._add_thread()
                self._count("frames")
                self._jobs.put((future, work))
        except BaseException:
            self._places.put(None)
            raise
        if self._closed:  # by a signal handler, in the midst of the above
            self._fail_waiting()
        return future

    def close(self, interrupt: Callable[[], None] = lambda: None) -> None:
        """Fail the frames that have not started, `interrupt` the others, and give them a moment."""
        with self._lock:
            self._closed = True
        self._fail_waiting()
        interrupt()
        deadline = monotonic() + _CLOSE_GRACE
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - monotonic(), 0))

    def _take_place(self, depth: int, block: bool) -> None:
        with self._lock:
            while self._depth < depth:  # a device can gain cores
                self._depth += 1
                self._places.put(None)
        try:
            self._places.get(block)
        except Empty:
            raise DeviceBusy(
                f"All {self._depth} places for frames are taken. Try again when one has finished, "
                "or pass block=True."
            ) from None

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name="edgerun-frame", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _fail_waiting(self) -> None:
        try:
            while True:
                if job := self._jobs.get_nowait():
                    self._settle(job[0], _refuse)
        except Empty:
            self._jobs.put(None)  # each thread passes it on
            self._places.put(None)  # as does each caller that waits

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._settle(*job)
            del job  # or an idle thread would keep the last frame, and its model, alive
            with self._lock:
                self._unfinished -= 1
        self._jobs.put(None)

    def _settle(self, future: Future[Result], work: Work) -> None:
        if not future.set_running_or_notify_cancel():
            self._leave("drops")
            return
        try:
            result = work()
        except BaseException as error:
            self._leave("failures")
            future.set_exception(error)
            del future  # the error's traceback holds this frame, which would hold the error
        else:
            self._leave("results")
            future.set_result(result)

    def _leave(self, outcome: Event) -> None:
        """Before the future is done, so that whoever waits for it can submit again at once."""
        self._count(outcome)
        self._places.put(None)


def _refuse() -> Result:
    raise ModelError(CLOSED)
