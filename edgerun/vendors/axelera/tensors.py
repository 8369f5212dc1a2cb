"""The tensors of a 1.x manifest, checked against each other and against `model.json`."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from edgerun.core.arrays import Shape
from edgerun.core.spec import Padding, TensorSpec
from edgerun.errors import ModelError
from edgerun.vendors.axelera.manifest import Manifest, ModelJson, ModelJsonTensor

Tensors = tuple[TensorSpec, ...]
PER_CHANNEL = (
    "quantized per channel, and edgerun takes one scale for each tensor of a Metis build. "
    "Compile the model with per-tensor outputs."
)
_INT8 = np.dtype(np.int8)
_PARALLEL_LISTS = {
    "input_shapes": ["input_dtypes", "n_padded_ch_inputs", "input_shapes_original"],
    "output_shapes": [
        "output_dtypes",
        "n_padded_ch_outputs",
        "output_shapes_original",
        "dequantize_params",
    ],
}


def read_tensors(manifest: Manifest, program: ModelJson | None) -> tuple[Tensors, Tensors]:
    _check_lists(manifest)
    count = len(manifest.input_shapes)
    inputs = _tensors(
        [f"var_input_ifd{index}" for index in range(count)],
        manifest.input_shapes,
        manifest.n_padded_ch_inputs,
        manifest.quantize_params[:count],
    )
    outputs = _tensors(
        [f"output_mmio_var_{i}".removesuffix("_0") for i in range(len(manifest.output_shapes))],
        manifest.output_shapes,
        manifest.n_padded_ch_outputs,
        manifest.dequantize_params,
    )
    check_batch(inputs + outputs)
    if program:
        inputs = _named("inputs", inputs, program.inputs[:count])
        outputs = _named("outputs", outputs, program.outputs)
    inputs = with_originals(
        inputs, manifest.input_shapes_original, behind_graph=bool(manifest.preprocess_graph)
    )
    outputs = with_originals(outputs, manifest.output_shapes_original, others=inputs)
    return inputs + _replicas(inputs, manifest.quantize_params[count:], program), outputs


def with_nchw_source(tensor: TensorSpec) -> TensorSpec:
    batch, *rest = tensor.unpadded_shape
    source = channels_first((1, *rest))
    return replace(
        tensor, source_shape=source, channels_last=True, transposed=len(source) > 2, batch=batch
    )


def check_batch(tensors: Tensors) -> None:
    if len(batches := {tensor.batch for tensor in tensors}) > 1:
        raise ModelError(f"the tensors must share one batch size, but have {sorted(batches)}.")


def _check_lists(manifest: Manifest) -> None:
    for shapes, names in _PARALLEL_LISTS.items():
        expected = len(getattr(manifest, shapes))
        for name in names:
            if (entries := getattr(manifest, name)) is not None and len(entries) != expected:
                raise ModelError(f"{name} has {len(entries)} entries, but {shapes} has {expected}.")
    if len(manifest.quantize_params) < len(manifest.input_shapes):
        raise ModelError(
            f"quantize_params has {len(manifest.quantize_params)} entries, but input_shapes has "
            f"{len(manifest.input_shapes)}."
        )
    if others := {*manifest.input_dtypes, *manifest.output_dtypes} - {"int8"}:
        raise ModelError(f"a compiled model's tensors are int8, but it lists {min(others)}.")
    if manifest.input_tensor_layout not in (None, "NHWC"):
        raise ModelError(f"input_tensor_layout is {manifest.input_tensor_layout}; expected NHWC.")


def _tensors(
    names: Sequence[str],
    shapes: Sequence[Shape],
    paddings: Sequence[tuple[int, ...]],
    params: Sequence[tuple[float, float]],
) -> Tensors:
    tensors = []
    for name, shape, numbers, (scale, zero) in zip(names, shapes, paddings, params, strict=True):
        padding = _padding(name, shape, numbers)
        unpadded = tuple(size - sum(pair) for size, pair in zip(shape, padding, strict=True))
        if not float(zero).is_integer():
            raise ModelError(f"{name} has the zero point {zero}; expected a whole number.")
        tensor = TensorSpec(name, shape, _INT8, unpadded, padding, scale, int(zero))
        tensors.append(with_nchw_source(tensor))
    return tuple(tensors)


def _padding(name: str, shape: Shape, numbers: tuple[int, ...]) -> Padding:
    if len(numbers) == 2 * len(shape):
        return tuple(zip(numbers[::2], numbers[1::2], strict=True))
    if len(numbers) == len(shape) == 4:
        top, left, bottom, right = numbers
        return (0, 0), (top, bottom), (left, right), (0, 0)
    raise ModelError(
        f"{name} of shape {shape} has {len(numbers)} padding numbers; expected {2 * len(shape)}."
    )


def _named(side: str, tensors: Tensors, listed: Sequence[ModelJsonTensor]) -> Tensors:
    if len(listed) != len(tensors):
        raise ModelError(f"it lists {len(tensors)} {side}, but model.json lists {len(listed)}.")
    for ours, theirs in zip(tensors, listed, strict=True):
        size = math.prod(ours.shape)
        if (theirs.shape, theirs.dtype, theirs.size) != (ours.shape, "int8", size):
            raise ModelError(
                f"{theirs.name} is int8 {ours.shape} of {size} bytes here, but {theirs.dtype} "
                f"{theirs.shape} of {theirs.size} bytes in model.json."
            )
    return tuple(replace(t, name=entry.name) for t, entry in zip(tensors, listed, strict=True))


def with_originals(
    tensors: Tensors,
    originals: Sequence[Shape] | None,
    *,
    others: Tensors = (),
    behind_graph: bool = False,
) -> Tensors:
    """Where shapes allow both layouts, follow the tensors that allow one, or else `others`."""
    if originals is None:
        return tensors
    if len(originals) != len(tensors):
        raise ModelError(f"{len(originals)} original shapes do not fit {len(tensors)} tensors.")
    choices = [_choices(*pair, behind_graph) for pair in zip(tensors, originals, strict=True)]
    evidence = {transposed for _, allowed in choices if len(allowed) == 1 for transposed in allowed}
    usual = (evidence or {t.transposed for t in others if t.grid}) != {False}
    return tuple(
        replace(
            tensor,
            source_shape=source,
            transposed=tensor.transposed and (usual if usual in allowed else not usual),
        )
        for tensor, (source, allowed) in zip(tensors, choices, strict=True)
    )


def _choices(tensor: TensorSpec, original: Shape, behind_graph: bool) -> tuple[Shape, set[bool]]:
    frame = tensor.frame.unpadded_shape
    for source in (original, (1, *original[1:])) if original[0] == tensor.batch else (original,):
        if allowed := readings(frame, source):
            return source, allowed
    if behind_graph:  # the original may be the graph's input; its output is checked when opened
        return tensor.source_shape, {True}
    raise ModelError(
        f"{tensor.name} is {frame} without its padding, so its original shape should be that or "
        f"{channels_first(frame)}, but it is {original}."
    )


def _replicas(
    inputs: Tensors, params: Sequence[tuple[float, float]], program: ModelJson | None
) -> Tensors:
    """The further inputs that must get the same bytes as one of the manifest's."""
    listed = program.inputs[len(inputs) :] if program else ()
    if program and len(listed) != len(params):
        raise ModelError(
            f"quantize_params has {len(inputs) + len(params)} entries, but model.json lists "
            f"{len(program.inputs)} inputs."
        )
    replicas: list[TensorSpec] = []
    for position, pair in enumerate(params):
        entry = listed[position] if listed else None
        index = _replicated(inputs, pair, entry)
        twin = inputs[index]
        number = 1 + sum(replica.replica_of == index for replica in replicas)
        name = entry.name if entry else f"{twin.name}_{number}"
        shape = entry.shape if entry else (math.prod(twin.shape),)
        replicas.append(
            TensorSpec(name, shape, _INT8, shape, (), twin.scale, twin.zero_point, replica_of=index)
        )
    return tuple(replicas)


def _replicated(inputs: Tensors, params: tuple[float, float], entry: ModelJsonTensor | None) -> int:
    fits = [i for i, tensor in enumerate(inputs) if (tensor.scale, tensor.zero_point) == params]
    if entry:
        size = math.prod(entry.shape)
        fits = [i for i in fits if math.prod(inputs[i].shape) == size == entry.size]
        fits = [i for i in fits if entry.name.startswith(f"{inputs[i].name}_")] or fits
    if len(fits) != 1:
        raise ModelError(
            f"the further input with quantize_params {list(params)} must copy one of input_shapes, "
            f"but {len(fits)} of them have its scale, zero point and size."
        )
    return fits[0]


def channels_first(shape: Shape) -> Shape:
    return (shape[0], shape[-1], *shape[1:-1]) if len(shape) > 2 else shape


def readings(frame: Shape, original: Shape) -> set[bool]:
    """The values of `transposed` under which the unpadded `frame` can be `original`.

    A tensor such as (1,80,80,80) allows both, and one with its axes mixed up allows neither.
    """
    orders = {True: channels_first(frame), False: frame}
    exact = {transposed for transposed, shape in orders.items() if shape == original}
    return exact or {
        transposed for transposed, shape in orders.items() if _regroups(shape, original)
    }


def _regroups(first: Shape, second: Shape) -> bool:
    """Whether one shape comes from the other by merging neighbouring axes."""
    ours, theirs = ({1, *accumulate(shape, operator.mul)} for shape in (first, second))
    return math.prod(first) == math.prod(second) and (ours <= theirs or theirs <= ours)
