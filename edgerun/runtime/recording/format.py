"""A recorded frame's file: a JSON header, arrays and a checksum. See docs/recording.md."""

import math
import platform
import struct
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.options import Color, Options
from edgerun.core.spec import ModelSpec
from edgerun.errors import InputError, ModelError
from edgerun.vendors.hashing import hash_files

VERSION = 1
MAGIC = b"EDGERUN\n"
SUFFIX = ".frame"
MAX_FRAME_BYTES = 1 << 30
_START = struct.Struct("<8sII")  # the magic, the version, and the header's length
_CHECKSUM = struct.Struct("<I")

Call = Literal["predict", "regions", "tiles", "run"]
_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_FRAME_BYTES)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=1 << 15)]
_PACKAGES = (
    "edgerun",
    "numpy",
    "numba",
    "cv2",
    "PIL",
    "onnxruntime",
    "hailo_platform",
    "axelera.runtime",
)


class DamagedFrame(InputError):
    """A file that is not a whole frame. The rest of its recording still counts."""


class Layout(msgspec.Struct, frozen=True):
    dtype: Annotated[str, msgspec.Meta(pattern=r"^(\|[biu]1|<[iuf][248])\Z")]
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=32)]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Session(msgspec.Struct, frozen=True):
    """The model that answered, and how it had been opened."""

    model: str  # its file's name
    sha256: str
    format: str
    device: str
    output_names: tuple[str, ...]  # they tell the networks in one file apart
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    arguments: dict[str, Any]  # those of `Model` that can change its outputs
    thresholds: tuple[float, float] | None  # conf and iou, if the runtime's own NMS applied them
    versions: dict[str, str]
    runtime_facts: dict[str, Any] = {}  # `ModelSpec`'s, for a desk that has no such runtime


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    """One trip to the device."""

    outputs: tuple[Layout, ...]
    region: tuple[int, int, int, int] | None = None
    cutout: tuple[float, float, _Side, _Side, float, float, bool] | None = None


class Header(msgspec.Struct, frozen=True):
    session: Session
    time: Annotated[float, msgspec.Meta(ge=0, lt=1e11)]
    call: Call
    options: dict[str, Any]
    preprocessing: dict[str, Any]
    inputs: Annotated[tuple[Layout, ...], msgspec.Meta(min_length=1)]  # a picture, or tensors
    answers: Annotated[tuple[Answer, ...], msgspec.Meta(min_length=1)]


def layouts(arrays: Sequence[Any]) -> tuple[Layout, ...]:
    """Of arrays, or of anything else with a dtype and a shape."""
    return tuple(Layout(array.dtype.str, tuple(array.shape)) for array in arrays)


def write_frame(file: BinaryIO, header: bytes, arrays: Sequence[Array]) -> None:
    """`arrays` are C-contiguous: the inputs, then each answer's outputs."""
    start = _START.pack(MAGIC, VERSION, len(header)) + header
    file.write(start)
    checksum = zlib.crc32(start)
    for part in (array.reshape(-1).view(np.uint8).data for array in arrays):
        file.write(part)
        checksum = zlib.crc32(part, checksum)
    file.write(_CHECKSUM.pack(checksum))


def frame_bytes(header: bytes, arrays: Sequence[Array]) -> int:
    return _START.size + len(header) + sum(array.nbytes for array in arrays) + _CHECKSUM.size


def read_frame(path: Path) -> tuple[Header, list[Array], list[list[Array]]]:
    """The header, the inputs and each answer's outputs. The arrays are the caller's own."""
    data = _checked_bytes(path)
    _, version, length = _START.unpack_from(data)
    if version != VERSION:
        raise ModelError(
            f"{path} has format {version}, and this edgerun reads {VERSION}. Upgrade edgerun."
        )
    position = _START.size + length

    def take(layout: Layout) -> Array:
        nonlocal position
        start, position = position, position + layout.nbytes
        return np.frombuffer(data[start:position], layout.dtype).reshape(layout.shape).copy()

    try:
        header = msgspec.json.decode(data[_START.size : position], type=Header)
        msgspec.convert(header.options.get("color", "bgr"), Color)
        inputs = [take(layout) for layout in header.inputs]
        answers = [[take(layout) for layout in answer.outputs] for answer in header.answers]
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise DamagedFrame(f"{path} has a header that does not describe it: {error}.") from error
    return header, inputs, answers


def _checked_bytes(path: Path) -> memoryview:
    """All but the checksum."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_FRAME_BYTES or not is_frame(path):
            raise DamagedFrame(f"{path} is gone, or is not a frame that edgerun recorded.")
        data = memoryview(path.read_bytes())
    except OSError as error:
        raise DamagedFrame(f"Cannot read {path}: {error.strerror}.") from error
    body, end = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    if len(body) < _START.size or _CHECKSUM.pack(zlib.crc32(body)) != end:
        raise DamagedFrame(f"{path} is cut off or damaged: its checksum is wrong.")
    return body


def is_frame(path: Path) -> bool:
    """Whether it begins as a frame does, for as many bytes as it has."""
    with path.open("rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))


def describe_session(
    spec: ModelSpec, options: Options, device: str, arguments: Mapping[str, Any]
) -> Session:
    """`options` are those that the model opened with."""
    versions = {
        name: str(getattr(sys.modules[name], "__version__", "unknown"))
        for name in _PACKAGES
        if sys.modules.get(name)
    }
    return Session(
        model=spec.path.name,
        sha256=model_hash(spec),
        format=spec.format,
        device=device,
        output_names=tuple(tensor.name for tensor in spec.outputs),
        inputs=layouts([tensor.frame for tensor in spec.fed_inputs]),
        outputs=layouts([tensor.frame for tensor in spec.outputs]),
        arguments=msgspec.to_builtins(arguments, enc_hook=str),
        thresholds=(options.conf, options.iou) if _freezes_thresholds(spec) else None,
        versions={**versions, "python": platform.python_version(), "machine": platform.machine()},
        runtime_facts=dict(spec.runtime_facts),
    )


def model_hash(spec: ModelSpec) -> str:
    """Of what the device runs. Labels and settings may change, and so may the files' names."""
    program = spec.program if spec.program.exists() else spec.path  # a lone manifest is emulated
    files = [file for file in (program, spec.preprocess_graph) if file and file.is_file()]
    if spec.program == spec.path:
        return hash_files(*files)
    # A build's scales are not in its program, and with others the same codes mean other values.
    tensors = (*spec.inputs, *spec.outputs)
    numbers = [np.ravel(part) for t in tensors for part in (t.padding, t.scale, t.zero_point)]
    return hash_files(*files, extra=np.concatenate(numbers).astype("<f8").tobytes())


def _freezes_thresholds(spec: ModelSpec) -> bool:
    nms = spec.nms
    return nms is not None and nms.layout != "boxes_only" and nms.score_threshold is not None
