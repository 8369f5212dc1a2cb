"""A camera's address may hold a key in its login, path or query, so it is never repeated."""

import hashlib
import os
import re

from edgerun.errors import InputError

NOT_SHOWN = (
    "This looks like an address, which is not shown as it may hold a key. If it is a path, begin "
    "it with ./"
)
_SCHEME = re.compile(r"\w\w:/")  # `Path` leaves one slash, and a single letter is a drive
_WITHOUT_SCHEME = re.compile(
    r"""[\w\[][\w.:@\]-]*[.:][\w\]-]+/.  # a host and a path: cam.local/live, cam:554/live
      | [^/]*:.*@                        # a login
      | .*[?&]\w+=                       # a query""",
    re.VERBOSE | re.DOTALL,
)
# An @ after the host may end a password with a / in it. What seems the host is then part of that.
_PARTS = re.compile(r"(\w+)://(?:[^/?#]*@)?((?:[\w.-]*|\[[\w:.%]+\])(?::\d+)?)([/?#][^@]*|)")


def camera_name(address: str) -> str:
    """Scheme, host, port and a hash of the path and query, as in `rtsp-192.0.2.7-554-3fa9c1`.

    It can stand as it is in a file's name, an MQTT topic, a link and a shell command.
    """
    address = address.strip()
    parts = _PARTS.fullmatch(address)
    scheme, host, rest = parts.groups() if parts else ("camera", "", address)
    digest = hashlib.sha256(rest.encode(errors="replace")).hexdigest()
    return "-".join([*re.findall(r"[\w.-]+", f"{scheme} {host}".lower()), digest[:6]])


def is_address(value: object) -> bool:
    """Whether it has a scheme or, as text that begins with no file here, a host, login or query."""
    if not isinstance(value, str | os.PathLike):
        return False
    text = os.fsdecode(value)
    if _SCHEME.search(text):
        return not os.path.lexists(text)
    return (
        isinstance(value, str)
        and _WITHOUT_SCHEME.match(text) is not None
        and not os.path.lexists(os.path.expanduser(text.partition("/")[0] or "/"))  # noqa: PTH111
    )


def refuse_address(value: object, expected: str, error: type[Exception] = InputError) -> None:
    """Call it before `value` is quoted in a message, or becomes the name of a file."""
    if is_address(value):
        raise error(f"Expected {expected}. {NOT_SHOWN}") from None
