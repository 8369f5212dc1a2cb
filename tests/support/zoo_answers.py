"""An answer planted in the outputs of each kind of network in the Hailo Model Zoo.

A planter writes values into `Outputs`, and works out in plain NumPy what the zoo's postprocessing,
or the network's authors' where they differ, makes of them. It returns the task and the columns.
"""

import numpy as np

ROW, COLUMN, CLASS = 5, 7, 3


def sigmoid(values):
    return 1 / (1 + np.exp(-np.asarray(values, float)))


def softmax(values):
    powers = np.exp(values - np.max(values, -1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def corners(centre, size):
    return np.concatenate([centre - size / 2, centre + size / 2])


class Output:
    """One device buffer, which starts at its lowest value."""

    def __init__(self, tensor):
        self.tensor, self.codes = tensor, np.zeros(tensor.shape, tensor.dtype)
        self.is_unit = not tensor.is_quantized or tensor.holds_probabilities

    def put(self, index, values):
        """Returns the values as quantization leaves them."""
        scale, zero = self.tensor.scale, self.tensor.zero_point
        if self.tensor.is_quantized:
            steps = np.rint(np.asarray(values) / scale + zero)
            values = steps.clip(0, np.iinfo(self.codes.dtype).max)
        self.codes[index] = values
        return (self.codes[index].astype(float) - zero) * scale

    def put_score(self, index):
        """About 0.9, as a probability or as a logit."""
        return self.put(index, 0.9) if self.is_unit else sigmoid(self.put(index, 2.2))


class Outputs(list):
    def __init__(self, spec, facts):
        super().__init__(map(Output, spec.outputs))
        self.nms, self.facts, self.size = spec.nms, facts, np.array(facts["inputs"][0][1::-1])

    def level(self, rank):
        """The outputs of the `rank`th finest grid by their channels, in order, and its stride."""
        rows = sorted({out.codes.shape[0] for out in self}, reverse=True)[rank]
        found = {}
        for out in self:
            if out.codes.shape[0] == rows:
                found.setdefault(out.codes.shape[2], []).append(out)
        return found, self.size[1] / rows


def cell(start, count=None):
    return ROW, COLUMN, start if count is None else slice(start, start + count)


XY = np.array([COLUMN, ROW])


def found(box, score, class_id, task="detect", **more):
    columns = {"boxes": box, "scores": score, "class_ids": class_id, **more}
    return task, {name: np.array([value]) for name, value in columns.items()}


def nms(outputs):
    (out,), spec, box = outputs, outputs.nms, np.array([0.25, 0.125, 0.75, 0.5])  # y first
    if spec.layout == "by_class":
        out.codes[CLASS : CLASS + 7] = 1, *box, 0.9, 0
    else:
        out.codes[0, 77, :4], out.codes[0, 77, CLASS - spec.classes] = box, 0.9
        if spec.kind == "yolov5":
            out.codes[0, 77, 4] = 1
    return found(box[[1, 0, 3, 2]] * np.tile(outputs.size, 2), 0.9, CLASS)


def anchor_yolo(outputs):
    """The second anchor of the second finest grid."""
    facts, is_v5 = outputs.facts, "seg" in outputs.facts["family"]
    level, stride = outputs.level(1 + is_v5)
    anchor = np.array(facts["anchors"]["sizes"][facts["anchors"]["strides"].index(stride)][2:4])
    if 240 in level:  # centres, sizes, objectness and classes, each in a tensor of its own
        places = (level[6][0], 2), (level[6][1], 2), (level[3][0], 1), (level[240][0], 80)
    else:
        ((channels, (out,)),) = level.items()
        places = [(out, channels // 3 + start) for start in (0, 2, 4, 5)]
    centre = sigmoid(places[0][0].put(cell(places[0][1], 2), [2.5, -2.5]))
    size = places[1][0].put(cell(places[1][1], 2), [-0.4, -0.9])
    score = places[2][0].put_score(cell(places[2][1]))
    score *= places[3][0].put_score(cell(places[3][1] + CLASS))
    if is_v5:
        box = corners((centre * 2 - 0.5 + XY) * stride, (sigmoid(size) * 2) ** 2 * anchor)
        return found(box, score, CLASS, "segment")
    # Darknet's scale_x_y at this grid. The zoo uses 1 for the tiny one, and 1.05 for the other.
    reach = {"tiny_yolov4": 1.05, "yolov4_leaky": 1.1}.get(facts["group"], 1)
    centre = centre * reach - (reach - 1) / 2
    return found(corners((centre + XY) * stride, np.exp(size) * anchor), score, CLASS)


def distance_yolo(outputs):
    """YOLO26 and YOLOv6. A weaker neighbour of the same box shows whether NMS ran."""
    level, stride = outputs.level(1)
    (boxes,), (scores,) = level[4], level[80]
    sides = boxes.put(cell(0, 4), [3, 2, 4, 3]) * [-1, -1, 1, 1]
    task, columns = found(
        (np.tile(XY + 0.5, 2) + sides) * stride, scores.put_score(cell(CLASS)), CLASS
    )
    if "v6" in outputs.facts["family"]:
        boxes.put((ROW, COLUMN + 1), [4, 2, 3, 3])
        scores.put((ROW, COLUMN + 1, CLASS), 0.6)
    return task, columns


def binned(outputs):
    """YOLOv8 and DAMO-YOLO."""
    is_damo, is_pose = "DAMO" in outputs.facts["family"], "pose" in outputs.facts["group"]
    level, stride = outputs.level(1 if is_damo or is_pose else 2)
    bins, classes = (17, 81) if is_damo else (16, outputs.facts["classes"])
    logits = level[4 * bins][0].put(cell(0, 4 * bins), np.eye(bins)[[3, 2, 4, 3]].ravel() * 19 - 13)
    sides = softmax(logits.reshape(4, bins)) @ np.arange(bins) * [-1, -1, 1, 1]
    box = (np.tile(XY + (0 if is_damo else 0.5), 2) + sides) * stride
    class_id = min(CLASS, classes - 1)
    score = level[classes][0].put_score(cell(class_id))
    if not is_pose:
        return found(box, score, class_id, "detect" if is_damo else "segment")
    points = level[51][0].put(cell(0, 51), np.linspace(-1, 1, 51)).reshape(17, 3)
    return found(box, score, class_id, "pose", keypoints=(points[:, :2] * 2 + XY) * stride)


def scrfd(outputs):
    level, stride = outputs.level(1)
    sides = level[8][0].put(cell(4, 4), [3, 2, 4, 3]) * [-1, -1, 1, 1]
    points = level[20][0].put(cell(10, 10), np.linspace(-2, 2, 10)).reshape(5, 2)
    box, score = (np.tile(XY, 2) + sides) * stride, level[2][0].put_score(cell(1))
    return found(box, score, 0, keypoints=(XY + points) * stride)


def priors(outputs):
    """RetinaFace and LightFace. Upstream's priors are spread evenly over the picture."""
    anchors = outputs.facts["anchors"]["min_sizes"]
    for rank, sides in enumerate(anchors):
        outputs.level(rank)[0][2 * len(sides)][0].put(..., [4, -4] * len(sides))
    level, _ = outputs.level(2)
    (boxes,), (scores,), side = level[8], level[4], anchors[2][0]
    prior = (XY + 0.5) / boxes.codes.shape[1::-1] * outputs.size
    offsets = boxes.put(cell(0, 4), [1, -1, -2, -1])
    box = corners(prior + 0.1 * offsets[:2] * side, side * np.exp(0.2 * offsets[2:]))
    score, more = softmax(scores.put(cell(0, 2), [-1, 2]))[1], {}
    if 20 in level:
        points = level[20][0].put(cell(0, 10), np.linspace(-2, 2, 10)).reshape(5, 2)
        more["keypoints"] = prior + 0.1 * points * side
    return found(box, score, 0, **more)


def centernet(outputs):
    sizes, offsets, heat = outputs
    centre = XY + offsets.put(cell(0, 2), [0.8, 0.3])
    box = corners(centre * 4, sizes.put(cell(0, 2), [9, 6]) * 4)
    return found(box, heat.put_score(cell(CLASS)), CLASS)


def detr(outputs):
    logits, boxes = outputs
    logits.put((..., -1), 5)  # "no object"
    score = softmax(logits.put((0, 9), np.eye(92)[CLASS] * 15 - 10))[CLASS]
    box = sigmoid(boxes.put((0, 9), [0.4, -0.3, -1, -0.5])) * np.tile(outputs.size, 2)
    return found(corners(box[:2], box[2:]), score, CLASS)


def classifier(outputs):
    (out,) = outputs
    score = out.put((..., 779), 0.9 if out.is_unit else 20)
    return "classify", {"class_ids": [779], "scores": np.ravel(score if out.is_unit else 1.0)}


def embedding(outputs):
    (out,) = outputs
    values = out.put(..., np.sin(np.arange(out.codes.size))).ravel()
    return "embed", {"embedding": values / np.linalg.norm(values)}


def attributes(outputs):
    (out,), count = outputs, outputs.facts["classes"]
    is_paired = out.codes.size == 2 * count
    logits = np.full(count, -6.0)
    logits[[4, 20]] = 3, 1
    if is_paired:
        scores = softmax(out.put(..., np.column_stack([0 * logits, logits]).ravel()).reshape(-1, 2))
    scores = scores[:, 1] if is_paired else sigmoid(out.put(..., logits))
    return "attributes", {"class_ids": [4, 20], "scores": scores[[4, 20]]}


def heat_maps(outputs):
    (out,), cells = outputs, np.column_stack([np.arange(17) * 2 + 5, 50 - np.arange(17) * 2])
    out.put(..., 0)
    out.put((cells[:, 1], cells[:, 0], np.arange(17)), 0.9 if out.is_unit else 200)
    return "landmarks", {"keypoints": [cells * 4 + 1]}  # their rules differ by up to half a cell


def points(outputs):
    for out in outputs:
        out.put(..., 0.9 if out.is_unit else 0)
    values = outputs[0].put(..., np.linspace(10, 170, outputs[0].codes.size))
    return "landmarks", {"keypoints": [values.reshape(-1, 3)[:, :2]]}


def text_map(outputs):
    score = outputs[0].put((slice(100, 141), slice(200, 501)), 0.9).mean()
    # RapidOCR dilates by 2x2, which adds an empty row and column, and unclips by 1.6.
    grown, score = 301 * 41 * 1.6 / (2 * (301 + 41)), score * (301 * 41) / (302 * 42)
    return found([200 - grown, 100 - grown, 501 + grown, 141 + grown], score, 0, "text_boxes")


def text(outputs):
    steps = [0, 2, 2, 0, 2, 5] + [0] * 34
    outputs[0].put((0, np.arange(40), steps), 6)
    return "text", {"texts": ["bbe"]}


CHARACTERS = [chr(code) for code in (*range(97, 123), *range(0x4E00, 0x4E00 + 18383 - 26))]


def ramp(out, low, high):
    height, width = out.codes.shape[:2]
    values = np.linspace(low, high, height)[:, None, None] + np.zeros((width, 1))
    return out.put(..., values)


def depth(outputs):
    if outputs.facts["group"] == "scdepthv3":
        return "depth", {"map": 1 / (10 * sigmoid(ramp(outputs[0], -3, 3)[..., 0]) + 0.01)}
    return "depth", {"map": ramp(outputs[0], 1, 7)[..., 0]}


def picture(outputs):
    white = 255 if outputs[0].tensor.real_range[1] > 16 else 1
    return "image", {"image": ramp(outputs[0], 0.1 * white, 0.9 * white).squeeze() * 255 / white}


def semantic(outputs):
    (out,) = outputs
    ids = np.zeros(out.codes.shape[:2], int)
    ids[40:90, 60:200] = 2
    out.put(..., ids if out.codes.ndim == 2 else np.eye(out.codes.shape[2])[ids] * 5)
    return "semantic", {"map": ids}


PLANTERS = {
    "NMS in HEF": nms,
    "YOLOv3/v4 raw": anchor_yolo,
    "YOLOv5-seg raw": anchor_yolo,
    "YOLO26 raw": distance_yolo,
    "YOLOv6 raw": distance_yolo,
    "YOLOv8 seg/pose raw": binned,
    "DAMO-YOLO": binned,
    "SCRFD": scrfd,
    "RetinaFace/LightFace": priors,
    "CenterNet/CenterPose": centernet,
    "DETR": detr,
    "classifier": classifier,
    "embedding": embedding,
    "attributes": attributes,
    "heat-map pose": heat_maps,
    "landmark regression": points,
    "DB text map": text_map,
    "CTC text": text,
    "depth": depth,
    "image to image": picture,
    "semantic": semantic,
}
