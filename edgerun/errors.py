"""Every error that edgerun raises on purpose."""

import re
from typing import Any

CLOSED = "The model is closed. Open a new Model to run more frames."
_SCHEME = re.compile(r"(?<![a-z])[a-z][a-z0-9+]{1,15}://?", re.I)  # `Path` leaves one slash
# A host and all that follows it, in which an @ can only be part of a value.
_FROM_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.-]*)(:\d+)?([/?][^@=]*(=.*)?|[^@:/?][^@]*|:\s[^@]*)?")
_PLAIN_KEYS = (
    "action|camera|channel|chn?|codec|compression|fps|height|latency|mode|profile|proto|quality|"
    "res|resolution|stream|subtype|timeout|transport|transportmode|unicast|videocodec|width"
)
_HARMLESS = re.compile(
    rf"(({_PLAIN_KEYS})=[\w.-]{{1,16}}|[a-z]=\d|([^=\s]*=)?\*\*\*|tcp|udp|)[.,:;)'\"]*", re.I
)
_RTMP_OPTION = re.compile(  # librtmp's, which follow an address after a space
    r"(\s(app|conn|jtv|pageUrl|playpath|pubPasswd|pubUser|socks|subscribe|swfUrl|tcUrl|token)=)\S*",
    re.I,
)
_LONGEST_ADDRESS = 4096


def redact(text: str) -> str:
    """An address or a message, without addresses' logins and all but their harmless values.

    People do not escape their passwords, so one may hold spaces, @, / or anything else.
    """
    # A user name or password that was read from a file may still end in its line break.
    return "\n".join(map(_redact_line, re.sub(r"[\r\n]+(?=[@:&])", "", text).split("\n")))


def printable(text: object) -> str:
    """With escape codes spelled out, so that a terminal shows them and does not obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def _redact_line(line: str) -> str:
    done = ""
    while scheme := _SCHEME.search(line):
        is_alone = not done and scheme.start() == 0
        done, line = done + line[: scheme.end()], line[scheme.end() :]
        following = re.search(rf"\s\W?{_SCHEME.pattern}", line, re.I)
        end = following.start() if following else len(line)
        address, line = line[:end], line[end:]
        if scheme[0].lower().startswith("rtmp"):
            address = _RTMP_OPTION.sub(r"\1***", address)
        done += _without_secrets(address, is_alone) if end <= _LONGEST_ADDRESS else "***"
    return done + line


def _without_secrets(text: str, is_alone: bool) -> str:
    """`text` follows a scheme. In a message a space ends the address, though not its login."""
    starts = [0, *(at.end() for at in re.finditer("@", text))]
    host = next((at for at in starts if _FROM_HOST.fullmatch(text, at)), starts[-1])
    if host != starts[-1] and re.match(r"[\w.-]+(/|:\d)", text[starts[-1] :]):
        return "***"  # either of two hosts may be part of a password
    login, text = "***@" * bool(host), text[host:]
    if not host:  # what is no port may be a password whose @ was escaped or left out
        text = re.sub(r"^[\w.-]+:(?!(\d+|PORT)(?![\w%]))[^\s/]+", "***", text)
    # Some cameras have their fields in the path: /user=admin&password=secret
    fields = re.match(r"[^\s?=]*\?|[^\s?=]*/(?=[^\s/=]*=)|[^?]*\?(?=[^\s=]+=)", text)
    if not fields:
        return login + text
    kept, pending = [], text[fields.end() :].split("&")
    while pending:
        field = pending.pop(0)
        word, space, words = field.partition(" ")
        key, equals, _ = word.partition("=")
        is_harmless = _HARMLESS.fullmatch(word)
        kept.append(word if is_harmless else f"{key}=***" if equals else "***")
        if space and (is_harmless or not is_alone):
            kept[-1] += space + words
    return login + fields[0] + "&".join(kept)


class EdgerunError(Exception):
    """The message gives the cause, expected against actual, and the next step."""

    source: Any = None  # in a stream, the source and number of the frame that failed
    index: int | None = None

    def __init__(self, message: str = "") -> None:
        super().__init__("\n".join(map(printable, redact(message).split("\n"))))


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
