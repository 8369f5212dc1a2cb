"""Holds results against what each network's own code gives for the same files."""

import json

import numpy as np

BOX_PIXELS = 1.5
SCORE = 0.01


def expected_images(data, name):
    """(image path, detections) pairs."""
    images = json.loads((data / "expected" / f"{name}.json").read_text())["images"]
    return [(data / path, entry["detections"]) for path, entry in images.items()]


def pair_up(result, detections, conf=0.25):
    """(row of the result, detection) pairs. Only what lies at the threshold may lack a partner."""
    height, width = result.image_size
    pairs, left = [], set(range(len(result)))
    for detection in detections:
        box = np.clip(detection["box"], 0, [width, height] * 2)
        same = (
            (result.class_ids == detection["class_id"])
            & (np.abs(result.scores - detection["score"]) <= SCORE)
            & (np.abs(result.boxes - box).max(1, initial=0) <= BOX_PIXELS)
        )
        rows = sorted(left.intersection(np.flatnonzero(same).tolist()))
        assert rows or detection["score"] < conf + SCORE, f"missed {detection}"
        if rows:
            assert result.labels[rows[0]] == detection["name"]
            pairs.append((rows[0], detection))
            left.remove(rows[0])
    extra = [result[row] for row in left if result.scores[row] > conf + SCORE]
    assert not extra
    return pairs
