import gc
import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from edgerun import InputError, Line, Result, Tracker, Zone
from edgerun.tracking.tracker import MAX_BOXES

SIZE = 480, 640


def seen(*rows, size=SIZE, **columns):
    """Each row is the centre of a 40 by 80 box, and optionally a score and a class."""
    rows = np.array([(*row, *(0.9, 0)[len(row) - 2 :]) for row in rows]).reshape(-1, 4)
    boxes = np.tile(rows[:, :2], 2) + np.array([-20, -40, 20, 40])
    given = {"scores": rows[:, 2], "class_ids": rows[:, 3], "boxes": boxes, **columns}
    return Result.from_arrays(size, names=["car", "truck"], **given)


def follow(frames, rate=30, **settings):
    tracker = Tracker(**settings)
    return [
        tracker.update(seen(*rows), i / rate).track_ids.tolist() for i, rows in enumerate(frames)
    ]


def test_rows_keep_their_order_and_the_given_result_is_unchanged():
    tracker, result = Tracker(), seen((300, 100), (100, 100))
    assert tracker.update(seen((100, 100), (300, 100)), 0).track_ids.tolist() == [-1, -1]
    assert tracker.update(seen((100, 100), (300, 100)), 0.1).track_ids.tolist() == [1, 2]
    tracked = tracker.update(result, 0.2)
    assert tracked.track_ids.tolist() == [2, 1]
    assert np.array_equal(tracked.boxes, result.boxes)
    assert not hasattr(result, "track_ids")


@pytest.mark.parametrize("seed", range(5))
def test_ids_hold_through_shuffled_rows_missed_boxes_and_dropped_frames(seed):
    random, tracker = np.random.default_rng(seed), Tracker()
    speeds, lanes = random.uniform(-70, 70, 6), np.arange(6) * 70 + 50
    ids = {lane: set() for lane in range(6)}
    for frame, seconds in enumerate(np.flatnonzero(random.random(120) < 0.4) / 30):
        present = [n for n in random.permutation(6) if random.random() < 0.85 or frame < 2]
        rows = [random.normal((320 + speeds[n] * seconds, lanes[n]), 1.5) for n in present]
        for lane, row in zip(present, tracker.update(seen(*rows), seconds), strict=True):
            ids[lane] |= {row.track_id} - {-1}
    assert sorted(n for own in ids.values() for n in own) == [1, 2, 3, 4, 5, 6]


def test_two_that_pass_through_each_other_keep_their_ids():
    ids = follow([(200 + 5 * i, 100), (400 - 5 * i, 104)] for i in range(40))
    assert ids[1] == ids[-1] == [1, 2]


def test_an_object_that_moves_its_own_width_each_frame():
    assert follow([(30 + 40 * i, 100)] for i in range(14))[1:] == [[1]] * 13


@pytest.mark.parametrize(("gap", "last"), [(1.0, [1]), (2.0, [-1]), (3600, [-1]), (-0.5, [-1])])
def test_a_track_outlasts_a_short_gap_only(gap, last):
    tracker = Tracker()
    for seconds in 0, 0.1, 0.2, 0.2 + gap:
        ids = tracker.update(seen((100, 100)), seconds).track_ids.tolist()
    assert ids == last


def test_what_stood_still_keeps_its_id_and_takes_none_from_what_passes_in_front():
    passing = [[(x, 100)] for x in (*range(100, 300, 10), 300, 301, *range(310, 400, 10))]
    ids = follow([[(300, 100)]] * 20 + passing + [[(300, 100)]], rate=10)
    assert ids[21:] == [[2]] * 30 + [[1]]


def test_a_source_slower_than_lost_after_is_still_tracked():
    assert follow([[(100, 100)]] * 5, rate=0.2)[2:] == [[1]] * 3


def test_weak_boxes_carry_a_track_on_but_begin_none():
    strong, weak = [(100, 100, 0.6), (300, 100, 0.2)], [(100, 100, 0.15), (300, 100, 0.2)]
    assert follow([strong] * 2 + [weak] * 90)[1:] == [[1, -1]] * 91


def test_a_poor_box_beside_a_good_one_is_tracked_unless_it_lies_within_it():
    assert follow([[(100, 100, 0.9), (112, 100, 0.3), (300, 100, 0.3)]] * 9)[-1] == [1, -1, 2]


def test_a_van_is_one_track_whether_car_or_truck_or_both():
    car, truck = (100, 100, 0.6, 0), (101, 100, 0.5, 1)
    ids = follow([[car, truck], [car], [truck], [car, truck], [car, truck], [car, truck]])
    assert ids[1:] == [[1], [1], [1, -1], [1, -1], [1, -1]]


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"keypoints": np.full((2, 17, 2), 90)},
        {"masks": np.ones((2, *SIZE), bool)},
        {"rotated_boxes": [[100, 200, 40, 80, 0], [300, 200, 40, 80, 0]]},
    ],
    ids=["detect", "pose", "segment", "obb"],
)
def test_ids_go_wherever_rows_go(columns):
    tracker, result = Tracker(), seen((100, 200), (300, 200), **columns)
    tracker.update(result, 0)
    tracked = tracker.update(result, 0.1)
    assert [row.track_id for row in pickle.loads(pickle.dumps(tracked))[::-1]] == [2, 1]
    assert [row["track_id"] for row in json.loads(json.dumps(tracked.to_dict()))["detections"]] == [
        1,
        2,
    ]
    assert "track_id" not in result.to_dict()["detections"][0]
    assert tracked.data == {}
    assert tracked.to_supervision().tracker_id.tolist() == [1, 2]
    blank = np.zeros((*SIZE, 3), np.uint8)
    assert (tracked.draw(blank) != result.draw(blank)).any()


def test_memory_stays_level_while_objects_come_and_go():
    random, tracker = np.random.default_rng(0), Tracker()
    line, zone = Line((320, 0), (320, 480)), Zone([(0, 0), (320, 0), (320, 480)])
    scenes = [seen(*random.uniform(50, 430, (8, 2))) for _ in range(50)]

    def run(frames):
        for frame in frames:
            tracked = tracker.update(scenes[frame // 3 % 50], frame / 3)
            line.update(tracked), zone.update(tracked)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], tracked.track_ids.max()

    tracemalloc.start()
    try:
        (before, _), (after, newest) = run(range(150)), run(range(150, 1050))
    finally:
        tracemalloc.stop()
    assert newest > 1500
    assert after - before < 20_000


def test_bad_input_is_refused_and_costs_no_track():
    tracker, here, there = Tracker(), seen((100, 100)), seen((100, 100))
    here.source, there.source = "door", "yard"
    tracker.update(here, 0)
    for result, seconds, cause in [
        (there, 0.1, "one for each source"),
        (here, float("nan"), "seconds="),
        (here.boxes, 0.1, "result with boxes"),
        (Result.from_arrays(SIZE, scores=[1], class_ids=[0]), 0.1, "result with boxes"),
        (seen(*[(9, 9)] * (MAX_BOXES + 1)), 0.1, "max_det"),
    ]:
        with pytest.raises(InputError, match=cause):
            tracker.update(result, seconds)
    assert tracker.update(here, 0.1).track_ids.tolist() == [1]
    for settings in {"conf": 25}, {"lost_after": 0}, {"lost_after": "1"}:
        with pytest.raises(InputError, match=next(iter(settings))):
            Tracker(**settings)


def test_nothing_of_the_tracker_loads_until_it_is_used():
    code = "import sys, edgerun; assert not {'lap', 'edgerun.tracking.kernels'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("frames_a_tick", "warnings"), [(1, 0), (2, 0), (30, 1)])
def test_a_clock_that_stands_still_gets_one_warning(caplog, frames_a_tick, warnings):
    tracker = Tracker()
    for number in range(90):
        tracker.update(seen((100, 100)), number // frames_a_tick)
    assert caplog.text.count("the same time") == warnings
