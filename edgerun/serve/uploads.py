"""`POST /predict`: pictures from clients, within limits that a small board can bear."""

import asyncio
import base64
import io
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec
from aiohttp import web

from edgerun.core.buffers import return_free_memory
from edgerun.errors import InputError
from edgerun.images import Frame, load_image, read_header
from edgerun.model import Model
from edgerun.serve.pictures import SIDES, to_jpeg

MAX_UPLOAD_BYTES = 20 << 20
MAX_WAITING = 64  # requests, from their first byte to their answer
MAX_WAITING_BYTES = 64 << 20
# Of all the pictures that are unpacked at one time, since 38 bytes can hold 79 million. Decoding
# takes up to 8 bytes for a pixel of a camera's JPEG, and 18 for any other, which counts as three.
MAX_PIXELS = 25_000_000
UPLOAD_SECONDS = 30.0
_ON_DEVICE = 4  # at a time, so that a burst cannot crowd out the cameras
_IDLE_SECONDS = 1.0


class _Query(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    conf: float | None = None
    iou: float | None = None
    max_det: int | None = None
    classes: str | None = None
    agnostic: bool | None = None
    multi_label: bool | None = None
    top_k: int | None = None
    draw: bool = False


class Uploads:
    def __init__(self, model: Model) -> None:
        self.waiting = self._waiting_bytes = 0
        self._model = model
        self._workers = ThreadPoolExecutor(_ON_DEVICE, "edgerun-upload")
        self._idle_workers = asyncio.Semaphore(_ON_DEVICE)
        # One thread decodes, since each would keep a heap as large as its largest picture.
        self._decoder = ThreadPoolExecutor(1, "edgerun-decode")
        self._pixels, self._pixels_freed = 0, threading.Condition()
        self._trim: asyncio.TimerHandle | None = None

    async def predict(self, request: web.Request) -> dict[str, Any]:
        options = _options(request.query)
        size = request.content_length  # None if it comes in chunks
        if request.content_type.startswith("multipart/") or not request.body_exists:
            raise InputError("Send the picture itself as the body: curl --data-binary @photo.jpg")
        if size is not None and size > MAX_UPLOAD_BYTES:
            raise _too_large(size)
        reserved = size or MAX_UPLOAD_BYTES
        if self.waiting >= MAX_WAITING or self._waiting_bytes + reserved > MAX_WAITING_BYTES:
            raise web.HTTPServiceUnavailable(
                text="Too many pictures are waiting. Try again.", headers={"Retry-After": "1"}
            )
        self._count(1, reserved)
        try:
            body = await _read(request)
            # It waits here, since the workers' own queue would keep an abandoned picture.
            await self._idle_workers.acquire()
            job = asyncio.wrap_future(self._workers.submit(self._run, body, options))
            job.add_done_callback(self._finish)
            return await asyncio.shield(job)
        except asyncio.TimeoutError:
            raise web.HTTPRequestTimeout(
                text=f"The picture did not arrive within {UPLOAD_SECONDS:g} s."
            ) from None
        finally:
            self._count(-1, -reserved)

    def close(self) -> None:
        for threads in self._workers, self._decoder:
            threads.shutdown(wait=False, cancel_futures=True)

    def _finish(self, job: asyncio.Future[Any]) -> None:
        self._idle_workers.release()
        if not job.cancelled():
            job.exception()  # or asyncio would log it, if its client has gone

    def _count(self, requests: int, size: int) -> None:
        self.waiting += requests
        self._waiting_bytes += size
        if self._trim:
            self._trim.cancel()
        if not self.waiting:  # or the heap would stay as large as the worst burst made it
            self._trim = asyncio.get_running_loop().call_later(_IDLE_SECONDS, return_free_memory)

    def _run(self, body: bytes, options: dict[str, Any]) -> dict[str, Any]:
        def decode() -> Frame:
            room.enter_context(self._room_for(_counted_pixels(body)))
            return load_image(body)

        with ExitStack() as room:
            return self._describe(self._decoder.submit(decode).result(), options)

    @contextmanager
    def _room_for(self, pixels: int) -> Iterator[None]:
        with self._pixels_freed:
            self._pixels_freed.wait_for(lambda: self._pixels + pixels <= MAX_PIXELS)
            self._pixels += pixels
        if pixels > MAX_PIXELS // _ON_DEVICE:  # first give back what earlier pictures left
            return_free_memory()
        try:
            yield
        finally:
            with self._pixels_freed:
                self._pixels -= pixels
                self._pixels_freed.notify()

    def _describe(self, frame: Frame, options: dict[str, Any]) -> dict[str, Any]:
        should_draw = options.pop("draw", False)
        result = self._model.predict(frame.pixels, color=frame.color, keep_raw=False, **options)
        values = result.to_dict()
        if should_draw:
            jpeg = to_jpeg(result, frame.pixels, SIDES[-1], is_rgb=True)
            values["picture"] = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        return values


def _counted_pixels(body: bytes) -> int:
    """What a picture takes of MAX_PIXELS, by its header."""
    width, height, is_photo = read_header(body) or (0, 0, False)
    if (pixels := width * height * (1 if is_photo else 3)) > MAX_PIXELS:
        raise web.HTTPRequestEntityTooLarge(
            MAX_PIXELS,
            pixels,
            text=f"The picture has {width}x{height} pixels. A camera's JPEG may have "
            f"{MAX_PIXELS / 1e6:g} million, and any other a third as many. Shrink it.",
        )
    return pixels


async def _read(request: web.Request) -> bytes:
    """`request.read` would keep its copy for as long as the connection lasts."""
    body = io.BytesIO()  # joining the chunks would hold the picture twice
    # An alarm, since before Python 3.12 `wait_for` can overlook that the client has gone.
    alarm = asyncio.get_running_loop().call_later(
        UPLOAD_SECONDS, request.content.set_exception, asyncio.TimeoutError()
    )
    try:
        async for chunk in request.content.iter_any():
            if (size := body.tell() + len(chunk)) > MAX_UPLOAD_BYTES:
                raise _too_large(size)
            body.write(chunk)
    finally:
        alarm.cancel()
    return body.getvalue()


def _too_large(size: int) -> web.HTTPException:
    text = f"A picture may have up to {MAX_UPLOAD_BYTES >> 20} MiB. Shrink it, or send a JPEG."
    return web.HTTPRequestEntityTooLarge(MAX_UPLOAD_BYTES, size, text=text)


def _options(query: Mapping[str, str]) -> dict[str, Any]:
    counts = Counter(name for name, _ in query.items())  # its keys leave out the repeats
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"Give {repeated[0]} once. Several classes are written classes=cat,dog.")
    try:
        options: dict[str, Any] = msgspec.to_builtins(
            msgspec.convert(dict(query), _Query, strict=False)
        )
    except msgspec.ValidationError as error:
        known = ", ".join(_Query.__struct_fields__)
        raise InputError(f"Bad option: {error}. The options are {known}.") from error
    if "classes" in options:
        names = [name.strip() for name in options["classes"].split(",") if name.strip()]
        options["classes"] = [int(n) if n.isdecimal() and len(n) < 9 else n for n in names] or None
    return options
