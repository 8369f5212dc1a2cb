"""`Recording`: the frames that a model kept, for a program to look at and to replay."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.limits import user_path
from edgerun.errors import InputError, ModelError, NotInResult
from edgerun.images import load_bgr
from edgerun.runtime.recording.format import (
    SUFFIX,
    Call,
    DamagedFrame,
    Header,
    Session,
    read_frame,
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
        inputs: The picture, or the tensors given to `run`.
        session: The `model`, its `sha256`, the `device` and the packages' `versions`.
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

    @property
    def image(self) -> Array:
        """The picture, in the colours that it came in. One from a file is RGB."""
        if self.call == "run":
            raise NotInResult(f"{self.path} has no picture. Replay it by model.run(*frame.inputs).")
        return self.inputs[0]

    def bgr(self) -> Array:
        """The picture as OpenCV takes it. Saved without loss, it still finds this frame."""
        return load_bgr(self.image, self.options.get("color", "bgr"))


class Recording(Sequence[RecordedFrame]):
    """The whole frames in a recording's folder, or in one of its files, as they were answered.

    >>> with Model("yolov5s.hef", replay="field") as model:
    ...     for frame in Recording("field"):
    ...         print(model.predict_recorded(frame, conf=0.1))

    Every file is checked on opening, and read again when its frame is asked for. `damaged` lists
    those that were left out.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = recording_path(path)
        if not os.path.exists(self.path):  # noqa: PTH110 - Path's own raises for a long name
            raise ModelError(f"There is no recording at {self.path}. Check the path.")
        files = sorted(self.path.glob(f"[!.]*{SUFFIX}")) if self.path.is_dir() else [self.path]
        self.damaged: list[Path] = []
        self._headers: dict[Path, Header] = {}
        cause = "A recording is the folder that record= wrote, or one of its files."
        for file in files:
            try:
                self._headers[file] = read_frame(file)[0]
            except DamagedFrame as error:
                self.damaged.append(file)
                cause = str(error)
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
    )
