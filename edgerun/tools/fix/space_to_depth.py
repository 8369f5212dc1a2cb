"""SpaceToDepth, pixel-unshuffle and strided slices, rewritten as strided convolutions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from edgerun.core.arrays import Array
from edgerun.onnx_graph.editing import claim_name, drop_unused_nodes, drop_unused_tensors
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import attribute, nested_graphs, node_label
from edgerun.onnx_graph.space_to_depth import Match, find

_TITLES = {
    "operator": "SpaceToDepth",
    "reshape": "SpaceToDepth as Reshape, Transpose, Reshape",
    "unshuffle": "PixelUnshuffle",
    "slices": "Strided slices",
    "focus": "Focus",
}


def rewrite(model: ModelProto, keep_focus: bool = False) -> list[str]:
    """Rewrites a model of fixed, declared shapes in place, and describes each change."""
    network = Network(model)
    matches = [match for match in find(network) if not (keep_focus and match.form == "focus")]
    if not matches:
        return []
    writer = _Writer(network)
    written = {match.output: writer.replace(match) for match in matches}
    nodes = [new for node in network.nodes for new in written.get(node.output[0], [node])]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    drop_unused_nodes(model)
    drop_unused_tensors(model)
    return writer.done


@dataclass(frozen=True)
class _Axis:
    """How a convolution over `start:stop` of the source's rows, or columns, does the sampling."""

    start: int
    stop: int
    offsets: list[int]  # from `start`, one for each output channel
    stride: int
    kernel: int
    samples: int

    @classmethod
    def plan(cls, size: int, offsets: list[int], stride: int, samples: int) -> "_Axis":
        # Zeros in the kernel skip a narrow margin at either end; a wide one is cropped first.
        kernel = max(max(offsets) + 1, size - stride * samples + 1, stride)
        kernel = min(kernel, size - stride * (samples - 1))
        if kernel <= 2 * stride:
            return cls(0, size, offsets, stride, kernel, samples)
        start = min(offsets)
        kernel = max(offsets) - start + 1
        stop = start + stride * (samples - 1) + kernel
        return cls(start, stop, [offset - start for offset in offsets], stride, kernel, samples)

    def pads_alike(self, before: int, after: int) -> bool:
        """Whether a Conv's padding of the samples lies outside the source, as it has to."""
        if before and max(self.offsets) >= self.stride:
            return False
        return not after or self.start + min(self.offsets) + self.stride * self.samples >= self.stop


class _Writer:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.graph = network.model.graph
        self.done: list[str] = []
        self.taken: set[str] = set()
        for graph in nested_graphs(self.graph):
            self.taken.update(value.name for value in graph.input)
            self.taken.update(tensor.name for tensor in graph.initializer)
            self.taken.update(name for node in graph.node for name in (node.name, *node.output))

    def replace(self, match: Match) -> list[NodeProto]:
        """The nodes that replace a match. Convs that read it sample its source, if they can."""
        before, after = self.network.shapes[match.source], self.network.shapes[match.output]
        axes = [
            _Axis.plan(before[2 + i], [tap[1 + i] for tap in match.taps], stride, after[2 + i])
            for i, stride in enumerate(match.strides)
        ]
        crops = self._crops(match, axes)
        source = crops[-1].output[0] if crops else match.source
        readers = self.network.consumers[match.output]
        folded = [node for node in readers if self._merge_into(node, match, source, axes)]
        outcomes = [f"folded into {node_label(node)}" for node in folded]
        if len(folded) < len(readers) or match.output in self.network.outputs:
            outcomes.append("replaced by a strided Conv")
        self.done.append(
            f"{_TITLES[match.form]} at {node_label(match.nodes[-1])}: {', '.join(outcomes)}"
        )
        conv = helper.make_node(
            "Conv", [source, ""], [match.output], claim_name(f"{match.output}/Conv", self.taken)
        )
        identity = np.eye(len(match.taps), dtype=np.float32)[:, :, None, None]
        self._set_kernel(conv, identity, match, axes, strides=(1, 1), pads=(0, 0, 0, 0))
        return [*crops, conv]

    def _crops(self, match: Match, axes: list[_Axis]) -> list[NodeProto]:
        """A Slice without steps for each axis that needs one."""
        crops, source, shape = [], match.source, list(self.network.shapes[match.source])
        for index, axis in enumerate(axes, 2):
            if axis.stop - axis.start < shape[index]:
                shape[index] = axis.stop - axis.start
                name = claim_name(f"{match.output}/crop", self.taken)
                bounds = np.array([[axis.start], [axis.stop], [index], [1]], np.int64)
                inputs = [source, *(self._constant(name, bound) for bound in bounds)]
                crops.append(helper.make_node("Slice", inputs, [name], name))
                declared = helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
                self.graph.value_info.append(declared)
                source = name
        return crops

    def _merge_into(self, conv: NodeProto, match: Match, source: str, axes: list[_Axis]) -> bool:
        """Make a Conv that reads the match do the sampling itself. False if it cannot."""
        if conv.op_type != "Conv" or conv.domain or conv.input[0] != match.output:
            return False
        weights = self.network.constant(conv.input[1])
        groups, dilations = attribute(conv, "group", 1), attribute(conv, "dilations", [1])
        # A grouped or dilated kernel would be filled out with zeros, at many times the cost.
        if weights is None or groups > 1 or max(dilations) > 1:
            return False
        strides = attribute(conv, "strides", (1, 1))
        pads = attribute(conv, "pads", (0, 0, 0, 0))
        if (mode := attribute(conv, "auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
            pads = _same_pads(mode, [axis.samples for axis in axes], weights.shape[2:], strides)
        if not all(axis.pads_alike(*pads[i::2]) for i, axis in enumerate(axes)):
            return False
        conv.input[0] = source
        self._set_kernel(conv, weights, match, axes, strides, pads)
        return True

    def _set_kernel(
        self,
        conv: NodeProto,
        weights: Array,
        match: Match,
        axes: list[_Axis],
        strides: Sequence[int],
        pads: Sequence[int],
    ) -> None:
        """Makes `conv` compute from the source what these weights compute from the samples."""
        rows, columns = axes
        filters, _, height, width = weights.shape
        kernel = [
            axis.kernel + axis.stride * (n - 1)
            for axis, n in zip(axes, (height, width), strict=True)
        ]
        spread = np.zeros((filters, self.network.shapes[match.source][1], *kernel), np.float32)
        for index, (channel, _, _) in enumerate(match.taps):
            top, left = rows.offsets[index], columns.offsets[index]
            taps = spread[:, channel, top :: rows.stride, left :: columns.stride]
            taps[:, :height, :width] += weights[:, index]
        conv.input[1] = self._constant(f"{conv.output[0]}/weights", spread)
        explicit = {
            "dilations": [1, 1],
            "group": 1,
            "kernel_shape": kernel,
            "pads": np.multiply(pads, match.strides * 2).tolist(),
            "strides": np.multiply(strides, match.strides).tolist(),
        }
        del conv.attribute[:]
        conv.attribute.extend(helper.make_attribute(*item) for item in explicit.items())

    def _constant(self, stem: str, values: Array) -> str:
        name = claim_name(stem, self.taken)
        self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name


def _same_pads(
    mode: bytes, sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int]
) -> list[int]:
    totals = [
        max(0, side - (size % stride or stride))
        for size, side, stride in zip(sizes, kernel, strides, strict=True)
    ]
    less, more = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
    return less + more if mode == b"SAME_UPPER" else more + less
