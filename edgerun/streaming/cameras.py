"""Cameras, opened again whenever they fail: network ones through FFmpeg, local ones OpenCV."""

from __future__ import annotations

import errno
import logging
import math
import re
import socket
import ssl
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from time import monotonic
from typing import TYPE_CHECKING, Literal, get_args
from urllib.parse import urlsplit

from edgerun.core.arrays import Array
from edgerun.core.limits import MAX_IMAGE_SIDE
from edgerun.core.wakeup import Flag
from edgerun.errors import InputError, printable
from edgerun.streaming.decoding import (
    Decoded,
    Timed,
    cause_of,
    open_container,
    orientation_of,
    video_stream,
)
from edgerun.streaming.video import play_opened

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

Transport = Literal["tcp", "udp", "http"]
_FIRST_RETRY, _SLOWEST_RETRY = 0.1, 5.0  # seconds, as are the next five
_REMINDER = 60.0
_OPEN_SECONDS, _READ_SECONDS = 10.0, 5.0
_CATCH_UP_SECONDS = 1.0
_CLOCK_JUMP = 2.0
_SNAPSHOT_PAUSE = 0.1
_MOST_PIXELS_FOR_ONE_THREAD = 1920 * 1088
_LIVE_FORMATS = ("dash", "hls", "mpjpeg", "sdp")
_LOCAL_ADVICE = "check its number and cable. A Raspberry Pi's ribbon camera needs Picamera2"
_TLS_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322, "tls": 443}

_log = logging.getLogger("edgerun")
_Shots = Generator[tuple[Array | Decoded, float | None], None, None]  # with the camera's own time


@dataclass(frozen=True)
class CameraSettings:
    size: tuple[int, int] | None = None  # width, height
    rate: float | None = None
    transport: Transport = "tcp"
    verify_tls: bool = True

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
        if self.verify_tls not in (True, False):
            raise InputError(f"verify_tls is True or False, not {self.verify_tls!r}.")


def is_local(address: int | str) -> bool:
    return isinstance(address, int) or "://" not in address


def check_address(address: int | str) -> None:
    if re.search(r"[\r\n]", str(address)):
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
            "That is no camera's number or address. In a password, write / as %2F, ? as %3F and # "
            "as %23."
        )


def watch(
    address: int | str,
    name: object,
    settings: CameraSettings,
    reconnected: Callable[[], None],
    failed: Callable[[str], None],
    stop: Flag,
) -> Iterator[Timed | InputError]:
    """A camera's frames until `stop`. An address that turns out to be a video file plays once."""
    advice = _LOCAL_ADVICE if is_local(address) else "check its address and login"
    clock, wait, outages = _Clock(), _FIRST_RETRY, _Outages(printable(name), advice, reconnected)
    while not stop.is_set:
        cause, is_snapshot, has_frames = "", False, False
        try:
            with ExitStack() as opened:
                if is_local(address):
                    shots = _local(address, settings)
                else:
                    connect = partial(_connect, str(address), settings)
                    container = opened.enter_context(connect())
                    if _is_video_file(container):
                        yield from play_opened(container, name, connect)
                        return
                    is_snapshot = _is_picture(container)
                    shots = _network(container, connect)
                for image, stamp in opened.enter_context(closing(shots)):
                    wait, has_frames = _FIRST_RETRY, True
                    outages.end()
                    yield Timed(image, clock.position(stamp), is_live=True)
        except Exception as error:  # whatever it is, it must not end the other sources
            cause = cause_of(error)
        clock.forget_camera_time()
        if is_snapshot and has_frames:  # a server that states no size ends with an error
            stop.wait(_SNAPSHOT_PAUSE)
        elif not stop.is_set:
            failed(cause or "it gives no frames")
            outages.note(cause)
            stop.wait(wait)
            wait = min(2 * wait, _SLOWEST_RETRY)


class _Outages:
    """Counts each of a camera's returns, but warns once a minute however often it fails."""

    def __init__(self, name: str, advice: str, reconnected: Callable[[], None]) -> None:
        self._name, self._advice, self._reconnected = name, advice, reconnected
        self._is_down = self._is_announced = False
        self._warned_at = -math.inf

    def note(self, cause: str) -> None:
        self._is_down = True
        if monotonic() - self._warned_at > _REMINDER:
            self._warned_at, self._is_announced = monotonic(), True
            _log.warning(
                "Camera %s gives no frames%s. Still trying; %s.",
                self._name,
                cause and f" ({cause})",
                self._advice,
            )

    def end(self) -> None:
        if self._is_announced:
            _log.warning("Camera %s is back.", self._name)
        if self._is_down:
            self._reconnected()
        self._is_down = self._is_announced = False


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

    # Left to itself, the Raspberry Pi's OpenCV picks GStreamer, which ignores the format asked for.
    capture = cv2.VideoCapture(address, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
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


def _is_picture(container: InputContainer) -> bool:
    return container.format.name.endswith(("_pipe", "image2"))


def _is_video_file(container: InputContainer) -> bool:
    """Its server states a size, and that is not just the size of a picture or of a live list."""
    is_endless = container.format.name in _LIVE_FORMATS and not container.duration
    return (container.size or 0) > 0 and not is_endless and not _is_picture(container)


def _network(container: InputContainer, connect: Callable[..., InputContainer]) -> _Shots:
    import av

    form, orientation = container.format.name, None
    with ExitStack() as opened:
        if form == "mpegts":
            # A restarted encoder may go on in a new track, which PyAV would pass over for ever.
            # With a limit that is an error, but only a second connection can be given the limit.
            with suppress(av.FFmpegError):
                limited = connect(max_streams=str(len(container.streams)))
                container.close()
                container = opened.enter_context(limited)
        if (stream := _live_stream(container)) is None:
            return
        frames = _whole_frames(container, stream)
        if form == "rtsp":
            _skip_backlog(frames)
        for frame in frames:
            orientation = orientation or orientation_of(frame)
            has_times = frame.pts is not None and form not in ("mpjpeg", "mjpeg")
            yield Decoded(frame, orientation, stream), frame.time if has_times else None


def _connect(address: str, settings: CameraSettings, **options: str) -> InputContainer:
    scheme, colon, rest = address.partition(":")
    scheme = scheme.lower()
    options["tls_verify"] = str(int(settings.verify_tls))
    # PyAV's own TLS library looks for the authorities where only Red Hat keeps them.
    if authorities := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = authorities
    if scheme.startswith("rtsp"):
        # The camera describes its stream, so FFmpeg need not study it for long.
        options |= {"allowed_media_types": "video", "analyzeduration": "200000"}
        options |= {"rtsp_transport": settings.transport}
    if scheme == "udp":
        options["reuse"] = "1"  # for the second connection to MPEG-TS
    if scheme.startswith("http") and "?" in rest:
        rest += "#"  # or "?file=a.jpg" makes it a pattern of files, opened without these options
    is_verified = settings.verify_tls and scheme in _TLS_PORTS
    if is_verified and scheme == "rtsps":  # for which older FFmpeg ignores tls_verify
        _check_certificate(address)
    try:
        return open_container(scheme + colon + rest, options, (_OPEN_SECONDS, _READ_SECONDS))
    except OSError as error:
        if is_verified and error.errno == errno.EIO:  # all that FFmpeg says of a bad certificate
            _check_certificate(address)
        raise


def _check_certificate(address: str) -> None:
    """A handshake alone, which sends no login."""
    parts, context = urlsplit(address), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    server = parts.hostname, parts.port or _TLS_PORTS[parts.scheme]
    try:
        with socket.create_connection(server, _OPEN_SECONDS) as connection:
            context.wrap_socket(connection, server_hostname=parts.hostname).close()
    except ssl.SSLCertVerificationError as error:
        raise ConnectionError(
            errno.EIO,
            f"its certificate is not trusted: {error.verify_message.rstrip('.')}; to accept a "
            "camera's own, use --no-verify-tls or verify_tls=False",
        ) from None


def _live_stream(container: InputContainer) -> VideoStream | None:
    """A camera does not wait, so a large picture gets threads, which hold back a frame each."""
    if stream := video_stream(container):
        codec = stream.codec_context
        if codec.width * codec.height > _MOST_PIXELS_FOR_ONE_THREAD:
            codec.thread_count, codec.thread_type = 0, "AUTO"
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
        now, reached = monotonic(), math.inf if frame.time is None else frame.time
        if now - began > _CATCH_UP_SECONDS or 0 < reached - position < 2 * (now - then):
            return  # no longer well ahead of the clock
        then, position = now, reached
