"""A camera's key and the server's token appear in nothing that edgerun says or writes."""

import logging
import random
import re
import socket
import string
import threading
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from edgerun import EdgerunError, InputError, Model, Recording, VideoWriter
from edgerun.cli import main
from edgerun.cli.predict.sources import parse_sources
from edgerun.core.addresses import camera_name, is_address
from tests.serve.rigs import TOKEN, Camera, Mosquitto, ball, served, subscribed, until
from tests.support.clips import write_clip

KEY = "zq7key"
TAIL = f"/video/{KEY}?auth={KEY}"
MISPLACED = [
    f"rtsp://{KEY}:{KEY}@127.0.0.1:9{TAIL}",
    f"rtsp://127.0.0.1/live/{KEY}",
    f"admin:{KEY}@localhost",
    f"admin:my {KEY}/x@localhost/main",
    f"127.0.0.1/live/{KEY}",
    f"localhost:9/live/{KEY}",
    f"[::1]:9/live/{KEY}",
    f"camera.invalid/live/{KEY}",
    f"localhost/v.cgi?loginpas={KEY}",
    f"localhost/user=admin&password={KEY}",
]


@pytest.fixture(autouse=True)
def nothing_tells(tmp_path, monkeypatch, caplog, capfd):
    """After each test: the log, both terminals' streams, and the names and bytes of all files."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    yield
    log = map(logging.Formatter().format, caplog.get_records("call"))
    files = list(Path().rglob("*"))
    contents = [file.read_bytes() for file in files if file.is_file()]
    assert_clean([*log], capfd.readouterr(), files, contents)


@pytest.fixture
def camera():
    with Camera() as camera:
        camera.address = camera.page.replace("//", f"//{KEY}:{KEY}@").rstrip("/") + TAIL
        yield camera


def assert_clean(*said):
    assert KEY not in str(said)
    assert TOKEN not in str(said)


def refusal(call, *arguments, **options):
    """The error's text, and that of every error behind it, even a suppressed one."""
    with pytest.raises(EdgerunError) as raised:
        call(*arguments, **options)
    error, texts = raised.value, []
    while error:
        texts += traceback.format_exception_only(error)
        error = error.__cause__ or error.__context__
    assert_clean(texts)
    return texts[0]


def edgerun(*arguments, status=0):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == status, (arguments, done.output)
    assert_clean(done.output)
    return done.output


@pytest.mark.parametrize(
    ("address", "name"),  # the digits are from sha256sum
    [
        ("rtsp://admin:secret@192.0.2.7:554/live?channel=1", "rtsp-192.0.2.7-554-a2ceed"),
        ("RTSP://other:p@ss word@192.0.2.7:554/live?channel=1\n", "rtsp-192.0.2.7-554-a2ceed"),
        ("rtsp://192.0.2.7:554/live?channel=2", "rtsp-192.0.2.7-554-4274f9"),
        ("http://[2001:db8::7]:81", "http-2001-db8-7-81-e3b0c4"),
        ("rtsp://admin:12/34@cam/main", "camera-35fd79"),
    ],
)
def test_a_cameras_name(address, name):
    assert camera_name(address) == name


def test_a_recorders_channels_keep_their_names_in_any_order():
    channels = [f"rtsp://recorder/live?channel={number}" for number in range(64)]
    forth, back = (
        {name: one.address for name, one in parse_sources(order).items()}
        for order in (channels, channels[::-1])
    )
    assert forth == back


def test_no_part_of_a_random_password_is_in_the_name():
    chance = random.Random(0)
    for _ in range(5000):
        marks = chance.choices(string.punctuation + "  @@//", k=3)
        password = "".join(chance.choice(["qz", "77"]) + mark for mark in marks) + "qz"
        name = camera_name(f"rtsp://admin:{password}@cam:554/main?pwd={chance.random()}")
        assert re.fullmatch(r"(rtsp-cam-554|camera)-[0-9a-f]{6}", name), password


def test_paths_are_no_addresses():
    Path("run.1").mkdir()
    for text in (
        *("a.jpg", "icon@2x.png", "10:30.mp4", "out.v2/", "run.1/a.mp4", "./run.2/a.mp4"),
        *("../a/b", ".cache/a", "~/a.b/c", "/a.b/c:d@e", "C:/data", "photos/me@work/token=3.jpg"),
        *("gate@videos/door.mp4=1,2,3,4", "labels=./names.txt", "hailo:0000:01:00.0"),
    ):
        assert not is_address(text), text
    assert not is_address(Path("./run.2/a.mp4"))


def test_an_error_keeps_its_text():
    text = "See https://example.org/a?b=c, or write to me@example.org."
    assert str(InputError(text)) == text


@pytest.mark.parametrize("address", MISPLACED)
def test_the_library_refuses_a_misplaced_address(shapes, address):
    for call in (
        Model,
        shapes.predict,
        VideoWriter,
        lambda _: list(shapes.stream([address])),
        lambda _: shapes.stream({"door": []}, region={address: (0, 0, 9, 9)}),
        lambda _: Model("shapes", device=address),
        lambda _: Model("shapes", record=address),
    ):
        assert "looks like an address" in refusal(call, address)
    if "://" not in address:
        assert "such as rtsp://" in refusal(shapes.stream, address, region={"door": (0, 0, 9, 9)})
        assert "such as rtsp://" in edgerun("predict", "shapes", address, status=2)
        assert "such as rtsp://" in edgerun("serve", "shapes", f"door={address}", status=2)


def test_an_address_is_no_path_and_no_name(shapes):
    address = MISPLACED[0]
    for call in Model, shapes.predict, shapes.stream, VideoWriter, Recording:
        refusal(call, Path(address))
    for option in "labels", "emulate", "replay", "tail":
        refusal(Model, "shapes", **{option: address})
    refusal(Model, {"door": address})
    assert "cannot be an address" in refusal(shapes.stream, {address: address})


@pytest.mark.parametrize("name", main.list_commands(None))
def test_no_flag_or_argument_repeats_an_address(name):
    command, secrets = main.get_command(None, name), ("token", "read_token", "mqtt")
    flags = [
        max(one.opts, key=len)
        for one in command.params
        if isinstance(one, click.Option) and not one.is_flag and one.name not in secrets
    ]
    for address in MISPLACED:
        assert "looks like an address" in edgerun(name, address, status=2)
        for flag in set(flags) - {"--frigate"}:
            assert flag in edgerun(name, f"{flag}={address}", status=2)


@pytest.mark.parametrize("address", MISPLACED)
def test_other_mistakes_in_a_command(address):
    edgerun(address, status=2)
    edgerun("predict", "shapes", f"--{address}", status=2)
    edgerun("inspect", "shapes", address, status=2)
    edgerun("predict", "shapes", f"--camera={address}", status=2)
    for flag in "--frigate", "--mqtt", "--token", "--read-token":
        edgerun("serve", "missing.onnx", flag, address, status=1)


@pytest.mark.parametrize(
    ("login", "cause"),
    [(f"admin:{KEY}\n", "line break"), (f"{KEY}\r\n:x", "line break"), (f"admin:{KEY}/x", "%2F")],
)
def test_a_login_that_spoils_the_address(shapes, login, cause):
    assert cause in refusal(shapes.stream, f"rtsp://{login}@127.0.0.1:9/main")


def test_what_predict_and_bench_write(camera):
    name = camera_name(camera.address)
    outputs = "--jsonl", "log.jsonl", "--save", "out", "--record", "recording"
    line = "--line", f"gate@{name}=240,0,240,270"
    assert name in edgerun("predict", "shapes", camera.address, "--frames", "3", *outputs, *line)
    assert name in Path("log.jsonl").read_text()
    assert list(Path("out").glob(f"{name}*"))
    quick = "--frames", "2", "--warmup", "0"
    assert name in edgerun("bench", "shapes", camera.address, *quick, "--json")


def test_a_stream_names_its_camera_once(shapes, camera):
    with shapes.stream(f"{camera.address}\n") as stream:  # as read from a file
        result = next(stream)
        assert result.source == camera_name(camera.address)
        assert_clean(result, result.to_dict(), stream, shapes.stats.to_dict())


def test_a_damaged_video_behind_an_address(shapes):
    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, _):
            return "clip.mkv"

        def log_message(self, *_):
            pass

    write_clip(clip := Path("clip.mkv"), [ball(x) for x in range(40, 440, 10)])
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 3 // 4])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        address = f"http://{KEY}:{KEY}@127.0.0.1:{server.server_port}{TAIL}"
        try:
            assert camera_name(address) in refusal(list, shapes.stream(address))
        finally:
            server.shutdown()


@pytest.mark.parametrize("prefix", ["", "door="])
def test_what_the_server_shows_and_publishes(shapes, camera, tmp_path, caplog, prefix):
    [(name, source)] = parse_sources([prefix + camera.address]).items()
    with Mosquitto(tmp_path, "allow_anonymous true") as broker:
        broker.start()
        mqtt = f"mqtt://127.0.0.1:{broker.port}"
        with (
            subscribed(broker) as messages,
            served(shapes, {name: source.address}, token=TOKEN, mqtt=mqtt) as client,
        ):
            until(lambda: client.service.feeds[name].latest)
            camera.is_dead = True
            until(lambda: f"Camera {name} gives no frames" in caplog.text)
            until(lambda: f"edgerun/{name}/counts" in dict(messages))
            for path in "/status", "/metrics", "/picture?source=other":
                body = client.get(path, Authorization=f"Bearer {TOKEN}").body.decode()
                assert name in body
                assert_clean(body, messages)


@pytest.mark.parametrize(
    "lines",
    [
        f"GET /status HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r",  # from a file saved on Windows
        f"GET /status HTTP/1.1\r\nAuthorization Bearer {TOKEN}",
        f"GET /status?token={TOKEN}\r HTTP/1.1",
    ],
)
def test_a_malformed_request_is_logged_without_its_text(shapes, caplog, lines):
    with (
        served(shapes, token=TOKEN) as client,
        socket.create_connection(("127.0.0.1", client.port), 30) as link,
    ):
        link.sendall(f"{lines}\r\nHost: localhost\r\n\r\n".encode())
        assert b" 400 " in link.recv(4096)
    assert "127.0.0.1: it is not valid HTTP" in caplog.text


def test_an_escape_in_a_path_stays_text(shapes):
    with pytest.raises(InputError, match=r"a\\x1b\[2J.mp4"):
        shapes.stream("a\x1b[2J.mp4")
