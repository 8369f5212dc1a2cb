"""Finds a head of this family in a postprocess graph, in raw heads, or in a decoded table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from edgerun.core.config import BOX_TASKS, Config, Settings
from edgerun.core.labels import COCO
from edgerun.decode.branches import is_score_sum, needs_sigmoid, ranges_fit
from edgerun.decode.checking import check_against_graph
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.families.yolov8.faces import FACE_HEAD, match_joined_keypoints, task_for
from edgerun.decode.families.yolov8.layouts import (
    BIN_CHANNELS,
    Interpretation,
    guesses_for_graph,
    interpretations,
)
from edgerun.decode.families.yolov8.tables import NMS_FREE, match_coarse_table, match_table
from edgerun.decode.family import Candidate, Evidence, Family, class_count_evidence
from edgerun.decode.outputs import ModelOutputs, pass_on

_TOP_K = 300
_YOLOV6_BIN_CHANNELS = 68  # YOLOv6's larger models have 17 bins a side


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    found = [*_raw_heads(outputs, config), *match_joined_keypoints(outputs, config)]
    found += [*match_table(outputs, config), *match_coarse_table(outputs)]
    if outputs.may_replace_graph:
        found += check_against_graph(guesses_for_graph(outputs), outputs)
    for candidate in found:
        is_alias = config.head in NMS_FREE and candidate.choice["head"] in NMS_FREE
        if is_alias:
            candidate = replace(candidate, choice={**candidate.choice, "head": config.head})
        yield candidate


def _raw_heads(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    for each in interpretations(outputs.raw_heads, outputs.input_size):
        if not _fits(each, outputs, config):
            continue
        head = config.head or "yolov8"
        if each.box_channels == 4 and not config.head:
            head = "yolov6" if each.has_score_sum else "yolo26"
        task = task_for(head, each.task, config)
        yield Candidate(
            partial(_build, each, outputs, task, head),
            _evidence(each, outputs, config),
            _describe(each, head),
            {"task": task, "head": head, "keypoints": each.keypoints, "roles": each.roles},
        )
        if each.has_score_sum and each.classes == 1:  # the sum would equal the one score
            return


def _evidence(each: Interpretation, outputs: ModelOutputs, config: Config) -> Evidence:
    if each.has_score_sum and is_score_sum(each.layout, outputs):
        return Evidence.VALUES
    if each.is_joined:  # any width over 64 would fit
        unsure = Evidence.POSSIBLE
        return class_count_evidence(each.classes, config, usual=len(COCO), otherwise=unsure)
    if each.task == "obb" and each.classes == len(COCO):  # COCO has no oriented boxes
        return Evidence.POSSIBLE
    return class_count_evidence(each.classes, config)


def _fits(each: Interpretation, outputs: ModelOutputs, config: Config) -> bool:
    tensors, head = outputs.raw_heads, config.head
    if config.task not in (None, each.task, task_for(head, each.task, config)):
        return False
    if config.keypoints not in (None, each.keypoints):
        return False
    if (head == "yolov6" and each.task != "detect") or (head == FACE_HEAD and not each.keypoints):
        return False
    if config.roles:
        return config.roles == each.roles and (bool(head) or not each.has_score_sum)
    if each.box_channels not in (4, BIN_CHANNELS, _YOLOV6_BIN_CHANNELS * (head == "yolov6")):
        return False
    if each.has_score_sum:
        return _may_be_score_sum(each, outputs)
    # Face detectors also have a branch of four beside one of points, but without confidences.
    has_bare_points = each.keypoints is not None and each.keypoints[1] == 2
    if each.box_channels == 4 and has_bare_points and not config.keypoints:
        return False
    return ranges_fit(each.roles, tensors, ("angle",) if each.box_channels > 4 else ())


def _may_be_score_sum(each: Interpretation, outputs: ModelOutputs) -> bool:
    if outputs.spec.runs_in_float:
        return is_score_sum(each.layout, outputs)
    tensors = outputs.raw_heads
    for boxes, *scores in each.layout.levels.values():
        lowest = (tensors[boxes].real_range or (0, 0))[0]
        if each.box_channels == 4 and lowest < -0.5:  # negative: YOLOX's log sizes, not distances
            return False
        if tensors[boxes].holds_probabilities or not all(map(outputs.holds_probabilities, scores)):
            return False
    return True


def _build(
    each: Interpretation, outputs: ModelOutputs, task: str, family: str, settings: Settings
) -> Detector:
    angle = settings.config.angle
    if each.box_channels == 4 and each.task == "obb" and angle is None:
        reason = "These raw heads do not show whether their angle is OBB26's or the older OBB's"
        settings.require(reason, {"angle": "radians"}, {"angle": "sigmoid"})
        angle = "radians"
    if each.has_score_sum and outputs.spec.runs_in_float:
        pass_on(settings, task=task, head=family)
    elif each.has_score_sum and not settings.config.task:
        text = 'boxes, scores and their sum, as cut for Rockchip; for an angle, set task = "obb"'
        settings.assume("task", text)
    read = partial(each.head, outputs.raw_heads, partial(needs_sigmoid, outputs, settings))
    head = read(_TOP_K if family in NMS_FREE else None, angle == "radians")
    if family not in NMS_FREE:
        head.task, head.family = task, family
    elif not settings.config.head:
        # YOLOv6 has plain distances too, and needs NMS. NMS does YOLO26 no harm.
        exported, head = head, read(None, angle == "radians")
        head.family, head.source_outputs = family, exported.outputs
        settings.assume("nms", 'applied, as YOLOv6 has such heads too; or set head = "yolo26"')
    return build_detector(head, FROM_SHAPES, settings)


def _describe(each: Interpretation, head: str) -> str:
    text = f"{head.replace('yolo', 'YOLO')}'s with {each.classes} classes"
    if each.keypoints:
        return text + " and {} keypoints of {} values".format(*each.keypoints)
    if each.has_score_sum:
        return text + " and their sum, as cut for Rockchip"
    return text + {"masks": " and masks", "angle": " and an angle"}.get(each.branch or "", "")


FAMILY = Family(match, tasks=BOX_TASKS, heads=("yolov8", "yolov6", FACE_HEAD, *NMS_FREE))
