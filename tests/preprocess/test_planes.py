"""A decoder's planes, against OpenCV's resize and the colour standards' equations."""

import itertools

import cv2
import numpy as np
import pytest

from edgerun.core.geometry import Rect
from edgerun.core.planes import Orientation, Planes
from edgerun.preprocess import cameras, resizing
from tests.support.clips import MATRICES


@pytest.fixture(autouse=True, scope="module")
def _kernels():
    resizing.compile_kernels()
    cameras.compile_kernels()


def to_bgr(y, u, v, matrix, full_range):
    red_share, blue_share, _ = MATRICES[matrix]
    luma = y / 255 if full_range else (y - 16.0).clip(0) / 219
    u, v = ((plane - 128.0) / (255 if full_range else 224) for plane in (u, v))
    blue, red = luma + u * (2 - 2 * blue_share), luma + v * (2 - 2 * red_share)
    green = (luma - red_share * red - blue_share * blue) / (1 - red_share - blue_share)
    return np.dstack([blue, green, red]).clip(0, 1) * 255


@pytest.mark.parametrize("factor", [1, 2, 3, 5, 6, 18, 41])
def test_a_plane_of_colour_shrinks_as_if_it_were_whole_and_writes_nothing_else(factor):
    chance = np.random.default_rng(factor)
    for width, depth in itertools.product([1, 15, 16, 17, 33, 100], [1, 2]):
        window = Rect(*chance.integers(0, 4, 2).tolist(), width * factor, 3 * factor)
        shape = (window.rows.stop + 1) // 2, (window.columns.stop + 1) // 2, depth
        plane, out = chance.integers(0, 256, shape, np.uint8), np.zeros((3, width + 20, 1), "u1")
        resizing.resize(plane, window, ((depth - 1, 0),), out[:, :width], (2, 2))
        whole = plane[..., -1].repeat(2, 0).repeat(2, 1)[window.rows, window.columns]
        np.testing.assert_allclose(out[:, :width, 0], cv2.resize(whole, (width, 3)) * 1.0, atol=1)
        assert not out[:, width:].any()


@pytest.mark.parametrize("turn", list(itertools.product([False, True], repeat=3)))
def test_any_window_of_any_orientation(turn):
    chance = np.random.default_rng(sum(flag << place for place, flag in enumerate(turn)))
    for matrix, full_range, down, across in itertools.product(MATRICES, (0, 1), (1, 2), (1, 2)):
        height, width = chance.integers(9, 80, 2).tolist()
        steps = (1, 1), (down, across), (down, across)
        yuv = [chance.integers(0, 256, (-(-height // d), 96 // a), np.uint8) for d, a in steps]
        planes = Planes(yuv, (height, width), steps[1], matrix, full_range, Orientation(*turn))
        whole = [p.repeat(d, 0).repeat(a, 1) for p, (d, a) in zip(yuv, steps, strict=True)]
        whole = np.dstack([plane[:height, :width] for plane in whole])
        whole = whole.swapaxes(0, 1) if turn[0] else whole
        whole = whole[:: -1 if turn[1] else 1, :: -1 if turn[2] else 1]
        expected = to_bgr(*np.moveaxis(whole, 2, 0), matrix, full_range)
        np.testing.assert_allclose(cameras.to_bgr(planes), expected, atol=0.51)

        left, top = chance.integers(0, 4, 2).tolist()
        window = Rect(left, top, planes.size[1] - left - 2, planes.size[0] - top - 1)
        size = chance.integers(2, 50, 2).tolist()
        small = cv2.resize(whole[window.rows, window.columns].copy(), size[::-1])
        ours = cameras.to_bgrx(planes, window, *size, np.empty(0, np.uint8))[..., :3]
        # One level in each of Y and U moves blue by 1.17 + 2.15, and then it is rounded.
        expected = to_bgr(*np.moveaxis(small, 2, 0), matrix, full_range)
        np.testing.assert_allclose(ours, expected, atol=3.9)
