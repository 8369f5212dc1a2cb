"""Follows the tutorial and the other guides, with the commands and snippets on their pages."""

import json
import re
import runpy
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import cv2
import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun.cli import main
from edgerun.decode import families, registry
from edgerun.tools.scenes import LABELS, draw_doorway
from tests.serve.rigs import Client, until
from tests.support import pages
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.pages import ROOT
from tests.support.standins.hailo import Hailo

TUTORIAL, COMING_FROM, CONTRIBUTING = (
    pages.blocks(ROOT / f"docs/{name}.md") for name in ("tutorial", "coming-from", "contributing")
)
COMMANDS = dict(command for block in TUTORIAL for command in block.commands())
SHOWN = [line for line, output in COMMANDS.items() if output is not None]


def run(line):
    """What a line of the tutorial prints."""
    program, *arguments = shlex.split(line)
    if program == "edgerun":
        done = CliRunner().invoke(main, arguments)
        assert done.exit_code == 0, done.output
        return done.output
    if program == "pytest":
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


@pytest.mark.usefixtures("in_the_readers_folder")
def test_the_tutorial_serves_its_counts():
    [line] = (line for line in COMMANDS if line.startswith("edgerun serve shapes"))
    [path] = (line.partition("8000")[2] for line in COMMANDS if line.startswith("curl"))
    command = [sys.executable, "-m", *shlex.split(line), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = next(line for line in server.stderr if line.startswith("Serving shapes"))
            client = Client(int(re.search(r":(\d+)/", log)[1]))
            assert client.get("/").status == 200
            counts = until(lambda: client.get(path).json["sources"][0]["boundaries"][0]["in"])
            assert counts["red circle"] == 1
        finally:
            server.terminate()
        server.communicate(timeout=30)
    assert server.returncode == 0


def test_the_tutorial_installs_the_serve_extra_on_the_pi():
    project = msgspec.toml.decode((ROOT / "pyproject.toml").read_text())["project"]
    [line] = (line for line in COMMANDS if "aiohttp" in line)
    names = [each.partition(">")[0] for each in project["optional-dependencies"]["serve"]]
    assert shlex.split(line, comments=True)[3:] == names


def test_the_demos_video_refuses_the_pictures_flags_and_spares_other_files(tmp_path):
    (path := tmp_path / "mine.mp4").write_text("mine")
    for flags, status in (["--seed", "1"], 2), (["--save", "a.png"], 2), ([], 1):
        assert CliRunner().invoke(main, ["demo", "--video", str(path), *flags]).exit_code == status
    assert path.read_text() == "mine"
    done = CliRunner().invoke(main, ["demo", "--video", str(path), "--overwrite", "--json"])
    assert json.loads(done.stdout) == {"video": str(path)}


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
        codes = [np.zeros(shape, np.uint8) for shape in branches]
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

    branches = [(grid, grid, channels) for grid in (80, 40, 20) for channels in (64, 80)]
    heads = [Layer(f"net/c{i}", s, scale=(0.1, 1 / 255)[i % 2]) for i, s in enumerate(branches)]
    picture, nms = Layer("net/input", (640, 640, 3)), Nms("yolov8", 80)
    write_hef(tmp_path / "yolov8s_h8l.hef", [picture], heads, nms=nms, chip="hailo8l")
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


def test_coming_from_picamera2(pi, monkeypatch, capsys):
    monkeypatch.chdir(pi.folder)
    del pi.frames[:15]  # a second in, two shapes are in view
    exec(snippet(COMING_FROM, "Picamera2()", "edgerun"), {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["person"] * 2


@pytest.mark.parametrize("name", ['"yolov8n"', 'Model("build")'])
def test_coming_from_ultralytics_and_axelera(name, scene, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.jpg", scene.image)
    exec(re.sub('"yolov8n"|"build"', '"shapes"', snippet(COMING_FROM, name)), {})
    output = capsys.readouterr().out
    assert all(LABELS[class_id] in output for class_id in scene.class_ids)


def test_the_yuv420_trap_is_as_the_page_says(shapes, scene):
    lores = cv2.cvtColor(cv2.resize(scene.image, (640, 480)), cv2.COLOR_BGR2YUV_I420)
    scope = {"model": shapes, "camera": SimpleNamespace(capture_array={"lores": lores}.get)}
    exec(text := snippet(COMING_FROM, '"lores"'), scope)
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
