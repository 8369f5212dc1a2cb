"""`--mqtt`, against a real Mosquitto."""

import json
import random
import subprocess
from contextlib import contextmanager
from urllib.parse import quote, unquote

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgerun import InputError, Line
from edgerun.serve import mqtt
from edgerun.serve.mqtt import Broker, Publisher, topic_level
from edgerun.serve.store import Store
from tests.serve.rigs import PASSWORD, Mosquitto, program, served, until


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(mqtt, "_SLOWEST_RETRY", 1)
    monkeypatch.setattr(mqtt, "_COUNTS_SECONDS", 0.05)


@contextmanager
def subscribed(broker):
    """A list that fills with topics and payloads. The broker keeps its session while it is away."""
    client = Client(CallbackAPIVersion.VERSION2, "reader", clean_session=False)
    messages, confirmed = [], []
    client.on_message = lambda _, __, sent: messages.append((sent.topic, sent.payload.decode()))
    client.on_subscribe = lambda *_: confirmed.append(True)
    client.connect("127.0.0.1", broker.port)
    client.subscribe("#", qos=1)
    client.loop_start()
    try:
        until(lambda: confirmed)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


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
