"""Finds a `PriorNetwork` in a device's raw heads, behind a postprocess graph, or in an export."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.options import Options
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.family import Candidate, Evidence
from edgerun.decode.head import CANDIDATE, corners_of
from edgerun.decode.outputs import ModelOutputs, random_codes
from edgerun.decode.priors.head import PriorHead
from edgerun.decode.priors.layouts import layouts
from edgerun.decode.priors.network import PriorNetwork
from edgerun.decode.priors.reading import Reading
from edgerun.errors import ModelError

_CHECKED = "learned from the graph and checked against it"
_FROM_VALUES = "from the outputs' shapes and their values for noise"


def match_network(
    network: PriorNetwork,
    outputs: ModelOutputs,
    config: Config,
    evidence: Evidence = Evidence.SHAPES,
    *,
    on_device: Sequence[PriorNetwork] = (),
) -> Iterator[Candidate]:
    """`evidence` is what the shapes are worth.

    `on_device` has further forms that the heads may have before a postprocess graph.
    """
    readings = find_readings(network, outputs, config)
    choice = {"task": "detect", "head": network.family}
    for reading, form in itertools.product(readings, (network, *on_device)):
        if outputs.may_replace_graph and (checked := _check_against_graph(form, reading)):
            build = partial(_build, reading, checked)
            yield Candidate(build, Evidence.GRAPH, str(network), choice)
            return
    # A class and objectness are only multiplied, so their order is no matter.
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
    # The setting speaks of the device, which a postprocess graph hides.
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
