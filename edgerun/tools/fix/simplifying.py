"""onnxslim's passes, without `onnxslim.slim`, which configures the logging of the whole process."""

from onnx import ModelProto
from onnxslim.core import optimization
from onnxslim.core.pattern.registry import get_fusion_patterns
from onnxslim.third_party import onnx_graphsurgeon as surgeon

from edgerun.errors import ModelError
from edgerun.onnx_graph.files import declared_shape, fix_shapes, fold_constants, quiet_surgeon

# Not its Gemm and Gelu fusions, which bring in reshapes and operators that the compilers refuse.
_FUSIONS = (
    "EliminationReshape",
    "EliminationTranspose",
    "FusionConvAdd",
    "FusionConvBN",
    "FusionConvMul",
    "FusionConvTransposeBN",
    "FusionPadConv",
)


def simplify(model: ModelProto) -> ModelProto:
    """A model of fixed inputs as small as it gets, with every shape declared. Uses `model` up."""
    fusions = {name: found for name, found in get_fusion_patterns().items() if name in _FUSIONS}
    fold_constants(model)
    try:
        with quiet_surgeon():
            graph = surgeon.import_onnx(model).toposort().fold_constants().cleanup().toposort()
            size = None
            while size != len(graph.nodes):
                size = len(graph.nodes)
                optimization.dead_node_elimination(graph)
                optimization.graph_fusion(graph.cleanup().toposort(), fusions)
            simple: ModelProto = surgeon.export_onnx(graph)
    except Exception as error:  # onnxslim passes on whatever onnx and onnxruntime raise
        raise ModelError(
            f"onnxslim cannot simplify the model; export it at a fixed shape. It said: {error}"
        ) from error
    simple.ir_version = model.ir_version
    return redeclared(simple)


def redeclared(model: ModelProto) -> ModelProto:
    """A copy of a model of fixed inputs, with the shapes inferred anew after a rewrite."""
    shapes = [tuple(size or 0 for size in declared_shape(value)) for value in model.graph.input]
    return fix_shapes(model, shapes)
