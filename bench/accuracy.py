"""mAP against each upstream's own, and what the 8-bit tensors of each vendor cost.

    python -m bench.accuracy DATA [MODEL.onnx...]

DATA holds models/, coco/, photos/, expected/map.json and axelera/. The exit status is 1 on a miss.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from edgerun import EdgerunError, Model
from edgerun.images import list_images
from edgerun.loading import prepare_floats
from edgerun.tools.evaluate import evaluate, read_dataset
from edgerun.tools.pack import pack
from tests.support import builds
from tests.support.hefs import Layer, write_hef

MOST_DIFFERENCE, MOST_LOSS = 0.003, 0.015
COCO_PHOTOS = 20  # that join photos/ for calibration
ONE_THREAD = {"device_options": {"threads": 1}}
ORIENTED = "yolo26n-obb-w8.onnx"

# Hailo's model zoo, by the heads' channel counts: those with a sigmoid, and those of 16 bits.
ZOO = {
    "yolov5n.onnx": ({255}, set()),
    "yolov5n-v7.0-fp16.onnx": ({255}, set()),
    "yolov8n-w8.onnx": ({80}, set()),
    "yolov8n-seg-w8.onnx": ({80}, set()),
    "yolo11n-pose-w8.onnx": ({1}, {51}),
    "yolo26n-w8.onnx": (set(), {4, 80}),
    "yolox_nano.onnx": ({1, 80}, set()),
    ORIENTED: (set(), {4, 15, 1}),  # not in the zoo, so as YOLO26
}


def row_options(row):
    """A row of map.json as options of `Model`."""
    names = {"iou": "iou", "multi_label": "multi_label", "class_agnostic_nms": "agnostic"}
    given = {option: row[key] for key, option in names.items() if row[key] is not None}
    return {"conf": row["conf"], "max_det": row["max_det"], **given}


def measure(source, dataset, **arguments):
    with Model(source, **ONE_THREAD, **arguments) as model:
        return {kind: s.overall for kind, s in evaluate(model, dataset).scores.items()}


def write_zoo_hef(network, packed, path):
    """A HEF with the packed build's heads and calibrated ranges, in the zoo's types."""
    manifest = json.loads((packed / "manifest.json").read_text())
    with_sigmoid, wide = ZOO[network.name]
    heads = zip(manifest["output_shapes_original"], manifest["dequantize_params"], strict=True)
    layers = []
    for index, ((_, channels, *grid), (scale, zero)) in enumerate(heads):
        low, high = (-128 - zero) * scale, (127 - zero) * scale
        if channels in with_sigmoid:
            low, high = 0, 1
        dtype = "uint16" if channels in wide else "uint8"
        step = (high - low) / np.iinfo(dtype).max
        layers.append(Layer(f"net/conv{index}", (*grid, channels), dtype, step, round(-low / step)))
    write_hef(path, [Layer("net/input", (*manifest["input_shapes_original"][0][2:], 3))], layers)
    return path


def emulated_builds(data, network, folder):
    """The name of each 8-bit path, with the source and arguments of its `Model`."""
    photos = list_images([data / "photos"]) + list_images([data / "coco/images"])[:COCO_PHOTOS]
    packed = pack(network, photos, folder / "packed")
    yield "Axelera", packed, {}
    if network.name == "yolov5n.onnx":
        builds.forum_build(data, folder / "forum")
        yield "Axelera, forum", folder / "forum", {"emulate": network}
    hef = write_zoo_hef(network, packed, folder / "net.hef")
    yield "Hailo", hef, {"emulate": network, "labels": prepare_floats(network)[1].labels}


def check_upstream(network, rows, dataset):
    """Returns whether all rows hold, and the first one's scores."""
    passed, measured = True, []
    for row in rows:
        options = row_options(row)
        measured.append(measure(network, dataset, device="cpu", **options))
        for name in ("mAP50-95", "mAP50"):
            ours = measured[-1]["boxes"][name]
            what = f"iou {row['iou']}{', multi-label' * bool(row['multi_label'])}, {name}"
            passed &= report(network, what, row[name], ours, abs(ours - row[name]), MOST_DIFFERENCE)
    return passed, measured[0]


def check_int8(data, network, dataset, options, floats, folder):
    passed = True
    for vendor, source, arguments in emulated_builds(data, network, folder):
        try:
            scores = measure(source, dataset, **options, **arguments)
        except EdgerunError as error:
            print(f"{network.name:24} {vendor}: MISS: {error}")
            passed = False
            continue
        for kind, own in scores.items():
            before, after = floats[kind]["mAP50-95"], own["mAP50-95"]
            passed &= report(network, f"{vendor}, {kind}", before, after, before - after, MOST_LOSS)
    return passed


def show_oriented(data, folder):
    """There are no labels for it, so each float box is paired with the nearest of its class."""
    network, photo = data / "models" / ORIENTED, data / "photos/boats.jpg"
    with Model(network, device="cpu", **ONE_THREAD) as model:
        floats = model.predict(photo)
    for vendor, source, arguments in emulated_builds(data, network, folder):
        # A HEF's heads could as well be YOLOX's, and do not show what their angle is.
        config = {"task": "obb", "angle": "sigmoid"} if vendor == "Hailo" else {}
        with Model(source, config=config, **ONE_THREAD, **arguments) as model:
            found = model.predict(photo)
        shifts = np.abs(floats.boxes[:, None] - found.boxes).max(axis=2)
        shifts[floats.class_ids[:, None] != found.class_ids] = np.inf
        nearest = shifts.min(axis=1)
        print(
            f"{ORIENTED:24} {vendor}: {len(found)} boxes; of {len(floats)} in float, "
            f"{(nearest <= 3).sum()} within 3 px, median {np.median(nearest):.2f} px"
        )


def report(network, what, reference, ours, gap, most):
    figures = f"{reference:.4f} -> {ours:.4f}  {ours - reference:+.4f}"
    print(f"{network.name:24} {what:34} {figures}{'  MISS' * (gap > most)}", flush=True)
    return gap <= most


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="*", help="file names in models/; by default all")
    arguments = parser.parse_args()
    data, passed = arguments.data, True
    dataset = read_dataset(data / "coco")
    expected = json.loads((data / "expected/map.json").read_text())
    for name in arguments.models or [*expected, ORIENTED]:
        with tempfile.TemporaryDirectory() as scratch:
            if name == ORIENTED:
                show_oriented(data, Path(scratch))
                continue
            network, rows = data / "models" / name, expected[name]
            agrees, floats = check_upstream(network, rows, dataset)
            options = row_options(rows[0])
            passed &= agrees & check_int8(data, network, dataset, options, floats, Path(scratch))
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
