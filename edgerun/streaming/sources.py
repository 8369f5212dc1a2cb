"""Whatever `stream` is given, as named series of images."""

import math
import os
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from numbers import Integral
from time import monotonic
from typing import Any, Literal

import numpy as np

from edgerun.core.addresses import camera_name, refuse_address
from edgerun.core.geometry import Region, region_rect
from edgerun.core.limits import MAX_IMAGE_SIDE, MAX_SOURCES, user_path
from edgerun.core.wakeup import Flag
from edgerun.errors import InputError
from edgerun.images import IMAGE_SUFFIXES, list_images
from edgerun.runtime.recording.reader import Recording, Timeline
from edgerun.runtime.stats import StatsCollector
from edgerun.streaming import cameras, video
from edgerun.streaming.cameras import CameraSettings, Transport
from edgerun.tracking.tracker import LOST_AFTER

WITH_SCHEME = "a file, a folder, or text that begins with a scheme such as rtsp://"
_ONLY_LOCAL = (
    "Only a camera given by its number or device node takes a size and a rate. Set a network "
    "camera's in the camera, and thin out any source with every= (--every)."
)
SILENCE_SECONDS = 5.0  # with no frame for this long, a live source is down
_SILENT_FRAMES = 3  # unless its frames are so rare that this many take longer


@dataclass(frozen=True)
class Source:
    """A source with settings of its own. Those left out are the stream's.

    >>> model.stream({"gate": Source("rtsp://192.0.2.7/sub", rotate=90), "desk": 0})

    Args:
        address: Anything that `stream` takes as one source.
        region: x1, y1, x2, y2 in the rotated picture. The network sees only this part.
        every: 5 takes frames 0, 5, 10 and so on.
        rotate: 90, 180 or 270 degrees clockwise. Results and frames are of the turned picture.
        size, rate: The width and height, and the frames a second, to ask of a USB camera.
        transport, verify_tls: As `rtsp_transport` and `verify_tls` of `stream`.
    """

    address: Any = field(repr=False)  # it may hold a password
    _: KW_ONLY
    region: Region | None = None
    every: int | None = None
    rotate: int = 0
    size: tuple[int, int] | None = None
    rate: float | None = None
    transport: Transport | None = None
    verify_tls: bool | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.rotate, Integral) and self.rotate % 90 == 0):
            raise InputError(f"rotate= is 90, 180 or 270 degrees clockwise, not {self.rotate!r}.")
        if self.every is not None:
            _check_every(self.every)
        if self.region is not None:
            region_rect(self.region, (MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
        self._camera(CameraSettings())
        if (self.size or self.rate) and not _is_local_camera(self.address):
            raise InputError(_ONLY_LOCAL)

    def _camera(self, defaults: CameraSettings) -> CameraSettings:
        own = {each.name: getattr(self, each.name) for each in fields(defaults)}
        return replace(defaults, **{name: v for name, v in own.items() if v is not None})


@dataclass(frozen=True)
class SourceStatus:
    """One entry of `stream.sources`."""

    state: Literal["connecting", "live", "down", "ended"]
    error: str | None  # the latest, which stays when the source recovers


class Health:
    """How a source is doing. Its reader writes this, and any thread may read it."""

    def __init__(self) -> None:
        self.error: str | None = None
        self.has_ended = self._is_failing = False
        self._seen_at: float | None = None
        self._gaps = 0.0, 0.0  # the latest two between frames, so that one outage sets no pace

    def saw_frame(self, now: float) -> None:
        if self._seen_at is not None:
            self._gaps = self._gaps[1], now - self._seen_at
        self._seen_at, self._is_failing = now, False

    def failed(self, cause: str) -> None:
        self.error, self._is_failing = cause, True

    def status(self, is_live: bool) -> SourceStatus:
        if self.has_ended:
            return SourceStatus("ended", self.error)
        if self._seen_at is None:
            return SourceStatus("down" if self._is_failing else "connecting", self.error)
        return SourceStatus("down" if is_live and self.is_silent() else "live", self.error)

    def is_silent(self) -> bool:
        """A camera that reconnects before its tracks are lost has not been down."""
        patience = max(SILENCE_SECONDS, _SILENT_FRAMES * min(self._gaps))
        silence = -math.inf if self._seen_at is None else monotonic() - self._seen_at
        return silence > (LOST_AFTER if self._is_failing else patience)


@dataclass(frozen=True, eq=False)
class FrameSource:
    name: Any
    # Yields images, and an `InputError` in place of one that is lost. It is told when to stop.
    read: Callable[[Flag], Iterator[Any]]
    is_live: bool = False
    is_bgr: bool = False  # whatever the `color` option says of the caller's own arrays
    region: Region | None = None
    every: int = 1
    rotate: int = 0
    is_listed: bool = False  # its frames are there already, so reading never waits
    is_video: bool = False  # a file on this machine, and no pipe
    health: Health = field(default_factory=Health)
    can_wait: bool = False  # no source of its stream is live
    is_recorded: bool = False  # `read` yields the entries of a `Timeline`
    was_gated: bool = False  # a recording says which of its frames repeat a result


def open_sources(
    source: Any,
    live: bool,
    stats: StatsCollector,
    *,
    camera: CameraSettings,
    region: Region | Mapping[Any, Region] | None,
    every: int,
    replays: str | None = None,
    track: bool = False,
) -> list[FrameSource]:
    """Checks what can be checked at once. Nothing is opened before it is read.

    Of a recording that several models share, the frames are those of the model that `replays`.
    """
    if isinstance(source, Recording):
        source = _recorded_sources(source, replays, track)
    named = source if isinstance(source, Mapping) else {name_of(source): source}
    if not 0 < len(named) <= MAX_SOURCES:
        raise InputError(f"Expected 1 to {MAX_SOURCES} sources by name, got {len(named)}.")
    if isinstance(source, Mapping) and any("://" in str(name) for name in source):
        raise InputError(
            "A source's name is shown in results and logs, so it cannot be an address. Write "
            '{"door": address}.'
        )
    _check_every(every)
    given = {name: s if isinstance(s, Source) else Source(s) for name, s in named.items()}
    if (camera.size or camera.rate) and not any(
        _is_local_camera(s.address) for s in given.values()
    ):
        raise InputError(_ONLY_LOCAL)
    # First, as it refuses a misplaced address, which the error about a region would quote.
    opened = {n: _source(n, s.address, live, s._camera(camera), stats) for n, s in given.items()}
    regions = _regions(region, named)
    can_wait = not (live or any(is_live(one.address) for one in given.values()))
    return [
        replace(
            opened[name],
            region=regions.get(name) if one.region is None else tuple(one.region),
            every=one.every or every,
            rotate=one.rotate % 360,
            can_wait=can_wait,
        )
        for name, one in given.items()
    ]


def is_live(source: object) -> bool:
    """Whether this is a camera's number, its device node or a network address."""
    text = os.fspath(source) if isinstance(source, os.PathLike) else source
    return type(text) is int or (
        isinstance(text, str) and ("://" in text or text.startswith("/dev/v"))
    )


def name_of(source: Any) -> Any:
    """What a source is called if the user gives it no name."""
    if isinstance(source, Source):
        source = source.address
    if isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        return camera_name(text) if "://" in text else text
    return source if type(source) is int else None


def _recorded_sources(
    recording: Recording, sha256: str | None, track: bool
) -> dict[Any, FrameSource]:
    timelines = recording._timelines(sha256)
    if not timelines and track:
        raise InputError(
            f"{recording.path} does not say which source each frame is of, so nothing can be "
            "tracked. Record a stream, with edgerun 0.3 or later."
        )
    timelines = timelines or {None: recording._loose_pictures(sha256)}
    if not all(timelines.values()):
        raise InputError(
            f"{recording.path} holds no whole picture. Give each frame to predict_recorded."
        )
    return {
        name: FrameSource(
            name,
            partial(_entries, timeline),
            is_recorded=True,
            was_gated=any(shot and not shot.path for shot in timeline),
        )
        for name, timeline in timelines.items()
    }


def _entries(timeline: Timeline, _: Flag) -> Iterator[Any]:
    return iter(timeline)


def _check_every(every: int) -> None:
    if not (isinstance(every, Integral) and every > 0):
        raise InputError(f"every= is a whole number of frames, from 1, not {every!r}.")


def _is_local_camera(source: object) -> bool:
    return is_live(source) and cameras.is_local(str(source))


def _regions(region: Any, names: Collection[Any]) -> dict[Any, Region | None]:
    regions = dict(region) if isinstance(region, Mapping) else dict.fromkeys(names, region)
    for name, one in regions.items():
        if name not in names:
            refuse_address(name, f"one of {list(names)} in region=")
            raise InputError(f"region= names {name!r}, but the sources are {list(names)}.")
        if one is not None:
            region_rect(one, (MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
            regions[name] = tuple(one)
    return regions


def _source(
    name: Any, source: Any, live: bool, camera: CameraSettings, stats: StatsCollector
) -> FrameSource:
    if isinstance(source, FrameSource):
        return source
    if isinstance(source, Recording):
        raise InputError("A Recording has its own sources and settings. Give it to stream alone.")
    if is_live(source):
        address = source if isinstance(source, int) else os.fspath(source).rstrip("\r\n")
        cameras.check_address(address)
        reconnected, health = partial(stats.count, "reconnects", name), Health()
        read = partial(cameras.watch, address, name, camera, reconnected, health.failed)
        return FrameSource(name, read, is_live=True, is_bgr=True, health=health)
    if isinstance(source, str | os.PathLike):
        refuse_address(source, WITH_SCHEME)
        path = user_path(source)
        if not os.path.exists(path):  # noqa: PTH110 - Path's own raises for a name that is too long
            hint = " For a camera, pass its number as an int." * str(source).isdecimal()
            raise InputError(f"There is no file or folder {path}.{hint}")
        if not path.is_dir() and path.suffix.lower() not in IMAGE_SUFFIXES:
            return FrameSource(
                name, lambda _: video.play(path), is_bgr=True, is_video=path.is_file()
            )
        source = list_images([path])
    elif isinstance(source, bytes) or not isinstance(source, Iterable) or _is_one_image(source):
        raise InputError(
            "Expected images in a list or another iterable, a folder, a video file, a camera's "
            f"number, an address, or a dict of those; got one {type(source).__name__}."
        )
    if type(source) in (list, tuple, np.ndarray) and not live:
        return FrameSource(name, lambda _: iter(source), is_listed=True)
    return FrameSource(name, lambda _: _own_images(source), live)


def _is_one_image(source: object) -> bool:
    return isinstance(source, np.ndarray) and (
        source.ndim < 3 or source.shape[2:] in ((1,), (2,), (3,), (4,))
    )


def _own_images(images: Iterable[Any]) -> Iterator[Any]:
    """A generator may refill one array for every frame, while earlier ones are still in flight."""
    may_refill = not isinstance(images, Sequence | np.ndarray)
    try:
        for image in images:
            yield image.copy() if may_refill and isinstance(image, np.ndarray) else image
    finally:
        if isinstance(images, Generator):  # so that it lets go of its camera
            images.close()
