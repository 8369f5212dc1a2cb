"""A result's fields as other libraries' types."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.geometry import corner_points
from edgerun.core.labels import label_of
from edgerun.errors import EdgerunError, NotInResult


def to_supervision(
    fields: Mapping[str, Array],
    extras: Mapping[str, Array],
    names: Sequence[str],
    keypoints: bool,
    seen: tuple[int, int, int, int],
) -> Any:
    """`seen` has the corners of what the network saw."""
    try:
        import supervision
    except ImportError as error:
        raise EdgerunError("to_supervision needs it: pip install supervision") from error
    if "map" in fields and fields["map"].dtype.kind in "iu":  # one mask for each class in view
        ids = np.unique(fields["map"]).astype(np.int64)
        masks = fields["map"] == ids[:, None, None]
        fields = {"class_ids": ids, "masks": masks, "boxes": supervision.mask_to_xyxy(masks)}
    needed = "keypoints" if keypoints else "class_ids"
    if needed not in fields:
        raise NotInResult(f"This result has no {needed} to give to supervision.")
    ids, scores = fields["class_ids"], fields.get("scores")
    data = {**extras, "class_name": np.array([label_of(i, names) for i in ids.tolist()], str)}
    if "texts" in fields:
        data["text"] = fields["texts"].astype(str)
    if keypoints and "track_ids" in fields:
        data["tracker_id"] = fields["track_ids"]
    if keypoints or ("keypoints" in fields and "boxes" not in fields):
        points = fields["keypoints"]
        return supervision.KeyPoints(points[..., :2], ids, points[..., 2], data=data)
    if "boxes" not in fields and "texts" in fields:  # only `Detections` has a place for text
        fields = {**fields, "boxes": np.tile(np.array(seen, np.float32), (len(ids), 1))}
    if "boxes" not in fields:
        return supervision.Classifications(class_id=ids, confidence=scores)
    if "rotated_boxes" in fields:
        data["xyxyxyxy"] = corner_points(fields["rotated_boxes"])
    return supervision.Detections(
        xyxy=fields["boxes"],
        mask=fields.get("masks"),
        confidence=scores,
        class_id=ids,
        data=data,
        tracker_id=fields.get("track_ids"),
    )
