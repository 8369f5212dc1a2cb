"""Starts the parts in order, and stops them in good order."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from edgerun.errors import InputError
from edgerun.serve.access import check_exposure
from edgerun.serve.connections import listening
from edgerun.serve.frigate import FrigateDetector, bind_address
from edgerun.serve.metrics import Metrics
from edgerun.serve.mqtt import Broker, Publisher
from edgerun.serve.service import Service
from edgerun.serve.web import Site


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
        site = Site(service, Metrics(service, mqtt, frigate), endpoints.token)
        yield await stack.enter_async_context(listening(site.app, endpoints.host, endpoints.port))


async def wait_for_end(service: Service, stop: asyncio.Event) -> None:
    """Returns once `stop` is set, or raises what ended the service."""
    loop = asyncio.get_running_loop()
    service.failure.add_done_callback(lambda _: loop.call_soon_threadsafe(stop.set))
    await stop.wait()
    if service.failure.done():
        service.failure.result()
