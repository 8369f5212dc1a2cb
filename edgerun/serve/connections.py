"""Accepts HTTP connections, and keeps them fewer than the files that a process may have open."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from time import monotonic

from aiohttp import web
from aiohttp.http import HttpProcessingError

from edgerun.errors import InputError

MAX_CONNECTIONS = 320  # more than all the routes' own limits add up to
_ACCEPTED_AT_ONCE = 16
_CONNECTIONS_WAITING = 1024  # past this the kernel makes a client try again, a second later
_MAX_HEADERS = 64
_GRACE_SECONDS = 3.0  # for the requests under way when it stops
_MALFORMED = "is not valid HTTP. Does a header end in a carriage return?"


class _Connection(web.RequestHandler):
    """When there are too many, a new one takes the place of the one that is least in use."""

    _link: asyncio.Transport

    def __init__(self, server: web.Server, others: set["_Connection"]) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            logger=logging.getLogger("edgerun.http"),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # or a small body could unpack past the limits
            max_headers=_MAX_HEADERS,
            read_bufsize=1 << 16,
        )
        self.is_busy, self.used_at = False, monotonic()
        self._open = others

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if len(self._open) >= MAX_CONNECTIONS:
            idlest = min(self._open, key=lambda one: (one.is_busy, one.used_at))
            self._open.remove(idlest)
            idlest._link.abort()  # `close` would wait for a client that does not read
        assert isinstance(transport, asyncio.Transport)
        self._link = transport
        self._open.add(self)
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._open.discard(self)
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        # aiohttp's own answer and log quote the line at fault, which may hold the token.
        self.logger.warning("A request from %s: it %s", request.remote, _MALFORMED)
        response = web.json_response({"error": f"The request {_MALFORMED}"}, status=status)
        response.force_close()
        return response


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[int]:
    """Serves `app` for as long as the block lasts. Gives the port."""
    # With `handler_cancellation`, a client that has gone gives up its place.
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=_GRACE_SECONDS)
    await runner.setup()
    server = runner.server
    assert server
    answer, connections = server.request_handler, set[_Connection]()

    async def answer_busily(request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, _Connection)
        connection.is_busy = True
        try:
            return await answer(request)
        finally:
            connection.is_busy, connection.used_at = False, monotonic()

    server.request_handler = answer_busily
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        try:
            listener = await asyncio.get_running_loop().create_server(
                lambda: _Connection(server, connections), host, port, backlog=_ACCEPTED_AT_ONCE
            )
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else "no such address"
            raise InputError(
                f"Cannot listen on {host} at port {port}: {cause}. Choose another --host or --port."
            ) from error
        stack.callback(listener.close)
        # asyncio accepts a whole backlog before any is counted, so only the kernel's is long.
        for bound in listener.sockets:
            with bound.dup() as same:
                same.listen(_CONNECTIONS_WAITING)
        yield listener.sockets[0].getsockname()[1]
