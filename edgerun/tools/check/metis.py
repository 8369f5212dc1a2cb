"""The rules for Axelera's compiler, from its table of operators."""

from collections.abc import Iterator

from onnx import NodeProto

from edgerun.tools.check import export, patterns
from edgerun.tools.check.findings import REFUSAL, RISKY, Hit, Rule, each
from edgerun.tools.check.metis_operators import LIMITS, UNLIMITED
from edgerun.tools.check.outline import Outline

_TABLE = "voyager-sdk, docs/reference/compiler/onnx-opset17-support.md (commit 366a1df)"
_OVERVIEW = "voyager-sdk, docs/reference/compiler/onnx-support.md (commit 366a1df)"
_UNLISTED = "{} in mid-graph is not among the chip's operators"
_FIX = "Run edgerun fix."
_REPLACE = "Replace it in the network, or move it to either end."


def _does_nothing(net: Outline, node: NodeProto) -> bool:
    if node.op_type == "Cast":
        return node.input[0] in net.shapes and node.output[0] in net.shapes  # float to float
    return node.op_type in ("Dropout", "Identity") and not net.setting(node, "training_mode", 2)


def _unlisted(net: Outline, node: NodeProto) -> bool:
    listed = node.op_type in LIMITS or node.op_type in UNLIMITED
    return net.in_middle(node) and not listed and not _does_nothing(net, node)


def _has_shapes(net: Outline, node: NodeProto) -> bool:
    return all(net.shape(name) is not None for name in (*node.input, *node.output) if name)


def _past_limits(net: Outline) -> Iterator[Hit]:
    attention = patterns.yolo11_attention(net)
    for node in net.layers(*LIMITS):
        needs, holds = LIMITS[node.op_type]
        judged = net.in_middle(node) and node.output[0] not in attention and _has_shapes(net, node)
        if judged and not holds(net, node):
            yield Hit(node, detail=f"{node.op_type} in mid-graph needs {needs}")


RULES = (
    export.QUANTIZED,
    Rule(
        "mixed-float16",
        REFUSAL,
        export.mixed_float16,
        what="An operator has both float32 and float16 operands",
        source=f"The type constraints in {_TABLE}",
        remedy="Run edgerun fix, which converts the whole model to float32.",
    ),
    Rule(
        "stochastic-depth",
        REFUSAL,
        export.random_masks,
        what="Random numbers, left by an export in training mode",
        source=f"No random operator is in {_TABLE}",
        remedy="Export after model.eval(), or run edgerun fix.",
    ),
    Rule(
        "unlisted-operator",
        REFUSAL,
        each("", lambda net, node: node.op_type != "SpaceToDepth" and _unlisted(net, node)),
        what=_UNLISTED,
        source=_TABLE,
        remedy=_REPLACE,
    ),
    Rule("unlisted-operator", REFUSAL, each("SpaceToDepth", _unlisted), _UNLISTED, _TABLE, _FIX),
    Rule(
        "operator-limit",
        REFUSAL,
        _past_limits,
        what="{}",
        source=_TABLE,
        remedy=f"{_REPLACE} For a space-to-depth or a channels-last block, try edgerun fix first.",
    ),
    Rule(
        "nms",
        RISKY,
        each("NonMaxSuppression"),
        what="NonMaxSuppression is not among the chip's operators, so it has to run on the host",
        source=_TABLE,
        remedy="Export without NMS, which edgerun does itself, or cut with edgerun split.",
    ),
    Rule(
        "leading-split",
        RISKY,
        each("Split", lambda net, node: node.input[0] in net.inputs),
        what="Split is the first operator",
        source=_TABLE,
        remedy="Cut after it with edgerun split.",
    ),
    Rule(
        "idle-operator",
        RISKY,
        each("", lambda net, node: net.in_middle(node) and _does_nothing(net, node)),
        what="{} is not among the chip's operators, though a compiler could drop it",
        source=_TABLE,
        remedy=_FIX,
    ),
    Rule(
        "unknown-shape",
        RISKY,
        each(" ".join(LIMITS), lambda net, n: net.in_middle(n) and not _has_shapes(net, n)),
        what="Operators whose shapes are unknown, so that their limits were not checked",
        source=_TABLE,
        remedy="Export with fixed shapes and standard operators only.",
    ),
    Rule(
        "training-mode",
        RISKY,
        each("BatchNormalization Dropout", export.is_training),
        what="{} is in training mode",
        source="ONNX's definition of training_mode",
        remedy="Export after model.eval().",
    ),
    Rule(
        "opset",
        RISKY,
        lambda net: [] if 14 <= net.opset <= 17 else [Hit(detail=str(net.opset))],
        what="Opset {} is outside the documented 14 to 17",
        source=_OVERVIEW,
        remedy="Export at opset 17, or run edgerun fix.",
    ),
    Rule(
        "dynamic-shape",
        RISKY,
        export.open_inputs,
        what="The input {} has open sizes",
        source=f"The limits in {_TABLE} are stated for fixed shapes",
        remedy=_FIX,
    ),
    Rule(
        "float16",
        RISKY,
        export.float16,
        what="The model computes in float16",
        source="A precaution: float16 weights stopped Hailo's parser; no report for Axelera's",
        remedy="Run edgerun fix, which converts the whole model to float32.",
    ),
)
