"""A server from a settings file, killed again and again while its broker comes and goes."""

import http.client
import json
import os
import random
import re
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from edgerun.serve.store import SAVE_SECONDS
from tests.serve.rigs import Camera, Client, Mosquitto, subscribed, until

SETTINGS = """
version = 1
port = 0
state = "state"
mqtt = "mqtt://127.0.0.1:{port}/shop"

[model]
path = "shapes"
device_options = {{ threads = 1 }}

[then.again]
path = "shapes"
per = "track"
device_options = {{ threads = 1 }}

[sources.door]
address = "${{DOOR}}"
lines.entrance = {{ points = [["50%", "0%"], ["50%", "100%"]] }}

[sources.yard]
address = "${{YARD}}"
zones.left = {{ points = [[0, 0], [230, 0], [230, 270], [0, 270]] }}
"""
# Each server does its imports and loads the kernels while the one before it still runs.
_STANDBY = """
import edgerun.cli, edgerun.serve
edgerun.Model("shapes").close(), edgerun.Tracker()
input()
edgerun.cli.main()
"""


class Swing(Camera):
    """Its ball goes to and fro over the middle, about twice a second."""

    def __init__(self):
        super().__init__(interval=0.06)
        self.x, self._step = 240, 13

    def next_jpeg(self):
        if abs(self.x + self._step - 240) > 52:
            self._step = -self._step
        self.x += self._step
        return super().next_jpeg()


class Outcome(NamedTuple):
    stored: int  # events
    undelivered: int  # of those
    lost: int  # events that a client had been told of, and that a kill took
    longest_loss: float  # seconds from such an event to its kill
    published: int  # messages with totals
    falls: int  # of a total, from one of those to the next
    is_consistent: bool  # the last published totals are those of the stored events


def _standby(stack, file, environment):
    command, pipes = [sys.executable, "-c", _STANDBY, "serve", file], {"stdin": -1, "stderr": -1}
    server = stack.enter_context(subprocess.Popen(command, env=environment, text=True, **pipes))
    stack.callback(server.kill)
    return server


def _start(server):
    print(file=server.stdin, flush=True)
    log = []
    for line in server.stderr:
        if line.startswith("Serving"):
            return Client(int(re.search(r":(\d+)/", line)[1]))
        log.append(line)
    raise AssertionError("".join(log))


def _listen(client, heard):
    with (
        suppress(OSError, http.client.HTTPException, RuntimeError, ValueError),
        client.stream("only=event") as events,
    ):
        for _, event in events:
            heard.append(event)


def _await_commit(client):
    def stored():
        time.sleep(0.1)
        return sum(n for key, n in client.metrics().items() if key[0] == "edgerun_crossings_total")

    before = stored()
    until(lambda: stored() > before, 120)


def crash(folder, kills, seed=0):
    rng, file, told = random.Random(seed), folder / "shop.toml", {}
    saved = "allow_anonymous true", "persistence true", f"persistence_location {folder}/"
    with Swing() as door, Swing() as yard, Mosquitto(folder, *saved) as broker:
        file.write_text(SETTINGS.format(port=broker.port))
        environment = os.environ | {"DOOR": door.address, "YARD": yard.address}
        broker.start()
        with subscribed(broker) as messages, ExitStack() as stack:
            standby = _standby(stack, file, environment)
            for number in range(kills):
                client, server, heard = _start(standby), standby, []
                standby = _standby(stack, file, environment)
                listener = threading.Thread(target=_listen, args=(client, heard))
                listener.start()
                until(heard.copy, 120)
                if rng.random() < 0.6:
                    broker.stop() if broker.is_running else broker.start()
                if number % 2 == 0:  # the others may end before they have stored anything
                    _await_commit(client)
                time.sleep(rng.uniform(0, SAVE_SECONDS * 1.1))
                server.kill()
                killed_at = time.time()
                server.wait(), listener.join()
                told |= {event["id"]: killed_at - event["timestamp"] for event in heard}
            if not broker.is_running:
                broker.start()
            door.is_dead = yard.is_dead = True
            client = _start(standby)
            until(lambda: client.metrics()["edgerun_mqtt_up",], 60)
            standby.terminate()
            assert standby.wait(30) == 0
            broker.publish("end", "")  # the broker passes messages on in order
            until(lambda: ("end", "") in messages, 60)
    return _judge(folder / "state" / "shop.sqlite", told, messages)


def _judge(database, told, messages):
    with closing(sqlite3.connect(database)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        events = [json.loads(text) for (text,) in db.execute("SELECT payload FROM events")]
    stored = {event["id"] for event in events}
    delivered = {json.loads(text)["id"] for topic, text in messages if topic.endswith("/events")}
    counts = [json.loads(text) for topic, text in messages if topic.endswith("/counts")]
    latest, falls = Counter(), 0
    for shape in (shape for one in counts for shape in one["boundaries"]):
        for way in "in", "out":
            total = sum(shape[way].values())
            falls += total < latest[shape["name"], way]
            latest[shape["name"], way] = total
    visits = [one for one in events if one["reason"] not in ("started", "stopped")]
    ages = [age for key, age in told.items() if key not in stored]
    return Outcome(
        len(stored),
        len(stored - delivered),
        len(ages),
        max(ages, default=0.0),
        len(counts),
        falls,
        +latest == Counter((one["name"], one["direction"]) for one in visits),
    )
