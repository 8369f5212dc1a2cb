import itertools

import numpy as np
import pytest

from edgerun import Model
from edgerun.decode.families.centernet import local_peaks
from tests.support.fixed_outputs import write_fixed
from tests.support.weightless import choices, decode_on_metis, decode_planted, plan_of_hef

BOXES = [[21, 10, 61, 34], [-4, -4, 4, 4]]


def maps():
    heat, sizes, offsets = np.full((16, 24, 5), 0.02), np.ones((16, 24, 2)), np.zeros((16, 24, 2))
    heat[4:7, 9:12, 3], heat[5, 10:12, 3], heat[0, 0, 1] = 0.6, 0.9, 0.4  # with a flat top
    sizes[5, 10], sizes[0, 0], offsets[5, 10] = (10, 6), 2, (0.25, 0.5)
    return heat, sizes, offsets


def check(result):
    assert result.class_ids.tolist() == [3, 1]
    np.testing.assert_allclose(result.scores, [0.9, 0.4], atol=1e-3)
    np.testing.assert_allclose(result.boxes, np.clip(BOXES, 0, None), atol=1e-3)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_codes_in_any_order(tmp_path, order):
    outputs = [((16, 24, 5), 0.004, 0), ((16, 24, 2), 0.25, 4), ((16, 24, 2), 1 / 128, 20)]
    plan = plan_of_hef(tmp_path, (64, 96), [outputs[index] for index in order])
    values = [maps()[index] for index in order]
    check(decode_planted(plan, values))
    assert decode_planted(plan, values, classes=[1]).class_ids.tolist() == [1]
    assert not len(decode_planted(plan, values, conf=1))
    assert not plan.warnings


def test_an_axelera_build(tmp_path):
    values = [each.transpose(2, 0, 1)[None] for each in maps()]
    params = [[0.004, -128], [0.25, -124], [1 / 128, -108]]
    result = decode_on_metis(tmp_path, (64, 96), values, params)
    check(result)
    assert result.to_supervision().class_id.tolist() == [3, 1]


def test_float_logits(tmp_path):
    heat, sizes, offsets = (each.transpose(2, 0, 1)[None] for each in maps())
    outputs = {"hm": np.log(heat / (1 - heat)), "wh": sizes, "reg": offsets}
    with Model(write_fixed(tmp_path / "m.onnx", outputs, (64, 96))) as model:
        check(model.predict(np.zeros((64, 96, 3), np.uint8)))


def test_ranges_that_do_not_tell_sizes_from_offsets(tmp_path):
    outputs = [((16, 24, 2), 0.25, 4)] * 2 + [((16, 24, 5), 0.004, 0)]
    offered = choices(plan_of_hef(tmp_path, (64, 96), outputs))
    assert offered == [{"size_output": 0}, {"size_output": 1}]
    plan = plan_of_hef(tmp_path, (64, 96), outputs, config={"size_output": 1})
    check(decode_planted(plan, maps()[::-1]))


@pytest.mark.parametrize("seed", range(10))
def test_peaks_are_what_a_max_pool_keeps(seed):
    random = np.random.default_rng(seed)
    heat = random.random(random.integers(1, 9, 3))
    padded = np.pad(heat, ((1, 1), (1, 1), (0, 0)))
    pooled = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1)).max((3, 4))
    expected = np.nonzero((heat == pooled) & (heat > 0.3))
    np.testing.assert_array_equal(local_peaks(heat, heat > 0.3), expected)
