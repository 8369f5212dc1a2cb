"""Which rewrites each target needs, and the loop that applies them."""

from collections.abc import Callable
from functools import partial

from onnx import ModelProto

from edgerun.onnx_graph.editing import state_kernel_shapes
from edgerun.onnx_graph.opsets import lower_opset
from edgerun.onnx_graph.protos import opset_of
from edgerun.onnx_graph.simplifying import refresh_shapes, simplify
from edgerun.tools.check import TARGETS, Target
from edgerun.tools.fix import channels_first, space_to_depth, tokens
from edgerun.tools.fix.wording import counted

# Works in place on a model whose shapes are all declared, and describes each change.
Rewrite = Callable[[ModelProto], list[str]]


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
