"""The routes, their limits, and who is refused."""

import base64
import gzip
import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgerun import DeviceError, InputError, Line, Model, Result, Zone
from edgerun.runtime import supervisor
from edgerun.serve import listeners, uploads, web
from tests.serve.rigs import PASSWORD, RADIUS, TOKEN, Camera, ball, encoded, served, until
from tests.support.numbered import frame, running

GATE = {"kind": "line", "points": [[240, 0], [240, 270]]}
PRIVATE = ["/status", "/model", "/labels", "/metrics", "/picture", "/stream"]


@pytest.fixture(scope="module")
def server(shapes):
    with served(shapes) as client:
        yield client


def decoded(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def test_a_posted_picture_gives_to_dict(server, shapes, scene):
    answer = server.post("/predict", encoded(scene.image)).json
    assert sorted(row["class_id"] for row in answer["detections"]) == sorted(scene.class_ids)
    assert answer | {"timing": 0} == shapes.predict(scene.image).to_dict() | {"timing": 0}
    assert len(server.post("/predict?max_det=1", encoded(scene.image)).json["detections"]) == 1
    assert server.post("/predict?classes=star,2", encoded(ball(99))).json["detections"] == []


@pytest.mark.parametrize("is_grey", [False, True])
def test_a_drawn_photo_keeps_its_colours(server, is_grey):
    photo = cv2.resize(ball(100), None, fx=4, fy=4)
    photo = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY) if is_grey else photo
    answer = server.post("/predict?draw=true", encoded(photo)).json
    picture = decoded(base64.b64decode(answer["picture"].partition(",")[2]))
    assert (picture.shape, answer["width"]) == ((810, 1440, 3), 1920)
    assert np.abs(picture[405, 300].astype(int) - photo[540, 400]).max() < 6


@pytest.mark.parametrize(
    ("query", "body", "headers", "cause"),
    [
        ("", b"hello", {}, "none of JPEG"),
        ("", b"/etc/hostname", {}, "none of JPEG"),
        ("", b"", {}, "--data-binary"),
        ("", b"--x--", {"Content_Type": "multipart/form-data; boundary=x"}, "--data-binary"),
        ("", encoded(ball(99))[:200], {}, "Cannot read"),
        ("", gzip.compress(encoded(ball(99))), {"Content_Encoding": "gzip"}, "none of JPEG"),
        ("conf=2", encoded(ball(99)), {}, "conf"),
        ("conf=high", encoded(ball(99)), {}, "conf"),
        ("colour=1", encoded(ball(99)), {}, "The options are conf"),
        ("classes=star&classes=square", encoded(ball(99)), {}, "Give classes once"),
        ("classes=cat", encoded(ball(99)), {}, "no class 'cat'"),
    ],
    ids=itertools.count(),
)
def test_a_bad_request_is_told_why(server, query, body, headers, cause):
    answer = server.post(f"/predict?{query}", body, **headers)
    assert (answer.status, cause in answer.json["error"]) == (400, True), answer


def test_a_large_upload_is_refused_before_it_is_read(server, monkeypatch):
    assert server.post("/predict", b"x", Content_Length=str((20 << 20) + 1)).status == 413
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 1000)
    assert server.post("/predict", iter([bytes(600)] * 2)).status == 413  # in chunks


def test_stalled_uploads_have_limits_and_give_up_their_places(server, monkeypatch):
    def stall():
        link = server.connect()
        link.request("POST", "/predict", b"x", {"Content-Length": str(20 << 20)})
        return link

    photo, links = encoded(ball(99)), [stall() for _ in range(3)]
    until(lambda: server.post("/predict", bytes(5 << 20)).status == 503)
    assert server.post("/predict", photo).status == 200
    for link in links:
        link.close()
    until(lambda: server.post("/predict", bytes(5 << 20)).status == 400)
    monkeypatch.setattr(uploads, "UPLOAD_SECONDS", 0.05)
    assert stall().getresponse().status == 408


def test_200_requests_at_once_get_their_own_answers_or_503(tmp_path):
    gate, refused = threading.Event(), []

    def post(number):
        answer = client.post("/predict", encoded(frame(number)))
        if answer.status == 503:
            refused.append(answer.headers["Retry-After"])
            return None
        return sum(row["class_id"] * 80**i for i, row in enumerate(answer.json["detections"]))

    with (
        running(tmp_path, "hailo", 60, service_time=lambda: gate.wait(30) * 0.0) as (model, _),
        served(model) as client,
        ThreadPoolExecutor(200) as pool,
    ):
        answers = pool.map(post, range(200))
        until(lambda: len(refused) == 200 - 64)
        assert client.get("/healthz").status == 200
        gate.set()
        assert [got == n for n, got in enumerate(answers) if got is not None] == [True] * 64
        assert post(7) == 7


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:80", "Sec_Fetch_Site": "same-origin"},
        {"Host": "[::1"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "iframe"},
    ],
    ids=str,
)
def test_another_site_can_neither_watch_nor_post(server, headers):
    assert {server.get(path, **headers).status for path in ["/", *PRIVATE]} == {403}
    assert server.post("/predict", encoded(ball(99)), **headers).status == 403
    assert server.post("/boundaries", GATE, **headers).status == 403


def test_its_own_page_a_tunnel_and_a_link_are_let_in(server):
    for host in "localhost:9000", "LOCALHOST", "[::1]:9000":
        assert server.get("/status", Host=host, Origin=f"http://{host}").status == 200
    link = {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}
    assert [server.get(path, **link).status for path in ("/", "/status")] == [200, 403]
    assert "frame-ancestors 'none'" in server.get("/").headers["Content-Security-Policy"]


def test_all_but_the_empty_page_and_health_need_the_token(shapes):
    with served(shapes, token=TOKEN) as client:
        for wrong in "", TOKEN, f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer \xe9":
            assert {client.get(path, Authorization=wrong).status for path in PRIVATE} == {401}
        assert client.post("/predict", encoded(ball(99))).status == 401
        assert client.post("/boundaries", GATE).status == 401
        assert client.get("/").status == client.get("/healthz").status == 200
        right = {"Authorization": f"Bearer {TOKEN}", "Host": "board.example"}
        assert client.get("/status", **right).status == 200
        assert client.get("/status", **right, Origin="http://other.example").status == 403


def test_nothing_is_drawn_or_encoded_until_somebody_watches(shapes, camera, monkeypatch):
    touched = []
    with monkeypatch.context() as patch:
        for name in "draw", "to_dict":
            patch.setattr(Result, name, lambda *_, name=name: touched.append(name))
        with served(shapes, {"door": camera.address}) as client:
            until(lambda: client.source()["in_view"] == {"red circle": 1})
            assert client.metrics()["edgerun_source_up", "door"] == 1
            assert "frame" not in vars(client.service.feeds["door"].latest[1])
            assert not touched
            patch.undo()
            first = client.get("/picture")
            top = decoded(first.body)[135 - RADIUS - 3 : 135 + RADIUS + 4, 100 - RADIUS + 4]
            assert (top[:, 1].astype(int) - top[:, 2]).max() > 40  # the box is green
            later = until(
                lambda: client.get(f"/picture?after={first.headers['Frame']}").headers["Frame"]
            )
            assert int(later) > int(first.headers["Frame"])
            assert client.get("/picture?source=yard").status == 404
            assert client.get("/picture?width=wide").status == 400


def test_the_stream_has_results_and_events_of_a_posted_line(shapes, camera):
    with served(shapes, {"door": camera.address}) as client:
        assert client.post("/boundaries", GATE).json["flag"] == "--line line=240,0,240,270"
        with client.stream() as everything, client.stream("only=event&source=door") as events:
            kind, result = next(everything)
            assert (kind, result["source"], result["width"]) == ("result", "door", 480)
            camera.roll(client.service, 310, 170)
            for direction in "in", "out":
                kind, event = next(events)
                assert (kind, event["label"], event["direction"]) == (
                    "event",
                    "red circle",
                    direction,
                )
            assert next(data for kind, data in everything if kind == "event")["direction"] == "in"
        until(lambda: not client.service.listeners)
        crossings = "edgerun_crossings_total", "in", "red circle", "line", "door"
        assert until(lambda: client.metrics().get(crossings)) == 1
        assert [client.ask("DELETE", "/boundaries?name=line").status for _ in "12"] == [204, 404]
        for bad, cause in [
            ({"points": [[5, 5]] * 2}, "two different points"),
            ({"points": [[5, 5], [9, 9], [1, 7]]}, "two points"),
            ({"kind": "zone"}, "three or more"),
            ({"kind": "circle"}, "Expected JSON"),
            ({"name": "a@b"}, "cannot hold @"),
        ]:
            assert cause in client.post("/boundaries", GATE | bad).json["error"]


def test_a_client_that_does_not_read_holds_up_nothing_and_is_told_its_loss(shapes, monkeypatch):
    monkeypatch.setattr(web, "MAX_LISTENERS", 1)
    with served(shapes) as client, client.stream() as messages:
        assert client.get("/stream").status == 503
        (listener,), large = client.service.listeners, listeners.encode("result", "x" * 100_000)
        listener.put("event", listeners.encode("event", "first"))
        for _ in range(1000):  # more than any socket's buffers hold
            listener.put("result", large)
        listener.put("event", listeners.encode("event", "last"))
        got = list(itertools.takewhile(lambda message: message[1] != "last", messages))
    lost = sum(data["result"] for kind, data in got if kind == "lost")
    assert ("event", "first") in got
    assert lost > 500
    assert lost + sum(kind == "result" for kind, _ in got) == 1000


def test_health_fails_only_when_every_camera_has(shapes, camera, impatient):
    hall = Zone([(0, 0), (200, 0), (200, 270), (0, 270)], name="hall")
    counting = {"boundaries": {"door": [hall]}, "stream_options": {"track": True}}
    with (
        Camera() as other,
        served(shapes, {"door": camera.address, "yard": other.address}, **counting) as client,
    ):
        occupancy = "edgerun_zone_occupancy", "red circle", "hall", "door"
        until(lambda: client.metrics().get(occupancy) == 1)
        camera.is_dead = True
        until(lambda: client.metrics()[occupancy] == 0)
        assert (client.source()["state"], client.source()["in_view"]) == ("down", {})
        assert client.source()["error"]
        assert any(key[::2] == ("edgerun_source_error", "door") for key in client.metrics())
        until(lambda: client.get("/healthz").status == 200)
        other.is_dead = True
        until(lambda: client.get("/healthz").status == 503)
        assert client.get("/healthz").json["problem"] == "No camera gives frames."
        camera.is_dead = False
        until(lambda: client.get("/healthz").status == 200)
        assert client.metrics()["edgerun_source_reconnects_total", "door"] >= 1
        assert not any(PASSWORD.encode() in client.get(path).body for path in PRIVATE[:4])


def test_a_failed_device_is_reported_then_reopened_or_given_up(tmp_path, monkeypatch, impatient):
    monkeypatch.setattr(supervisor, "PAUSES", (0.2, 0.2, 0.5))
    with running(tmp_path, "hailo") as (model, chip), served(model) as client:
        chip.fail = 1
        assert client.post("/predict", encoded(frame(1))).status == 503
        until(lambda: client.metrics()["edgerun_device_reopens_total",] == 1)  # with no request
        until(lambda: client.get("/healthz").status == 200 and model.stats.results)
        chip.fail, chip.devices = 1, 0
        assert client.post("/predict", encoded(frame(1))).status == 503
        assert client.get("/healthz").json == {
            "healthy": False,
            "problem": "The device has failed.",
        }
        assert client.metrics()["edgerun_device_up",] == 0
        with pytest.raises(DeviceError, match="Gave up"):
            client.service.end.result(30)


@pytest.mark.parametrize(
    ("device", "failures", "expected"),
    [
        ("hailo", {}, {"0000:01:00.0": 43.25}),
        ("hailo", {"get_chip_temperature": 6}, {}),
        ("metis", {}, {}),
    ],
)
def test_the_temperature_is_given_where_the_chip_tells_it(tmp_path, device, failures, expected):
    knobs = {"failures": failures} if failures else {}
    with running(tmp_path, device, **knobs) as (model, _), served(model) as client:
        client.post("/predict", encoded(frame(1)))
        metrics = client.metrics()
    assert {key[1]: v for key, v in metrics.items() if "celsius" in key[0]} == expected
    assert metrics["edgerun_frames_total", "result"] == 1
    assert metrics["edgerun_http_responses_total", "/predict", "200"] == 1
    assert 0 < metrics["edgerun_stage_seconds", "50", "device"] < 5


def test_labels_and_names_stay_text_in_metrics(camera):
    label, name = 'a"} 1\nedgerun_healthy 7 \\', 'do"or\\n,{é}'
    labels = [label, "b", "c", "d", "e"]
    with Model("shapes", labels=labels) as model, served(model, {name: camera.address}) as client:
        until(lambda: client.source()["in_view"])
        metrics = client.metrics()
        assert len(client.get("/labels").body.splitlines()) == 5
    assert metrics["edgerun_objects", label, name] == metrics["edgerun_healthy",] == 1


@pytest.fixture(params=["file", "http"])
def clip(request, tmp_path):
    """0.8 s in which a ball crosses the gate."""
    path = tmp_path / "a.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 20, (480, 270))
    for x in range(160, 320, 10):
        writer.write(ball(x))
    writer.release()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield path if request.param == "file" else f"http://127.0.0.1:{site.server_port}/a.avi"
        site.shutdown()


@pytest.mark.parametrize("loop", [False, True])
def test_a_file_plays_at_its_own_pace_and_loses_no_frame(shapes, clip, loop):
    line, name = Line(*GATE["points"]), f"clip {loop} {type(clip).__name__}"
    counting = {"boundaries": {name: [line]}, "stream_options": {"track": True}}
    with served(shapes, {name: clip}, loop=loop, **counting) as client:
        if loop:
            until(lambda: len(client.get("/events").json["events"]) >= 3)
            first, _, third, *_ = client.get("/events").json["events"]
            assert third["timestamp"] - first["timestamp"] > 1.0
            assert not line.counts["out"]
        else:
            until(lambda: client.source()["state"] == "ended")
            assert (client.source()["results"], line.counts["in"]) == (16, {"red circle": 1})
            assert client.get("/healthz").status == client.get("/picture").status == 200
        assert not client.source()["is_camera"]


@pytest.mark.parametrize("clip", ["file"], indirect=True)
def test_a_looped_file_that_is_deleted_is_awaited(shapes, clip):
    with served(shapes, {"clip": clip}, loop=True) as client:
        until(lambda: client.source()["state"] == "live")
        kept = clip.rename(clip.with_name("kept"))
        assert "a.avi" in until(lambda: client.source()["error"])
        assert client.get("/healthz").status == 200
        kept.rename(clip)
        until(lambda: not client.source()["error"])


@pytest.mark.parametrize("task", ["classify", "embed", "map", "picture", "segment"])
def test_other_tasks_are_shown_too_and_only_boxes_are_counted(task, camera):
    path = Path(__file__).parents[1] / "release" / "files" / f"{task}.onnx"
    config = {"picture": {"task": "image"}, "classify": {"task": "classify"}}.get(task, {})
    config["preprocess"] = "unit"
    with Model(path, config=config) as model, served(model, {"door": camera.address}) as client:
        until(lambda: client.source()["state"] == "live")
        assert decoded(until(lambda: client.get("/picture").body)) is not None
        answer = client.post("/predict?draw=1", encoded(ball(99))).json
        assert (answer["task"], "picture" in answer) == (model.info.task, True)
        assert client.post("/boundaries", GATE).status == (201 if task == "segment" else 400)


def test_a_port_in_use_is_named(shapes):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with pytest.raises(InputError, match=f"{port}: Address already"), served(shapes, port=port):
            pass
