"""Whatever `stream` is given, as named series of images."""

import os
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from edgerun.core.addresses import camera_name, refuse_address
from edgerun.core.geometry import Region, region_rect
from edgerun.core.limits import MAX_IMAGE_SIDE, MAX_SOURCES, user_path
from edgerun.errors import InputError
from edgerun.images import IMAGE_SUFFIXES, list_images
from edgerun.runtime.flag import Flag
from edgerun.runtime.stats import StatsCollector
from edgerun.streaming import cameras, video
from edgerun.streaming.cameras import CameraSettings

WITH_SCHEME = "a file, a folder, or text that begins with a scheme such as rtsp://"


@dataclass(frozen=True)
class FrameSource:
    name: Any
    # Yields images, and an `InputError` in place of one that is lost. It is told when to stop.
    read: Callable[[Flag], Iterator[Any]]
    is_live: bool = False
    is_bgr: bool = False  # whatever the `color` option says of the caller's own arrays
    region: Region | None = None
    every: int = 1
    is_listed: bool = False  # its frames are there already, so reading never waits


def open_sources(
    source: Any,
    live: bool,
    stats: StatsCollector,
    *,
    camera: CameraSettings,
    region: Region | Mapping[Any, Region] | None,
    every: int,
) -> list[FrameSource]:
    """Checks what can be checked at once. Nothing is opened before it is read."""
    named = source if isinstance(source, Mapping) else {name_of(source): source}
    if not 0 < len(named) <= MAX_SOURCES:
        raise InputError(f"Expected 1 to {MAX_SOURCES} sources by name, got {len(named)}.")
    if isinstance(source, Mapping) and any("://" in str(name) for name in source):
        raise InputError(
            "A source's name is shown in results and logs, so it cannot be an address. Write "
            '{"door": address}.'
        )
    if not (isinstance(every, Integral) and every > 0):
        raise InputError(f"every= is a whole number of frames, from 1, not {every!r}.")
    has_local = any(is_live(one) and cameras.is_local(str(one)) for one in named.values())
    if (camera.size or camera.rate) and not has_local:
        raise InputError(
            "Only a camera given by its number or device node takes a size and a rate. Set a "
            "network camera's in the camera, and thin out any source with every= (--every)."
        )
    sources = [_source(name, one, live, camera, stats) for name, one in named.items()]
    regions = _regions(region, named)
    return [replace(one, region=regions.get(one.name), every=every) for one in sources]


def is_live(source: object) -> bool:
    """Whether this is a camera's number, its device node or a network address."""
    text = os.fspath(source) if isinstance(source, os.PathLike) else source
    return type(text) is int or (
        isinstance(text, str) and ("://" in text or text.startswith("/dev/v"))
    )


def name_of(source: Any) -> Any:
    """What a source is called if the user gives it no name."""
    if isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        return camera_name(text) if "://" in text else text
    return source if type(source) is int else None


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
    if is_live(source):
        address = source if isinstance(source, int) else os.fspath(source).rstrip("\r\n")
        cameras.check_address(address)
        reconnected = lambda: stats.count("reconnects", name)  # noqa: E731
        return FrameSource(
            name, partial(cameras.watch, address, name, camera, reconnected), True, True
        )
    if isinstance(source, str | os.PathLike):
        refuse_address(source, WITH_SCHEME)
        path = user_path(source)
        if not os.path.exists(path):  # noqa: PTH110 - Path's own raises for a name that is too long
            hint = " For a camera, pass its number as an int." * str(source).isdecimal()
            raise InputError(f"There is no file or folder {path}.{hint}")
        if not path.is_dir() and path.suffix.lower() not in IMAGE_SUFFIXES:
            return FrameSource(name, lambda _: video.play(path), is_bgr=True)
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
