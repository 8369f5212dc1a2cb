"""`serve`: one process owns the chip, and shares it. Needs the `serve` extra."""

from edgerun.serve.server import serve

__all__ = ["serve"]
