"""`--mqtt`, against a real Mosquitto."""

import json
import random
import re
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import quote, unquote

import pytest

from edgerun import InputError, Line
from edgerun.serve import mqtt
from edgerun.serve.mqtt import Broker, Publisher, topic_level
from edgerun.serve.store import Store
from tests.serve.rigs import PASSWORD, Mosquitto, program, served, subscribed, until


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(mqtt, "_SLOWEST_RETRY", 1)
    monkeypatch.setattr(mqtt, "_COUNTS_SECONDS", 0.05)


@contextmanager
def publishing(address):
    with Store(None, has_broker=True) as store, Publisher(address, store, dict) as publisher:
        yield publisher


def payloads(messages, topic):
    return [json.loads(text) for name, text in list(messages) if name == topic]


def test_events_outlast_the_brokers_absence(shapes, camera, tmp_path, caplog):
    name, topic = "door/#1+", "shop/a/door%2F%231%2B"
    counting = {"boundaries": {name: [Line((240, 0), (240, 270))]}, "stream_options": {"track": 1}}
    saved = "persistence true", f"persistence_location {tmp_path}/"
    with Mosquitto(tmp_path, "allow_anonymous true", *saved) as broker:
        address = f"mqtt://127.0.0.1:{broker.port}/shop/a/"
        with served(shapes, {name: camera.address}, mqtt=address, **counting) as client:
            until(lambda: "cannot be reached" in caplog.text)
            broker.start()
            with subscribed(broker) as messages:
                until(lambda: ("shop/a/status", "online") in messages)
                camera.roll(client.service, 310)
                (event,) = until(lambda: payloads(messages, f"{topic}/events"))
                assert (event["source"], event["direction"]) == (name, "in")
            broker.stop()
            until(lambda: client.metrics()["edgerun_mqtt_up",] == 0)
            camera.roll(client.service, 170, 310)
            assert client.get("/healthz").status == 200
            broker.start()
            with subscribed(broker) as messages:
                until(lambda: len(payloads(messages, f"{topic}/events")) == 2)
                events = payloads(messages, f"{topic}/events")
                assert [event["direction"] for event in events] == ["out", "in"]
                counts = until(
                    lambda: [
                        one
                        for one in payloads(messages, f"{topic}/counts")
                        if one["boundaries"][0]["in"] == {"red circle": 2}
                    ]
                )
                assert counts[0]["in_view"] == {"red circle": 1}
        with subscribed(broker) as messages:
            until(lambda: ("shop/a/status", "offline") in messages)
    assert "is back" in caplog.text


def test_a_stop_with_no_broker_loses_no_event_and_no_zero_is_retained(
    shapes, camera, tmp_path, caplog
):
    def run():
        counting = {"door": [Line((240, 0), (240, 270))]}
        options = {"mqtt": f"mqtt://127.0.0.1:{broker.port}", "stream_options": {"track": True}}
        sources = {"door": camera.address}
        return served(shapes, sources, boundaries=counting, state=tmp_path, **options)

    def totals():
        counts = payloads(messages, "edgerun/door/counts")
        return [one["boundaries"][0].get("in") for one in counts]

    with Mosquitto(tmp_path, "allow_anonymous true") as broker:
        with run() as client:
            camera.roll(client.service, 310)
            (event,) = until(lambda: client.get("/events").json["events"])
        assert "go out after the next start" in caplog.text
        broker.start()
        with subscribed(broker) as messages:
            for _ in "delivers it", "does not repeat it":
                with run() as client:
                    until(lambda client=client: client.metrics()["edgerun_mqtt_up",])
            (tmp_path / "port-0.sqlite").write_text("damaged" * 99)
            with run() as client:
                camera.roll(client.service, 380, 170)
                until(lambda: len(payloads(messages, "edgerun/door/events")) == 2)
                until(lambda: payloads(messages, "edgerun/door/counts")[-1]["in_view"])
                assert totals()[-1] is None  # what is in view goes out, with no totals
            until(lambda: messages.count(("edgerun/status", "offline")) == 3)
        assert all(one in ({"red circle": 1}, None) for one in totals())
        events = payloads(messages, "edgerun/door/events")
        with subscribed(broker) as messages:
            assert until(totals) == [{"red circle": 1}]  # retained
    first, second = events
    assert (first["id"], second["direction"]) == (event["id"], "out")


def test_a_connection_that_a_power_cut_left_open_does_not_end_in_offline(tmp_path):
    with Mosquitto(tmp_path, "allow_anonymous true") as broker, Store(tmp_path / "a") as store:
        broker.start()
        address = Broker.from_url(f"mqtt://127.0.0.1:{broker.port}")
        with subscribed(broker) as messages:
            dead = Publisher(address, store, dict)._client
            dead.connect("127.0.0.1", broker.port)
            until(lambda: dead.loop(0.05) or messages)
            with Publisher(address, store, dict):
                until(lambda: messages.count(("edgerun/status", "online")) == 2)
                dead.socket().close()
                time.sleep(0.2)  # in which its will would come
                assert messages[-1] == ("edgerun/status", "online")


def test_home_assistant_is_told_only_if_asked_and_of_what_has_gone(shapes, camera, tmp_path):
    def run(**keywords):
        address = f"mqtt://127.0.0.1:{broker.port}"
        return served(shapes, {"a door": camera.address}, mqtt=address, state=tmp_path, **keywords)

    def told():
        return [one for one in list(messages) if one[0].startswith("homeassistant/")]

    def names():
        components = json.loads(told()[-1][1])["components"] if told() else {}
        return {one.get("name"): one.get("unique_id") for one in components.values()}

    zone = {"kind": "zone", "points": [[0, 0], [200, 0], [200, 270]], "name": "{{ it's }}"}
    with Mosquitto(tmp_path, "allow_anonymous true") as broker:
        broker.start()
        with subscribed(broker) as messages:
            with run() as client:
                client.post("/boundaries", zone)
                until(lambda: payloads(messages, "edgerun/a door/counts"))
            assert not told()
            with run(home_assistant=True) as client:
                before, (topic, text) = until(names), told()[-1]
                assert re.fullmatch(r"homeassistant/device/\w+/config", topic)
                assert json.loads(text)["state_topic"] == "edgerun/a door/counts"
                parts = json.loads(text)["components"].values()
                assert not any("it's" in one["value_template"] for one in parts)
                client.patch(f"/boundaries?name={quote(zone['name'])}", {"name": "hall"})
                until(lambda: "hall in" in names())
                assert list(names().values()) == list(before.values())
                client.ask("DELETE", "/boundaries?name=hall")
                until(lambda: list(names()) == ["in view"])
                removals = list(json.loads(told()[-2][1])["components"].values())[1:]
                assert [list(one) for one in removals] == [["platform"]] * 4
            with run():
                until(lambda: told()[-1] == (topic, ""))


def test_a_login_is_sent_and_never_shown(tmp_path, caplog):
    secret, logins = f"{PASSWORD}/@#", tmp_path / "logins"
    with Mosquitto(tmp_path, f"password_file {logins}") as broker:
        command = [program("mosquitto_passwd"), "-c", "-b", logins, "me", secret]
        subprocess.run(command, check=True)
        broker.start()
        right, wrong = (
            Broker.from_url(f"mqtt://me:{text}@127.0.0.1:{broker.port}")
            for text in (quote(secret, ""), PASSWORD)
        )
        with publishing(right) as publisher:
            until(lambda: publisher.is_connected)
        with publishing(wrong):
            until(lambda: "refuses the connection (Not authorized)" in caplog.text)
    assert PASSWORD not in caplog.text + repr(wrong)


def test_tls_needs_a_trusted_certificate_and_says_so(tmp_path, caplog, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=broker"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([program("openssl"), *request.split(), *names], check=True, capture_output=True)
    files = f"keyfile {key}", f"certfile {certificate}"
    with Mosquitto(tmp_path, "allow_anonymous true", *files) as broker:
        broker.start()
        address = Broker.from_url(f"mqtts://127.0.0.1:{broker.port}")
        with publishing(address):
            until(lambda: "not trusted (self" in caplog.text)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with publishing(address) as publisher:
            until(lambda: publisher.is_connected)
    with Mosquitto(tmp_path, "allow_anonymous true") as broker:
        broker.start()
        with publishing(Broker.from_url(f"mqtts://127.0.0.1:{broker.port}")):
            until(lambda: "use mqtt://" in caplog.text)


@pytest.mark.parametrize(
    "url",
    [
        "me:{}@broker",
        "http://me:{}@broker",
        "mqtt://me:{}/x@broker",
        "mqtt://me:12/{}@broker",
        "mqtt://me:12#{}@broker",
        "mqtt://me:{}@broker:99999",
        "mqtt://me:{}@",
        "mqtt://me:{}@a..b",
        "mqtt://me:{}@broker/a/+",
    ],
)
def test_a_bad_address_is_refused_without_its_password(url):
    with pytest.raises(InputError, match="--mqtt") as refusal:
        Broker.from_url(url.format(PASSWORD))
    assert PASSWORD not in str(refusal.value)


def test_any_name_is_one_level_of_a_topic_and_can_be_read_back():
    rng = random.Random(0)
    for _ in range(300):
        name = "".join(rng.choices("a é/+#%2F$\0\n\x85\ufffe門", k=rng.randint(1, 8)))
        level = topic_level(name)
        assert (unquote(level), set(level) & set("/+#\0\n\x85\ufffe")) == (name, set())
