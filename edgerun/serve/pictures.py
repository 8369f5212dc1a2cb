"""Drawn results as JPEGs, made only when one is asked for."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.results.result import Result
from edgerun.serve.feed import Feed

SIDES = (480, 960, 1440)  # the longer side of a picture; few, so that viewers share them
_QUALITY = 80
_SHORTEST_INTERVAL = 1 / 15  # seconds between two pictures of one source
_LONGEST_WAIT = 1.0  # a browser has six connections, and the page may have more cameras
_POLL_SECONDS = 0.015  # polling here spares the stream's thread from waking anybody
_MARKED_BOXES = 100  # which a header has room for


class Picture(NamedTuple):
    jpeg: bytes
    headers: dict[str, str]


def to_jpeg(result: Result, picture: Array, side: int, *, is_rgb: bool = False) -> bytes:
    """The result drawn on its picture, with no side longer than `side`."""
    drawn = _shrunk(result.draw(_shrunk(picture, side)), side)  # a model may give a larger one
    bgr = cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR) if is_rgb else drawn
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1].tobytes()


def _shrunk(picture: Array, side: int) -> Array:
    height, width = picture.shape[:2]
    if (scale := side / max(height, width)) >= 1:
        return picture
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    # Averaging is several times slower, and shows only when much is left out.
    method = cv2.INTER_LINEAR if scale >= 0.5 else cv2.INTER_AREA
    return cv2.resize(picture, size, interpolation=method)


class LivePictures:
    """Viewers ask for each picture, so a slow one gets fewer. All of them share one thread."""

    def __init__(self) -> None:
        self.drawn = 0
        self._painter = ThreadPoolExecutor(1, "edgerun-picture")
        # By source and side: the latest picture's serial number, when it was begun, and its bytes.
        self._latest: dict[tuple[str, int], tuple[int, float, asyncio.Future[Picture]]] = {}

    async def newer(self, feed: Feed, seen: int, width: int) -> Picture | None:
        """A picture other than number `seen`. None if none comes for a while."""
        side = next((side for side in SIDES if side >= width), SIDES[-1])
        deadline = monotonic() + _LONGEST_WAIT
        while monotonic() < deadline:
            self._refresh(feed, side)
            if (latest := self._latest.get((feed.name, side))) and latest[0] != seen:
                return await asyncio.shield(latest[2])  # others may be waiting too
            await asyncio.sleep(_POLL_SECONDS)
        return None

    def close(self) -> None:
        self._painter.shutdown(cancel_futures=True)

    def _refresh(self, feed: Feed, side: int) -> None:
        if (latest := feed.latest) is None:
            return
        serial, result = latest
        if before := self._latest.get((feed.name, side)):
            is_recent = monotonic() - before[1] < _SHORTEST_INTERVAL
            if before[0] == serial or is_recent or not before[2].done():
                return
        self.drawn += 1
        picture = asyncio.wrap_future(self._painter.submit(_draw_frame, serial, result, side))
        self._latest[feed.name, side] = serial, monotonic(), picture


def _draw_frame(serial: int, result: Result, side: int) -> Picture:
    """The boxes go with it, so that the page marks their anchors on the very same frame."""
    assert result.frame is not None
    boxes = result.boxes[:_MARKED_BOXES] if hasattr(result, "boxes") else np.empty((0, 4))
    shares = (boxes.astype(float) / (result.image_size[::-1] * 2)).round(3).tolist()
    headers = {"Frame": str(serial), "Boxes": msgspec.json.encode(shares).decode()}
    return Picture(to_jpeg(result, result.frame, side), headers)
