"""Tells boxes, scores, classes and their count apart, by type and by their values for noise."""

import itertools
import math
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from edgerun.core.config import BoxFormat, Config, Settings
from edgerun.core.labels import COCO
from edgerun.decode.detector import Detector, build_detector
from edgerun.decode.families.boxes.head import (
    Reader,
    Records,
    RecordsHead,
    SeparateOutputs,
    likeliest,
    rows_of_seven,
    rows_of_six,
)
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.samples import (
    are_class_ids,
    are_corners,
    are_scores,
    box_format_of,
    follow_cells,
)
from edgerun.decode.tables import FROM_VALUES, hidden_class_count
from edgerun.preprocess.preprocessors import takes_size

_COCO_SLOTS = 90  # TensorFlow numbers COCO's classes by their category ids, less one
_TENSORFLOW = re.compile("TFLite_Detection|detection_boxes|StatefulPartitionedCall")


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if outputs.is_bare or not (read := _one_output(outputs) or _separate_outputs(outputs)):
        return
    family = config.head or ("detr" if takes_size(outputs.spec.inputs) else "boxes")
    yield Candidate(
        partial(_build, read, family, outputs),
        Evidence.METADATA,  # one row of seven has the shape of a classifier's output, too
        "boxes that the graph has chosen",
        {"task": "detect", "head": family},
    )


def _one_output(outputs: ModelOutputs) -> Reader | None:
    shapes = [tensor.shape for tensor in outputs.source_tensors]
    if len(shapes) != 1 or len(shapes[0]) < 2 or shapes[0][-1] not in (6, 7):
        return None
    (shape,), (sample,) = shapes, outputs.sample
    read = rows_of_six if shape[-1] == 6 else rows_of_seven
    if not sample.size:
        return read
    if math.prod(shape[:-2]) > 1 or (read is rows_of_six and sample.shape == shape != shape[-2:]):
        return None  # a fixed (1, N, 6) is an NMS-free YOLO's
    if read is rows_of_seven and not np.isin(sample[..., 0], (0, -1)).all():
        return None
    is_vector = sample.shape == (1, shape[-1]) and are_scores(sample).all()
    if is_vector or (sample.size == shape[-1] and abs(sample.sum() - 1) < 0.01):
        return None  # a classifier's probabilities
    if (records := likeliest(read([sample]))) is None:
        return None
    is_padding = not records.scores.any() and math.prod(shape[:-1]) > 1 and len(shape) == 4
    return read if _are_detections(records) and (is_padding or are_corners(records.boxes)) else None


def _separate_outputs(outputs: ModelOutputs) -> Reader | None:
    tensors = outputs.source_tensors
    widths = [tensor.shape[-1] if len(tensor.shape) > 1 else 0 for tensor in tensors]
    if not 2 <= len(tensors) <= 4 or not {4, 5} & set(widths):
        return None
    for boxes in (index for index, width in enumerate(widths) if width in (4, 5)):
        rows = math.prod(tensors[boxes].shape[:-1])
        lists = [i for i, t in enumerate(tensors) if i != boxes and math.prod(t.shape) == rows]
        counts = [i for i in range(len(tensors)) if i != boxes and i not in lists]
        if len(lists) != 6 - widths[boxes] or any(math.prod(tensors[i].shape) > 1 for i in counts):
            continue
        sample = outputs.sample
        if len(counts) > 1 or {sample[i].size * widths[boxes] for i in lists} != {
            sample[boxes].size
        }:
            continue
        for class_ids, *scores in itertools.permutations(lists):
            read = SeparateOutputs(boxes, next(iter(scores), None), class_ids)
            are_floats = all(tensors[i].dtype.kind == "f" for i in scores)
            if are_floats and _are_detections(read(sample)[0]):
                return SeparateOutputs(boxes, read.scores, class_ids, next(iter(counts), None))
    return None


def _are_detections(records: Records) -> bool:
    ids = np.where(records.class_ids == -1, 0, records.class_ids)  # padding, as are scores of -1
    scores = np.where(records.scores == -1, 0, records.scores)
    return bool(are_scores(scores) and are_class_ids(ids) and np.isfinite(records.boxes).all())


def _build(read: Reader, family: str, outputs: ModelOutputs, settings: Settings) -> Detector:
    names = " ".join(tensor.name for tensor in outputs.source_tensors)
    is_tensorflow = bool(_TENSORFLOW.search(names))
    records, size = likeliest(read(outputs.sample)), outputs.input_size
    assert records is not None
    # Some exports only pick each cell's best class, and leave NMS to the host.
    is_each_cell = follow_cells(records.boxes[:, :2], size).all() if len(records.boxes) else False
    box_format = settings.config.box_format or (
        box_format_of(records.boxes, size)
        if is_each_cell
        else _box_format(read, records, names, outputs, settings)
    )
    classes = _class_count(records, is_tensorflow, outputs, settings)
    head = RecordsHead(read, family, classes, box_format, size)
    if is_each_cell:
        head.suppression = "needed"
    if "batchno_classid" in names and "bgr" in outputs.spec.inputs[0].name.lower():
        # PINTO's model zoo, whose graphs scale the pixels themselves.
        head.preprocess_defaults = Config(fit="stretch", channels="bgr", mean=0.0, std=1 / 255)
    elif is_tensorflow or box_format == "yxyx":
        head.preprocess_defaults = Config(fit="stretch", mean=0.5, std=0.5)
    elif family == "detr":
        head.preprocess_defaults = Config(fit="stretch", mean=0.0, std=1.0)
    return build_detector(head, FROM_VALUES, settings)


def _box_format(
    read: Reader, records: Records, names: str, outputs: ModelOutputs, settings: Settings
) -> BoxFormat:
    """No value shows whether x or y comes first, so that is told by who exported the model."""
    if "x1y1" in names or takes_size(outputs.spec.inputs):
        return "xyxy"
    if "y1x1" in names or _TENSORFLOW.search(names):
        return "yxyx"
    boxes = records.boxes[records.scores > 0]
    box_format: BoxFormat = "xyxy"
    if len(boxes) and not are_corners(boxes):
        box_format = "xywh"
    elif isinstance(read, SeparateOutputs) and outputs.spec.inputs[0].source_shape[-1] == 3:
        box_format = "yxyx"  # only TensorFlow's models take their channels last
    text = f"{box_format}, as the outputs do not show their order; set `box_format` to confirm it"
    settings.assume("box_format", text, warn=True)
    return box_format


def _class_count(
    records: Records, is_tensorflow: bool, outputs: ModelOutputs, settings: Settings
) -> int:
    """Unless the graph holds it, only COCO's count can be told, by the class numbers for noise."""
    highest, labels = int(records.class_ids.max(initial=0)), settings.config.labels
    if (counted := outputs.ranked_classes()) and counted > highest:
        return counted
    has_slots = any(t.grid and t.grid[2] % (_COCO_SLOTS + 1) == 0 for t in outputs.tensors)
    likely = None
    if is_tensorflow and highest < _COCO_SLOTS and (highest >= len(COCO) or has_slots):
        likely = _COCO_SLOTS
    elif not is_tensorflow and highest == len(COCO) - 1:
        likely = len(COCO)
    if likely and labels and len(labels) <= highest:  # too few for certain
        return likely
    return hidden_class_count(likely, settings)


FAMILY = Family(match, tasks=("detect",), heads=("boxes", "detr"))
