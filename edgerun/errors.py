"""Every error that edgerun raises on purpose, and helpers that word messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

CLOSED = "The model is closed. Open a new Model to run more frames."


def printable(text: object) -> str:
    """With escape codes spelled out, so that a terminal shows them and does not obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


class EdgerunError(Exception):
    """The message gives the cause, expected against actual, and the next step."""

    source: Any = None  # in a stream, the source and number of the frame that failed
    index: int | None = None

    def __init__(self, message: str = "") -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))


class ModelError(EdgerunError):
    """The model's files or settings are missing, damaged, contradictory or ambiguous."""


class DecoderError(ModelError):
    """One frame's outputs could not be decoded. The model stays usable."""


class InputError(EdgerunError):
    """An image, tensor or option cannot be used. The model stays usable."""


class DeviceError(EdgerunError):
    """The accelerator or its runtime failed."""


class DeviceNotFound(DeviceError):
    """There is no runtime, or no such accelerator."""


class DeviceBusy(DeviceError):
    """The accelerator is held by someone else."""


class DeviceTimeout(DeviceError):
    """The accelerator did not answer within the model's `timeout`."""


class NotInResult(EdgerunError, AttributeError):
    """The result has no such field. Also an `AttributeError`, so that `hasattr` works."""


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


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
