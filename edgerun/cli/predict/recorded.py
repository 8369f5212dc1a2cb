"""`edgerun predict` with `--replay` and no SOURCES."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import gcd
from pathlib import Path
from typing import Any

from edgerun.cli.predict.sources import Pictures, Sources, Video
from edgerun.errors import EdgerunError, InputError
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.runtime.recording.reader import Recording, Timeline, load_frame
from edgerun.runtime.recording.replay import Replay

_SOURCE = "recording"


class RecordedStream(Recording):
    """A replaying model's recorded stream. Its sources' names are text, as those in flags are."""

    def __init__(self, model: Model, flags: Mapping[str, Any]) -> None:
        super().__init__(flags["replay"])
        timelines = self._timelines(model._inference.replays)
        self.sources: Sources = {
            name: Video(self.path, Path(name).stem or _SOURCE) for name in timelines
        }
        shots = [shot for timeline in timelines.values() for shot in timeline if shot]
        self.every = gcd(*(shot.moment.number for shot in shots)) or 1
        self.options: dict[str, Any] = {}  # the latest run's, but for those that flags give
        if paths := [shot.path for shot in shots if shot.path]:
            header = self._headers[max(paths)]
            ran = {**header.options, "color": "bgr"}
            ran |= {"conf": header.weak_below} if header.weak_below else {}
            self.options = {name: value for name, value in ran.items() if flags.get(name) is None}

    def _timelines(self, sha256: str | None) -> dict[Any, Timeline]:
        timelines = super()._timelines(sha256).items()
        return {_SOURCE if name is None else str(name): timeline for name, timeline in timelines}


class RecordedCalls:
    """A replaying model's own frames, in place of a stream. A region's path is FRAME#NUMBER."""

    def __init__(
        self, model: Model, flags: Mapping[str, Any], on_error: Callable[[EdgerunError], None]
    ) -> None:
        assert isinstance(model._inference, Replay)
        self._model, self._on_error, self._is_closed = model, on_error, False
        names = model._options.__struct_fields__
        self._options = {name: flags[name] for name in names if flags.get(name) is not None}
        self._results = {
            file: [Path(f"{file}#{number}") for number in range(len(header.answers))]
            if header.call == "regions"
            else [file]
            for file, header in model._inference.answers.headers.items()
            if header.call != "run"
        }
        if not self._results:
            raise InputError("The recording holds only calls of model.run, which have no picture.")
        paths = [path for paths in self._results.values() for path in paths]
        self.sources: Sources = {_SOURCE: Pictures(paths)}

    def __iter__(self) -> Iterator[Result]:
        index = 0
        for file, paths in self._results.items():
            for path, outcome in zip(paths, self._replay(file, len(paths)), strict=True):
                if self._is_closed:
                    return
                outcome.source, outcome.index, index = _SOURCE, index, index + 1
                if isinstance(outcome, Result):
                    outcome.path = path
                    yield outcome
                else:
                    self._on_error(outcome)

    def close(self) -> None:
        self._is_closed = True

    def _replay(self, file: Path, count: int) -> Sequence[Result | EdgerunError]:
        try:
            frame = load_frame(file)
            bgr = frame.bgr()  # `--save` draws on BGR
            frame = replace(
                frame, inputs=[bgr], options={**frame.options, "color": "bgr"}, _planes=None
            )
            results = self._model.predict_recorded(frame, **self._options)
        except EdgerunError as error:
            return [error] * count
        for result in results:
            result.frame, result.timestamp = bgr, frame.time
        return results
