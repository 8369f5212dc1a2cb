"""What the commands write, what they will not replace, and what is left when they are stopped."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun.cli import main
from edgerun.cli.predict.copies import copy_paths, plan_copies
from edgerun.cli.predict.sources import Pictures, Video
from tests.cli.test_cli import edgerun, network_camera, small_scene, write_video
from tests.streaming.test_writer import read, room_for

RELEASE = Path(__file__).parents[1] / "release/files"
MINE = b"the only copy"
DATE = r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d"


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    cv2.imwrite("a.png", small_scene(0))
    write_video("clip.avi", [0, 1])


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ("predict shapes a.png --save out", "out/a.png"),
        ("predict shapes a.png --save b.jpg", "b.jpg"),
        ("predict shapes clip.avi --save out", "out/clip.mp4"),
        ("predict shapes clip.avi --save b.mp4", "b.mp4"),
        ("predict shapes a.png --jsonl first.h264", "first.h264"),
        ("demo --save b.png", "b.png"),
        ("demo --video b.mp4", "b.mp4"),
        ("compare {0}/packed {0}/detect.onnx a.png --save out", "out/worst-1-a.png"),
        ("pack {}/detect.onnx --calib a.png -o out", "out/manifest.json"),
        ("split {}/detect.onnx --target hailo8 --calib a.png -o out", "out/calibration.npy"),
        ("bench {}/detect.onnx a.png --frames 1 --warmup 0 --plot b.svg", "b.svg"),
        ("fix {}/detect.onnx --target metis -o b.onnx", "b.onnx"),
        ("prompts {0}/text.onnx cat --tokenizer {0}/tokenizer.json -o b.json", "b.json"),
    ],
)
def test_a_command_replaces_a_file_only_with_overwrite(line, target):
    def assert_refused():
        before = everything()
        assert "--overwrite" in edgerun(*arguments, status=1).stderr
        assert everything() == before

    arguments = [word.format(RELEASE) for word in line.split()]
    Path(target).write_bytes(MINE)
    assert_refused()
    CliRunner().invoke(main, [*arguments, "--overwrite"], catch_exceptions=False)
    assert Path(target).read_bytes() != MINE
    assert_refused()  # its own output too


@pytest.mark.parametrize("flags", ["--save out", "--jsonl out/a.png"])
def test_predict_refuses_before_it_loads_the_model(flags, monkeypatch):
    monkeypatch.delattr("edgerun.cli.predict.command.open_model")
    Path("out/a.png").write_bytes(MINE)
    edgerun("predict", "shapes", "a.png", *flags.split(), status=1)


def test_a_recordings_pictures_are_all_checked_before_one_is_written():
    edgerun("predict", "shapes", "clip.avi", "--record", "field")
    edgerun("predict", "shapes", "a.png", "--record", "field")  # it manages its own frames
    last = Path("out", f"{max(Path('field').glob('[!.]*')).name}.png")
    last.write_bytes(MINE)
    assert "--overwrite" in edgerun("recording", "field", "--save", "out", status=1).stderr
    assert list(Path("out").iterdir()) == [last]
    edgerun("recording", "field", "--save", "out", "--overwrite")
    assert len([cv2.imread(str(path)).shape for path in Path("out").iterdir()]) == 3


def test_the_demo_replaces_its_default_picture_but_not_through_a_link():
    (picture := Path("edgerun-demo.png")).write_bytes(MINE)
    edgerun("demo")
    assert cv2.imread(str(picture)).shape == (720, 1280, 3)
    picture.unlink()
    picture.symlink_to("a.png")
    edgerun("demo", status=1)


def test_what_holds_no_data_needs_no_overwrite():
    Path("lines").touch()
    for target in "lines", os.devnull:
        edgerun("predict", "shapes", "a.png", "--jsonl", target)
    assert json.loads(Path("lines").read_text())["detections"]


@pytest.mark.parametrize("save", ["out", "out/door.mp4", "out/door.mp4 --overwrite"])
def test_a_cameras_second_run_loses_nothing_of_the_first(save):
    Path("out/door.mp4").write_bytes(MINE)
    with network_camera(0) as address:
        line = f"predict shapes door={address} --frames 2 --jsonl log --save {save}".split()
        edgerun(*line)
        before = everything()
        said = edgerun(*line).stderr
    assert Path("log").read_bytes().startswith(before.pop(Path("log")))
    assert [json.loads(line)["source"] for line in Path("log").read_text().splitlines()] == [
        "door"
    ] * 4
    assert before.items() <= everything().items()
    (video,) = everything().keys() - before.keys() - {Path("log")}
    assert re.fullmatch(rf"out/door-{DATE}(-2)?\.mp4", str(video))
    assert str(video) in said
    assert len(read(video)[0]) == 2


def test_a_clock_that_starts_at_the_same_second_costs_no_footage(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda _: "1970-01-01_00-00-20")
    Path("out/door-1970-01-01_00-00-20.mp4").write_bytes(MINE)
    paths = plan_copies({"door": Video(0, "door")}, "out", [], overwrite=True)
    assert paths == {"door": Path("out/door-1970-01-01_00-00-20-2.mp4")}


def test_a_camera_that_is_off_leaves_the_log_as_it_is():
    Path("log").write_text('{"index": 0}\n')
    before = everything()
    with socket.socket() as off:  # holds a port, and refuses calls to it
        off.bind(("127.0.0.1", 0))
        line = f"predict shapes rtsp://127.0.0.1:{off.getsockname()[1]}/ --jsonl log --save out"
        with subprocess.Popen([sys.executable, "-m", "edgerun", *line.split()], stderr=-1) as app:
            assert any(b"no frames" in said for said in app.stderr)
            app.terminate()
            app.communicate()
    assert everything() == before


@pytest.mark.parametrize("rest", ['{"source": "do', "\0\0\0"])
def test_half_a_line_from_a_power_cut_spoils_no_other(rest):
    Path("log").write_text('{"index": 7}\n' + rest)
    with network_camera(0) as address:
        edgerun("predict", "shapes", f"door={address}", "--frames", 1, "--jsonl", "log")
    first, half, new = Path("log").read_text().splitlines()
    assert (first, half, json.loads(new)["source"]) == ('{"index": 7}', rest, "door")


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("target", ["a.png", "clip.avi", "settings.json"])
def test_a_camera_appends_to_nothing_but_json_lines(target, flags):
    Path("settings.json").write_text(json.dumps({"conf": 0.5}, indent=2))
    before = everything()
    with network_camera(0) as address:
        line = "predict", "shapes", address, "--frames", 1, "--jsonl", target, *flags
        assert "holds no JSON lines" in edgerun(*line, status=1).stderr
    assert everything() == before


def test_another_days_picture_stops_the_run_before_anything_is_written():
    shutil.copy("a.png", "b.png")
    shutil.copy("a.png", "out/b.png")
    edgerun("predict", "shapes", "a.png", "b.png", "--save", "out", "--jsonl", "lines", status=1)
    assert [path.name for path in Path("out").iterdir()] == ["b.png"]
    assert not Path("lines").exists()


def test_a_damaged_picture_fails_alone():
    whole = cv2.imencode(".jpg", small_scene(0))[1].tobytes()
    random = np.random.default_rng(0)
    for number in range(8):
        data = bytearray(whole[: random.integers(len(whole))] if number % 2 else whole)
        data[random.integers(200)] ^= 0xFF
        Path(f"out/{number}.jpg").write_bytes(data)
    done = edgerun("predict", "shapes", "out", "a.png", "--json", "--save", "drawn", status=1)
    records = json.loads(done.stdout)
    assert len(records) == 9
    assert all("error" in record for record in records[1:8:2])
    assert records[-1]["detections"]
    good = [Path(record["image"]).name for record in records if "error" not in record]
    assert sorted(path.name for path in Path("drawn").iterdir()) == good


def test_overwrite_spares_the_inputs():
    before = Path("a.png").read_bytes()
    for flag in "--save", "--jsonl":
        edgerun("predict", "shapes", "a.png", flag, "./a.png", "--overwrite", status=1)
    assert Path("a.png").read_bytes() == before


def test_a_folder_is_one_whatever_its_name():
    Path("b.mp4").mkdir()
    edgerun("predict", "shapes", "clip.avi", "--save", "b.mp4")
    assert len(read("b.mp4/clip.mp4")[0]) == 2


def test_copies_with_one_name_are_numbered():
    paths = [Path(name) for name in ("x/f.jpg", "f-3.jpg", "y/f.jpg", "z/f.jpg", "x/f.heic")]
    copies = copy_paths({"images": Pictures(paths)}, Path("out"), [Path("out/f-2.jpg")])
    names = ["f.jpg", "f-3.jpg", "f-4.jpg", "f-5.jpg", "f.heic.png"]
    assert [copies[path].name for path in paths] == names


def test_pictures_become_a_video():
    edgerun("predict", "shapes", "a.png", "a.png", "--save", "b.mp4")
    assert read("b.mp4")[0] == [0, 0.04]


@pytest.mark.parametrize("name", ["variable-rate.mkv", "variable-rate.avi"])
def test_a_saved_copy_lasts_as_long(data, name):
    edgerun("predict", "shapes", data / "media" / name, "--save", "b.mp4")
    with av.open(str(data / "media" / name)) as source:
        times, length = [frame.time for frame in source.decode(video=0)], source.duration / 1e6
    found, _, found_length = read("b.mp4")
    assert found == pytest.approx(times, abs=1e-3)
    assert found_length == pytest.approx(length, abs=2e-3)


def test_a_full_disk_is_status_1_and_leaves_no_half_picture():
    edgerun("predict", "shapes", "a.png", "--save", "out")
    before = Path("out/a.png").read_bytes()
    with room_for(3000):
        done = edgerun(
            "predict", "shapes", "a.png", "clip.avi", "--save", "out", "--overwrite", status=1
        )
    assert "Cannot write out/a.png" in done.stderr
    assert "out/clip.mp4: File too large" in done.stderr
    assert Path("out/a.png").read_bytes() == before
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "clip.mp4"]


@pytest.mark.parametrize(("ending", "status"), [("kill", -signal.SIGKILL), ("closed pipe", 1)])
def test_a_video_opens_however_the_run_ends(ending, status):
    with network_camera(0) as address:
        command = [sys.executable, "-m", "edgerun", "predict", "shapes", address, "--jsonl", "-"]
        with subprocess.Popen([*command, "--save", "b.mp4"], stdout=-1, stderr=-1) as app:
            times = []
            while len(times) < 5 or times[-1] < times[0] + 1.5:
                record = json.loads(app.stdout.readline())
                times.append(record["position"])
            app.kill() if ending == "kill" else app.stdout.close()
            log = app.stderr.read()
    assert (app.returncode, b"Traceback" in log) == (status, False)
    (video,) = Path().glob("b-*.mp4")
    assert len(read(video)[0]) >= sum(seconds < times[-1] - 1 for seconds in times) > 0


@pytest.mark.parametrize(
    "flags",
    ["--jsonl new/../mine.txt", "--jsonl new/../a.mp4", "--save new/../a.mp4 --overwrite"],
)
def test_a_path_through_a_folder_yet_to_be_made_costs_no_file(flags):
    Path("mine.txt").write_bytes(MINE)
    video = Path(shutil.copy("clip.avi", "a.mp4")).read_bytes()
    done = CliRunner().invoke(main, f"predict shapes a.mp4 {flags}")
    assert (done.exit_code, "would overwrite" in done.output) == (1, True)
    assert (Path("mine.txt").read_bytes(), Path("a.mp4").read_bytes()) == (MINE, video)


@pytest.mark.parametrize(
    "line",
    ["", "inspect shapes", "serve shapes --port"]
    + [f"predict shapes a.png --{flag}" for flag in ("save", "jsonl", "record", "frames")],
)
def test_a_misplaced_address_shows_no_password(line):
    done = CliRunner().invoke(main, f"{line} rtsp://admin:hunter2@127.0.0.1:9/main")
    assert done.exit_code
    assert "hunter2" not in f"{done.output} {list(Path().rglob('*'))}"


def test_copies_differ_by_more_than_their_case():
    sources = {"images": Pictures([Path("one/A.jpg"), Path("two/a.jpg")])}
    copies = copy_paths(sources, Path("out"), [])
    assert [path.name for path in copies.values()] == ["A.jpg", "a-2.jpg"]
