"""Thin commands over the library. Exit status: 0 done, 1 a problem found or met, 2 wrong usage."""

from edgerun.cli.group import main

__all__ = ["main"]
