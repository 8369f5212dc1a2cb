"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from edgerun.errors import ModelError


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of one of the package's extras into advice."""
    try:
        yield
    except ImportError as error:
        raise ModelError(
            f"{purpose} needs the {extra} extra ({error}). In edgerun's folder, run: "
            f'pip install ".[{extra}]"'
        ) from error


needing_tools = partial(needing_extra, "tools")
