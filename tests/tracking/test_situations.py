"""A tracker, a line and a zone together, in situations where a count easily goes wrong."""

import numpy as np
import pytest

from edgerun import InputError, Line, Model, Result, Tracker, Zone
from tests.support import walkers

SIZE = 480, 960
BAY = [(300, 100), (700, 100), (700, 400), (300, 400)]


def box(x, width=60, height=150, y=250):
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def watch(boundary, frames, rate=10, start=0, tracker=None):
    """The events of `frames`, each a list of boxes."""
    tracker, events = tracker or Tracker(), []
    for number, boxes in enumerate(frames):
        rows = {"scores": [0.9] * len(boxes), "class_ids": [0] * len(boxes)}
        result = Result.from_arrays(SIZE, boxes=np.reshape(boxes, (-1, 4)), names=["car"], **rows)
        events += boundary.update(tracker.update(result, start + number / rate))
    return events


def totals(boundary):
    return boundary.counts["in"].total(), boundary.counts["out"].total()


def reasons(events):
    return [(event.direction, event.reason) for event in events]


@pytest.mark.parametrize("points", [((320, 0), (320, 360)), (("50%", 0), ("50%", "100%"))])
def test_a_line_scales_with_a_picture_that_changes_size(shapes, points):
    whole = list(walkers.frames())
    line = Line(*points)
    stream = shapes.stream(whole + [frame[::2, ::2] for frame in whole], track=True).count(line)
    events = [event for result in stream for event in result.events]
    assert totals(line) == (4, 2)
    assert (line.image_size, line.points) == ((360, 640), ((320, 0), (320, 360)))
    widths = [event.box[2] - event.box[0] for event in events]
    assert widths == pytest.approx([80] * 3 + [40] * 3, rel=0.15)


def test_a_real_stream_that_changes_size(shapes, data):
    line = Line((320, 0), (320, 360))
    for _ in shapes.stream(data / "media/size-change.ts", track=True).count(line):
        pass
    assert totals(line) == (6, 2)


def test_six_real_people_at_two_frames_a_second_and_at_one(data):
    with Model(data / "models/yolov5n.onnx", classes=["person"], conf=0.1) as model:
        results = model.stream(data / "media/people.mp4", every=5)
        (fifths, a), (tenths, b) = ((Line((600, 0), (600, 432)), Tracker()) for _ in range(2))
        on_the_floor = Line((600, 300), (600, 432), anchor="bottom")
        for number, result in enumerate(results):
            fifths.update(tracked := a.update(result))
            on_the_floor.update(tracked)
            if number % 2 == 0:
                tenths.update(b.update(result))
    fifths.finish(), tenths.finish(), on_the_floor.finish()
    assert totals(fifths) == totals(on_the_floor) == (6, 0)
    assert totals(tenths) in [(5, 0), (6, 0)]


@pytest.mark.parametrize(("rate", "step"), [(2, 110), (1, 180)])
def test_whoever_stands_and_then_walks_off_between_slow_frames_is_counted(rate, step):
    line, visit = Line((600, 0), (600, 480)), [450] * 8 + [450 + step, 450 + 2 * step]
    watch(line, ([[box(x, 140, 380)] for x in visit] + [[]] * 5) * 6, rate)
    assert totals(line) == (6, 0)


@pytest.mark.parametrize("rate", [2, 10, 30])
@pytest.mark.parametrize("x", [70, 480])  # the first is crossed before a track has an id
def test_ten_walkers_who_move_more_than_their_width_each_frame(rate, x):
    line = Line((x, 0), (x, 480))
    events = watch(line, [[box(x)] for x in range(30, 930, 84)] * 10, rate)
    assert totals(line) == (10, 0)
    assert [event.track_id for event in events] == list(range(1, 11))
    assert "warning" not in line.to_dict()


@pytest.mark.parametrize(("is_gradual", "frames"), [(False, 30), (True, 30), (True, 10)])
def test_a_parked_car_that_is_hidden_five_times_enters_once(is_gradual, frames):
    random, zone = np.random.default_rng(0), Zone(BAY)
    arriving = [[box(x, 200, 100)] for x in range(100, 500, 20)]
    covering = [[(left, 200, 600, 300)] for left in range(420, 540, 20)] * is_gradual
    uncovering = [[(400, 200, right, 300)] for right in range(480, 600, 20)] * is_gradual
    parked = [[random.normal(box(500, 200, 100), 1.5)] for _ in range(20)]
    hidden = covering + [[]] * frames + uncovering
    events = watch(zone, arriving + (parked + hidden) * 5 + parked + [[]] * 100)
    assert reasons(events) == [("in", "moved"), ("out", "vanished")]
    assert events[1].dwell > 12 + 5 * frames / 10


def test_whoever_stands_and_is_missed_once_does_not_lose_their_box_to_a_passer_by():
    zone, passing = Zone(BAY), [[box(500), box(x)] for x in range(600, 520, -3)]
    watch(zone, [*passing, [box(519)], [box(516)], [box(502)]], tracker=(tracker := Tracker()))
    result = Result.from_arrays(SIZE, boxes=[box(500)], scores=[0.9], class_ids=[0], names=["car"])
    assert tracker.update(result, 3.0).track_ids.tolist() == [1]


def test_what_was_moving_is_not_remembered_for_longer():
    zone = Zone(BAY)
    watch(zone, [[box(x)] for x in range(100, 500, 8)] + [[]] * 17)
    assert (totals(zone), zone.inside) == ((1, 1), {})


@pytest.mark.parametrize("speed", [5, 10, 14, 17, 20, 25, 28])
@pytest.mark.parametrize("starts_full", [False, True])
def test_a_belt_is_counted_rightly_or_its_frame_rate_is_reported(speed, starts_full, caplog):
    line, places = Line((480, 0), (480, 480)), 45 * np.arange(-200, 22 * starts_full) + 7
    belt = [places + speed * frame for frame in range(123)]
    watch(line, [[box(x, 30, 30) for x in xs if 15 <= x <= 945] for xs in belt])
    line.finish()
    is_reported = "frame rate is too low" in line.to_dict().get("warning", "")
    assert is_reported == (speed > 15) == (caplog.text.count("frame rate is too low") == 1)
    assert is_reported or totals(line) == (((belt[0] < 480) & (belt[-1] > 480)).sum(), 0)


def test_a_line_outside_one_sources_picture_is_one_error_and_the_rest_count_on(shapes):
    frames, errors = list(walkers.frames()), []
    outside, beside, other = (Line((x, 0), (x, 360)) for x in (960, 320, 320))
    stream = shapes.stream({"a": frames, "b": frames}, track=True, on_error=errors.append)
    assert len(list(stream.count({"a": [outside, beside], "b": other}))) == 20
    assert [(error.source, str(error)) for error in errors] == [("a", outside.to_dict()["error"])]
    assert totals(beside) == totals(other) == (2, 1)
    with pytest.raises(InputError, match="outside the picture, which is 640 wide"):
        list(shapes.stream(frames, track=True).count(Line((960, 0), (960, 360))))


def test_outside_means_that_no_part_is_in_the_picture():
    with pytest.raises(InputError, match="outside"):
        Line((-50, 20), (20, -50), image_size=SIZE)  # passes by a corner
    Line((-50, 200), (2000, 200), image_size=SIZE)
    Zone([(-9, -9), (2000, -9), (2000, 900), (-9, 900)], image_size=SIZE)


def test_a_restart_and_an_outage_are_no_visits():
    first, there = Zone(BAY), [[box(500)]] * 5
    events = watch(first, [[box(x)] for x in range(100, 500, 20)] + there) + first.finish()
    stored, tracker = first.to_dict(), Tracker()
    zone = Zone(stored["points"], image_size=stored["image_size"], counts=first.counts)
    events += watch(zone, there, tracker=tracker)
    leaving = [[box(x)] for x in range(500, 900, 20)]
    events += watch(zone, there + leaving, start=60, tracker=tracker)
    interruption = [("out", "stopped"), ("in", "started")]
    assert reasons(events) == [("in", "moved"), *interruption * 2, ("out", "moved")]
    assert [event.is_counted for event in events] == [True, *[False] * 4, True]
    assert (totals(first), totals(zone)) == ((1, 0), (1, 1))


def test_whoever_appears_in_a_zone_later_is_a_visit():
    zone = Zone(BAY)
    (event,) = watch(zone, [[]] * 30 + [[box(500)]] * 11)
    assert (event.reason, event.box, totals(zone)) == ("appeared", box(500), (1, 0))
    assert zone.to_dict()["occupants"] == [{"track_id": 1, "label": "car", "dwell": 0.9}]


def test_a_stored_size_holds_when_the_first_frame_has_another():
    line = Line((1200, 0), (1200, 960), image_size=(960, 1920))
    (event,) = watch(line, [[box(x)] for x in range(100, 900, 20)])
    assert event.box == box(620)
