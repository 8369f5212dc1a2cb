"""Cameras and files behind HTTP and TLS, against a server on this machine."""

import shutil
import ssl
import subprocess
import threading
import time
import warnings
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice

import cv2
import numpy as np
import pytest

from edgerun.streaming import cameras
from edgerun.tools.scenes import draw_scene
from tests.cli.test_cli import edgerun
from tests.serve.rigs import served
from tests.streaming.test_rtsp import watching
from tests.streaming.test_streaming import until
from tests.streaming.test_video import moving, number_in, restarted_encoder
from tests.support.clips import write_clip
from tests.support.numbered import running

MOTION_JPEG = {"Content-Type": "multipart/x-mixed-replace;boundary=frame"}


@pytest.fixture
def model(tmp_path):
    with running(tmp_path) as (model, _):
        yield model


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "a.mp4", moving(60), muxing={"movflags": "faststart"}).read_bytes()


@pytest.fixture
def certificate(tmp_path):
    """Self-signed, with its key in the same file."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    path = tmp_path / "camera.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    names = "-subj /CN=camera -addext subjectAltName=IP:127.0.0.1"
    arguments = [*command.split(), *names.split(), "-keyout", "-"]
    path.write_bytes(subprocess.run(arguments, check=True, capture_output=True).stdout)
    return path


@contextmanager
def serving(answer, headers=None, certificate=None):
    """`answer` gives bytes, whose length is stated, or chunks. Yields the host and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = answer()
            stated = {"Content-Length": len(body)} if isinstance(body, bytes) else {}
            self.send_response(200)
            for name, value in {**stated, **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.writelines([body] if stated else body)

        def parse_request(self):
            requests.append(self.raw_requestline)
            return super().parse_request()

        def handle(self):
            with suppress(OSError):
                super().handle()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def jpeg(picture):
    return cv2.imencode(".jpg", picture)[1].tobytes()


def part(content):
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(content)
    return head + content + b"\r\n"


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.h264"])
def test_a_video_file_plays_once_and_loses_no_frame(model, tmp_path, caplog, name):
    with serving(write_clip(tmp_path / name, moving(60)).read_bytes) as (host, _):
        results = list(model.stream(f"http://{host}/{name}"))
    assert [number_in(result.frame) for result in results] == list(range(60))
    assert [result.position for result in results] == pytest.approx(np.arange(60) / 25)
    assert caplog.text == ""


def test_a_file_that_states_no_duration_plays_once(model, tmp_path):
    content = write_clip(tmp_path / "a.mkv", moving(20), muxing={"live": "1"}).read_bytes()
    with serving(lambda: content) as (host, _):
        results = list(islice(model.stream(f"http://{host}/a.mkv"), 21))
    assert [number_in(result.frame) for result in results] == list(range(20))


def test_connecting_neither_warns_nor_changes_the_warning_filters(clip):
    with serving(lambda: clip) as (host, _), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        before = list(warnings.filters)
        cameras._connect(f"http://{host}/a.mp4", cameras.CameraSettings()).close()
        assert warnings.filters == before


def test_serve_outlasts_a_file_that_ends_in_an_error(model, tmp_path):
    content = b"".join(restarted_encoder(tmp_path))
    with serving(lambda: content) as (file, _), serving(lambda: jpeg(moving(8)[0])) as (camera, _):
        sources = {"file": f"http://{file}/a.ts", "camera": f"http://{camera}/now.jpg"}
        with served(model, sources, loop=False) as client:
            until(lambda: client.source()["state"] == "ended")
            seen = model.stats.results
            until(lambda: model.stats.results > seen)
            assert "another track" in client.source()["error"]
            assert client.get("/healthz").status == 200


def test_a_cut_off_file_is_an_error_that_holds_no_key(model, clip):
    errors = []
    with serving(lambda: clip[:-500]) as (host, _):
        address = f"http://me:hunter2@{host}/hunter2/a.mp4?key=hunter2"
        assert list(model.stream(address, on_error=errors.append))
    assert ["is cut off" in str(error) for error in errors] == [True]
    assert "hunter2" not in str(errors[0])


@pytest.mark.parametrize("path", ["now.jpg", "snapshot.cgi?channel=1", "get?file=now.jpg"])
@pytest.mark.parametrize("wrap", [bytes, lambda content: [content]], ids=["sized", "unsized"])
def test_a_snapshot_is_polled(model, caplog, path, wrap):
    numbers, pictures = count(), moving(200)
    with serving(lambda: wrap(jpeg(pictures[next(numbers)]))) as (host, requests):
        results = list(islice(model.stream(f"http://{host}/{path}"), 4))
    seen = [number_in(result.frame) for result in results]
    assert requests[0].split()[1].decode() == f"/{path}"
    assert seen == sorted(set(seen))
    assert results[-1].position >= 3 * cameras._SNAPSHOT_PAUSE
    assert (model.stats.reconnects, caplog.text) == (0, "")


def test_a_camera_that_flaps_warns_once_a_minute(model, caplog, monkeypatch):
    with (
        serving(lambda: [part(jpeg(moving(8)[0]))] * 3, MOTION_JPEG) as (host, _),
        watching(model, f"http://{host}/live"),
    ):
        until(lambda: model.stats.reconnects >= 4)
        assert (caplog.text.count("gives no frames"), caplog.text.count("is back")) == (1, 1)
        monkeypatch.setattr(cameras, "_REMINDER", 0)
        until(lambda: caplog.text.count("gives no frames") > 1)


def test_a_cut_off_jpeg_shows_nothing_that_has_gone(model):
    empty = cv2.GaussianBlur(
        np.random.default_rng(0).integers(0, 99, (240, 320, 3), "u1"), (3, 3), 0
    )
    ball, cut = jpeg(cv2.circle(empty.copy(), (160, 200), 30, (255,) * 3, -1)), jpeg(empty)
    parts = b"".join([part(ball), part(cut[: len(cut) // 2])] * 12)
    with serving(lambda: parts, MOTION_JPEG) as (host, _):
        container = cameras._connect(f"http://{host}/live", cameras.CameraSettings())
        with container:
            assert len(list(cameras._network(container, None))) == 12


def test_a_camera_that_goes_on_in_a_new_track_is_reconnected(model, tmp_path):
    before, after = restarted_encoder(tmp_path)

    def never_closing():
        yield before
        while True:
            yield after
            time.sleep(0.05)

    with serving(never_closing) as (host, _), watching(model, f"http://{host}/live"):
        until(lambda: model.stats.reconnects)


def test_any_error_in_one_camera_ends_no_other(model, monkeypatch, caplog):
    def failing(address, _):
        raise IndexError(f"hunter2 in {address}")

    monkeypatch.setattr(cameras, "_local", failing)
    with (
        serving(lambda: jpeg(moving(8)[0])) as (host, _),
        watching(model, {"bad": 0, "good": f"http://{host}/now.jpg"}) as results,
    ):
        until(lambda: "(IndexError)" in caplog.text)
        seen = len(results)
        until(lambda: len(results) > seen + 1)
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_an_unknown_certificate_is_refused_and_named(model, certificate, clip, caplog, scheme):
    with serving(lambda: clip, certificate=certificate) as (host, requests):
        address = f"{scheme}://me:hunter2@{host}/a.mp4"
        with watching(model, address):
            until(lambda: "gives no frames" in caplog.text)
        assert requests == []
        assert "certificate is not trusted: self" in caplog.text
        assert "--no-verify-tls" in caplog.text
        with watching(model, address, verify_tls=False):
            until(lambda: requests)
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_trusted_certificate_is_accepted(model, certificate, clip, monkeypatch, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with (
        serving(lambda: clip, certificate=certificate) as (host, requests),
        watching(model, f"{scheme}://{host}/a.mp4"),
    ):
        until(lambda: requests)


def test_the_commands_flag_accepts_a_cameras_own_certificate(certificate, tmp_path):
    scenes, muxing = [draw_scene(0, 360, 640).image] * 7, {"movflags": "faststart"}
    clip = write_clip(tmp_path / "a.mp4", scenes, muxing=muxing)
    with serving(clip.read_bytes, certificate=certificate) as (host, _):
        done = edgerun("predict", "shapes", f"https://{host}/a.mp4", "--no-verify-tls")
    assert "7 predicted, 0 dropped" in done.stderr
