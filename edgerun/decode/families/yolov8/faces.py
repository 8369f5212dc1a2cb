"""YOLOv8-face: a pose head of five points, exported with one tensor a level for all branches."""

from collections.abc import Iterator
from functools import partial

from edgerun.core.config import Config, Settings
from edgerun.decode.branches import head_layouts
from edgerun.decode.checking import on_the_codes
from edgerun.decode.conventions import CONVENTIONS
from edgerun.decode.detector import FROM_SHAPES, Detector, build_detector
from edgerun.decode.families.yolov8.head import SideDistanceHead
from edgerun.decode.families.yolov8.layouts import BIN_CHANNELS, Interpretation, interpretations
from edgerun.decode.family import Candidate, Evidence, class_count_evidence
from edgerun.decode.grids import may_hold_scores, sigmoid_is_applied
from edgerun.decode.outputs import ModelOutputs, pass_on

FACE_HEAD = "yolov8_face"
_FACE_POINTS = (5, 3)


def task_for(head: str | None, task: str, config: Config) -> str:
    """Faces are boxes with keypoints, unless the user asks for a pose."""
    return "detect" if head == FACE_HEAD and config.task != "pose" else task


def match_joined_keypoints(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    tensors = outputs.source_tensors if outputs.has_graph else outputs.raw_heads
    keypoints = config.keypoints or _FACE_POINTS
    others = BIN_CHANNELS + keypoints[0] * keypoints[1]
    for layout in head_layouts(
        tensors, outputs.input_size, lambda c: len(c) == 1 and c[0] > others
    ):
        each = Interpretation(layout, "keypoints", keypoints)
        is_face = config.head == FACE_HEAD or (each.classes, keypoints) == (1, _FACE_POINTS)
        if layout.prototypes is not None or not all(map(may_hold_scores, tensors)):
            continue
        # Behind a graph these outputs would otherwise be tensors, so something has to confirm them.
        is_confirmed = config.keypoints or config.head == FACE_HEAD
        evidence = class_count_evidence(each.classes, config, otherwise=Evidence.POSSIBLE)
        if not (
            is_confirmed or (is_face and (evidence > Evidence.SHAPES or not outputs.has_graph))
        ):
            continue
        readings = [("detect", FACE_HEAD), ("pose", FACE_HEAD)] * is_face
        readings += [("pose", "yolov8")] * bool(config.keypoints)
        readings = [pair for pair in readings if config.head in (None, pair[1])]
        # The file's own task is "pose", so only one that the user states may choose that.
        asked = [pair for pair in readings if pair[0] == config.task][:1]
        for rank, (task, head) in enumerate(dict.fromkeys(readings[:1] + asked)):
            yield Candidate(
                partial(_build, each, outputs, task, head),
                Evidence.SHAPES if rank else Evidence.SETTINGS if is_confirmed else evidence,
                f"YOLOv8{'-face' * is_face}'s with {keypoints[0]} keypoints",
                {"task": task, "head": head},
            )


def _build(
    each: Interpretation, outputs: ModelOutputs, task: str, family: str, settings: Settings
) -> Detector:
    def finished(head: SideDistanceHead, reads_codes: bool) -> SideDistanceHead:
        head.task, head.family, head.reads_codes = task, family, reads_codes
        head.source_outputs = outputs.run if reads_codes else list
        if family == FACE_HEAD:
            head.preprocess_defaults = CONVENTIONS[FACE_HEAD]
        return head

    tensors = outputs.source_tensors if outputs.has_graph else outputs.raw_heads
    head = each.head(tensors, lambda t: not sigmoid_is_applied(t, settings), None, False)
    guesses = (
        finished(guess.head(outputs.tensors, lambda _: True, None, False), True)
        for guess in (each, *interpretations(outputs.tensors, outputs.input_size))
        if guess.keypoints == each.keypoints and (guess is not each or _is_unchanged(outputs))
    )
    pass_on(settings, task=task, head=family)
    best = on_the_codes(finished(head, not outputs.has_graph), guesses, outputs)
    return build_detector(best, FROM_SHAPES, settings)


def _is_unchanged(outputs: ModelOutputs) -> bool:
    return [t.grid for t in outputs.tensors] == [t.grid for t in outputs.source_tensors]
