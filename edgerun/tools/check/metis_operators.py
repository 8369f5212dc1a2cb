"""The operators that run on a Metis, and the limits of each."""

import math
from collections.abc import Callable

from onnx import NodeProto

from edgerun.onnx_graph.heads import only_reshapes
from edgerun.tools.check import patterns
from edgerun.tools.check.outline import Outline

UNLIMITED = {"BatchNormalization", "GlobalAveragePool", "GlobalMaxPool"}
UNLIMITED |= {"HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"}

_Limit = Callable[[Outline, NodeProto], bool]


def _explicit(net: Outline, node: NodeProto) -> bool:
    return bool(net.setting(node, "auto_pad", default="NOTSET") == "NOTSET")


def _conv(net: Outline, node: NodeProto) -> bool:
    if net.setting(node, "group", default=1) == 1:
        return _explicit(net, node)
    kernel = (net.shape(node.input[1]) or (1, 1, 1))[2:]
    strides, dilations = (net.setting(node, key, default=[1]) for key in ("strides", "dilations"))
    square = all(len(set(sizes)) == 1 for sizes in (kernel, strides, dilations))
    return _explicit(net, node) and square and ((kernel[0] - 1) * dilations[0] + 1) ** 2 < 128


def _conv_transpose(net: Outline, node: NodeProto) -> bool:
    pads = net.setting(node, "pads", default=[])
    plain = net.setting(node, "group", default=1) == 1 and not net.setting(node, "output_shape")
    return _explicit(net, node) and plain and pads[: len(pads) // 2] == pads[len(pads) // 2 :]


def _average_pool(net: Outline, node: NodeProto) -> bool:
    padded = any(net.setting(node, "pads", default=[]))
    return _explicit(net, node) and (not padded or net.setting(node, "count_include_pad") == 1)


def _broadcast(net: Outline, node: NodeProto) -> bool:
    """Whether one operand is a scalar, or has one value per channel of the other's feature map."""
    first, second = (net.shape(name) or () for name in node.input)
    return any(
        len(full) == 4 and (math.prod(part) == 1 or (1, *part)[-4:] == (1, full[1], 1, 1))
        for full, part in ((first, second), (second, first))
    )


def _add(net: Outline, node: NodeProto) -> bool:
    first, second = node.input
    alike = net.shape(first) == net.shape(second) and net.variables.issuperset(node.input)
    return alike or _broadcast(net, node)


def _slice(net: Outline, node: NodeProto) -> bool:
    axes, shape = net.setting(node, "axes", 3, []), net.shape(node.input[0]) or ()
    if len(axes) != 1 or len(shape) < 2:
        return False
    return axes[0] % len(shape) == 1 or (
        shape[1] % 64 == 0 and not patterns.stepped_axes(net, node)
    )


def _pad(net: Outline, node: NodeProto) -> bool:
    pads, rank = net.setting(node, "pads", 1, []), net.rank(node.input[0]) or 0
    axes = [axis % rank for axis in net.setting(node, "axes", 3, range(rank))]
    sides = list(zip(axes * 2, pads, strict=False))
    return (
        net.setting(node, "mode", default="constant") == "constant"
        and net.setting(node, "value", 2, 0) in (0, [0])
        and not any(size for axis, size in sides if axis == 0)
        and not any(size % 64 for axis, size in sides if axis == 1)
    )


def _resize(net: Outline, node: NodeProto) -> bool:
    mode = net.setting(node, "mode", default="nearest")
    if net.setting(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return False  # the one mode that reads roi
    before, after = ((net.shape(name) or ())[2:] for name in (node.input[0], node.output[0]))
    factors = {new / old for old, new in zip(before, after, strict=True)}
    return mode == "nearest" or (mode == "linear" and len(factors) == 1 and min(factors) % 1 == 0)


def _resize_grid(net: Outline, node: NodeProto) -> bool:
    grid = net.setting(node, "coordinate_transformation_mode", default="half_pixel")
    centred = grid in ("half_pixel", "pytorch_half_pixel")
    if net.setting(node, "mode", default="nearest") != "nearest":
        return centred
    rounding = net.setting(node, "nearest_mode", default="round_prefer_floor")
    return bool(grid == "asymmetric" if rounding == "floor" else centred and rounding != "ceil")


def _flattens(net: Outline, node: NodeProto) -> bool:
    if net.shape(node.input[0]) == net.shape(node.output[0]):
        return True
    dense = all(after.op_type == "Gemm" for after in net.consumers[node.output[0]])
    return net.rank(node.output[0]) == 2 and (dense or only_reshapes(net, node))


def _constants(**expected: tuple[float, float]) -> _Limit:
    """A limit on attributes, each given as (ONNX's default, the only value that the chip has)."""
    return lambda net, node: all(
        abs(net.setting(node, name, default=default) - value) < 5e-6
        for name, (default, value) in expected.items()
    )


_OPERANDS = "two feature maps of one shape, a value a channel, or a scalar"
_ATTENTION = "a place in YOLO11's attention block"

# For each operator: its limit in words, and a test of whether a node is within it.
LIMITS: dict[str, tuple[str, _Limit]] = {
    "Add": (_OPERANDS, _add),
    "AveragePool": ("explicit padding that counts in the average", _average_pool),
    "Clip": (
        "the range 0 to 6 or -1 to 1",
        lambda net, n: (net.setting(n, "min", 1), net.setting(n, "max", 2)) in ((0, 6), (-1, 1)),
    ),
    "Concat": (
        "4-D operands and an axis other than the batch",
        lambda net, n: net.rank(n.output[0]) == 4 and net.setting(n, "axis") not in (0, -4),
    ),
    "Conv": ("explicit padding and, if grouped, a square kernel of at most 11x11", _conv),
    "ConvTranspose": ("explicit, symmetric padding and one group", _conv_transpose),
    "Flatten": ("a Gemm after it", _flattens),
    "Gemm": ("a first operand that is not transposed", lambda net, n: not net.setting(n, "transA")),
    "HardSigmoid": ("PyTorch's constants", _constants(alpha=(0.2, 1 / 6), beta=(0.5, 0.5))),
    "MatMul": (_ATTENTION, lambda net, n: False),
    "MaxPool": ("explicit padding", _explicit),
    "Mul": (
        f"different operands: {_OPERANDS}",
        lambda net, n: n.input[0] != n.input[1] and _add(net, n),
    ),
    "Pad": ("zeros, none on the batch, and channels in multiples of 64", _pad),
    "PRelu": ("one slope, or one a channel", _broadcast),
    "Reshape": (f"to change nothing, to flatten for a Gemm, or {_ATTENTION}", _flattens),
    "Resize": (
        "nearest, or linear by one whole factor, on a half-pixel grid (asymmetric with floor)",
        lambda net, n: _resize(net, n) and _resize_grid(net, n),
    ),
    "Selu": ("the default constants", _constants(alpha=(1.67326,) * 2, gamma=(1.0507,) * 2)),
    "Slice": ("one axis; other than on channels, no step and channels in multiples of 64", _slice),
    "Softmax": (_ATTENTION, lambda net, n: False),
    "Split": ("a positive axis", lambda net, n: net.setting(n, "axis", default=0) > 0),
    "Squeeze": ("a Gemm after it", _flattens),
    "Sub": ("a value a channel or a scalar as one operand", _broadcast),
    "Transpose": (
        f"to change nothing, or {_ATTENTION}",
        lambda net, n: net.setting(n, "perm") == [0, 1, 2, 3],
    ),
}
