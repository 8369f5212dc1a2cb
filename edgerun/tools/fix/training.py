"""Converts an export made in training mode to inference mode.

This runs before constants are folded, which would freeze one random draw into the weights.
"""

import math

from onnx import ModelProto, NodeProto, TensorProto, helper

from edgerun.errors import ModelError, counted
from edgerun.onnx_graph.editing import Editor, set_attribute
from edgerun.onnx_graph.protos import (
    RANDOM_OPERATORS,
    attribute,
    nested_graphs,
    node_label,
)

_UNIFORM = {"RandomUniform", "RandomUniformLike"}
_KEEP_VALUE = {"Cast", "CastLike", "Identity", "Expand"}


def rewrite(model: ModelProto) -> list[str]:
    editor = Editor(model)
    dropouts = sum(_remove_dropout(editor, node) for node in editor.nodes)
    masks = sum(_remove_mask(editor, node) for node in editor.nodes)
    norms = sum(_freeze_batch_norm(editor, node) for node in editor.nodes)
    editor.commit()
    _refuse_randomness(model)
    done = {
        f"Removed {counted(dropouts, 'Dropout node')}": dropouts,
        f"Removed stochastic depth from {counted(masks, 'branch end')}": masks,
        f"Set {counted(norms, 'BatchNormalization node')} to the stored statistics": norms,
    }
    return [text for text, number in done.items() if number]


def _remove_dropout(editor: Editor, node: NodeProto) -> bool:
    if node.op_type != "Dropout":
        return False
    editor.forward(node, node.input[0])
    for mask in filter(None, node.output[1:]):
        kept = helper.make_tensor("value", TensorProto.BOOL, [1], [True])
        editor.add("ConstantOfShape", editor.add("Shape", node.input[0]), output=mask, value=kept)
    return True


def _freeze_batch_norm(editor: Editor, node: NodeProto) -> bool:
    """Before opset 14 there is no `training_mode`: extra outputs are the sign of training."""
    if node.op_type != "BatchNormalization":
        return False
    if len(node.output) == 1 and not attribute(node, "training_mode"):
        return False
    if any(editor.consumers[name] or name in editor.outputs for name in node.output[1:] if name):
        raise ModelError(
            f"The model uses the training statistics of {node_label(node)}. "
            "Export it again after model.eval()."
        )
    set_attribute(node, "training_mode", None)
    del node.output[1:]
    return True


def _remove_mask(editor: Editor, node: NodeProto) -> bool:
    """Remove stochastic depth: x * mask / p, where p is the probability of keeping x.

    The division may be applied to the mask, to x or to the product. Without it, the graph does not
    say what inference should compute, so the mask stays.
    """
    if node.op_type != "Mul":
        return False
    for branch, factor in (node.input, node.input[::-1]):
        scaling = editor.producers.get(factor)
        for mask in scaling.input if scaling else ():
            share = _keep_probability(editor, mask)
            if share and _scaled_up(editor, scaling, share) == mask:
                editor.forward(node, branch)
                return True
        if not (share := _keep_probability(editor, factor)):
            continue
        after = editor.sole_consumer(node.output[0])
        if plain := _scaled_up(editor, editor.producers.get(branch), share):
            editor.forward(node, plain)
            return True
        if after and _scaled_up(editor, after, share) == node.output[0]:
            editor.forward(after, node.output[0])
            editor.forward(node, branch)
            return True
    return False


def _keep_probability(editor: Editor, mask: str) -> float | None:
    """p, if `mask` is Bernoulli(p), uniform < p or floor(p + uniform)."""
    node = _origin(editor, mask)
    if node and node.op_type == "Bernoulli":
        return _number(editor, node.input[0])
    if node and node.op_type == "Less" and _is_uniform(editor, node.input[0]):
        return _number(editor, node.input[1])
    total = _origin(editor, node.input[0]) if node and node.op_type == "Floor" else None
    if total and total.op_type == "Add":
        for noise, share in (total.input, total.input[::-1]):
            if _is_uniform(editor, noise):
                return _number(editor, share)
    return None


def _is_uniform(editor: Editor, name: str) -> bool:
    node = _origin(editor, name)
    if node is None or node.op_type not in _UNIFORM:
        return False
    return (attribute(node, "low", 0), attribute(node, "high", 1)) == (0, 1)


def _scaled_up(editor: Editor, node: NodeProto | None, share: float) -> str | None:
    """The tensor that `node` divides by `share`, or multiplies by its inverse."""
    if node is None or node.op_type not in ("Div", "Mul"):
        return None
    is_product = node.op_type == "Mul"
    for tensor, constant in (node.input, node.input[::-1])[: 1 + is_product]:
        number = _number(editor, constant) or 0
        if math.isclose(number, 1 / share if is_product else share, rel_tol=1e-3):  # for float16
            return str(tensor)
    return None


def _number(editor: Editor, name: str) -> float | None:
    """The value of a constant whose elements are all the same."""
    while (node := editor.producers.get(name)) and node.op_type in _KEEP_VALUE:
        name = node.input[0]
    values = editor.constant(name)
    if values is None or not values.size or values.min() != values.max():
        return None
    return float(values.flat[0])


def _origin(editor: Editor, name: str) -> NodeProto | None:
    while (node := editor.producers.get(name)) and node.op_type in _KEEP_VALUE:
        name = node.input[0]
    return node


def _refuse_randomness(model: ModelProto) -> None:
    for graph in nested_graphs(model.graph):
        for node in graph.node:
            if node.op_type in RANDOM_OPERATORS:
                raise ModelError(
                    f"{node.op_type} node {node_label(node)} draws random numbers, and "
                    "is neither dropout nor scaled stochastic depth, so nothing can be verified. "
                    "Export the model after model.eval(), or make the noise an input."
                )
