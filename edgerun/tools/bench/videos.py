"""A video file or a camera as an endless supply of frames, read alone or through a stream."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any

from edgerun.errors import InputError
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.runtime.flag import Flag
from edgerun.runtime.stats import StatsCollector
from edgerun.streaming.cameras import CameraSettings
from edgerun.streaming.sources import open_sources

CAMERA_PATIENCE = 20.0  # seconds without a frame; a stream by itself would wait for ever


class Video:
    """`arguments` are those of `Model.stream`. A file starts again when it ends."""

    def __init__(self, address: Path | int | str, arguments: Mapping[str, Any]) -> None:
        self._address, self._arguments = address, arguments
        camera = CameraSettings(
            arguments.get("camera_size"),
            arguments.get("camera_rate"),
            arguments.get("rtsp_transport", "tcp"),
            arguments.get("verify_tls", True),
        )
        self.every: int = arguments.get("every", 1)
        [self._source] = open_sources(
            address, False, StatsCollector(), camera=camera, region=None, every=self.every
        )
        self.is_live, self.restarts = self._source.is_live, 0
        self.name = address.name if isinstance(address, Path) else str(self._source.name)

    def frames(self) -> Generator[Any, None, None]:
        """As the decoder gives them, on the caller's thread."""
        while True:
            stop = Flag()
            shots: Any = self._source.read(stop)
            with closing(shots), self._watched(stop.set) as saw_frame:
                for shot in islice(map(_checked, shots), 0, None, self.every):
                    saw_frame()
                    yield shot.image

    def results(self, model: Model) -> Generator[Result, None, None]:
        while True:
            stream = model.stream(self._address, **self._arguments)
            with stream, self._watched(stream.close) as saw_frame:
                for result in stream:
                    saw_frame()
                    yield result

    @contextmanager
    def _watched(self, end: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """Around one pass. Only a silence ends a camera's, and that is an error."""
        last, is_over, is_silent = monotonic(), Flag(), Flag()

        def saw_frame() -> None:
            nonlocal last
            last = monotonic()

        def watch() -> None:
            while not is_over.is_set and (left := last + CAMERA_PATIENCE - monotonic()) > 0:
                is_over.wait(left)
            if not is_over.is_set:
                is_silent.set()
                end()

        if self.is_live:
            threading.Thread(target=watch, name="edgerun-bench", daemon=True).start()
        try:
            yield saw_frame
        finally:
            is_over.set()
        if is_silent.is_set:
            raise InputError(
                f"Camera {self.name} gave no frame for {CAMERA_PATIENCE:g} s. Check its address "
                "and login."
            )
        self.restarts += 1


def _checked(shot: Any) -> Any:
    if isinstance(shot, InputError):
        raise shot
    return shot
