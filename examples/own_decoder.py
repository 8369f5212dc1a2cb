"""NanoDet-m through a decoder of your own: the way to run a network that edgerun does not know.

    python examples/own_decoder.py nanodet_m_320.onnx photo.jpg

edgerun still does the resizing, the threshold, NMS, the way back to the photo's pixels, streams,
tiles and drawing. With the settings in an edgerun.toml beside the model, so does the command line:

    edgerun predict nanodet_m_320.onnx video.mp4 --decoder examples/own_decoder.py:decode
"""

import sys

import numpy as np

from edgerun import Model

SIDE, STRIDES, BINS = 320, (8, 16, 32), 8
SETTINGS = {
    "channels": "bgr",
    "mean": [103.53 / 255, 116.28 / 255, 123.675 / 255],
    "std": [57.375 / 255, 57.12 / 255, 58.395 / 255],
    "fit": "letterbox",
    "fill": 0,
    "resample": "area",
}


def decode(outputs):
    """Each level has class scores, and for each side of the box a distribution over distances."""
    scores, boxes = [], []
    for level, stride in enumerate(STRIDES):
        logits = outputs[len(STRIDES) + level].reshape(-1, 4, BINS)
        weights = np.exp(logits - logits.max(2, keepdims=True))
        distances = weights @ np.arange(BINS) / weights.sum(2) * stride
        rows, columns = np.divmod(np.arange(len(logits)), SIDE // stride)
        centres = np.column_stack([columns, rows]) * stride + (stride - 1) / 2
        boxes.append(np.hstack([centres - distances[:, :2], centres + distances[:, 2:]]))
        scores.append(outputs[level][0])
    scores = np.vstack(scores)
    return {"boxes": np.vstack(boxes), "scores": scores.max(1), "class_ids": scores.argmax(1)}


if __name__ == "__main__":
    network, photo = sys.argv[1:]
    with Model(
        network, decoder=decode, config=SETTINGS, conf=0.35, iou=0.6, agnostic=True
    ) as model:
        for row in model.predict(photo):
            print(row.class_id, f"{row.score:.2f}", [round(edge) for edge in row.box])
