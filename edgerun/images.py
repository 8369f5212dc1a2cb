"""Whatever a caller passes as an image, as checked pixels."""

from __future__ import annotations

import io
import logging
import mimetypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from edgerun.core.addresses import refuse_address
from edgerun.core.arrays import Array
from edgerun.core.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE
from edgerun.core.options import Color
from edgerun.core.saving import write_whole
from edgerun.errors import InputError

if TYPE_CHECKING:
    import PIL.Image

ImageSource: TypeAlias = "Array | str | os.PathLike[str] | bytes | PIL.Image.Image"

_log = logging.getLogger("edgerun")

_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pnm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
}
_UNREADABLE = {
    ".avif": "AVIF needs Pillow 11.3 or later",
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC has to be converted to JPEG or PNG first"),
    **dict.fromkeys(
        (".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw"),
        "JPEG XL, JPEG 2000 and raw photos have to be converted to JPEG or PNG first",
    ),
}
# Files that are never played as a video, which a GIF may be.
IMAGE_SUFFIXES = tuple(
    sorted({*_UNREADABLE, *(s for each in _FORMATS.values() for s in each)} - {".gif"})
)
_EXIF_ORIENTATION = 0x0112
_SENSOR_BITS = (8, 10, 12, 14, 16)
_SHAPES = {
    **dict.fromkeys(
        ("bgr", "rgb"), "one image of shape (height, width) or (height, width, 1, 3 or 4)"
    ),
    **dict.fromkeys(("nv12", "i420"), "shape (height * 3 / 2, width), with both sides even"),
    "yuyv": "shape (height, width, 2), with an even width",
}


class Frame(NamedTuple):
    """Checked pixels, as (rows, columns, bytes) with each row's bytes side by side."""

    pixels: Array
    color: Color
    size: tuple[int, int]  # the picture's height and width


def load_image(source: ImageSource, color: Color = "bgr") -> Frame:
    """`color` concerns arrays only. Nothing is copied unless the pixels lie apart."""
    if not isinstance(source, np.ndarray):
        source, color = _decode(source), "rgb"
    if source.dtype != np.uint8:
        raise InputError(
            f"Expected a uint8 image, got {source.dtype}. Pass pixels from 0 to 255, or give "
            "tensors that you have prepared yourself to model.run."
        )
    if source.shape[1:] == (1,) and len(source) > 1:
        raise InputError(f"An array of shape {source.shape} looks encoded. Pass its .tobytes().")
    pixels = source[..., None] if source.ndim == 2 else source
    size = _picture_size(pixels.shape, color)
    if size is None:
        raise InputError(f"Expected {_SHAPES[color]} for color={color!r}, got {source.shape}.")
    check_image_size(*size)
    bytes_a_pixel = pixels.shape[2]
    if pixels.strides[1] != bytes_a_pixel or (bytes_a_pixel > 1 and pixels.strides[2] != 1):
        pixels = pixels.copy()
    return Frame(pixels, color, size)


def load_bgr(source: ImageSource, color: Color = "bgr") -> Array:
    """A new three-channel BGR array."""
    import cv2

    pixels, color, _ = load_image(source, color)
    if color not in ("bgr", "rgb"):
        return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_YUV2BGR_{color.upper()}"))
    layout = {1: "GRAY", 3: color.upper(), 4: f"{color.upper()}A"}[pixels.shape[2]]
    return (
        pixels.copy()
        if layout == "BGR"
        else cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{layout}2BGR"))
    )


def _picture_size(shape: tuple[int, ...], color: Color) -> tuple[int, int] | None:
    if len(shape) != 3:
        return None
    rows, width, depth = shape
    if color in ("bgr", "rgb"):
        return (rows, width) if depth in (1, 3, 4) else None
    if color == "yuyv":
        return (rows, width) if depth == 2 and width % 2 == 0 else None
    return (rows * 2 // 3, width) if depth == 1 and rows % 3 == width % 2 == 0 else None


def check_image_size(height: int, width: int) -> None:
    if not height or not width:
        raise InputError(f"The image is empty: {width}x{height} pixels.")
    if height * width > MAX_IMAGE_PIXELS or max(height, width) > MAX_IMAGE_SIDE:
        raise InputError(
            f"The image has {width}x{height} pixels; the limit is {MAX_IMAGE_PIXELS:,} in all and "
            f"{MAX_IMAGE_SIDE:,} a side. Shrink or crop it."
        )


def read_header(encoded: bytes) -> tuple[int, int, bool] | None:
    """A file's width, height and whether it is a JPEG as cameras write them, or None."""
    import PIL.Image

    with (
        suppress(Exception),  # as in `_decode`
        PIL.Image.open(io.BytesIO(encoded), formats=_readable_formats()) as opened,
    ):
        is_plain = _is_photo(opened) and "progressive" not in opened.info
        return opened.width, opened.height, is_plain
    return None


def list_images(paths: list[Path]) -> list[Path]:
    """The given files, and the images in the given folders by name."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        elif inside := _images_in(path):
            found += inside
        else:
            raise InputError(f"{path} holds no images ({', '.join(readable_suffixes())}).")
    return found


def readable_suffixes() -> list[str]:
    return [suffix for name in _readable_formats() for suffix in _FORMATS[name]]


def save_image(path: Path, bgr: Array, overwrite: bool = True) -> None:
    """Whole or not at all. With `overwrite=False`, an existing file is an error."""
    import PIL.Image

    encoded, kind = io.BytesIO(), PIL.Image.registered_extensions().get(path.suffix.lower())
    if kind not in PIL.Image.SAVE:
        raise InputError(f"Cannot write the picture {path}: end its name in .png or .jpg.")
    try:
        PIL.Image.fromarray(load_bgr(bgr, "rgb")).save(encoded, kind, quality=92)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write the picture {path}: {error}.") from error
    write_whole(path, encoded.getvalue(), overwrite)


@cache
def _readable_formats() -> tuple[str, ...]:
    import PIL.features

    has_avif = "avif" in PIL.features.modules and PIL.features.check_module("avif")
    return tuple(name for name in _FORMATS if name != "AVIF" or has_avif)


def _images_in(folder: Path) -> list[Path]:
    try:
        files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    readable, images = readable_suffixes(), []
    left_out: dict[str, list[str]] = {}
    for path in files:
        if (suffix := path.suffix.lower()) in readable:
            images.append(path)
        elif suffix in _UNREADABLE:
            left_out.setdefault(_UNREADABLE[suffix], []).append(path.name)
    for reason, names in left_out.items():
        more = f" and {len(names) - 1} more" * (len(names) > 1)
        _log.warning("Left out %r%s in %r: %s.", names[0], more, str(folder), reason)
    return images


def _decode(source: object) -> Array:
    """Grey, RGB, or RGB with an unused fourth byte."""
    # Pillow rather than OpenCV: it tells the size before decoding, refuses a cut-off file, and
    # prints nothing.
    import PIL.Image

    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    refuse_address(source, "a picture (a camera goes to model.stream, alone or in a dict)")
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    try:
        if isinstance(source, PIL.Image.Image):
            check_image_size(source.height, source.width)
            with _unmapped(source):
                return _upright(_pixels(source), source)
        if isinstance(source, str | os.PathLike | io.BytesIO):
            with PIL.Image.open(source, formats=_readable_formats()) as opened, _unmapped(opened):
                check_image_size(opened.height, opened.width)
                pixels = _jpeg_pixels(opened) if _is_photo(opened) else _pixels(opened)
                return _upright(pixels, opened)
    except InputError:
        raise
    except PIL.UnidentifiedImageError as error:
        usual = f"it is none of {', '.join(_readable_formats())}"
        if (mimetypes.guess_type(name)[0] or "").startswith("video/"):
            usual += ". For a video, use model.stream"
        suffix = Path(name).suffix.lower()
        reason = usual if suffix in readable_suffixes() else _UNREADABLE.get(suffix, usual)
        raise InputError(f"Cannot decode {name}: {reason}.") from error
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{name} is past the limit of {MAX_IMAGE_PIXELS:,} pixels.") from error
    except Exception as error:  # Pillow's parsers raise errors of any type for a damaged file
        raise InputError(
            f"Cannot read {name}: {getattr(error, 'strerror', '') or error}"
        ) from error
    hint = " OpenCV gives None for a file or camera that it cannot read." * (source is None)
    raise InputError(
        "Expected a uint8 array, a path, encoded bytes or a PIL image, got "
        f"{type(source).__name__}.{hint}"
    )


@contextmanager
def _unmapped(image: Any) -> Iterator[None]:
    """Hide the file's name from Pillow, whose memory mapping scrambles a rotated TIFF."""
    if not (name := getattr(image, "filename", "")):
        yield
        return
    image.filename = ""
    try:
        yield
    finally:
        image.filename = name


def _is_photo(opened: PIL.Image.Image) -> bool:
    return opened.format in ("JPEG", "MPO") and opened.mode == "RGB"


def _jpeg_pixels(opened: Any) -> Array:
    """Decodes straight into an array. Copying out of Pillow's own takes as long as decoding."""
    import PIL.Image

    pixels = np.empty((opened.height, opened.width, 4), np.uint8)
    canvas = PIL.Image.frombuffer("RGBX", opened.size, pixels, "raw", "RGBX", 0, 1)
    opened.fp.seek(0)
    with suppress(ValueError):  # a damaged file, which the usual way will explain
        canvas.frombytes(opened.fp.read(), "jpeg", "RGBX", "")
        if canvas.readonly:  # else Pillow has drawn on a copy
            return pixels
    return _pixels(opened)


def _pixels(image: PIL.Image.Image) -> Array:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        return _eight_bits(np.asarray(image))
    stored = str([tile[3] for tile in getattr(image, "tile", ())])
    is_deep = ";16" in stored or "65535" in stored  # PPM gives its largest value
    pixels = np.asarray(image if image.mode in ("L", "RGB", "F") else image.convert("RGB"))
    if is_deep and 0 < pixels.max() < 64:  # Pillow keeps only the upper byte of 16-bit colour
        _warn_once(
            "A 16-bit colour picture is nearly black, as if it held 14 bits or fewer. Scale it to "
            "8 bits, or little will be found."
        )
    return pixels


def _eight_bits(grey: Array) -> Array:
    """Cameras store 10, 12 or 14 bits in a 16-bit file, and only the values tell how many."""
    used = int(grey.max()).bit_length()
    bits = next((depth for depth in _SENSOR_BITS if used <= depth), used)
    if used and bits != 16:
        _warn_once(
            f"A 16-bit grey picture has no value above {2**bits - 1}, so it is read as {bits} "
            "bits. To choose the scale yourself, pass a uint8 array."
        )
    return np.asarray(grey.clip(0, None) >> bits - 8, np.uint8)


@cache
def _warn_once(message: str) -> None:
    _log.warning(message)


def _upright(pixels: Array, image: PIL.Image.Image) -> Array:
    """Only the orientation is read, so a fault in another EXIF tag does no harm."""
    try:
        orientation = image.getexif().get(_EXIF_ORIENTATION, 1)
    except Exception:  # as in `_decode`; viewers show such a picture as it is stored
        return pixels
    if orientation not in range(2, 9):
        return pixels
    import cv2

    copy = None  # an existing copy is flipped in place
    if orientation >= 5:
        pixels = copy = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)  # 1 mirrors left and right
    return pixels if flip is None else cv2.flip(pixels, flip, copy)
