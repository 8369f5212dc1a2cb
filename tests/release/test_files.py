"""Stored files open whole, and they and every setting and option give the release's answers."""

from pathlib import Path

import numpy as np
import pytest

from edgerun import Model, Recording
from edgerun.prompts import read_table

from . import observing

ANSWERS = observing.recorded("answers") | observing.recorded("answers-0.2")
REPLAYS = observing.recorded("replays-0.2")
INSPECTED = observing.recorded("inspected")
# Another CPU may round a value at the cut to the next 8-bit code.
ROW_TOLERANCES = {"score": 0.01, "box": 0.5, "rotated_box": 0.5, "keypoints": 0.5, "mask_area": 3}


def assert_holds(now, then, path=""):
    """Equal, except that `now` may have more keys at any depth."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{path}.{key}"
            assert_holds(now[key], value, f"{path}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{path}[{index}]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), path


def is_same_row(now, then):
    return (now["class_id"], now["label"]) == (then["class_id"], then["label"]) and all(
        np.allclose(now[key], then[key], rtol=0, atol=tolerance)
        for key, tolerance in ROW_TOLERANCES.items()
        if key in then
    )


@pytest.mark.parametrize("name", ANSWERS)
def test_models_give_the_recorded_answers(name):
    then = ANSWERS[name]
    now = observing.answer(*then["call"])
    assert now["device"] == then["device"]
    assert_holds(now["info"], then["info"])
    assert_holds(now["arrays"], then["arrays"])
    assert set(then["keys"]) <= set(now["keys"])
    for row in then["rows"]:  # equal scores may come in any order
        assert any(is_same_row(other, row) for other in now["rows"]), row
    for field, values in then["samples"].items():
        tolerance = 1 if field == "image" else 0.01
        assert now["samples"][field] == pytest.approx(values, rel=0.01, abs=tolerance), field


@pytest.mark.parametrize("arguments", INSPECTED)
def test_compiled_files_are_read_as_they_were(arguments):
    status, document = observing.run(f"inspect {arguments} --json")
    assert status == 0
    assert_holds(observing.facts(document), INSPECTED[arguments])


def test_the_prompt_table_opens_whole():
    table = read_table(Path("prompts.json"))
    assert (table.prompts, table.logit_scale) == (("cat", "dog", "café"), 20)
    expected = observing.recorded("surface")["embeddings"]
    np.testing.assert_allclose(table.embeddings, expected, atol=1e-6)


@pytest.mark.parametrize("folder", REPLAYS)
def test_recordings_replay_whole(folder):
    then = REPLAYS[folder]
    with Model(then["model"], replay=folder) as model:
        for frame, kept in zip(Recording(folder), then["frames"], strict=True):
            assert frame.call == kept["call"]
            for result, rows in zip(model.predict_recorded(frame), kept["results"], strict=True):
                found = result.to_dict()["detections"]
                assert len(found) == len(rows)
                assert all(any(is_same_row(other, row) for other in found) for row in rows)


def test_a_bench_report_can_be_compared():
    line = "bench packed set/images/0.png --frames 2 --warmup 0 --compare 0.2/bench.json --json"
    status, report = observing.run(line)
    assert status == 0
    earlier = {figure["key"]: figure["earlier"] for figure in report["comparison"]["figures"]}
    assert earlier["pipelined.fps"] == pytest.approx(423.7355)


def test_a_picture_with_a_mark_after_its_data_opens():
    with Model("detect.onnx") as model:
        assert model.predict("0.2/marked.png").image_size == (48, 64)
