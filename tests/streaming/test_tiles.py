"""Tiles' arguments, and tiles in a stream and on the command line."""

import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun import InputError, Result
from edgerun.cli import main
from edgerun.core.options import Options
from edgerun.streaming import tiles
from tests.support import numbered
from tests.support.networks import ANCHORS
from tests.support.numbered import frame, running


def test_a_tiles_size_may_be_an_array(shapes, scene):
    np.testing.assert_array_equal(
        shapes.predict_tiles(scene.image, tile=np.array([700, 900]), overlap=np.float32(0)).boxes,
        shapes.predict_tiles(scene.image, tile=(700, 900), overlap=0).boxes,
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("overlap", value) for value in ("a", None, [0.1], np.array([0.1, 0.2]), np.nan, 1, 1j)]
    + [("tile", value) for value in ("a", -1, 2.5, (), (1, 2, 3), {}, 10**30, np.zeros(2, int))],
)
def test_bad_tiles_are_named(shapes, scene, name, value):
    with pytest.raises(InputError, match=name):
        shapes.predict_tiles(scene.image, **{name: value})


def test_a_stream_of_tiles_gives_what_predict_tiles_does(shapes, scene):
    errors, expected = [], shapes.predict_tiles(scene.image)
    (result,) = shapes.stream({"a": [b"junk", scene.image]}, tiles=True, on_error=errors.append)
    np.testing.assert_array_equal(result.boxes, expected.boxes)
    assert (result.source, result.index, errors[0].index) == ("a", 1, 0)
    assert result.frame is scene.image


def test_a_streams_frame_counts_once_and_each_tile_runs_once(tmp_path):
    with running(tmp_path) as (model, chip):
        assert len(list(model.stream([frame(1, (64, 64))] * 3, tiles=True))) == 3
    assert (chip.runs, model.stats.frames) == (3 * (1 + 9), 3)


@pytest.mark.parametrize("faults", [0, 1])
def test_the_command_runs_no_frame_twice_and_outlives_a_device_error(tmp_path, faults):
    path, chip = numbered.write(tmp_path, "metis")
    (tmp_path / "photos").mkdir()
    for number in range(5):
        cv2.imwrite(str(tmp_path / "photos" / f"{number}.png"), frame(number, (64, 64)))
    chip.fail = faults
    arguments = [str(path), str(tmp_path / "photos"), "--config", f"anchors={json.dumps(ANCHORS)}"]
    with chip.installed():
        done = CliRunner().invoke(
            main, ["predict", *arguments, "--tiles", "--jsonl", str(tmp_path / "o")]
        )
    records = list(map(json.loads, (tmp_path / "o").read_text().splitlines()))
    failed = sum("error" in record for record in records)
    assert [record["index"] for record in records] == list(range(5))
    assert (done.exit_code, f"{failed} failed" in done.output) == (faults, True)
    assert 1 <= failed <= 2 if faults else (failed, chip.runs) == (0, 5 * (1 + 9))


@pytest.mark.parametrize("seed", range(10))
def test_merging_with_near_boxes_is_merging_with_all(seed, monkeypatch):
    random, size = np.random.default_rng(seed), (300, 420)
    regions = tiles.lay_tiles(size, (70, 90), 0.2)
    corners = random.uniform(0, 400, (25, 2))
    objects = np.hstack([corners, corners + random.uniform(5, 200, (25, 2))])
    results = []
    for region in regions:
        seen = (objects + random.normal(size=(25, 4))).clip(region[:2] * 2, region[2:] * 2)
        ids = np.flatnonzero((seen[:, 2:] > seen[:, :2]).all(1) & (random.random(25) < 0.7))
        scores = random.random(len(ids))
        results.append(Result.from_arrays(size, scores=scores, class_ids=ids % 4, boxes=seen[ids]))
    found = tiles.merge(results, regions, Options()).boxes
    monkeypatch.setattr(tiles._Grid, "_touched", lambda *_: [(0, 0)])
    np.testing.assert_array_equal(found, tiles.merge(results, regions, Options()).boxes)


def test_tiles_of_a_region_are_those_of_its_crop(shapes, scene):
    framed = np.pad(scene.image, ((30, 50), (70, 10), (0, 0)), "reflect")
    height, width = scene.image.shape[:2]
    (result,) = shapes.stream([framed], tiles=True, region=(70, 30, 70 + width, 30 + height))
    expected = shapes.predict_tiles(scene.image).boxes + np.array([70, 30, 70, 30])
    assert len(expected)
    np.testing.assert_allclose(result.boxes, expected, atol=0.01)
