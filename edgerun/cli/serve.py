"""`edgerun serve`"""

import asyncio
import signal
from typing import TYPE_CHECKING, Any

import click

from edgerun.cli.flags import (
    model_flags,
    open_model,
    option_flags,
    record_flags,
    stream_flags,
    take_stream_flags,
)
from edgerun.cli.predict.counting import counting_flags, place
from edgerun.cli.predict.sources import Pictures, input_files, parse_sources
from edgerun.core.limits import MAX_SOURCES
from edgerun.errors import InputError, printable
from edgerun.tracking.boundary import Anchor
from edgerun.tracking.placement import Placement

if TYPE_CHECKING:
    from edgerun.serve.server import Endpoints
    from edgerun.serve.service import Service


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("arguments", metavar="[SOURCES...]", nargs=-1, envvar="EDGERUN_SOURCES")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0 takes a free one.",
)
@click.option("--token", envvar="EDGERUN_TOKEN", help="What clients must send. Or EDGERUN_TOKEN.")
@click.option(
    "--mqtt",
    metavar="URL",
    envvar="EDGERUN_MQTT",
    help="Publish events and counts to mqtt://[USER:PASSWORD@]HOST[:PORT][/PREFIX]. "
    "Or EDGERUN_MQTT.",
)
@click.option("--frigate", metavar="ENDPOINT", help="Be Frigate's detector at ipc:// or tcp://.")
@click.option("--loop", is_flag=True, help="Start a file again when it ends.")
@click.option("--tiles", is_flag=True, help="Also look in tiles, for small objects.")
@counting_flags
@stream_flags
@record_flags
@model_flags
@option_flags
def serve(
    source: str,
    arguments: tuple[str, ...],
    host: str,
    port: int,
    token: str | None,
    mqtt: str | None,
    frigate: str | None,
    loop: bool,
    tiles: bool,
    track: bool,
    lines: list[Placement],
    zones: list[Placement],
    anchor: Anchor,
    **flags: Any,
) -> None:
    """Share MODEL: a live page of SOURCES, HTTP, metrics, MQTT and Frigate.

    SOURCES are as for `predict`, or in EDGERUN_SOURCES, which keeps passwords off the command
    line. Files play at their own pace.
    """
    try:
        from edgerun.serve.mqtt import Broker
        from edgerun.serve.server import Endpoints
        from edgerun.serve.service import Service, Watched
    except ImportError as error:
        # By name, since installing edgerun again would replace a board's numpy and OpenCV.
        raise click.ClickException(
            f"edgerun serve needs the serve extra ({error}). To get it, run: "
            "pip install -U aiohttp paho-mqtt prometheus-client pyzmq"
        ) from error

    broker = None if mqtt is None else Broker.from_url(mqtt)
    endpoints = Endpoints(host, port, token, broker, frigate)
    # A file's name need not be text that JSON and MQTT can carry.
    sources = {printable(name): one for name, one in parse_sources(arguments).items()}
    if len(sources) > MAX_SOURCES:
        raise click.UsageError(f"There are {len(sources)} sources; the limit is {MAX_SOURCES}.")
    if missing := [path for path in input_files(sources) if not path.exists()]:
        raise InputError(f"There is no file or folder {missing[0]}.")
    if not sources and (track or lines or zones or mqtt):
        raise click.UsageError("--track, --line, --zone and --mqtt need SOURCES to watch.")
    if flags["record_mb"] and flags["record"] is None:
        raise click.UsageError("--record-mb needs --record DIR.")
    track = track or bool(lines or zones)
    watched = Watched(
        {name: s.paths if isinstance(s, Pictures) else s.address for name, s in sources.items()},
        place([*lines, *zones], sources, anchor),
        anchor,
        loop,
        {**take_stream_flags(flags), "tiles": tiles, "track": track},
    )
    with open_model(source, flags, to_track=track) as model:
        asyncio.run(_serve_until_signal(Service(model, watched), endpoints))


async def _serve_until_signal(service: "Service", endpoints: "Endpoints") -> None:
    from edgerun.serve.server import serving, wait_for_end

    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, stop.set)
    async with serving(service, endpoints) as port:
        model, host = service.model, endpoints.host or "0.0.0.0"
        address = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        login = "" if endpoints.token is None else ", to holders of the token"
        text = f"Serving {service.name} on {model.device} at {address}{login}"
        click.echo(printable(text), err=True)
        await wait_for_end(service, stop)
