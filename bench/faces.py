"""SCRFD from device bytes to faces, beside NumPy on dequantized heads. Run: python bench/faces.py

The bytes are what real weights give for real photos, quantized as each chip's are, so no figure
here is a chip's. Needs EDGERUN_TEST_DATA.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import cv2
import numpy as np

from bench.race import FRAMES, ROUNDS, Race
from bench.rigs import DATA, FULL_HD, photos
from edgerun.core.geometry import place
from edgerun.core.options import Options
from edgerun.loading import ModelPlan, read_source
from tests.support import builds
from tests.support.hefs import Layer, write_hef

SIDE, STRIDES, CONF, IOU = 640, (8, 16, 32), 0.5, 0.4
WIDTHS = (1, 1, 1, 4, 4, 4, 10, 10, 10)  # of one anchor in each head
GAIN = FULL_HD[0] / SIDE
POINTS = {  # x and y of each row: two anchors a cell
    stride: (np.indices((SIDE // stride,) * 2, np.float32)[::-1] * stride)
    .reshape(2, -1)
    .T.repeat(2, 0)
    for stride in STRIDES
}


def real_heads():
    """For each photo, nine NHWC grids: the strides' scores, then distances, then keypoints."""
    network = builds.session(DATA / "families/models/scrfd_500m_kps.onnx")
    for photo in photos():
        picture = np.zeros((SIDE, SIDE, 3), np.uint8)
        small = cv2.resize(photo, None, fx=1 / GAIN, fy=1 / GAIN)
        picture[: len(small)] = small
        tensor = cv2.dnn.blobFromImage(picture, 1 / 128, mean=(127.5,) * 3, swapRB=True)
        outputs = zip(builds.run(network, [tensor]), STRIDES * 3, strict=True)
        yield [rows.reshape(1, SIDE // stride, SIDE // stride, -1) for rows, stride in outputs]


def calibrate(frames):
    """Each head's scale and unsigned zero point."""
    ranges = [(min(np.min(head), 0), np.max(head)) for head in zip(*frames, strict=True)]
    ranges[:3] = [(0, 1)] * 3
    return [(float(top - low) / 255, round(-low * 255 / (top - low))) for low, top in ranges]


def on_hailo(frames, folder):
    params = calibrate(frames)
    layers = [
        Layer(f"net/conv{index}", head.shape[1:], "uint8", *params[index])
        for index, head in enumerate(frames[0])
    ]
    write_hef(folder / "faces.hef", [Layer("net/input", (SIDE, SIDE, 3))], layers)
    codes = [
        [
            np.clip(np.round(head / scale) + zero, 0, 255).astype(np.uint8)
            for head, (scale, zero) in zip(heads, params, strict=True)
        ]
        for heads in frames
    ]
    return folder / "faces.hef", codes, params


def on_metis(frames, folder):
    params = [(scale, zero - 128) for scale, zero in calibrate(frames)]
    frames = [[head.transpose(0, 3, 1, 2) for head in heads] for heads in frames]
    shapes = [head.shape for head in frames[0]]
    manifest = builds.write_build(folder, (SIDE, SIDE), shapes, None, dequantize_params=params)
    codes = [builds.write_outputs(manifest, heads) for heads in frames]
    return folder, [list(map(np.ascontiguousarray, buffers)) for buffers in codes], params


def recipe(buffers, params, thresholds_first):
    """Scores, boxes and keypoints. InsightFace decodes every row, and thresholds afterwards."""
    heads = [
        ((codes[..., : 2 * width].astype(np.float32) - zero) * scale).reshape(-1, width)
        for codes, (scale, zero), width in zip(buffers, params, WIDTHS, strict=True)
    ]
    levels = []
    for level, stride in enumerate(STRIDES):
        scores, sides, offsets, points = *heads[level::3], POINTS[stride]
        rows = np.flatnonzero(scores > CONF)
        if thresholds_first:
            scores, sides, offsets, points = scores[rows], sides[rows], offsets[rows], points[rows]
            rows = slice(None)
        boxes = np.hstack([points - sides[:, :2] * stride, points + sides[:, 2:] * stride])
        keypoints = np.tile(points, 5) + offsets * stride
        levels.append((scores[rows, 0], boxes[rows], keypoints[rows]))
    scores, boxes, keypoints = map(np.concatenate, zip(*levels, strict=True))
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = np.ravel(cv2.dnn.NMSBoxes(sized.tolist(), scores.tolist(), CONF, IOU)).astype(int)
    return (
        scores[kept],
        (boxes[kept] * GAIN).clip(0, FULL_HD * 2),
        (keypoints[kept].reshape(-1, 5, 2) * GAIN).clip(0, FULL_HD),
    )


def race(chip, path, codes, params):
    decoder = ModelPlan(*read_source(path)).decoder
    geometry, options = place(FULL_HD[::-1], (SIDE, SIDE), "corner"), Options(conf=CONF, iou=IOU)
    contenders = {
        "edgerun": lambda frame: decoder.decode(codes[frame], geometry, options),
        "NumPy": lambda frame: recipe(codes[frame], params, thresholds_first=False),
        "NumPy, thresholding first": lambda frame: recipe(codes[frame], params, True),
    }
    faces = 0
    for frame in range(FRAMES):
        ours, *others = (contender(frame) for contender in contenders.values())
        faces += len(ours["scores"])
        for scores, boxes, keypoints in others:
            np.testing.assert_allclose(ours["scores"], scores, atol=1e-5)
            np.testing.assert_allclose(ours["boxes"], boxes, atol=0.01)
            np.testing.assert_allclose(ours["keypoints"][..., :2], keypoints, atol=0.01)
    assert faces, "the photos show no faces"
    title = f"SCRFD on a {chip}: device bytes to faces ({faces} in {FRAMES} frames)"
    # A runtime's copy leaves the heads in cache.
    warm = dict.fromkeys(contenders, lambda frame: [each.max() for each in codes[frame]])
    return Race(title, contenders, {"NumPy": 20}, before=warm)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    args = parser.parse_args()
    if "EDGERUN_TEST_DATA" not in os.environ:
        parser.error("set EDGERUN_TEST_DATA")
    cv2.setNumThreads(1)
    frames = list(real_heads())
    for chip, build in ("Hailo", on_hailo), ("Metis", on_metis):
        with tempfile.TemporaryDirectory() as folder:
            race(chip, *build(frames, Path(folder))).run(args.rounds)


if __name__ == "__main__":
    main()
