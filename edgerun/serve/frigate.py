"""Frigate's `zmq` detector protocol. docs/serve.md describes it."""

import logging
import math
import socket
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from time import monotonic
from urllib.parse import urlsplit

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.errors import EdgerunError, InputError
from edgerun.model import Model
from edgerun.serve import zmtp
from edgerun.serve.access import is_loopback

_ROWS = 20
_MAX_HEADER_BYTES = 4096
_REMINDER_SECONDS = 60.0
_NOTHING = bytes(_ROWS * 6 * 4)

_log = logging.getLogger("edgerun")


class _Header(msgspec.Struct):
    model_request: bool = False
    model_data: bool = False
    shape: tuple[int, ...] = ()
    dtype: str = ""


def bind_address(endpoint: str) -> Path | tuple[str, int]:
    """Frigate's `endpoint` setting, checked, as a socket's path or as a host and a port."""
    if endpoint.startswith("ipc://") and (path := endpoint.removeprefix("ipc://")):
        if Path(path).exists() and not Path(path).is_socket():
            raise InputError(
                f"--frigate would replace {path}, which is no socket. Choose a new name."
            )
        return Path(path)
    with suppress(ValueError):
        parts = urlsplit(endpoint)
        if parts.scheme == "tcp" and parts.hostname and parts.port and not parts.username:
            return parts.hostname.replace("*", "0.0.0.0"), parts.port
    raise InputError("--frigate takes ipc://PATH or tcp://ADDRESS:PORT.")


def _listen(address: Path | tuple[str, int]) -> socket.socket:
    if not isinstance(address, Path):
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        return socket.create_server(address, family=family)
    with socket.socket(socket.AF_UNIX) as probe:  # only one that was left behind may be replaced
        probe.settimeout(1)
        if probe.connect_ex(str(address)) == 0:
            raise InputError(f"Another program is listening at {address}. Stop it first.")
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        address.chmod(0o666)  # Frigate runs as a user of its own, so the folder decides who may
        listener.listen()
        return listener.dup()


class FrigateDetector:
    """Answers Frigate from a thread, for as long as the `with` block lasts."""

    def __init__(self, model: Model, endpoint: str) -> None:
        self.outcomes = Counter({"answered": 0, "failed": 0})  # of its frames
        self._model, self._stop = model, threading.Event()
        self._complained_at = -math.inf
        address = bind_address(endpoint)
        try:
            listener = _listen(address)
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"Cannot listen for Frigate at {endpoint}: {cause}.") from error
        if not (isinstance(address, Path) or is_loopback(address[0])):
            _log.warning(
                "Frigate's protocol has no login: whoever can reach %s can use the accelerator. "
                "Prefer ipc://, or close that port to all but Frigate.",
                endpoint,
            )
        self._thread = threading.Thread(
            target=zmtp.reply,
            args=(listener, self._answer, self._stop),
            name="edgerun-frigate",
            daemon=True,
        )

    def __enter__(self) -> "FrigateDetector":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(1)  # one that is waiting for the chip ends when the model closes

    def _answer(self, parts: list[memoryview]) -> bytes:
        try:
            header = msgspec.json.decode(parts[0][:_MAX_HEADER_BYTES], type=_Header)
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


def _picture(header: _Header, parts: list[memoryview]) -> Array:
    shape = header.shape
    if header.dtype != "uint8":  # the header does not say whether floats run to 1 or to 255
        raise InputError(f"It sends {header.dtype!r} pixels. Set its model's input_dtype to int.")
    if len(shape) != 4 or shape[0] != 1 or 3 not in (shape[1], shape[3]) or min(shape) < 1:
        raise InputError(f"It sends the shape {shape}. Set its model's input_tensor to nhwc.")
    if [len(part) for part in parts] != [math.prod(shape)]:
        raise InputError(f"Expected one part of {math.prod(shape)} bytes for the shape {shape}.")
    pixels = np.frombuffer(parts[0], np.uint8).reshape(shape[1:])
    return pixels if shape[3] == 3 else pixels.transpose(1, 2, 0)
