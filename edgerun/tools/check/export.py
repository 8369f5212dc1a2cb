"""Finders for problems of the export: precision, open shapes, weight files and training mode."""

from collections.abc import Iterator

from onnx import NodeProto, TensorProto

from edgerun.onnx_graph.protos import RANDOM_OPERATORS
from edgerun.tools.check.findings import REFUSAL, Hit, Rule
from edgerun.tools.check.outline import Outline

_MASK_SOURCES = RANDOM_OPERATORS - {"Multinomial"}  # Multinomial draws indices
_FLOATS: set[int] = {TensorProto.FLOAT, TensorProto.FLOAT16}
_ONE_TYPE = {"Add", "Concat", "Conv", "ConvTranspose", "Div", "Gemm", "MatMul", "Mul", "Sub"}
_ONE_TYPE |= {"LayerNormalization", "PRelu"}
_NOT_FLOAT = {"ArgMax", "ArgMin", "Equal", "Greater", "Less", "NonZero", "Shape", "Size"}
_INTEGER = {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QGemm", "QuantizeLinear"}


def mixed_float16(net: Outline) -> Iterator[Hit]:
    return (Hit(node) for node, types in _float_operands(net) if _clash(node, types))


def float16(net: Outline) -> Iterator[Hit]:
    operands = list(_float_operands(net))
    nodes = [node for node, types in operands if TensorProto.FLOAT16 in types]
    if nodes and not any(_clash(node, types) for node, types in operands):
        yield Hit(*nodes)


def quantized(net: Outline) -> Iterator[Hit]:
    """Rounded activations. Weights that are only stored as integers fold back to floats."""
    nodes = [n for n in net.layers() if n.op_type in _INTEGER or n.op_type.startswith("QLinear")]
    if nodes:
        yield Hit(*nodes)


def open_inputs(net: Outline) -> Iterator[Hit]:
    for name, shape in net.open_inputs.items():
        yield Hit(detail=f"{name} ({','.join(str(size or '?') for size in shape)})")


def shape_arithmetic(net: Outline) -> Iterator[Hit]:
    return (Hit(node) for node in net.as_exported.graph.node if node.op_type == "Shape")


def external_weights(net: Outline) -> Iterator[Hit]:
    if files := net.external_files:
        yield Hit(detail=files[0] if len(files) == 1 else f"{len(files)} other files")


def random_masks(net: Outline) -> Iterator[Hit]:
    used = net.upstream(net.outputs)
    return (
        Hit(node) for node in net.nodes if node.op_type in _MASK_SOURCES and node.output[0] in used
    )


def is_training(net: Outline, node: NodeProto) -> bool:
    if node.op_type == "Dropout":
        return bool(net.setting(node, "training_mode", 2))
    return bool(net.setting(node, "training_mode")) or len(node.output) > 1


def _clash(node: NodeProto, types: set[int]) -> bool:
    return node.op_type in _ONE_TYPE and types == _FLOATS


def _float_operands(net: Outline) -> Iterator[tuple[NodeProto, set[int]]]:
    """Each node as written, with the float types that it reads.

    onnx's inference stops at the first type clash, so types are tracked here instead: a node's
    output gets the type of its first operand.
    """
    graph = net.as_exported.graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        read = [types.get(name, TensorProto.UNDEFINED) for name in node.input]
        yield node, _FLOATS.intersection(read)
        stated = [
            a.t.data_type or a.i for a in node.attribute if a.name in ("dtype", "to", "value")
        ]
        carried = read[1:] if node.op_type in ("CastLike", "DequantizeLinear", "Where") else read
        if node.op_type not in _NOT_FLOAT and (candidates := stated or carried):
            types |= dict.fromkeys(node.output, candidates[0])


QUANTIZED = Rule(
    "quantized",
    REFUSAL,
    quantized,
    what="The model is already quantized",
    source="Both compilers take a float network, and quantize it themselves",
    remedy="Export the float network, from before its quantization.",
)
