"""Pairs a compiled model's tensors with the device graph's, and checks that they agree."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import msgspec

from edgerun.core.arrays import Shape
from edgerun.core.spec import TensorSpec, is_unit_range
from edgerun.errors import ModelError

Layout = Literal["channels_first", "channels_last"]
_NEAR, _FAR = 0.15, 0.3  # how two ranges differ, as a share of the wider one
_OTHER_UNITS = 16  # pixels span 50 to 255 times more than normalized values


class Cut(msgspec.Struct, frozen=True):
    """A tensor that crosses between the host and the chip."""

    name: str
    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=1)], ...], msgspec.Meta(min_length=1)]
    layout: Layout
    nodes: tuple[str, ...]  # of the device graph: those that read an input, or make an output
    operator: str  # of the first of them
    range: tuple[float, float]
    feeds_sigmoid: bool = False  # the graph after the chip puts all of it through one

    @property
    def device_shape(self) -> Shape:
        """Accelerators have channels last."""
        if self.layout == "channels_last" or len(self.shape) < 3:
            return self.shape
        return (self.shape[0], *self.shape[2:], self.shape[1])

    @property
    def is_transposed(self) -> bool:
        channels = self.device_shape[-1]
        return self.layout == "channels_first" and 1 < channels < math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.nodes[0] if self.nodes else self.name} {self.shape}"


def pair(
    side: str,
    cuts: Sequence[Cut],
    tensors: Sequence[TensorSpec],
    names: Mapping[str, set[str]],
    calibrated: bool,
) -> tuple[tuple[int, ...], tuple[TensorSpec, ...]]:
    """For each cut, its index in `tensors`, and that tensor as the device graph has it."""
    wanted = [_squeezed(cut.device_shape) for cut in cuts]
    given = [_squeezed(tensor.frame.unpadded_shape) for tensor in tensors]
    if sorted(wanted) != sorted(given):
        raise ModelError(
            f"Its {side} are {[t.frame.unpadded_shape[1:] for t in tensors]}, channels last; "
            f"expected {[cut.device_shape[1:] for cut in cuts]}. Compile this folder's "
            "device_graph.onnx, with the start and end nodes that `edgerun split` printed."
        )
    order: dict[int, int] = {}
    tests: list[Callable[[Cut, TensorSpec], bool]] = [
        lambda *_: True,
        partial(_is_named, names),
        _agree_on_sigmoid,
        adds_sigmoid,
    ]
    while len(order) < len(cuts):
        first = min(set(range(len(cuts))) - order.keys())
        rivals = [i for i, shape in enumerate(wanted) if shape == wanted[first] and i not in order]
        free = [
            i for i, has in enumerate(given) if has == wanted[first] and i not in order.values()
        ]
        links = [
            [(c, t) for c in rivals for t in free if fits(cuts[c], tensors[t])] for fits in tests
        ]
        certain = [link for some in links for link in some if _is_alone(link, some)]
        if calibrated and not certain:
            gaps = {(c, t): _gap(cuts[c], tensors[t]) for c in rivals for t in free}
            possible = [link for link, gap in gaps.items() if gap < _FAR]
            certain = [x for x in possible if gaps[x] < _NEAR and _is_alone(x, possible)]
        if not certain:
            step = "" if calibrated else "Split with --calib, on the compiler's pictures. Or: "
            raise ModelError(
                f"Its {side} {[tensors[t].name for t in free]} have one shape, and neither node "
                f"names nor ranges tell which is which of {[str(cuts[c]) for c in rivals]}. {step}"
                "Choose a cut with --start or --end where the shapes differ."
            )
        order.update(certain[:1])
    indices = tuple(order[position] for position in range(len(cuts)))
    return indices, tuple(
        replace(tensors[index], name=cut.name, source_shape=cut.shape, transposed=cut.is_transposed)
        for cut, index in zip(cuts, indices, strict=True)
    )


def check_input(cut: Cut, tensor: TensorSpec) -> None:
    """Refuse an input whose range is in other units than the device graph's input."""
    low, high = tensor.real_range or cut.range
    ratio = (high - low) / max(cut.range[1] - cut.range[0], 1e-6)
    loses_negatives = cut.range[0] < -0.25 * cut.range[1] < 0 and low > 0.1 * cut.range[0]
    if loses_negatives or not 1 / _OTHER_UNITS < ratio < _OTHER_UNITS:
        raise ModelError(
            f"Its input ranges over {low:.3g}..{high:.3g}, but {cut} takes about "
            f"{cut.range[0]:.3g}..{cut.range[1]:.3g}: its normalization or its calibration data "
            "is not this folder's. Compile it with the commands that `edgerun split` printed."
        )


def adds_sigmoid(cut: Cut, tensor: TensorSpec) -> bool:
    """Whether the chip applies the host graph's sigmoid, as Hailo's own scripts have it do."""
    return cut.feeds_sigmoid and tensor.holds_probabilities and not is_unit_range(*cut.range)


def check_output(cut: Cut, tensor: TensorSpec, calibrated: bool) -> None:
    low, high = cut.range
    exceeds_unit = (low < -0.25 or high > 2) if calibrated else low < -1  # noise can overshoot
    if tensor.real_range is None:
        if cut.operator != "Softmax":
            raise ModelError(f"It adds a softmax to {cut}. Compile it without logits_layer.")
    elif tensor.holds_probabilities and exceeds_unit:
        raise ModelError(
            f"Its output ranges over 0..1, but {cut} gives about {low:.3g}..{high:.3g}: a sigmoid "
            "or softmax was added on the chip. Compile it without change_output_activation, "
            "logits_layer and nms_postprocess."
        )
    elif cut.operator == "Sigmoid" and not tensor.holds_probabilities:
        raise ModelError(
            f"Its output ranges beyond 0..1, so the sigmoid {cut} was left out. Compile it with "
            "the end nodes that `edgerun split` printed."
        )


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _is_named(names: Mapping[str, set[str]], cut: Cut, tensor: TensorSpec) -> bool:
    return not names.get(tensor.name, set()).isdisjoint((cut.name, *cut.nodes))


def _agree_on_sigmoid(cut: Cut, tensor: TensorSpec) -> bool:
    return (cut.operator == "Sigmoid") == tensor.holds_probabilities


def _gap(cut: Cut, tensor: TensorSpec) -> float:
    ours = min(cut.range[0], 0.0), max(cut.range[1], 0.0)  # a quantized range always holds zero
    theirs = tensor.real_range or (0.0, 1.0)
    width = max(ours[1] - ours[0], theirs[1] - theirs[0])
    return max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) / width


def _is_alone(link: tuple[int, int], links: Sequence[tuple[int, int]]) -> bool:
    return sum(cut == link[0] or tensor == link[1] for cut, tensor in links) == 1
