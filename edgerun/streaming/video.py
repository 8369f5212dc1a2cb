"""Video files and cameras, through OpenCV."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from edgerun.core.arrays import Array
from edgerun.errors import InputError, redact
from edgerun.runtime.flag import Flag

_FIRST_RETRY, _SLOWEST_RETRY = 0.1, 5.0  # seconds
_REMINDER = 60.0
_ANSWER_SECONDS, _OPEN_MS, _READ_MS = 3.0, 10_000, 5_000
_CATCH_UP_SECONDS = 1.0
_MOST_PIXELS_FOR_ONE_THREAD = 1920 * 1088
_MOST_DAMAGED_IN_A_ROW = 30
_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_COUNTING_CONTAINERS = (".avi", ".mov", ".mp4")  # the others only estimate their length

_log = logging.getLogger("edgerun")


def play(path: Path) -> Iterator[Array | InputError]:
    import cv2

    capture = cv2.VideoCapture(str(path.absolute()))
    try:
        promised, read, damaged = capture.get(cv2.CAP_PROP_FRAME_COUNT), 0, 0
        # OpenCV answers a damaged frame as it does the end, so only a later frame tells which.
        while damaged <= _MOST_DAMAGED_IN_A_ROW:
            ok, frame = capture.read()
            if not ok:
                damaged += 1
                continue
            for index in range(read, read + damaged):
                yield InputError(f"Frame {index} of {path} is damaged.")
            read, damaged = read + damaged + 1, 0
            yield frame
    finally:
        capture.release()
    if not read:
        yield InputError(f"Cannot decode {path}: it is no video that this OpenCV can read.")
    elif read < promised * 0.9 and path.suffix.lower() in _COUNTING_CONTAINERS:
        yield InputError(f"{path} is cut off: it ended after {read} of its {promised:.0f} frames.")
    elif read < promised * 0.98 - 1:
        _log.warning("%s ended after %d of its %d frames. Is it cut off?", path, read, promised)


def check_address(address: int | str) -> None:
    try:
        valid = address >= 0 if isinstance(address, int) else urlsplit(address).port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(
            f"{redact(str(address))} is no camera's number or address. In a password, write / as "
            "%2F, ? as %3F and # as %23."
        )


def watch(address: int | str, stop: Flag, reconnected: Callable[[], None]) -> Iterator[Array]:
    """A camera's frames until `stop`, opening it again whenever it fails."""
    name, wait, warned = redact(str(address)), _FIRST_RETRY, None
    while not stop.is_set:
        for frame in _one_connection(address):
            if warned is not None:
                _log.warning("Camera %s is back.", name)
                reconnected()
            wait, warned = _FIRST_RETRY, None
            yield frame
        if not stop.is_set and (warned is None or monotonic() - warned > _REMINDER):
            _log.warning(
                "Camera %s gives no frames. Still trying; check its address and login.", name
            )
            warned = monotonic()
        stop.wait(wait)
        wait = min(2 * wait, _SLOWEST_RETRY)


def _one_connection(address: int | str) -> Iterator[Array]:
    import cv2

    is_local = isinstance(address, int) or "://" not in address
    if not (is_local or _answers(str(address))):
        return
    capture = cv2.VideoCapture(address) if is_local else _connect(str(address))
    try:
        if str(address).lower().startswith("rtsp"):
            _skip_backlog(capture)
        while (answer := capture.read())[0]:
            yield answer[1]
    except cv2.error:
        return
    finally:
        capture.release()


def _connect(address: str) -> Any:
    """Through FFmpeg by name: the other readers that OpenCV would try print the password."""
    import cv2

    limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _OPEN_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _READ_MS]
    # FFmpeg takes a thread for each core, and each after the first holds back one frame.
    if hasattr(cv2, "CAP_PROP_N_THREADS") and "OPENCV_FFMPEG_THREADS" not in os.environ:
        capture = cv2.VideoCapture(address, cv2.CAP_FFMPEG, [*limits, cv2.CAP_PROP_N_THREADS, 1])
        pixels = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if pixels <= _MOST_PIXELS_FOR_ONE_THREAD:
            return capture
        capture.release()
    return cv2.VideoCapture(address, cv2.CAP_FFMPEG, limits)


def _skip_backlog(capture: Any) -> None:
    """FFmpeg studies a stream for about a second, then hands over those old frames in a burst."""
    import cv2

    began = then = monotonic()
    position = 0.0
    while then - began < _CATCH_UP_SECONDS and capture.grab():
        now, reached = monotonic(), capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
        if 0 < reached - position < 2 * (now - then):  # no longer well ahead of the clock
            return
        then, position = now, reached


def _answers(address: str) -> bool:
    """OpenCV opens one address at a time, so waiting there for a dead one would stall the rest."""
    parts = urlsplit(address)
    if parts.scheme not in _PORTS:
        return True
    try:
        with socket.create_connection(
            (parts.hostname, parts.port or _PORTS[parts.scheme]), _ANSWER_SECONDS
        ) as link:
            link.sendall(b"OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n")
            link.recv(1024)  # any answer will do, and so will hanging up
    except (OSError, UnicodeError) as error:
        return isinstance(error, ConnectionResetError)
    return True
