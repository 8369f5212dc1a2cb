"""Events and counts to an MQTT broker, which may come and go."""

import hashlib
import logging
import re
import socket
import ssl
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgerun.errors import InputError
from edgerun.serve import discovery
from edgerun.serve.store import Store

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_COUNTS_SECONDS = 0.5
_KEEPALIVE_SECONDS = 20
_SLOWEST_RETRY = 10
_EVENTS_IN_FLIGHT = 20
_PARTING_SECONDS = 2.0  # for the last events, when the server stops

_log = logging.getLogger("edgerun")


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    prefix: str  # of every topic
    uses_tls: bool
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @classmethod
    def from_url(cls, url: str) -> "Broker":
        """No message repeats the address: in a mistyped one, the password could be anywhere."""
        try:
            parts = urlsplit(url.strip())
            port = _PORTS[parts.scheme] if parts.port is None else parts.port
            host = (parts.hostname or "").encode("idna").decode()
            has_rest = "@" in parts.path or "?" in url or "#" in url
            is_valid = parts.scheme in _PORTS and host and port and not has_rest
        except (ValueError, KeyError):
            is_valid = False
        if not is_valid:
            raise InputError(
                "--mqtt takes an address that begins with mqtt:// or mqtts://, then has "
                "[USER:PASSWORD@]HOST[:PORT][/PREFIX]. In a password, write / as %2F, ? as %3F "
                "and # as %23."
            ) from None
        prefix = unquote(parts.path).strip("/") or "edgerun"
        check_prefix(prefix, "--mqtt")
        user, password = (text and unquote(text) for text in (parts.username, parts.password))
        return cls(host, port, prefix, parts.scheme == "mqtts", user, password)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def check_prefix(prefix: str, setting: str) -> None:
    if re.search(r"^\$|[+#]", prefix) or not prefix.isprintable():
        raise InputError(f"The prefix in {setting} cannot hold + or #, or begin with $.")


def topic_level(name: str) -> str:
    """A name as one level of a topic: what MQTT would interpret or refuse is percent-encoded."""
    return "".join(
        char if char.isprintable() and char not in "/+#%" else quote(char, "", errors="replace")
        for char in name
    )


class Publisher:
    """Connects, and connects again, for as long as the `with` block lasts. Never blocks a caller.

    Args:
        store: Has the events, and keeps each until the broker has confirmed it.
        counts: Gives each source's counts, by its name, with only the totals that are stored.
        home_assistant: The prefix of its discovery topics, if the sources are to be announced.
    """

    def __init__(
        self,
        broker: Broker,
        store: Store,
        counts: Callable[[], Mapping[str, Any]],
        home_assistant: str | None = None,
    ) -> None:
        self._broker, self._store, self._counts = broker, store, counts
        self._home_assistant = home_assistant
        self._status_topic = f"{broker.prefix}/status"
        # What this connection has published: each source's counts, and under None the discovery.
        self._sent: dict[str | None, Any] = {}
        self._last_event = 0  # the number of the last that the client has been given
        self._in_flight: dict[int, int] = {}  # the events' numbers by message id
        self._acknowledged: deque[int] = deque()  # message ids, from the client's thread
        self._problem: str | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="edgerun-mqtt", daemon=True)
        client = Client(CallbackAPIVersion.VERSION2, _client_id(broker, store))
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.uses_tls:
            client.tls_set()
        client.will_set(self._status_topic, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, _SLOWEST_RETRY)
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        self._client = client

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected()

    def __enter__(self) -> "Publisher":
        self._client.connect_async(self._broker.host, self._broker.port, _KEEPALIVE_SECONDS)
        self._client.loop_start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._store.has_news.set()
        self._thread.join()
        deadline = monotonic() + _PARTING_SECONDS
        while self._publish_events() and self.is_connected and monotonic() < deadline:
            self._wait(0.05)
        self._store.save()
        self._publish_counts()
        if self._in_flight or self._store.undelivered(self._last_event, 1):
            fate = "go out after the next start" if self._store.is_saving else "are lost"
            _log.warning("Events that the MQTT broker %s has not had %s.", self._broker, fate)
        # A broker that is told of the disconnection does not publish the will.
        with suppress(RuntimeError, ValueError):  # it is away
            self._client.publish(self._status_topic, "offline", 1, True).wait_for_publish(1)
        self._client.disconnect()
        self._client.loop_stop()

    def _run(self) -> None:
        due = 0.0
        while not self._stop.is_set():
            self._publish_events()
            if monotonic() >= due:
                self._publish_counts()
                due = monotonic() + _COUNTS_SECONDS
            self._wait(due - monotonic())

    def _wait(self, seconds: float) -> None:
        self._store.has_news.wait(seconds)
        self._store.has_news.clear()

    def _publish_events(self) -> bool:
        """Gives whether any is unacknowledged. The client repeats those when it reconnects."""
        in_flight = self._in_flight
        while self._acknowledged:
            if number := in_flight.pop(self._acknowledged.popleft(), None):
                self._store.confirm(number)
        if self.is_connected:
            for event in self._store.undelivered(
                self._last_event, _EVENTS_IN_FLIGHT - len(in_flight)
            ):
                sent = self._client.publish(self._topic(event.source, "events"), event.payload, 1)
                self._last_event = in_flight[sent.mid] = event.number
        return bool(in_flight)

    def _publish_counts(self) -> None:
        """Only the latest matter, so none is queued for an absent broker."""
        if not self.is_connected:
            return
        sent, everything, has_totals = self._sent, self._counts(), self._store.knows_totals
        if has_totals:
            self._announce(everything, sent)
        for source, counts in everything.items():
            if counts != sent.get(source):
                payload, sent[source] = msgspec.json.encode(counts), counts
                # A message with no totals must not replace the one that the broker retains.
                self._client.publish(self._topic(source, "counts"), payload, retain=has_totals)

    def _announce(self, everything: Mapping[str, Any], sent: dict[str | None, Any]) -> None:
        """To Home Assistant. With that off, this takes back what an earlier run announced."""
        devices, notes = {}, self._store.notes
        for source, counts in everything.items() if self._home_assistant else ():
            topics = self._topic(source, "counts"), self._status_topic
            key, device = discovery.device_of(notes["id"], source, counts, *topics)
            devices[f"{self._home_assistant}/device/{key}/config"] = device
        if devices == sent.get(None):
            return
        sent[None], before = devices, notes.get("home_assistant", {})
        for topic, message in discovery.messages(before, devices):
            payload = b"" if message is None else msgspec.json.encode(message)
            self._client.publish(topic, payload, 1, retain=True)
        if devices != before:
            self._store.note("home_assistant", devices)

    def _topic(self, source: str, leaf: str) -> str:
        return f"{self._broker.prefix}/{topic_level(source)}/{leaf}"

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure:
            self._warn(f"refuses the connection ({reason})")
            return
        if self._problem:
            _log.warning("The MQTT broker %s is back.", self._broker)
        self._problem, self._sent = None, {}  # a restarted broker may have forgotten them
        client.publish(self._status_topic, "online", retain=True)
        self._store.has_news.set()

    def _on_publish(self, _client: Client, _data: Any, message_id: int, *_: Any) -> None:
        self._acknowledged.append(message_id)
        self._store.has_news.set()

    def _on_connect_fail(self, *_: Any) -> None:
        error = sys.exc_info()[1]  # paho calls this while it handles the error
        if isinstance(error, ssl.SSLCertVerificationError):
            self._warn(
                f"has a certificate that is not trusted ({error.verify_message.rstrip('.')}). "
                "For an authority of your own, set SSL_CERT_FILE to its certificate"
            )
        elif self._broker.uses_tls and isinstance(error, ssl.SSLError | ConnectionResetError):
            self._warn("does not complete a TLS handshake. For a port with no TLS, use mqtt://")
        else:
            self._warn("cannot be reached")

    def _on_disconnect(self, *_: Any) -> None:
        if not self._problem and not self._stop.is_set():
            self._warn("has gone")

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            _log.warning("The MQTT broker %s %s. Still trying.", self._broker, problem)
        self._problem = problem


def _client_id(broker: Broker, store: Store) -> str:
    """The same at each start, and unlike any other server's.

    The broker then drops a connection that a power cut left open. Otherwise that one's will would
    arrive half a minute later, and leave the status at `offline`.
    """
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    facts = machine, socket.gethostname(), broker.prefix, str(store.path or store.start_id)
    return f"edgerun-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]}"
