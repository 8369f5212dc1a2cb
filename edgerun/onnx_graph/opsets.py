"""Converting a model to another opset.

onnx's converter goes upwards. Downwards it has no step for most operators, though their newer
versions mostly add only types and options, so that direction is done here from the schemas.
"""

import math
from collections.abc import Callable, Sequence

from onnx import ModelProto, NodeProto, defs, helper, version_converter

from edgerun.errors import ModelError
from edgerun.onnx_graph.editing import Editor, Operand, integers, set_attribute
from edgerun.onnx_graph.protos import STANDARD_DOMAINS, attribute, nested_graphs, opset_of

NEWEST = 17  # the newest opset that `fix` writes its rewrites for
_OLD_SAMPLING_MODES = {b"linear": "bilinear", b"cubic": "bicubic"}


def raise_opset(model: ModelProto, opset: int) -> ModelProto:
    try:
        return version_converter.convert_version(model, opset)
    except Exception as error:  # its C++ exceptions have no common base class
        raise ModelError(
            f"The model cannot be converted from opset {opset_of(model)} to {opset}; export it "
            f"at opset {opset}. onnx said: {error}"
        ) from error


def lower_opset(model: ModelProto, wanted: int) -> list[str]:
    """Lower the opset in place, as far as possible. Returns the operators that `wanted` lacks."""
    current = opset_of(model)
    editor = Editor(model)
    for node in editor.nodes:
        if node.domain not in STANDARD_DOMAINS:
            continue
        if node.op_type in _DECOMPOSITIONS and not defs.has(node.op_type, wanted, ""):
            _DECOMPOSITIONS[node.op_type](editor, node)
        elif current > NEWEST:
            _use_older_form(editor, node)
    editor.commit()

    graphs = nested_graphs(model.graph)
    nodes = [node for graph in graphs for node in graph.node if node.domain in STANDARD_DOMAINS]
    obstacles = sorted({node.op_type for node in nodes if not _fits(node, current, wanted)})
    for opset in range(wanted, min(current, NEWEST) + 1):
        if all(_fits(node, current, opset) for node in nodes):
            _relabel(model, nodes, opset)
            return obstacles
    raise ModelError(
        f"{', '.join(obstacles)} cannot be converted from opset {current} to {wanted}. "
        f"Export the model at opset {wanted}."
    )


def add_layer_norm(
    editor: Editor, node: NodeProto, axes: Sequence[int], scale: Operand, bias: Operand | None
) -> None:
    """Replace a LayerNormalization by the nodes that PyTorch exports before opset 17."""
    editor.replace(node)
    x, result = node.input[0], node.output[0]
    centred = editor.add("Sub", x, editor.add("ReduceMean", x, axes=axes))
    variance = editor.add("ReduceMean", editor.add("Pow", centred, 2), axes=axes)
    spread = editor.add("Sqrt", editor.add("Add", variance, attribute(node, "epsilon", 1e-5)))
    normal = editor.add("Div", centred, spread)
    if bias is None:
        editor.add("Mul", normal, scale, output=result)
    else:
        editor.add("Add", editor.add("Mul", normal, scale), bias, output=result)


def _layer_norm(editor: Editor, node: NodeProto) -> None:
    axis, shape = attribute(node, "axis", -1), editor.shapes.get(node.input[0])
    if any(node.output[1:]) or shape is None:
        return
    scale, *bias = filter(None, node.input[1:])
    axes = list(range(axis % len(shape) - len(shape), 0))
    add_layer_norm(editor, node, axes, scale, bias[0] if bias else None)


def _gelu(editor: Editor, node: NodeProto) -> None:
    editor.replace(node)
    x = node.input[0]
    if attribute(node, "approximate") == b"tanh":
        cubic = editor.add("Add", x, editor.add("Mul", editor.add("Pow", x, 3), 0.044715))
        curve = editor.add("Tanh", editor.add("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = editor.add("Erf", editor.add("Div", x, math.sqrt(2)))
    doubled = editor.add("Mul", x, editor.add("Add", curve, 1))
    editor.add("Mul", doubled, 0.5, output=node.output[0])


def _mish(editor: Editor, node: NodeProto) -> None:
    editor.replace(node)
    gate = editor.add("Tanh", editor.add("Softplus", node.input[0]))
    editor.add("Mul", node.input[0], gate, output=node.output[0])


_DECOMPOSITIONS: dict[str, Callable[[Editor, NodeProto], None]] = {
    "LayerNormalization": _layer_norm,
    "Gelu": _gelu,
    "Mish": _mish,
}


def _use_older_form(editor: Editor, node: NodeProto) -> None:
    """Undo the changes of form that came after opset 17."""
    kind = node.op_type
    if kind.startswith("Reduce") and kind != "ReduceSum" and any(node.input[1:]):
        if (axes := editor.constant(node.input[1])) is not None and axes.size:
            set_attribute(node, "axes", axes.tolist())
            set_attribute(node, "noop_with_empty_axes", None)
            del node.input[1:]
    elif kind == "Split" and len(node.input) == 1 and editor.shapes.keys() >= set(node.output):
        sizes = [editor.shapes[name][attribute(node, "axis", 0)] for name in node.output]
        node.input.append(editor.store(integers(sizes)))
        set_attribute(node, "num_outputs", None)
    elif kind == "GridSample" and (mode := _OLD_SAMPLING_MODES.get(attribute(node, "mode"))):
        set_attribute(node, "mode", mode)
    while node.input and not node.input[-1]:
        node.input.pop()


def _fits(node: NodeProto, current: int, opset: int) -> bool:
    """Whether the operator is in `opset`, and the node uses nothing that was added since."""
    if not defs.has(node.op_type, opset, ""):
        return False
    new, old = (defs.get_schema(node.op_type, version, "") for version in (current, opset))
    return len(node.input) <= old.max_input and all(
        _is_default(node, a.name, new) for a in node.attribute if a.name not in old.attributes
    )


def _is_default(node: NodeProto, name: str, schema: defs.OpSchema) -> bool:
    if name == "dilations":  # the schema states its default only in prose
        return set(attribute(node, name)) == {1}
    if name not in schema.attributes or not schema.attributes[name].default_value.type:
        return False
    default = helper.get_attribute_value(schema.attributes[name].default_value)
    return bool(attribute(node, name) == default)


def _relabel(model: ModelProto, nodes: Sequence[NodeProto], opset: int) -> None:
    for node in nodes:
        known = defs.get_schema(node.op_type, opset, "").attributes
        for name in [a.name for a in node.attribute if a.name not in known]:
            set_attribute(node, name, None)
    for entry in model.opset_import:
        if entry.domain in STANDARD_DOMAINS:
            entry.version = opset
