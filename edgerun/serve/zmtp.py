"""A ZeroMQ REP socket, as ZMTP 3.0 defines it (rfc.zeromq.org/spec/23), with bounded memory.

libzmq gathers every part of a message before it shows the first, and has no limit on their number.
"""

import mmap
import selectors
import socket
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from time import monotonic

MAX_CLIENTS = 8
MAX_PARTS = 8
MAX_MESSAGE_BYTES = 1 << 24  # a 1280x1280 region has 5 MB
_MAPPED_BYTES = 1 << 21  # larger parts are mapped, since the heap would not give them back
_POLL_SECONDS = 0.1
_MORE, _LONG, _COMMAND = 1, 2, 4  # a frame's flags
_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
_READY = b"\x05READY\x0bSocket-Type\0\0\0\x03REP"

Answer = Callable[[list[memoryview]], bytes]


def _frame(flags: int, body: bytes) -> bytes:
    if len(body) < 256:
        return bytes([flags, len(body)]) + body
    return bytes([flags | _LONG]) + len(body).to_bytes(8, "big") + body


class _Client:
    def __init__(self, link: socket.socket, answer: Answer) -> None:
        link.setblocking(False)  # replies are short, so only one who reads none fills the buffer
        self.link, self._answer = link, answer
        self.has_asked, self.used_at = False, monotonic()
        self.steps = self._converse()

    def _converse(self) -> Generator[None, None, None]:
        """Yields to wait for more bytes, and returns to hang up."""
        with suppress(OSError):
            self.link.sendall(_GREETING)
            greeting = yield from self._read(len(_GREETING))
            if greeting[0] != 0xFF or greeting[10] < 3 or greeting[12:32] != _GREETING[12:32]:
                return
            self.link.sendall(_frame(_COMMAND, _READY))
            while parts := (yield from self._message()):
                if not all(parts):  # an empty part ends the envelope, which the reply repeats
                    body = parts.index(memoryview(b"")) + 1
                    envelope = b"".join(_frame(_MORE, bytes(part)) for part in parts[:body])
                    self.link.sendall(envelope + _frame(0, self._answer(parts[body:])))
                    self.has_asked, self.used_at = True, monotonic()
                parts.clear()

    def _message(self) -> Generator[None, None, list[memoryview]]:
        """Its parts, or none if it is past a limit."""
        parts: list[memoryview] = []
        while len(parts) < MAX_PARTS:
            (flags,) = yield from self._read(1)
            size = int.from_bytes((yield from self._read(8 if flags & _LONG else 1)), "big")
            if size + sum(map(len, parts)) > MAX_MESSAGE_BYTES:
                break
            parts.append((yield from self._read(size)))
            if flags & _COMMAND:
                parts.pop()
            elif not flags & _MORE:
                return parts
        return []

    def _read(self, size: int) -> Generator[None, None, memoryview]:
        rest = whole = memoryview(mmap.mmap(-1, size) if size > _MAPPED_BYTES else bytearray(size))
        while rest:
            yield
            if not (count := self.link.recv_into(rest)):
                raise ConnectionResetError
            rest = rest[count:]
        return whole


def reply(listener: socket.socket, answer: Answer, stop: threading.Event) -> None:
    """Answers one request at a time until `stop` is set, and then closes `listener`."""
    clients: dict[object, _Client] = {}

    def hang_up(client: _Client) -> None:
        selector.unregister(client.link)
        clients.pop(client.link).link.close()
        client.steps.close()

    def accept() -> _Client | None:
        try:
            link, _ = listener.accept()
        except OSError:  # it has gone again, or no file can be opened just now
            stop.wait(_POLL_SECONDS)
            return None
        if len(clients) >= MAX_CLIENTS:  # ZeroMQ's clients connect again by themselves
            hang_up(min(clients.values(), key=lambda one: (one.has_asked, one.used_at)))
        selector.register(link, selectors.EVENT_READ)
        return clients.setdefault(link, _Client(link, answer))

    listener.setblocking(False)
    with listener, selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while not stop.is_set():
            for key, _ in selector.select(_POLL_SECONDS):
                if client := accept() if key.fileobj is listener else clients.get(key.fileobj):
                    try:
                        next(client.steps)
                    except StopIteration:
                        hang_up(client)
        for client in list(clients.values()):
            hang_up(client)
