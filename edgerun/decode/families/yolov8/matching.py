"""Finds a head of this family in a postprocess graph, in raw heads, or in a decoded table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from edgerun.core.config import BOX_TASKS, Config, Settings
from edgerun.core.labels import COCO
from edgerun.core.spec import TensorSpec
from edgerun.decode.branches import ranges_fit
from edgerun.decode.checking import check_against_graph
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.families.yolov8.layouts import (
    BIN_CHANNELS,
    Interpretation,
    guesses_for_graph,
    interpretations,
)
from edgerun.decode.families.yolov8.tables import match_table
from edgerun.decode.family import Candidate, Family, class_count_evidence
from edgerun.decode.grids import sigmoid_is_applied
from edgerun.decode.outputs import ModelOutputs
from edgerun.errors import ModelError

_NMS_FREE = ("yolov10", "yolo26")  # they differ only in their box bins, so either name will do
_TOP_K = 300


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    found = [*_raw_heads(outputs, config), *match_table(outputs, config)]
    if outputs.may_replace_graph:
        found += check_against_graph(guesses_for_graph(outputs), outputs)
    for candidate in found:
        is_alias = config.head in _NMS_FREE and candidate.choice["head"] in _NMS_FREE
        choice = {**candidate.choice, "head": config.head} if is_alias else candidate.choice
        yield replace(candidate, choice=choice)


def _raw_heads(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    tensors = outputs.raw_heads
    for each in interpretations(tensors, outputs.input_size):
        if not _fits(each, tensors, config):
            continue
        usual = len(COCO) if each.is_joined else None
        evidence = class_count_evidence(each.classes, config, usual=usual)
        # Plain distances are YOLO26's, which needs no NMS, or an older network's, which does.
        heads = ("yolo26", "yolov8") if each.box_channels == 4 else ("yolov8",)
        for rank, head in enumerate((config.head,) if config.head else heads):
            choice = {"task": each.task, "head": head, "keypoints": each.keypoints}
            yield Candidate(
                partial(_build, each, tensors, head in _NMS_FREE),
                evidence,
                _describe(each, head),
                {**choice, "roles": each.roles},
                is_default=rank == 0,
            )


def _fits(each: Interpretation, tensors: Sequence[TensorSpec], config: Config) -> bool:
    if config.task not in (None, each.task) or config.keypoints not in (None, each.keypoints):
        return False
    if config.roles:
        return config.roles == each.roles
    if each.box_channels not in (4, BIN_CHANNELS):
        return False
    # Face detectors also have a branch of four beside one of points, but without confidences.
    has_bare_points = each.keypoints is not None and each.keypoints[1] == 2
    if each.box_channels == 4 and has_bare_points and not config.keypoints:
        return False
    return ranges_fit(each.roles, tensors, ("angle",) if each.box_channels > 4 else ())


def _build(
    each: Interpretation, tensors: Sequence[TensorSpec], is_nms_free: bool, settings: Settings
) -> Detector:
    angle = settings.config.angle
    if each.box_channels == 4 and each.task == "obb" and angle is None:
        raise ModelError(
            'These raw heads do not show what their angle is. Set `angle` to "radians" for '
            'Ultralytics\' OBB26 head, or to "sigmoid" for its older OBB head.'
        )
    head = each.head(
        tensors,
        lambda tensor: not sigmoid_is_applied(tensor, settings),
        _TOP_K if is_nms_free else None,
        angle == "radians",
    )
    return build_detector(head, FROM_SHAPES, settings)


def _describe(each: Interpretation, head: str) -> str:
    text = f"{head.replace('yolo', 'YOLO')}'s with {each.classes} classes"
    if each.keypoints:
        return text + " and {} keypoints of {} values".format(*each.keypoints)
    if each.box_channels == 4:
        text += " and no NMS" if head in _NMS_FREE else " and NMS"
    return text + {"masks": " and masks", "angle": " and an angle"}.get(each.branch or "", "")


FAMILY = Family(match, tasks=BOX_TASKS, heads=("yolov8", *_NMS_FREE))
