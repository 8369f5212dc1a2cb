"""The boundary with `axelera.runtime`: its import, its errors, and what it says of a model."""

import importlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgerun.core.limits import read_text
from edgerun.core.spec import TensorSpec
from edgerun.errors import DeviceBusy, DeviceError, DeviceNotFound, EdgerunError, ModelError

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_DEVICE_NODES = Path("/dev")
_PCI_VENDOR = "0x1f9d"

_ADVICE = {
    "DeviceInUse": "Another process holds its cores, or a run that hung still does. Stop that "
    'process, or give each a share with device_options={"cores": 2}.',
    "IncompatibleDevice": "Compile the model for this card with the SDK release that is installed.",
}
_DEFAULT_ADVICE = "Check with `axdevice` that the card answers and that its driver suits the SDK."


class _Pool(msgspec.Struct):
    blob_file: str | None = None


class _Kernel(msgspec.Struct):
    name: str
    source_file: str | None = None


class _NamedFiles(msgspec.Struct):
    """The parts of model.json that name other files."""

    memory_pools: list[_Pool] = []
    kernels: list[_Kernel] = []


def is_fitted() -> bool:
    """Whether this machine has a Metis, even one that a broken or absent runtime cannot use."""
    if any(_DEVICE_NODES.glob("metis[-0-9]*")):
        return True
    if any(_is_axelera(vendor) for vendor in _PCI_DEVICES.glob("*/vendor")):
        return True
    try:
        with _context() as context, vendor_errors("list its cards"):
            return bool(context.list_devices())
    except DeviceError:
        return False


def describe(model_json: Path) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The inputs and outputs as the runtime reports them. Needs no card."""
    check_program(model_json)
    with _context() as context:
        model = load_model(context, model_json)
        with vendor_errors(f"describe {model_json}"):
            return tuple(map(_tensor, model.inputs())), tuple(map(_tensor, model.outputs()))


def open_context() -> Any:
    try:
        runtime = importlib.import_module("axelera.runtime")
    except Exception as error:  # a binding that cannot load its C library raises anything
        if isinstance(error, ModuleNotFoundError) and error.name in ("axelera", "axelera.runtime"):
            raise DeviceNotFound(
                "This model is compiled for an Axelera Metis, but axelera.runtime is not "
                "installed. Install axelera-rt as Axelera's guide describes, or activate the "
                'Voyager SDK\'s environment. To run with no card, pass emulate="float.onnx".'
            ) from error
        raise DeviceError(
            f"axelera.runtime is installed but fails to import: {type(error).__name__}: {error}. "
            "Activate the Voyager SDK's environment, or reinstall it for this Python."
        ) from error
    with vendor_errors("start"):
        return runtime.Context()


def check_program(model_json: Path) -> None:
    """Refuse a build that was copied without the files that the device needs."""
    advice = "Copy the whole folder that the compiler wrote."
    if not model_json.is_file():
        raise ModelError(f"{model_json} is missing, and the Metis cannot run without it. {advice}")
    try:
        program = msgspec.json.decode(read_text(model_json), type=_NamedFiles)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"{model_json} is damaged: {error}. {advice}") from error
    folder = model_json.parent
    present = {file.name for file in folder.iterdir()}
    blobs = [pool.blob_file for pool in program.memory_pools if pool.blob_file]
    missing = [blob for blob in blobs if not (folder / blob).is_file()]
    for kernel in program.kernels:
        linked = any(name.startswith(kernel.name) and name.endswith(".elf") for name in present)
        if not linked and kernel.source_file not in present:
            missing.append(f"{kernel.name}.elf")
    if missing:
        raise ModelError(f"{model_json} needs {', '.join(missing)} beside it. {advice}")


def load_model(context: Any, model_json: Path) -> Any:
    try:
        return context.load_model(str(model_json))
    except Exception as error:
        raise ModelError(
            f"The Axelera runtime cannot load {model_json}: {type(error).__name__}: {error}. "
            "A build is tied to its SDK release; compile it with the one that is installed."
        ) from error


def check_tensors(kind: str, expected: Sequence[TensorSpec], infos: Sequence[Any]) -> None:
    """Check the runtime's tensors against the manifest's.

    Scales and padding are left out: the runtime has them only for some layouts of a build.
    """
    advice = "The manifest and model.json come from different builds; compile or copy it again."
    if len(infos) != len(expected):
        raise ModelError(
            f"The manifest lists {len(expected)} {kind}s, the runtime {len(infos)}. {advice}"
        )
    for index, (tensor, info) in enumerate(zip(expected, infos, strict=True)):
        shape, dtype = tuple(info.shape), np.dtype(info.dtype)
        if tensor.replica_of is None:
            fits = shape == tensor.shape
        else:
            fits = np.prod(shape) == np.prod(expected[tensor.replica_of].shape)
        if not fits or dtype != tensor.dtype:
            raise ModelError(
                f"The manifest's {kind} {index} is {tensor.dtype} {tensor.shape}, the runtime's "
                f"is {dtype} {shape}. {advice}"
            )


def translate(error: BaseException, action: str) -> DeviceError:
    """Our error for one of the vendor's, which have no documented base class."""
    kind = type(error).__name__
    ours = DeviceBusy if kind == "DeviceInUse" else DeviceError
    advice = _ADVICE.get(kind, _DEFAULT_ADVICE)
    translated = ours(f"The Axelera runtime failed to {action}: {kind}: {error}. {advice}")
    translated.__cause__ = error
    return translated


@contextmanager
def vendor_errors(action: str) -> Iterator[None]:
    try:
        yield
    except EdgerunError:
        raise
    except Exception as error:
        raise translate(error, action) from error


def release(*handles: Any) -> None:
    """Release each in turn. A failure must not keep the rest held, nor hide an earlier error."""
    for handle in handles:
        try:
            handle.release()
        except Exception as error:
            logging.getLogger("edgerun").warning("%s", translate(error, "release the device"))


@contextmanager
def _context() -> Iterator[Any]:
    context = open_context()
    try:
        yield context
    finally:
        release(context)


def _is_axelera(vendor_file: Path) -> bool:
    try:
        return vendor_file.read_text(encoding="utf-8-sig").strip() == _PCI_VENDOR
    except OSError:
        return False


def _tensor(info: Any) -> TensorSpec:
    if np.size(info.scale) != 1 or np.size(info.zero_point) != 1:
        raise ModelError(
            f"{info.name} is quantized per channel; only one scale a tensor is supported. "
            "Compile the model with per-tensor outputs."
        )
    return TensorSpec(
        name=str(info.name),
        shape=tuple(map(int, info.shape)),
        dtype=np.dtype(info.dtype),
        source_shape=tuple(map(int, info.unpadded_shape)),
        padding=tuple((int(before), int(after)) for before, after in info.padding),
        scale=float(np.asarray(info.scale).item()),
        zero_point=np.asarray(info.zero_point).item(),
    )
