"""Marks on a BGR picture, sized to suit it."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import Rect, corner_points
from edgerun.core.labels import label_of
from edgerun.errors import InputError
from edgerun.results.masks import MaskPatch

_FONT = cv2.FONT_HERSHEY_SIMPLEX
# RGB. They lie far from each other in CIELAB, stand out from a pale scene, and suit black text.
_PALETTE = (
    "55ee55", "ee00ff", "ff4400", "00bbff", "ccaa66", "ee6699", "009977", "ffdd00", "7777ff",
    "889922", "00ffff", "009933", "cc7744", "ff88ff", "aaee99", "ff9900", "ff3355", "ff00bb",
    "9988cc", "bbee00",
)  # fmt: skip
_STRETCH = 2.5  # a square from a 21:9 picture is within this
_CROWD = 40
_MESH = 60  # more keypoints than this lie too close for large dots
_SURE_KEYPOINT = 0.5
_COCO_KEYPOINTS = 17
_COCO_LIMBS = (
    (0, 1, 3), (0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 13, 15), (6, 12, 14, 16), (11, 12),
)  # fmt: skip
# Pillow finds these in the system's font folders.
_FONTS = (
    "DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf",
)  # fmt: skip
_NO_CHARACTER = "\uffff"
_LONGEST = 200  # characters; a tag is cut at the picture's edge anyway


def draw(
    picture: Array,
    fields: Mapping[str, Array],
    names: Sequence[str],
    image_size: tuple[int, int],
    window: Rect | None = None,
    notes: Sequence[str] = (),
) -> Array:
    """Draws onto `picture`, the result's image at any scale, and returns it.

    `window` is the part of the image that the network saw. `notes` end the rows' tags.
    """
    down, across = (new / old for new, old in zip(picture.shape, image_size, strict=False))
    fields = _scaled(fields, across, down)
    seen = (window or Rect(0, 0, *image_size[::-1])).corners
    left, top, right, bottom = np.multiply(seen, (across, down) * 2).round().astype(int).tolist()
    corner = left, top  # for text with no box
    if "map" in fields and right > left and bottom > top:
        _draw_map(picture[top:bottom, left:right], fields["map"], names)
    if "scores" not in fields:
        return picture
    ids = fields["class_ids"].tolist()
    words = fields["texts"] if "texts" in fields else [label_of(i, names) for i in ids]
    tags = [f"{word} {score:.2f}" for word, score in zip(words, fields["scores"], strict=True)]
    tags = [tag + note for tag, note in itertools.zip_longest(tags, notes, fillvalue="")]
    if "boxes" not in fields:
        for index, points in enumerate(fields.get("keypoints", ())):
            _draw_keypoints(picture, points, index + 1)
        is_of_region = "texts" in fields or "keypoints" in fields
        _draw_list(picture, ids, tags, corner if is_of_region else (0, 0))
        return picture
    # Tags would hide a crowd of objects, so only each class's best keeps one.
    if len(ids) > _CROWD and "texts" not in fields:
        tags = [tag if ids.index(ids[index]) == index else "" for index, tag in enumerate(tags)]
    if "track_ids" in fields:  # a track has its own colour, and keeps its number in a crowd
        tracks = fields["track_ids"].tolist()
        tags = [
            f"#{n} {tag}".strip() if n >= 0 else tag for n, tag in zip(tracks, tags, strict=True)
        ]
        ids = [n if n >= 0 else class_id for n, class_id in zip(tracks, ids, strict=True)]
    for patch, class_id in zip(fields.get("masks", ()), ids, strict=False):
        _draw_mask(picture, patch, class_id)
    for index in reversed(range(len(ids))):  # the best ends up on top
        if "corners" in fields:
            _draw_rotated(picture, fields["corners"][index], ids[index], tags[index])
        else:
            draw_box(picture, fields["boxes"][index].tolist(), ids[index], tags[index])
        if "keypoints" in fields:
            _draw_keypoints(picture, fields["keypoints"][index], index + 1)
    return picture


def check_scaled_copy(picture: Array, image_size: tuple[int, int]) -> None:
    """A camera's small stream may be stretched, so only what looks cut or turned is refused."""
    (height, width), size = image_size, picture.shape[:2]
    stretch = size[0] * width / (size[1] * height)
    if size != image_size and (size == (width, height) or not 1 / _STRETCH < stretch < _STRETCH):
        raise InputError(
            f"This result is of an image of height and width {image_size}, not {size}. Draw on "
            "the image that was predicted, or on a scaled copy of it."
        )


def _scaled(fields: Mapping[str, Array], across: float, down: float) -> dict[str, Array]:
    """The rows as they lie in a copy of the image that is so many times as wide and as high."""
    moved = dict(fields)
    if "boxes" in fields:
        moved["boxes"] = fields["boxes"] * (across, down, across, down)
    if "keypoints" in fields:
        moved["keypoints"] = fields["keypoints"] * (across, down, 1)
    if "rotated_boxes" in fields:
        moved["corners"] = corner_points(fields["rotated_boxes"]) * (across, down)
    if "masks" in fields:
        moved["masks"] = np.array([patch.scaled(across, down) for patch in fields["masks"]])
    return moved


def color_of(class_id: int) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(_PALETTE[class_id % len(_PALETTE)])
    return blue, green, red


def line_width(picture: Array) -> int:
    return max(1, round(int(max(picture.shape[:2])) / 450))


def draw_box(picture: Array, box: Sequence[float], class_id: int, text: str) -> None:
    left, top, right, bottom = map(round, box)
    cv2.rectangle(picture, (left, top), (right, bottom), color_of(class_id), line_width(picture))
    draw_tag(picture, left, top, class_id, text)


def draw_tag(picture: Array, left: int, bottom: int, class_id: int, text: str) -> int:
    """Text on a coloured ground, moved into the picture if need be. Returns its height."""
    if not text:
        return 0
    size, stroke = 0.25 + 0.17 * line_width(picture), max(1, line_width(picture) // 2)
    is_plain = text.isascii() and text.isprintable()  # all that every OpenCV can draw
    (width, ascent), descent = cv2.getTextSize(text if is_plain else "Ag", _FONT, size, stroke)
    height = ascent + descent + 2
    ink = None if is_plain else lettering(text, height)
    width = width if ink is None else ink.shape[1]
    left, bottom = max(0, min(left, picture.shape[1] - width - 4)), max(bottom, height)
    corners = (left, bottom - height), (left + width + 4, bottom)
    cv2.rectangle(picture, *corners, color_of(class_id), cv2.FILLED)
    if ink is None:
        start = left + 2, bottom - descent
        cv2.putText(picture, text, start, _FONT, size, (0, 0, 0), stroke, cv2.LINE_AA)
    else:
        part = picture[bottom - height : bottom, left + 2 : left + 2 + width]
        part[:] = part * (1 - ink[: part.shape[0], : part.shape[1], None] / 255)
    return height


def _draw_list(
    picture: Array, class_ids: Sequence[int], texts: Sequence[str], corner: tuple[int, int] = (0, 0)
) -> None:
    left, bottom = corner
    for class_id, text in zip(class_ids, texts, strict=True):
        height = draw_tag(picture, left, bottom, class_id, text)
        bottom = max(bottom, height) + height


def _draw_mask(picture: Array, patch: MaskPatch, class_id: int) -> None:
    from edgerun.results.kernels import tint

    inside, rows = patch.crop().view(np.uint8), picture.reshape(len(picture), -1)
    tint(inside, *patch.rect[:2], color_of(class_id), rows)


def _draw_rotated(picture: Array, corners: Array, class_id: int, text: str) -> None:
    points = corners.round().astype(np.int32)
    cv2.polylines(picture, [points], True, color_of(class_id), line_width(picture), cv2.LINE_AA)
    left, top = points[points[:, 1].argmin()].tolist()
    draw_tag(picture, left, top, class_id, text)


def _draw_keypoints(picture: Array, points: Array, color_id: int) -> None:
    width, color = line_width(picture), color_of(color_id)
    sure = {
        i: (round(x), round(y)) for i, (x, y, c) in enumerate(points.tolist()) if c > _SURE_KEYPOINT
    }
    for limb in _COCO_LIMBS if len(points) == _COCO_KEYPOINTS else ():
        for start, end in itertools.pairwise(limb):
            if start in sure and end in sure:
                cv2.line(picture, sure[start], sure[end], color, width, cv2.LINE_AA)
    radius = width if len(points) > _MESH else width + 2
    for point in sure.values():
        cv2.circle(picture, point, radius, color, cv2.FILLED, cv2.LINE_AA)


def _draw_map(picture: Array, values: Array, names: Sequence[str]) -> None:
    if values.shape != picture.shape[:2]:
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip(picture.shape, values.shape, strict=False)
        )
        values = values[rows][:, columns]
    if values.dtype.kind == "f":
        seen = values[np.isfinite(values)]  # a depth may be infinite
        span = (seen.min(), seen.max()) if seen.size else (0, 1)
        levels = np.interp(np.nan_to_num(values), span, (0, 255)).astype(np.uint8)
        picture[:] = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)
        return
    ids, places = np.unique(values, return_inverse=True)
    colors = np.array([color_of(class_id) for class_id in ids.tolist()], np.uint8)
    picture[:] = picture // 2 + colors[places.reshape(values.shape)] // 2
    _draw_list(picture, ids.tolist(), [label_of(i, names) for i in ids.tolist()])


@lru_cache(maxsize=256)
def lettering(text: str, height: int) -> Array:
    """(height, width) uint8: how much ink each pixel has. What no font has is spelt `\\u4eac`."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:_LONGEST])
    size = round(height * 0.8)
    fonts = (_font(name, size) for name in _FONTS)
    if font := next((each for each in fonts if each and _has_all(each, text)), None):
        from PIL import Image, ImageDraw

        canvas = Image.new("L", (int(font.getlength(text)) + 1, height))
        ImageDraw.Draw(canvas).text((0, height / 2), text, 255, font, anchor="lm")
        return np.asarray(canvas)
    text = text.encode("ascii", "backslashreplace").decode()
    scale = cv2.getFontScaleFromHeight(cv2.FONT_HERSHEY_SIMPLEX, max(round(height * 0.65), 2))
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    ink = np.zeros((height, width + 1), np.uint8)
    cv2.putText(ink, text, (0, size), cv2.FONT_HERSHEY_SIMPLEX, scale, (255,), 1, cv2.LINE_AA)
    return ink


@cache
def _font(name: str, size: int) -> Any:
    from PIL import ImageFont

    try:
        return ImageFont.truetype(name, size)
    except (OSError, ImportError):  # not installed, or Pillow was built without FreeType
        return None


def _has_all(font: Any, text: str) -> bool:
    """A font draws the same empty box for every character that it lacks."""
    missing = bytes(font.getmask(_NO_CHARACTER))
    return all(char == " " or bytes(font.getmask(char)) != missing for char in set(text))
