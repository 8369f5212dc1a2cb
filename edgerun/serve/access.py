"""Who may ask: this machine or the holder of the token, and never another site in a browser."""

import hmac
import ipaddress
import re
from typing import Literal
from urllib.parse import urlsplit

from aiohttp import hdrs, web

from edgerun.errors import InputError

# What a route needs: no token, either token, or the full one.
Level = Literal["public", "numbers", "full"]
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,512}")  # what a header and a link can both carry
_MAKE_ONE = 'python3 -c "import secrets; print(secrets.token_urlsafe())"'

# With these a browser runs only the page's own files, and lets no other site embed an answer.
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str | None) -> bool:
    """By its spelling alone: any other name may resolve elsewhere tomorrow."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def check_exposure(host: str, token: str | None, read_token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise InputError(
            f"--host {host or repr(host)} would show the cameras to the network, so it needs a "
            f"token. Set EDGERUN_TOKEN or pass --token. To make one: {_MAKE_ONE}"
        )
    if not all(one is None or _TOKEN.fullmatch(one) for one in (token, read_token)):
        raise InputError(
            f"A token has 16 to 512 letters, digits and any of ._~+/=-. To make one: {_MAKE_ONE}"
        )
    if read_token is not None and token in (None, read_token):
        raise InputError(
            "A token that only reads needs another, different one for all the rest. Set "
            f"EDGERUN_TOKEN or pass --token. To make one: {_MAKE_ONE}"
        )


def check_request(
    request: web.Request, level: Level, token: str | None, read_token: str | None
) -> None:
    """Raise the refusal, if there is one."""
    is_public = level == "public"
    # A site can point its own name at 127.0.0.1, and then counts as the same origin.
    if token is None and not is_loopback(_host_name(request.host)):
        raise web.HTTPForbidden(
            text="With no token, this server answers only to localhost and loopback addresses."
        )
    if _is_from_another_site(request) and not (is_public and _is_followed_link(request)):
        raise web.HTTPForbidden(text="Requests from other sites are refused.")
    if token is None or is_public or _bears(request, token):
        return
    if read_token is None or not _bears(request, read_token):
        raise web.HTTPUnauthorized(
            text="Send the token in the header Authorization, after the word Bearer.",
            headers={hdrs.WWW_AUTHENTICATE: "Bearer"},
        )
    if level != "numbers":
        raise web.HTTPForbidden(text="This token may only read numbers.")


def _bears(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    is_right = hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
    return is_right and scheme.lower() == "bearer"


def _host_name(host_header: str) -> str | None:
    try:
        return urlsplit(f"//{host_header}").hostname
    except ValueError:
        return None


def _is_from_another_site(request: web.Request) -> bool:
    """Programs send neither header. Another port of this machine is another site."""
    if site := request.headers.get("Sec-Fetch-Site"):  # still right where a proxy rewrites Host
        return site not in ("same-origin", "none")
    origin = request.headers.get(hdrs.ORIGIN)
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


def _is_followed_link(request: web.Request) -> bool:
    return request.method == hdrs.METH_GET and request.headers.get("Sec-Fetch-Dest") == "document"
