"""The SOURCES of `edgerun predict`."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import click

from edgerun.core.addresses import refuse_address
from edgerun.core.limits import user_path
from edgerun.images import IMAGE_SUFFIXES, list_images
from edgerun.streaming.cameras import check_address
from edgerun.streaming.sources import WITH_SCHEME, is_live, name_of
from edgerun.streaming.video import estimate_length

_NAMED = re.compile(r"(\w[\w.-]*)=(.+)", re.DOTALL)
_MOTION_JPEG = (".mjpeg", ".mjpg")  # these begin as a picture does


@dataclass
class Pictures:
    paths: list[Path]


@dataclass
class Video:
    """A file or a camera."""

    address: Path | int | str = field(repr=False)
    stem: str  # for its annotated copy
    length: int | None = None


Sources = dict[str, Pictures | Video]


def parse_sources(arguments: Sequence[str]) -> Sources:
    """Pictures with no name are one source, so that they come out in the order given."""
    sources: Sources = {}
    loose = Pictures([])
    pairs = [_split(argument) for argument in arguments]
    names = [name for name, _ in pairs if name]
    for name, text in pairs:
        if name in sources:
            raise click.UsageError(f"Two sources are named {name}. Give each its own name.")
        source = _source(text)
        if name:
            if isinstance(source, Video):
                source.stem = name
            sources[name] = source
        elif isinstance(source, Video):
            sources[_unused(name_of(text), [*names, *sources])] = source
        else:
            if not loose.paths:
                sources[_unused("images", [*names, *sources])] = loose
            loose.paths += source.paths
    return sources


def has_camera(sources: Sources) -> bool:
    return any(isinstance(one, Video) and is_live(one.address) for one in sources.values())


def count_frames(sources: Sources, every: int = 1) -> int | None:
    lengths = [len(s.paths) if isinstance(s, Pictures) else s.length for s in sources.values()]
    return None if None in lengths else sum(math.ceil((n or 0) / every) for n in lengths)


def input_files(sources: Sources) -> list[Path]:
    files = []
    for source in sources.values():
        if isinstance(source, Pictures):
            files += source.paths
        elif isinstance(source.address, Path):
            files.append(source.address)
    return files


def _split(argument: str) -> tuple[str | None, str]:
    named = None if os.path.lexists(argument) else _NAMED.fullmatch(argument)
    return (named[1], named[2]) if named else (None, argument)


def _unused(name: str, taken: Sequence[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name} ({number})"
    return candidate


def _source(text: str) -> Pictures | Video:
    if is_live(text):
        check_address(text)
        return Video(text, Path(name_of(text)).name)
    refuse_address(text, WITH_SCHEME, click.UsageError)
    path = user_path(text)
    if os.path.lexists(path):
        return (
            Video(path, path.stem, estimate_length(path))
            if _is_video(path)
            else Pictures(list_images([path]))
        )
    if text.isdecimal():
        return Video(int(text), f"camera-{int(text)}")
    return Pictures([path])  # reported in its turn, like any bad file


def _is_video(path: Path) -> bool:
    import PIL.Image

    if path.suffix.lower() in IMAGE_SUFFIXES or not path.is_file():
        return False
    try:
        with PIL.Image.open(path, formats=("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")):
            return path.suffix.lower() in _MOTION_JPEG
    except PIL.UnidentifiedImageError:
        return True
    except (OSError, ValueError, PIL.Image.DecompressionBombError):
        return False  # loading it will say why
