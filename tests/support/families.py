"""The real models of `families/`: upstream's answers, and the two emulated int8 paths."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgerun import Model
from edgerun.core.geometry import box_iou
from edgerun.tools.split import split

TARGETS = ("hailo8", "metis")
PIXELS = 2
SCORE = 0.02
CLEAR = 0.1  # an answer this far above the threshold should survive quantization


@dataclass(frozen=True)
class Answers:
    network: Path
    settings: dict  # upstream's thresholds
    images: dict  # the picture's path -> its entry

    @property
    def options(self):
        """Upstream's thresholds, as keywords for `Model`."""
        options = {name: self.settings[name] for name in ("conf", "iou") if name in self.settings}
        return options | ({"agnostic": True} if self.settings.get("class_agnostic_nms") else {})

    def some(self, *names):
        """Only the pictures whose file names end in these, such as "bus.jpg" or "5001.jpg"."""
        images = {path: entry for path, entry in self.images.items() if path.name.endswith(names)}
        assert len(images) == len(names)
        return Answers(self.network, self.settings, images)


def load_answers(data, name):
    folder = data / "families"
    document = json.loads((folder / "expected" / f"{name}.json").read_text())
    images = {
        folder / path if (folder / path).exists() else data / path: entry
        for path, entry in document["images"].items()
    }
    return Answers(folder / "models" / document["model"], document.get("settings", {}), images)


def assert_same_detections(result, detections, conf):
    """Classes, scores, boxes and keypoints agree. Only what lies at `conf` may lack a partner."""
    limits, left = result.image_size[::-1], set(range(len(result)))
    for detection in detections:
        box = np.clip(detection["box"], 0, limits * 2)
        same = (
            (result.class_ids == detection["class_id"])
            & (np.abs(result.scores - detection["score"]) <= SCORE)
            & (np.abs(result.boxes - box).max(1, initial=0) <= PIXELS)
        )
        rows = sorted(left.intersection(np.flatnonzero(same).tolist()))
        assert rows or detection["score"] < conf + SCORE, f"missed {detection} in {result}"
        if rows:
            left.remove(rows[0])
        if rows and "keypoints" in detection:
            expected, ours = np.array(detection["keypoints"]), result.keypoints[rows[0]]
            points = np.clip(expected[:, :2], 0, limits)
            np.testing.assert_allclose(ours[:, :2], points, atol=PIXELS, rtol=0)
            if expected.shape[1] == 3:
                np.testing.assert_allclose(ours[:, 2], expected[:, 2], atol=SCORE, rtol=0)
    extra = [result[row] for row in left if result.scores[row] > conf + SCORE]
    assert not extra, f"upstream does not have {extra}"


def assert_upstreams_detections(model, answers):
    """`model` is opened with `answers.options`."""
    for path, entry in answers.images.items():
        assert_same_detections(model.predict(path), entry["detections"], answers.settings["conf"])


def open_int8(network, target, pictures, folder, *, config=None, labels=None, **options):
    """`edgerun split --calib` for one of `TARGETS`, opened in the emulator."""
    out = folder / f"{network.stem}-{target}"
    split(network, target, out, calibration=list(pictures), config=config, labels=labels)
    return Model(out, emulate=True, **options)


def share_kept(model, answers):
    """Of the detections well above the threshold, the share found with their class and IoU 0.5."""
    kept = []
    for path, entry in answers.images.items():
        result = model.predict(path)
        for detection in entry["detections"]:
            if detection["score"] >= answers.settings["conf"] + CLEAR:
                box = np.clip([detection["box"]], 0, result.image_size[::-1] * 2)
                rivals = result.boxes[result.class_ids == detection["class_id"]]
                kept.append(box_iou(box.astype(np.float32), rivals).max(initial=0) >= 0.5)
    assert kept, "these pictures have no clear answers"
    return float(np.mean(kept))
