"""Frigate's `zmq` detector protocol. docs/serve.md describes it."""

import logging
import math
import socket
import threading
from collections import Counter
from pathlib import Path
from time import monotonic
from urllib.parse import urlsplit

import msgspec
import numpy as np
import zmq

from edgerun.core.arrays import Array
from edgerun.errors import EdgerunError, InputError
from edgerun.model import Model
from edgerun.serve.access import is_loopback

_ROWS = 20
_MAX_PART_BYTES = 1 << 24  # a 1280x1280 region has 5 MB
_BACKLOG = 4  # messages of one client, which has one under way unless it has timed out
_POLL_MS = 100
_REMINDER_SECONDS = 60.0
_NOTHING = bytes(_ROWS * 6 * 4)

_log = logging.getLogger("edgerun")


class _Header(msgspec.Struct):
    model_request: bool = False
    model_data: bool = False
    shape: tuple[int, ...] = ()
    dtype: str = ""


def bind_address(endpoint: str) -> str:
    """Frigate's `endpoint` setting, checked, and as ZeroMQ binds it."""
    if endpoint.startswith("ipc://") and (path := endpoint.removeprefix("ipc://")):
        _check_unused(Path(path))
        return endpoint
    try:
        parts = urlsplit(endpoint)
        is_valid = parts.scheme == "tcp" and parts.hostname and parts.port and not parts.username
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError("--frigate takes ipc://PATH or tcp://ADDRESS:PORT.")
    return f"tcp://127.0.0.1:{parts.port}" if parts.hostname == "localhost" else endpoint


def _check_unused(path: Path) -> None:
    """ZeroMQ would delete whatever is there."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            if probe.connect_ex(str(path)) == 0:
                raise InputError(f"Another program is listening at {path}. Stop it first.")
    elif path.exists():
        raise InputError(f"--frigate would replace {path}, which is no socket. Choose a new name.")


class FrigateDetector:
    """Answers Frigate from a thread, for as long as the `with` block lasts."""

    def __init__(self, model: Model, endpoint: str) -> None:
        self.outcomes = Counter({"answered": 0, "failed": 0})  # of its frames
        self._model, self._stop = model, threading.Event()
        self._complained_at = -math.inf
        address = bind_address(endpoint)
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.REP)
        self._socket.setsockopt(zmq.MAXMSGSIZE, _MAX_PART_BYTES)
        self._socket.setsockopt(zmq.RCVHWM, _BACKLOG)
        self._socket.setsockopt(zmq.IPV6, "[" in address)
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            cause = zmq.strerror(error.errno or 0)
            raise InputError(f"Cannot listen for Frigate at {endpoint}: {cause}.") from error
        if address.startswith("tcp://") and not is_loopback(urlsplit(address).hostname):
            _log.warning(
                "Frigate's protocol has no login: whoever can reach %s can use the accelerator. "
                "Prefer ipc://, or close that port to all but Frigate.",
                endpoint,
            )
        self._thread = threading.Thread(target=self._serve, name="edgerun-frigate", daemon=True)

    def __enter__(self) -> "FrigateDetector":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(1)  # one that is waiting for the chip ends when the model closes

    def _serve(self) -> None:
        try:
            while not self._stop.is_set():
                if self._socket.poll(_POLL_MS):
                    self._socket.send(self._answer(self._socket.recv_multipart()))
        finally:
            self._context.destroy(linger=0)

    def _answer(self, parts: list[bytes]) -> bytes:
        try:
            header = msgspec.json.decode(parts[0], type=_Header)
            if header.model_request:  # whichever it names, so that it never uploads one
                return msgspec.json.encode({"model_available": True, "model_loaded": True})
            if header.model_data:
                return msgspec.json.encode({"model_saved": False, "model_loaded": False})
            rows = self._detect(_picture(header, parts[1:]))
        except Exception as error:  # a REP socket must reply, and the protocol has no errors
            self.outcomes["failed"] += 1
            self._complain(error)
            return _NOTHING
        self.outcomes["answered"] += 1
        return rows.tobytes()

    def _detect(self, picture: Array) -> Array:
        result = self._model.predict(picture, color="rgb", keep_raw=False)[:_ROWS]
        (height, width), found = result.image_size, len(result)
        rows = np.zeros((_ROWS, 6), np.float32)
        rows[:found, 0], rows[:found, 1] = result.class_ids, result.scores
        rows[:found, 2:] = result.boxes[:, [1, 0, 3, 2]] / (height, width, height, width)
        return rows

    def _complain(self, error: Exception) -> None:
        if monotonic() - self._complained_at > _REMINDER_SECONDS:
            self._complained_at = monotonic()
            is_expected = isinstance(error, EdgerunError | msgspec.DecodeError)
            _log.error("Frigate gets no detections: %s", error, exc_info=not is_expected)


def _picture(header: _Header, parts: list[bytes]) -> Array:
    shape = header.shape
    if header.dtype != "uint8":  # the header does not say whether floats run to 1 or to 255
        raise InputError(f"It sends {header.dtype!r} pixels. Set its model's input_dtype to int.")
    if len(shape) != 4 or shape[0] != 1 or 3 not in (shape[1], shape[3]) or min(shape) < 1:
        raise InputError(f"It sends the shape {shape}. Set its model's input_tensor to nhwc.")
    if [len(part) for part in parts] != [math.prod(shape)]:
        raise InputError(f"Expected one part of {math.prod(shape)} bytes for the shape {shape}.")
    pixels = np.frombuffer(parts[0], np.uint8).reshape(shape[1:])
    return pixels if shape[3] == 3 else pixels.transpose(1, 2, 0)
