"""The stand-in's InferModel and all that it makes. See `tests.standins.hailo`."""

import _thread
import functools
import math
import sys
import threading
import time
import weakref
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.support.standins import hailo_bytes
from tests.support.standins.common import seconds, sleep_until
from tests.support.standins.hailo_types import FormatType, HailoRTException

JUNK = 0x5A


def _timed(method):
    @functools.wraps(method)
    def timed(self, *args, **keywords):
        started = time.perf_counter()
        try:
            return method(self, *args, **keywords)
        finally:
            self._hailo.seconds_in_run += time.perf_counter() - started

    return timed


def _pick(hailo, streams, name):
    hailo.require(name or len(streams) == 1, "a name is needed where there are several streams")
    hailo.require(not name or name in streams, f"no stream {name}", 61)
    return streams[name or next(iter(streams))]


class InferModel:
    class InferStream:
        """Setters only store; `configure` validates."""

        def __init__(self, infer_stream):
            self._hailo, self._record, self._nms_shape = infer_stream
            self._set = {}

        name = property(lambda self: self._record["name"])
        is_nms = property(lambda self: self._record["is_nms"])

        @property
        def shape(self):
            if self._order == "HAILO_NMS_BY_SCORE":
                limits = self._nms_shape
                return [2 + 22 * limits["number_of_classes"] * limits["max_bboxes_per_class"]]
            if self._order == "HAILO_NMS_WITH_BYTE_MASK":
                limits, release = self._nms_shape, self._hailo.release
                boxes = limits["number_of_classes"] * limits["max_bboxes_per_class"]
                masks = self._set.get("mask_bytes", limits["max_accumulated_mask_size"])
                size = 2 + (46 if release >= (5, 2) else 38) * boxes + masks
                return [size if release >= (4, 21) else size // 4]
            return list(self._record["shape"])

        @property
        def format(self):
            orders = self._hailo.FormatOrder.__members__
            order = orders.get(self._order) or orders["HAILO_NMS"]
            return SimpleNamespace(type=FormatType[self._type], order=order)

        @property
        def quant_infos(self):
            return [SimpleNamespace(**info) for info in self._record["quant_infos"]]

        def set_format_type(self, type):
            self._set["format_type"] = type.name

        def set_nms_max_accumulated_mask_size(self, max_accumulated_mask_size):
            self._set["mask_bytes"] = max_accumulated_mask_size

        def set_format_order(self, order):
            self._set["format_order"] = order.name

        def set_nms_score_threshold(self, threshold):
            self._set["score_threshold"] = threshold

        def set_nms_iou_threshold(self, threshold):
            self._set["iou_threshold"] = threshold

        @property
        def _type(self):
            return self._set.get("format_type", self._record["format_type"])

        @property
        def _order(self):
            return self._set.get("format_order", self._record["format_order"])

        @property
        def _is_packed(self):
            return self._order in ("HAILO_NMS_BY_SCORE", "HAILO_NMS_WITH_BYTE_MASK")

        @functools.cached_property
        def _layout(self):
            """The shape, dtype and byte count, frozen by `configure`."""
            dtype = np.dtype("uint8" if self._is_packed else self._type.lower())
            return self.shape, dtype, math.prod(self.shape) * dtype.itemsize

    def __init__(self, infer_model, hef_path):
        self._native, self._hailo, self._configured = infer_model, infer_model.hailo, []
        self._batch_size = self._hef = None
        limits = {info["name"]: info.get("nms_shape") for info in infer_model.group["outputs"]}
        self._inputs, self._outputs = (
            {
                record["name"]: self.InferStream((self._hailo, record, limits.get(record["name"])))
                for record in infer_model.streams[side]
            }
            for side in ("inputs", "outputs")
        )

    input_names = property(lambda self: list(self._inputs))
    output_names = property(lambda self: list(self._outputs))
    inputs = property(lambda self: list(self._inputs.values()))
    outputs = property(lambda self: list(self._outputs.values()))

    @property
    def hef(self):
        """Read when first asked for, which an NMS output's bindings do."""
        self._hef = self._hef or self._read_file()
        return self._hef

    def input(self, name=""):
        return _pick(self._hailo, self._inputs, name)

    def output(self, name=""):
        return _pick(self._hailo, self._outputs, name)

    def set_batch_size(self, batch_size):
        self._batch_size = batch_size

    def configure(self):
        hailo, native = self._hailo, self._native
        hailo.enter("configure")
        hailo.require(native.device() in hailo.vdevices, "configured after the device's release")
        hailo.require(not native.is_ambiguous, "several network groups need a name")
        hailo.check(native.fits_chip, 93)
        program = (hash(native.source), native.group["name"], self._batch_size or 1)
        self._program = hailo.load_program(native.device(), program)
        hailo.format_type = hailo.mask_bytes = None
        hailo.score_threshold = hailo.iou_threshold = hailo.format_order = hailo.priority = None
        hailo.batch_size = self._batch_size
        for stream in self.inputs + self.outputs:
            if stream._order == "NHCW":
                self._check_nhcw(stream)
            is_plain = set(stream._set) <= {"format_type"} or stream._order == "NHCW"
            hailo.require(stream.is_nms or is_plain, "NMS settings on a plain stream")
            is_softmax = stream.name.endswith("_softmax")  # as `write_hef` names that op
            hailo.check(stream._type == "FLOAT32" or not is_softmax, 6)
            by_score = stream._order == "HAILO_NMS_BY_SCORE"
            hailo.require(not by_score or hailo.release >= (4, 21), "by score needs 4.21", 2)
            vars(hailo).update({} if stream._order == "NHCW" else stream._set)
            assert stream._layout
        hailo.reordered = [
            stream.name
            for stream in self.inputs
            if self._on_chip[stream.name].is_nhcw and stream._order != "NHCW"
        ]
        self._configured.append(ConfiguredInferModel(native.device()._scheduled, self))
        hailo.events.append("configure")
        return self._configured[-1]

    @functools.cached_property
    def _on_chip(self):
        return hailo_bytes.inputs_on_chip(self._read_file(), self._native.group["name"])

    def _read_file(self):
        source = self._native.source
        return source if isinstance(source, bytes) else Path(source).read_bytes()

    def _check_nhcw(self, stream):
        """Only the case that is known to work passes. Others can give zeros and a success."""
        require = self._hailo.require
        require(stream.name in self._inputs, "NHCW for an output")
        require(self._hailo.release < (5,), "NHCW is unconfirmed on 5.x")
        require(self._on_chip[stream.name].is_nhcw, "NHCW for an input in another order")
        require(self._on_chip[stream.name].is_as_given, "NHCW for a padded or transposed input")

    def _is_running(self):
        return any(not configured._exited for configured in self._configured)


class AsyncInferCompletionInfo:
    def __init__(self, exception):
        self._exception = exception

    exception = property(lambda self: self._exception)


class AsyncInferJob:
    def __init__(self, job):
        self._hailo, self._done = job

    def wait(self, timeout_ms):
        """Says nothing of a failed inference."""
        self._hailo.check(self._done.wait(timeout_ms / 1e3), 4)


class ConfiguredInferModel:
    class Bindings:
        def __init__(self, bindings, input_names, output_names, nms_infos):
            self._buffers, self._used = bindings, False

    def __init__(self, configured_infer_model, infer_model):
        self._hailo, self._scheduled = infer_model._hailo, configured_infer_model
        self._inputs, self._outputs = infer_model.inputs, infer_model.outputs
        self._streams = infer_model._inputs | infer_model._outputs
        self._native, self._batch_size = infer_model._native, infer_model._batch_size or 1
        self._jobs, self._queued = deque(), 0
        self._free_at = 0.0  # when the chip ends the frames that it has begun
        self._changed = threading.Condition()
        self._dead = self._exited = False
        self._finished = threading.Event()
        self.device_id, self.program = self._native.device()._id, infer_model._program
        self._model = weakref.ref(infer_model)
        self._hailo.instances.add(self)
        self._thread = _thread.start_new_thread(self._work, ())  # unknown to Python, as HailoRT's

    def __enter__(self):
        return self

    def __exit__(self, exc_type, exc_value, traceback):
        self._hailo.require(threading.get_ident() != self._thread, "closed from its own callback")
        with self._changed:
            self._dead = self._exited = True
            self._changed.notify_all()
        self._hailo.require(self._finished.wait(10), "a callback blocks the closing")
        self._hailo.events.append("exit")

    def activate(self):
        self._hailo.require(not self._scheduled, "activate() under the scheduler")

    def shutdown(self):
        self._hailo.require(not self._queued, "shutdown() stalls with jobs in flight")
        self._dead = True

    def get_async_queue_size(self):
        return max(self._hailo.queue_size, 2 * self._batch_size * (self._batch_size > 1))

    def set_scheduler_priority(self, priority):
        self._hailo.require(0 <= priority <= 31, "priority is 0 to 31", 2)
        self._hailo.priority = priority

    @_timed
    def create_bindings(self, input_buffers=None, output_buffers=None):
        self._enter("create_bindings")
        assert not any(stream.is_nms for stream in self._outputs) or self._model().hef
        buffers = (input_buffers or {}) | (output_buffers or {})
        for name, buffer in buffers.items():
            is_packed = _pick(self._hailo, self._streams, name)._is_packed
            self._hailo.require(not is_packed or buffer.dtype == np.uint8, f"{name} must be uint8")
            if not buffer.flags.carray:
                self._hailo.violations.append(f"{name} is read-only or not C-contiguous")
                kind = ValueError if buffer.flags.c_contiguous else HailoRTException
                raise kind(self._hailo.violations[-1])
        return self.Bindings(buffers, None, None, None)

    @_timed
    def wait_for_async_ready(self, timeout_ms=1000, frames_count=1):
        self._enter("wait_for_async_ready")
        self._hailo.require(isinstance(timeout_ms, int) and timeout_ms >= 0, "timeout_ms is uint")
        most = self.get_async_queue_size() - frames_count
        with self._changed:
            ready = self._changed.wait_for(lambda: self._queued <= most, timeout_ms / 1e3)
        self._hailo.check(ready, 4)

    def run(self, bindings, timeout):
        self.run_async(bindings).wait(timeout)

    @_timed
    def run_async(self, bindings, callback=None):
        hailo, done = self._hailo, threading.Event()
        with self._changed:
            hailo.check(not self._dead or self._exited, 63)
            self._dead = True  # for good, unless all goes well
            self._enter("run_async")
            hailo.require(self._scheduled, "not activated, and the scheduler is off")
            hailo.require(isinstance(bindings, list), "bindings come in a list")
            room = self.get_async_queue_size() - self._queued
            hailo.require(len(bindings) <= room, "queue is full", 82)
            for frame in bindings:
                self._validate(frame)
            self._dead = False
            self._queued += len(bindings)
            hailo.most_queued = max(hailo.most_queued, self._queued)
            frames = [frame._buffers for frame in bindings]
            self._jobs.append((frames, time.perf_counter(), callback, done))
            self._changed.notify_all()
        return AsyncInferJob((hailo, done))

    def _enter(self, method):
        if self._exited:
            self._hailo.violations.append(f"{method} after __exit__")
            raise AttributeError(f"'NoneType' object has no attribute '{method}'")
        self._hailo.enter(method)

    def _validate(self, frame):
        hailo = self._hailo
        hailo.require(not frame._used or hailo.release >= (4, 19), "bindings reused on 4.18")
        frame._used = True
        if isinstance(self._native.source, bytes):  # ours, and the argument's, are two references
            hailo.require(sys.getrefcount(self._native.source) > 2, "the HEF's bytes were freed")
        hailo.check(not hailo.numpy2_bug, 6)
        for name, stream in self._streams.items():
            hailo.require(name in frame._buffers, f"no buffer for {name}", 61)
            hailo.require(frame._buffers[name].nbytes == stream._layout[2], f"size of {name}")

    def _work(self):
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._exited)
                if not self._jobs:
                    break
            self._complete(*self._jobs.popleft())
        self._finished.set()

    def _complete(self, frames, submitted, callback, done):
        try:
            status = self._infer(frames, submitted)
        except BaseException as error:
            self._hailo.violations.append(f"compute failed: {error!r}")
            status = 36
        try:
            if callback is not None:
                error = self._hailo.error(status) if status else None
                callback(completion_info=AsyncInferCompletionInfo(error))
        except BaseException as error:
            self._hailo.violations.append(f"the callback raised {error!r}, which aborts")
        with self._changed:  # room is made late, the worse case for the caller
            self._queued -= len(frames)
            self._changed.notify_all()
        done.set()

    @_timed
    def _infer(self, frames, submitted):
        hailo = self._hailo
        hangs, fails = hailo.begin_frame(self)
        with hailo.lock:
            duration = sum(seconds(hailo.service_time) for _ in frames)
        # A chip goes on to a queued frame at once, however late the host hears of the last one.
        began = time.perf_counter() if hangs else max(self._free_at, submitted)
        self._free_at = began + duration
        with self._changed:
            status = 63 if self._dead else 36 * fails
        for buffers in frames:
            results = [None] * len(self._outputs) if status else self._compute(buffers)
            for stream, result in zip(self._outputs, results, strict=True):
                target = buffers[stream.name].reshape(-1).view(np.uint8)
                if isinstance(result, bytes) and len(result) > target.size:  # too many masks
                    result, status = None, 5
                self._write(stream, result, target)
        sleep_until(self._free_at)
        with hailo.lock:
            hailo.runs, hailo.running = hailo.runs + len(frames), hailo.running - 1
        return status

    def _compute(self, buffers):
        if self._hailo.compute is None:
            return [np.zeros(*stream._layout[:2]) for stream in self._outputs]
        return self._hailo.compute([self._read(s, buffers[s.name]) for s in self._inputs])

    def _read(self, stream, buffer):
        """HailoRT sees only bytes, whatever the array's shape."""
        shape, dtype, _ = stream._layout
        values = buffer.reshape(-1).view(dtype)
        if stream._order == "NHCW":
            return values.reshape(shape[0], shape[2], shape[1]).transpose(0, 2, 1)
        return values.reshape(shape)

    def _write(self, stream, result, target):
        """A failed job's buffers are written too, and what follows an NMS list is undefined."""
        if result is None:
            result = b""
        elif not isinstance(result, bytes):
            result = np.ascontiguousarray(result)
            fits = result.dtype == stream._layout[1] and result.nbytes == target.size
            assert stream.is_nms or fits, f"{result.shape} {result.dtype} is not {stream._layout}"
        written = np.frombuffer(result, np.uint8)
        target[: written.size], target[written.size :] = written, JUNK
