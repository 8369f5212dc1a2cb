"""`edgerun serve`"""

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from edgerun.cli.flags import (
    model_arguments,
    model_flags,
    option_flags,
    record_flags,
    stream_flags,
    take_stream_flags,
)
from edgerun.cli.predict.sources import Pictures, input_files, parse_sources
from edgerun.cli.stages import counting_flags, place, then_flag
from edgerun.core.limits import MAX_SOURCES, user_path
from edgerun.errors import InputError, printable

if TYPE_CHECKING:
    from edgerun.serve.setup import Setup

# These may go with a settings file, and override it.
_SERVER_FLAGS = (
    *("host", "port", "token", "read_token", "state"),
    *("mqtt", "home_assistant", "frigate", "loop"),
)


@click.command()
@click.argument("source", metavar="MODEL|FILE.toml")
@click.argument("arguments", metavar="[SOURCES...]", nargs=-1, envvar="EDGERUN_SOURCES")
@click.option("--check", is_flag=True, help="Test the settings and the models' files, and stop.")
@click.option("--host", help="Any but loopback needs a token.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="0 takes a free one.  [default: 8000]")
@click.option("--token", envvar="EDGERUN_TOKEN", help="What clients must send. Or EDGERUN_TOKEN.")
@click.option(
    "--read-token",
    envvar="EDGERUN_READ_TOKEN",
    help="A second token, which may only read numbers. Or EDGERUN_READ_TOKEN.",
)
@click.option(
    "--state",
    metavar="FOLDER",
    help="Keep lines, totals and events here.  [default: ~/.local/state/edgerun]",
)
@click.option(
    "--mqtt",
    metavar="URL",
    envvar="EDGERUN_MQTT",
    help="Publish events and counts to mqtt://[USER:PASSWORD@]HOST[:PORT][/PREFIX]. "
    "Or EDGERUN_MQTT.",
)
@click.option(
    "--home-assistant", is_flag=True, default=None, help="Announce the counts to it, over MQTT."
)
@click.option("--frigate", metavar="ENDPOINT", help="Be Frigate's detector at ipc:// or tcp://.")
@click.option("--loop", is_flag=True, default=None, help="Start a file again when it ends.")
@click.option("--tiles", is_flag=True, help="Also look in tiles, for small objects.")
@then_flag
@counting_flags
@stream_flags
@record_flags
@model_flags
@option_flags
def serve(source: str, check: bool, **flags: Any) -> None:
    """Share MODEL: a live page of SOURCES, HTTP, metrics, MQTT and Frigate.

    SOURCES are as for `predict`, or in EDGERUN_SOURCES, which keeps passwords off the command
    line. Files play at their own pace. FILE.toml holds the models, sources, lines and outputs.
    """
    try:
        from edgerun.serve.server import Options, run
        from edgerun.serve.settings import read_settings
    except ImportError as error:
        # By name, since installing edgerun again would replace a board's numpy and OpenCV.
        raise click.ClickException(
            f"edgerun serve needs the serve extra ({error}). To get it, run: "
            "pip install -U aiohttp paho-mqtt prometheus-client"
        ) from error

    given = {name: value for name in _SERVER_FLAGS if (value := flags.pop(name)) is not None}
    if source.lower().endswith(".toml"):
        _refuse_flags(flags, source)
        setup, stated = read_settings(user_path(source))
        options = Options(**stated | given)
    else:
        options = Options(**given, anchor=flags["anchor"])
        setup = _setup(source, has_broker=bool(options.mqtt), **flags)
    if check:
        setup.check()
        click.echo(printable(f"{source} is in order. No device, camera or broker was tried."))
        return
    with options.store() as store, ExitStack() as opened:
        run(setup.open(opened), options, store, partial(click.echo, err=True))


def _refuse_flags(flags: dict[str, Any], file: str) -> None:
    context = click.get_current_context()
    for flag in context.command.params:
        origin = context.get_parameter_source(flag.name or "")
        if flag.name in flags and origin == ParameterSource.COMMANDLINE:
            what = flag.opts[0] if isinstance(flag, click.Option) else "a source"
            raise click.UsageError(printable(f"With a settings file, {what} belongs in {file}."))


def _setup(source: str, *, has_broker: bool, **flags: Any) -> "Setup":
    from edgerun.serve.setup import ModelCall, Setup

    # A file's name need not be text that JSON and MQTT can carry.
    sources = {printable(n): one for n, one in parse_sources(flags.pop("arguments")).items()}
    if len(sources) > MAX_SOURCES:
        raise click.UsageError(f"There are {len(sources)} sources; the limit is {MAX_SOURCES}.")
    if missing := [path for path in input_files(sources) if not path.exists()]:
        raise InputError(f"There is no file or folder {missing[0]}.")
    placements, then = [*flags.pop("lines"), *flags.pop("zones")], flags.pop("second_models")
    track = flags.pop("track") or bool(placements)
    if not sources and (track or then or has_broker):
        raise click.UsageError("--track, --line, --zone, --then and --mqtt need SOURCES to watch.")
    if flags["record_mb"] and flags["record"] is None:
        raise click.UsageError("--record-mb needs --record DIR.")
    boundaries = place(placements, sources, flags.pop("anchor"))
    keywords = {**take_stream_flags(flags), "tiles": flags.pop("tiles"), "track": track}
    shared = model_arguments({name: flags[name] for name in ("timeout", "record", "record_mb")})
    per = "track" if track else "frame"
    return Setup(
        ModelCall(source, model_arguments(flags)),
        {name: s.paths if isinstance(s, Pictures) else s.address for name, s in sources.items()},
        keywords,
        boundaries,
        [
            (ModelCall(one.source, shared), {"name": one.name, "classes": one.classes, "per": per})
            for one in then
        ],
    )
