"""The settings file, `--check`, and `serve` as a library call."""

import hashlib
import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from click.testing import CliRunner

import edgerun
from edgerun import InputError, Line, Model
from edgerun.cli import main
from edgerun.serve import serve
from edgerun.serve.frigate import FrigateDetector
from edgerun.serve.settings import read_settings
from tests.serve.rigs import PASSWORD, TOKEN, Client, ball, free_port, until
from tests.support import numbered, pages

GOOD = """version = 1
[model]
path = "shapes"
[sources.door]
address = "rtsp://admin:${SECRET}@192.0.2.7/main"
[sources.door.lines.gate]
points = [[240, 0], [240, 270]]
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", PASSWORD)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def check(text, *flags):
        (tmp_path / "shop.toml").write_text(text, "utf-8-sig", newline="\r\n")
        done = CliRunner().invoke(main, ["serve", str(tmp_path / "shop.toml"), "--check", *flags])
        assert PASSWORD not in done.output
        assert not (tmp_path / "state").exists()
        return done.exit_code, done.output

    return check


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "version = 2", "Upgrade edgerun"),
        ("version = 1", "prot = 1", "no key `prot` here. Did you mean `port`?"),
        ("version = 1", 'host = "0.0.0.0"', "needs a token"),
        ("version = 1", "port = 99999", "0 to 65535"),
        ("version = 1", "home_assistant = true", "through MQTT"),
        ("version = 1", 'mqtt = "me:${SECRET}@broker"', "begins with mqtt://"),
        ("version = 1", 'home_assistant = "false"', "with no quotes"),
        ("${SECRET}", "${SECRET:-x}", "is written ${NAME}"),
        ("version = 1", 'token = "$A_TOKEN_OF_THE_SHOP"', "is written ${NAME}"),
        ("address", f'transport = "rtsp://a:{PASSWORD}@b"\naddress', "`transport`"),
        ("[model]", "[models]", "Did you mean `model`?"),
        (
            "address",
            "adress",
            "[sources.door]: There is no key `adress` here. Did you mean `address`",
        ),
        ("points", "port = 1\npoints", "`port` here. It belongs at the top"),
        ("points", 'anchor = "feet"\npoints', "expected one of 'bottom', 'center'"),
        ("points", 'classes = ["cat"]\npoints', "no class 'cat'"),
        ("points", "size = [99, 99]\npoints", "outside the picture"),
        ("[240, 0], ", "", "[sources.door.lines.gate]: A line has two points"),
        ("SECRET", "UNSET_SECRET", "no variable UNSET_SECRET"),
        ("rtsp://", "", "such as rtsp://"),
        ('"rtsp:', '"gone.mp4" #', "no file or folder gone.mp4"),
        ('"rtsp:', "rtsp:", "not valid TOML"),
        ('"shapes"', '"gone.hef"', "gone.hef"),
        ('"shapes"', '"shapes"\nconf = 7', "conf"),
        ('"shapes"', '"shapes"\n[then.kind]\npath = "shapes"\nclasses = ["cat"]', "no class 'cat'"),
    ],
)
def test_check_names_a_mistake(check, old, new, cause):
    status, output = check(GOOD.replace(old, new))
    assert (status, cause in output) == (1, True), output


def test_check_needs_no_device_and_finds_files_beside_the_settings(check, tmp_path):
    numbered.write(tmp_path, "hailo")
    text = GOOD.replace('"shapes"', f'"m.hef"\nconfig.anchors = {[*map(list, numbered.ANCHORS)]}')
    status, output = check(text.replace("(", "[").replace(")", "]"), "--port", "1")
    assert (status, "is in order" in output) == (0, True), output
    assert "--conf belongs in" in check(GOOD, "--conf", "0.5")[1]


def test_check_works_beside_a_server_that_has_frigates_socket(check, shapes):
    with tempfile.TemporaryDirectory() as folder, FrigateDetector(shapes, f"ipc://{folder}/a"):
        assert check(GOOD, "--frigate", f"ipc://{folder}/a")[0] == 0


def test_the_manuals_file_is_read_and_any_password_survives(tmp_path, monkeypatch):
    [block] = (b for b in pages.blocks(pages.ROOT / "docs/serve.md") if b.language == "toml")
    (file := tmp_path / "shop.toml").write_text(block.text)
    for name in "MQTT_PASSWORD", "DOOR_PASSWORD":
        monkeypatch.setenv(name, secret := "a/b@c#d?e%20 é")
    setup, options = read_settings(file)
    for address in options["mqtt"], setup.sources["door"].address:
        assert unquote(urlsplit(address).password) == secret
    assert (setup.model.source, setup.second_models[0][0].source) == (
        "yolov8s",
        str(tmp_path / "helmet.hef"),
    )
    assert [(one.name, one.anchor) for one in setup.boundaries["door"]] == [
        ("entrance", "center"),
        ("queue", "bottom"),
    ]


def test_serve_takes_own_frames_a_second_model_and_an_own_step(shapes, tmp_path):
    may_go, line = threading.Semaphore(), Line((240, 0), (240, 270), name="gate")

    def frames():
        for x in range(160, 320, 10):
            may_go.acquire(timeout=30)
            yield ball(x)

    def step(result):
        answers.extend(one.labels for one in result.data["kind"] if one)
        may_go.release()

    path = Path(__file__).parents[1] / "release/files/classify.onnx"
    client, answers = Client(free_port()), []
    reader, port = {"Authorization": f"Bearer {TOKEN}-2"}, client.port
    with (
        Model(path, config={"task": "classify", "preprocess": "unit"}) as second,
        ThreadPoolExecutor(1) as pool,
        shapes.stream(frames(), track=True) as stream,
    ):
        stream.then(second, name="kind").count(line).map(step)
        tokens = {"token": TOKEN, "read_token": f"{TOKEN}-2"}
        running = pool.submit(serve, stream, port=port, state=tmp_path, **tokens)
        until(lambda: client.is_listening() or (running.done() and running.result()))
        (row,) = until(lambda: client.get("/totals", **reader).json["rows"])
        assert (row["source"], row["name"], row["in"]) == ("camera", "gate", 1)
        status, digest = client.get("/status", **reader).json, hashlib.sha256(path.read_bytes())
        assert (status["version"], status["models"][1]["then"]) == (edgerun.__version__, "kind")
        assert status["models"][1]["sha256"] == digest.hexdigest()
        text = client.get("/metrics", **reader).body.decode()
        assert re.search(f'model_info.*sha256="{digest.hexdigest()}"', text)
        assert f'build_info{{version="{edgerun.__version__}"}} 1' in text
        for path_asked in "/picture", "/stream", "/events", "/model":
            assert client.get(path_asked, **reader).status == 403
        for method in "POST", "PATCH", "DELETE":
            assert client.ask(method, "/boundaries?name=gate", **reader).status == 403
        assert client.post("/predict", b"", **reader).status == 403
        stream.close()
        assert running.result(30) is None
    assert answers
    assert [file.name for file in tmp_path.iterdir()] == [f"port-{port}.sqlite"]


def test_serve_raises_what_an_own_step_does(shapes):
    with pytest.raises(ZeroDivisionError):
        serve(shapes.stream([ball(99)]).map(lambda _: 1 / 0), port=0)
    with pytest.raises(InputError, match="another, different one"):
        serve(shapes, read_token=TOKEN)
