"""What users write by hand, in NumPy and OpenCV."""

import cv2
import numpy as np

from tests.support import plain


def to_metis(image, manifest):
    picture, _, _ = plain.letterbox(image, (640, 640))
    params, padding = manifest["quantize_params"][0], manifest["n_padded_ch_inputs"][0]
    return plain.quantize(plain.to_tensor(picture), *params, padding)


def to_hailo(image):
    return cv2.cvtColor(plain.letterbox(image, (640, 640))[0], cv2.COLOR_BGR2RGB)


def yolov5_boxes(raw, image_shape, conf=0.25):
    rows = raw[0][raw[0, :, 4] > conf]
    return _nms(rows[:, :4], rows[:, 4:5] * rows[:, 5:], image_shape, conf)


def yolov8_boxes(raw, image_shape, conf=0.25):
    rows = raw[0].T[raw[0, 4:].max(0) > conf]
    return _nms(rows[:, :4], rows[:, 4:], image_shape, conf)


def _nms(xywh, scores, image_shape, conf):
    boxes = plain.corners(xywh)
    apart = np.hstack([boxes[:, :2] + 4096.0 * scores.argmax(1)[:, None], xywh[:, 2:]])
    kept = np.ravel(cv2.dnn.NMSBoxes(apart.tolist(), scores.max(1).tolist(), conf, 0.45))
    height, width = image_shape[:2]
    gain = 640 / max(height, width)
    size = np.round([width * gain, height * gain])
    return plain.to_image(
        boxes[kept[:300].astype(int)], size / (width, height), (640 - size) // 2, image_shape
    )


def loop_over_classes(buffer):
    """HailoRT's by-class buffer, in input pixels."""
    detections, at = [], 0
    for class_id in range(80):
        count = int(buffer[at])
        for top, left, bottom, right, score in buffer[at + 1 : at + 1 + 5 * count].reshape(-1, 5):
            detections.append((left * 640, top * 640, right * 640, bottom * 640, score, class_id))
        at += 1 + 5 * count
    return detections


def class_by_class(scores):
    ids, best = np.zeros(scores.shape[:2], np.int32), scores[..., 0]
    for class_id in range(1, scores.shape[2]):
        np.putmask(ids, scores[..., class_id] > best, class_id)
        best = np.maximum(best, scores[..., class_id])
    return ids
