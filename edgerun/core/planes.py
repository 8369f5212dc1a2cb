"""A video decoder's picture, left where the decoder put it."""

from typing import Literal, NamedTuple

from edgerun.core.arrays import Array
from edgerun.core.geometry import Rect

Matrix = Literal["bt601", "bt709", "bt2020", "smpte240m"]


class Orientation(NamedTuple):
    """From the stored picture to the upright one: first the transposition, then the flips."""

    transposes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    def upright(self, stored: Array) -> Array:
        import cv2

        picture = cv2.transpose(stored) if self.transposes else stored
        if self.flips_rows or self.flips_columns:
            picture = cv2.flip(picture, self.flips_columns - 2 * all(self[1:]))
        return picture

    def stored(self, window: Rect, size: tuple[int, int]) -> Rect:
        """Where a window of the upright picture, of this height and width, is stored."""
        left, top, width, height = window
        top = size[0] - top - height if self.flips_rows else top
        left = size[1] - left - width if self.flips_columns else left
        return Rect(top, left, height, width) if self.transposes else Rect(left, top, width, height)


class Planes(NamedTuple):
    """Y, U and V as contiguous (rows, bytes) arrays. A row may be longer than the picture."""

    yuv: tuple[Array, ...]
    stored_size: tuple[int, int]  # height, width
    subsampling: tuple[int, int]  # of U and V, down and across: 1 or 2
    matrix: Matrix = "bt601"
    is_full_range: bool = False
    orientation: Orientation = Orientation()

    @property
    def size(self) -> tuple[int, int]:
        """Of the upright picture."""
        return self.stored_size[::-1] if self.orientation.transposes else self.stored_size
