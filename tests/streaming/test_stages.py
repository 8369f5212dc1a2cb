"""`then`, `count`, `map` and `async for`."""

import asyncio
import gc
import itertools
import json
import pickle
import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest

from edgerun import InputError, Line, Model, ModelError, Recording, Result, Source, Tracker, Zone
from edgerun.streaming import sources
from edgerun.tools.scenes import draw_scene
from tests.cli.test_cli import edgerun
from tests.streaming.test_streaming import balanced, each_device, until
from tests.support import clips, numbered, walkers
from tests.support.numbered import frame, number_of, running

TOP = [(0, 0), (640, 0), (640, 120), (0, 120)]  # a zone round the first walker


@pytest.fixture
def second(tmp_path):
    """A model that answers with the colour in the middle of its region."""
    (tmp_path / "second").mkdir()
    with running(tmp_path / "second", "hailo") as (model, _):
        yield model


def scripted(tmp_path, boxes_of):
    """A detector that finds `boxes_of(n)` in `frame(n)`."""

    def decoder(outputs):
        cells = outputs[0].reshape(255, 4, 4)
        number = sum(int(cells[5:85, n, n].argmax()) * 80**n for n in range(3))
        boxes = boxes_of(number)
        return {"scores": [0.9] * len(boxes), "class_ids": [0] * len(boxes), "boxes": boxes}

    (tmp_path / "first").mkdir()
    path, chip = numbered.write(tmp_path / "first", "metis")
    return chip.installed(), lambda: Model(path, decoder=decoder, config={"preprocess": "unit"})


@pytest.mark.parametrize("rotate", [0, 90])
def test_then_gives_what_predict_regions_does(shapes, tmp_path, rotate):
    clip = clips.write_clip(tmp_path / "a.mp4", [draw_scene(n, 360, 640).image for n in range(3)])
    with Model("shapes", conf=0.05) as closer:
        stream = shapes.stream(Source(clip, rotate=rotate)).then(closer, name="near", margin=1.5)
        compared = 0
        for result in stream:
            expected = closer.predict_regions(result.frame, result, margin=1.5)
            for row, theirs in zip(result, expected, strict=True):
                np.testing.assert_array_equal(row.data["near"].boxes, theirs.boxes)
                np.testing.assert_array_equal(row.data["near"].scores, theirs.scores)
                compared += len(theirs)
    assert compared > 5


def test_answers_show_in_json_and_in_the_picture_and_only_for_the_classes(shapes, scene, second):
    [plain] = shapes.stream([scene.image])
    label = plain.labels[0]
    [result] = shapes.stream([scene.image]).then(second, name="colour", classes=[label])
    rows = json.loads(json.dumps(result.to_dict()))["detections"]
    assert [row["data"]["colour"] is not None for row in rows] == [x == label for x in plain.labels]
    assert len(rows[0]["data"]["colour"]["detections"]) == 3
    assert (result.draw() != plain.draw()).any()
    assert len(pickle.loads(pickle.dumps(result))[0].data["colour"]) == 3


def test_a_track_is_asked_about_once_and_again_when_it_is_clearly_larger(tmp_path, second):
    installed, open_first = scripted(tmp_path, lambda n: [[0, 0, 10 + n / 2, 10 + n / 2]])
    with installed, open_first() as model:
        stream = model.stream(map(frame, range(20)), track=True)
        answers = [r[0].data["n"] for r in stream.then(second, name="n", per="track")]
    # Frame 1 confirms the track. Its side of 10.5 has grown by the root of 2 in frame 10.
    assert [a and number_of(a) for a in answers] == [None] + [1] * 9 + [10] * 10
    assert second.stats.frames == 2


def test_a_failed_region_costs_no_other(shapes, scene, caplog):
    calls = itertools.count()

    def decoder(_):
        if next(calls) == 1:
            raise ValueError("mine")
        return {"scores": [1], "class_ids": [0], "boxes": [[0, 0, 9, 9]]}

    with Model("shapes", decoder=decoder) as flaky:
        [result] = shapes.stream([scene.image]).then(flaky, name="x")
    assert sum(answer is None for answer in result.data["x"]) == 1 < len(result)
    assert (flaky.stats.failures, balanced(flaky.stats), "mine" in caplog.text) == (1, True, True)


def test_a_closed_second_model_ends_the_stream(shapes, scene, second):
    stream = shapes.stream([scene.image], on_error="skip").then(second, name="x")
    second.close()
    with pytest.raises(ModelError, match="closed"):
        next(stream)


@each_device
def test_both_models_work_on_while_the_caller_pauses(tmp_path, device):
    with running(tmp_path, device) as (model, _):
        stream = model.stream(list(map(frame, range(400)))).then(model, name="again")
        with stream:
            first = next(stream)
            until(lambda: model.stats.results >= 3 * 64)  # the regions of as many frames
            time.sleep(0.05)
            assert model.stats.frames < 4 * 100
            for result in [first, *itertools.islice(stream, 150)]:
                assert {number_of(answer) for answer in result.data["again"]} == {result.index}
        until(lambda: balanced(model.stats))
        assert "edgerun-stages" not in {thread.name for thread in threading.enumerate()}


def test_the_users_own_iterable_is_read_only_a_few_frames_ahead(second):
    numbers = itertools.count()
    with second.stream(map(frame, numbers)) as stream:
        next(stream), next(stream)
        time.sleep(0.2)
        assert next(numbers) <= 2 + second._pipeline.device.depth + 5


def test_detection_goes_on_while_the_second_model_is_busy(tmp_path):
    (tmp_path / "b").mkdir()
    with running(tmp_path) as (model, chip), running(tmp_path / "b", "hailo", hang=1) as slow:
        stream = model.stream(list(map(frame, range(12)))).then(slow[0], name="x")
        watcher = threading.Thread(
            target=lambda: (until(lambda: chip.runs == 12), slow[1].resume.set())
        )
        watcher.start()
        assert [number_of(r[0].data["x"]) for r in stream] == list(range(12))
        watcher.join()


def test_answers_are_forgotten_with_their_tracks(tmp_path, second):
    """Twenty objects jump every third frame. bench/soak.py does the same for 100,000 tracks."""

    def boxes_of(number):
        top = number // 3 % 30
        return [[1.5 * x, top, 1.5 * x + 0.5, top + 0.4] for x in range(20)]

    installed, open_first = scripted(tmp_path, boxes_of)
    with installed, open_first() as model:
        seen, ended, alive = set(), [], []
        stream = model.stream(map(frame, range(450)), track=True)
        for result in stream.then(second, name="x", per="track"):
            seen.update(result.track_ids[result.track_ids > 0].tolist())
            ended += result.ended_tracks
            assert not set(result.track_ids.tolist()) & set(ended)
            if result.index == 440:
                gc.collect()
                alive = [o for o in gc.get_objects() if type(o) is Result and o._answers_box]
    assert len(seen) == second.stats.frames == 3000
    assert len(set(ended)) == len(ended) > 2600
    assert 0 < len(alive) < 600


def test_count_gives_the_events_of_a_loop_and_ends_a_files_tracks_in_its_last_result(
    shapes, tmp_path
):
    seen = list(walkers.frames())[:6]  # they stop 5 pixels past the line
    clip = clips.write_clip(tmp_path / "a.mp4", [*seen, np.full_like(seen[0], 220)], rate=10)
    ours, theirs = ([Line((320, 0), (320, 120)), Zone(TOP)] for _ in range(2))
    expected = [e for r in shapes.stream(clip, track=True) for b in theirs for e in b.update(r)]
    expected += [event for boundary in theirs for event in boundary.finish(keep_visible=True)]
    results = list(shapes.stream(clip, track=True).count(*ours))
    assert [result.index for result in results] == list(range(7))
    assert [str(e) for r in results for e in r.events] == list(map(str, expected))
    assert [event.kind for event in results[-1].events] == ["line", "zone"]
    assert [r.ended_tracks for r in results] == [[]] * 6 + [[1, 2, 3]]


def test_a_camera_that_goes_down_ends_its_tracks(shapes, monkeypatch):
    monkeypatch.setattr(sources, "SILENCE_SECONDS", 1.0)
    picture, unplugged, over = next(walkers.frames()), threading.Event(), threading.Event()

    def camera():
        while not unplugged.wait(0.02):
            yield picture
        over.wait(20)

    zone, events = Zone(TOP), []
    with shapes.stream({"door": camera()}, live=True, track=True).count({"door": zone}) as stream:
        for result in stream:
            events += [event.direction for event in result.events]
            if events:
                unplugged.set()
            if "out" in events:
                break
        assert stream.sources["door"].state == "down"
        over.set()
    assert (events, zone.inside, len(result), result.reused) == (["in", "out"], {}, 0, True)
    assert len(result.ended_tracks) == 3


def test_lines_may_be_added_while_it_runs_and_counts_are_those_of_the_result_in_hand(shapes):
    lines = []
    stream = shapes.stream({"a": list(walkers.frames())}, track=True).count({"a": lines})
    events = 0
    for result in stream:
        lines[:] = lines or [Line((320, 0), (320, 360))]
        events += len(result.events)
        assert sum(counts.total() for counts in lines[0].counts.values()) == events
    assert events == 3


def test_map_adds_columns_and_chooses_what_the_second_model_sees(shapes, scene, second):
    threads = []
    stream = shapes.stream([scene.image] * 3).map(lambda result: result[:2])
    stream.then(second, name="x").map(lambda r: r.with_data(twice=r.scores * 2, tag=["a", None]))
    for result in stream.map(lambda _: threads.append(threading.current_thread())):
        assert result[1].data["twice"] == result.scores[1] * 2
        assert [row["data"]["tag"] for row in result.to_dict()["detections"]] == ["a", None]
    assert (second.stats.frames, threads) == (6, [threading.current_thread()] * 3)


@pytest.mark.parametrize("before_then", [False, True])
@pytest.mark.parametrize("kind", [KeyError, InputError, KeyboardInterrupt])
def test_an_error_in_map_comes_after_the_frames_before_it(second, before_then, kind):
    def step(result):
        if result.index == 5:
            raise kind("mine")

    stream = second.stream(map(frame, range(9)), on_error="skip").map(step)
    if before_then:
        stream.then(second, name="x")
    numbers = []
    with pytest.raises(kind, match="mine"):
        numbers.extend(map(number_of, stream))
    assert numbers == list(range(5))
    until(lambda: balanced(second.stats))


def test_map_sees_no_result_that_the_caller_does_not(shapes):
    seen, empty = [], np.full((90, 160, 3), 220, np.uint8)
    stream = shapes.stream(iter([empty] * 2), track=True).count(Line((5, 0), (5, 9)))
    assert [r.index for r in stream.map(lambda r: seen.append(r.index))] == seen == [0, 1]


def test_a_stream_that_is_closed_unread_has_ended(second):
    with second.stream([frame(0)]) as stream:
        assert stream.sources[None].state == "connecting"
    assert stream.sources[None].state == "ended"


def test_the_largest_frame_sets_how_many_may_wait(second):
    large, small = frame(1, (2000, 2000)), frame(2)
    with second.stream([large, *[small] * 200]) as stream:
        next(stream), next(stream)
        time.sleep(0.2)
        assert second.stats.frames <= 2 + second._pipeline.device.depth + 2 + 4


def test_writing_to_a_result_raises():
    result = Result.from_arrays((9, 9), scores=[0.5], class_ids=[0], boxes=[[0, 0, 4, 4]])
    for target, key in (result.data, "a"), (result[0].data, "a"), (result.labels, 0):
        with pytest.raises(TypeError, match="with_data"):
            target[key] = "x"
    for columns, cause in (
        ({"a": [1, 2]}, "1 rows"),
        ({"a": "x"}, "single"),
        ({"boxes": [1]}, "own"),
    ):
        with pytest.raises(InputError, match=cause):
            result.with_data(**columns)
    assert (result.with_data(a=[7])[0].data, result.data) == ({"a": 7}, {})


def test_mistakes_are_refused_at_once(shapes, second):
    line, pair = Line((5, 0), (5, 9)), {"a": [], "b": []}
    begun = shapes.stream([frame(0)] * 2)
    next(begun)
    for mistake, cause in [
        (lambda: shapes.stream([]).count(line), "track=True"),
        (lambda: shapes.stream([]).then(second, name="x", per="track"), "track=True"),
        (lambda: shapes.stream(pair, track=True).count(line), "has several"),
        (lambda: shapes.stream(pair, track=True).count({"c": line}), "names 'c'"),
        (lambda: shapes.stream(pair, track=True).count({"a": line, "b": line}), "twice"),
        (lambda: shapes.stream([], track=True).count((5, 0)), "not a tuple"),
        (lambda: shapes.stream([]).then("shapes", name="x"), "open Model"),
        (lambda: shapes.stream([]).then(second, name="boxes"), "another name"),
        (lambda: shapes.stream([]).then(second, name="x").then(second, name="x"), "Two"),
        (lambda: shapes.stream([]).then(second, name="x", classes="cow"), "cow"),
        (lambda: shapes.stream([]).then(second, name="x", per="day"), "per="),
        (lambda: shapes.stream([]).then(second, name="x", margin=9), "margin"),
        (lambda: shapes.stream([]).map(None), "a function"),
        (lambda: begun.map(print), "has begun"),
    ]:
        with pytest.raises(InputError, match=cause):
            mistake()
    begun.close()


def test_async_for_leaves_the_loop_free_and_can_be_cancelled(second):
    may_send, over, numbers = threading.Event(), threading.Event(), []

    def camera():
        assert may_send.wait(20)
        yield from map(frame, range(5))
        over.wait(20)

    async def consume(stream):
        async for result in stream:
            numbers.append(number_of(result))

    async def main():
        task = asyncio.create_task(consume(stream := second.stream(camera())))
        await asyncio.sleep(0.01)
        may_send.set()  # only a loop that runs gets here
        while len(numbers) < 5:
            await asyncio.sleep(0.005)
        task.cancel()
        await asyncio.wait([task])
        assert [r.index async for r in second.stream([frame(0)] * 3)] == [0, 1, 2]
        return stream

    stream = asyncio.run(main())
    over.set()
    until(lambda: stream.sources[None].state == "ended")
    assert (numbers, balanced(second.stats)) == (list(range(5)), True)


def test_async_for_on_a_silent_camera_does_not_hold_up_the_exit():
    program = """
import asyncio, threading, edgerun
async def consume():
    async for _ in edgerun.Model("shapes").stream(iter(threading.Event().wait, None)):
        pass
loop = asyncio.new_event_loop()
task = loop.create_task(consume())
loop.run_until_complete(asyncio.sleep(0.01))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=100)


def test_a_streams_frames_are_recorded_in_order(tmp_path):
    path, chip = numbered.write(tmp_path, "metis")
    delays = itertools.cycle([0.01, 0, 0.005, 0])
    chip.service_time = lambda: next(delays)
    with chip.installed(), numbered.open_model(path, record=tmp_path / "kept") as model:
        list(model.stream(map(frame, range(40))))
    assert [int(kept.image[0, 0, 0]) for kept in Recording(tmp_path / "kept")] == list(range(40))


def test_the_flag(tmp_path):
    cv2.imwrite(str(photo := tmp_path / "a.png"), draw_scene(0).image)
    [record] = json.loads(
        edgerun("predict", "shapes", photo, "--then", "x=shapes", "--json").stdout
    )
    assert {row["data"]["x"]["task"] for row in record["detections"]} == {"detect"}
    label = record["detections"][0]["label"]
    printed = edgerun("predict", "shapes", photo, "--then", f"x@{label}=shapes").stdout
    assert printed.count(": x: ") == [row["label"] for row in record["detections"]].count(label)
    assert "NAME" in edgerun("predict", "shapes", photo, "--then", "shapes", status=2).stderr


def test_then_outlasts_a_source_that_the_users_own_tracker_follows(shapes, second):
    tracker, zone = Tracker(), Zone(TOP)
    stream = shapes.stream(iter(list(walkers.frames())[:8]))
    stream.map(lambda result: tracker.update(result, result.index / 10))
    results = list(stream.then(second, name="colour", per="track").count(zone))
    assert [result.index for result in results] == list(range(8))
    assert all(answer is not None for answer in results[-1].data["colour"])
