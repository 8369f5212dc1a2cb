"""Video files or cameras as an endless supply of frames, read alone or through a stream."""

import threading
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from edgerun.errors import InputError
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.runtime.flag import Flag
from edgerun.runtime.stats import StatsCollector
from edgerun.streaming.cameras import CameraSettings
from edgerun.streaming.cascade import Per
from edgerun.streaming.sources import name_of, open_sources

CAMERA_PATIENCE = 20.0  # seconds without a frame; a stream by itself would wait for ever


class Then(NamedTuple):
    """A second model, as `Stream.then` takes it."""

    model: Model
    name: str
    classes: list[int | str] | None


class Videos:
    """`arguments` are those of `Model.stream`. Files start again when all have ended."""

    def __init__(
        self, addresses: Mapping[str, Path | int | str], arguments: Mapping[str, Any]
    ) -> None:
        self._addresses, self._arguments = addresses, arguments
        camera = CameraSettings(
            arguments.get("camera_size"),
            arguments.get("camera_rate"),
            arguments.get("rtsp_transport", "tcp"),
            arguments.get("verify_tls", True),
        )
        self.every: int = arguments.get("every", 1)
        sources = open_sources(
            addresses, False, StatsCollector(), camera=camera, region=None, every=self.every
        )
        self._first, self.count = sources[0], len(sources)
        self.is_live, self.restarts = self._first.is_live, 0
        if any(source.is_live != self.is_live for source in sources):
            raise InputError(
                "Give video files or cameras, not both: a file would take all the time."
            )
        self.names = [
            a.name if isinstance(a, Path) else str(name_of(a)) for a in addresses.values()
        ]

    def frames(self) -> Generator[Any, None, None]:
        """The first source's, as the decoder gives them, on the caller's thread."""
        while True:
            stop = Flag()
            shots: Any = self._first.read(stop)
            with closing(shots), self._watched([self._first.name], stop.set) as saw_frame:
                for shot in islice(map(_checked, shots), 0, None, self.every):
                    saw_frame(self._first.name)
                    yield shot.image

    def results(self, model: Model, then: Sequence[Then]) -> Generator[Result, None, None]:
        """From when every camera has connected."""
        per: Per = "track" if self._arguments.get("track") else "frame"
        awaited = set(self._addresses if self.is_live else ())
        while True:
            stream = model.stream(self._addresses, **self._arguments)
            for second in then:
                stream.then(second.model, name=second.name, classes=second.classes, per=per)
            with stream, self._watched(self._addresses, stream.close) as saw_frame:
                for result in stream:
                    saw_frame(result.source)
                    awaited.discard(result.source)
                    if not awaited:
                        yield result

    @contextmanager
    def _watched(
        self, names: Collection[str], end: Callable[[], None]
    ) -> Iterator[Callable[[str], None]]:
        """Around one pass. Only a silence ends a camera's, and that is an error."""
        last, is_over, is_silent = dict.fromkeys(names, monotonic()), Flag(), Flag()

        def saw_frame(name: str) -> None:
            last[name] = monotonic()

        def watch() -> None:
            while (
                not is_over.is_set
                and (left := min(last.values()) + CAMERA_PATIENCE - monotonic()) > 0
            ):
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
            silent = min(last, key=last.__getitem__)
            raise InputError(
                f"Camera {silent} gave no frame for {CAMERA_PATIENCE:g} s. Check its address "
                "and login."
            )
        self.restarts += 1


def _checked(shot: Any) -> Any:
    if isinstance(shot, InputError):
        raise shot
    return shot
