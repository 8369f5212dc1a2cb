"""A server, a camera and a broker for the tests, each on loopback at a port of its own."""

import asyncio
import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from paho.mqtt import client as paho
from paho.mqtt import publish
from prometheus_client.parser import text_string_to_metric_families

from edgerun.serve.server import Options, serving
from edgerun.serve.service import Service
from edgerun.serve.store import Store

PASSWORD = "hunter2"
TOKEN = "0123456789abcdef-token"
WIDTH, HEIGHT, RADIUS = 480, 270, 36


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def program(name):
    """Its path. .ci/run lists in EDGERUN_TEST_PROGRAMS those whose tests may not skip."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not path:
        is_promised = name in os.environ.get("EDGERUN_TEST_PROGRAMS", "").split()
        (pytest.fail if is_promised else pytest.skip)(f"needs {name}: apt-get install {name}")
    return path


def ball(x, y=HEIGHT // 2):
    """What the built-in model calls a red circle."""
    picture = np.full((HEIGHT, WIDTH, 3), 225, np.uint8)
    return cv2.circle(picture, (x, y), RADIUS, (60, 70, 220), cv2.FILLED, cv2.LINE_AA)


def encoded(picture, suffix=".png"):
    return cv2.imencode(suffix, picture)[1].tobytes()


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, port, service=None):
        self.port, self.service, self.url = port, service, f"http://127.0.0.1:{port}/"

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def ask(self, method, path, body=None, **headers):
        link = self.connect()
        try:
            link.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
            response = link.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            link.close()

    def get(self, path, **headers):
        return self.ask("GET", path, **headers)

    def post(self, path, body, **headers):
        return self.ask("POST", path, json.dumps(body) if type(body) is dict else body, **headers)

    def patch(self, path, body):
        return self.ask("PATCH", path, json.dumps(body))

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def source(self, index=0):
        return self.get("/status").json["sources"][index]

    def metrics(self):
        """By name and then the labels' values, in the order of the labels' names."""
        families = text_string_to_metric_families(self.get("/metrics").body.decode())
        return {
            (sample.name, *dict(sorted(sample.labels.items())).values()): sample.value
            for family in families
            for sample in family.samples
        }

    @contextmanager
    def stream(self, query=""):
        """An iterator of each server-sent event's name and data."""
        link = self.connect()
        link.request("GET", f"/stream?{query}")
        with link.getresponse() as response:
            assert response.headers["Content-Type"] == "text/event-stream"
            values = (line.decode().split(": ", 1)[1] for line in response if b": " in line)
            yield ((name.strip(), json.loads(next(values))) for name in values)
        link.close()


@contextmanager
def served(model, sources=None, *, boundaries=None, stream_options=None, port=0, **keywords):
    """A client of a server in this process. With no `state` it saves nothing, at any port."""
    options, stream = Options(port=port, **keywords), model
    if sources:
        stream = model.stream(sources, **stream_options or {})
    if boundaries:
        stream.count(boundaries)
    with options.store() if options.state else Store(None, has_broker=bool(options.mqtt)) as store:
        yield from _running(Service(stream, store, loop=options.loop), options)


def _running(service, options):
    started = Queue()

    async def run():
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        try:
            async with serving(service, options) as at:
                started.put((at, lambda: loop.call_soon_threadsafe(stop.set)))
                await stop.wait()
        except Exception as error:
            started.put(error)

    thread = threading.Thread(target=asyncio.run, args=(run(),))
    thread.start()
    if isinstance(outcome := started.get(), Exception):
        raise outcome
    try:
        yield Client(outcome[0], service)
    finally:
        outcome[1]()
        thread.join()
    assert started.empty(), started.get()


class Camera:
    """A Motion JPEG camera that sees a ball. It hangs up on all while `is_dead`."""

    def __init__(self, interval=0.04):
        self.x = 100
        self.is_dead = False
        camera = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if camera.is_dead:
                    return
                if not self.path.startswith("/video"):
                    self.send_error(404)
                    return
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                with suppress(OSError):
                    while not camera.is_dead:
                        jpeg = camera.next_jpeg()
                        head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                        self.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
                        time.sleep(interval)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://admin:{PASSWORD}@127.0.0.1:{self._server.server_port}/video"
        self.page = f"http://127.0.0.1:{self._server.server_port}/"  # to a browser, another site

    def next_jpeg(self):
        return encoded(ball(self.x), ".jpg")

    def roll(self, service, *stops):
        """Moves the ball in steps that each reach a result, however busy the machine is."""
        feed = next(iter(service.feeds.values()))

        def is_seen():
            result = feed.latest and feed.latest[1]
            return result and abs(result.boxes[0, [0, 2]].mean() - self.x) < 6

        for stop in stops:
            while self.x != stop:
                self.x += max(-14, min(stop - self.x, 14))
                until(is_seen)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_dead = True
        self._server.shutdown()
        self._server.server_close()


class Mosquitto:
    """The real broker, which can be stopped and started again at the same port."""

    def __init__(self, folder, *settings):
        self._program, self.port, self._process = program("mosquitto"), free_port(), None
        self._config = folder / "mosquitto.conf"
        # Started by root, it would become a user who cannot read the test's folder.
        user = ["user root"] * (os.geteuid() == 0)
        self._config.write_text(
            "\n".join([*user, f"listener {self.port} 127.0.0.1", *settings, ""])
        )

    def start(self):
        command = [self._program, "-c", self._config]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert any("running" in line for line in self._process.stderr)

    @property
    def is_running(self):
        return self._process is not None

    def publish(self, topic, payload):
        publish.single(topic, payload, qos=1, hostname="127.0.0.1", port=self.port)

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.communicate()
            self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


@contextmanager
def subscribed(broker):
    """A list that fills with topics and payloads. The broker keeps its session while it is away."""
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "reader", clean_session=False)
    messages, confirmed = [], []
    client.on_message = lambda _, __, sent: messages.append((sent.topic, sent.payload.decode()))
    client.on_subscribe = lambda *_: confirmed.append(True)
    client.reconnect_delay_set(0.2, 0.2)
    client.connect("127.0.0.1", broker.port)
    client.subscribe("#", qos=1)
    client.loop_start()
    try:
        until(lambda: confirmed)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()
