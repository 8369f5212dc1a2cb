"""Finds SpaceToDepth in each of its forms by what it computes, whichever operators are used."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import numpy as np
from onnx import NodeProto

from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.protos import attribute, operands

Form = Literal["operator", "reshape", "unshuffle", "slices", "focus"]
Tap = tuple[int, int, int]  # channel, row, column

_RESHUFFLES = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten")
_LONGEST_RESHUFFLE = 8  # torch spells pixel_unshuffle of an open shape in six nodes
_FOCUS_CORNERS = ((0, 0), (1, 0), (0, 1), (1, 1))


@dataclass(frozen=True)
class Match:
    """`nodes` only pick values out of the image `source`. With `c, y, x = taps[k]`:

    output[:, k, i, j] = source[:, c, y + i * strides[0], x + j * strides[1]]
    """

    form: Form
    nodes: list[NodeProto]
    source: str
    taps: list[Tap]
    strides: tuple[int, int]

    @property
    def output(self) -> str:
        return str(self.nodes[-1].output[0])

    def then(self, after: "Match") -> "Match":
        """The single match that equals this one followed by `after`."""
        down, across = self.strides
        taps = []
        for index, row, column in after.taps:
            channel, top, left = self.taps[index]
            taps.append((channel, top + row * down, left + column * across))
        form = after.form if self.form == "slices" else self.form
        strides = (down * after.strides[0], across * after.strides[1])
        return Match(form, self.nodes + after.nodes, self.source, taps, strides)


def find(network: Network) -> list[Match]:
    """Every longest run of nodes that samples an image with a stride, in the network's order."""
    sampled: dict[str, Match] = {}
    for node in network.nodes:
        if not node.domain and len(network.shapes.get(node.output[0], ())) == 4:
            match = _joined(network, node, sampled) or _chained(network, node, sampled)
            if match:
                sampled[match.output] = match
    matches, needed = [], set(network.outputs)
    for node in reversed(network.nodes):
        if not needed.isdisjoint(node.output):
            match = sampled.get(node.output[0])
            needed.update([match.source] if match else operands(node))
            matches += [match] if match else []
    return [  # a Focus whose slices are read elsewhere too is not the one known to parse
        replace(match, form="slices")
        if match.form == "focus" and any(n.output[0] in needed for n in match.nodes[:-1])
        else match
        for match in reversed(matches)
    ]


def _chained(network: Network, node: NodeProto, sampled: dict[str, Match]) -> Match | None:
    match = _operator(network, node) or _slice(network, node) or _reshuffle(network, node)
    if match and (before := sampled.get(match.source)) and before.form != "focus":
        return before.then(match)
    return match


def _joined(network: Network, node: NodeProto, sampled: dict[str, Match]) -> Match | None:
    """A Concat, along the channels, of samples of one image."""
    if node.op_type != "Concat" or attribute(node, "axis") % 4 != 1:
        return None
    parts = [sampled[name] for name in node.input if name in sampled]
    if len(parts) < len(node.input) or any(part.form == "focus" for part in parts):
        return None
    if len({(part.source, part.strides) for part in parts}) > 1:
        return None
    first = parts[0]
    taps = [tap for part in parts for tap in part.taps]
    inner = list({n.output[0]: n for part in parts for n in part.nodes}.values())
    channels = range(network.shapes[first.source][1])
    is_focus = (
        (len(parts), first.strides) == (4, (2, 2))
        and all(n.op_type == "Slice" for n in inner)
        and taps == [(channel, *corner) for corner in _FOCUS_CORNERS for channel in channels]
    )
    form: Form = "focus" if is_focus else first.form
    return Match(form, [*inner, node], first.source, taps, first.strides)


def _operator(network: Network, node: NodeProto) -> Match | None:
    if node.op_type != "SpaceToDepth" or node.input[0] not in network.shapes:
        return None
    channels = network.shapes[node.input[0]][1]
    block = attribute(node, "blocksize")
    taps = [(c, y, x) for y in range(block) for x in range(block) for c in range(channels)]
    if attribute(node, "mode") == b"CRD":
        taps.sort()
    return Match("operator", [node], node.input[0], taps, (block, block))


def _slice(network: Network, node: NodeProto) -> Match | None:
    if not (kept := _kept(network, node)):
        return None
    batch, channels, rows, columns = kept
    if batch != range(network.shapes[node.input[0]][0]) or max(rows.step, columns.step) == 1:
        return None
    _, first, _, last = network.shapes[node.input[0]]
    if node.input[0] in network.inputs and last in (1, 3, 4) and first > 4:  # a channels-last image
        return None
    # Steps on axes 1 and 2 alone mean a channels-last image, as in Swin's patch merging.
    neighbours = [node, network.producers.get(node.input[0]), *network.consumers[node.output[0]]]
    around = [_kept(network, neighbour) for neighbour in neighbours if neighbour]
    if columns.step == 1 and any(a[1].step > 1 and a[3].step == 1 for a in around if a):
        return None
    taps = [(channel, rows.start, columns.start) for channel in channels]
    return Match("slices", [node], node.input[0], taps, (rows.step, columns.step))


def _kept(network: Network, node: NodeProto) -> list[range] | None:
    """The indices that a forward Slice with constant steps keeps of each of four axes."""
    if node.op_type != "Slice" or len(node.input) < 5:
        return None
    shape = network.shapes.get(node.input[0], ())
    starts, ends, axes, steps = (network.constant(name) for name in node.input[1:])
    if len(shape) != 4 or starts is None or ends is None or steps is None or (steps < 1).any():
        return None
    if not node.input[3]:
        axes = np.arange(len(starts))
    if axes is None:
        return None
    kept = [range(size) for size in shape]
    for axis, start, end, step in np.column_stack([axes, starts, ends, steps]).tolist():
        indices = kept[axis][start:end:step]
        kept[axis] = indices if len(indices) > 1 else range(indices.start, indices.stop)[:1]
    return kept if all(kept) else None


def _reshuffle(network: Network, node: NodeProto) -> Match | None:
    for chain in _chains(network, node):
        if any(n.op_type == "Transpose" for n in chain) and (match := _traced(network, chain)):
            return match
    return None


def _chains(network: Network, last: NodeProto) -> Iterator[list[NodeProto]]:
    """The runs of reshapes and transposes that end in `last`, shortest first."""
    chain: list[NodeProto] = []
    node: NodeProto | None = last
    while node and node.op_type in _RESHUFFLES and node.input[0] in network.shapes:
        chain = [node, *chain]
        yield chain
        node = network.producers.get(node.input[0]) if len(chain) < _LONGEST_RESHUFFLE else None


def _traced(network: Network, chain: list[NodeProto]) -> Match | None:
    """Runs the chain on an array of indices, to see where each value ends up."""
    source = chain[0].input[0]
    before, after = network.shapes[source], network.shapes[chain[-1].output[0]]
    if len(before) != 4 or before[0] != after[0] or before[2] % after[2] or before[3] % after[3]:
        return None
    down, across = before[2] // after[2], before[3] // after[3]
    flattened = (down > 1 and after[2] == 1) or (across > 1 and after[3] == 1)
    if down == across == 1 or flattened:
        return None
    count = prod(before)
    indices = moved = np.arange(count, dtype=np.min_scalar_type(count)).reshape(before)
    for node in chain:
        if node.op_type == "Transpose":
            moved = moved.transpose(attribute(node, "perm"))
        else:
            moved = moved.reshape(network.shapes[node.output[0]])
    corners = np.column_stack(np.unravel_index(moved[0, :, 0, 0], before))
    taps = [(c, y, x) for _, c, y, x in corners.tolist()]
    for index, (c, y, x) in enumerate(taps):
        if not np.array_equal(moved[:, index], indices[:, c, y::down, x::across]):
            return None
    form: Form = "unshuffle" if down == across and taps == sorted(taps) else "reshape"
    return Match(form, chain, source, taps, (down, across))
