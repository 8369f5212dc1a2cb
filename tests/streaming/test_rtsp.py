"""Live sources against a real RTSP server."""

import logging
import os
import socket
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import pytest

from edgerun.streaming import cameras
from tests.streaming.test_streaming import balanced, until
from tests.support import rtsp_server
from tests.support.numbered import running
from tests.support.rtsp_server import HEIGHT, WIDTH, Server, age_of

PASSWORD = "hunter2/@#"


@pytest.fixture
def model(tmp_path):
    if not rtsp_server.is_installed():
        (pytest.fail if os.environ.get("EDGERUN_TEST_RTSP") else pytest.skip)(rtsp_server.MISSING)
    with running(tmp_path) as (model, _):
        yield model


@contextmanager
def watching(model, sources, **settings):
    """A list that fills with the results."""
    stream, results = model.stream(sources, **settings), []
    consumer = threading.Thread(target=lambda: results.extend(stream))
    consumer.start()
    try:
        yield results
    finally:
        stream.close()
        consumer.join()


def test_frames_arrive_and_a_restarted_server_is_reconnected(model, caplog):
    with Server() as server, watching(model, {"door": server.address()}) as results:
        until(lambda: len(results) >= 10)
        server.kill()
        until(lambda: "gives no frames" in caplog.text)
        assert model.stats.reconnects == 0
        before = model.stats.frames
        server.start()
        until(lambda: results[-1].index >= before + 10)
    assert {(r.source, r.frame.shape) for r in results} == {("door", (HEIGHT, WIDTH, 3))}
    ages = [age_of(result.frame) for result in reversed(results)]
    assert ages == sorted(ages)  # by the server's own clock, they came in order
    positions = [result.position for result in results]
    assert positions == sorted(set(positions))
    filmed = ages[-1] - ages[0]  # the outage included
    assert positions[-1] - positions[0] == pytest.approx(filmed, abs=1.5)
    assert model.stats.sources["door"].reconnects == 1
    assert "is back" in caplog.text
    assert balanced(model.stats)


def test_dead_and_mute_cameras_stall_nobody(model, monkeypatch):
    for limit in "_OPEN_SECONDS", "_READ_SECONDS":
        monkeypatch.setattr(cameras, limit, 600)  # so that any wait for them is a wait for good
    with (
        Server() as server,
        socket.socket() as dead,
        socket.create_server(("127.0.0.1", 0)) as mute,
    ):
        dead.bind(("127.0.0.1", 0))
        sources = {
            "dead": f"rtsp://127.0.0.1:{dead.getsockname()[1]}/live",
            "mute": f"rtsp://127.0.0.1:{mute.getsockname()[1]}/live",
            "stuck": server.address("stuck"),
            "good": server.address(),
        }
        with watching(model, sources) as results:
            until(lambda: len(results) >= 10)
    assert Counter(result.source for result in results).keys() == {"good"}


def test_a_password_is_in_nothing_that_is_logged_or_printed(model, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with Server(password=PASSWORD) as server:
        right = server.address(password=quote(PASSWORD, safe=""))
        with watching(model, server.address(password="hunter3")) as refused:
            until(lambda: "gives no frames" in caplog.text)
        with watching(model, right.replace("/live", "/nowhere")) as not_found:
            until(lambda: caplog.text.count("gives no frames") == 2)
        with watching(model, right) as results:
            until(lambda: results)
            server.kill()
            until(lambda: caplog.text.count("gives no frames") == 3)
    assert (refused, not_found) == ([], [])
    said = "".join([caplog.text, *capfd.readouterr(), repr(results[0].source), str(model.stats)])
    assert f"127.0.0.1-{server.port}" in said
    assert "hunter" not in said


def udp_sockets():
    """Those that this process holds."""
    held = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            held.add(str(descriptor.readlink()))
    rows = [row for t in Path("/proc/net").glob("udp*") for row in t.read_text().splitlines()[1:]]
    return held & {f"socket:[{row.split()[9]}]" for row in rows}


@pytest.mark.parametrize("settings", [{}, {"rtsp_transport": "udp"}])
def test_frames_come_over_tcp_unless_udp_is_asked_for(model, settings):
    before = udp_sockets()
    with Server() as server, watching(model, server.address(), every=2, **settings) as results:
        until(lambda: len(results) >= 5)
        assert bool(udp_sockets() - before) == bool(settings)
    assert {result.index % 2 for result in results} == {0}


@pytest.mark.usefixtures("model")
def test_only_a_large_picture_is_decoded_on_threads_that_hold_frames_back(monkeypatch):
    threads = []
    with (
        Server() as server,
        cameras._connect(server.address(), cameras.CameraSettings()) as container,
    ):
        for limit in WIDTH * HEIGHT, WIDTH * HEIGHT - 1:
            monkeypatch.setattr(cameras, "_MOST_PIXELS_FOR_ONE_THREAD", limit)
            threads.append(cameras._live_stream(container).codec_context.thread_type.name)
    assert threads == ["SLICE", "AUTO"]
