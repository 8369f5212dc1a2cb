"""Fixing a model's shapes and simplifying it, with onnxslim's passes.

`onnxslim.slim` is avoided because it configures the logging of the whole process. onnxslim is
slow to import, so it is imported only for a model that needs it.
"""

from collections.abc import Collection, Sequence

import onnx
from onnx import ModelProto, helper

from edgerun.core.arrays import Shape
from edgerun.core.limits import check_tensor_size
from edgerun.errors import ModelError
from edgerun.onnx_graph.folding import fold_constants
from edgerun.onnx_graph.protos import declared_shape

# Gemm and Gelu fusions are left out: they add reshapes and operators that the compilers refuse.
_FUSIONS = (
    "EliminationReshape",
    "EliminationTranspose",
    "FusionConvAdd",
    "FusionConvBN",
    "FusionConvMul",
    "FusionConvTransposeBN",
    "FusionPadConv",
)


def fix_shapes(model: ModelProto, input_shapes: Sequence[Shape]) -> ModelProto:
    """A copy for inputs of these shapes, with shape arithmetic folded and every shape declared."""
    fixed = ModelProto()
    fixed.CopyFrom(model)
    for value, shape in zip(fixed.graph.input, input_shapes, strict=True):
        check_tensor_size(value.name, shape)
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(helper.make_tensor_type_proto(element, shape))
    del fixed.graph.value_info[:]
    for value in fixed.graph.output:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    try:
        return _resolve_shapes(fixed)
    except ImportError:
        raise
    except Exception as error:  # onnxslim passes on whatever onnx and onnxruntime raise
        raise ModelError(
            f"The network does not work on inputs of {list(input_shapes)}; export it at that "
            f"size. Shape inference said: {error}"
        ) from error


def refresh_shapes(model: ModelProto) -> ModelProto:
    """A copy of a model of fixed inputs, with its shapes inferred again after a rewrite."""
    shapes = [tuple(size or 0 for size in declared_shape(value)) for value in model.graph.input]
    return fix_shapes(model, shapes)


def simplify(model: ModelProto) -> ModelProto:
    """A model of fixed inputs with its layers fused and every shape declared.

    `model` is changed along the way: use only the result afterwards.
    """
    try:
        simple = _slim(model, _FUSIONS)
    except ImportError:
        raise
    except Exception as error:
        raise ModelError(
            f"onnxslim cannot simplify the model; export it at a fixed shape. It said: {error}"
        ) from error
    return refresh_shapes(simple)


def _resolve_shapes(model: ModelProto) -> ModelProto:
    """Fold in rounds: onnxslim inlines an If of constant condition, which may reveal more."""
    model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    while unresolved := _count_unresolved(model):
        model = onnx.shape_inference.infer_shapes(_slim(model), strict_mode=True)
        if _count_unresolved(model) >= unresolved:
            break
    return model


def _count_unresolved(model: ModelProto) -> int:
    """How many nodes read a shape, or have an output whose shape is open."""
    graph = model.graph
    known = {v.name for v in (*graph.value_info, *graph.output) if None not in declared_shape(v)}
    return sum(n.op_type == "Shape" or not known.issuperset(n.output) for n in graph.node)


def _slim(model: ModelProto, fusions: Collection[str] = ()) -> ModelProto:
    """Fold constants and drop unused nodes; then apply `fusions` until nothing changes."""
    from onnxslim.core import optimization
    from onnxslim.core.pattern.registry import get_fusion_patterns
    from onnxslim.third_party import onnx_graphsurgeon as surgeon
    from onnxslim.third_party.onnx_graphsurgeon.logger import G_LOGGER

    patterns = {name: found for name, found in get_fusion_patterns().items() if name in fusions}
    fold_constants(model)
    with G_LOGGER.suppress():  # it would print its warnings
        graph = surgeon.import_onnx(model).toposort().fold_constants().cleanup().toposort()
        size = None
        while fusions and size != len(graph.nodes):
            size = len(graph.nodes)
            optimization.dead_node_elimination(graph)
            optimization.graph_fusion(graph.cleanup().toposort(), patterns)
        slim: ModelProto = surgeon.export_onnx(graph)
    slim.ir_version = model.ir_version
    return slim
