"""Every error that edgerun raises on purpose."""

import re
from typing import Any

CLOSED = "The model is closed. Open a new Model to run more frames."
# One slash too, which is what `Path` makes of an address. A password may itself hold @ or /.
_LOGIN = re.compile(r"(?<=[a-zA-Z]{2}:/)(/?)[^\s/][^\s]*@")
_SECRET_FIELD = re.compile(r"\b(\w*(?:pass(?:word|wd)?|pwd|token|secret)=)[^\s&;]+", re.I)


def redact(text: str) -> str:
    """An address or a message, without the passwords that cameras' addresses carry."""
    if re.match(r"\w+:/", text) and "@" in text and " " in text.partition("@")[0]:
        text = text.replace(" ", "%20", text.partition("@")[0].count(" "))
    return _SECRET_FIELD.sub(r"\1***", _LOGIN.sub(r"\1***@", text))


class EdgerunError(Exception):
    """The message gives the cause, expected against actual, and the next step."""

    source: Any = None  # in a stream, the source and number of the frame that failed
    index: int | None = None

    def __init__(self, message: str = "") -> None:
        super().__init__(redact(message))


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
