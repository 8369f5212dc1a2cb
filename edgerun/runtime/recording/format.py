"""A recorded frame's file: a JSON header, arrays and a checksum. See docs/without-a-board.md."""

import math
import platform
import struct
import sys
import zlib
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.options import Color, Options
from edgerun.core.planes import Matrix, Orientation, Planes
from edgerun.core.spec import ModelSpec
from edgerun.errors import InputError, ModelError
from edgerun.images import check_image_size
from edgerun.runtime.inference import Origin
from edgerun.vendors.hashing import hash_files

VERSION = 2
MAGIC = b"EDGERUN\n"
SUFFIX = ".frame"
MAX_FRAME_BYTES = 1 << 30  # of its file, and of its arrays once unpacked
_START = struct.Struct("<8sII")  # the magic, the version, and the header's length
_CHECKSUM = struct.Struct("<I")

Call = Literal["predict", "regions", "tiles", "run"]
_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_FRAME_BYTES)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=1 << 15)]
_UnixTime = Annotated[float, msgspec.Meta(ge=0, lt=1e11)]
SourceName = str | int | None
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


class Moment(msgspec.Struct, frozen=True):
    """Where and when a stream's frame was taken."""

    source: SourceName
    number: Annotated[int, msgspec.Meta(ge=0)]
    timestamp: _UnixTime
    position: float | None
    seconds: float


class Yuv(msgspec.Struct, frozen=True):
    """How to read a video frame's three planes."""

    subsampling: tuple[Literal[1, 2], Literal[1, 2]]
    matrix: Matrix
    is_full_range: bool
    orientation: tuple[bool, bool, bool]

    def planes(self, arrays: Sequence[Array]) -> Planes:
        height, width = arrays[0].shape
        described = self.subsampling, self.matrix, self.is_full_range
        return Planes(tuple(arrays), (height, width), *described, Orientation(*self.orientation))

    def shapes(self, height: int, width: int) -> list[tuple[int, int]]:
        down, across = self.subsampling
        return [(height, width), *[(-(-height // down), -(-width // across))] * 2]


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    """One call, after the news of what streams did without the device since the file before."""

    session: Session
    time: _UnixTime
    call: Call | None  # None if there is only news
    options: dict[str, Any] = {}
    preprocessing: dict[str, Any] = {}
    inputs: tuple[Layout, ...] = ()  # a picture, its planes, or tensors
    answers: tuple[Answer, ...] = ()
    yuv: Yuv | None = None
    origin: Moment | None = None
    weak_below: float = 0.0
    reused: tuple[Moment, ...] = ()
    down: tuple[SourceName, ...] = ()

    @property
    def arrays(self) -> list[Layout]:
        return [*self.inputs, *(layout for answer in self.answers for layout in answer.outputs)]


def stored_name(source: object) -> SourceName:
    """A source's name as JSON can hold it. A file's name need not be Unicode."""
    if source is None or type(source) is int:
        return source
    return str(source).encode(errors="backslashreplace").decode()


def moment_of(origin: Origin) -> Moment:
    return Moment(stored_name(origin.source), *origin[1:5])


def layouts(arrays: Sequence[Any]) -> tuple[Layout, ...]:
    """Of arrays, or of anything else with a dtype and a shape."""
    return tuple(Layout(array.dtype.str, tuple(array.shape)) for array in arrays)


def pack_frame(header: Header, arrays: Sequence[Array], level: int = 1) -> bytes:
    """`arrays` are C-contiguous: the inputs, then each answer's outputs. `level` is zlib's."""
    text = msgspec.json.encode(header)
    # On differences, runs alone pack tighter and sooner than a search for matches.
    packer = zlib.compressobj(level, strategy=zlib.Z_RLE)
    floats, packed = [], []  # floats would take longest to compress, and shrink by only a fifth
    for array in arrays:
        if array.dtype.kind == "f":
            floats.append(array.reshape(-1).view(np.uint8).data)
        else:
            packed.append(packer.compress(_differences(array).reshape(-1).data))
    body = b"".join(
        [_START.pack(MAGIC, VERSION, len(text)), text, *floats, *packed, packer.flush()]
    )
    return body + _CHECKSUM.pack(zlib.crc32(body))


def _differences(array: Array) -> Array:
    """Along the last axis but one, where neighbours are alike: pixels, or the cells of a head."""
    rows = np.atleast_2d(array).view(np.uint8)
    differences = rows.copy()
    differences[..., 1:, :] -= rows[..., :-1, :]
    return differences


def _sums(differences: Array) -> Array:
    sums = np.atleast_2d(differences).view(np.uint8).cumsum(-2, np.uint8)
    return sums.view(differences.dtype).reshape(differences.shape)


def read_header(path: Path) -> Header:
    """Checks the whole file, and unpacks nothing."""
    return _read(path)[0]


def read_frame(path: Path) -> tuple[Header, list[Array], list[list[Array]]]:
    """The header, the inputs and each answer's outputs. The arrays are the caller's own."""
    header, version, data = _read(path)
    is_packed = [version > 1 and "f" not in layout.dtype for layout in header.arrays]
    sizes = [layout.nbytes for layout in header.arrays]
    packed_size = sum(compress(sizes, is_packed))
    plain_size = sum(sizes) - packed_size
    try:
        unpacked = zlib.decompressobj().decompress(data[plain_size:], packed_size + 1)
        if len(unpacked) > packed_size:
            raise ValueError("there is more than its arrays")
        unread, arrays = {False: data[:plain_size], True: memoryview(unpacked)}, []
        for layout, packed in zip(header.arrays, is_packed, strict=True):
            own, unread[packed] = unread[packed][: layout.nbytes], unread[packed][layout.nbytes :]
            array = np.frombuffer(own, layout.dtype).reshape(layout.shape)
            arrays.append(_sums(array) if packed else array.copy())
    except (zlib.error, ValueError) as error:
        raise _not_described(path, error) from error
    rest = iter(arrays[len(header.inputs) :])
    outputs = [[next(rest) for _ in answer.outputs] for answer in header.answers]
    return header, arrays[: len(header.inputs)], outputs


def _read(path: Path) -> tuple[Header, int, memoryview]:
    """The header, the format's version, and the arrays as they are stored."""
    data = _checked_bytes(path)
    _, version, length = _START.unpack_from(data)
    if not 1 <= version <= VERSION:
        raise ModelError(
            f"{path} has format {version}, and this edgerun reads up to {VERSION}. Upgrade edgerun."
        )
    try:
        header = msgspec.json.decode(data[_START.size : _START.size + length], type=Header)
        _check(header)
    except (msgspec.DecodeError, ValueError, RecursionError, InputError) as error:
        raise _not_described(path, error) from error
    return header, version, data[_START.size + length :]


def _check(header: Header) -> None:
    msgspec.convert(header.options.get("color", "bgr"), Color)
    if not bool(header.call) == bool(header.inputs) == bool(header.answers):
        raise ValueError("a call has inputs and answers")
    if sum(layout.nbytes for layout in header.arrays) > MAX_FRAME_BYTES:
        raise ValueError(f"it would unpack to more than {MAX_FRAME_BYTES >> 30} GiB")
    if header.yuv:  # the kernels check no bounds
        shapes = [layout.shape for layout in header.inputs if layout.dtype == "|u1"]
        height, width = shapes[0] if shapes else (0, 0)
        check_image_size(height, width)
        if shapes != header.yuv.shapes(height, width) or len(header.inputs) != len(shapes):
            raise ValueError("its planes do not fit each other")


def _not_described(path: Path, error: Exception) -> DamagedFrame:
    return DamagedFrame(f"{path} has a header that does not describe it: {error}.")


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
