"""What files and network cameras share: FFmpeg's frames, as pictures that are converted late."""

from __future__ import annotations

import re
import struct
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.limits import MAX_IMAGE_PIXELS
from edgerun.core.planes import Matrix, Orientation, Planes
from edgerun.errors import InputError
from edgerun.images import check_image_size

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_PLANAR = re.compile(r"yuv[ja]?(420|422|440|444)p(?:(\d+)le)?")
_SUBSAMPLING = {"420": (2, 2), "422": (1, 2), "440": (2, 1), "444": (1, 1)}
# By H.273's numbers. FFmpeg takes a picture that names no matrix for BT.601, and so do we.
_MATRICES: dict[int, Matrix] = {1: "bt709", 7: "smpte240m", 9: "bt2020", 10: "bt2020"}
_FULL_RANGE = 2


class Timed(NamedTuple):
    """A video's or a camera's image."""

    image: Array | Decoded
    position: float
    is_live: bool = False  # so the next one will not wait


class Decoded:
    """Costs nothing until its pixels are asked for, so a frame that is skipped is only decoded."""

    def __init__(self, frame: VideoFrame, orientation: Orientation, stream: VideoStream) -> None:
        self._frame, self._orientation = frame, orientation
        ratio = stream.sample_aspect_ratio or Fraction(1)
        stored = Fraction(ratio.numerator, ratio.denominator)
        self.pixel_aspect = 1 / stored if orientation.transposes else stored  # width over height
        self._bgr: Array | None = None

    def rotate(self, degrees: int) -> None:
        """Clockwise, on top of the video's own rotation."""
        for _ in range(degrees // 90):
            transposes, flips_rows, flips_columns = self._orientation
            self._orientation = Orientation(not transposes, flips_columns, not flips_rows)
            self.pixel_aspect = 1 / self.pixel_aspect

    def planes(self) -> Planes | None:
        """None unless it is planar YUV, as nearly all video is."""
        frame = self._frame
        check_image_size(frame.height, frame.width)
        layout = _PLANAR.fullmatch(frame.format.name)
        if not layout or frame.planes[0].line_size < 0:
            return None
        is_full = frame.color_range == _FULL_RANGE or layout[0].startswith("yuvj")
        planes: Any = frame.planes[:3]  # buffers, which their annotations do not say
        yuv = [np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in planes]
        if layout[2]:
            yuv = [_to_8_bits(plane, int(layout[2]), is_full) for plane in yuv]
        size, matrix = (frame.height, frame.width), _MATRICES.get(frame.colorspace, "bt601")
        return Planes(tuple(yuv), size, _SUBSAMPLING[layout[1]], matrix, is_full, self._orientation)

    def bgr(self) -> Array:
        from edgerun.preprocess.cameras import to_bgr  # loads numba

        if self._bgr is None:
            planes = self.planes()
            self._bgr = to_bgr(planes) if planes else self._converted_by_ffmpeg()
        return self._bgr

    def _converted_by_ffmpeg(self) -> Array:
        frame = self._frame
        matrix = "ITU709" if _MATRICES.get(frame.colorspace) == "bt709" else "ITU601"
        # PyAV 12 does not look at the frame's own range.
        span = "JPEG" if frame.color_range == _FULL_RANGE else None
        try:
            stored = frame.to_ndarray(format="bgr24", src_colorspace=matrix, src_color_range=span)
        except Exception as error:
            raise InputError(f"Cannot convert {frame.format.name}: {cause_of(error)}.") from error
        return self._orientation.upright(stored.copy())


def open_container(
    name: str, options: dict[str, str] | None = None, timeout: tuple[float, float] | None = None
) -> InputContainer:
    import av

    # PyAV 19 warns of unused `container_options`, as those for TLS are without a redirect to it.
    if int(av.__version__.partition(".")[0]) >= 19:
        return av.open(name, options=options, timeout=timeout)
    # Older ones refuse a title that is not UTF-8, and with `options` crash on MPEG-PS.
    older: dict[str, Any] = {"container_options": options, "metadata_errors": "replace"}
    opened: InputContainer = av.open(name, timeout=timeout, **older)
    return opened


def video_stream(container: InputContainer) -> VideoStream | None:
    """FFmpeg would also play a text file, as a terminal that scrolls."""
    for stream in container.streams.video:
        if stream.codec_context is not None and container.format.name != "tty":
            stream.codec_context.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
            # Frame threads can hand out a damaged frame before marking it, and slice threads often
            # do not mark it at all. One thread also costs the least CPU time.
            stream.codec_context.thread_count = 1
            if stream.codec_context.name == "mjpeg":
                # Or the missing part of a cut-off frame is filled from an earlier one.
                stream.codec_context.options["err_detect"] = "explode"
            return stream
    return None


def cause_of(error: Exception) -> str:
    """Never the error's whole text, in which PyAV repeats the address."""
    import av

    if isinstance(error, av.ExitError | TimeoutError):
        return "no answer"
    return getattr(error, "strerror", None) or type(error).__name__


def orientation_of(frame: VideoFrame) -> Orientation:
    """To the nearest quarter turn. Ask once a video: it ties the frame into a reference cycle."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # A stored x, y is shown at a x + c y, b x + d y.
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        return Orientation(True, flips_rows=b < 0, flips_columns=c < 0)
    return Orientation(False, flips_rows=d < 0, flips_columns=a < 0)


def _to_8_bits(plane: Array, bits: int, is_full_range: bool) -> Array:
    import cv2

    gain = 255 / (2**bits - 1) if is_full_range else 2 ** (8 - bits)
    return cv2.convertScaleAbs(plane.view("<u2"), alpha=gain)
