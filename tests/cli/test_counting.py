import json
import shlex
from pathlib import Path

import av
import numpy as np
import pytest

from edgerun import Tracker
from edgerun.tracking.placement import Placement
from tests.cli.test_cli import edgerun
from tests.support import clips, walkers
from tests.support.walkers import write_clip


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("counting") / "clip.avi")


def test_events_and_counts_are_printed_and_drawn(clip, tmp_path):
    flags = "--line", "door=320,0,320,360", "--save", tmp_path / "out.mp4"
    lines = edgerun("predict", "shapes", f"hall={clip}", *flags).stdout.splitlines()
    assert [line.rpartition(" crossed ")[2] for line in lines[:3]].count("door (in)") == 2
    assert lines[3:] == ["hall: door: 2 in, 1 out", "  red circle: 2 in, 1 out"]
    with av.open(str(tmp_path / "out.mp4")) as video:
        picture = next(video.decode(video=0)).to_ndarray(format="bgr24").astype(int)
    assert abs(picture[120, 320] - picture[120, 340]).max() > 50


def test_each_source_has_its_own_counts_in_json(clip):
    flags = "--line", "320,0,320,360", "--zone", "top@b=300,0 640,0 640,120 300,120", "--jsonl", "-"
    done = edgerun("predict", "shapes", f"a={clip}", f"b={clip}", *flags)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    last = {record["source"]: record for record in records}
    assert [count["name"] for count in last["a"]["counts"]] == ["line"]
    line, zone = last["b"]["counts"]
    assert (line["in"], line["out"]) == ({"red circle": 2}, {"red circle": 1})
    assert zone["occupancy"] == {"red circle": 1}
    events = [(e["source"], e["name"]) for record in records for e in record["events"]]
    assert sorted(events) == [("a", "line")] * 3 + [("b", "line")] * 3 + [("b", "top")]
    assert sorted(row["track_id"] for row in last["a"]["detections"]) == [1, 2, 3]


def test_whoever_vanishes_just_before_the_end_is_counted(tmp_path):
    seen = list(walkers.frames())[:6]  # they stop 5 pixels past the line
    clip = clips.write_clip(tmp_path / "a.mp4", [*seen, np.full_like(seen[0], 220)], rate=10)
    flags = "--line", "320,0,320,120", "--zone", "0,0,640,0,640,120,0,120"
    done = edgerun("predict", "shapes", clip, *flags, "--jsonl", "-")
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [record["index"] for record in records] == list(range(7))
    events = [(event["kind"], event["direction"]) for event in records[-1]["events"]]
    assert events == [("line", "in"), ("zone", "out")]
    assert records[-1]["counts"][0]["in"] == {"red circle": 1}
    assert "crossed line (in)" in edgerun("predict", "shapes", clip, *flags).stdout


def test_a_file_that_is_stopped_short_ends_no_track(tmp_path):
    seen = list(walkers.frames())[:6]
    clip = clips.write_clip(tmp_path / "a.mp4", [*seen, np.full_like(seen[0], 220), *seen], rate=10)
    done = edgerun("predict", "shapes", clip, "--line", "320,0,320,120", "--frames", "7", "--json")
    assert [record["events"] for record in json.loads(done.stdout)] == [[]] * 7


def test_a_short_files_last_record_does_not_wait_for_a_long_one(clip, tmp_path):
    long = clips.write_clip(tmp_path / "long.mp4", list(walkers.frames()) * 5)
    done = edgerun("predict", "shapes", f"a={clip}", f"b={long}", "--line", "9,0,9,99", "--json")
    sources = [record["source"] for record in json.loads(done.stdout)]
    assert (sources.count("a"), sources[-5:]) == (10, ["b"] * 5)


def test_flags_take_percentages(clip):
    flags = "--line", "50%,0,50%,100%", "--zone", "55%,0,100%,0,100%,30%,55%,30%"
    told = edgerun("predict", "shapes", f"hall={clip}", *flags).stdout
    assert "hall: line: 2 in, 1 out" in told
    assert "hall: zone: 1 inside, 1 entered" in told
    assert Placement.parse("line", flags[1]).flag() == "--line 50%,0,50%,100%"


def test_a_line_outside_the_picture_ends_the_command(clip):
    done = edgerun("predict", "shapes", clip, "--line", "960,0,960,360", status=1)
    assert done.stderr.count("outside the picture") == 1


def test_a_name_that_is_not_utf8_becomes_text():
    assert Placement.parse("line", "t\udcfcr=5,0,5,9").name == r"t\udcfcr"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--line 1,2,3", "X1,Y1,X2,Y2"),
        ("--line 1,2,3,4,5,6", "X1,Y1,X2,Y2"),
        ("--line 5,5,5,5", "two different points"),
        ("--line 0.5,0,0.5,1", "in pixels"),
        ("--line nan,0,5,9", "in pixels"),
        ("--zone 0,0,9,9", "three or more"),
        ("--line door@back=5,0,5,9", "the sources are hall"),
        ("--line a=5,0,5,9 --zone a=0,0,9,0,9,9", "named a"),
    ],
)
def test_bad_flags_name_their_cause(clip, flags, cause):
    assert cause in edgerun("predict", "shapes", f"hall={clip}", *flags.split(), status=2).stderr


@pytest.mark.parametrize("name", [None, "door", "Tür\xa02; $(x)"])
@pytest.mark.parametrize("source", [None, "front", "videos/take=2@gate.mp4"])
def test_a_flag_gives_back_what_it_was_made_from(name, source):
    placement = Placement("zone", ((-4, 0.25), (1920, 0), (1234.5, 1080)), name, source)
    flag, text = shlex.split(placement.flag())
    assert Placement.parse(flag.removeprefix("--"), text) == placement


def test_tracking_gets_weak_boxes_from_a_runtimes_nms(tmp_path, monkeypatch):
    files, scores, update = Path(__file__).parents[1] / "release" / "files", [], Tracker.update

    def watched(self, result, seconds):
        scores.extend(result.scores)
        return update(self, result, seconds)

    monkeypatch.setattr(Tracker, "update", watched)
    write_clip(clip := tmp_path / "clip.mp4")
    model = files / "nms.hef", "--emulate", files / "detect.onnx", "--conf", "0.99"
    edgerun("predict", *model, clip, "--frames", "1", "--track")
    assert min(scores) < 0.99
