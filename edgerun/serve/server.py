"""`serve` and its options: starts the server's parts in order, and stops them in reverse."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgerun.errors import InputError, printable
from edgerun.model import Model
from edgerun.serve.access import check_exposure
from edgerun.serve.connections import listening
from edgerun.serve.frigate import FrigateDetector, bind_address
from edgerun.serve.metrics import Metrics
from edgerun.serve.mqtt import Broker, Publisher, check_prefix
from edgerun.serve.service import Service
from edgerun.serve.store import Store, database_path
from edgerun.serve.web import Site
from edgerun.streaming.stream import Stream
from edgerun.tracking.boundary import Anchor


@dataclass(frozen=True)
class Options:
    """The server's own settings. They are checked here, before a model has to load."""

    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    read_token: str | None = field(default=None, repr=False)
    mqtt: str | None = field(default=None, repr=False)
    home_assistant: bool | str = False
    frigate: str | None = None
    state: str | os.PathLike[str] | None = None
    loop: bool = False
    anchor: Anchor = "center"  # of a line or zone that is posted with none
    settings_file: Path | None = None  # which the database is named after

    def __post_init__(self) -> None:
        check_exposure(self.host, self.token, self.read_token)
        if not (isinstance(self.port, int) and 0 <= self.port < 1 << 16):
            raise InputError(f"A port is a number from 0 to 65535, not {self.port!r}.")
        if str(self.discovery_prefix).lower() in ("true", "false", "yes", "no", "on", "off"):
            raise InputError("home_assistant is true or false, with no quotes, or a topic prefix.")
        if self.broker is None and self.home_assistant:
            raise InputError("Home Assistant is reached through MQTT. Give --mqtt as well.")
        check_prefix(self.discovery_prefix or "", "home_assistant")
        if self.frigate is not None:
            bind_address(self.frigate)

    @property
    def broker(self) -> Broker | None:
        return Broker.from_url(self.mqtt) if self.mqtt else None

    @property
    def discovery_prefix(self) -> str | None:
        return "homeassistant" if self.home_assistant is True else self.home_assistant or None

    def store(self) -> Store:
        path = database_path(self.state, self.settings_file, self.port)
        return Store(path, has_broker=bool(self.mqtt))


def serve(
    stream: Stream | Model,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    read_token: str | None = None,
    mqtt: str | None = None,
    home_assistant: bool | str = False,
    frigate: str | None = None,
    state: str | os.PathLike[str] | None = None,
    loop: bool = False,
) -> None:
    """Run a stream behind the live page, HTTP, metrics and MQTT, and remember what it counts.

    It returns at SIGINT or SIGTERM, or when another thread closes the stream. A lost frame is
    logged. Any other error, such as one in a step of your own, is raised.

    >>> serve(model.stream(camera, track=True).count(Line((320, 0), (320, 480), name="door")))

    Args:
        stream: One that has not begun. A `Model` serves only posted pictures, and Frigate.
        host, port: Where to listen. Any host but loopback needs a token.
        token: What clients must send.
        read_token: A second token, which may only read numbers.
        mqtt: `mqtt://[USER:PASSWORD@]HOST[:PORT][/PREFIX]`, for events and counts.
        home_assistant: Announce the counts to it. Text is a discovery prefix other than its usual.
        frigate: The ipc:// or tcp:// address at which to be Frigate's detector.
        state: The database's folder. By default it is ~/.local/state/edgerun.
        loop: Start a file again when it ends.
    """
    if not isinstance(stream, Stream | Model):
        raise InputError(f"serve takes what model.stream returns, not a {type(stream).__name__}.")
    options = Options(host, port, token, read_token, mqtt, home_assistant, frigate, state, loop)
    with options.store() as store:
        run(stream, options, store, logging.getLogger("edgerun").info)


def run(served: Stream | Model, options: Options, store: Store, say: Callable[[str], None]) -> None:
    """`say` is told where it listens."""

    async def until_end() -> None:
        service = Service(served, store, loop=options.loop, anchor=options.anchor)
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def end(*_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed already
                loop.call_soon_threadsafe(stop.set)

        service.end.add_done_callback(end)
        with _on_signals(end):
            async with serving(service, options) as port:
                say(_greeting(service, options, port))
                await stop.wait()
        if service.end.done():
            service.end.result()

    asyncio.run(until_end())


@asynccontextmanager
async def serving(service: Service, options: Options) -> AsyncIterator[int]:
    """Runs the service and all that shares it. Gives the port."""
    async with AsyncExitStack() as stack:
        mqtt = frigate = None
        if options.frigate is not None:
            if not service.has_boxes:
                task = service.model.info.task
                raise InputError(f"Frigate needs boxes, and a model of task {task!r} gives none.")
            frigate = stack.enter_context(FrigateDetector(service.model, options.frigate))
        if broker := options.broker:
            mqtt = Publisher(broker, service.store, service.stored_counts, options.discovery_prefix)
            stack.enter_context(mqtt)  # before the service, so that it sends that one's last events
        stack.enter_context(service)
        site = Site(service, Metrics(service, mqtt, frigate), options.token, options.read_token)
        yield await stack.enter_async_context(listening(site.app, options.host, options.port))


@contextmanager
def _on_signals(handler: Callable[..., None]) -> Iterator[None]:
    """The program gets its own handlers back. Only the main thread can have any."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    loop, before = asyncio.get_running_loop(), {n: signal.getsignal(n) for n in numbers}
    for number in numbers:
        loop.add_signal_handler(number, handler)
    try:
        yield
    finally:
        for number, old in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, old)


def _greeting(service: Service, options: Options, port: int) -> str:
    host, store = options.host or "0.0.0.0", service.store
    address = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    login = "" if options.token is None else ", to holders of the token"
    data = f"Its data is in {store.path}" if store.is_saving else "Nothing is saved"
    where = f"Serving {service.name} on {service.model.device} at {address}{login}"
    return f"{printable(where)}\n{printable(data)}"
