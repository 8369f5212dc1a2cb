"""Starts the parts in order, and stops them in good order."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.http import HttpProcessingError

from edgerun.errors import InputError
from edgerun.serve.access import check_exposure
from edgerun.serve.frigate import FrigateDetector, bind_address
from edgerun.serve.metrics import Metrics
from edgerun.serve.mqtt import Broker, Publisher
from edgerun.serve.service import Service
from edgerun.serve.web import Site

_CONNECTIONS_WAITING = 1024  # past this the kernel makes a client try again, a second later
_GRACE_SECONDS = 3.0  # for the requests under way when it stops


def _without_request(record: logging.LogRecord) -> bool:
    """aiohttp's error for a malformed request quotes the line, which may hold the token."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg += ": it is not valid HTTP. Does a header end in a carriage return?"
        record.exc_info = None
    return True


_http_log = logging.getLogger("edgerun.http")
_http_log.addFilter(_without_request)


@dataclass(frozen=True)
class Endpoints:
    """Where it listens and publishes. Checked as it is made, before a model has to load."""

    host: str
    port: int  # 0 takes a free one
    token: str | None = field(default=None, repr=False)
    mqtt: Broker | None = None
    frigate: str | None = None

    def __post_init__(self) -> None:
        check_exposure(self.host, self.token)
        if self.frigate is not None:
            bind_address(self.frigate)


@asynccontextmanager
async def serving(service: Service, endpoints: Endpoints) -> AsyncIterator[int]:
    """Runs the service and all that shares it. Gives the port."""
    async with AsyncExitStack() as stack:
        mqtt = frigate = None
        if endpoints.frigate is not None:
            if not service.has_boxes:
                task = service.model.info.task
                raise InputError(f"Frigate needs boxes, and a model of task {task!r} gives none.")
            frigate = stack.enter_context(FrigateDetector(service.model, endpoints.frigate))
        if endpoints.mqtt is not None:
            mqtt = stack.enter_context(Publisher(endpoints.mqtt, service.counts))
            service.event_sinks.append(mqtt.publish_event)
        stack.enter_context(service)
        runner = web.AppRunner(
            Site(service, Metrics(service, mqtt, frigate), endpoints.token).app,
            logger=_http_log,
            access_log=None,
            auto_decompress=False,  # or a small body could unpack past the limits
            handler_cancellation=True,  # a client that has gone gives up its place
            shutdown_timeout=_GRACE_SECONDS,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        host, port = endpoints.host, endpoints.port
        try:
            await web.TCPSite(runner, host, port, backlog=_CONNECTIONS_WAITING).start()
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else "no such address"
            raise InputError(
                f"Cannot listen on {host} at port {port}: {cause}. Choose another --host or --port."
            ) from error
        yield runner.addresses[0][1]


async def wait_for_end(service: Service, stop: asyncio.Event) -> None:
    """Returns once `stop` is set, or raises what ended the service."""
    loop = asyncio.get_running_loop()
    service.failure.add_done_callback(lambda _: loop.call_soon_threadsafe(stop.set))
    await stop.wait()
    if service.failure.done():
        service.failure.result()
