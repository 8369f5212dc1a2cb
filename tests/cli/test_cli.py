import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun.cli import main
from edgerun.cli.predict.sources import parse_sources
from edgerun.tools.scenes import LABELS, draw_scene
from tests.support import builds

PASSWORD = "hunter2"


def edgerun(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(3):
        cv2.imwrite(str(tmp_path / "photos" / f"{seed}.png"), draw_scene(seed).image)
    return tmp_path / "photos"


def test_demo(tmp_path):
    output = edgerun("demo", "--save", tmp_path / "demo.png").stdout
    for text in "(1,640,640,4) int8", "(1,25200,10)", "7 of the 7", "no chip's", "predict yolov5s":
        assert text in output
    assert cv2.imread(str(tmp_path / "demo.png")).shape == (720, 1280, 3)


def test_predict_goes_on_past_a_bad_file(photos):
    (photos / "1.png").write_text("broken")
    records = json.loads(edgerun("predict", "shapes", photos, "--json", status=1).stdout)
    assert "Cannot decode" in records[1]["error"]
    for seed in 0, 2:
        found = sorted(row["class_id"] for row in records[seed]["detections"])
        assert found == sorted(draw_scene(seed).class_ids)


def test_saving_never_overwrites_an_input(photos):
    before = (photos / "0.png").read_bytes()
    output = edgerun("predict", "shapes", photos / "0.png", "--save", photos, "--classes", "star")
    assert output.stdout.count("star") == 2
    assert (photos / "0.png").read_bytes() == before
    assert (photos / "0-2.png").read_bytes() != before


def test_labels_are_printed_as_text(photos):
    names = json.dumps(["[red]a", "b\x1b[2J", "c", "d", "e"])
    output = edgerun("predict", "shapes", photos / "0.png", "--config", f"labels={names}")
    assert "[red]a" in output.stdout
    assert r"b\x1b[2J" in output.stdout


def test_mistakes_give_a_message_and_a_status(photos):
    assert "no model at" in edgerun("predict", "missing.onnx", photos, status=1).stderr
    assert "--conf" in edgerun("predict", "shapes", photos, "--conf", "2", status=2).stderr
    assert "KEY=VALUE" in edgerun("inspect", "shapes", "--config", "fit", status=2).stderr


def test_pack_then_predict(photos, tmp_path):
    network = builds.shapes_network(tmp_path / "float.onnx")
    (tmp_path / "names.txt").write_text("\n".join(LABELS))
    files = sorted(photos.iterdir())
    edgerun(
        "pack",
        network,
        "--calib",
        *files,
        "-o",
        tmp_path / "out",
        "--labels",
        tmp_path / "names.txt",
    )
    (record,) = json.loads(edgerun("predict", tmp_path / "out", files[0], "--json").stdout)
    assert record["device"] == "emulator"
    drawn = sorted(LABELS[class_id] for class_id in draw_scene(0).class_ids)
    assert sorted(row["label"] for row in record["detections"]) == drawn


def test_inspect_shows_the_forum_build(data, tmp_path):
    builds.forum_build(data, tmp_path)
    output = edgerun("inspect", tmp_path).stdout
    for shape in "(1,3,640,640)", "(1,644,656,4)", "(1,40,40,256)", "(1,25200,85)":
        assert shape in output
    report = json.loads(edgerun("inspect", tmp_path, "--json").stdout)
    assert report["inputs"] == [
        {
            "name": "var_input_ifd0",
            "shape": [1, 644, 656, 4],
            "dtype": "int8",
            "padding": [[0, 0], [2, 2], [2, 14], [0, 1]],
            "scale": 0.003913902677595615,
            "zero_point": -128,
        }
    ]
    assert [tensor["shape"][1] for tensor in report["outputs"]] == [40, 20, 80]
    assert report["source_outputs"][0]["shape"] == [1, 25200, 85]


def test_inspect_shows_what_it_can_of_an_incomplete_build(tmp_path):
    builds.write_build(
        tmp_path, (32, 32), [(1, 7, 5, 5)], [0.1, -129], postprocess_graph="postprocess_graph.onnx"
    )
    report = json.loads(edgerun("inspect", tmp_path, "--json", status=1).stdout)
    assert report["outputs"][0]["zero_point"] == -129
    assert "is missing" in report["problem"]


@cache
def small_scene(seed):
    return cv2.resize(draw_scene(seed).image, (640, 360))


def write_video(path, seeds, rate=30):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), rate, (640, 360))
    for seed in seeds:
        writer.write(small_scene(seed))
    writer.release()
    return str(path)


def read_video(path):
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (answer := capture.read())[0]:
        frames.append(answer[1])
    return frames, capture.get(cv2.CAP_PROP_FPS)


@contextmanager
def network_camera(seed):
    """The address, with a login, of a Motion JPEG camera on loopback."""
    jpeg = cv2.imencode(".jpg", small_scene(seed))[1].tobytes()
    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                while True:
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                    time.sleep(0.02)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/video"
        finally:
            server.shutdown()


def records_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_several_sources_as_json_lines(photos, tmp_path):
    clip = write_video(tmp_path / "a.avi", [2, 1, 0])
    sources = photos / "2.png", f"door={clip}", photos / "gone.png", photos
    done = edgerun("predict", "shapes", *sources, "--jsonl", "-", status=1)
    records = records_of(done.stdout)
    door = [record for record in records if record["source"] == "door"]
    for record, seed in zip(door, (2, 1, 0), strict=True):
        found = sorted(row["class_id"] for row in record["detections"])
        assert found == sorted(draw_scene(seed).class_ids)
    images = [record["image"] for record in records if record not in door]
    assert images == [str(photos / f"{name}.png") for name in (2, "gone", 0, 1, 2)]
    assert "8 frames, 7 predicted, 0 dropped, 1 failed" in done.stderr


def test_a_saved_video_keeps_its_rate_and_spares_its_input(tmp_path):
    clip = tmp_path / "a.mp4"
    os.rename(write_video(tmp_path / "a.avi", [0, 0, 1], rate=12.5), clip)  # noqa: PTH104
    before = clip.read_bytes()
    lines = edgerun("predict", "shapes", clip, "--save", tmp_path).stdout.splitlines()
    assert [line.split(": ")[0] for line in lines] == [f"{clip} frame 0", f"{clip} frame 2"]
    frames, rate = read_video(tmp_path / "a-2.mp4")
    assert (len(frames), rate, clip.read_bytes()) == (3, 12.5, before)
    assert (cv2.absdiff(frames[0], small_scene(0)) > 80).sum() > 1000


def test_frames_stops_early_and_loses_nothing(tmp_path):
    clip = write_video(tmp_path / "a.avi", [0] * 20)
    done = edgerun("predict", "shapes", clip, "--frames", 2, "--json", "--jsonl", tmp_path / "out")
    assert [record["index"] for record in json.loads(done.stdout)] == [0, 1]
    assert records_of((tmp_path / "out").read_text()) == json.loads(done.stdout)
    assert "2 frames, 2 predicted, 0 dropped" in done.stderr


def test_tiles_find_what_the_whole_picture_hides(tmp_path):
    picture = np.full((640, 3200, 3), 220, np.uint8)
    cv2.circle(picture, (2900, 300), 14, (60, 70, 220), -1, cv2.LINE_AA)
    cv2.imwrite(str(path := tmp_path / "wide.png"), picture)
    assert "nothing found" in edgerun("predict", "shapes", path).stdout
    (record,) = json.loads(edgerun("predict", "shapes", path, "--tiles", "--json").stdout)
    assert record["image"] == str(path)
    assert record["detections"][0]["box"] == pytest.approx([2886, 286, 2915, 315], abs=3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_finishes_a_cameras_files(number, tmp_path):
    with network_camera(0) as address:
        command = [sys.executable, "-m", "edgerun", "predict", "shapes", address]
        command += ["--jsonl", "-", "--save", tmp_path]
        with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as app:
            output = "".join(app.stdout.readline() for _ in range(3))
            app.send_signal(number)
            output, log = output + app.stdout.read(), app.stderr.read()
    assert app.returncode == 0, log
    (video,) = tmp_path.iterdir()
    assert len(read_video(video)[0]) >= len(records_of(output)) >= 3
    assert f"{len(records_of(output))} predicted" in log
    assert PASSWORD not in output + log + video.name


def test_progress_is_shown_only_on_a_terminal(photos):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "edgerun", "predict", "shapes", photos, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert len(json.loads(done.stdout)) == 3
    assert b"33%" in shown
    assert "%" not in edgerun("predict", "shapes", photos).stderr


@pytest.mark.parametrize(
    ("argument", "name", "address", "stem"),
    [
        ("3", "3", 3, "camera-3"),
        ("desk=0", "desk", 0, "desk"),
        ("/dev/video2", "/dev/video2", "/dev/video2", "video2"),
        ("rtsp://a:p@ss@cam:81/x?y=1", "rtsp-cam-81-a0da6e", None, "rtsp-cam-81-a0da6e"),
        ("rtsp://cam/?password=x", "rtsp-cam-6b48cb", None, "rtsp-cam-6b48cb"),
    ],
)
def test_how_a_camera_is_named(argument, name, address, stem):
    source = parse_sources([argument])[name]
    assert (source.address, source.stem) == (argument if address is None else address, stem)


def test_a_file_is_what_it_holds_whatever_its_name(photos, monkeypatch):
    monkeypatch.chdir(photos)
    names = ["7", "a=b.png", "c.jfif"]
    for seed, name in enumerate(names):
        (photos / f"{seed}.png").rename(name)
    records = json.loads(edgerun("predict", "shapes", *names, "--json").stdout)
    assert [record["image"] for record in records] == names


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["0", "--json"], 2, "never ends"),
        (["0.png", "--json", "--jsonl", "-"], 2, "Choose one"),
        (["a=0.png", "a=1.png"], 2, "Two sources"),
        ([f"admin:{PASSWORD}@cam/main"], 2, "rtsp://"),
        ([f"rtsp://admin:{PASSWORD}/x@cam/main"], 1, "%2F"),
        (["--jsonl", "0.png", "1.png"], 1, "would overwrite"),
        (["notes", "--jsonl", "notes"], 1, "would overwrite"),
        (["0.png", "--jsonl", "notes/out.jsonl"], 1, "Cannot write"),
        (["0.png", "--save", "notes/out"], 1, "Cannot make"),
        (["notes"], 1, "Cannot decode"),
    ],
)
def test_predict_refuses(arguments, status, message, photos, monkeypatch):
    monkeypatch.chdir(photos)
    (photos / "notes").write_text("mine")
    done = edgerun("predict", "shapes", *arguments, status=status)
    assert message in done.stderr
    assert PASSWORD not in done.output
    assert (photos / "notes").read_text() == "mine"
