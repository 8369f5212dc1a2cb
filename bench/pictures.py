"""Reading a JPEG, and drawing and listing masks. Run: python bench/pictures.py

Needs EDGERUN_TEST_DATA. The device is a stand-in, and its own time is left out.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import cv2
import numpy as np
import PIL.Image
import supervision as sv

from bench import rigs
from bench.race import ROUNDS, Race, Stages
from bench.rigs import DATA, FULL_HD, photos
from edgerun import Model
from edgerun.results.drawing import color_of, draw

MASKS = 14


def plain_crop(patch):
    """A mask within its box, in NumPy, as release 0.1 made it."""

    def neighbours(pixels, origin, step, size):
        places = (np.arange(pixels.start, pixels.stop) + 0.5 - origin) / step - 0.5
        places = places.clip(0, size - 1).astype(np.float32)
        before = places.astype(np.intp)
        return before, np.minimum(before + 1, size - 1), places - np.floor(places)

    rect, (height, width) = patch.rect, patch.logits.shape
    left, right, across = neighbours(rect.columns, patch.origin[0], patch.step[0], width)
    upper, lower, down = neighbours(rect.rows, patch.origin[1], patch.step[1], height)
    wide = patch.logits[:, left] * (1 - across) + patch.logits[:, right] * across
    return wide[upper] > wide[lower] * (down / (down - 1))[:, None]


def plain_draw(result, boxes_only, image):
    picture = image.copy()
    for row in result:
        rect, inside = row._patch.rect, plain_crop(row._patch)
        part = picture[rect.rows, rect.columns]
        part[inside] = part[inside] // 2 + np.array(color_of(row.class_id), np.uint8) // 2
    return draw(picture, boxes_only._known(), result._names, result.image_size)


def plain_dict(result, boxes_only):
    values = boxes_only.to_dict()
    for row, entry in zip(result, values["detections"], strict=True):
        inside, corner = plain_crop(row._patch).view(np.uint8), row._patch.rect[:2]
        found, _ = cv2.findContours(
            inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner
        )
        entry |= {
            "mask_area": int(inside.sum()),
            "mask_outlines": [o[:, 0].tolist() for o in found],
        }
    return values


def mask_races():
    image = photos()[0]
    with Model(DATA / "models/yolov8n-seg-w8.onnx", device="cpu") as model:
        result = model.predict(image, conf=0.1, max_det=MASKS)
    boxes_only = result[:]
    del boxes_only._rows["masks"]
    assert len(result) == MASKS
    assert result.to_dict() == plain_dict(result, boxes_only)
    np.testing.assert_array_equal(result.draw(image), plain_draw(result, boxes_only, image))

    detections = result.to_supervision()  # its full-size masks are made off the clock
    annotators = sv.MaskAnnotator(), sv.BoxAnnotator(), sv.LabelAnnotator()

    def annotate(_):
        picture = image.copy()
        for annotator in annotators:
            picture = annotator.annotate(picture, detections)

    plain = "NumPy, as in release 0.1"
    drawers = {
        "edgerun": lambda _: result.draw(image),
        plain: lambda _: plain_draw(result, boxes_only, image),
        "supervision's annotators": annotate,
    }
    yield Race(f"draw, {MASKS} masks at 1080p", drawers, {plain: 5, "supervision's annotators": 1})
    listers = {
        "edgerun": lambda _: result.to_dict(),
        plain: lambda _: plain_dict(result, boxes_only),
    }
    yield Race(f"to_dict, {MASKS} masks at 1080p", listers, {plain: 5})


def jpeg_race(rig, folder, size):
    path = str(folder / f"{size[0]}.jpg")
    cv2.imwrite(path, cv2.resize(photos()[0], size), [cv2.IMWRITE_JPEG_QUALITY, 92])
    rig.learn([np.asarray(PIL.Image.open(path))[..., ::-1].copy(), path])
    assert len(rig.results[0])
    np.testing.assert_array_equal(rig.results[0].boxes, rig.results[1].boxes)
    contenders = {
        "edgerun": lambda _: Stages(all=sum(rig.host_time(1).values())),
        "cv2.imread alone": lambda _: cv2.imread(path),
    }
    title = f"predict of a JPEG file of {size[0] * size[1] / 1e6:.0f} megapixels"
    return Race(title, contenders, {"cv2.imread alone": 1 / 1.15})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    args = parser.parse_args()
    if "EDGERUN_TEST_DATA" not in os.environ:
        parser.error("set EDGERUN_TEST_DATA")
    cv2.setNumThreads(1)
    for race in mask_races():
        race.run(args.rounds, frames=4)
    with tempfile.TemporaryDirectory() as folder, rigs.forum_yolov5(Path(folder)) as rig:
        for size in FULL_HD, (4000, 3000):
            jpeg_race(rig, Path(folder), size).run(args.rounds, frames=4)


if __name__ == "__main__":
    main()
