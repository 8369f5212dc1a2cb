"""Events and counts to an MQTT broker, which may come and go."""

import logging
import re
import secrets
import ssl
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from edgerun.errors import InputError

MAX_WAITING_EVENTS = 10_000
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_COUNTS_SECONDS = 0.5
_KEEPALIVE_SECONDS = 20
_SLOWEST_RETRY = 10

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
        if re.search(r"^\$|[+#]", prefix) or not prefix.isprintable():
            raise InputError("The prefix in --mqtt cannot hold + or #, or begin with $.")
        user, password = (text and unquote(text) for text in (parts.username, parts.password))
        return cls(host, port, prefix, parts.scheme == "mqtts", user, password)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def topic_level(name: str) -> str:
    """A name as one level of a topic: what MQTT would interpret or refuse is percent-encoded."""
    return "".join(
        char if char.isprintable() and char not in "/+#%" else quote(char, "", errors="replace")
        for char in name
    )


class Publisher:
    """Connects, and connects again, for as long as the `with` block lasts. Never blocks a caller.

    `counts` gives each source's present counts, by its name.
    """

    def __init__(self, broker: Broker, counts: Callable[[], Mapping[str, Any]]) -> None:
        self.lost_events = 0
        self._broker, self._counts = broker, counts
        self._status_topic = f"{broker.prefix}/status"
        self._sent: dict[str, Any] = {}  # the counts that this connection has had
        self._problem: str | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="edgerun-mqtt", daemon=True)
        client = Client(CallbackAPIVersion.VERSION2, f"edgerun-{secrets.token_hex(6)}")
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.uses_tls:
            client.tls_set()
        client.will_set(self._status_topic, "offline", qos=1, retain=True)
        client.max_queued_messages_set(MAX_WAITING_EVENTS)
        client.reconnect_delay_set(1, _SLOWEST_RETRY)
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_disconnect = self._on_disconnect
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
        self._thread.join()
        self._publish_counts()
        # A broker that is told of the disconnection does not publish the will.
        with suppress(RuntimeError, ValueError):  # it is away
            self._client.publish(self._status_topic, "offline", 1, True).wait_for_publish(1)
        self._client.disconnect()
        self._client.loop_stop()

    def publish_event(self, event: Mapping[str, Any]) -> None:
        """The client keeps it until a broker has confirmed it."""
        sent = self._client.publish(
            self._topic(event["source"], "events"), msgspec.json.encode(event), qos=1
        )
        self.lost_events += sent.rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE

    def _run(self) -> None:
        while not self._stop.wait(_COUNTS_SECONDS):
            self._publish_counts()

    def _publish_counts(self) -> None:
        """Only the latest matter, so none is queued for an absent broker."""
        sent = self._sent
        for source, counts in self._counts().items() if self.is_connected else ():
            if counts != sent.get(source):
                payload, sent[source] = msgspec.json.encode(counts), counts
                self._client.publish(self._topic(source, "counts"), payload, retain=True)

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
