"""The masks' kernels against the same sums in float64."""

import numpy as np
import pytest

from edgerun.results.drawing import color_of, draw
from edgerun.results.masks import MaskPatch


def blend(patch):
    """Bilinear interpolation is linear interpolation along one axis, and then the other."""
    values = patch.logits.astype(float)
    for axis, pixels, index in (0, patch.rect.rows, 1), (1, patch.rect.columns, 0):
        centres = patch.origin[index] + (np.arange(values.shape[axis]) + 0.5) * patch.step[index]
        wanted = np.arange(pixels.start, pixels.stop) + 0.5
        lines = [np.interp(wanted, centres, line) for line in np.moveaxis(values, axis, 1)]
        values = np.moveaxis(np.array(lines), 1, axis)
    return values


@pytest.mark.parametrize("seed", range(30))
def test_a_mask_is_its_positive_blend_and_only_that_is_tinted(seed):
    random = np.random.default_rng(seed)
    logits = random.normal(size=random.integers(1, 12, 2)).astype(np.float32)
    corner = random.uniform(0, 40, 2)
    box = (*corner, *(corner + random.uniform(1, 90, 2)))  # some pass the picture's edge
    patch = MaskPatch(logits, tuple(corner - 3), tuple(random.uniform(0.4, 14, 2)), box)
    expected, inside = blend(patch), patch.crop()
    assert (inside == (expected > 0))[np.abs(expected) > 1e-4].all()
    assert patch.area_and_outlines()[0] == inside.sum()

    picture = random.integers(0, 256, (100, 110, 3), np.uint8)
    fields = {"scores": np.ones(1), "class_ids": np.array([seed]), "boxes": np.array([box])}
    tinted, mask = picture.copy(), patch.paste(np.zeros((140, 140), bool))[:100, :110]
    tinted[mask] = picture[mask] // 2 + np.array(color_of(seed), np.uint8) // 2
    np.testing.assert_array_equal(
        draw(picture, {**fields, "masks": [patch]}, [], (100, 110)),
        draw(tinted, fields, [], (100, 110)),
    )
