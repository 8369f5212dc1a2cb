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


def test_the_example_service_watches_each_camera_and_stops_on_sigterm(camera):
    unit, secrets = ((EXAMPLES / f"camera_service.{end}").read_text() for end in ("service", "env"))
    _, verb, _, *flags = shlex.split(re.search("^ExecStart=(.*)", unit, re.M)[1])
    settings = dict(pair.split("=", 1) for pair in shlex.split(secrets, comments=True))
    assert [source.partition("=")[0] for source in settings["EDGERUN_SOURCES"].split()] == [
        "door",
        "yard",
    ]
    command = [sys.executable, "-m", "edgerun", verb, "shapes", *flags]
    command += ["--host", "127.0.0.1", "--port", "0", "--device-option", "threads=1"]
    with Camera() as yard:
        settings["EDGERUN_SOURCES"] = f"door={camera.address} yard={yard.address}"
        settings["EDGERUN_TOKEN"] = TOKEN
        with subprocess.Popen(command, env=os.environ | settings, stderr=-1, text=True) as service:
            try:
                log = next(line for line in service.stderr if line.startswith("Serving shapes"))
                client = Client(int(re.search(r":(\d+)/", log)[1]))

                def sources():
                    return client.get("/status", Authorization=f"Bearer {TOKEN}").json["sources"]

                until(lambda: all(one["in_view"] == {"red circle": 1} for one in sources()))
                kept = [[line["flag"] for line in one["boundaries"]] for one in sources()]
                assert kept == [[shlex.join(flags[-2:])], []]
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
