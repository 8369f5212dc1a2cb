"""MediaPipe's resize, and the way back from it."""

import numpy as np
import pytest

from edgerun.core.geometry import place, unrounded
from edgerun.preprocess.resizing import warp


@pytest.mark.parametrize("fit", ["letterbox", "corner", "stretch"])
def test_each_pixel_is_sampled_where_the_way_back_puts_it(fit):
    for size in [(1, 900), (900, 1), *np.random.default_rng(0).integers(2, 900, (30, 2)).tolist()]:
        geometry = unrounded(place(tuple(size), (192, 192), fit), fit)
        target, (gain, shift, _, high) = geometry.target, geometry.way_back
        assert 0 <= min(target.corners) <= max(target.corners) <= 192
        coordinates = np.dstack(np.indices(size, np.float32)[::-1])
        cells = np.dstack(np.indices((192, 192))[::-1])[target.rows, target.columns]
        expected = np.clip(cells * gain + shift, 0, high - 1)
        np.testing.assert_allclose(warp(coordinates, geometry), expected, atol=0.05)


def test_the_letterbox_is_centred_on_the_image_with_one_scale():
    gain, shift = unrounded(place((464, 640), (192, 192), "letterbox"), "letterbox").way_back[:2]
    np.testing.assert_allclose([gain, shift], [[640 / 192] * 2, [0, -88]], atol=1e-4)
