"""Input past these limits is refused before memory is spent on it. All lie above real use."""

import math
import os
from pathlib import Path

from edgerun.core.addresses import refuse_address
from edgerun.core.arrays import Shape
from edgerun.errors import ModelError

MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_SIDE = 1 << 15
MAX_TENSOR_VALUES = 1 << 28
MAX_TENSORS = 256
MAX_TEXT_BYTES = 1 << 24  # a manifest, a label file, edgerun.toml
MAX_ANNOTATION_BYTES = 1 << 30  # twice COCO's training set
MAX_ARCHIVE_BYTES = 1 << 31  # unpacked
MAX_ARCHIVE_MEMBERS = 10_000
MAX_SOURCES = 256  # in one stream
MAX_TILES = 4096
MAX_CLASS_ID = (1 << 24) - 1  # NMS compares ids as float32
MAX_DETECTIONS = 30_000  # max_det, and the candidates that reach NMS


def check_tensor_size(name: str, shape: Shape) -> None:
    if math.prod(shape) > MAX_TENSOR_VALUES:
        raise ModelError(
            f"Tensor {name} of shape {shape} is past the limit of {MAX_TENSOR_VALUES:,} values."
        )


def user_path(path: str | os.PathLike[str]) -> Path:
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises for "~nobody"
    refuse_address(expanded, "a file or folder")
    return expanded


def read_text(path: Path) -> str:
    """The text of a small file that describes a model."""
    try:
        if (size := path.stat().st_size) > MAX_TEXT_BYTES:
            raise ModelError(f"{path} has {size:,} bytes; the limit is {MAX_TEXT_BYTES:,}.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
