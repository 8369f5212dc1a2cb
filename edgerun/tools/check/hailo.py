"""The rules for Hailo's Dataflow Compiler. They come from its forum: no table is public."""

from collections.abc import Iterator
from functools import partial

from edgerun.onnx_graph import space_to_depth
from edgerun.tools.check import export, patterns
from edgerun.tools.check.findings import REFUSAL, RISKY, Finder, Hit, Rule, each
from edgerun.tools.check.outline import Outline

_SWIN = 'Hailo community forum, "Reproducible recipe for Swin-Tiny ONNX"'
_CONVNEXT = 'Hailo community forum, "UnsupportedShuffleLayerError while parsing ONNX model"'
_CLIP = 'Hailo community forum, "Compile Zero-Shot Classification"'
_SPACE = 'Hailo community forum, "I have a question regarding ONNX SpaceToDepth and DepthToSpace"'
_GUIDE = "The Dataflow Compiler's user guide, as quoted on Hailo's community forum"
_ONCE = "A single report on Hailo's community forum"

_SHUFFLE = "UnsupportedShuffleLayerError"
_FIX = "Run edgerun fix."
_FLOAT32 = "Run edgerun fix, which converts the whole model to float32."
_CONV = "Run edgerun fix, which puts a strided convolution in its place."
_CUT = "Near either end, leave it to the host with edgerun split. In mid-graph it takes two HEFs."


def _space_to_depth(form: str) -> Finder:
    def find(net: Outline) -> Iterator[Hit]:
        return (Hit(*match.nodes) for match in space_to_depth.find(net) if match.form == form)

    return find


def _slices(net: Outline, *, width_only: bool) -> Iterator[Hit]:
    """Slices with steps, other than those of YOLO's Focus, which parses."""
    focus = {node.output[0] for hit in _space_to_depth("focus")(net) for node in hit.nodes}
    for node in net.layers("Slice"):
        axes = patterns.stepped_axes(net, node)
        if axes and (axes == {3}) == width_only and node.output[0] not in focus:
            yield Hit(node)


def _outside_swin(find: Finder) -> Finder:
    """Skip a finder for Swin, which has the same pattern and is known to parse."""
    return lambda net: () if patterns.windows(net) else find(net)


def _plain_swin(net: Outline) -> Iterator[Hit]:
    if any(export.shape_arithmetic(net)) and (windows := patterns.windows(net)):
        yield Hit(*windows)


def _opset(net: Outline) -> Iterator[Hit]:
    if net.opset != 15 and patterns.windows(net):
        yield Hit(detail=f"Opset {net.opset}, where Swin is known to parse at 15")
    elif net.opset > 17:
        yield Hit(detail=f"Opset {net.opset} is newer than any in the reports, which end at 17")


RULES = (
    export.QUANTIZED,
    Rule(
        "mixed-float16",
        REFUSAL,
        export.mixed_float16,
        what="An operator has both float32 and float16 operands",
        error="(paraphrased) shape inference fails: a Conv has float and float16 operands",
        source=_CLIP,
        remedy=_FLOAT32,
    ),
    Rule(
        "kernel-shape",
        REFUSAL,
        each("Conv ConvTranspose", lambda net, node: not net.setting(node, "kernel_shape")),
        what="{} has no kernel_shape, as PyTorch's dynamo exporter can leave it",
        source="PyTorch's issues 169824 and 190890",
        remedy="Run edgerun fix, which copies it from the weights.",
    ),
    Rule(
        "plain-swin-export",
        REFUSAL,
        _plain_swin,
        what="Swin's windows in an export that has not been simplified",
        source=_SWIN,
        remedy="Run edgerun fix: opset 15, fixed shapes, simplified, in one file.",
    ),
    Rule(
        "channels-last-block",
        REFUSAL,
        patterns.channels_last_blocks,
        what="Dense layers between Transposes to and from channels-last, as in ConvNeXt",
        error=_SHUFFLE,
        source=_CONVNEXT,
        remedy="Run edgerun fix, which keeps the block channels-first with 1x1 convolutions.",
    ),
    Rule(
        "stochastic-depth",
        REFUSAL,
        export.random_masks,
        what="Random numbers, left by an export in training mode",
        source=_CONVNEXT,
        remedy="Export after model.eval(), or run edgerun fix.",
    ),
    Rule(
        "space-to-depth",
        REFUSAL,
        lambda net: (*each("SpaceToDepth")(net), *_space_to_depth("reshape")(net)),
        what="SpaceToDepth, as the operator or as Reshape, Transpose, Reshape",
        source=_SPACE,
        remedy=_CONV,
    ),
    Rule(
        "width-slice",
        REFUSAL,
        partial(_slices, width_only=True),
        what="A Slice takes steps on the width alone",
        source=_SPACE,
        remedy=_CONV,
    ),
    Rule(
        "large-height-transpose",
        REFUSAL,
        each(
            "Transpose", lambda net, n: patterns.swaps_height(net, n) and patterns.is_large(net, n)
        ),
        what="A Transpose of height with width or channels on 1.5 MB or more",
        source=_GUIDE,
        remedy=f"Use a smaller input. {_CUT}",
    ),
    Rule(
        "height-transpose",
        RISKY,
        each(
            "Transpose",
            lambda net, n: patterns.swaps_height(net, n) and not patterns.is_large(net, n),
        ),
        what="A Transpose of height with width or channels stalls the pipeline",
        source=_GUIDE,
        remedy=_CUT,
    ),
    Rule(
        "large-transpose",
        RISKY,
        each(
            "Transpose",
            lambda net, n: patterns.is_large(net, n) and not patterns.swaps_height(net, n),
        ),
        what="A Transpose on 1.5 MB or more, which is too much if the chip has to move the height",
        source=_GUIDE,
        remedy="Run edgerun fix if it belongs to a channels-last block, or use a smaller input.",
    ),
    Rule(
        "strided-slice",
        RISKY,
        _outside_swin(partial(_slices, width_only=False)),
        what="A Slice takes steps outside YOLO's Focus and Swin, which are known to parse",
        source=_SPACE,
        remedy=f"Try edgerun fix. {_CUT}",
    ),
    Rule(
        "pixel-unshuffle",
        RISKY,
        _space_to_depth("unshuffle"),
        what="PixelUnshuffle parsed for one user, but SpaceToDepth of the same operators did not",
        source=_SPACE,
        remedy=_CONV,
    ),
    Rule(
        "class-token",
        RISKY,
        patterns.class_tokens,
        what="A class token is joined to the patches, as in CLIP's ViT",
        error="(paraphrased) an add of 49 tokens to 50",
        source=_CLIP,
        remedy="Run edgerun fix, or cut after it with edgerun split. CLIP ResNet-50 has none.",
    ),
    Rule(
        "token-projection",
        RISKY,
        patterns.token_projections,
        what="A MatMul projects one token, the probable cause of this error in CLIP's ViT",
        error="(paraphrased) a MatMul with 768 kernel features on 1 input feature",
        source=_CLIP,
        remedy="Run edgerun fix, or cut before it with edgerun split.",
    ),
    Rule(
        "sequence-first",
        RISKY,
        each("MatMul", patterns.is_sequence_first),
        what="Tokens come before the batch, a possible cause of this error in CLIP's ViT",
        error="(paraphrased) a reshape of 589824 values into (768,768,50,1)",
        source=_CLIP,
        remedy="Export an implementation that keeps the batch first, such as transformers'.",
    ),
    Rule(
        "token-shuffle",
        RISKY,
        _outside_swin(patterns.token_shuffles),
        what="A Reshape and a Transpose rearrange tokens; such a pair stopped CLIP4Clip",
        error=_SHUFFLE,
        source=_CLIP,
        remedy="Simplifying, as edgerun fix does, was suggested. No remedy is confirmed.",
    ),
    Rule(
        "layer-norm",
        RISKY,
        patterns.layer_norms,
        what="LayerNorm parses in some layouts only",
        source=f"{_ONCE}; in its topic 17787 a ConvNeXt compiled and gave noise",
        remedy="If it compiles, test the build against the float model with edgerun compare.",
    ),
    Rule(
        "reported-operator",
        RISKY,
        each("Expand GatherElements GridSample ScatterND TopK"),
        what="{} has been refused",
        source=_ONCE,
        remedy=_CUT,
    ),
    Rule(
        "nms",
        RISKY,
        each("NonMaxSuppression"),
        what="NonMaxSuppression is in the graph, though the chip's tensors have fixed sizes",
        source="Hailo's model zoo cuts its YOLOs at the detection convolutions",
        remedy="Export without NMS, which edgerun does itself, or cut with edgerun split.",
    ),
    Rule(
        "5d-slice",
        RISKY,
        each("Slice Split", lambda net, node: net.rank(node.input[0]) == 5),
        what="A 5-D tensor is sliced, as in YOLOv5's decoding",
        source=_ONCE,
        remedy=_CUT,
    ),
    Rule(
        "dfl-reshape",
        RISKY,
        patterns.distance_bins,
        what="The Reshape of YOLO's distance bins (DFL)",
        source=_ONCE,
        remedy="Cut at the detection convolutions with edgerun split.",
    ),
    Rule(
        "unlike-ranges",
        RISKY,
        each("Concat", patterns.joins_unlike_ranges),
        what="A Concat joins probabilities to other values, so one int8 scale must serve both",
        source="Hailo's staff in topic 17956 of its community forum",
        remedy="Cut before it with edgerun split.",
    ),
    Rule(
        "training-mode",
        RISKY,
        each("BatchNormalization Dropout", export.is_training),
        what="{} is in training mode",
        source=_CONVNEXT,
        remedy="Export after model.eval(). edgerun fix removes Dropout.",
    ),
    Rule("float16", RISKY, export.float16, "The model computes in float16", _CLIP, _FLOAT32),
    Rule("dynamic-shape", RISKY, export.open_inputs, "The input {} has open sizes", _ONCE, _FIX),
    Rule("shape-arithmetic", RISKY, export.shape_arithmetic, "Shapes are computed", _SWIN, _FIX),
    Rule("external-weights", RISKY, export.external_weights, "Weights are in {}", _SWIN, _FIX),
    Rule("opset", RISKY, _opset, "{}", _SWIN, _FIX),
)
