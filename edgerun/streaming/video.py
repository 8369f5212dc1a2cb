"""Video files: every frame with its position, and an error in the place of each that is lost."""

from __future__ import annotations

import heapq
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from edgerun.errors import InputError, printable
from edgerun.streaming.containers import is_cut_off
from edgerun.streaming.decoding import Decoded, Timed, open_container, orientation_of, video_stream

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_USUAL_RATE = 25.0
_JOINED_ANYWHERE = ("h264", "hevc", "mpeg", "mpegts")  # these may begin before a key frame
# FFmpeg takes a step back in these for their 26-hour clock running over, and makes it a leap.
_WRAPPING, _LONGEST_GAP = ("mpeg", "mpegts"), 3600.0
_MP4, _MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"


class DamagedFrame(InputError):
    """Stands for one frame, where a plain `InputError` is about the whole file."""


def estimate_length(path: Path) -> int | None:
    """In frames, by what the file says of itself, which is good enough for a progress bar."""
    import av

    try:
        with _open(path) as container:
            if (stream := video_stream(container)) is None:
                return None
            seconds = _seconds(stream) or (container.duration or 0) / av.time_base
            return round(seconds * _rate(stream)) or None
    except (av.FFmpegError, OSError):
        return None  # playing it will say why


def play(path: Path) -> Iterator[Timed | InputError]:
    import av

    count, is_cut, cause = 0, False, "it holds no video that FFmpeg can read"
    try:
        is_cut = is_cut_off(path)
        with _open(path) as container:
            if stream := video_stream(container):
                for outcome in _pictures(container, stream, path, is_cut):
                    count += 1
                    yield outcome
                if count and is_cut:
                    promised = f" of its {stream.frames}" if stream.frames > count else ""
                    yield InputError(f"{path} is cut off: it ended after {count}{promised} frames.")
    except (av.FFmpegError, OSError) as error:
        if count:
            yield InputError(f"Cannot read {path} past frame {count - 1}: {error.strerror}.")
        elif isinstance(error, PermissionError):
            cause = str(error.strerror)
    if not count:
        cause = "it is cut off, and no video can be read from what is left" if is_cut else cause
        yield InputError(f"Cannot decode {path}: {cause}.")


def _open(path: Path) -> InputContainer:
    # Absolute, or FFmpeg would take the start of "12:30.mp4" for a protocol.
    return open_container(str(path.absolute()))


def _rate(stream: VideoStream) -> float:
    is_bare = stream.container.format.name in ("h264", "hevc")  # whose average is made up
    return float((not is_bare and stream.average_rate) or stream.guessed_rate or _USUAL_RATE)


def _seconds(stream: VideoStream) -> float:
    return float((stream.duration or 0) * (stream.time_base or 0))


def _promised_seconds(container: InputContainer, stream: VideoStream) -> float:
    """The video track's own length, or 0 where the file gives none that can be trusted."""
    if container.format.name != _MATROSKA:
        return _seconds(stream) if container.format.name in (_MP4, "avi") else 0
    if container.duration is None:  # a live recording
        return 0
    # Both of Matroska's figures say when the track ends, and it need not start at 0.
    start = float((stream.start_time or 0) * (stream.time_base or 0))
    if tag := re.fullmatch(r"(\d+):(\d\d):(\d\d)\.\d+", stream.metadata.get("DURATION", "")):
        return int(tag[1]) * 3600 + int(tag[2]) * 60 + int(tag[3]) - start
    return container.duration / 1e6 - start if len(container.streams) == 1 else 0


def _pictures(
    container: InputContainer, stream: VideoStream, path: Path, is_cut: bool
) -> Iterator[Timed | DamagedFrame]:
    clock, orientation = _Clock(stream), None
    for index, frame in enumerate(_frames(container, stream, is_cut)):
        position = clock.position(frame)
        if frame is None or frame.is_corrupt:
            yield DamagedFrame(f"Frame {index} of {path} is damaged.")
        else:
            orientation = orientation or orientation_of(frame)
            yield Timed(Decoded(frame, orientation, stream), position)
    promised = _promised_seconds(container, stream)
    if not is_cut and 0 <= clock.last < 0.9 * promised - 2 - 1 / _rate(stream):
        logging.getLogger("edgerun").warning(
            "%s has no frame after %.1f of its %.1f s.", printable(path), clock.last, promised
        )


def _frames(
    container: InputContainer, stream: VideoStream, is_cut: bool
) -> Iterator[VideoFrame | None]:
    """None for a lost frame.

    A decoder fails on a packet several frames before that one would have been shown, so the loss
    is placed by the times of the packets that never came out. Without a failure those mean nothing:
    a packet may hold half a frame, or one that is not for showing.
    """
    import av

    stream.thread_type = "AUTO"
    awaited: list[int] = []
    given_up: set[int] = set()  # a decoder may yet emit these, just before the next key frame
    failures, has_begun = 0, container.format.name not in _JOINED_ANYWHERE
    for packet in container.demux(stream):
        if is_cut and packet.is_corrupt:  # the cut runs through it
            continue
        if not packet.size and packet.dts is not None:  # a repeat, which would end the decoder
            continue
        if packet.pts is not None and not packet.is_discard:
            heapq.heappush(awaited, packet.pts)
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            frames, failures = [], failures + has_begun
        for frame in frames:
            has_begun = True
            if frame.key_frame:
                given_up.clear()
            elif frame.pts in given_up:
                continue
            passed = []
            while awaited and frame.pts is not None and awaited[0] <= frame.pts:
                passed.append(heapq.heappop(awaited))
            if failures:
                missing = [pts for pts in passed if pts != frame.pts]
                if container.format.name != "avi":  # whose frames' times are made up
                    given_up.update(missing)
                lost = failures if frame.pts is None else len(missing)
                yield from [None] * lost
                failures = max(failures - lost, 0)
            yield frame
    if failures and not is_cut:
        yield from [None] * max(failures, len(awaited))


class _Clock:
    """Seconds from the start. They always rise, even in a bare stream or two joined recordings."""

    def __init__(self, stream: VideoStream) -> None:
        self._tick, self._step = stream.time_base or 0, 1 / _rate(stream)
        self._is_avi = stream.container.format.name == "avi"  # which stores no times for showing
        self._longest_gap = _LONGEST_GAP if stream.container.format.name in _WRAPPING else math.inf
        self._origin = None if self._is_avi else stream.start_time
        self._offset, self.last = 0.0, -self._step
        self._stamped = -1.0  # the last position that came from the file

    def position(self, frame: VideoFrame | None) -> float:
        stamp = None if frame is None else frame.dts if self._is_avi else frame.pts
        position = self.last + self._step
        if stamp is not None:
            ticks = -1 if self._origin is None else stamp - self._origin
            stated = self._offset + float(ticks * self._tick)
            if ticks >= 0 and 0 < stated - self._stamped < self._longest_gap:
                position = stated
            else:  # count on from here
                self._origin, self._offset = stamp, position
            self._stamped = position
        self.last = position
        return position
