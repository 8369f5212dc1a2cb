"""Finds a `PriorNetwork` in a device's raw heads, behind a postprocess graph, or in an export."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Role, Settings
from edgerun.core.options import Options
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.family import Candidate, Evidence
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.head import CANDIDATE, corners_of
from edgerun.decode.outputs import ModelOutputs, random_codes
from edgerun.decode.priors.head import SCORE_ROLES, PriorHead
from edgerun.decode.priors.network import BoxCoding, Layout, PriorNetwork, layouts
from edgerun.decode.samples import are_scores
from edgerun.errors import ModelError

_CHECKED = "learned from the graph and checked against it"
_FROM_VALUES = "from the outputs' shapes and their values for noise"


@dataclass(frozen=True)
class Reading:
    """A layout of the device's tensors if `reads_codes`, else of the source model's outputs."""

    network: PriorNetwork
    layout: Layout
    outputs: ModelOutputs
    config: Config
    reads_codes: bool

    @property
    def has_values(self) -> bool:
        """Whether `outputs.sample` says more than the quantization ranges do."""
        return not self.outputs.is_bare

    @property
    def roles(self) -> tuple[Role, ...]:
        """The setting `roles`. A tensor that joins several is named for its first."""
        firsts = [next(iter(fields)) for fields in self.network.tensors]
        pairs = (pair for level in self.layout.levels for pair in zip(level, firsts, strict=True))
        return tuple(role for _, role in sorted(pairs))

    @cached_property
    def priors(self) -> Floats:
        network = self.network
        return network.priors(self.outputs.input_size, network.strides, network.anchors)

    def indices(self, *roles: str) -> list[int]:
        slots = [at for at, has in enumerate(self.network.tensors) if has.keys() & set(roles)]
        return [level[slot] for level in self.layout.levels for slot in slots]

    def sample(self, index: int, *roles: str) -> Floats:
        """(rows, fields): what an output holds in these roles, for noise."""
        slot = next(level.index(index) for level in self.layout.levels if index in level)
        columns = [
            role in roles for role, n in self.network.tensors[slot].items() for _ in range(n)
        ]
        values = FeatureMap(index, self.layout.tensors[index]).values(self.outputs.sample)
        return values.reshape(-1, len(columns))[:, columns]

    def holds_probabilities(self, index: int, *roles: str) -> bool:
        if self.has_values:
            return bool(are_scores(self.sample(index, *roles)).all())
        if len(self.network.tensors) == 1 and "scores" in roles:
            # One range covers boxes too. Exports apply the sigmoid as they flatten the grids.
            return self.layout.form != "grids"
        return self.layout.tensors[index].holds_probabilities

    def is_plausible(self) -> bool:
        if self.config.roles:
            return self.config.roles == self.roles
        if self.network.coding.bins > 1:  # bins are logits, of which some are positive
            for index in self.indices("boxes"):
                if self.holds_probabilities(index, "boxes"):
                    return False
                if self.has_values and not self.sample(index, "boxes").max() > 0:
                    return False
        return all(map(self._may_be_scores, self.indices(*SCORE_ROLES)))

    def _may_be_scores(self, index: int) -> bool:
        """Noise shows a detector no objects, so every class has a low logit on average."""
        if not self.has_values or self.holds_probabilities(index, *SCORE_ROLES):
            return True
        if not self.outputs.spec.runs_in_float:  # the sample is of random codes, not of a picture
            return len(self.network.tensors) > 1
        highest = self.sample(index, *SCORE_ROLES).mean(0).max()
        if len(self.network.tensors) == 1:  # where a YOLO has its offsets, whose logits are near 0
            return bool(highest < -1)
        return bool(self.network.classes == 1 or highest < 0)

    def with_box_coding(self) -> "Reading | None":
        """Itself, unless the export has decoded the boxes: then as corners, or not at all."""
        network = self.network
        if self.layout.form != "table" or network.coding.bins > 1:
            return self
        (index,), size = self.indices("boxes"), self.outputs.input_size[::-1]
        unit = np.array(size if network.decoded == "fractions" else (1, 1))
        if self.has_values:
            boxes = np.nan_to_num(self.sample(index, "boxes")[:, :4], posinf=0, neginf=0)
            if not _rise_with_position(boxes[:, 0], self.priors[:, :2]):
                return self
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2 * unit
            if not (np.median(np.abs(centres - self.priors[:, :2]), 0) < 0.1 * max(size)).all():
                return None
        else:
            low, high = self.layout.tensors[index].real_range or (-np.inf, np.inf)
            if low < -high / 2:  # offsets lie on both sides of zero, and corners hardly do
                return self
            if network.coding.kind == "sides" and high < max(size) / 4:
                return self
        if not network.decoded or network.keypoints:
            return None
        units = np.tile(np.array([0, 0, *unit], np.float32), (len(self.priors), 1))
        corners = replace(network, coding=BoxCoding("corners"), priors=lambda *_: units)
        return replace(self, network=replace(corners, takes_anchors=False))

    def head(self, is_applied: bool | None) -> PriorHead:
        """`is_applied` says whether the scores are probabilities. With None, the outputs do."""
        logits = [
            index
            for index in self.indices(*SCORE_ROLES)
            if not (
                self.holds_probabilities(index, *SCORE_ROLES) if is_applied is None else is_applied
            )
        ]
        source_outputs = self.outputs.run if self.reads_codes else None
        return PriorHead(self.network, self.layout, self.priors, logits, source_outputs)


def _rise_with_position(values: Floats, centres: Floats) -> bool:
    """Whether values grow across or down the picture, as coordinates do and offsets do not."""
    spread = values.astype(np.float64) - values.mean(dtype=np.float64)
    axes = centres - centres.mean(0, np.float64)
    return bool((spread @ axes > 0.7 * np.linalg.norm(spread) * np.linalg.norm(axes, axis=0)).any())


def match_network(
    network: PriorNetwork,
    outputs: ModelOutputs,
    config: Config,
    evidence: Evidence = Evidence.SHAPES,
    *,
    on_device: Sequence[PriorNetwork] = (),
) -> Iterator[Candidate]:
    """`evidence` is the rank of a match by shapes alone.

    `on_device` has further forms that the heads may have before a postprocess graph.
    """
    readings = find_readings(network, outputs, config)
    choice = {"task": "detect", "head": network.family}
    for reading, form in itertools.product(readings, (network, *on_device)):
        if outputs.may_replace_graph and (checked := _check_against_graph(form, reading)):
            build = partial(_build, reading, checked)
            yield Candidate(build, Evidence.GRAPH, str(network), choice)
            return
    # A class and objectness are only multiplied, so their order does not matter.
    for reading in readings[: 1 if network.scoring == "root" else 2]:
        build = partial(_build, reading, None)
        yield Candidate(build, evidence, str(network), {**choice, "roles": reading.roles})


def find_readings(network: PriorNetwork, outputs: ModelOutputs, config: Config) -> list[Reading]:
    """Of the device's codes if their shapes fit, or else of the source model's outputs."""
    if outputs.nms or config.keypoints not in (None, network.keypoints):
        return []
    for tensors, reads_codes in (outputs.raw_heads, True), (outputs.source_tensors, False):
        found = layouts(network, tensors, outputs.input_size)
        if readings := [Reading(network, each, outputs, config, reads_codes) for each in found]:
            plausible = (each.with_box_coding() for each in readings if each.is_plausible())
            return [each for each in plausible if each]
    return []


def _build(reading: Reading, checked: PriorHead | None, settings: Settings) -> Detector:
    network, config = reading.network, settings.config
    if config.anchors and network.takes_anchors and config.anchors != network.anchors:
        raise ModelError(
            f"`anchors` needs a width and a height for each anchor of {len(network.strides)} "
            f"grids, finest first. {network.title}'s own are {network.anchors}."
        )
    if network.takes_anchors and not config.anchors:
        settings.assume("anchors", f"{network.title}'s own, {network.anchors}; set `anchors`")
    if checked:
        return build_detector(checked, _CHECKED, settings)
    # The setting describes the device's tensors, not those after a postprocess graph.
    head = reading.head(None if reading.outputs.has_graph else config.sigmoid)
    return build_detector(head, _FROM_VALUES if reading.has_values else FROM_SHAPES, settings)


def _check_against_graph(network: PriorNetwork, source: Reading) -> PriorHead | None:
    """A head on the device's codes that finds just what `source` finds after the graph."""
    outputs, slow = source.outputs, source.head(None)
    random = np.random.default_rng(0)
    noise = [random_codes(tensor, random) for tensor in outputs.tensors]
    found = layouts(network, outputs.tensors, outputs.input_size)
    for layout, is_applied in itertools.product(found, (False, True)):
        fast = Reading(network, layout, outputs, source.config, True).head(is_applied)
        trials = fast.trials(noise, random)
        if all(_agree(_rows(fast, codes), _rows(slow, outputs.run(codes))) for codes in trials):
            return fast
    return None


def _rows(head: PriorHead, buffers: Sequence[Array]) -> Floats:
    """Score, class, box and keypoints of every row. All are zero where the score is."""
    found = np.empty(head.rows, CANDIDATE)
    found = found[: head.find(buffers, Options(conf=0.0), found)]
    extras = head.extras(buffers, found["row"])
    rows = np.zeros((head.rows, 6 + extras.shape[1]), np.float32)
    rows[found["row"]] = np.c_[found["score"], found["class_id"], corners_of(found), extras]
    return rows


def _agree(ours: Floats, theirs: Floats) -> bool:
    # Classes whose sigmoids round to one float tie after the graph, but not as codes.
    scored = theirs[:, 0] > 2e-3
    clear = scored & (theirs[:, 0] < 1 - 1e-4)
    return bool(
        scored.any()
        and np.allclose(ours[:, 0], theirs[:, 0], atol=9e-4, rtol=0)
        and np.array_equal(ours[clear, 1], theirs[clear, 1])
        and np.allclose(ours[scored, 2:], theirs[scored, 2:], atol=0.01, rtol=1e-4)
    )
