"""Whatever a caller passes as an image, as checked pixels."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE
from edgerun.core.options import Color
from edgerun.errors import InputError, redact

if TYPE_CHECKING:
    import PIL.Image

ImageSource: TypeAlias = "Array | str | os.PathLike[str] | bytes | PIL.Image.Image"

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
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


def list_images(paths: list[Path]) -> list[Path]:
    """The given files, and the images in the given folders by name."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        elif inside := sorted(filter(_is_image_file, path.iterdir())):
            found += inside
        else:
            raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    return found


def save_image(path: Path, bgr: Array) -> None:
    import PIL.Image

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(np.ascontiguousarray(bgr[..., ::-1])).save(path, quality=92)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write the picture {path}: {error}.") from error


def _is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def _decode(source: object) -> Array:
    # Pillow rather than OpenCV: it tells the size before decoding, and refuses a cut-off file.
    import PIL.Image

    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    if "://" in name:
        raise InputError(
            f"{redact(name)} is an address. Give it to model.stream, alone or in a dict."
        )
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    try:
        if isinstance(source, PIL.Image.Image):
            return _upright_pixels(source)
        if isinstance(source, str | os.PathLike | io.BytesIO):
            with PIL.Image.open(source, formats=_FORMATS) as opened:
                return _upright_pixels(opened)
    except PIL.UnidentifiedImageError as error:
        raise InputError(f"Cannot decode {name}: it is none of {', '.join(_FORMATS)}.") from error
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{name} is past the limit of {MAX_IMAGE_PIXELS:,} pixels.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(
            f"Cannot read {name}: {getattr(error, 'strerror', '') or error}"
        ) from error
    hint = " OpenCV gives None for a file or camera that it cannot read." * (source is None)
    raise InputError(
        "Expected a uint8 array, a path, encoded bytes or a PIL image, got "
        f"{type(source).__name__}.{hint}"
    )


def _upright_pixels(image: PIL.Image.Image) -> Array:
    import PIL.ImageOps

    check_image_size(image.height, image.width)
    upright = PIL.ImageOps.exif_transpose(image) or image
    # 16-bit grey, which `convert` would clip to white. Older Pillows open it as 32-bit "I".
    if upright.mode.startswith("I;16") or (upright.mode == "I" and np.asarray(upright).max() > 255):
        return np.asarray(np.asarray(upright) >> 8, np.uint8)
    return np.asarray(upright if upright.mode in ("L", "RGB", "F") else upright.convert("RGB"))
