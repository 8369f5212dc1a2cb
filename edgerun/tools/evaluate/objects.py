"""COCO's mean average precision of boxes, masks and keypoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from faster_coco_eval.core import mask as runs

from edgerun.core.arrays import Array
from edgerun.errors import InputError
from edgerun.results.result import Result
from edgerun.tools.evaluate.classes import Matching
from edgerun.tools.evaluate.dataset import Dataset, Mask, Sample, Truth
from edgerun.tools.evaluate.report import Scores

_IOU_TYPES = {"boxes": "bbox", "masks": "segm", "keypoints": "keypoints"}
_COCO_KEYPOINTS = 17
_SHARE_OF_BOX = 0.53  # a person's usual area, where no mask gives it

_Entry = dict[str, Any]


class ObjectScorer:
    def __init__(self, task: str, dataset: Dataset, matching: Matching) -> None:
        self._dataset, self._matching = dataset, matching
        self._classes = set(matching.ids.values())
        self._images: list[_Entry] = []
        self._truths: list[_Entry] = []
        self._found: list[_Entry] = []
        self._sigmas: Sequence[float] | None = None
        self.notes: list[str] = []
        self._kinds = ["boxes", *self._further_kinds(task)]

    def add(self, sample: Sample, result: Result) -> None:
        height, width = size = result.image_size
        if sample.size not in (None, size):
            raise InputError(
                f"{sample.image} has height and width {size} when upright, but was labelled at "
                f"{sample.size}. Use the images that were labelled, with the same EXIF rotation."
            )
        image = len(self._images) + 1
        self._images.append({"id": image, "height": height, "width": width})
        for truth in sample.truths:
            if truth.class_id in self._classes:
                entry = self._truth_entry(truth, sample, result)
                self._truths.append({**entry, "id": len(self._truths) + 1, "image_id": image})
        for index, row in enumerate(result):
            if row.class_id not in self._matching.ids:
                continue
            left, top, right, bottom = result.boxes[index].tolist()
            entry = {
                "id": len(self._found) + 1,
                "image_id": image,
                "category_id": self._matching.ids[row.class_id],
                "score": row.score,
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                "iscrowd": 0,
            }
            if "masks" in self._kinds and (mask := row.mask) is not None:
                entry["segmentation"] = _encode(mask)
            if "keypoints" in self._kinds:
                entry["keypoints"] = result.keypoints[index].ravel().tolist()
            self._found.append(entry)

    def scores(self) -> dict[str, Scores]:
        return {kind: self._score(kind) for kind in self._kinds}

    def _further_kinds(self, task: str) -> list[str]:
        truths = [truth for truth in self._dataset.truths if truth.class_id in self._classes]
        if task == "segment":
            if not (lacking := sum(truth.mask is None for truth in truths)):
                return ["masks"]
            self.notes.append(
                f"Masks are not scored: {lacking} of {len(truths)} objects have none."
            )
        elif task == "pose":
            if posed := [t for t in truths if any(t.keypoints[2::3]) and not t.crowd]:
                self._settle_sigmas(len(posed[0].keypoints) // 3)
                return ["keypoints"]
            self.notes.append("Keypoints are not scored: the data set labels none.")
        elif task == "obb":
            self.notes.append("Oriented boxes are scored by the upright boxes around them.")
        return []

    def _settle_sigmas(self, count: int) -> None:
        if given := self._dataset.sigmas:
            if len(given) != count:
                raise InputError(
                    f"{self._dataset.path} has {len(given)} kpt_oks_sigmas for {count} keypoints."
                )
            self._sigmas, source = given, "the data set's"
        elif count == _COCO_KEYPOINTS:
            source = "COCO's, for people"
        else:
            self._sigmas, source = [1 / count] * count, f"1/{count} each"
        self.notes.append(f"The keypoints' tolerances (sigmas) are {source}.")

    def _truth_entry(self, truth: Truth, sample: Sample, result: Result) -> _Entry:
        height, width = result.image_size
        scale = (width, height) if self._dataset.is_normalized else (1, 1)
        box = _scaled(truth.box, scale)
        entry = {
            "category_id": truth.class_id,
            "bbox": box,
            "area": truth.area or box[2] * box[3] * _SHARE_OF_BOX,
            "iscrowd": int(truth.crowd),
        }
        if "masks" in self._kinds and truth.mask:
            entry["segmentation"] = _truth_runs(truth.mask, scale, sample, result.image_size)
        if "keypoints" in self._kinds:
            count = result.keypoints.shape[1]
            if len(truth.keypoints) not in (0, 3 * count):
                raise InputError(
                    f"The model gives {count} keypoints, but an object of {sample.image} has "
                    f"{len(truth.keypoints) // 3}. Use a data set with the model's skeleton."
                )
            points = _scaled(truth.keypoints or [0] * 3 * count, (*scale, 1))
            entry |= {"keypoints": points, "num_keypoints": sum(v > 0 for v in points[2::3])}
        return entry

    def _score(self, kind: str) -> Scores:
        classes = sorted(self._classes)
        shared = {"images": self._images, "categories": [{"id": c} for c in classes]}
        # Copies, since the evaluator marks the entries that it ignores.
        truths, found = (
            COCO({**shared, "annotations": [dict(entry) for entry in entries]})
            for entries in (self._truths, self._found)
        )
        evaluator = COCOeval_faster(
            truths, found, _IOU_TYPES[kind], kpt_oks_sigmas=self._sigmas, print_function=_ignore
        )
        evaluator.params.catIds = classes
        evaluator.evaluate()
        evaluator.accumulate()
        # Overlap by recall by class, for objects of any size; -1 for a class with no objects.
        precision = np.asarray(evaluator.eval["precision"])[..., 0, -1]
        curves = {c: precision[..., i] for i, c in enumerate(classes) if precision[0, 0, i] >= 0}
        return Scores(
            _averages(np.stack(list(curves.values()), axis=-1)),
            [(self._matching.names[c], _averages(curve)) for c, curve in curves.items()],
        )


def _averages(precision: Array) -> dict[str, float]:
    """The first axis runs over the overlaps 0.5, 0.55... 0.95."""
    parts = {"mAP50-95": precision, "mAP50": precision[0], "mAP75": precision[5]}
    return {name: float(part.mean()) for name, part in parts.items()}


def _scaled(values: Sequence[float], scale: Sequence[float]) -> list[float]:
    return [value * scale[index % len(scale)] for index, value in enumerate(values)]


def _encode(mask: Array) -> Any:
    return runs.encode(np.asfortranarray(mask).view(np.uint8))


def _truth_runs(mask: Mask, scale: Sequence[float], sample: Sample, size: tuple[int, int]) -> Any:
    if isinstance(mask, dict):
        if tuple(mask["size"]) != size:
            raise InputError(
                f"{sample.image} has height and width {size}, but a mask of it has {mask['size']}."
            )
        return runs.frPyObjects(mask, *size) if isinstance(mask["counts"], list) else mask
    if polygons := [_scaled(polygon, scale) for polygon in mask if len(polygon) >= 6]:
        return runs.merge(runs.frPyObjects(polygons, *size))
    return _encode(np.zeros(size, bool))  # points and lines cover nothing


def _ignore(*_: object) -> None:
    pass
