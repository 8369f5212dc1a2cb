"""Cameras, opened again whenever they fail: network ones through FFmpeg, local ones OpenCV."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral, Real
from time import monotonic
from typing import TYPE_CHECKING, Literal, get_args
from urllib.parse import urlsplit

from edgerun.core.arrays import Array
from edgerun.core.limits import MAX_IMAGE_SIDE
from edgerun.errors import InputError, printable, redact
from edgerun.runtime.flag import Flag
from edgerun.streaming.decoding import Decoded, Timed, open_container, orientation_of, video_stream

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

Transport = Literal["tcp", "udp", "http"]
_FIRST_RETRY, _SLOWEST_RETRY = 0.1, 5.0  # seconds, as are the next four
_REMINDER = 60.0
_OPEN_SECONDS, _READ_SECONDS = 10.0, 5.0
_CATCH_UP_SECONDS = 1.0
_CLOCK_JUMP = 2.0
_MOST_PIXELS_FOR_ONE_THREAD = 1920 * 1088

_log = logging.getLogger("edgerun")
_Shots = Generator[tuple[Array | Decoded, float | None], None, None]  # with the camera's own time


@dataclass(frozen=True)
class CameraSettings:
    size: tuple[int, int] | None = None  # width, height
    rate: float | None = None
    transport: Transport = "tcp"

    def __post_init__(self) -> None:
        size, rate = self.size, self.rate
        if size is not None and not (
            isinstance(size, tuple | list)
            and len(size) == 2
            and all(isinstance(side, Integral) and 0 < int(side) <= MAX_IMAGE_SIDE for side in size)
        ):
            raise InputError(f"camera_size is a width and a height, as (1280, 720), not {size!r}.")
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < math.inf):
            raise InputError(f"camera_rate is in frames a second, above 0, not {rate!r}.")
        if self.transport not in get_args(Transport):
            raise InputError(f'rtsp_transport is "tcp", "udp" or "http", not {self.transport!r}.')


def is_local(address: int | str) -> bool:
    return isinstance(address, int) or "://" not in address


def check_address(address: int | str) -> None:
    if re.search(r"[\r\n]", str(address)):  # not echoed, as masking goes line by line
        raise InputError(
            "A camera's address holds a line break. If its login comes from a file, "
            "strip() that text."
        )
    try:
        valid = address >= 0 if isinstance(address, int) else urlsplit(address).port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(
            f"{redact(str(address))} is no camera's number or address. In a password, write / as "
            "%2F, ? as %3F and # as %23."
        )


def watch(
    address: int | str, settings: CameraSettings, stop: Flag, reconnected: Callable[[], None]
) -> Iterator[Timed]:
    """A camera's frames until `stop`."""
    import av
    import cv2

    name, wait, warned = printable(redact(str(address))), _FIRST_RETRY, None
    clock, connect = _Clock(), _local if is_local(address) else _network
    while not stop.is_set:
        cause = ""
        try:
            with closing(connect(address, settings)) as shots:
                for image, stamp in shots:
                    if warned is not None:
                        _log.warning("Camera %s is back.", name)
                        reconnected()
                    wait, warned = _FIRST_RETRY, None
                    yield Timed(image, clock.position(stamp))
        except av.FFmpegError as error:  # whose whole text would hold the address
            cause = " (no answer)" if isinstance(error, av.ExitError) else f" ({error.strerror})"
        except cv2.error:
            pass
        clock.forget_camera_time()
        if not stop.is_set and (warned is None or monotonic() - warned > _REMINDER):
            _log.warning(
                "Camera %s gives no frames%s. Still trying; check its address and login.",
                name,
                cause,
            )
            warned = monotonic()
        stop.wait(wait)
        wait = min(2 * wait, _SLOWEST_RETRY)


class _Clock:
    """Seconds since the first frame: by the camera's times, and by ours where those break off."""

    def __init__(self) -> None:
        self._position = 0.0
        self._read_at: float | None = None
        self._stamp: float | None = None

    def position(self, stamp: float | None) -> float:
        now = monotonic()
        step = 0.0 if self._read_at is None else now - self._read_at
        if None not in (stamp, self._stamp):
            stated = (stamp or 0) - (self._stamp or 0)
            step = stated if 0 < stated < step + _CLOCK_JUMP else step
        self._position, self._read_at, self._stamp = self._position + step, now, stamp
        return self._position

    def forget_camera_time(self) -> None:
        self._stamp = None


def _local(address: int | str, settings: CameraSettings) -> _Shots:
    import cv2

    width, height = settings.size or (None, None)
    asked = {
        cv2.CAP_PROP_FRAME_WIDTH: width,
        cv2.CAP_PROP_FRAME_HEIGHT: height,
        cv2.CAP_PROP_FPS: settings.rate,
    }

    def ask() -> bool:
        wanted = {key: value for key, value in asked.items() if value}
        for key, value in wanted.items():
            capture.set(key, float(value))
        return all(math.isclose(capture.get(key), wanted[key], rel_tol=0.002) for key in wanted)

    capture = cv2.VideoCapture(address)
    try:
        if capture.isOpened() and not ask():
            # USB 2 carries large or quick pictures only as JPEG.
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            if not ask():
                _log.warning(
                    "Camera %s has no such size or rate. It gives %dx%d at %g frames a second.",
                    printable(address),
                    *map(capture.get, asked),
                )
        while (answer := capture.read())[0]:
            yield answer[1], None
    finally:
        capture.release()


def _network(address: int | str, settings: CameraSettings) -> _Shots:
    scheme, colon, rest = str(address).partition(":")
    is_rtsp, orientation = scheme.lower().startswith("rtsp"), None
    with _connect(scheme.lower() + colon + rest, settings.transport) as container:
        if (stream := _live_stream(container)) is None:
            return
        frames = _whole_frames(container, stream)
        if is_rtsp:
            _skip_backlog(frames)
        for frame in frames:
            orientation = orientation or orientation_of(frame)
            has_times = frame.pts is not None and container.format.name not in ("mpjpeg", "mjpeg")
            yield Decoded(frame, orientation, stream), frame.time if has_times else None


def _connect(address: str, transport: Transport) -> InputContainer:
    options: dict[str, str] = {}
    if address.startswith("rtsp"):
        # The camera describes its stream, so FFmpeg need not study it for long.
        options |= {"allowed_media_types": "video", "analyzeduration": "200000"}
        options |= {"rtsp_transport": transport}
    return open_container(address, options, (_OPEN_SECONDS, _READ_SECONDS))


def _live_stream(container: InputContainer) -> VideoStream | None:
    """Threads that decode a frame each also hold back a frame each."""
    if stream := video_stream(container):
        pixels = stream.codec_context.width * stream.codec_context.height
        stream.thread_type = "AUTO" if pixels > _MOST_PIXELS_FOR_ONE_THREAD else "SLICE"
    return stream


def _whole_frames(container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame]:
    """A packet lost on the way costs its frame, and not the connection."""
    import av

    for packet in container.demux(stream):
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            continue
        yield from (frame for frame in frames if not frame.is_corrupt)


def _skip_backlog(frames: Iterator[VideoFrame]) -> None:
    """A connection opens with a burst of old frames."""
    began = then = monotonic()
    position = math.inf
    for frame in frames:
        now, reached = monotonic(), math.inf if frame.pts is None else frame.time
        if now - began > _CATCH_UP_SECONDS or 0 < reached - position < 2 * (now - then):
            return  # no longer well ahead of the clock
        then, position = now, reached
