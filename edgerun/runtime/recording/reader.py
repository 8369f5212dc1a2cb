"""`Recording`: the frames that a model kept, for a program to look at and to replay."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, overload

from msgspec.structs import astuple

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.limits import user_path
from edgerun.core.planes import Planes
from edgerun.errors import InputError, ModelError, NotInResult
from edgerun.images import Frame, load_bgr, load_image
from edgerun.runtime.recording.format import (
    SUFFIX,
    Call,
    DamagedFrame,
    Header,
    Moment,
    Session,
    SourceName,
    read_frame,
    read_header,
)
from edgerun.runtime.regions import Part


@dataclass(frozen=True, eq=False)
class RecordedFrame:
    """One call of a model: what it was given, and what the device answered.

    Attributes:
        path: Its file, which is a recording by itself.
        time: `time.time()` when it was taken in.
        call: "predict" (also for `submit` and streams), "regions", "tiles" or "run".
        options: The call's, as keywords for `predict`. `color` describes `image`.
        regions: For each trip to the device: None for the whole picture, x1 y1 x2 y2, or a cutout.
        outputs: For each trip, the device's own buffers: padded and quantized.
        inputs: The picture, a video frame's Y, U and V, or the tensors given to `run`.
        session: The `model`, its `sha256`, the `device` and the packages' `versions`.
        source, index, position: Those of its result, if it came from a stream.
    """

    path: Path
    time: float
    call: Call
    options: dict[str, Any] = field(repr=False)
    regions: list[Part | None]
    outputs: list[list[Array]] = field(repr=False)
    inputs: list[Array] = field(repr=False)
    session: Session = field(repr=False)
    preprocessing: dict[str, Any] = field(repr=False)
    source: SourceName = None
    index: int | None = None
    position: float | None = None
    _planes: Planes | None = field(default=None, repr=False)

    @property
    def image(self) -> Array:
        """The picture, in the colours that it came in. A file gives RGB, and a video BGR."""
        if self.call == "run":
            raise NotInResult(f"{self.path} has no picture. Replay it by model.run(*frame.inputs).")
        if self._planes is None:
            return self.inputs[0]
        from edgerun.preprocess.cameras import to_bgr  # loads numba

        return to_bgr(self._planes)

    def bgr(self) -> Array:
        """The picture as OpenCV takes it. Saved without loss, it still finds this frame."""
        return load_bgr(self.image, self.options.get("color", "bgr"))

    def _picture(self) -> Frame | Planes:
        """As the model was given it."""
        return self._planes or load_image(self.image, self.options.get("color", "bgr"))


class Shot(NamedTuple):
    """One frame of a recorded source."""

    moment: Moment
    path: Path | None  # None if it repeated the result before it


Timeline = list[Shot | None]  # None where the source was down, or its program began anew


class Recording(Sequence[RecordedFrame]):
    """The whole frames in a recording's folder, or in one of its files, as they were answered.

    >>> with Model("yolov5s.hef", replay="field") as model:
    ...     for frame in Recording("field"):
    ...         print(model.predict_recorded(frame, conf=0.1))

    `model.stream(Recording("field"))` gives a stream's frames again, with their sources and times.

    Every file is checked on opening, and read again when its frame is asked for. `damaged` lists
    those that were left out.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = recording_path(path)
        if not os.path.exists(self.path):  # noqa: PTH110 - Path's own raises for a long name
            raise ModelError(f"There is no recording at {self.path}. Check the path.")
        files = sorted(self.path.glob(f"[!.]*{SUFFIX}")) if self.path.is_dir() else [self.path]
        self.damaged: list[Path] = []
        self._files: dict[Path, Header] = {}
        cause = "A recording is the folder that record= wrote, or one of its files."
        for file in files:
            try:
                self._files[file] = read_header(file)
            except DamagedFrame as error:
                self.damaged.append(file)
                cause = str(error)
        self._headers = {path: header for path, header in self._files.items() if header.call}
        self._paths = list(self._headers)
        if not self._paths:
            raise ModelError(f"{self.path} holds no whole frame. {cause}")
        if self.damaged:
            logging.getLogger("edgerun").warning(
                "Leaving out %d of %d recorded frames. %s", len(self.damaged), len(files), cause
            )

    def __len__(self) -> int:
        return len(self._paths)

    @overload
    def __getitem__(self, index: int) -> RecordedFrame: ...
    @overload
    def __getitem__(self, index: slice) -> list[RecordedFrame]: ...
    def __getitem__(self, index: int | slice) -> RecordedFrame | list[RecordedFrame]:
        if isinstance(index, slice):
            return [load_frame(path) for path in self._paths[index]]
        return load_frame(self._paths[index])

    def __repr__(self) -> str:
        return f"<Recording {self.path}: {len(self)} frame{'s' * (len(self) != 1)}>"

    def _timelines(self, sha256: str | None) -> dict[Any, Timeline]:
        """By source, the frames that a stream's first model took: this one's, or the only one's."""
        timelines: dict[Any, Timeline] = {}
        numbers: dict[SourceName, int] = {}
        models: dict[SourceName, Session] = {}
        for path, header in self._files.items():
            if sha256 not in (None, header.session.sha256):
                continue
            shots = [Shot(moment, None) for moment in header.reused]
            if header.origin and header.call != "regions":
                shots.append(Shot(header.origin, path))
            for shot in shots:
                source, number = shot.moment.source, shot.moment.number
                if (
                    other := models.setdefault(source, header.session)
                ).sha256 != header.session.sha256:
                    raise InputError(
                        f"In {self.path}, both {other.model} and {header.session.model} have "
                        f"watched {source!r}. Open one of them with replay=."
                    )
                if source in timelines and number <= numbers[source]:
                    timelines[source].append(None)
                if shot.path or source in timelines:  # skip a repeat of a frame that was deleted
                    timelines.setdefault(source, []).append(shot)
                    numbers[source] = number
            for source in timelines.keys() & header.down:
                timelines[source].append(None)
        return timelines

    def _loose_pictures(self, sha256: str | None) -> Timeline:
        """For calls that came with no source, and for format 1, which kept none."""
        times = sorted(
            (header.time, path)
            for path, header in self._headers.items()
            if header.call in ("predict", "tiles") and sha256 in (None, header.session.sha256)
        )
        return [
            Shot(Moment(None, n, time, None, time), path) for n, (time, path) in enumerate(times)
        ]


def recording_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise ModelError(f"Expected the path of a recording's folder, not {path!r}.")
    return user_path(path).absolute()


def parts_of(header: Header) -> list[Part | None]:
    return [Cutout(*a.cutout) if a.cutout else a.region for a in header.answers]


def load_frame(path: Path) -> RecordedFrame:
    try:
        header, inputs, outputs = read_frame(path)
    except DamagedFrame as error:
        raise InputError(f"{error} If a model still records there, work on a copy.") from error
    if header.call is None:
        raise InputError(f"{path} has been replaced, and holds no call.")
    source, index, _, position, _ = astuple(header.origin) if header.origin else [None] * 5
    return RecordedFrame(
        path,
        header.time,
        header.call,
        header.options,
        parts_of(header),
        outputs,
        inputs,
        header.session,
        header.preprocessing,
        source,
        index,
        position,
        header.yuv.planes(inputs) if header.yuv else None,
    )
