import json

import numpy as np
import pytest

from edgerun import InputError, Line, Tracker, Zone
from tests.tracking.test_tracker import SIZE, seen

SQUARE = [(200, 100), (400, 100), (400, 300), (200, 300)]


def walk(boundary, path, start=0):
    """One track at 10 frames a second. `None` is a frame without it."""
    events = []
    for number, row in enumerate(path, start):
        rows = [] if row is None else [row]
        events += boundary.update(seen(*rows, track_ids=[7] * len(rows)), number / 10)
    return events


def along(*xs, y=200):
    return [None if x is None else (x, y) for x in xs]


@pytest.mark.parametrize(
    ("path", "directions"),
    [
        (along(280, 300, 340), ["in"]),
        (along(340, 320, 320, 280), ["out"]),
        (along(280, 340, 280), ["in", "out"]),
        (along(280, *[313, 327] * 50, 360), ["in"]),  # lingers, and goes on
        (along(280, *[313, 327] * 50, 280), []),  # lingers, and turns back
        (along(280, 324, *[None] * 20), ["in"]),  # vanishes just past it
        (along(318, 322, *[None] * 20), []),  # a parked thing's box, wobbling
        (along(280, None, None, None, 360), ["in"]),
        (along(280, *[None] * 20, 360), []),  # too long ago to be the same
        (along(280, 360, y=400), []),  # beyond its end
        ([(280, 200), (280, 400), (360, 400), (360, 200), (280, 200)], ["out"]),
    ],
)
def test_crossings(path, directions):
    assert [event.direction for event in walk(Line((320, 100), (320, 300)), path)] == directions


@pytest.mark.parametrize("seed", range(20))
def test_a_straight_walk_counts_if_and_only_if_the_segments_meet(seed):
    a, b, start, end = np.random.default_rng(seed).uniform(60, 420, (4, 2))
    share, along_line = np.linalg.solve(np.column_stack([end - start, a - b]), a - start)
    line = Line(a, b)
    events = walk(line, np.linspace(start, end, 30)) + line.finish()
    if 0 < share < 1 and 0 < along_line < 1:
        goes_left = np.linalg.det([b - a, end - start]) < 0  # y runs down the picture
        assert [event.direction for event in events] == ["in" if goes_left else "out"]
    else:
        assert events == []


def test_an_event_has_the_label_that_most_frames_gave():
    line = Line((320, 0), (320, 480), name="gate")
    (event,) = walk(line, [(280, 200, 0.6, 1), (300, 200, 0.6, 1), (340, 200, 0.7, 0)])
    assert event.to_dict() == {
        "kind": "line", "name": "gate", "direction": "in", "track_id": 7, "class_id": 1,
        "label": "truck", "seconds": 0.2, "box": [320, 160, 360, 240], "reason": "moved",
    }  # fmt: skip
    assert line.counts == {"in": {"truck": 1}, "out": {}}


@pytest.mark.parametrize(("anchor", "count"), [("center", 0), ("bottom", 1)])
def test_the_anchor_is_what_crosses(anchor, count):
    line = Line((0, 240), (640, 240), anchor=anchor)
    assert len(walk(line, [(100, 230), (100, 170)])) == count == line.counts["in"]["car"]


@pytest.mark.parametrize(("classes", "count"), [("truck", 1), ([1], 1), (["car"], 0), (None, 1)])
def test_only_the_chosen_classes_count(classes, count):
    path = [(150, 200, 0.9, 1), (280, 200, 0.9, 1), (340, 200, 0.5, 0)]
    for boundary in Line((320, 0), (320, 480), classes=classes), Zone(SQUARE, classes=classes):
        assert [event.label for event in walk(boundary, path)] == ["truck"] * count


def test_a_lines_arrow_stays_in_the_picture():
    picture = Line((635, -2000), (635, 400)).draw(np.zeros((*SIZE, 3), np.uint8))
    assert picture[200, 610:630].any(axis=1).all()


def test_a_zone_times_one_stay_through_wobbles_and_missed_frames():
    zone = Zone(SQUARE)
    (entry,) = walk(zone, along(150, 204, 196, 204, 196, 300, None, None, 300))
    assert (entry.direction, entry.seconds, entry.dwell) == ("in", 0.1, None)
    assert zone.inside == {7: pytest.approx(0.7)}
    assert json.loads(json.dumps(zone.to_dict()))["occupancy"] == zone.occupancy == {"car": 1}
    (leaving,) = walk(zone, [(390, 200, 1, 1), (450, 200, 1, 1)], start=9)
    assert (leaving.direction, leaving.dwell) == ("out", pytest.approx(0.8))
    assert zone.inside == {}
    assert zone.counts == {"in": {"car": 1}, "out": {"car": 1}}


def test_a_concave_zone_leaves_out_its_notch():
    zone = Zone([(100, 100), (500, 100), (500, 400), (300, 150), (100, 400)])
    events = walk(zone, along(120, 300, 480, y=300))
    assert [event.direction for event in events] == ["in", "out", "in"]


def test_a_cameras_absence_is_neither_dwell_nor_a_crossing():
    tracker, zone, line = Tracker(), Zone(SQUARE), Line((320, 0), (320, 480))
    events = []
    for seconds, x in (0, 305), (0.1, 305), (0.6, 305), (60, 335), (60.1, 335):
        tracked = tracker.update(seen((x, 200)), seconds)
        events += zone.update(tracked) + line.update(tracked)
    told = [
        f"car #{n} was in zone when counting {why}"
        for n, why in [(1, "started"), (1, "stopped"), (2, "started")]
    ]
    assert list(map(str, events)) == told


def test_a_zone_waits_as_long_as_its_tracker():
    tracker, zone = Tracker(lost_after=10), Zone(SQUARE)
    for seconds in range(10):
        zone.update(tracker.update(seen(*[(300, 200)] * (seconds in (0, 1, 9))), seconds))
    assert zone.inside == {1: 8}


def test_another_trackers_ids_are_other_objects():
    line = Line((320, 0), (320, 480))
    for start, x in (0, 100), (0.2, 500):
        tracker = Tracker()
        for seconds in start, start + 0.1:
            assert line.update(tracker.update(seen((x, 200)), seconds)) == []


def test_marks_scale_with_the_picture():
    line, zone = Line((100, 0), (100, 480)), Zone(SQUARE)
    walk(line, [None]), walk(zone, [None])
    half = np.zeros((SIZE[0] // 2, SIZE[1] // 2, 3), np.uint8)
    zone.draw(line.draw(half[..., ::-1]))
    assert half[200, 50].any()
    assert half[150, 150].any()
    assert not half[200, 100].any()


def test_mistakes_are_named():
    for make, cause in [
        (lambda: Line((0, 0), (9, 9)).update(seen((1, 1))), "track=True"),
        (lambda: Line((0, 0, 0), (9, 9)), "an x and a y"),
        (lambda: Line((0, 0), (9, 9), anchor="feet"), "bottom"),
        (lambda: Zone([(0, 0), (5, 5), (9, 9)]), "not all in one line"),
        (lambda: Zone([(0, 0), (0.5, 0), (1, 1)]), "in pixels"),
        (lambda: Line(("half%", 0), (9, 9)), "50%"),
        (lambda: Line((0, 0), (9, 9), classes=[]), "classes="),
        (lambda: walk(Line((0, 0), (9, 9), classes="cra"), [None]), "no class"),
        (lambda: Line((0, 0), (9, 9), image_size=(0, 640)), "image_size="),
        (lambda: Line((0, 0), (9, 9), counts={"in": 5}), "counts="),
    ]:
        with pytest.raises(InputError, match=cause):
            make()
