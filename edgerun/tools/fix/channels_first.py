"""Channels-last regions, such as ConvNeXt's blocks and LayerNorm2d, moved to channels-first.

A region begins at Transposes to channels-last and holds the nodes that follow and can work in
either layout. It moves only if all that leaves it goes through a Transpose back.
"""

from onnx import ModelProto, NodeProto

from edgerun.core.arrays import Array
from edgerun.errors import counted
from edgerun.onnx_graph.editing import Editor, set_attribute
from edgerun.onnx_graph.opsets import add_layer_norm
from edgerun.onnx_graph.protos import (
    attribute,
)

_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
_UNARY = {
    *("Abs", "Clip", "Elu", "Erf", "Exp", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu"),
    *("Log", "Neg", "Reciprocal", "Relu", "Selu", "Sigmoid", "Softplus", "Sqrt", "Tanh"),
}
_BROADCASTING = {"Add", "Div", "Max", "Min", "Mul", "Pow", "PRelu", "Sub"}
_REDUCING = {"ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin"}
_ALONG_AN_AXIS = {"Softmax", "LogSoftmax", "Concat"}


def rewrite(model: ModelProto) -> list[str]:
    editor = Editor(model)
    moved = [region for region in _regions(editor) if _is_closed(editor, region)]
    for region in moved:
        exits = [n for name in region for n in editor.consumers[name] if _permutes(n, _TO_FIRST)]
        for node in (*(editor.producers[name] for name in editor.in_order(region)), *exits):
            _move(editor, node)
    editor.commit()
    done = f"Moved {counted(len(moved), 'channels-last region')} to channels-first"
    return [done] if moved else []


def _regions(editor: Editor) -> list[set[str]]:
    """The connected sets of channels-last tensors."""
    regions: list[set[str]] = []
    for node in editor.nodes:
        if node.output[0] not in editor.shapes:
            continue
        if _permutes(node, _TO_LAST):
            regions.append({node.output[0]})
            continue
        sources = editor.variables.intersection(node.input)
        touched = [region for region in regions if not region.isdisjoint(sources)]
        joined = set[str]().union(*touched)
        if touched and sources <= joined and _can_move(editor, node):
            regions = [r for r in regions if r.isdisjoint(joined)] + [joined | {node.output[0]}]
    return regions


def _is_closed(editor: Editor, region: set[str]) -> bool:
    """Whether every way out of the region is a Transpose back to channels-first."""
    return region.isdisjoint(editor.outputs) and all(
        _permutes(node, _TO_FIRST) or (node.output[0] in region and node.op_type != "Transpose")
        for name in region
        for node in editor.consumers[name]
    )


def _can_move(editor: Editor, node: NodeProto) -> bool:
    if node.domain or any(node.output[1:]) or len(editor.shapes[node.output[0]]) != 4:
        return False
    kind, others = node.op_type, [editor.constant(name) for name in node.input[1:] if name]
    if kind == "MatMul":
        return others[0] is not None and others[0].ndim == 2
    if kind == "LayerNormalization":
        return all(values is not None for values in others)
    if kind in _BROADCASTING | _ALONG_AN_AXIS:
        return all(x in editor.variables or editor.constant(x) is not None for x in node.input)
    return kind in _UNARY | _REDUCING


def _move(editor: Editor, node: NodeProto) -> None:
    kind = node.op_type
    constants = {i: c for i, x in enumerate(node.input) if (c := editor.constant(x)) is not None}
    if kind == "Transpose":
        editor.forward(node, node.input[0])
    elif kind == "MatMul":
        editor.replace(node)
        add_pointwise_conv(editor, node.input[0], constants[1], node.output[0])
    elif kind == "LayerNormalization":
        axes = sorted(map(_moved_axis, range(attribute(node, "axis", -1) % 4, 4)))
        bias = _moved_values(constants[2]) if 2 in constants else None
        add_layer_norm(editor, node, axes, _moved_values(constants[1]), bias)
    elif kind in _REDUCING and attribute(node, "axes"):
        set_attribute(node, "axes", sorted(map(_moved_axis, attribute(node, "axes"))))
    elif kind in _BROADCASTING | _ALONG_AN_AXIS:
        if kind in _ALONG_AN_AXIS:
            set_attribute(node, "axis", _moved_axis(attribute(node, "axis", -1)))
        for index, values in constants.items():
            if values.ndim:
                node.input[index] = editor.store(_moved_values(values))


def add_pointwise_conv(editor: Editor, x: str, matrix: Array, output: str = "") -> str:
    """The 1x1 Conv that multiplies each pixel's channels by `matrix`."""
    settings = {"kernel_shape": [1, 1], "strides": [1, 1], "pads": [0] * 4, "dilations": [1, 1]}
    return editor.add("Conv", x, matrix.T[:, :, None, None], output=output, group=1, **settings)


def _permutes(node: NodeProto, order: list[int]) -> bool:
    return node.op_type == "Transpose" and attribute(node, "perm") == order


def _moved_axis(axis: int) -> int:
    return _TO_LAST[axis]


def _moved_values(values: Array) -> Array:
    return values.reshape((1,) * (4 - values.ndim) + values.shape).transpose(_TO_FIRST)
