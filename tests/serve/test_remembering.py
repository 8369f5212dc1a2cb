"""What outlasts a restart, a kill and a failing disk, and the totals by hour and day."""

import csv
import io
import random
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import cv2
import pytest

from edgerun import InputError, Line, Model, Zone
from edgerun.serve import store as storing
from edgerun.serve.mqtt import Broker
from edgerun.serve.server import Options
from edgerun.serve.settings import read_settings
from edgerun.serve.store import Definition, Store, database_path
from edgerun.serve.totals import totals
from tests.serve.crashes import crash
from tests.serve.rigs import TOKEN, Camera, ball, encoded, served, until

GATE = {"kind": "line", "points": [[240, 0], [240, 270]], "name": "gate"}
DOOR = Definition("door", "gate", "line", ((5, 0), (5, 9)), "center", None, None, is_drawn=True)
ONE = {"red circle": 1}
STORED = Path(__file__).parents[1] / "release/files"


def shape(client, index=0):
    return client.source(index)["boundaries"][0]


def counting(*boundaries):
    return {"boundaries": {"door": list(boundaries)}, "stream_options": {"track": True}}


def cross(store, when=None, label="car", direction="in"):
    event = {"source": "door", "direction": direction, "label": label, "timestamp": when}
    return store.add(event, "text", "a")


def test_a_drawn_line_keeps_its_totals_through_changes_and_a_restart(shapes, camera, tmp_path):
    sources = {"door": camera.address}
    with served(shapes, sources, state=tmp_path) as client:
        until(lambda: client.source()["width"])
        drawn = client.post("/boundaries", GATE | {"classes": ["red circle"]}).json
        camera.roll(client.service, 310)
        until(lambda: shape(client)["in"])
        change = {"name": "=exit", "points": [[120, 135], [120, 0]], "size": [240, 135]}
        assert client.patch("/boundaries?name=gate", change).status == 200
        camera.roll(client.service, 380, 170)
        until(lambda: shape(client)["in"] == {"red circle": 2})
        first = client.get("/status").json
    with served(shapes, sources, state=tmp_path) as client:
        until(lambda: client.source()["width"])
        status, kept = client.get("/status").json, shape(client)
        assert (kept["id"], kept["name"], kept["classes"]) == (drawn["id"], "=exit", ["red circle"])
        assert (kept["points"], kept["in"]) == ([[240, 270], [240, 0]], {"red circle": 2})
        assert (status["events"], len(first["events"])) == (first["events"], 2)
        assert status["start_id"] != first["start_id"]
        earlier = client.get(f"/events?before={first['events'][1]['id']}").json["events"]
        assert earlier == first["events"][:1]
        camera.roll(client.service, 100, 310)
        until(lambda: shape(client)["out"] == ONE)
        text = client.get("/totals?by=day&format=csv").body.decode("utf-8-sig")
        rows = list(csv.DictReader(io.StringIO(text)))
        assert {(row["source"], row["name"]) for row in rows} == {("door", "'=exit")}
        assert [sum(int(row[way]) for row in rows) for way in ("in", "out")] == [2, 1]
        assert client.ask("DELETE", "/boundaries?name==exit").status == 204
    with served(shapes, sources, state=tmp_path) as client:
        assert client.source()["boundaries"] == client.get("/totals").json["rows"] == []


def test_a_change_is_refused_in_words_and_loses_nothing(shapes, camera):
    fixed = counting(Line((100, 0), (100, 270), name="fixed"))
    with served(shapes, {"door": camera.address}, **fixed) as client:
        until(lambda: client.source()["width"])
        drawn = client.post("/boundaries", GATE).json
        for name, change, cause in [
            ("gate", {"name": "fixed"}, "already has a line or zone named fixed"),
            ("gate", {"name": ""}, "1 to 100 characters"),
            ("gate", {"points": [[900, 0], [900, 99]]}, "outside the picture"),
            ("gate", {"classes": ["cat"]}, "no class 'cat'"),
            ("gate", {"classes": []}, "at least one class"),
            ("gate", {"kind": "zone"}, "stays one"),
            ("fixed", {"name": "other"}, "comes from the server's settings"),
            ("gone", {}, "no line or zone named 'gone'"),
        ]:
            assert cause in client.patch(f"/boundaries?name={name}", change).json["error"]
        assert client.ask("DELETE", "/boundaries?name=fixed").status == 204
        taken = client.post("/boundaries", GATE | {"name": "fixed"}).json
        assert "settings use the name fixed" in taken["error"]
        assert client.source()["boundaries"] == [drawn]
        camera.roll(client.service, 50, 310)
        assert [one["name"] for one in until(lambda: client.get("/events").json["events"])] == [
            "gate"
        ]
        for query in "by=week", "last=0", "since=May", "since=2001-01-01", "hours=3":
            assert client.get(f"/totals?{query}").status == 400


def test_whoever_stays_in_a_zone_over_a_restart_is_one_visit(shapes, camera, tmp_path):
    def run():
        hall = Zone([(240, 0), (480, 0), (480, 270), (240, 270)], name="hall")
        return served(shapes, {"door": camera.address}, state=tmp_path, **counting(hall))

    with run() as client:
        camera.roll(client.service, 310)
        until(lambda: shape(client)["in"])
    with run() as client:
        until(lambda: shape(client)["occupancy"])
        reasons = [one["reason"] for one in client.get("/events").json["events"]]
        assert reasons == ["moved", "stopped", "started"]
        assert (shape(client)["in"], shape(client)["out"]) == (ONE, {})
        assert [(row["in"], row["out"]) for row in client.get("/totals").json["rows"]] == [(1, 0)]


def test_a_given_line_keeps_its_size_when_the_camera_returns_smaller(shapes, camera, tmp_path):
    for scale in 1, 0.5:
        camera.next_jpeg = lambda s=scale: encoded(cv2.resize(ball(99), None, fx=s, fy=s), ".jpg")
        line = counting(Line((400, 0), (400, 270)))
        with served(shapes, {"door": camera.address}, state=tmp_path, **line) as client:
            until(lambda client=client: client.source()["width"])
            assert shape(client)["points"] == [[400 * scale, 0], [400 * scale, 270 * scale]]


def test_a_file_neither_takes_nor_changes_the_totals_of_a_camera(shapes, tmp_path):
    with Store(tmp_path / "port-0.sqlite") as store:
        store.put("a", DOOR)
        cross(store)
    writer = cv2.VideoWriter(
        str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 50, (480, 270)
    )
    for x in range(160, 320, 10):
        writer.write(ball(x))
    writer.release()
    line = counting(Line(*GATE["points"], name="gate"))
    with served(shapes, {"door": tmp_path / "a.avi"}, state=tmp_path, **line) as client:
        assert until(lambda: shape(client)["in"]) == ONE
    with Store(tmp_path / "port-0.sqlite") as store:
        assert store.totals("a") == {"in": {"car": 1}, "out": {}}


def test_a_line_outside_the_picture_is_an_error_of_its_source_alone(shapes, camera, caplog):
    lines = {"door": [Line(*GATE["points"])], "yard": [Line((900, 0), (900, 99), name="far")]}
    options = {"boundaries": lines, "stream_options": {"track": True}}
    with (
        Camera() as yard,
        served(shapes, {"door": camera.address, "yard": yard.address}, **options) as client,
    ):
        camera.roll(client.service, 310)
        until(lambda: shape(client)["in"] == ONE and client.source(1)["results"] > 3)
        assert "'far' lies outside the picture" in client.source(1)["error"]
        assert [key[2] for key in client.metrics() if key[0] == "edgerun_source_error"] == ["yard"]
        assert (client.source()["error"], client.get("/healthz").status) == (None, 200)
    assert "outside the picture" in caplog.text


def test_data_goes_by_the_settings_file_or_the_port_and_is_locked(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    path = database_path(None, None, 8000)
    assert path == tmp_path / ".local/state/edgerun/port-8000.sqlite"
    assert database_path(None, None, 0) is None
    a, b = Path("/a/shop.toml"), Path("/b/shop.toml")
    assert database_path(None, a, 1) == database_path(None, a, 2) != database_path(None, b, 1)
    assert database_path(tmp_path, a, 1) == tmp_path / "shop.sqlite"
    for _ in "new", "again":
        with Store(path), pytest.raises(InputError, match="Another server"), Store(path):
            pass


@pytest.mark.parametrize("fault", ["damaged", "newer", "no folder"])
def test_a_database_that_cannot_be_used_is_left_and_stops_nothing(shapes, camera, tmp_path, fault):
    path = tmp_path / "port-0.sqlite"
    with Store(path) as store:
        store.put(
            "a", Definition("door", "gate", "line", GATE["points"], "center", *[None] * 2, True)
        )
    if fault == "newer":
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 2")
    else:
        path.write_bytes(b"damaged" + path.read_bytes()[7:])
    before, state = path.read_bytes(), path / "state" if fault == "no folder" else tmp_path
    with served(shapes, {"door": camera.address}, state=state) as client:
        # A file that can still be read gives its drawn lines.
        assert client.post("/boundaries", GATE).status == (400 if fault == "newer" else 201)
        camera.roll(client.service, 310)
        until(lambda: client.get("/totals").json["rows"])
        assert "cannot be used" in client.get("/status").json["database"]["problem"]
        assert (client.metrics()["edgerun_database_up",], client.get("/healthz").status) == (0, 200)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_full_disk_loses_nothing_if_room_is_made(tmp_path, caplog):
    def allow(pages):
        with store._db_lock:
            store._db.execute(f"PRAGMA max_page_count = {pages}")

    with Store(tmp_path / "a", has_broker=True) as store:
        store.put("a", DOOR)
        cross(store)
        store.save()
        allow(1)
        for _ in range(300):
            cross(store, label="x" * 5000)
        until(lambda: "disk is full" in (store.problem or ""))
        assert store.totals("a")["in"] == {"car": 1}
        assert sum(row["in"] for row in totals(store, "day")["rows"]) == 301
        assert [one.number for one in store.undelivered(0, 999)] == list(range(1, 302))
        allow(1 << 20)
        until(lambda: store.problem is None)
    with Store(tmp_path / "a") as store:
        assert store.totals("a")["in"] == {"car": 1, "x" * 5000: 300}
    assert caplog.text.count("disk is full") == 1


def test_events_expire_by_age_unless_undelivered_and_by_number(tmp_path, monkeypatch):
    monkeypatch.setattr(storing, "KEPT_EVENTS", 6)
    with Store(tmp_path / "a", has_broker=True) as store:
        for days in 37, 36, 36, 34:
            cross(store, time.time() - days * 86400)
        store.confirm(1), store.confirm(2)
        store.save()
        assert [one.number for one in store.events(99)] == [3, 4]
        for _ in range(5):
            cross(store)
        store.save()
        assert [one.number for one in store.undelivered(0, 99)] == [4, 5, 6, 7, 8, 9]
        assert (store.lost_events, store.totals("a")["in"]) == (1, {"car": 9})


def test_an_event_that_could_not_be_read_waits_although_later_ones_are_delivered(tmp_path):
    with Store(tmp_path / "a", has_broker=True) as store:
        cross(store)
        store.save()
        with store._db_lock:
            store._db.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)
        cross(store)
        assert [one.number for one in store.undelivered(0, 9)] == [2]
        store.confirm(2)
        with store._db_lock:
            store._db.set_authorizer(lambda *_: sqlite3.SQLITE_OK)
    with Store(tmp_path / "a", has_broker=True) as store:
        assert [one.number for one in store.undelivered(0, 9)] == [1]


def test_a_drawn_line_waits_while_the_model_gives_no_boxes(camera, tmp_path):
    with Store(tmp_path / "port-0.sqlite") as store:
        store.put("a", DOOR)
    config = {"task": "classify", "preprocess": "unit"}
    with (
        Model(STORED / "classify.onnx", config=config) as model,
        served(model, {"door": camera.address}, state=tmp_path) as client,
    ):
        until(lambda: client.source()["width"] or client.service.end.done())
        assert (client.source()["boundaries"], client.get("/healthz").status) == ([], 200)
    with Store(tmp_path / "port-0.sqlite") as store:
        assert store.shapes == {"a": DOOR}


def test_a_settings_file_and_a_database_of_version_1_open_whole(
    shapes, camera, tmp_path, monkeypatch
):
    """The files are never written anew. A later format has to read them as they are."""
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    monkeypatch.setattr(storing, "KEPT_DAYS", 100_000)
    folder = shutil.copytree(STORED / "0.3", tmp_path / "shop")
    setup, stated = read_settings(folder / "shop.toml")
    options, door = Options(**stated), setup.sources["door"]
    assert (options.port, options.token, options.read_token) == (8100, TOKEN, f"{TOKEN}-read")
    assert options.broker == Broker("127.0.0.1", 1884, "shop", False, "shop", TOKEN)
    assert (options.discovery_prefix, options.frigate) == ("ha", "tcp://127.0.0.1:5555")
    assert (options.loop, options.anchor) == (True, "bottom")
    assert (door.address, door.every) == (f"rtsp://admin:{TOKEN}@127.0.0.1:8554/main", 2)
    assert setup.model == ("shapes", {"conf": 0.4})
    assert setup.stream_keywords == {"track": True, "tiles": False, "motion": True}
    then = {"name": "kind", "classes": ("red circle",), "per": "track", "margin": 0.1}
    assert setup.second_models == [(("shapes", {}), then)]
    with options.store() as store:
        assert [one.number for one in store.undelivered(0, 9)] == [3, 4]
        assert store.notes == {"id": "f619ef0f2a34"}

    (folder / "shop.sqlite").rename(folder / "port-0.sqlite")
    given = counting(*setup.boundaries["door"])
    with served(shapes, {"door": camera.address}, state=folder, **given) as client:
        until(lambda: client.source()["width"])
        keys = "name", "points", "anchor", "classes", "drawn", "in", "out"
        assert [[one[key] for key in keys] for one in client.source()["boundaries"]] == [
            ["gate", [[240, 0], [240, 270]], "center", None, False, {"red circle": 2}, ONE],
            ["till", [[0, 0], [200, 0], [200, 270]], "bottom", [*ONE], False, {}, {}],
            ["Café", [[300, 20], [460, 20], [460, 250]], "bottom", [*ONE], True, ONE, {}],
        ]
        rows = client.get("/totals?since=2026-11-30&until=2026-12-04").json["rows"]
        added = [(row["name"], row["in"], row["out"]) for row in rows]
        assert added == [("gate", 1, 1), ("gate", 1, 0), ("Café", 1, 0)]
        assert datetime.fromisoformat(rows[0]["start"]).timestamp() == pytest.approx(
            1796126400, abs=3599
        )
        *_, last = events = client.get("/events").json["events"][:4]
        assert [one["track_id"] for one in events] == [1, 2, 3, 4]
        assert (last["text"], last["box"]) == ("red circle #4 entered Café", [220, 100, 290, 170])


def test_nothing_is_written_while_nothing_happens(tmp_path):
    with Store(tmp_path / "a") as store:
        cross(store)
        store.save()
        log = (tmp_path / "a-wal").read_bytes()
        store.save()
        assert (tmp_path / "a-wal").read_bytes() == log


@pytest.fixture(params=["Europe/Berlin", "Asia/Kathmandu", "America/Santiago"])
def zone(request, monkeypatch):
    """With a day of 25 hours, an offset of 5:45, and a day with no midnight."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield ZoneInfo(request.param)
    time.tzset()


def test_two_months_of_events_add_up_by_the_local_hour_and_day(tmp_path, zone):
    rng, first = random.Random(0), datetime(2025, 9, 1, tzinfo=zone).timestamp()
    times = sorted(first + rng.uniform(0, 60 * 86400) for _ in range(6000))
    with Store(tmp_path / "a") as store:
        store.put("a", DOOR)
        for when in times:
            cross(store, when)
    with Store(tmp_path / "a") as store:
        for by, length in ("day", 10), ("hour", 13):
            found = totals(store, by, since="2025-09-01", until="2025-11-01")
            added = Counter()
            for row in found["rows"]:
                added[row["start"][:length]] += row["in"]
            local = (datetime.fromtimestamp(when, zone).isoformat() for when in times)
            assert added == Counter(text[:length] for text in local)
        hours = (datetime(2025, 11, 1, tzinfo=zone).timestamp() - first) / 3600
        assert len(found["starts"]) == hours
        assert [len(totals(store, by)["starts"]) for by in ("hour", "day")] == [24, 30]


def test_kills_and_an_absent_broker_lose_no_stored_event_and_lower_no_total(tmp_path):
    """bench/crashes.py has more kills, and times the loss."""
    outcome = crash(tmp_path, kills=3, seed=1)
    assert outcome.stored
    assert (outcome.undelivered, outcome.falls, outcome.is_consistent) == (0, 0, True)
