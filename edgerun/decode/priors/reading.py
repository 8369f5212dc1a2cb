"""What the values or ranges of a layout's tensors say about it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgerun.core.arrays import Floats
from edgerun.core.config import Config, Role
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.priors.head import SCORE_ROLES, PriorHead
from edgerun.decode.priors.layouts import Layout
from edgerun.decode.priors.network import BoxCoding, PriorNetwork
from edgerun.decode.samples import are_scores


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
            if not _follow(boxes[:, 0], self.priors[:, :2]):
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


def _follow(values: Floats, centres: Floats) -> bool:
    """Whether values grow across or down the picture, as coordinates do and offsets do not."""
    spread = values.astype(np.float64) - values.mean(dtype=np.float64)
    axes = centres - centres.mean(0, np.float64)
    return bool((spread @ axes > 0.7 * np.linalg.norm(spread) * np.linalg.norm(axes, axis=0)).any())
