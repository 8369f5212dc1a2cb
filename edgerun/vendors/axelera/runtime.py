"""The boundary with `axelera.runtime`: its import, its errors, and what it says of a model."""

import importlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edgerun.core.spec import TensorSpec
from edgerun.errors import DeviceBusy, DeviceError, DeviceNotFound, EdgerunError, ModelError
from edgerun.vendors.axelera.faults import INSTALL_DRIVER
from edgerun.vendors.axelera.manifest import check_program
from edgerun.vendors.axelera.tensors import PER_CHANNEL
from edgerun.vendors.machine import read_sysfs

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_DEVICE_NODES = Path("/dev")
_PCI_VENDOR = "0x1f9d"

_BUSY_ADVICE = (
    "Its cores seem to be taken. `edgerun doctor` names the processes that have it open: stop one, "
    'or give each a share with device_options={"cores": 2}. A run that hung keeps its cores too. '
    "If there is neither, check the card with `axdevice`."
)
_DEFAULT_ADVICE = "Check with `axdevice` that the card answers and that its driver suits the SDK."
# A full card and a broken set-up both raise ConnectionError, so only the text tells them apart.
_ADVICE_BY_TEXT = {
    "DEVICE_LOST": "The card has stopped answering. Reboot, or switch the power off and on.",
    "IncompatibleDevice": "Compile the model for this card with the SDK release that is installed.",
    "No AIPU driver": INSTALL_DRIVER,
    "Failed to open device|No device found|driver|firmware": _DEFAULT_ADVICE,
}
_MAY_BE_FULL = re.compile("ConnectionError|CONNECTION_ERROR|INVALID_NULL_POINTER")
_PROPERTIES = (
    "input_shapes_original",
    "output_shapes_original",
    "preamble_graph",
    "postamble_graph",
)


@dataclass(frozen=True)
class Description:
    """What the runtime says of a model. Each tensor's source shape is only its unpadded one."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    properties: Mapping[str, Any] = field(default_factory=dict)


def is_fitted() -> bool:
    """Whether this machine has a Metis, even one that a broken or absent runtime cannot use."""
    if any(_DEVICE_NODES.glob("metis[-0-9]*")):
        return True
    if any(read_sysfs(vendor) == _PCI_VENDOR for vendor in _PCI_DEVICES.glob("*/vendor")):
        return True
    try:
        with _context() as context, vendor_errors("list its cards"):
            return bool(context.list_devices())
    except DeviceError:
        return False


def describe(model_json: Path) -> Description:
    """Needs no card."""
    check_program(model_json)
    with _context() as context:
        model = load_model(context, model_json)
        with vendor_errors(f"describe {model_json}"):
            inputs, outputs = (tuple(map(_tensor, t)) for t in (model.inputs(), model.outputs()))
            return Description(inputs, outputs, _properties(model))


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


def connect(context: Any, card: Any, cores: int) -> Any:
    """Reserve cores, or raise `DeviceBusy` if the card seems to have too few."""
    try:
        return context.device_connect(card, cores)
    except Exception as error:
        raise translate(error, f"connect to {card.name}", is_connecting=True) from error


def is_idle(context: Any, card: Any) -> bool:
    """Whether all its cores can be reserved. The runtime never fills in `in_use`."""
    try:
        release(connect(context, card, card.subdevice_count))
    except DeviceError:
        return False
    return True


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


def translate(error: BaseException, action: str, *, is_connecting: bool = False) -> DeviceError:
    """Our error for one of the vendor's, which have no documented base class."""
    text = f"{type(error).__name__}: {error}"
    advice = next((a for words, a in _ADVICE_BY_TEXT.items() if re.search(words, text, re.I)), None)
    is_busy = type(error).__name__ == "DeviceInUse" or (
        is_connecting and not advice and _MAY_BE_FULL.search(text)
    )
    kind, advice = (DeviceBusy, _BUSY_ADVICE) if is_busy else (DeviceError, advice)
    translated = kind(
        f"The Axelera runtime failed to {action}: {text}. {advice or _DEFAULT_ADVICE}"
    )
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


def _properties(model: Any) -> dict[str, Any]:
    """The documents name these properties, but not whether Python has attributes or a dict."""
    listed = getattr(model, "properties", None)
    listed = listed if isinstance(listed, Mapping) else {}
    return {key: value for key in _PROPERTIES if (value := getattr(model, key, listed.get(key)))}


def _tensor(info: Any) -> TensorSpec:
    # SDK 1.9 gives NaN as the scale of a tensor that has one for each channel.
    if np.size(info.scale) != 1 or np.size(info.zero_point) != 1 or np.isnan(info.scale).any():
        raise ModelError(f"{info.name} is {PER_CHANNEL}")
    return TensorSpec(
        name=str(info.name),
        shape=tuple(map(int, info.shape)),
        dtype=np.dtype(info.dtype),
        source_shape=tuple(map(int, info.unpadded_shape)),
        padding=tuple((int(before), int(after)) for before, after in info.padding),
        scale=float(np.asarray(info.scale).item()),
        zero_point=np.asarray(info.zero_point).item(),
    )
