"""Trains a tiny classifier of shapes, for following docs/own-model.md without a model of your own.

    python scripts/make_practice_model.py FOLDER

Writes sorter.onnx and photos/CLASS/*.png. Like many real exports, the file does not
say how its pixels are scaled, and it holds an operator that Hailo's compiler refuses.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgerun.tools.scenes import FIRST_TRAINING_SEED, LABELS, draw_scene

SIDE, PATCH, FILTERS, PHOTOS_OF_EACH = 32, 8, 32, 20


def close_ups(seeds):
    """Each shape in these scenes, as a square BGR picture and its class."""
    for seed in seeds:
        scene = draw_scene(seed, 320, 240)
        for box, class_id in zip(scene.boxes, scene.class_ids, strict=True):
            side = round(1.2 * max(box[2:] - box[:2]))
            picture = cv2.getRectSubPix(scene.image, (side, side), (box[:2] + box[2:]) / 2)
            yield cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA), class_id


def train():
    """Random filters, and a dense layer fitted to their outputs by least squares."""
    seeds = range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + 300)
    # The pixels stay BGR and 0..255, which is what `edgerun identify` has to find.
    pixels, class_ids = map(np.array, zip(*close_ups(seeds), strict=True))
    rng = np.random.default_rng(0)
    filters = rng.normal(0, 0.002, (FILTERS, 12, PATCH // 2, PATCH // 2))
    biases = rng.normal(size=FILTERS) - 128 * filters.sum(axis=(1, 2, 3))
    # SpaceToDepth, a convolution whose stride is its size, and ReLU
    cells = pixels.reshape(-1, SIDE // PATCH, PATCH // 2, 2, SIDE // PATCH, PATCH // 2, 2, 3)
    cells = cells.transpose(0, 1, 4, 3, 6, 7, 2, 5).reshape(len(pixels), -1, filters[0].size)
    features = (cells @ filters.reshape(FILTERS, -1).T + biases).clip(0)
    features = features.transpose(0, 2, 1).reshape(len(pixels), -1)
    logits = 6 * np.eye(len(LABELS))[class_ids]
    dense = np.linalg.solve(features.T @ features + np.eye(features.shape[1]), features.T @ logits)
    return {"filters": filters, "biases": biases, "dense": dense}


def export(weights, path):
    window = {"kernel_shape": [PATCH // 2] * 2, "strides": [PATCH // 2] * 2}
    nodes = [
        helper.make_node("SpaceToDepth", ["image"], ["packed"], "pack", blocksize=2),
        helper.make_node("Conv", ["packed", "filters", "biases"], ["sums"], "conv", **window),
        helper.make_node("Relu", ["sums"], ["features"], "relu"),
        helper.make_node("Flatten", ["features"], ["vector"], "flatten"),
        helper.make_node("Gemm", ["vector", "dense"], ["logits"], "classify"),
    ]
    graph = helper.make_graph(
        nodes,
        "sorter",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 3, SIDE, SIDE))],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, (1, len(LABELS)))],
        [numpy_helper.from_array(each.astype(np.float32), name) for name, each in weights.items()],
    )
    opsets = [helper.make_opsetid("", 15)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def main(folder):
    folder.mkdir()
    export(train(), folder / "sorter.onnx")
    unseen = list(close_ups(range(40)))
    for wanted, label in enumerate(LABELS):
        (photos := folder / "photos" / label).mkdir(parents=True)
        pictures = [picture for picture, class_id in unseen if class_id == wanted]
        for number, picture in enumerate(pictures[:PHOTOS_OF_EACH]):
            cv2.imwrite(str(photos / f"{number}.png"), picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    if (folder := parser.parse_args().folder).exists():
        parser.error(f"{folder} exists already")
    main(folder)
