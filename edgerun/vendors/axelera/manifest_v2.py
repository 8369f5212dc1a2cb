"""Manifest 2.0, whose keys are not published: the numbers come from the vendor's runtime."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import DeviceError, ModelError
from edgerun.vendors.axelera.manifest import PROGRAM_FILE, resolve
from edgerun.vendors.axelera.tensors import Tensors, check_batch, with_nchw_source

Describe = Callable[[Path], tuple[Tensors, Tensors]]

_GRAPHS = ("preprocess_graph.onnx", "postprocess_graph.onnx")
_ASSUMED = (
    "version 2.0 is not read: scales and padding are the runtime's, the source model is taken as "
    "NCHW, and graphs are found by their usual file names"
)


def read_v2(manifest: Path, describe: Describe | None) -> ModelSpec:
    program = resolve(manifest, PROGRAM_FILE)
    try:
        before, after = _graphs(program.parent)
        inputs, outputs = _ask_runtime(program, describe)
    except (ModelError, DeviceError) as error:
        raise ModelError(
            f"{manifest} has version 2.0, whose keys edgerun does not know, so it needs the "
            f"numbers from Axelera's runtime and graphs in ONNX. {error} An SDK up to 1.8 compiles "
            "builds that edgerun reads by itself."
        ) from error
    return ModelSpec(
        manifest, "axelera", program, inputs, outputs, before, after, assumed={"manifest": _ASSUMED}
    )


def _graphs(folder: Path) -> list[Path | None]:
    for file in sorted(folder.iterdir()):
        is_graph = file.suffix.lower() in (".onnx", ".pt2") and not file.name.startswith(".")
        if is_graph and file.name not in _GRAPHS:
            raise ModelError(f"It comes with {file.name}, which is not {' or '.join(_GRAPHS)}.")
    return [folder / name if (folder / name).is_file() else None for name in _GRAPHS]


def _ask_runtime(program: Path, describe: Describe | None) -> tuple[Tensors, Tensors]:
    if describe is None:
        raise ModelError("The runtime is not in use here.")
    if not program.is_file():
        raise ModelError(f"{program} is missing.")
    inputs, outputs = describe(program)
    if not inputs or not outputs:
        raise ModelError(f"The runtime lists {len(inputs)} inputs and {len(outputs)} outputs.")
    inputs = tuple(_replica(tensor, inputs) or _filled(tensor) for tensor in inputs)
    outputs = tuple(map(_filled, outputs))
    check_batch(tuple(tensor for tensor in inputs + outputs if tensor.replica_of is None))
    return inputs, outputs


def _filled(tensor: TensorSpec) -> TensorSpec:
    if (tensor.scale, tensor.zero_point) == (1.0, 0):
        raise ModelError(
            f"The runtime left {tensor.name} at the defaults, scale 1.0 and zero point 0."
        )
    return with_nchw_source(tensor)


def _replica(tensor: TensorSpec, inputs: Tensors) -> TensorSpec | None:
    """The compiler names a replica after its twin: var_input_ifd0_1 after var_input_ifd0."""
    for index, twin in enumerate(inputs):
        same_size = math.prod(twin.shape) == math.prod(tensor.shape)
        if same_size and tensor.name.startswith(f"{twin.name}_"):
            return replace(tensor, scale=twin.scale, zero_point=twin.zero_point, replica_of=index)
    return None
