"""Pictures of coloured shapes with known boxes: what the built-in "shapes" model detects."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

# The circles differ by colour alone, so swapped colour channels show up as swapped labels.
LABELS = ("red circle", "blue circle", "square", "triangle", "star")

# Seeds below this one are never trained on: they are for the demo and for tests.
FIRST_TRAINING_SEED = 1_000_000

_RED, _BLUE = (60, 70, 220), (220, 110, 50)
_GREEN, _AMBER, _PURPLE, _SLATE = (90, 165, 50), (30, 165, 240), (175, 70, 150), (80, 65, 55)
_SUPERSAMPLING = 4


@dataclass(frozen=True)
class Scene:
    """A picture and what was drawn on it."""

    image: NDArray[np.uint8]
    """(height, width, 3), BGR."""
    boxes: NDArray[np.float32]
    """(N, 4) tight boxes, x1 y1 x2 y2 in pixels."""
    class_ids: NDArray[np.int64]
    """(N,) indices into `LABELS`."""


@dataclass(frozen=True)
class _Kind:
    radii: tuple[float, ...]  # of the corners, which are evenly spaced in angle
    first_corner_degrees: float
    colours: tuple[tuple[int, int, int], ...]


_SHARED_COLOURS = (_GREEN, _AMBER, _PURPLE, _SLATE)
_KINDS = (
    _Kind((1.0,) * 120, 0, (_RED,)),
    _Kind((1.0,) * 120, 0, (_BLUE,)),
    _Kind((1.0,) * 4, 45, _SHARED_COLOURS),
    _Kind((1.0,) * 3, -90, _SHARED_COLOURS),
    _Kind((1.0, 0.48) * 5, -90, _SHARED_COLOURS),
)


DOORWAY_FPS = 15
_DOORWAY_SECONDS, _DOORWAY_SIZE, _WALKER_SIDE = 7, (640, 360), 72


@dataclass(frozen=True)
class _Walker:
    label: str
    colour: tuple[int, int, int]
    y: int
    seconds: tuple[float, ...]
    x: tuple[int, ...]  # of its centre, at each of those times


_WALKERS = (
    _Walker("red circle", _RED, 105, (0, 3.4), (-40, 680)),
    _Walker("star", _AMBER, 205, (0.4, 4), (680, -40)),
    _Walker("square", _GREEN, 305, (1, 4.8), (-40, 680)),
    _Walker("blue circle", _BLUE, 105, (2.6, 6.6), (-40, 680)),
    _Walker("triangle", _PURPLE, 205, (4.1, 5.4, 5.6, 6.9), (-40, 240, 240, -40)),
)


def draw_doorway() -> Iterator[NDArray[np.uint8]]:
    """Seven seconds of BGR frames, 640 x 360 at `DOORWAY_FPS`, in which shapes pass a door.

    The door is the middle. Three shapes cross it to the right, one to the left, and one turns back.
    """
    rng, (width, height), margin = Random(0), _DOORWAY_SIZE, 2 * _WALKER_SIDE
    # The floor is wider than the picture, so that shapes can walk in and out of view.
    floor = _background(rng, width + 2 * margin, height)
    outlines = [_outline(rng, _KINDS[LABELS.index(w.label)]) * _WALKER_SIDE for w in _WALKERS]
    for index in range(_DOORWAY_SECONDS * DOORWAY_FPS):
        image = floor.copy()
        for walker, outline in zip(_WALKERS, outlines, strict=True):
            x = margin + np.interp(index / DOORWAY_FPS, walker.seconds, walker.x)
            _paint(image, outline - outline.max(axis=0) / 2 + (x, walker.y), list(walker.colour))
        yield image[:, margin:-margin].copy()


def draw_scene(seed: int, width: int = 1280, height: int = 720) -> Scene:
    """Draw three to seven separate shapes on a soft background. A seed always gives one scene."""
    # Python keeps the stream of random() and uniform() stable; NumPy's Generator may change.
    rng = Random(seed)
    image = _background(rng, width, height)
    largest = min(0.24 * max(width, height), 0.44 * min(width, height))
    boxes: list[NDArray[np.float64]] = []
    class_ids = []
    # Largest first, as those are the hardest to find room for.
    sizes = [largest / 7 ** rng.random() for _ in range(3 + _pick(rng, 5))]
    for size in sorted(sizes, reverse=True):
        class_id = _pick(rng, len(_KINDS))
        kind = _KINDS[class_id]
        outline = _place(rng, _outline(rng, kind) * size, boxes, width, height)
        colour = kind.colours[_pick(rng, len(kind.colours))]
        _paint(image, outline, [channel + rng.uniform(-15, 15) for channel in colour])
        boxes.append(_bounds(outline))
        class_ids.append(class_id)
    return Scene(image, np.array(boxes, np.float32), np.array(class_ids, np.int64))


def _pick(rng: Random, count: int) -> int:
    return int(rng.random() * count)


def _background(rng: Random, width: int, height: int) -> NDArray[np.uint8]:
    brightness = rng.uniform(205, 235)
    tints = np.array([brightness + rng.uniform(-14, 14) for _ in range(27)], np.uint8)
    blend = cv2.resize(tints.reshape(3, 3, 3), (width, height), interpolation=cv2.INTER_CUBIC)
    return np.asarray(blend, np.uint8)


def _outline(rng: Random, kind: _Kind) -> NDArray[np.float64]:
    """The corners of a slightly tilted shape, in a box at the origin whose longer side is 1."""
    start = math.radians(kind.first_corner_degrees + rng.uniform(-15, 15))
    angles = start + np.linspace(0, math.tau, len(kind.radii), endpoint=False)
    corners = np.column_stack([np.cos(angles) * kind.radii, np.sin(angles) * kind.radii])
    corners -= corners.min(axis=0)
    return np.asarray(corners / corners.max(), np.float64)


def _bounds(outline: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([*outline.min(axis=0), *outline.max(axis=0)])


def _place(
    rng: Random,
    outline: NDArray[np.float64],
    taken: list[NDArray[np.float64]],
    width: int,
    height: int,
) -> NDArray[np.float64]:
    """Move an outline to a free spot, shrinking it a little after each miss so that one exists."""
    gap = 0.025 * min(width, height)
    while True:
        room = np.array([width, height]) - outline.max(axis=0) - 2 * gap
        moved: NDArray[np.float64] = outline + gap + room * (rng.random(), rng.random())
        box = _bounds(moved)
        if all(max(*(box[:2] - other[2:]), *(other[:2] - box[2:])) > gap for other in taken):
            return moved
        outline = outline * 0.995


def _paint(image: NDArray[np.uint8], outline: NDArray[np.float64], colour: list[float]) -> None:
    """Fill with smooth edges. OpenCV's own anti-aliasing would spill a pixel out of the box."""
    left, top = np.floor(outline.min(axis=0)).astype(int)
    right, bottom = np.ceil(outline.max(axis=0)).astype(int)
    patch = image[top:bottom, left:right]
    rows, columns = patch.shape[:2]
    mask = np.zeros((rows * _SUPERSAMPLING, columns * _SUPERSAMPLING), np.uint8)
    cv2.fillPoly(mask, [((outline - (left, top)) * _SUPERSAMPLING).astype(np.int32)], (255,))
    cover = cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA)[..., None] / 255
    patch[:] = np.rint(patch * (1 - cover) + cover * colour)
