"""Video files as people have them, and the control of a stream."""

import gc
import json
import os
import pickle
import random
import sys
import weakref
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from edgerun import InputError, Model
from edgerun.preprocess import cameras as yuv
from edgerun.streaming import cameras, video
from edgerun.streaming.decoding import Timed
from edgerun.tools.scenes import draw_doorway, draw_scene
from tests.cli.test_cli import edgerun
from tests.streaming.test_streaming import balanced
from tests.support import numbered
from tests.support.clips import set_display_matrix, write_clip

COLOURS = np.array([(30, 40, 220), (40, 200, 30), (210, 60, 20), (250, 250, 250), (6, 6, 6)], "u1")
BARS = COLOURS[None].repeat(48, 0).repeat(18, 1)  # 90 wide, so that rows are padded
STANDARDS = [(matrix, full) for matrix in ("bt601", "bt709") for full in (False, True)]
TURNS = {
    (0, 1, -1, 0): lambda picture: np.rot90(picture, -1),
    (-1, 0, 0, -1): lambda picture: np.rot90(picture, 2),
    (0, -1, 1, 0): np.rot90,
    (-1, 0, 0, 1): np.fliplr,
    (1, 0, 0, -1): np.flipud,
}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    with numbered.running(tmp_path / "model") as (model, _):
        yield model


def moving(count):
    """A white bar whose place tells the frame's number."""
    pictures = np.full((count, 48, 4 * count, 3), 40, np.uint8)
    for number, picture in enumerate(pictures):
        picture[:, 4 * number : 4 * number + 4] = 240
    return pictures


def restarted_encoder(folder):
    """MPEG-TS twice, the second time in another track."""
    pictures = moving(10).repeat(15, 0)
    return [
        write_clip(folder / "part.ts", pictures, muxing={"mpegts_start_pid": pid}).read_bytes()
        for pid in ("256", "300")
    ]


def number_in(frame):
    return int(frame.mean((0, 2)).argmax()) // 4


@pytest.mark.parametrize(
    ("name", "count", "last"),
    [
        ("trimmed.mp4", 30, 29 / 30),
        ("variable-rate.avi", 25, 56 / 30),
        ("variable-rate.mkv", 25, 56 / 30),
        ("longer-audio.mp4", 60, 59 / 30),
    ],
)
def test_a_whole_file_is_whole(model, data, name, count, last, caplog):
    positions = [result.position for result in model.stream(data / "media" / name)]
    assert (len(positions), positions[0], caplog.text) == (count, 0, "")
    assert positions[-1] == pytest.approx(last, abs=1e-3)


def test_a_long_file_has_its_own_positions(model, data):
    positions = [result.position for result in model.stream(data / "media/people.mp4")]
    assert positions == pytest.approx(np.arange(1394) / 10)


def test_a_real_cut_off_file_and_a_real_rotated_one(model, data):
    errors = []
    assert len(list(model.stream(data / "media/cut-off.mp4", on_error=errors.append))) == 29
    assert ["cut off" in str(error) for error in errors] == [True]
    first = next(model.stream(data / "media/rotated.mp4"))
    expected = cv2.imread(str(data / "media/rotated-first-frame.png"))
    assert first.image_size == expected.shape[:2]
    assert cv2.absdiff(first.frame, expected).mean() < 1


@pytest.mark.parametrize(("matrix", "full_range"), [*STANDARDS, ("bt2020", False)])
@pytest.mark.parametrize(("bits", "sampling"), [(8, "420"), (10, "420"), (8, "444"), (10, "422")])
def test_colours_come_back(model, tmp_path, matrix, full_range, bits, sampling):
    form = {"matrix": matrix, "full_range": full_range, "bits": bits, "sampling": sampling}
    clip = write_clip(tmp_path / "a.mp4", [BARS], options={"qp": "0"}, **form)
    (result,) = model.stream(clip)
    assert np.abs(result.frame.astype(int) - BARS).max() <= 2  # the rounding of Y, U and V
    assert numbered.number_of(result) == numbered.number_of(model.predict(result.frame))


@pytest.mark.parametrize(("color_range", "grey"), [(1, 16), (2, 30)])
def test_a_format_that_ffmpeg_converts_keeps_its_range(model, tmp_path, color_range, grey):
    frame = av.VideoFrame(32, 32, "yuv411p")
    for plane, level in zip(frame.planes, (30, 128, 128), strict=True):
        plane.update(bytes([level]) * plane.buffer_size)
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = 32, 32, "yuv411p"
        codec.color_range = frame.color_range = color_range
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert np.abs(next(model.stream(tmp_path / "a.mkv")).frame.astype(int) - grey).max() <= 1


def test_odd_sizes_and_other_pixel_formats(model, tmp_path):
    odd = write_clip(tmp_path / "a.mkv", [BARS[:47, :17]], codec="ffv1", options={})
    assert np.abs(next(model.stream(odd)).frame.astype(int) - BARS[:47, :17]).max() <= 2
    with av.open(str(tmp_path / "rgb.mov"), "w") as container:
        stream = container.add_stream("png", 25)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *BARS.shape[:2], "rgb24"
        container.mux(stream.encode(av.VideoFrame.from_ndarray(BARS, format="bgr24")))
        container.mux(stream.encode())
    turned = set_display_matrix(tmp_path / "rgb.mov", 0, -1, 1, 0)
    np.testing.assert_array_equal(next(model.stream(turned)).frame, np.rot90(BARS))


@pytest.mark.parametrize("matrix", TURNS)
def test_turned_and_mirrored_video_is_upright_and_so_is_its_region(shapes, tmp_path, matrix):
    stored = draw_scene(1, 360, 640).image
    clip = set_display_matrix(write_clip(tmp_path / "a.mp4", [stored]), *matrix)
    for region in None, (21, 33, 340, 351):
        (result,) = shapes.stream(clip, region=region, conf=0.5)
        assert cv2.absdiff(result.frame, TURNS[matrix](stored).copy()).mean() < 2
        expected = shapes.predict(result.frame, region=region, conf=0.5)
        assert len(result) == len(expected) > 0
        assert np.abs(result.boxes[:, None] - expected.boxes).max(2).min(1).max() < 1


@pytest.mark.parametrize(("matrix", "full_range"), STANDARDS)
def test_planes_find_what_bgr_finds(data, tmp_path, matrix, full_range):
    names = "street.jpg", "bus.jpg", "zidane.jpg"
    photos = [cv2.resize(cv2.imread(str(data / "photos" / name)), (1280, 720)) for name in names]
    clip = write_clip(tmp_path / "a.mp4", photos, matrix=matrix, full_range=full_range)
    same = []
    with Model(data / "models/yolov5n.onnx") as model:
        for ours in model.stream(clip):
            theirs = model.predict(ours.frame)
            for one, other in (ours, theirs), (theirs, ours):
                for row in one[one.scores > 0.3]:
                    distances = np.abs(other.boxes[other.class_ids == row.class_id] - row.box)
                    same.append(distances.max(1).min(initial=99) <= 2)
    assert len(same) > 20
    assert np.mean(same) >= 0.98


def test_a_frame_is_converted_once_and_only_if_asked_for(model, tmp_path, monkeypatch):
    calls, to_bgr = [], yuv.to_bgr
    monkeypatch.setattr(yuv, "to_bgr", lambda planes: calls.append(1) or to_bgr(planes))
    results = list(model.stream(write_clip(tmp_path / "a.mp4", moving(20)), every=3))
    assert (calls, model.stats.frames, balanced(model.stats)) == ([], 7, True)
    assert [r.index for r in results] == [0, 3, 6, 9, 12, 15, 18]
    assert [r.to_dict()["position"] for r in results] == [r.index / 25 for r in results]
    assert results[1][:1].frame is results[1].frame
    assert calls == [1]
    assert [number_in(pickle.loads(pickle.dumps(r)).frame) for r in results[1:3]] == [3, 6]


def test_a_dropped_result_frees_its_picture_at_once(model, tmp_path):
    results = list(model.stream(write_clip(tmp_path / "a.mp4", moving(20))))
    gc.disable()
    try:
        picture = weakref.ref(results.pop(5).frame)
        assert picture() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264", "a.flv", "a.mpg", "12:30 %d.mov"]
)
def test_frames_and_positions_keep_their_order_in_any_container(model, tmp_path, name, monkeypatch):
    write_clip(tmp_path / name, moving(20), rate=10)
    monkeypatch.chdir(tmp_path)
    results = list(model.stream(name))
    assert [number_in(result.frame) for result in results] == list(range(20))
    assert [result.position for result in results] == pytest.approx(np.arange(20) / 10)


@pytest.mark.parametrize("name", ["a.ts", "a.h264"])
def test_a_recording_that_begins_between_key_frames_plays_from_the_next(model, tmp_path, name):
    clip = write_clip(tmp_path / name, moving(30), options={"g": "10", "sc_threshold": "0"})
    with av.open(str(clip)) as container:
        start = [packet.pos for packet in container.demux()][4]
    clip.write_bytes(clip.read_bytes()[start:])
    assert [number_in(result.frame) for result in model.stream(clip)] == list(range(10, 30))


def test_positions_go_on_through_joined_recordings(model, tmp_path):
    part = write_clip(tmp_path / "a.ts", moving(16))
    part.write_bytes(part.read_bytes() * 2)
    assert [r.position for r in model.stream(part)] == pytest.approx(np.arange(32) / 25)


@pytest.mark.parametrize(
    ("name", "muxing"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_every_frame+empty_moov"}),
        ("a.mp4", {}),
        ("a.mkv", {}),
        ("a.avi", {}),
    ],
)
def test_a_cut_is_told_from_bytes_added_at_the_end(tmp_path, name, muxing):
    noise = np.random.default_rng(0).integers(0, 256, (20, 48, 64, 3), np.uint8)
    clip = write_clip(tmp_path / name, noise, muxing=muxing)
    content = clip.read_bytes()
    clip.write_bytes(content + b"a phone's own trailer")
    assert [type(outcome) for outcome in video.play(clip)] == [Timed] * 20
    clip.write_bytes(content[: len(content) * 2 // 3])
    *frames, error = video.play(clip)
    assert {type(frame) for frame in frames} <= {Timed}
    assert "is cut off" in str(error)


def test_a_damaged_frame_fails_in_its_own_place(model, tmp_path):
    clip = write_clip(
        tmp_path / "a.mp4", moving(30), options={"x264-params": "b-adapt=0:bframes=1"}
    )
    with av.open(str(clip)) as container:
        packets = sorted((p.pts, p.pos) for p in container.demux() if p.size)
    with clip.open("r+b") as file:
        file.seek(packets[11][1])  # a B-frame, on which no other depends
        file.write(b"\xff" * 8)
    errors = []
    results = list(model.stream(clip, on_error=errors.append))
    assert [error.index for error in errors] == [11]
    assert [number_in(r.frame) for r in results] == [r.index for r in results]
    assert len(results) == 29


def test_a_lost_sector_shifts_no_later_frame(tmp_path):
    options, muxing = {"g": "15", "threads": "1"}, {"movflags": "faststart"}
    clip = write_clip(tmp_path / "a.mp4", list(draw_doorway()), options=options, muxing=muxing)
    whole, count = clip.read_bytes(), len(list(video.play(clip)))
    for tenth in range(2, 9):
        at = len(whole) * tenth // 10
        clip.write_bytes(whole[:at] + bytes(512) + whole[at + 512 :])
        frames = list(video.play(clip))
        assert (len(frames), frames[-1].position) == (count, pytest.approx((count - 1) / 25))


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_a_time_lapse_is_whole(tmp_path, caplog, name):
    clip = write_clip(tmp_path / name, moving(3), rate=Fraction(1, 5), options={"bf": "0"})
    assert (len(list(video.play(clip))), caplog.text) == (3, "")


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_a_matroska_file_whose_end_is_zeros_is_cut_off(tmp_path, caplog, share):
    clip = write_clip(tmp_path / "a.mkv", moving(100), rate=10)
    assert (len(list(video.play(clip))), caplog.text) == (100, "")
    whole = clip.read_bytes()
    clip.write_bytes(whole[: int(len(whole) * share)].ljust(len(whole), b"\0"))
    *frames, error = video.play(clip)
    assert 0 < len(frames) < 100 * share + 20
    assert "is cut off" in str(error)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_cut_between_two_frames_is_told_by_the_stated_length(tmp_path, name):
    muxing = {"movflags": "faststart"} if name == "a.mp4" else {}
    late = write_clip(tmp_path / name, moving(50), muxing={"output_ts_offset": "3", **muxing})
    assert [type(outcome) for outcome in video.play(late)] == [Timed] * 50
    clip = write_clip(tmp_path / name, moving(50), muxing=muxing)
    with av.open(str(clip)) as container:
        last = list(container.demux())[29]
    clip.write_bytes(clip.read_bytes()[: last.pos + last.size])
    assert "is cut off" in str(list(video.play(clip))[-1])


def test_a_cut_off_jpeg_is_not_completed_from_another_frame(tmp_path):
    jpegs = [cv2.imencode(".jpg", draw_scene(n, 360, 640).image)[1].tobytes() for n in range(9)]
    jpegs[6] = jpegs[6][: len(jpegs[6]) // 2]
    (tmp_path / "a.mjpeg").write_bytes(b"".join(jpegs))
    kinds = [type(outcome) for outcome in video.play(tmp_path / "a.mjpeg")]
    assert kinds == [Timed] * 6 + [video.DamagedFrame] + [Timed] * 2


def test_video_that_goes_on_in_a_new_track_is_an_error(tmp_path):
    clip = tmp_path / "a.ts"
    clip.write_bytes(b"".join(restarted_encoder(tmp_path)))
    *frames, error = video.play(clip)
    assert [type(frame) for frame in frames] == [Timed] * 150
    assert "past frame 149: its video goes on in another track" in str(error)


def test_a_real_new_track_costs_no_other_source(model, data):
    sources, errors = {name: data / "media" / name for name in ("new-track.ts", "rotated.mp4")}, []
    names = [result.source for result in model.stream(sources, on_error=errors.append)]
    assert (names.count("new-track.ts"), names.count("rotated.mp4")) == (105, 10)
    assert [(error.source, error.index) for error in errors] == [("new-track.ts", 105)]


def test_any_error_in_reading_a_file_is_that_files_alone(model, tmp_path, monkeypatch):
    def failing(*_):
        yield None
        raise IndexError

    monkeypatch.setattr(video, "_frames", failing)
    sources, errors = {"a": write_clip(tmp_path / "a.mp4", moving(4)), "b": [BARS] * 9}, []
    assert len(list(model.stream(sources, on_error=errors.append))) == 9
    assert "past frame 0: IndexError" in str(errors[-1])


HLS = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n"
DASH = '<MPD profiles="urn:mpeg:dash:profile:isoff-live:2011" type="static"></MPD>'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("live.m3u8", HLS),
        ("gap.m3u8", HLS + "#EXTINF:1,\nmissing.ts\n#EXT-X-ENDLIST\n"),
        ("plain.m3u", "a.ts\n"),
        ("renamed.txt", HLS),
        ("a.mpd", DASH),
        ("list.txt", "ffconcat version 1.0\nfile a.ts\n"),
        ("disguised.mp4", "ffconcat version 1.0\nfile a.ts\n"),
    ],
)
def test_a_local_playlist_is_refused(model, tmp_path, name, text):
    write_clip(tmp_path / "a.ts", moving(4))
    (tmp_path / name).write_text(text)
    assert video.estimate_length(tmp_path / name) is None
    with pytest.raises(InputError, match="give the videos themselves"):
        next(model.stream(tmp_path / name))


def test_a_file_that_ffmpeg_calls_invalid_is_not_said_to_be_a_playlist(tmp_path):
    (tmp_path / "a.yuv").write_bytes(bytes(3000))  # EINVAL, as for a playlist
    (error,) = video.play(tmp_path / "a.yuv")
    assert "it holds no video" in str(error)


def test_a_title_that_is_not_utf8(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", moving(4))
    clip.write_bytes(clip.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert [type(outcome) for outcome in video.play(clip)] == [Timed] * 4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_seeded_corruptions_cost_no_other_source(model, tmp_path, name):
    whole = write_clip(tmp_path / name, moving(12))
    content, chance, sources = whole.read_bytes(), random.Random(name), {"whole": whole}
    for number in range(40):
        damaged = bytearray(content)
        for _ in range(chance.choice([1, 4, 30])):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        sources[number] = whole.with_stem(str(number))
        sources[number].write_bytes(
            damaged[: chance.choice([None, chance.randrange(len(damaged))])]
        )
    errors = []
    results = list(model.stream(sources, on_error=errors.append))
    assert [number_in(r.frame) for r in results if r.source == "whole"] == list(range(12))
    assert {outcome.source for outcome in results + errors} == set(sources)
    assert all(isinstance(error, InputError) for error in errors)
    assert all(result.frame.shape[:2] == result.image_size for result in results)
    assert balanced(model.stats)


def test_a_name_that_is_not_utf8_or_holds_an_escape(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", moving(4))
    clip = clip.rename(tmp_path / os.fsdecode(b"caf\xe9\x1b[2J.mp4"))
    (text := clip.with_suffix(".txt")).write_text("no video\n" * 500)
    done = edgerun("predict", "shapes", clip, text, "--jsonl", tmp_path / "out.jsonl", status=1)
    assert "4 predicted, 0 dropped, 1 failed" in done.stderr
    assert "caf\\udce9\\x1b[2J.txt: it holds no video" in done.stderr
    records = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert {record["source"] for record in records} == {str(clip), str(text)}


def test_the_commands_flags(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [draw_scene(0, 360, 640).image] * 7)
    done = edgerun("predict", "shapes", clip, "--every", 3, "--region", "0,0, 320,360", "--json")
    records = json.loads(done.stdout)
    assert [(r["index"], r["position"]) for r in records] == [(0, 0), (3, 0.12), (6, 0.24)]
    assert 0 < max(row["box"][2] for row in records[0]["detections"]) <= 320
    assert "3 frames, 3 predicted, 0 dropped" in done.stderr
    for flag, text, status, cause in [
        ("--region", "1,2,3", 2, "X1,Y1,X2,Y2"),
        ("--camera-size", "720p", 2, "WIDTHxHEIGHT"),
        ("--camera-size", "1280X720", 1, "Only a camera"),
    ]:
        assert cause in edgerun("predict", "shapes", clip, flag, text, status=status).stderr


def test_a_video_is_recorded_and_replayed(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [draw_scene(n, 360, 640).image for n in range(2)])
    answers = []
    for mode in "record", "replay":
        with Model("shapes", **{mode: tmp_path / "kept"}) as model:
            answers.append([r.boxes.tolist() for r in model.stream(clip, region=(9, 9, 600, 350))])
    assert answers[0] == answers[1]
    assert all(answers[0])


def test_each_source_may_have_its_own_region(shapes, scene):
    region = (181, 101, 821, 720)
    results = shapes.stream({"a": [scene.image], "b": [scene.image]}, region={"a": region})
    boxes = {result.source: result.boxes for result in results}
    np.testing.assert_array_equal(boxes["a"], shapes.predict(scene.image, region=region).boxes)
    np.testing.assert_array_equal(boxes["b"], shapes.predict(scene.image).boxes)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"every": 0}, "whole number"),
        ({"every": 1.5}, "whole number"),
        ({"region": (1, 2)}, "x1, y1, x2, y2"),
        ({"region": {"door": (0, 0, 9, 9)}}, "names 'door'"),
        ({"camera_size": "720p"}, "a width and a height"),
        ({"camera_rate": 0}, "above 0"),
        ({"camera_rate": 15}, "Only a camera"),
        ({"rtsp_transport": "quic"}, "tcp"),
        ({"verify_tls": "no"}, "True or False"),
    ],
)
def test_bad_settings_are_refused_at_once(shapes, settings, cause):
    with pytest.raises(InputError, match=cause):
        shapes.stream([], **settings)


class UsbCamera:
    """In place of `cv2.VideoCapture`: 640x480, and 1280x720 only as JPEG."""

    def __init__(self, _, backend):
        assert backend == (cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
        self.asked = {}

    def set(self, key, value):
        self.asked[key] = value

    def get(self, key):
        is_jpeg = self.asked.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*"MJPG")
        is_wide = is_jpeg and self.asked.get(cv2.CAP_PROP_FRAME_WIDTH) == 1280
        width, height = (1280, 720) if is_wide else (640, 480)
        sizes = {cv2.CAP_PROP_FRAME_WIDTH: width, cv2.CAP_PROP_FRAME_HEIGHT: height}
        return sizes.get(key, min(self.asked.get(cv2.CAP_PROP_FPS, 30), 30))

    def read(self):
        size = self.get(cv2.CAP_PROP_FRAME_HEIGHT), self.get(cv2.CAP_PROP_FRAME_WIDTH)
        return True, np.zeros((*size, 3), np.uint8)

    def isOpened(self):
        return True

    def release(self):
        pass


def test_a_usb_camera_is_asked_for_its_size_and_rate(model, monkeypatch, caplog):
    monkeypatch.setattr(cv2, "VideoCapture", UsbCamera)
    with model.stream(0, camera_size=(1280, 720), camera_rate=15) as stream:
        assert (next(stream).image_size, caplog.text) == ((720, 1280), "")
    with model.stream(0, camera_size=(4000, 3000), camera_rate=60) as stream:
        assert next(stream).image_size == (480, 640)
    assert "It gives 640x480 at 30 frames" in caplog.text


def test_a_local_camera_with_no_frames_is_told_of_picamera2(model, monkeypatch, caplog):
    failures, read = iter([(False, None)]), UsbCamera.read
    monkeypatch.setattr(UsbCamera, "read", lambda camera: next(failures, read(camera)))
    monkeypatch.setattr(cv2, "VideoCapture", UsbCamera)
    with model.stream(0) as stream:
        next(stream)
    assert "ribbon camera needs Picamera2" in caplog.text


def test_a_cameras_position_survives_a_stall_and_a_jump_of_its_clock(monkeypatch):
    arrivals = iter([50, 50.1, 54, 54, 54.5, 55])
    monkeypatch.setattr(cameras, "monotonic", lambda: next(arrivals))
    clock = cameras._Clock()
    positions = [clock.position(stamp) for stamp in (7, 7.04, 7.08, 7.12, 900, 3)]
    assert positions == pytest.approx([0, 0.04, 0.08, 0.12, 0.62, 1.12])


def test_joined_recordings_whose_clock_starts_again_go_on_at_the_frame_rate(model, tmp_path):
    for name, start in ("a.ts", "900000000"), ("b.ts", "0"):
        write_clip(tmp_path / name, moving(10), muxing={"output_ts_offset": f"{start}us"})
    joined = tmp_path / "joined.ts"
    joined.write_bytes((tmp_path / "a.ts").read_bytes() + (tmp_path / "b.ts").read_bytes())
    assert [r.position for r in model.stream(joined)] == pytest.approx(np.arange(20) / 25)
