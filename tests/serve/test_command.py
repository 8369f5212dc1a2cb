"""`edgerun serve` itself, and the systemd example."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgerun.cli import main
from tests.serve.rigs import PASSWORD, TOKEN, Camera, Client, until
from tests.support import numbered

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_service_watches_each_camera_and_stops_on_sigterm(camera, tmp_path):
    unit, file, secrets = (
        (EXAMPLES / f"camera_service.{end}").read_text() for end in ("service", "toml", "env")
    )
    start = re.sub("/opt/cameras|%S", str(tmp_path), re.search("^ExecStart=(.*)", unit, re.M)[1])
    model = '"shapes"\ndevice_options.threads = 1'
    (tmp_path / "camera_service.toml").write_text(file.replace('"model.hef"', model))
    settings = dict(pair.split("=", 1) for pair in shlex.split(secrets, comments=True))
    command = [sys.executable, "-m", "edgerun", *shlex.split(start)[1:]]
    command += ["--host", "127.0.0.1", "--port", "0"]
    with Camera() as yard:
        own = {"DOOR_CAMERA": camera.address, "YARD_CAMERA": yard.address, "EDGERUN_TOKEN": TOKEN}
        assert own.keys() < settings.keys()
        settings |= own
        with subprocess.Popen(command, env=os.environ | settings, stderr=-1, text=True) as service:
            try:
                log = next(line for line in service.stderr if line.startswith("Serving shapes"))
                client = Client(int(re.search(r":(\d+)/", log)[1]))

                def sources():
                    return client.get("/status", Authorization=f"Bearer {TOKEN}").json["sources"]

                until(lambda: all(one["in_view"] == {"red circle": 1} for one in sources()))
                kept = [[line["flag"] for line in one["boundaries"]] for one in sources()]
                assert kept == [["--line entrance@door=240,0,240,270"], []]
                assert client.get("/status").status == 401
                link = client.connect()
                link.request("GET", "/stream", headers={"Authorization": f"Bearer {TOKEN}"})
                assert link.getresponse().status == 200  # which must not hold up the end
            finally:
                service.terminate()
            log += service.communicate(timeout=30)[1]
    assert (service.returncode, "Traceback" in log) == (0, False), log
    assert PASSWORD not in log
    assert TOKEN not in log
    state = tmp_path / re.search("^StateDirectory=(.*)", unit, re.M)[1]
    assert list(state.iterdir()) == [state / "camera_service.sqlite"]


def test_sources_may_be_in_a_variable_and_flags_can_be_checked(camera):
    command = "serve shapes --check --line gate@door=5,0,5,9 --then kind@cat=shapes"
    done = CliRunner().invoke(main, command, env={"EDGERUN_SOURCES": f"door={camera.address} 0"})
    assert (done.exit_code, "no class 'cat'" in done.output) == (1, True), done.output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--host 0.0.0.0", "needs a token"),
        ("--host ::", "needs a token"),
        ("--host ''", "needs a token"),
        ("--host localhost.example", "needs a token"),
        (f"--token {PASSWORD}", "16 to 512"),
        (f"--mqtt me:{PASSWORD}@broker", "begins with mqtt://"),
        ("--frigate 5555", "takes ipc://PATH"),
        ("--line 5,5,9,9", "need SOURCES"),
        ("gone.mp4", "no file or folder gone.mp4"),
    ],
)
def test_bad_usage_is_refused_before_the_model_is_looked_for(arguments, cause):
    done = CliRunner().invoke(main, ["serve", "absent.hef", *shlex.split(arguments)])
    assert (done.exit_code > 0, cause in done.output) == (True, True), done.output
    assert PASSWORD not in done.output


def test_it_exits_with_1_when_the_device_stays_dead(tmp_path, camera, monkeypatch):
    monkeypatch.setattr("edgerun.runtime.supervisor.PAUSES", (0.0, 0.0))
    path, chip = numbered.write(tmp_path, "hailo")
    chip.fail = 1000
    command = ["serve", str(path), camera.address, "--port", "0"]
    with chip.installed():
        done = CliRunner().invoke(
            main, [*command, "--config", f"anchors={json.dumps(numbered.ANCHORS)}"]
        )
    assert (done.exit_code, "Gave up on hailo" in done.output) == (1, True), done.output


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "edgerun.serve.server", None)
    advice = CliRunner().invoke(main, ["serve", "shapes"]).output.partition("pip install -U")[2]
    extra = re.search("^serve = (.*)", (EXAMPLES.parent / "pyproject.toml").read_text(), re.M)[1]
    assert advice.split() == re.findall(r'"([a-z-]+)>', extra)
