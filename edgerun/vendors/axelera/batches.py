"""Gathers frames for a build that takes several at once.

Each caller copies its own frame in, with no lock held, and gets a view of its own answer. A device
thread that did those copies would leave the chip idle for a third of the time.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic

from edgerun.core.arrays import Array
from edgerun.core.buffers import BufferPool
from edgerun.core.spec import TensorSpec
from edgerun.errors import DeviceError

# A part batch that expects more frames keeps a free device waiting for so many seconds, or for this
# share of a run if that is longer: flushing too early costs the latecomers a whole run.
_PATIENCE, _SHARE_OF_A_RUN = 0.002, 0.2


@dataclass(eq=False)
class _Batch:
    inputs: Sequence[Array]
    frames: int = 0
    copying: int = 0  # frames not yet copied into their slots
    may_wait: bool = True
    outputs: Sequence[Array] = ()
    failure: tuple[type[DeviceError], str] | None = None
    done: threading.Event = field(default_factory=threading.Event)


class _Share(list[Array]):
    """One frame's views, which keep the whole batch's buffers on loan."""

    whole: Sequence[Array]


class Batches:
    """The first frame's thread leads: it waits for the others, and sends the batch.

    Its callers depend on each other, so a model sends frames here only from threads of its own,
    which Ctrl-C does not interrupt.
    """

    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        send: Callable[[Sequence[Array]], Sequence[Array]],
        places: Callable[[], int],  # how many batches the device takes at once
    ) -> None:
        self._size, self._send, self._places = inputs[0].batch, send, places
        self._pool = BufferPool((tensor.shape, tensor.dtype) for tensor in inputs)
        self._changed = threading.Condition()
        self._filling: _Batch | None = None
        self._sent = 0
        self._run_seconds = 0.0

    def run(self, inputs: Sequence[Array], wait_for_batch: bool) -> Sequence[Array]:
        with self._changed:
            batch = self._filling = self._filling or _Batch(self._pool.borrow())
            slot = batch.frames
            batch.frames += 1
            batch.copying += 1
            batch.may_wait &= wait_for_batch
            if batch.frames == self._size:
                self._filling = None
        try:
            for slots, frame in zip(batch.inputs, inputs, strict=True):
                slots[slot : slot + 1] = frame
        finally:
            with self._changed:
                batch.copying -= 1
                if not batch.copying and (self._filling is not batch or not batch.may_wait):
                    self._changed.notify_all()
        if slot == 0:
            self._lead(batch)
        else:
            batch.done.wait()
        if batch.failure:
            raise batch.failure[0](batch.failure[1])
        share = _Share(slots[slot : slot + 1] for slots in batch.outputs)
        share.whole = batch.outputs
        return share

    def _lead(self, batch: _Batch) -> None:
        batch.failure = DeviceError, "The thread that was sending this frame's batch was stopped."
        is_sent = False
        try:
            with self._changed:
                self._wait_to_fill(batch)
                is_first, is_sent = not self._sent, True
                self._sent += 1
                self._changed.wait_for(lambda: not batch.copying)
            for slots in batch.inputs:
                slots[batch.frames :] = 0  # the results of spare slots are dropped
            started = monotonic()
            batch.outputs, batch.failure = self._send(batch.inputs), None
            if is_first:  # so the time holds no wait for another batch
                self._run_seconds = monotonic() - started
        except DeviceError as error:
            batch.failure = type(error), str(error)
            raise
        finally:
            batch.done.set()
            with self._changed:
                self._sent -= is_sent
                if self._sent < max(self._places(), 1):  # else the next batch goes on filling
                    self._changed.notify_all()

    def _wait_to_fill(self, batch: _Batch) -> None:
        """While the device is busy waiting costs nothing, and its time limit bounds the wait."""
        try:
            self._changed.wait_for(
                lambda: batch.frames == self._size or self._sent < max(self._places(), 1)
            )
            patience = max(_PATIENCE, _SHARE_OF_A_RUN * self._run_seconds)
            self._changed.wait_for(
                lambda: batch.frames == self._size or not batch.may_wait, patience
            )
        finally:
            if self._filling is batch:
                self._filling = None
