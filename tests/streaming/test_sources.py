"""`Source`, `stream.sources`, the tracker's clock, and `motion`."""

import itertools
import json
import socket
import threading
import time

import av
import cv2
import numpy as np
import pytest

from edgerun import InputError, Source, Tracker, Zone
from edgerun.streaming import video
from edgerun.streaming.motion import LONGEST_REST
from edgerun.tools.scenes import draw_doorway, draw_scene
from tests.cli.test_cli import edgerun
from tests.streaming.test_streaming import balanced, until
from tests.streaming.test_video import model  # noqa: F401
from tests.support import walkers
from tests.support.clips import set_display_matrix, write_clip
from tests.support.numbered import frame, running

# ruff: noqa: F811 - `model` is a fixture


@pytest.mark.parametrize("degrees", [90, 180, 270, -90])
def test_a_rotated_source_is_seen_upright(shapes, tmp_path, degrees):
    upright = draw_scene(1, 640, 360).image
    stored = np.rot90(upright, degrees // 90).copy()
    mirrored = set_display_matrix(write_clip(tmp_path / "b.mp4", [stored[:, ::-1]]), -1, 0, 0, 1)
    given = [stored], write_clip(tmp_path / "a.mp4", [stored]), mirrored
    region = 21, 33, 500, 351
    expected = shapes.predict(upright, region=region, conf=0.5)
    for address in given:
        [result] = shapes.stream(Source(address, rotate=degrees, region=region), conf=0.5)
        assert cv2.absdiff(result.frame, upright).mean() < 2
        assert len(result) == len(expected) > 0
        assert np.abs(result.boxes[:, None] - expected.boxes).max(2).min(1).max() < 2


def test_each_source_has_its_own_settings_or_else_the_streams(model):
    frames = list(map(frame, range(6)))
    results = list(model.stream({"a": Source(frames, every=3), "b": frames}, every=2))
    assert [[r.index for r in results if r.source == n] for n in "ab"] == [[0, 3], [0, 2, 4]]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rotate": 45}, "clockwise"),
        ({"every": 0}, "whole number"),
        ({"region": (1, 2)}, "x1, y1"),
        ({"rate": 15}, "Only a camera"),
        ({"transport": "quic"}, "tcp"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Source("a.mp4", **settings)


def test_every_sources_state_and_error_are_told_without_a_password(model, tmp_path):
    (tmp_path / "bad.mp4").write_text("no video")
    never = threading.Event()
    with socket.socket() as deaf:  # bound, so that the port is ours, and refusing
        deaf.bind(("127.0.0.1", 0))
        dead = Source(f"rtsp://me:secret@127.0.0.1:{deaf.getsockname()[1]}/a")
        given = {"dead": dead, "bad": tmp_path / "bad.mp4", "slow": iter(never.wait, True)}
        given["good"] = map(frame, itertools.count())
        with model.stream(given, on_error="skip") as stream:
            assert {status.state for status in stream.sources.values()} == {"connecting"}
            wanted = {"dead": "down", "bad": "ended", "slow": "connecting", "good": "live"}
            until(
                lambda: next(stream) and {n: s.state for n, s in stream.sources.items()} == wanted
            )
            told = stream.sources
            never.set()
    assert "refused" in told["dead"].error
    assert "no video" in told["bad"].error
    assert told["good"].error is None
    assert "secret" not in f"{told} {dead}"


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_wall_clock_counts_nobody_twice(shapes, monkeypatch, step):
    picture, true_time, offset = next(walkers.frames()), time.time, [0]
    monkeypatch.setattr(time, "time", lambda: true_time() + offset[0])
    taken = threading.Semaphore()

    def camera():
        for number in range(8):
            assert taken.acquire(timeout=20)
            offset[0] = step * (number >= 4)
            yield picture

    zone, own, stamps = Zone([(0, 0), (640, 0), (640, 360), (0, 360)]), Tracker(), []
    events = []
    for result in shapes.stream(camera(), live=True, track=True):
        events += zone.update(result)
        result._tracked = None
        ids = own.update(result).track_ids
        stamps.append(result.timestamp)
        taken.release()
    assert ([event.direction for event in events], ids.max()) == (["in"] * 3, 3)
    assert stamps[-1] - stamps[0] == pytest.approx(step, abs=60)


def test_a_damaged_frame_never_passes_for_a_whole_one(tmp_path):
    options = {"g": "15", "threads": "1", "bf": "0"}
    clip = write_clip(tmp_path / "a.mp4", list(draw_doorway())[:20], options=options)
    with av.open(str(clip)) as container:
        packet = list(container.demux())[15]
    with clip.open("r+b") as file:
        file.seek(packet.pos + packet.size // 2)
        file.write(b"\xff" * (packet.size // 8))
    for _ in range(10):
        assert isinstance(list(video.play(clip))[15], video.DamagedFrame)


def still_scene(count, paint=lambda picture, number: None, noise=6):
    """As a sensor gives it, with a clock that ticks each tenth frame."""
    scene, dice = draw_scene(3, 640, 360).image, np.random.default_rng(0)
    scene = cv2.addWeighted(scene, 0.6, scene, 0, 20)
    grain = dice.normal(0, noise, (360 + count, 640, 1)).astype(np.int16)
    for number in range(count):
        picture = (scene + grain[number : number + 360]).clip(0, 255).astype(np.uint8)
        clock = f"2026-01-05 12:00:{number // 10:02}"
        cv2.putText(picture, clock, (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 2)
        paint(picture, number)
        yield picture


def ran(stream):
    return [result.index for result in stream if not result.reused]


def test_noise_and_a_clock_do_not_wake_the_network(model, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", list(still_scene(160)), rate=10, options={"crf": "23"})
    runs = ran(model.stream(clip, motion=True))
    assert len(runs) <= 16
    assert np.diff(runs).max() <= 10 * LONGEST_REST + 1
    assert (model.stats.results, balanced(model.stats)) == (160, True)


@pytest.mark.parametrize("top", [0, 170, 345])
def test_a_small_object_that_enters_is_seen_within_two_frames(model, top):
    def paint(picture, number):
        if number >= 25:
            left = 640 - 4 * (number - 24)
            picture[top : top + 12, left : left + 12] //= 3

    assert {25, 26} & set(ran(model.stream(still_scene(30, paint), motion=True)))


def test_slow_changes_add_up_and_those_outside_the_region_do_not_count(model):
    dawn = [np.full((90, 160, 3), 50, np.uint8) for _ in range(30)]
    for number, picture in enumerate(dawn):
        picture[:, :80] += number
    assert ran(model.stream(dawn, motion=True)) == [0, 11, 22]
    assert ran(model.stream(dawn, motion=True, region=(80, 0, 160, 90))) == [0]


def test_a_repeated_result_is_its_own_frames_and_keeps_tracks_and_answers(shapes, model):
    frames = [next(walkers.frames()).copy() for _ in range(5)]
    results = list(shapes.stream(frames, motion=True, track=True).then(model, name="x"))
    assert [r.to_dict().get("reused") for r in results] == [None] + [True] * 4
    assert all(result.frame is frames[result.index] for result in results)
    assert sorted(results[-1].track_ids) == [1, 2, 3]
    assert (model.stats.frames, all(results[-1].data["x"])) == (3, True)


@pytest.mark.parametrize("tiles", [False, True])
def test_a_failed_frame_is_not_repeated_and_costs_no_other(tmp_path, tiles):
    errors, frames = [], [frame(1)] * 3 + [b"junk"] + [frame(1)] * 2
    with running(tmp_path, fail=1, service_time=0.1) as (flaky, _):
        stream = flaky.stream(frames, motion=True, tiles=tiles, on_error=errors.append)
        seen = [(result.index, result.reused) for result in stream]
    assert seen == [(1, False), (2, True), (4, False), (5, True)]
    assert ([error.index for error in errors], flaky.stats.drops) == ([0, 3], 0)


def test_the_flag(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [draw_scene(0, 360, 640).image] * 4)
    records = json.loads(edgerun("predict", "shapes", clip, "--motion", "--json").stdout)
    assert ["reused" in record for record in records] == [False, True, True, True]


def test_people_are_seen_in_at_most_six_frames_of_ten(model, data):
    """bench/pipeline.py checks the crossings, which takes a real network a minute."""
    assert len(ran(model.stream(data / "media/people.mp4", motion=True))) <= 0.6 * 1394
