"""A recorded stream, replayed: the same frames, at the same times, with the same events."""

import json
import struct
import subprocess
import sys
import threading
import tracemalloc
import zlib
from pathlib import Path

import cv2
import msgspec
import numpy as np
import pytest

from edgerun import InputError, Line, Model, ModelError, Recording, Source, Zone
from edgerun.runtime.recording import writer
from edgerun.runtime.recording.format import Answer, layouts, pack_frame, read_frame, read_header
from edgerun.streaming import sources
from tests.cli.test_recording import cli
from tests.runtime.test_recording import STORED
from tests.support import clips, networks, numbered, walkers

ROOT = Path(__file__).parents[2]


def story(results):
    """By source, all that an application can see of each result."""
    told = {}
    for result in results:
        entry = {key: v for key, v in result.to_dict().items() if key != "timing"}
        told.setdefault(str(result.source), []).append(json.loads(json.dumps(entry)))
    return untimed(told)


def untimed(value):
    if isinstance(value, dict):
        return {key: untimed(v) for key, v in value.items() if not key.startswith("timing")}
    return list(map(untimed, value)) if isinstance(value, list) else value


def events(told):
    return {name: [e for r in own for e in r.get("events", ())] for name, own in told.items()}


def watch(source, second, names=("gate", 7), settings=(), **mode):
    with Model("shapes", **mode) as finder, Model(second, **mode) as reader:
        stream = finder.stream(source, track=True, conf=0.6, **dict(settings))
        stream.then(reader, name="kind", per="track")
        corners = [(340, 0), (640, 0), (640, 360), (340, 360)]
        return story(stream.count({n: [Line((320, 0), (320, 360)), Zone(corners)] for n in names}))


@pytest.fixture
def second(tmp_path):
    return networks.save_classifier(tmp_path / "second.onnx")


def test_two_cameras_give_the_same_events_in_another_process(tmp_path, second):
    walk = list(walkers.frames())
    walk = [walk[0]] * 4 + walk + [walk[-1]] * 3  # so that `motion` has frames to pass over
    turned = [cv2.rotate(p, cv2.ROTATE_90_COUNTERCLOCKWISE) for p in walk for _ in range(2)]
    cameras = {
        "gate": Source(clips.write_clip(tmp_path / "a.mp4", turned, rate=20), rotate=90, every=2),
        7: Source(clips.write_clip(tmp_path / "b.mp4", walk, rate=10), region=(0, 0, 640, 240)),
    }
    live = watch(cameras, second, settings={"motion": True}, record=tmp_path / "field")
    crossings = {n: [e for e in own if e["kind"] == "line"] for n, own in events(live).items()}
    assert {name: len(own) for name, own in crossings.items()} == {"gate": 3, "7": 2}
    assert live["gate"][-1]["reused"]
    assert {(f.source, f.call) for f in Recording(tmp_path / "field")} == {
        (name, call) for name in cameras for call in ("predict", "regions")
    }
    script = (
        "import json, sys; from tests.streaming.test_replay import Recording, watch; "
        "print(json.dumps(watch(Recording(sys.argv[1]), sys.argv[2], replay=sys.argv[1])))"
    )
    command = [sys.executable, "-c", script, tmp_path / "field", second]
    assert json.loads(subprocess.run(command, check=True, stdout=-1, cwd=ROOT).stdout) == live


def test_a_live_source_that_drops_frames_and_goes_down(tmp_path, second, monkeypatch):
    monkeypatch.setattr(sources, "SILENCE_SECONDS", 0.3)
    is_down = threading.Event()

    def camera():
        for picture in walkers.frames():
            yield from [picture] * 5
            is_down.wait(0.05)
        assert is_down.wait(60)
        yield picture

    def run(source, **mode):
        with Model("shapes", **mode) as model:
            zone = Zone([(0, 0), (640, 0), (640, 360), (0, 360)])
            stream = model.stream(source, track=True, live="record" in mode).count(zone)
            return story(stream.map(lambda r: is_down.set() if r.reused else None))

    live = run({"door": camera()}, record=tmp_path / "field")
    indices = {entry["index"] for entry in live["door"]}
    assert len(indices) < max(indices)
    assert {event["direction"] for event in events(live)["door"]} == {"in", "out"}
    assert run(Recording(tmp_path / "field"), replay=tmp_path / "field") == live


def test_a_weak_box_that_held_a_track_holds_it_again_from_the_command_line(tmp_path, second):
    walk, field = list(walkers.frames()), tmp_path / "field"
    walk[4:7] = [cv2.addWeighted(p, 0.4, np.full_like(p, 220), 0.6, 0) for p in walk[4:7]]
    clip = clips.write_clip(tmp_path / "a.mp4", walk, rate=10)
    counting = "--line", "middle@b=320,0,320,360", "--then", f"kind={second}", "--json"
    with Model("shapes") as model:
        scores = [result.scores for result in model.stream(clip, conf=0.1)]
    conf = round(float(min(s[:3].min() for s in scores[4:7])) + 0.01, 3)
    for _ in range(2):  # the program is started twice
        record = "--record", field, "--conf", conf
        live = cli("predict", "shapes", f"a={clip}", f"b={clip}", *counting, *record)
    again = cli("predict", "shapes", "--replay", field, *counting, "--save", tmp_path / "out")
    ours, theirs = (
        [entry for entry in json.loads(run.stdout) if entry["source"] == "b"][-len(walk) :]
        for run in (again, live)
    )

    def seen(entries):
        return [
            (e["index"], e["timestamp"], [d["score"] for d in e["detections"]], len(e["events"]))
            for e in entries
        ]

    assert min(d["score"] for entry in theirs for d in entry["detections"]) < conf
    assert seen(ours) == seen(theirs)
    assert "middle: 4 in, 2 out" in again.stderr or "middle: 2 in, 4 out" in again.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.mp4", "b.mp4"]


@pytest.mark.parametrize("sampling", ["420", "422", "444"])
def test_a_videos_planes_come_back_whole_and_small(tmp_path, sampling):
    pictures = [picture[:358, :634] for picture in walkers.frames()][:2]
    clip = clips.write_clip(tmp_path / "a.mp4", pictures, matrix="bt709", sampling=sampling)
    with Model("shapes", record=tmp_path / "r") as model:
        live = list(model.stream(Source(clip, rotate=270)))
    with Model("shapes") as model:  # with no replay=, it runs on the very same planes
        again = list(model.stream(Recording(tmp_path / "r")))
    assert story(again) == story(live)
    for kept, ours, theirs in zip(Recording(tmp_path / "r"), again, live, strict=True):
        assert np.array_equal(kept.image, theirs.frame)
        assert np.array_equal(ours.frame, theirs.frame)
        assert (kept.index, kept.position) == (theirs.index, theirs.position)
        assert kept.inputs[0].shape == (358, 634)
        outputs = sum(array.nbytes for array in kept.outputs[0])
        assert kept.path.stat().st_size < outputs + kept.inputs[0].nbytes / 10


def test_tiles_and_rgb_arrays_are_replayed_as_they_ran(tmp_path):
    pictures = [np.tile(picture, (1, 2, 1))[..., ::-1] for picture in walkers.frames()][:2]
    with Model("shapes", record=tmp_path / "r") as model:
        live = story(model.stream(pictures, tiles=True, color="rgb"))
    with Model("shapes", replay=tmp_path / "r") as model:
        for settings in {}, {"tiles": True, "color": "rgb"}:
            assert story(model.stream(Recording(tmp_path / "r"), **settings)) == live
        first = next(model.stream(Recording(tmp_path / "r")))
        assert np.array_equal(first.frame, pictures[0][..., ::-1])


def test_stored_frames_wait_for_a_slow_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "BACKLOG_BYTES", 1)
    path, chip = numbered.write(tmp_path, "hailo")
    with chip.installed(), numbered.open_model(path, record=tmp_path / "r") as model:
        list(model.stream([numbered.frame(number) for number in range(40)]))
    assert [kept.index for kept in Recording(tmp_path / "r")] == list(range(40))


def test_format_1_streams_but_cannot_be_tracked():
    with numbered.open_model(STORED / "m.hef", replay=STORED) as model:
        assert list(map(numbered.number_of, model.stream(Recording(STORED)))) == [1234]
        with pytest.raises(InputError, match="which source each frame is of"):
            model.stream(Recording(STORED), track=True)
        with pytest.raises(InputError, match="Give it to stream alone"):
            model.stream({"door": Recording(STORED)})


def test_a_frame_that_unpacks_to_too_much_or_to_other_planes_is_refused(tmp_path):
    with Model("shapes", record=tmp_path / "r") as model:
        list(model.stream(clips.write_clip(tmp_path / "a.mp4", [next(walkers.frames())])))
    [path] = (tmp_path / "r").iterdir()
    whole = path.read_bytes()
    end = 16 + struct.unpack_from("<I", whole, 12)[0]

    def rewrite(change=lambda _: None, packed=whole[end:-4]):
        change(header := json.loads(whole[16:end]))
        text = json.dumps(header).encode()
        body = whole[:12] + struct.pack("<I", len(text)) + text + packed
        path.write_bytes(body + struct.pack("<I", zlib.crc32(body)))

    rewrite(lambda header: header["answers"][0]["outputs"][0].update(shape=[1 << 20, 1 << 11]))
    with pytest.raises(ModelError, match="would unpack to more than 1 GiB"):
        Recording(path)
    rewrite(lambda header: header["inputs"][1].update(shape=[1, 320]))
    with pytest.raises(ModelError, match="planes do not fit"):
        Recording(path)
    rewrite(packed=zlib.compress(bytes(100 << 20), 1))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="more than its arrays"):
            Recording(path)[0]
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["|b1", "|i1", "<u2", "<i8", "<f4"])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (0, 3), (5, 1), (2, 0, 3), (1, 4, 5, 3)])
def test_any_array_comes_back_as_it_was_packed(tmp_path, dtype, shape):
    header = read_header(min(STORED.glob("*.frame")))
    array = np.array(np.random.default_rng(0).integers(-(2**40), 2**40, shape)).astype(dtype)
    answer = Answer(layouts([array]))
    header = msgspec.structs.replace(header, call="run", inputs=answer.outputs, answers=(answer,))
    (tmp_path / "a.frame").write_bytes(pack_frame(header, [array, array]))
    _, [given], [[answered]] = read_frame(tmp_path / "a.frame")
    np.testing.assert_array_equal(given, array, strict=True)
    np.testing.assert_array_equal(answered, array, strict=True)
