"""Video files: every frame with its position, and an error in the place of each that is lost."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgerun.errors import InputError
from edgerun.streaming.decoding import (
    Decoded,
    Timed,
    cause_of,
    open_container,
    orientation_of,
    video_stream,
)

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer
    from av.stream import Stream

_USUAL_RATE = 25.0
_JOINED_ANYWHERE = ("h264", "hevc", "mpeg", "mpegts")  # no header: no first key frame, no length
# FFmpeg takes a step back in these for their 26-hour clock running over, and makes it a leap.
_WRAPPING, _LONGEST_GAP = ("mpeg", "mpegts"), 3600.0
_MP4, _MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
_UNKNOWN_AVI_LENGTH = 1 << 30  # as written to a pipe
_TS_PACKET_BYTES = 188
_PLAYLIST_FORMATS = {"concat", "dash", "hls", "imf"}


class DamagedFrame(InputError):
    """Stands for one frame, where a plain `InputError` is about the whole file."""


def estimate_length(path: Path) -> int | None:
    """In frames, by what the file says of itself, which is good enough for a progress bar."""
    try:
        with _open(path) as container:
            if (stream := video_stream(container)) is None:
                return None
            seconds = _seconds(stream.duration, stream) or (container.duration or 0) / 1e6
            return round(seconds * _rate(stream)) or None
    except Exception:
        return None  # playing it will say why


def play(path: Path) -> Iterator[Timed | InputError]:
    try:
        container = _open(path)
    except PermissionError as error:
        yield InputError(f"Cannot decode {path}: {cause_of(error)}.")
    except Exception:
        yield _no_video(path)
    else:
        with container:
            yield from play_opened(container, path, partial(_open, path))


def play_opened(
    container: InputContainer, name: object, reopen: Callable[..., InputContainer]
) -> Iterator[Timed | InputError]:
    """Raises nothing. `reopen` opens the same file again, with FFmpeg's options as keywords."""
    count, orientation = 0, None
    try:
        if stream := video_stream(container):
            clock, packets = _Clock(stream), _Packets(container, stream)
            for frame in _frames(packets, stream):
                position = clock.position(frame)
                if frame is None or frame.is_corrupt:
                    yield DamagedFrame(f"Frame {count} of {name} is damaged.")
                else:
                    orientation = orientation or orientation_of(frame)
                    yield Timed(Decoded(frame, orientation, stream), position)
                count += 1
            if count and packets.is_cut_off:
                yield InputError(f"{name} is cut off: it ended after {count} frames.")
            elif count and _has_later_track(container, packets.last_byte, reopen):
                yield InputError(
                    f"Cannot read {name} past frame {count - 1}: its video goes on in another "
                    "track, as when an encoder restarts."
                )
    except Exception as error:
        if count:
            yield InputError(f"Cannot read {name} past frame {count - 1}: {cause_of(error)}.")
    if not count:
        yield _no_video(name)


def _no_video(name: object) -> InputError:
    """FFmpeg's error does not tell a playlist from a damaged file."""
    return InputError(
        f"Cannot decode {name}: it holds no video that FFmpeg reads, or is cut off. "
        "In place of a playlist, give the videos themselves."
    )


def _open(path: Path, **options: str) -> InputContainer:
    """FFmpeg refuses a playlist before it opens anything that the list names."""
    import av

    options["format_whitelist"] = ",".join(av.formats_available - _PLAYLIST_FORMATS)
    # Absolute, or FFmpeg would take the start of "12:30.mp4" for a protocol.
    return open_container(str(path.absolute()), options)


def _rate(stream: VideoStream) -> float:
    is_bare = stream.container.format.name in ("h264", "hevc")  # whose average is made up
    return float((not is_bare and stream.average_rate) or stream.guessed_rate or _USUAL_RATE)


def _seconds(ticks: int | None, stream: Stream) -> float:
    return float((ticks or 0) * (stream.time_base or 0))


def _stated_end(container: InputContainer, stream: VideoStream) -> float:
    """In seconds, or 0 where the file states none and FFmpeg only estimates one."""
    if container.format.name == _MP4:
        return _seconds((stream.start_time or 0) + (stream.duration or 0), stream)
    if container.format.name == "avi":  # whose duration FFmpeg shortens to fit the file's size
        return _seconds(stream.frames, stream) if stream.frames < _UNKNOWN_AVI_LENGTH else 0
    return (container.duration or 0) / 1e6 if container.format.name == _MATROSKA else 0


class _Packets:
    """The video's packets, and afterwards what they show of the file's end."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self._container, self._stream = container, stream
        self.is_cut_off, self.last_byte = False, 0

    def __iter__(self) -> Iterator[Packet[Any]]:
        container, stream, form = self._container, self._stream, self._container.format.name
        reached, before, longest_step = 0.0, None, 1 / _rate(stream)
        # Matroska states one length, which is that of its longest track.
        for packet in container.demux() if form == _MATROSKA else container.demux(stream):
            track = packet.stream or stream
            if packet.pts is not None:
                reached = max(reached, _seconds(packet.pts + (packet.duration or 0), track))
            if track.index != stream.index:
                continue
            if not packet.size and packet.dts is None:  # the last, which drains the decoder
                # How long the last frame lasts is often not stored.
                self.is_cut_off |= reached + 1.5 * longest_step < _stated_end(container, stream)
                yield packet
                return
            if packet.pts is not None:
                step = 0 if before is None else _seconds(packet.pts - before, stream)
                before, longest_step = packet.pts, max(longest_step, step)
            self.last_byte = packet.pos or self.last_byte
            if packet.is_corrupt and form not in _WRAPPING:  # where the flag also marks a join
                self.is_cut_off = True
            elif packet.size:  # an empty one is a repeat, and would end the decoder
                yield packet


def _has_later_track(
    container: InputContainer, last_byte: int, reopen: Callable[..., InputContainer]
) -> bool:
    """PyAV passes over a track that turns up after the start of an MPEG-TS file."""
    import av

    if container.format.name != "mpegts" or (container.size or 0) <= 0:  # a pipe is read once
        return False
    with (
        suppress(av.FFmpegError),
        reopen(skip_initial_bytes=str(last_byte + _TS_PACKET_BYTES)) as rest,
    ):
        stream = video_stream(rest)
        # A track that ran alongside may outlast ours by a few frames.
        return stream is not None and any(True for _ in islice(_Packets(rest, stream), 10, None))
    return False


def _frames(packets: _Packets, stream: VideoStream) -> Iterator[VideoFrame | None]:
    """None for a lost frame.

    A decoder fails on a packet several frames before that one would have been shown, so the loss
    is placed by the times of the packets that never came out. Without a failure those mean nothing:
    a packet may hold half a frame, or one that is not for showing.
    """
    import av

    form = stream.container.format.name
    awaited: list[int] = []
    given_up: set[int] = set()  # a decoder may yet emit these, just before the next key frame
    failures, has_begun = 0, form not in _JOINED_ANYWHERE
    for packet in packets:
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
                if form != "avi":  # whose frames' times are made up
                    given_up.update(missing)
                lost = failures if frame.pts is None else len(missing)
                yield from [None] * lost
                failures = max(failures - lost, 0)
            yield frame
    if failures and not packets.is_cut_off:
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
