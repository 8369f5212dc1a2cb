"""Hands results and events from the stream's thread to HTTP clients, and waits for none of them."""

import asyncio
import heapq
import itertools
import threading
from collections import deque
from collections.abc import Collection
from typing import Any, Literal

import msgspec

Kind = Literal["result", "event"]
# Each kind has its own queue, so that a flood of results costs a slow client no event.
BACKLOG: dict[Kind, int] = {"result": 32, "event": 1000}


class Listener:
    """One client's messages, as server-sent events. Make it on the event loop."""

    def __init__(self, kinds: Collection[Kind], source: str | None) -> None:
        self._source = source
        self._queues = {kind: deque[tuple[int, bytes]](maxlen=BACKLOG[kind]) for kind in kinds}
        self._lost = dict.fromkeys(kinds, 0)
        self._order = itertools.count()
        self._lock = threading.Lock()
        self._loop, self._has_news = asyncio.get_running_loop(), asyncio.Event()

    def wants(self, kind: Kind, source: str) -> bool:
        return kind in self._queues and self._source in (None, source)

    def put(self, kind: Kind, message: bytes) -> None:
        """Safe from any thread. A full queue loses its oldest message."""
        with self._lock:
            was_idle, queue = not any(self._queues.values()), self._queues[kind]
            self._lost[kind] += len(queue) == queue.maxlen
            queue.append((next(self._order), message))
        if was_idle:
            self._loop.call_soon_threadsafe(self._has_news.set)

    async def take(self, seconds: float) -> bytes:
        """Wait this long for a message. Gives all that there are, after a count of those lost."""
        alarm = self._loop.call_later(seconds, self._has_news.set)
        await self._has_news.wait()
        alarm.cancel()
        self._has_news.clear()
        with self._lock:
            messages = [message for _, message in heapq.merge(*self._queues.values())]
            lost, self._lost = self._lost, dict.fromkeys(self._lost, 0)
            for queue in self._queues.values():
                queue.clear()
        return b"".join([encode("lost", lost), *messages] if any(lost.values()) else messages)


def encode(name: str, values: Any) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(values))
