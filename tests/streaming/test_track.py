from functools import partial
from pathlib import Path

import numpy as np
import pytest

from edgerun import InputError, Model, Recording, Result, Tracker
from edgerun.core.options import Options
from edgerun.streaming.stages import with_weak_boxes
from edgerun.streaming.tiles import merge
from tests.support import walkers

FILES = Path(__file__).parents[1] / "release" / "files"


def test_each_source_has_its_own_tracker(shapes):
    clip = list(walkers.frames())[:4]
    results = list(shapes.stream({"a": clip, "b": clip[::-1]}, track=True))
    for source in "ab":
        own = [r.track_ids[r.boxes[:, 1].argsort()].tolist() for r in results if r.source == source]
        assert own[0] == [-1, -1, -1]
        assert own[1] == own[2] == own[3]
        assert sorted(own[1]) == [1, 2, 3]


def test_a_row_below_conf_shows_only_where_it_continues_a_track():
    def decoder(outputs):  # the first box is sure while the model sees anything
        sure = outputs[0][..., 4].max() > 0.5
        boxes = [[100, 200, 200, 300], [400, 200, 500, 300]]
        return {"scores": [0.9 if sure else 0.15, 0.3], "class_ids": [0, 0], "boxes": boxes}

    busy = next(walkers.frames())
    with Model("shapes", decoder=decoder, conf=0.5, device_options={"threads": 1}) as model:
        results = list(model.stream([busy, busy, np.full_like(busy, 220)], track=True))
    assert [r.track_ids.tolist() for r in results] == [[-1], [1], [1]]
    assert results[-1].scores == pytest.approx([0.15])


@pytest.mark.parametrize("opened", [0.05, 0.2, 0.5])
def test_a_runtimes_nms_gives_weak_boxes_whatever_conf_it_was_opened_for(opened):
    with Model(
        FILES / "nms.hef",
        emulate=FILES / "detect.onnx",
        conf=opened,
        device_options={"api": "binding"},
    ) as model:
        pipeline = model._pipeline
        assert with_weak_boxes(pipeline, pipeline.choose({"conf": 0.5})).conf == 0.1
        (result,) = model.stream([next(walkers.frames())], track=True, conf=0.5)
        assert (result.scores >= 0.5).all()


def test_a_runtimes_weak_boxes_change_no_default(tmp_path):
    frame, hef = next(walkers.frames()), FILES / "nms.hef"
    open_hef = partial(Model, hef, emulate=FILES / "detect.onnx", device_options={"api": "binding"})
    with open_hef(conf=0.1) as model:
        every = model.predict(frame).scores
    conf = float(every.min() + every.max()) / 2
    strong = every[every > conf].tolist()
    assert 0 < len(strong) < len(every)

    def check(model, refusal):
        assert with_weak_boxes(model._pipeline, model._pipeline.options).conf == 0.1
        assert model.predict(frame).scores.tolist() == strong
        assert model.predict(frame, conf=0.1).scores.tolist() == every.tolist()
        with pytest.raises(InputError, match=refusal):
            model.predict(frame, conf=0.05)

    with open_hef(conf=conf, record=tmp_path) as model:
        check(model, "cannot take effect")
    for min_conf in 0.01, None:
        with Model(hef, replay=tmp_path, min_conf=min_conf) as model:
            check(model, "cannot be replayed")


def test_frames_of_runs_with_other_thresholds_replay_together(tmp_path):
    frame, hef, live = next(walkers.frames()), FILES / "nms.hef", []
    for conf in 0.05, 0.6:
        with Model(
            hef,
            emulate=FILES / "detect.onnx",
            conf=conf,
            record=tmp_path,
            device_options={"api": "binding"},
        ) as model:
            live.append(model.predict(frame).scores.tolist())
    with Model(hef, replay=tmp_path) as model:
        assert [model.predict_recorded(f)[0].scores.tolist() for f in Recording(tmp_path)] == live


def test_tiles_are_tracked(shapes):
    frame = next(walkers.frames())
    *_, last = shapes.stream([frame] * 2, track=True, tiles=True)
    assert sorted(last.track_ids) == [1, 2, 3]


@pytest.mark.parametrize("weak", [[60, 20, 130, 80], [80, 20, 130, 80]], ids=["whole", "piece"])
def test_a_weak_box_neither_displaces_nor_stretches_a_strong_piece(weak):
    def found(score, box):
        return Result.from_arrays((100, 180), scores=[score], class_ids=[0], boxes=[box])

    strong = [60, 20, 100, 80]  # cut by its tile's right edge
    tiles = [(0, 0, 180, 100), (0, 0, 100, 100), (80, 0, 180, 100)]  # the whole frame is first
    nothing = found(0.15, weak)[:0]
    whole, right = (nothing, found(0.15, weak)) if weak[0] == 80 else (found(0.15, weak), nothing)
    merged = merge([whole, found(0.8, strong), right], tiles, Options(), weak_below=0.25)
    assert merged.boxes.tolist() == [strong]


def test_a_model_without_boxes_is_refused():
    with (
        Model(FILES / "classify.onnx", config={"preprocess": "unit"}) as model,
        pytest.raises(InputError, match="gives none"),
    ):
        model.stream([], track=True)


def test_a_tracker_is_not_taken_for_true(shapes):
    with pytest.raises(InputError, match="True or False"):
        shapes.stream([], track=Tracker(lost_after=5))
