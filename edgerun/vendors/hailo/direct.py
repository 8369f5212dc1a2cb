"""The direct path: raw streams through HailoRT's C API, into buffers that are mapped once.

No op runs and HailoRT reorders nothing, so the heads behind a file's NMS op arrive as they are.
"""

import os
import struct
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_size_t, c_void_p
from itertools import chain, starmap
from typing import Any, NamedTuple

from edgerun.core.arrays import Array, Shape
from edgerun.core.spec import TensorSpec
from edgerun.jit.callback import pipe_callback
from edgerun.vendors.hailo import layouts
from edgerun.vendors.hailo.c_api import ConfigureParams, StreamInfo, VDevice
from edgerun.vendors.hailo.queue import THREAD_PREFIX, Finish
from edgerun.vendors.hailo.runtime import translate
from edgerun.vendors.hailo.spec import HefModelSpec, agree, agree_on_scale

_ASYNC = 1
_TO_CHIP, _FROM_CHIP = 0, 1
_COMPLETION = struct.Struct("=i4xQ16x")  # a transfer's status and address; then size and `opaque`
_MOST_KEPT = 8  # slots that results may hold. Mapped memory is pinned, so later ones get copies
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class _Stream(NamedTuple):
    handle: c_void_p
    direction: int
    layout: tuple[TensorSpec, int, Shape, int]  # the arguments of its `StreamBuffer`
    queue_size: int


class _Slot:
    """The buffers of one frame, and the arguments that send them."""

    def __init__(self, streams: Sequence[_Stream], pipe: int) -> None:
        self.buffers = [layouts.StreamBuffer(*stream.layout) for stream in streams]
        self.inputs: list[layouts.StreamBuffer] = []
        self.transfers: tuple[list[Any], list[Any]] = [], []  # by direction
        callback, readers = pipe_callback(_COMPLETION.size // 8), []
        for stream, buffer in zip(streams, self.buffers, strict=True):
            memory = c_void_p(buffer.address), c_size_t(buffer.size)
            self.transfers[stream.direction].append(
                (stream.handle, *memory, callback, c_void_p(pipe))
            )
            if stream.direction == _TO_CHIP:
                self.inputs.append(buffer)
            else:
                readers.append(buffer.reader())
        self.outputs = [tensor for tensor, _ in readers]
        self.reorders = [reorder for _, reorder in readers if reorder]
        # While in flight:
        self.unfinished = self.status = 0
        self.owner: tuple[_Outputs, Finish] | None = None


class _Outputs(list[Array]):
    """Its slot is lent again once HailoRT and every result have dropped this list.

    Not so if the process forked while a result had it, since the child reads the same memory.
    """

    __slots__ = ("forks", "slot", "spares")
    forks: int | None  # their count when a caller got this list
    slot: _Slot
    spares: deque[_Slot]

    def __del__(self) -> None:
        try:
            if self.forks in (None, _forks):
                self.spares.append(self.slot)
        except AttributeError:  # unset if Ctrl-C came before it was lent
            pass


class DirectLink:
    def __init__(
        self, vdevice: VDevice, spec: HefModelSpec, batch: int | None, priority: int | None
    ) -> None:
        self._library, self._vdevice = vdevice.library, vdevice.handle
        self._write = self._library.functions.hailo_stream_write_raw_buffer_async
        self._read = self._library.functions.hailo_stream_read_raw_buffer_async
        self._slots: dict[int, _Slot] = {}  # by the address of each buffer
        self._spares: deque[_Slot] = deque()
        self._mappings = ExitStack()
        self._group = self._configure(spec, batch)
        try:
            if priority is not None:
                self._library.call("set_scheduler_priority", self._group, priority, None)
            self._streams = [
                *(self._open_stream(tensor, _TO_CHIP) for tensor in spec.inputs),
                *(self._open_stream(tensor, _FROM_CHIP) for tensor in spec.outputs),
            ]
            self.queue_size = min(stream.queue_size for stream in self._streams)
            self._most_in_use = _MOST_KEPT + 2 * (batch or 1)
            _Slot(self._streams, -1)  # compiles, so that no frame has to
            completions, self._pipe = os.pipe()
        except BaseException:
            self._library.call("shutdown_network_group", self._group)
            raise
        self._listener = threading.Thread(
            target=self._listen, args=(completions,), name=f"{THREAD_PREFIX}-done", daemon=True
        )
        self._listener.start()

    def submit(self, inputs: Sequence[Array], finish: Finish, seconds: float) -> Sequence[Array]:
        slot = self._spares.pop() if self._spares else self._new_slot()
        outputs = _Outputs(slot.outputs)
        outputs.slot, outputs.spares, outputs.forks = slot, self._spares, None
        for buffer, values in zip(slot.inputs, inputs, strict=True):
            buffer.write(values)
        writes, reads = slot.transfers
        calls = chain(starmap(self._read, reads), starmap(self._write, writes))
        slot.unfinished, slot.status, slot.owner = len(slot.buffers), 0, (outputs, finish)
        # One call from Python, so that Ctrl-C cannot leave half a frame to pair with the next.
        if status := next(filter(None, calls), 0):
            raise translate(self._library.error(status), "take a frame")
        return outputs

    def collect(self, outputs: Sequence[Array]) -> Sequence[Array]:
        assert isinstance(outputs, _Outputs)
        for reorder in outputs.slot.reorders:
            reorder()
        in_use = len(self._slots) // len(self._streams) - len(self._spares)
        if in_use > self._most_in_use:
            return [tensor.copy() for tensor in outputs]
        outputs.forks = _forks
        return outputs

    def close(self) -> None:
        """If this raises, the chip may still write to the buffers, so the link must be kept."""
        self._library.call("shutdown_network_group", self._group)  # ends every transfer
        # A null record stops the listener. Closing the pipe would not, if a forked child has it.
        os.write(self._pipe, bytes(_COMPLETION.size))
        self._listener.join()
        os.close(self._pipe)
        self._mappings.close()
        for slot in self._slots.values():
            slot.owner = None
        self._slots.clear()
        self._spares.clear()

    def _configure(self, spec: HefModelSpec, batch: int | None) -> c_void_p:
        call, hef, group, params = self._library.call, c_void_p(), c_void_p(), ConfigureParams()
        call("create_hef_file", byref(hef), os.fsencode(spec.program))
        try:
            call("init_configure_params_by_vdevice", hef, self._vdevice, byref(params))
            groups = {each.name.decode(): each for each in params.groups[: params.group_count]}
            agree("the network groups", sorted(spec.hef.groups), sorted(groups))
            params.groups[0], params.group_count = groups[spec.hef.group], 1
            chosen = params.groups[0]
            chosen.batch_size = batch or 0
            streams = chosen.streams[: chosen.stream_count]
            ours = sorted(tensor.name for tensor in (*spec.inputs, *spec.outputs))
            agree("the streams", ours, sorted(stream.name.decode() for stream in streams))
            for stream in streams:
                stream.flags = _ASYNC
            room = c_size_t(1)
            call("configure_vdevice", self._vdevice, hef, byref(params), byref(group), byref(room))
        finally:
            call("release_hef", hef)
        return group

    def _open_stream(self, tensor: TensorSpec, direction: int) -> _Stream:
        call, side = self._library.call, "input" if direction == _TO_CHIP else "output"
        handle, info, queue_size = c_void_p(), StreamInfo(), c_size_t()
        call(f"get_{side}_stream", self._group, tensor.name.encode(), byref(handle))
        call(f"get_{side}_stream_info", handle, byref(info))
        call(f"{side}_stream_get_async_max_queue_size", handle, byref(queue_size))
        agree(f"the shape of {tensor.name}", layouts.grid_of(tensor), tuple(info.shape))
        agree(f"the bytes of a value of {tensor.name}", tensor.dtype.itemsize, info.value_bytes)
        agree_on_scale(tensor, info.scale, info.zero_point)
        # Only HailoRT knows the padding: it has the chip remove some of what the file states.
        layout = tensor, info.order, tuple(info.hw_shape), info.frame_bytes
        if info.flags or info.is_mux or not layouts.fits(*layout):
            agree(f"the layout of {tensor.name}", "a plain one", (*layout[1:], info.flags))
        return _Stream(handle, direction, layout, queue_size.value)

    def _new_slot(self) -> _Slot:
        slot, call = _Slot(self._streams, self._pipe), self._library.call
        for stream, buffer in zip(self._streams, slot.buffers, strict=True):
            self._slots[buffer.address] = slot
            memory = c_void_p(buffer.address), c_size_t(buffer.size), stream.direction
            try:
                call("vdevice_dma_map_buffer", self._vdevice, *memory)
            except Exception as error:
                raise translate(error, "map a frame's buffers") from error
            self._mappings.callback(call, "vdevice_dma_unmap_buffer", self._vdevice, *memory)
        return slot

    def _listen(self, completions: int) -> None:
        """A frame is done once all its transfers are. Each record is written, and read, whole."""
        with open(completions, "rb", buffering=0) as pipe:
            while True:
                for status, address in _COMPLETION.iter_unpack(pipe.read(64 * _COMPLETION.size)):
                    if not address:
                        return
                    self._count(self._slots[address], status)

    def _count(self, slot: _Slot, status: int) -> None:
        slot.unfinished, slot.status = slot.unfinished - 1, slot.status or status
        if not slot.unfinished and slot.owner:
            error = self._library.error(slot.status) if slot.status else None
            finish, slot.owner = slot.owner[1], None
            finish(error)
