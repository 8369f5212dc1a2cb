import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest

from edgerun.tools.scenes import LABELS, draw_scene
from tests.cli.test_cli import write_video
from tests.support import networks
from tests.support.fixed_outputs import state
from tests.support.walkers import write_clip

EXAMPLES = Path(__file__).parents[1] / "examples"


def drawn(seed):
    return sorted(LABELS[class_id] for class_id in draw_scene(seed).class_ids)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example in this process, and gives its lines."""

    def run(name, *arguments, **names):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), names, run_name="__main__")
        return capsys.readouterr().out.splitlines()

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_the_embedded_app_acts_on_detections_and_stops_on_sigterm(tmp_path):
    video = write_video(tmp_path / "clip.avi", [0] * 300)
    command = [sys.executable, EXAMPLES / "embedded_app.py", "shapes", video, "--watch", "star"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app:
        assert "star arrived" in app.stdout.readline()
        app.send_signal(signal.SIGTERM)
        last = app.stdout.read().split()
    assert app.returncode == 0
    assert last[:2] == ["stopped", "after"]
    assert int(last[2]) < 300


def test_pi_camera(run, monkeypatch):
    calls = []
    seed = next(s for s in range(99) if "red circle" in drawn(s) and "blue circle" not in drawn(s))
    bgr = draw_scene(seed).image

    class Picamera2:
        def __enter__(self):
            return self

        def __exit__(self, *_):
            calls.append("close")

        def create_video_configuration(self, main):
            return main

        def configure(self, main):
            self.picture = {"RGB888": bgr, "BGR888": bgr[..., ::-1]}[main["format"]]

        def start(self):
            calls.append("start")

        def capture_array(self):
            time.sleep(0.01)
            return self.picture

    def print_then_interrupt(text, flush):
        calls.append(text.partition(": ")[2])
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=Picamera2))
    run("pi_camera.py", "shapes", print=print_then_interrupt)
    assert calls == ["start", ", ".join(drawn(seed)), "close"]


def test_the_cascade_classifies_each_box(run, tmp_path):
    net = networks.Builder((1, 3, 32, 32))  # its class is the strongest of red, green and blue
    means = net.op("Flatten", net.op("GlobalAveragePool", "images"))
    classifier = networks.save_classifier(tmp_path / "colour.onnx", net.model((means, (1, 3))))
    (tmp_path / "photos").mkdir()
    for seed in range(4):
        cv2.imwrite(str(tmp_path / "photos" / f"{seed}.png"), draw_scene(seed).image)
    circles = {"red circle": 0, "blue circle": 2}
    lines = run("cascade.py", "shapes", classifier, tmp_path / "photos", "--classes", *circles)
    expected = [
        f"frame {seed}: {label} is {circles[label]}"
        for seed in range(4)
        for label in drawn(seed)
        if label in circles
    ]
    assert {text[-1] for text in expected} == {"0", "2"}
    assert sorted(line.partition(" (")[0] for line in lines) == expected


def linked(network, folder, **settings):
    (folder / network.name).symlink_to(network)
    return state(folder / network.name, **settings)


def test_who_is_this_knows_a_face_and_calls_the_other_a_stranger(run, data, tmp_path):
    photo, models = data / "photos/zidane.jpg", data / "families/models"
    mirrored_and_darkened = cv2.imread(str(photo))[:, :760:-1] // 2
    cv2.imwrite(str(tmp_path / "coach.png"), mirrored_and_darkened)
    embedder = linked(models / "mobilefacenet.onnx", tmp_path, preprocess="imagenet")
    cascade = models / "scrfd_500m_kps.onnx", embedder
    (tmp_path / "frames").mkdir()
    for number in range(4):
        (tmp_path / "frames" / f"{number}.jpg").write_bytes(photo.read_bytes())
    lines = run("who_is_this.py", *cascade, tmp_path, tmp_path / "frames")
    assert len(lines) == 2  # once for each track
    seen = dict(line.removeprefix("frame 1: ").partition(",")[0].split(" at ") for line in lines)
    assert int(seen["a stranger"]) < 760 < int(seen["coach"])


def test_read_sign_reads_from_the_top_down(run, data, tmp_path):
    folder = data / "families"
    detector = linked(folder / "models/ppocrv4_det.onnx", tmp_path, preprocess="signed")
    cascade = detector, folder / "models/ppocrv4_rec.onnx"
    answers = json.loads((folder / "expected/ppocrv4_det.json").read_text())["images"]
    expected = answers["photos/text_page.png"]["detections"]
    expected.sort(key=lambda line: line["box"][1] + line["box"][3])
    lines = run("read_sign.py", *cascade, folder / "photos/text_page.png")
    assert lines == [f"frame 0: {line['text']}" for line in expected]


def test_line_counting(run, tmp_path):
    path = write_clip(tmp_path / "clip.avi")
    lines = run("line_counting.py", "shapes", path, "--watch", "red circle")
    assert lines[-2:] == ["2 went right, 1 went left", "2 still in the room"]
    (dwell,) = (float(line.split()[-2]) for line in lines if "left room" in line)
    assert dwell == pytest.approx((390 - 320) / 150, abs=0.11)  # to within a frame


def test_the_applications_own_tests_pass():
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "test_application.py"]
    done = subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True)
    assert "5 passed" in done.stdout, done.stdout


TWO_NODES = """
import os, subprocess, sys
from ray.cluster_utils import Cluster

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(
            num_cpus=0,
            resources={"edgerun/auto": 1},
            include_dashboard=False,
            node_ip_address="127.0.0.1",
            object_store_memory=100_000_000,
        )
    os.environ["RAY_ADDRESS"] = cluster.address
    subprocess.run([sys.executable, *sys.argv[1:]], check=True, timeout=120)
finally:
    cluster.shutdown()
"""


def test_ray_folder(tmp_path):
    pytest.importorskip("ray")
    alone = ["unshare", "--map-root-user", "--net"]  # Ray probes for clouds, so it gets no network
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.call([*alone, "true"]):
        pytest.skip("needs a network namespace")
    for seed in range(7):
        cv2.imwrite(str(tmp_path / f"{seed}.png"), draw_scene(seed).image)
    (tmp_path / "bad.png").write_text("broken")
    example = [EXAMPLES / "ray_folder.py", "shapes", tmp_path, "--chunk", "3"]
    done = subprocess.run(
        [*alone, sys.executable, "-c", TWO_NODES, *example],
        env={**os.environ, "RAY_USAGE_STATS_ENABLED": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    records = {Path(r["image"]).stem: r for r in map(json.loads, done.stdout.splitlines())}
    assert "Cannot decode" in records.pop("bad")["error"]
    found = {name: sorted(row["label"] for row in r["detections"]) for name, r in records.items()}
    assert found == {str(seed): drawn(seed) for seed in range(7)}
