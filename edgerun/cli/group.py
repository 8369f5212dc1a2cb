"""Thin commands over the library. Exit status: 0 done, 1 a problem found or met, 2 wrong usage."""

import importlib
import sys
from typing import Any

import click

from edgerun.errors import EdgerunError, redact

_COMMANDS = (
    "demo",
    "predict",
    "serve",
    "inspect",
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

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EdgerunError as error:
            raise click.ClickException(str(error)) from error
        except click.UsageError as error:  # quotes what was typed, which may be a camera's address
            raise click.UsageError(redact(error.format_message()), error.ctx) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="edgerun")
def main() -> None:
    """Run compiled vision models on Hailo-8 and Axelera Metis accelerators."""
