"""Finders for structures of several nodes. They use operators and shapes, never names."""

import math
from collections import Counter
from collections.abc import Iterator

from onnx import NodeProto

from edgerun.tools.check.findings import Hit
from edgerun.tools.check.outline import Outline

_TRANSPOSE_LIMIT = 3 << 19  # 1.5 MB, at one byte a value
_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
_HEIGHT_WIDTH, _HEIGHT_CHANNELS = [0, 1, 3, 2], [0, 2, 1, 3]
_LAYOUT = {"Expand", "Flatten", "Gather", "MatMul", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def channels_last_blocks(net: Outline) -> Iterator[Hit]:
    """Dense layers between a Transpose to channels-last and the one back, as in ConvNeXt."""
    for closing in net.layers("Transpose"):
        if net.setting(closing, "perm") != _TO_FIRST:
            continue
        borders = {n.output[0] for n in net.layers("Conv", "Reshape", "Transpose")}
        block = net.in_order(net.upstream(closing.input, borders) & net.variables)
        nodes = [net.producers[name] for name in block if name in net.producers]
        openings = [node for node in nodes if node.output[0] in borders]
        if (
            any(node.op_type == "MatMul" for node in nodes)
            and openings
            and all(net.setting(node, "perm") == _TO_LAST for node in openings)
        ):
            yield Hit(*nodes, closing)


def swaps_height(net: Outline, node: NodeProto) -> bool:
    """Whether a Transpose swaps a feature map's height with its width or its channels."""
    if net.setting(node, "perm") not in (_HEIGHT_WIDTH, _HEIGHT_CHANNELS):
        return False
    name = node.input[0]
    while (source := net.producers.get(name)) and source.op_type not in ("Conv", "ConvTranspose"):
        read = [operand for operand in source.input if operand in net.variables]
        if source.op_type in _LAYOUT or not read:
            return False
        name = read[0]
    return True


def is_large(net: Outline, node: NodeProto) -> bool:
    shape = net.shape(node.input[0]) or ()
    return net.size_is_known and len(shape) == 4 and math.prod(shape) >= _TRANSPOSE_LIMIT


def stepped_axes(net: Outline, node: NodeProto) -> set[int]:
    """The axes on which a Slice takes steps."""
    steps = net.setting(node, "steps", 4, [])
    axes = net.setting(node, "axes", 3, range(len(steps)))
    rank = net.rank(node.input[0]) or 4
    return {axis % rank for axis, step in zip(axes, steps, strict=False) if step != 1}


def windows(net: Outline) -> list[NodeProto]:
    """The Transposes with which Swin cuts its tokens into windows."""
    if not any(net.layers("Softmax")):
        return []
    return [n for n in net.layers("Transpose") if net.setting(n, "perm") == [0, 1, 3, 2, 4, 5]]


def class_tokens(net: Outline) -> Iterator[Hit]:
    """A learned token joined to the patches."""
    for node in net.layers("Concat"):
        if net.rank(node.output[0]) == 3 and not net.variables.issuperset(node.input):
            yield Hit(node)


def token_projections(net: Outline) -> Iterator[Hit]:
    """A MatMul of one picked token, which may have been normalized since."""
    picks = [n.output[0] for n in net.layers("Gather", "Slice") if net.rank(n.input[0]) == 3]
    picked = net.downstream(picks)
    for node in net.layers("MatMul"):
        vector, weights = node.input
        if vector in picked and net.rank(vector) == 2 and weights not in net.variables:
            yield Hit(node)


def token_shuffles(net: Outline) -> Iterator[Hit]:
    """A Transpose with a Reshape from or to tokens, as around the heads of an attention layer."""
    for node in filter(net.in_middle, net.layers("Transpose")):
        before = net.made_by(node.input[0], "Reshape")
        after = net.sole_consumer(node.output[0])
        if before and net.rank(before.input[0]) == 3 and net.rank(node.input[0]) in (3, 4, 5):
            yield Hit(before, node)
        elif after and after.op_type == "Reshape" and net.rank(after.output[0]) in (2, 3):
            yield Hit(node, after)


def is_sequence_first(net: Outline, node: NodeProto) -> bool:
    """Whether a dense layer reads (tokens, 1, features), as in torch's MultiheadAttention."""
    shape = net.shape(node.input[0]) or ()
    return len(shape) == 3 and shape[0] > 1 == shape[1] and node.input[1] not in net.variables


def layer_norms(net: Outline) -> Iterator[Hit]:
    """LayerNormalization, and the x - mean(x) that starts it in exports before opset 17."""
    yield from map(Hit, net.layers("LayerNormalization"))
    for node in net.layers("Sub"):
        mean = net.made_by(node.input[1], "ReduceMean")
        if mean and mean.input[0] == node.input[0]:
            yield Hit(mean, node)


def distance_bins(net: Outline) -> Iterator[Hit]:
    """The Reshape to (batch, 4 sides, 16 bins, cells) in YOLO's DFL."""
    for node in net.layers("Reshape"):
        if net.rank(node.input[0]) == 3 and (net.shape(node.output[0]) or ())[1:-1] == (4, 16):
            yield Hit(node)


def joins_unlike_ranges(net: Outline, node: NodeProto) -> bool:
    """Whether a Concat in the tail joins probabilities to other values."""
    is_probability = {net.made_by(name, "Sigmoid", "Softmax") is not None for name in node.input}
    return len(is_probability) == 2 and not net.in_middle(node)


def yolo11_attention(net: Outline) -> set[str]:
    """The tensors of YOLO11's attention: one Reshape split into query, key and value."""
    found: set[str] = set()
    for split in net.layers("Split"):
        opening = net.made_by(split.input[0], "Reshape")
        if not opening or len(split.output) != 3 or net.rank(split.input[0]) != 4:
            continue
        block, pending = {}, list(split.output)
        while pending:
            for node in net.consumers[pending.pop()]:
                if node.op_type in ("MatMul", "Mul", "Reshape", "Softmax", "Transpose"):
                    block[node.output[0]] = node
                    pending += node.output if node.op_type != "Reshape" else []
        counts = Counter(node.op_type for node in block.values())
        orders = [net.setting(n, "perm") for n in block.values() if n.op_type == "Transpose"]
        if (counts["MatMul"], counts["Softmax"]) == (2, 1) and orders == [_HEIGHT_WIDTH] * 2:
            found.update(block, opening.output)
    return found
