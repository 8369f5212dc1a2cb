"""Thin commands over the library. Exit status: 0 done, 1 a problem found or met, 2 wrong usage."""

import importlib
import sys
from typing import Any

import click

from edgerun.core.addresses import NOT_SHOWN, is_address
from edgerun.errors import EdgerunError

_COMMANDS = (
    "demo",
    "predict",
    "serve",
    "inspect",
    "identify",
    "doctor",
    "bench",
    "eval",
    "compare",
    "recording",
    "pack",
    "prompts",
    "check",
    "fix",
    "split",
)
_MODULES = {"eval": "evaluate"}
_NEVER_QUOTED = ("arguments", "mqtt", "frigate", "token", "read_token")  # "arguments" is SOURCES


class _Commands(click.Group):
    """Imports only the command that runs, which keeps `inspect` quick on a small board."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = _MODULES.get(cmd_name, cmd_name)
        command: click.Command = getattr(importlib.import_module(f"{__package__}.{name}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps each summary, where click would cut it off at the end of the line."""
        commands = {name: self.get_command(ctx, name) for name in _COMMANDS}
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, c.get_short_help_str(sys.maxsize)) for name, c in commands.items() if c]
            )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if is_address(args[0]):
            raise click.UsageError("Expected a command, such as predict, before an address.", ctx)
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:  # which is set for a shell's completion
            _refuse_addresses(ctx, command, words)
        return name, command, words

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EdgerunError as error:
            raise click.ClickException(str(error)) from error


def _refuse_addresses(parent: click.Context, command: click.Command, words: list[str]) -> None:
    """Refuse a misplaced address before it is quoted or names a file: it may hold a password."""
    ctx = click.Context(command, parent, command.name)
    try:
        given, extra, _ = command.make_parser(ctx).parse_args(list(words))
    except click.NoSuchOption as error:
        given, extra = (
            {},
            [error.option_name.lstrip("-")],
        )
    if any(map(is_address, extra)):
        raise click.UsageError(f"Got an unexpected argument. {NOT_SHOWN}", ctx)
    for parameter in command.params:
        value = given.get(parameter.name or "")
        values = value if isinstance(value, list | tuple) else [value]
        if parameter.name not in _NEVER_QUOTED and any(map(is_address, values)):
            raise click.BadParameter(NOT_SHOWN, ctx, parameter)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="edgerun")
def main() -> None:
    """Run compiled vision models on Hailo-8 and Axelera Metis accelerators."""
