"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from edgerun.errors import ModelError


@contextmanager
def needing_tools(purpose: str) -> Iterator[None]:
    """Turn a failed import of the `tools` extra into advice."""
    try:
        yield
    except ImportError as error:
        raise ModelError(
            f"{purpose} needs the tools extra ({error}). In edgerun's folder, run: "
            'pip install ".[tools]"'
        ) from error
