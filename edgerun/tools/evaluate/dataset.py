"""Labelled images, whatever format they came in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgerun.core.limits import MAX_ANNOTATION_BYTES
from edgerun.errors import InputError
from edgerun.images import readable_suffixes

Mask = list[list[float]] | dict[str, Any]  # polygons of x, y, x, y..., or COCO's run lengths


@dataclass(frozen=True)
class Truth:
    """One labelled object, or the class of a whole image."""

    class_id: int
    box: Sequence[float] = ()  # left, top, width, height
    mask: Mask | None = None
    keypoints: Sequence[float] = ()  # x, y, visibility, x, y...
    area: float | None = None
    crowd: bool = False


@dataclass(frozen=True)
class Sample:
    image: Path
    truths: Sequence[Truth]
    size: tuple[int, int] | None = None  # the height and width that the labels were made for


@dataclass(frozen=True)
class Dataset:
    path: Path
    format: str  # "COCO", "YOLO" or "class folders"
    names: tuple[str, ...] | None  # None where not even their number is known
    samples: Sequence[Sample]
    notes: list[str] = field(default_factory=list)  # what was chosen or left out
    sigmas: Sequence[float] = ()  # the tolerance of each keypoint, if the files give it

    @property
    def has_boxes(self) -> bool:
        return self.format != "class folders"

    @property
    def is_normalized(self) -> bool:
        """Whether coordinates are fractions of the image, rather than pixels."""
        return self.format == "YOLO"

    @property
    def truths(self) -> list[Truth]:
        return [truth for sample in self.samples for truth in sample.truths]


def read_annotations(path: Path) -> str:
    if (size := path.stat().st_size) > MAX_ANNOTATION_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit is {MAX_ANNOTATION_BYTES:,}.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def visible(folder: Path) -> list[Path]:
    """What a folder holds, by name, without the litter of file managers and notebooks."""
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(entry for entry in entries if not _is_litter(entry.name))


def files_below(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if not path.is_dir() and not any(map(_is_litter, path.relative_to(folder).parts))
    )


def is_image(path: Path) -> bool:
    return path.suffix.lower() in readable_suffixes()


def note_left_out(paths: Sequence[Path], reason: str) -> list[str]:
    return [f"Left out {reason}: {some(paths)}."] if paths else []


def some(items: Iterable[object], most: int = 4) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + f" and {len(texts) - most} more" * (len(texts) > most)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")
