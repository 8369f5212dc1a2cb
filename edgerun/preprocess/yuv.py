"""YUV pictures, in BT.601's limited range as cameras and OpenCV have them."""

from edgerun.core.arrays import Array
from edgerun.core.spec import Yuv


def picture_size(shape: tuple[int, ...], layout: Yuv) -> tuple[int, int]:
    """A 4:2:0 input has the shape (height / 2, width, 3), for the right byte count."""
    height, width, _ = shape[-3:]
    return (height, width) if layout == "yuyv" else (height * 2, width)


def encode(rgb: Array, layout: Yuv, out: Array) -> None:
    import cv2

    height, width, _ = rgb.shape
    planar, flat, pixels = (
        cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420).ravel(),
        out.ravel(),
        height * width,
    )
    u, v = planar[pixels:].reshape(2, height // 2, width // 2)
    if layout == "i420":
        flat[:] = planar
    elif layout == "yuyv":
        flat[::2] = planar[:pixels]
        flat[1::4], flat[3::4] = u.repeat(2, 0).ravel(), v.repeat(2, 0).ravel()
    else:
        flat[:pixels] = planar[:pixels]
        cv2.merge([u, v] if layout == "nv12" else [v, u], flat[pixels:].reshape(*u.shape, 2))
