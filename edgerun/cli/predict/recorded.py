"""`edgerun predict` with `--replay` and no SOURCES."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgerun.cli.predict.sources import Pictures, Sources
from edgerun.errors import EdgerunError, InputError
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.runtime.recording.reader import load_frame
from edgerun.runtime.recording.replay import Replay

_SOURCE = "recording"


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
            bgr = frame.bgr()  # as `--save` draws
            frame = replace(frame, inputs=[bgr], options={**frame.options, "color": "bgr"})
            results = self._model.predict_recorded(frame, **self._options)
        except EdgerunError as error:
            return [error] * count
        for result in results:
            result.frame, result.timestamp = bgr, frame.time
        return results
