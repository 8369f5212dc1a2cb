"""The steps of `fix`: load, rewrite, compare with the original, and write."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from onnx import ModelProto

from edgerun.core.arrays import Array, Shape
from edgerun.core.limits import check_tensor_size, user_path
from edgerun.core.saving import check_output, write_whole
from edgerun.errors import ModelError, counted
from edgerun.loading.settings_files import own_settings_file
from edgerun.onnx_graph.editing import state_kernel_shapes
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.opsets import lower_opset, raise_opset
from edgerun.onnx_graph.protos import (
    declared_shape,
    opset_of,
)
from edgerun.onnx_graph.session import Graph
from edgerun.onnx_graph.simplifying import fix_shapes, refresh_shapes, simplify
from edgerun.tools.check import TARGETS, Finding, Target, check
from edgerun.tools.fix import channels_first, files, space_to_depth, tokens, training
from edgerun.tools.fix.verifying import Difference, differences, run_trials

TOLERANCE, FLOAT16_TOLERANCE = 1e-4, 1e-2  # of an output's range
_BEYOND_FIX = (
    "No rewrite removes it. Replace it in the network or, near either end, leave it to the host "
    "with edgerun split."
)

Reference = Literal["original", "inference mode", "float32 widening"]
# Works in place on a model whose shapes are all declared, and describes each change.
Rewrite = Callable[[ModelProto], list[str]]


@dataclass(frozen=True)
class Report:
    model: str
    output: str
    target: Target
    written: bool  # false if a difference is past the tolerance
    opset: int
    shapes: dict[str, Shape]  # of the inputs
    changes: list[str]
    reference: Reference  # what the result was compared with
    tolerance: float
    differences: list[Difference]
    remaining: list[Finding]  # what `check` finds in the result
    notes: list[str]


def fix(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    target: Target,
    shapes: files.Shapes | None = None,
    *,
    overwrite: bool = False,
) -> Report:
    """Rewrite the model at `path`, and write it to `out` if it still computes the same.

    `shapes` sets open axes: a shape for the only input, or a mapping from input names to shapes.
    """
    if target not in OPSETS:
        raise ModelError(f"Unknown target {target!r}. Choose one of {', '.join(OPSETS)}.")
    path, out = user_path(path), user_path(out)
    stored = files.FileFacts.read(path)
    files.check_destination(out, [path, *stored.weight_files], overwrite)
    if settings := files.settings_to_copy(path, out):
        check_output(own_settings_file(out), overwrite)
    files.check_size([path, *stored.weight_files], stored.float16)
    model = load_model(path)
    sizes = files.input_shapes(model, shapes)
    for name, shape in sizes.items():
        check_tensor_size(name, shape)

    notes: list[str] = []
    changes = training.rewrite(model)
    reference, expected = _run_reference(path, model, stored, sizes, bool(changes), notes)
    model = rewrite(_normalize(model, stored, sizes, target, changes), target, changes, notes)
    files.restore_header(model, stored.header)

    data = model.SerializeToString()
    found = differences(expected, run_trials(_open(data), sizes))
    tolerance = FLOAT16_TOLERANCE if stored.float16 else TOLERANCE
    same = all(d.relative is not None and d.relative <= tolerance for d in found)
    remaining = [
        replace(f, remedy=_BEYOND_FIX) if f.advises_fix else f for f in check(model, target)
    ]
    if same:
        if settings:  # first, so that the model is never there without them
            write_whole(own_settings_file(out), settings, overwrite)
        write_whole(out, data, overwrite)
        notes += files.settings_notes(path, out)
    return Report(
        model=str(path),
        output=str(out),
        target=target,
        written=same,
        opset=opset_of(model),
        shapes=sizes,
        changes=changes,
        reference=reference,
        tolerance=tolerance,
        differences=found,
        remaining=remaining,
        notes=notes,
    )


def _normalize(
    model: ModelProto,
    stored: files.FileFacts,
    shapes: dict[str, Shape],
    target: Target,
    changes: list[str],
) -> ModelProto:
    """Fix the shapes, raise an opset that is too old, and simplify. Adds to `changes`."""
    if stored.float16:
        changes.append("Widened float16 to float32")
    if stored.mended_norms:
        changes.append(
            f"Set spatial = 1 in {counted(stored.mended_norms, 'BatchNormalization node')}"
        )
    if stored.weight_files:
        changes.append("Embedded the external weights")
    for value in model.graph.input:
        if None in declared_shape(value):
            changes.append(f"Fixed input {value.name} at {'x'.join(map(str, shapes[value.name]))}")
    nodes = len(model.graph.node)
    model = fix_shapes(model, list(shapes.values()))
    if opset_of(model) < (oldest := OPSETS[target][0]):
        changes.append(f"Converted opset {opset_of(model)} to {oldest}")
        model = raise_opset(model, oldest)
    model = simplify(model)
    if (fewer := len(model.graph.node)) < nodes:
        changes.append(f"Simplified {nodes} nodes to {fewer}")
    return model


def _run_reference(
    path: Path,
    loaded: ModelProto,
    stored: files.FileFacts,
    shapes: dict[str, Shape],
    was_training: bool,
    notes: list[str],
) -> tuple[Reference, list[dict[str, Array]]]:
    if was_training:
        return "inference mode", run_trials(_open(loaded.SerializeToString()), shapes)
    if stored.mended_norms and not stored.float16:  # its weights and arithmetic are the file's
        return "original", run_trials(_open(loaded.SerializeToString()), shapes)
    try:
        return "original", run_trials(_open(path), shapes)
    except ModelError as error:
        if not stored.float16:
            raise
        notes.append(
            "onnxruntime cannot run the original, so its float32 widening stood in: "
            f"{error.__cause__ or error}"
        )
    return "float32 widening", run_trials(_open(loaded.SerializeToString()), shapes)


def _open(source: Path | bytes) -> Graph:
    """Without onnxruntime's optimizations, so that the graph runs exactly as written."""
    return Graph(source, threads=0, optimize=False)


def _kernel_shapes(model: ModelProto) -> list[str]:
    count = state_kernel_shapes(model)
    return [f"Stated kernel_shape in {counted(count, 'convolution')}"] if count else []


_FOR_METIS: tuple[Rewrite, ...] = (space_to_depth.rewrite, channels_first.rewrite)
_FOR_HAILO: tuple[Rewrite, ...] = (
    _kernel_shapes,
    partial(space_to_depth.rewrite, keep_focus=True),
    channels_first.rewrite,
    tokens.rewrite,
)
OPSETS = {target: range(14, 18) if target == "metis" else range(15, 16) for target in TARGETS}
REWRITES = {target: _FOR_METIS if target == "metis" else _FOR_HAILO for target in TARGETS}


def rewrite(model: ModelProto, target: Target, changes: list[str], notes: list[str]) -> ModelProto:
    """Takes the result of `simplify` and may change it. Adds to `changes` and `notes`."""
    opset, wanted = opset_of(model), OPSETS[target][-1]
    if opset > wanted:
        if obstacles := lower_opset(model, wanted):
            notes.append(
                f"The opset is {opset_of(model)}, since opset {wanted} cannot express this "
                f"model's {', '.join(obstacles)}."
            )
        if opset_of(model) != opset:
            changes.append(f"Converted opset {opset} to {opset_of(model)}")
        model = simplify(refresh_shapes(model))
    seen = None
    while seen != len(changes):  # one rewrite may uncover the pattern of another
        seen = len(changes)
        for step in REWRITES[target]:
            if done := step(model):
                changes += done
                model = simplify(refresh_shapes(model))
    return model
