"""Follows the tutorial and the other guides, with the commands and snippets on their pages."""

import json
import re
import runpy
import shlex
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun.cli import main
from edgerun.decode import families, registry
from edgerun.serve import serve
from edgerun.tools.scenes import LABELS, draw_doorway
from tests.serve.rigs import Client, program, until
from tests.support import pages
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.pages import ROOT
from tests.support.standins.hailo import Hailo

TUTORIAL, UNATTENDED = (
    pages.blocks(ROOT / f"docs/{name}.md") for name in ("tutorial", "unattended")
)
MANUAL = [block for page in pages.PAGES for block in pages.blocks(page)]
CONTRIBUTING = pages.blocks(ROOT / "docs/contributing.md")
UNIT = ROOT / "examples/camera_service.service"
BRANCHES = [(grid, grid, channels) for grid in (80, 40, 20) for channels in (64, 80)]
COMMANDS = dict(command for block in TUTORIAL for command in block.commands())
SHOWN = [line for line, output in COMMANDS.items() if output is not None]


def run(line):
    """What a line of a guide prints."""
    name, *arguments = shlex.split(line)
    if name == "edgerun":
        done = CliRunner().invoke(main, arguments)
        assert done.exit_code == 0, done.output
        return done.output
    if name == "pytest":
        command = [sys.executable, "-m", "pytest", *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout
    with redirect_stdout(StringIO()) as output:
        runpy.run_path(*arguments, run_name="__main__")
    return output.getvalue()


def snippet(blocks, *words):
    [text] = (b.text for b in blocks if b.language == "python" and all(w in b.text for w in words))
    return text


@pytest.fixture(scope="module")
def saved_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("door")
    for block in TUTORIAL:
        if block.language == "python":
            (folder / block.file_name).write_text(block.text)
    run(f"edgerun demo --video {shlex.quote(str(folder / 'door.mp4'))}")
    return folder


@pytest.fixture
def in_the_readers_folder(saved_files, monkeypatch):
    monkeypatch.chdir(saved_files)
    monkeypatch.syspath_prepend(saved_files)


@pytest.mark.usefixtures("in_the_readers_folder")
@pytest.mark.parametrize("line", [line for line in SHOWN if "pi_door" not in line])
def test_the_tutorial_prints_what_it_shows(line):
    if "--video" in line:  # the fixture has made it for the other lines
        Path("door.mp4").unlink()
    output = run(line)
    # The encoder's release may move a crossing by a frame.
    expected = re.sub(r"frame \d+", "frame ...", COMMANDS[line])
    assert pages.shows(expected, output), output


def texts(language):
    return [block.text for block in UNATTENDED if block.language == language]


@pytest.fixture
def cameras(tmp_path, monkeypatch):
    """The unattended counter's folder, after step 1."""
    (folder := tmp_path / "cameras").mkdir()
    monkeypatch.chdir(folder)
    Path("camera_service.toml").write_text(texts("toml")[0])
    for line, shown in pages.Block("console", *texts("console")).commands():
        if line.startswith("export "):
            monkeypatch.setenv(*line.removeprefix("export ").split("="))
        else:
            assert pages.shows(shown, output := run(line)), output
    return folder


@contextmanager
def serving(line, **how):
    command = [sys.executable, "-m", "edgerun", *pages.edgerun_arguments(line), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **how) as server:
        try:
            log = next(line for line in server.stderr if line.startswith("Serving shapes"))
            yield Client(int(re.search(r":(\d+)/", log)[1]))
        finally:
            server.terminate()
        server.communicate(timeout=30)
    assert server.returncode == 0


@pytest.mark.usefixtures("cameras")
def test_the_unattended_counter_counts_and_remembers():
    lines = "".join(texts("sh")).splitlines()
    [start] = (line for line in lines if line.startswith("edgerun serve"))
    status, events = re.findall(r"curl localhost:8000(\S+)", "\n".join(lines))
    with serving(start) as client:
        counts = until(lambda: client.get(status).json["sources"][0]["boundaries"][0]["in"])
        assert counts["red circle"] >= 1
        before = until(lambda: re.findall(rb'"timestamp": ?[\d.]+', client.get(events).body))
    with serving(start) as client:
        assert before[0] in client.get(events).body


def test_the_unattended_counter_takes_a_hef_with_no_accelerator(cameras):
    write_yolov8(cameras / "yolov8s_h8l.hef")
    whole, model = texts("toml")
    settings = whole.replace('[model]\npath = "shapes"\n', model)
    Path("camera_service.toml").write_text(f'anchor = "bottom"\n{settings}')
    assert settings != whole
    assert "is in order" in run("edgerun serve camera_service.toml --check")


def test_the_units_command_serves_the_guides_files(cameras, tmp_path, monkeypatch):
    unit = UNIT.read_text().replace("/opt/cameras", str(cameras))
    unit = unit.replace("%S", str(tmp_path / "state"))
    [secrets] = re.findall(r"(?m)^EnvironmentFile=(.*)", unit)
    assert f"sudoedit {secrets}\n" in "".join(texts("sh"))
    monkeypatch.delenv("DOOR_CAMERA")
    for pair in *re.findall(r"(?m)^Environment=(.*)", unit), *texts("ini"):
        if "%C" not in pair:  # an empty kernel cache would only cost time
            monkeypatch.setenv(*pair.strip().split("="))
    with serving(re.search(r"(?m)^ExecStart=(.*)", unit)[1], cwd="/") as client:
        until(lambda: client.source()["state"] == "live")
        for path in "/", "/healthz", "/metrics", "/totals?by=day&format=csv":
            assert client.get(path).status == 200
    assert (tmp_path / "state/cameras/camera_service.sqlite").exists()


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/cameras/venv/bin/edgerun", sys.executable))
    command = [program("systemd-analyze"), "verify", unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, UNIT.name in done.stderr) == (0, False), done.stderr


def test_the_demos_video_refuses_the_pictures_flags_and_spares_other_files(tmp_path):
    (path := tmp_path / "mine.mp4").write_text("mine")
    for flags, status in (["--seed", "1"], 2), (["--save", "a.png"], 2), ([], 1):
        assert CliRunner().invoke(main, ["demo", "--video", str(path), *flags]).exit_code == status
    assert path.read_text() == "mine"
    done = CliRunner().invoke(main, ["demo", "--video", str(path), "--overwrite", "--json"])
    assert json.loads(done.stdout) == {"video": str(path)}


def write_yolov8(path):
    heads = [Layer(f"net/c{i}", s, scale=(0.1, 1 / 255)[i % 2]) for i, s in enumerate(BRANCHES)]
    write_hef(
        path, [Layer("net/input", (640, 640, 3))], heads, nms=Nms("yolov8", 80), chip="hailo8l"
    )


@pytest.fixture
def pi(tmp_path, monkeypatch):
    """A Hailo that takes each patch of strong colour for a person, and a camera on the doorway.

    The camera waits for the chip, so that no frame is dropped, and ends with Ctrl-C.
    """
    taken, frames = threading.Semaphore(), list(draw_doorway())

    def compute(inputs):
        is_coloured = np.ptp(inputs[0], axis=2) > 80
        patches = cv2.connectedComponentsWithStats(is_coloured.astype(np.uint8))[2][1:, :4]
        boxes = np.hstack([patches[:, :2], patches[:, :2] + patches[:, 2:]]).astype(float)
        codes = [np.zeros(shape, np.uint8) for shape in BRANCHES]
        for box in boxes / 32:  # a person in the coarsest grid, each side shared between two bins
            x, y = cell = ((box[:2] + box[2:]) / 2).astype(int)
            sides = np.concatenate([cell + 0.5 - box[:2], box[2:] - cell - 0.5]).clip(0)
            shares = (1 - abs(np.arange(16) - sides[:, None])).clip(1e-9)
            codes[4][y, x], codes[5][y, x, 0] = (255 + 10 * np.log(shares)).ravel(), 230
        taken.release()
        return codes

    class Picamera2:
        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def create_video_configuration(self, main):
            return main

        def configure(self, main):
            assert main["format"] == "RGB888"
            self.size = main["size"]

        def start(self):
            self.is_started = True

        def capture_array(self):
            assert self.is_started
            taken.acquire(timeout=5)
            if len(frames) == 2:
                signal.raise_signal(signal.SIGINT)
            return cv2.resize(frames.pop(0) if len(frames) > 1 else frames[0], self.size)

    write_yolov8(tmp_path / "yolov8s_h8l.hef")
    monkeypatch.setenv("EDGERUN_MODEL_PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=Picamera2))
    handler, earlier_threads = signal.getsignal(signal.SIGINT), threading.enumerate()
    with Hailo(compute, chip="hailo8l", library=True).installed() as hailo:
        yield SimpleNamespace(hailo=hailo, frames=frames, folder=tmp_path)
    taken.release()  # a closed stream's reader may still be waiting for a frame
    for thread in threading.enumerate():
        if thread.name == "edgerun-reader" and thread not in earlier_threads:
            thread.join(5)
    signal.signal(signal.SIGINT, handler)


@pytest.mark.usefixtures("in_the_readers_folder")
def test_the_tutorials_pi_program_counts_on_the_stand_ins(pi):
    output = run("python pi_door.py")
    assert pages.shows(COMMANDS["python pi_door.py"], output), output
    assert output.splitlines()[2:] == ["person went in, 1 inside", "person went in, 2 inside"]
    assert pi.hailo.functions.maps  # it took the direct path


def test_the_ribbon_cameras_service_counts_on_the_stand_ins(pi, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(pi.folder / "state"))
    monkeypatch.setattr("edgerun.serve.serve", partial(serve, port=0))
    text = snippet(UNATTENDED, "Picamera2()").replace("/opt/cameras", str(pi.folder))
    exec(text, scope := {})
    [database] = (pi.folder / "state").glob("*.sqlite")
    with closing(sqlite3.connect(database)) as stored:
        assert "entrance" in "".join(stored.iterdump())
    assert scope["door"].counts == {"in": {"person": 3}, "out": {"person": 1}}


def test_coming_from_picamera2(pi, monkeypatch, capsys):
    monkeypatch.chdir(pi.folder)
    del pi.frames[:15]  # a second in, two shapes are in view
    exec(snippet(MANUAL, "Picamera2()", 'Model("yolov8s_h8l.hef")'), {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["person"] * 2


@pytest.mark.parametrize("name", ['"yolov8n"', 'Model("build")'])
def test_coming_from_ultralytics_and_axelera(name, scene, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.jpg", scene.image)
    exec(re.sub('"yolov8n"|"build"', '"shapes"', snippet(MANUAL, name, "photo.jpg")), {})
    output = capsys.readouterr().out
    assert all(LABELS[class_id] in output for class_id in scene.class_ids)


def test_the_yuv420_trap_is_as_the_page_says(shapes, scene):
    lores = cv2.cvtColor(cv2.resize(scene.image, (640, 480)), cv2.COLOR_BGR2YUV_I420)
    scope = {"model": shapes, "camera": SimpleNamespace(capture_array={"lores": lores}.get)}
    exec(text := snippet(MANUAL, '"lores"'), scope)
    shown = re.findall(r"image_size is (.*)", text)
    assert [str(scope[name].image_size) for name in ("wrong", "right")] == shown


def test_the_contributors_family_is_found_and_passes_its_test(tmp_path, monkeypatch):
    family, test = (block for block in CONTRIBUTING if block.file_name)
    assert Path(families.__path__[0]).match(str(Path(family.file_name).parent))
    (tmp_path / Path(family.file_name).name).write_text(family.text)
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "_built_in", registry._built_in.__wrapped__)
    exec(test.text, scope := {})
    [check] = (value for name, value in scope.items() if name.startswith("test_"))
    check(tmp_path)


def test_the_contributors_vendor():
    text = snippet(CONTRIBUTING, "acme")
    done = subprocess.run([sys.executable, "-c", text], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == text.rpartition("# ")[2], done.stderr
