"""What the commands write, what they will not replace, and what is left when they are stopped."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
import PIL.Image
import pytest
from click.testing import CliRunner

from edgerun.cli import main
from edgerun.cli.predict.copies import copy_paths
from edgerun.cli.predict.sources import Pictures
from tests.cli.test_cli import edgerun, network_camera, small_scene, write_video
from tests.streaming.test_writer import read, room_for

RELEASE = Path(__file__).parents[1] / "release/files"
MINE = b"the only copy"
# A line as the first release wrote it.
LINE = (
    '{"image": "a.png", "device": "emulator", "task": "detect", "height": 1, "width": 1, '
    '"timing": {}, "source": "images", "index": 0, "timestamp": 1.5, "detections": []}\n'
)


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
        ("demo", "edgerun-demo.png"),
        ("bench {}/classify.onnx a.png --frames 1 --warmup 0 --plot b.svg", "b.svg"),
        ("fix {}/detect.onnx --target metis -o b.onnx", "b.onnx"),
        ("prompts {0}/text.onnx cat --tokenizer {0}/tokenizer.json -o b.json", "b.json"),
    ],
)
def test_a_command_runs_twice_but_replaces_nothing_else(line, target):
    arguments = [word.format(RELEASE) for word in line.split()]
    Path(target).write_bytes(MINE)
    assert "--overwrite" in edgerun(*arguments, status=1).stderr
    assert Path(target).read_bytes() == MINE
    edgerun(*arguments, "--overwrite")
    assert Path(target).read_bytes() != MINE
    edgerun(*arguments)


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


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("", 0),
        (LINE * 2, 0),
        (LINE + LINE[:30], 0),
        ('{"source": "0", "index": 3, "error": "lost"}\n', 0),
        (LINE + "my notes\n", 1),
        (LINE + "my notes", 1),
        ('{"source": "sensor", "index": 0}\n', 1),
        (json.dumps(json.loads(LINE), indent=1), 1),
    ],
)
def test_json_lines_are_known_by_their_keys(text, status):
    Path("lines").write_text(text)
    edgerun("predict", "shapes", "a.png", "--jsonl", "lines", status=status)
    assert (Path("lines").read_text() == text) == bool(status)


def test_what_the_first_release_left_is_replaced_where_it_can_be_known():
    PIL.Image.new("RGB", (1280, 720)).save("edgerun-demo.png")
    edgerun("demo")
    shutil.copy(RELEASE / "prompts.json", "b.json")
    tokenizer = RELEASE / "tokenizer.json"
    edgerun("prompts", RELEASE / "text.onnx", "cat", "--tokenizer", tokenizer, "-o", "b.json")
    Path("b.mp4").mkdir()  # what --save b.mp4 made
    edgerun("predict", "shapes", "clip.avi", "--save", "b.mp4")
    assert len(read("b.mp4/clip.mp4")[0]) == 2


def test_a_fixed_model_is_valid_and_is_the_users_once_edited():
    fix = "fix", "--target", "metis", "-o"
    edgerun(*fix, "b.onnx", RELEASE / "detect.onnx")
    edgerun(*fix, "c.onnx", "b.onnx")
    onnx.checker.check_model(model := onnx.load("c.onnx"))
    assert model.metadata_props.pop().value.startswith("edgerun mark 1 ")
    onnx.save(model, "c.onnx")  # as the first release wrote it
    edgerun(*fix, "c.onnx", "b.onnx")
    model = onnx.load("c.onnx")
    model.graph.node[0].name = "mine"
    onnx.save(model, "c.onnx")
    edgerun(*fix, "c.onnx", "b.onnx", status=1)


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
        done = edgerun("predict", "shapes", "a.png", "clip.avi", "--save", "out", status=1)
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
    assert len(read("b.mp4")[0]) >= sum(seconds < times[-1] - 1 for seconds in times) > 0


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
    assert "rtsp://***@127.0.0.1" in done.output
    assert "hunter2" not in f"{done.output} {list(Path().rglob('*'))}"


def test_copies_differ_by_more_than_their_case():
    sources = {"images": Pictures([Path("one/A.jpg"), Path("two/a.jpg")])}
    copies = copy_paths(sources, Path("out"), [])
    assert [path.name for path in copies.values()] == ["A.jpg", "a-2.jpg"]
