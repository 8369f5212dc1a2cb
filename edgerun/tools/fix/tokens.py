"""Rewrites the class token and final projection of CLIP's ViT, which Hailo's parser refused."""

import numpy as np
from onnx import ModelProto, NodeProto

from edgerun.onnx_graph.editing import Editor, integers
from edgerun.onnx_graph.protos import (
    attribute,
    node_label,
)
from edgerun.tools.fix.channels_first import add_pointwise_conv


def rewrite(model: ModelProto) -> list[str]:
    editor = Editor(model)
    done = []
    for node in editor.nodes:
        name = node_label(node)
        if node.op_type == "Concat" and _pad_for_class_token(editor, node):
            done.append(f"Rewrote the class token at {name} as a Pad and an Add")
        elif node.op_type == "MatMul" and _convolve_projection(editor, node):
            done.append(f"Rewrote the final projection at {name} as a 1x1 Conv")
    editor.commit()
    return done


def _pad_for_class_token(editor: Editor, concat: NodeProto) -> bool:
    """Replace the Concat by zero padding, and add the token to the position embedding."""
    shape = editor.shapes.get(concat.output[0], ())
    if len(shape) != 3 or len(concat.input) != 2 or attribute(concat, "axis") % 3 != 1:
        return False
    token, patches = editor.constant(concat.input[0]), concat.input[1]
    if token is None:
        return False
    offsets = np.zeros(shape, np.float32)
    offsets[:, : token.shape[1]] = token
    last = concat
    if (add := editor.sole_consumer(concat.output[0])) and add.op_type == "Add":
        positions = editor.constant(add.input[add.input[0] == concat.output[0]])
        if positions is not None:
            offsets, last = offsets + positions, add
    editor.replace(last)
    padded = editor.add("Pad", patches, integers([0, token.shape[1], 0, 0, 0, 0]), mode="constant")
    editor.add("Add", padded, offsets, output=last.output[0])
    return True


def _convolve_projection(editor: Editor, product: NodeProto) -> bool:
    """Replace the MatMul by a 1x1 Conv, where the parser cannot mistake the feature axis."""
    vector, matrix = product.input[0], editor.constant(product.input[1])
    if matrix is None or matrix.ndim != 2 or not _is_one_token(editor, vector):
        return False
    editor.replace(product)
    pixel = editor.add("Reshape", vector, integers([*editor.shapes[vector], 1, 1]))
    editor.add("Flatten", add_pointwise_conv(editor, pixel, matrix), output=product.output[0])
    return True


def _is_one_token(editor: Editor, name: str) -> bool:
    """Whether `name` is a vector picked from a sequence, and at most normalized since."""
    while len(editor.shapes.get(name, ())) == 2 and (node := editor.producers.get(name)):
        name = next((x for x in node.input if x in editor.variables), "")
        if node.op_type in ("Gather", "Squeeze"):
            return len(editor.shapes.get(name, ())) == 3
        if node.op_type not in ("LayerNormalization", "Add", "Sub", "Mul", "Div"):
            break
    return False
