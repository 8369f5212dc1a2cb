"""The HTTP routes. docs/serve.md lists them."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import resources
from typing import Any, Literal

import msgspec
from aiohttp import hdrs, web
from msgspec import UNSET, UnsetType

from edgerun.errors import DecoderError, EdgerunError, InputError
from edgerun.serve import access
from edgerun.serve.feed import Feed
from edgerun.serve.listeners import BACKLOG, Listener
from edgerun.serve.metrics import CONTENT_TYPE, Metrics
from edgerun.serve.pictures import SIDES, LivePictures
from edgerun.serve.service import Service
from edgerun.serve.shapes import NoSuchShape
from edgerun.serve.totals import to_csv, totals
from edgerun.serve.uploads import Uploads
from edgerun.tracking.boundary import Anchor
from edgerun.tracking.placement import Kind

MAX_LISTENERS = 32
MAX_PICTURE_REQUESTS = 128
MAX_EVENTS = 10_000  # in one answer
_NUMBERS = ("/status", "/metrics", "/totals")  # all that the token for reading may ask for
_MAX_JSON_BYTES = 1 << 16
_HEARTBEAT_SECONDS = 15.0
_PAGE_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class _Drawing(msgspec.Struct, forbid_unknown_fields=True):
    """A new line or zone, or what is to change of one."""

    kind: Kind | UnsetType = UNSET
    points: tuple[tuple[float | str, float | str], ...] | UnsetType = UNSET
    name: str | UnsetType | None = UNSET
    anchor: Anchor | UnsetType = UNSET
    classes: tuple[int | str, ...] | UnsetType | None = UNSET
    size: tuple[int, int] | UnsetType = UNSET  # the width and height that the points refer to


class _TotalsQuery(msgspec.Struct, forbid_unknown_fields=True):
    by: Literal["hour", "day"] = "hour"
    format: Literal["json", "csv"] = "json"
    last: int | None = None
    since: str | None = None
    until: str | None = None
    source: str | None = None
    name: str | None = None


class Site:
    """`app` is the aiohttp application."""

    def __init__(
        self, service: Service, metrics: Metrics, token: str | None, read_token: str | None
    ) -> None:
        self._service, self._metrics, self._tokens = service, metrics, (token, read_token)
        self._uploads, self._pictures = Uploads(service.model), LivePictures()
        self._picture_requests = 0
        self._streaming: set[asyncio.Task[Any]] = set()
        folder = resources.files("edgerun.serve") / "page"
        self._page = {
            "/" + file.name.removesuffix("index.html"): (file.read_bytes(), kind)
            for file in folder.iterdir()
            if (kind := _PAGE_TYPES.get(file.name.rpartition(".")[2]))
        }

        @web.middleware
        async def guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
            return await self._answer(request, handler)

        self.app = web.Application(middlewares=[guard], client_max_size=_MAX_JSON_BYTES)
        self.app.add_routes(
            [
                *(web.get(path, self._get_page) for path in self._page),
                web.get("/healthz", self._get_health),
                web.get("/metrics", self._get_metrics),
                web.get("/status", self._get_status),
                web.get("/model", self._get_model),
                web.get("/labels", self._get_labels),
                web.get("/picture", self._get_picture),
                web.get("/stream", self._get_stream, allow_head=False),
                web.post("/predict", self._predict),
                web.get("/totals", self._get_totals),
                web.get("/events", self._get_events),
                web.post("/boundaries", self._draw),
                web.patch("/boundaries", self._draw),
                web.delete("/boundaries", self._remove_boundary),
            ]
        )
        self.app.on_response_prepare.append(self._before_response)
        self.app.on_shutdown.append(self._end_streams)
        self.app.on_cleanup.append(self._close)

    async def _answer(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        """Every refusal is JSON with an `error`."""
        try:
            level: access.Level = "numbers" if request.path in _NUMBERS else "full"
            if request.path in self._page or request.path == "/healthz":
                level = "public"
            access.check_request(request, level, *self._tokens)
            return await handler(request)
        except web.HTTPError as refusal:
            response = _json({"error": refusal.text}, refusal.status)
            for name in hdrs.RETRY_AFTER, hdrs.WWW_AUTHENTICATE, hdrs.ALLOW:
                if name in refusal.headers:
                    response.headers[name] = refusal.headers[name]
            return response
        except EdgerunError as error:
            status = {InputError: 400, NoSuchShape: 404, DecoderError: 500}.get(type(error), 503)
            return _json({"error": str(error)}, status)
        except sqlite3.Error as error:
            return _json({"error": f"The database cannot be read ({error})."}, 503)

    async def _before_response(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(access.HEADERS)
        route = request.match_info.route.resource  # never the path, which a client can vary
        key, counts = (route.canonical if route else "", response.status), self._metrics.responses
        counts[key] = counts.get(key, 0) + 1

    async def _end_streams(self, _: web.Application) -> None:
        for task in self._streaming:
            task.cancel()

    async def _close(self, _: web.Application) -> None:
        self._uploads.close()
        self._pictures.close()

    async def _get_page(self, request: web.Request) -> web.Response:
        body, kind = self._page[request.path]
        return web.Response(body=body, content_type=kind, charset="utf-8")

    async def _get_health(self, _: web.Request) -> web.Response:
        problem = self._service.problem()
        return _json({"healthy": problem is None, "problem": problem}, 503 if problem else 200)

    async def _get_metrics(self, _: web.Request) -> web.Response:
        text = await asyncio.to_thread(self._metrics.text)
        return web.Response(body=text, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE})

    async def _get_status(self, _: web.Request) -> web.Response:
        status = await asyncio.to_thread(self._service.status)
        return _json({**status, "pictures_drawn": self._pictures.drawn})

    async def _get_model(self, _: web.Request) -> web.Response:
        service = self._service
        info = service.model.info.to_dict()
        return _json({**info, "name": service.name, "has_boxes": service.has_boxes})

    async def _get_labels(self, _: web.Request) -> web.Response:
        labels = enumerate(self._service.model.info.labels)
        return web.Response(text="".join(f"{i}  {' '.join(name.split())}\n" for i, name in labels))

    async def _predict(self, request: web.Request) -> web.Response:
        return _json(await self._uploads.predict(request))

    async def _get_picture(self, request: web.Request) -> web.Response:
        feed = self._feed(request)
        seen, width = _number(request, "after", 0), _number(request, "width", SIDES[1])
        if self._picture_requests >= MAX_PICTURE_REQUESTS:
            raise web.HTTPServiceUnavailable(text="Too many viewers. Try again.")
        self._picture_requests += 1
        try:
            picture = await self._pictures.newer(feed, seen, width)
        finally:
            self._picture_requests -= 1
        if picture is None:
            return web.Response(status=204)
        return web.Response(body=picture.jpeg, content_type="image/jpeg", headers=picture.headers)

    async def _get_stream(self, request: web.Request) -> web.StreamResponse:
        service, task = self._service, asyncio.current_task()
        source = self._feed(request).name if "source" in request.query else None
        if not (kinds := [kind for kind in BACKLOG if request.query.get("only", kind) == kind]):
            raise InputError("only= is result or event.")
        if len(service.listeners) >= MAX_LISTENERS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_LISTENERS} streams are open already.")
        assert task
        listener = Listener(kinds, source)
        response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: "text/event-stream"})
        service.listeners += (listener,)
        self._streaming.add(task)
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                while True:
                    # A comment keeps a proxy from closing a quiet stream.
                    await response.write(await listener.take(_HEARTBEAT_SECONDS) or b":\n\n")
            return response
        finally:
            service.listeners = tuple(one for one in service.listeners if one is not listener)
            self._streaming.discard(task)

    async def _get_totals(self, request: web.Request) -> web.Response:
        try:
            query = msgspec.convert(dict(request.query), _TotalsQuery, strict=False)
        except msgspec.ValidationError as error:
            keys = ", ".join(_TotalsQuery.__struct_fields__)
            raise InputError(f"Totals go by hour or day, and take {keys}: {error}") from None
        asked = msgspec.structs.asdict(query)
        is_csv = asked.pop("format") == "csv"
        found = await asyncio.to_thread(totals, self._service.store, **asked)
        if not is_csv:
            return _json(found)
        saved_as = {hdrs.CONTENT_DISPOSITION: f'attachment; filename="totals-by-{query.by}.csv"'}
        body = await asyncio.to_thread(to_csv, found["rows"])
        return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=saved_as)

    async def _get_events(self, request: web.Request) -> web.Response:
        if not 0 < (last := _number(request, "last", 100)) <= MAX_EVENTS:
            raise InputError(f"last= is a number of events, from 1 to {MAX_EVENTS}.")
        before = None
        if "before" in request.query:
            number = request.query["before"].rpartition("-")[2]
            if not (number.isdecimal() and len(number) < 18):
                raise InputError("before= is an event's id.")
            before = int(number)
        return _json({"events": await asyncio.to_thread(self._service.events, last, before)})

    async def _draw(self, request: web.Request) -> web.Response:
        feed, is_new = self._feed(request), request.method == hdrs.METH_POST
        try:
            drawing = msgspec.json.decode(await request.read(), type=_Drawing)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"Expected JSON with kind, points and perhaps name: {error}") from None
        fields = {k: v for k, v in msgspec.structs.asdict(drawing).items() if v is not UNSET}
        if is_new and not fields.keys() >= {"kind", "points"}:
            raise InputError("Expected JSON with kind, points and perhaps name.")
        if drawing.name is None:
            del fields["name"]
        if drawing.classes == ():
            raise InputError("Choose at least one class to count.")
        if size := fields.pop("size", None):
            fields["image_size"] = size[::-1]
        name = None if is_new else request.query.get("name", "")
        drawn = await asyncio.to_thread(self._service.draw, feed, name, fields)
        return _json(drawn, 201 if is_new else 200)

    async def _remove_boundary(self, request: web.Request) -> web.Response:
        self._feed(request).shapes.remove(request.query.get("name", ""))
        return web.Response(status=204)

    def _feed(self, request: web.Request) -> Feed:
        """With one source, its name may be left out."""
        feeds = self._service.feeds
        name = request.query.get("source", next(iter(feeds)) if len(feeds) == 1 else "")
        if name not in feeds:
            raise web.HTTPNotFound(text=f"source= is one of: {', '.join(feeds) or 'none'}.")
        return feeds[name]


def _json(values: Any, status: int = 200) -> web.Response:
    body = msgspec.json.encode(values)
    return web.Response(body=body, status=status, content_type="application/json")


def _number(request: web.Request, name: str, default: int) -> int:
    try:
        return int(request.query.get(name, default))
    except ValueError:
        raise InputError(f"{name}= is a whole number.") from None
