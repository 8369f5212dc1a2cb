"""Writes HEFs that have metadata and no weights, sharing no code or schema with the reader.

    heads = [Layer(f"net/conv{g}", (g, g, 255), scale=1 / 255) for g in (80, 40, 20)]
    write_hef(path, [Layer("net/input", (640, 640, 3))], heads, nms=Nms("yolov5", 80))

Beside each file goes `<stem>.expected.json`: what HailoRT would report for it.
"""

import hashlib
import json
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

CHIPS = {"hailo8": 1, "hailo8r": 2, "hailo8l": 3, "hailo15m": 4, "hailo15l": 6, "hailo10h": 103}
FORMATS = {"NHWC": 1, "NC": 2, "FCR": 3, "NHW": 5, "NMS": 6, "F8CR": 7, "YUY2": 11}
FORMATS |= {"NV12": 14, "NV21": 15, "I420": 16}
V5_ANCHORS = {
    8: (10, 13, 16, 30, 33, 23),
    16: (30, 61, 62, 45, 59, 119),
    32: (116, 90, 156, 198, 373, 326),
}
# The op's field in the NMS message, and the extension that announces it.
NMS_KINDS = {
    "yolov5": (7, 14),
    "yolox": (8, 15),
    "ssd": (9, 16),
    "iou": (10, 17),
    "yolov5_seg": (11, 24),
    "yolov8": (12, 27),
}


@dataclass(frozen=True)
class Layer:
    """`shape` is the user's: (H, W, C); (C,) for NC; (H, W) for NHW; (H / 2, W, 3) for NV12; and
    (classes, 5, boxes) for "NMS", which runs on the chip. A tuple of scales is per channel."""

    name: str
    shape: tuple
    dtype: object = "uint8"
    scale: object = 1.0
    zero_point: object = 0
    format: str = ""  # a key of FORMATS; by default it follows from the shape
    transposed: bool = False
    planes: bool = False  # a YUV input that is stored plane by plane
    mux: bool = False  # shares one edge with the other outputs that say so
    logits: str = ""  # "softmax" or "argmax": a host op, named `<name>_<logits>`, hides the layer
    softmax_type: str = "FLOAT32"  # of that op's output pad
    parts: int = 1  # that an on-chip NMS is split into

    @property
    def order(self):
        return self.format or {1: "NC", 2: "NHW", 3: "NHWC"}[len(self.shape)]

    @property
    def grid(self):
        return {1: (1, 1, *self.shape), 2: (*self.shape, 1), 3: self.shape}[len(self.shape)]

    @property
    def per_channel(self):
        return bool(np.ndim(self.scale) or np.ndim(self.zero_point))

    @property
    def quant_info(self):
        scale, zero = (float(np.float32(np.ravel(v)[0])) for v in (self.scale, self.zero_point))
        low, high = (float(np.float32((q - zero) * scale)) for q in (0, np.iinfo(self.dtype).max))
        return _quant_info(scale, zero, low, high)


@dataclass(frozen=True)
class Level:
    """The numbers after the stride are indices into the outputs."""

    stride: int
    boxes: int
    scores: int | None = None
    objectness: int | None = None
    anchors: tuple = ()  # width, height, width, height...


@dataclass(frozen=True)
class Nms:
    """Without `levels`, the outputs are taken grid by grid: one head (v5, with its usual anchors);
    boxes, scores (v8); or boxes, objectness, scores (YOLOX). Prototypes come last by default."""

    kind: str
    classes: int  # with the background, if there is one
    levels: tuple = ()
    image_size: tuple | None = None  # height and width; by default the input's
    max_per_class: int = 100
    score_threshold: float = 0.2
    iou_threshold: float = 0.6
    boxes_only: bool = False
    background: int | None = None
    prototypes: int = -1
    mask_threshold: float = 0.5
    name: str = "net/nms_postprocess"


@dataclass(frozen=True)
class Group:
    name: str
    inputs: list
    outputs: list
    nms: Nms | None = None

    @property
    def image_size(self):
        height, width, _ = self.inputs[0].grid
        half = self.inputs[0].order in ("NV12", "NV21", "I420")
        return self.nms.image_size or (height * 2 if half else height, width)

    @property
    def prototypes(self):
        return self.nms.prototypes % len(self.outputs) if self.nms.kind == "yolov5_seg" else None

    @property
    def levels(self):
        if self.nms.levels or self.nms.kind in ("ssd", "iou"):
            return self.nms.levels
        levels = []
        for i in range(0, len(self.outputs), {"yolov8": 2, "yolox": 3}.get(self.nms.kind, 1)):
            stride = self.inputs[0].grid[1] // self.outputs[i].grid[1]
            if self.nms.kind == "yolov8":
                levels.append(Level(stride, i, i + 1))
            elif self.nms.kind == "yolox":
                levels.append(Level(stride, i, i + 2, i + 1))
            elif i != self.prototypes:
                levels.append(Level(stride, i, anchors=V5_ANCHORS[stride]))
        return levels

    @property
    def hidden(self):
        """The indices of the outputs that the NMS reads."""
        if self.nms is None:
            return []
        if not self.levels:
            return list(range(len(self.outputs)))
        used = {i for level in self.levels for i in (level.boxes, level.scores, level.objectness)}
        return sorted((used | {self.prototypes}) - {None})


def write_hef(
    path,
    inputs,
    outputs,
    *,
    chip="hailo8",
    compiler="3.31.0",
    header_version=2,
    nms=None,
    groups=("net",),
    extensions=None,
    weights=b"no weights",
):
    """Write the file and return the `runtime` part of its .expected.json.

    `chip` is a name or an architecture number. Each of `groups` is a `Group`, or the name of one
    with the given layers. `infer_model` describes the first; if there are several, `infer_models`
    has them all by name. `extensions` replaces the list of required ones.
    """
    path = Path(path)
    groups = [g if isinstance(g, Group) else Group(g, inputs, outputs, nms) for g in groups]
    layers = [layer for group in groups for layer in group.outputs]
    per_channel = any(layer.per_channel for layer in layers)
    kinds = {NMS_KINDS[group.nms.kind][1] for group in groups if group.nms}
    kinds |= {{"argmax": 21, "softmax": 22}[layer.logits] for layer in layers if layer.logits}
    if extensions is None:
        extensions = [0, 3, 26, *[25] * per_channel, *[13] * bool(kinds), *sorted(kinds)]
    header = _field(1, CHIPS.get(chip, chip)) + _field(3, compiler) + _field(4, 5)
    protobuf = _field(1, header)
    for group in groups:
        protobuf += _field(2, _group(group, bool(kinds), chip == "hailo8l", per_channel))
    protobuf += b"".join(_field(5, _field(1, number)) for number in extensions)
    path.write_bytes(wrap(protobuf, header_version, weights))

    runtime = runtime_record(groups, chip, per_channel)
    expected = json.dumps({"file": path.name, "runtime": runtime}, indent=1)
    path.with_suffix(".expected.json").write_text(expected, encoding="utf-8")
    return runtime


def wrap(protobuf, version, weights=b""):
    """A whole file, with a true size and checksum, around any bytes."""
    start = b"\x01HEF" + struct.pack(">II", version, len(protobuf))
    if version == 0:
        return start + bytes(4) + hashlib.md5(protobuf).digest() + protobuf
    body = protobuf + weights
    if version == 1:
        return start + struct.pack(">IQI", zlib.crc32(body), len(weights), 0) + body
    sizes = struct.pack(">QQ", xxhash.xxh3_64_intdigest(body), len(weights))
    return start + sizes + bytes(16 if version == 2 else 28) + body


def _varint(value):
    low, rest = value & 0x7F, value >> 7
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])


def _field(number, value):
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    if isinstance(value, np.float32):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    return _varint(number << 3) + _varint(int(value))


def _message(fields):
    """From field numbers to values. A list is a repeated field, and None an absent one."""
    return b"".join(
        _field(number, item)
        for number, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    )


def _chip_nms(classes, boxes, whole=None):
    return _message({2: classes, 3: boxes, 5: bool(whole), 6: _message({3: whole}), 7: 1})


def _layer(layer, per_channel=False, part=None):
    height, width, channels = layer.grid
    if layer.transposed:
        height, width = width, height
    base = {1: height, 2: height, 3: width, 4: width + -width % 8, 5: channels, 6: channels}
    if layer.order in ("FCR", "F8CR", "NC"):  # these pad the channels instead
        base |= {4: width, 6: channels + -channels % 8}
    base |= {7: FORMATS[layer.order], 12: np.dtype(layer.dtype).itemsize}
    if layer.order == "NMS":
        whole = None if part is None else layer.name
        base[11] = _field(1, _chip_nms(height // layer.parts, channels, whole))
    keys = ("qp_zp", "qp_scale", "limvals_min", "limvals_max")
    numbers = {number: np.float32(layer.quant_info[key]) for number, key in enumerate(keys, 1)}
    if per_channel:
        for number, values in ((5, layer.zero_point), (6, layer.scale)):
            numbers[number] = np.broadcast_to(values, channels).astype("<f8").tobytes()
    name = layer.name if part is None else f"{layer.name}_d{part}"
    return _message({1: name, 2: _message(base), 3: _message(numbers), 6: layer.transposed})


def _input_edge(layer):
    if not layer.planes:
        return _field(3, _layer(layer))
    height, width, channels = layer.shape
    luma = Layer(
        f"{layer.name}_y", (2 * height, width, 1), layer.dtype, layer.scale, layer.zero_point
    )
    kind = ("NV12", "NV21", "I420").index(layer.order)
    planes = {1: layer.name, 2: kind, 3: _field(1, _layer(luma)), 4: height, 5: width, 6: channels}
    return _message({2: 2, 8: _message(planes)})


def _core(group, order, per_channel):
    edges, members, wholes = [], [], []
    for index, layer in enumerate(group.outputs):
        if layer.mux:
            members.append(_field(1, _layer(layer, per_channel)))
        elif layer.parts > 1:
            edges += [_message({1: 1, 3: _layer(layer, part=n)}) for n in range(layer.parts)]
            wholes.append(_message({1: _layer(layer), 3: _chip_nms(*layer.shape[::2])}))
        else:
            edges.append(_message({1: 1, 3: _layer(layer, per_channel), 7: index}))
    if members:
        nested = _field(2, _message({5: members[1:]}))
        edges.append(_message({1: 1, 2: 1, 4: _message({5: [members[0], nested]})}))
    internal = _message({1: 1, 3: _layer(Layer("between", (4, 4, 4))), 5: _field(3, 1)})
    contexts = [[*map(_input_edge, group.inputs), internal], edges]
    core = {1: _field(1, group.name), 3: [_field(3, _message({2: c})) for c in contexts]}
    if wholes:
        core[5] = _message({1: True, 2: order, 3: wholes})
    else:
        core[4] = order
    return _message(core | {6: group.name})


def _group(group, has_ops, is_nested, per_channel):
    order = [stream["name"] for stream, _ in _outputs(group, per_channel)]
    core = _core(group, order, per_channel)
    if is_nested:
        core = _message({7: [_message({1: core, 2: _field(1, layout)}) for layout in (1, 2)]})
    if not has_ops:
        return core

    def pads(indices):
        return [_field(1, 1000 + index) for index in indices]

    ops, linked = [_message({1: "core", 4: core})], group.hidden
    if group.nms:
        output = _message({1: 2000, 2: group.nms.name})
        ops.append(_message({1: "nms", 2: pads(linked), 3: output, 5: _nms(group)}))
    for index, layer in enumerate(group.outputs):
        if layer.logits:
            shown = _logits_stream(layer)
            numbers = {"NHWC": 1, "NHW": 5, "NC": 6, "UINT8": 1, "UINT16": 2, "FLOAT32": 3}
            output = {1: 2001 + index, 2: shown["name"], 3: numbers[shown["format_order"]]}
            if layer.logits == "softmax" and layer.softmax_type != "FLOAT32":
                output[5] = _field(2, np.float32(1 / 255))
            output = _message(output | {8: numbers[shown["format_type"]]})
            kind = _field(1, layer.logits == "softmax")
            ops.append(_message({1: layer.logits, 2: pads([index]), 3: output, 6: kind}))
            linked.append(index)
    links = [_message({1: index, 2: 1000 + index}) for index in linked]
    return _message({4: order, 8: ops, 9: links})


def _nms(group):
    nms, levels = group.nms, []
    for level in group.levels:
        if level.anchors:
            widths, heights = (b"".join(map(_varint, level.anchors[i::2])) for i in (0, 1))
            fields = {2: heights, 3: widths, 4: level.stride, 5: level.boxes}
        else:
            fields = {1: level.stride, 2: level.boxes, 3: level.scores, 4: level.objectness}
        levels.append(_message(fields))
    config = {}
    if nms.kind != "iou":
        config = {1: float(group.image_size[0]), 2: float(group.image_size[1])}
        config[4 if nms.kind in ("yolov5", "yolov8") else 3] = levels
    if nms.kind == "yolov5_seg":
        config |= {4: _field(3, group.outputs[nms.prototypes].name), 5: float(nms.mask_threshold)}
    fields = {1: float(nms.score_threshold), 2: float(nms.iou_threshold), 3: nms.max_per_class}
    fields |= {4: nms.classes, 5: nms.background is not None, 6: nms.background, 13: nms.boxes_only}
    return _message(fields | {NMS_KINDS[nms.kind][0]: _message(config)})


def _quant_info(scale=1.0, zero_point=0.0, low=0.0, high=0.0):
    return {"qp_scale": scale, "qp_zp": zero_point, "limvals_min": low, "limvals_max": high}


def _stream(name, shape, dtype, order, quant_info=None):
    return {
        "name": name,
        "shape": list(shape),
        "format_type": np.dtype(dtype).name.upper(),
        "format_order": order,
        "is_nms": "NMS" in order,
        "quant_infos": [quant_info or _quant_info()],
    }


def _layer_stream(layer, per_channel=False):
    quant_info = _quant_info(0.0) if per_channel else layer.quant_info
    return _stream(layer.name, layer.shape, layer.dtype, layer.order, quant_info)


def _logits_stream(layer):
    name, is_vector = f"{layer.name}_{layer.logits}", layer.order == "NC"
    if layer.logits == "softmax":  # either op reports the quantization of its input
        order = "NC" if is_vector else "NHWC"
        return _stream(name, layer.shape, layer.softmax_type.lower(), order, layer.quant_info)
    shape, order = ((1,), "NC") if is_vector else (layer.shape[:2], "NHW")
    return _stream(name, shape, layer.dtype, order, layer.quant_info)


def _nms_stream(name, classes, boxes, masks=0):
    """The stream, and what only the vstream info has."""
    limits = {
        "number_of_classes": classes,
        "max_bboxes_per_class": boxes,
        "max_accumulated_mask_size": masks,
    }
    if masks:
        size, order = 2 + 38 * classes * boxes + masks, "HAILO_NMS_WITH_BYTE_MASK"
    else:
        size, order = classes * (1 + 5 * boxes), "HAILO_NMS_BY_CLASS"
    extra = {"shape": None if masks else [classes, 5, boxes], "nms_shape": limits}
    return _stream(name, [size], "float32", order), extra


def _outputs(group, per_channel):
    outputs = []
    if (nms := group.nms) and nms.boxes_only:
        is_v5 = nms.kind == "yolov5"
        rows = sum(
            int(np.prod(group.outputs[level.boxes].shape[:2])) * max(len(level.anchors) // 2, 1)
            for level in group.levels
        )
        outputs.append((_stream(nms.name, (1, rows, 4 + is_v5 + nms.classes), "f4", "NHWC"), {}))
    elif nms:
        masks = 2 * int(np.prod(group.image_size)) if nms.kind == "yolov5_seg" else 0
        classes = nms.classes - (nms.background is not None)
        outputs.append(_nms_stream(nms.name, classes, nms.max_per_class, masks))
    for index, layer in enumerate(group.outputs):
        if index in group.hidden:
            continue
        if layer.order == "NMS":
            outputs.append(_nms_stream(layer.name, *layer.shape[::2]))
        else:
            shown = _logits_stream(layer) if layer.logits else _layer_stream(layer, per_channel)
            outputs.append((shown, {}))
    return outputs


def runtime_record(groups, chip, per_channel):
    def info(stream, network, extra):
        shared = {key: stream[key] for key in ("name", "shape", "format_type", "format_order")}
        return shared | {"network_name": network, "quant_info": stream["quant_infos"][0]} | extra

    described, models = [], {}
    for group in groups:
        network = f"{group.name}/{group.name}"
        inputs, outputs = list(map(_layer_stream, group.inputs)), _outputs(group, per_channel)
        models[group.name] = {"inputs": inputs, "outputs": [stream for stream, _ in outputs]}
        described.append(
            {
                "name": group.name,
                "is_multi_context": True,
                "networks": [network],
                "sorted_output_names": [stream["name"] for stream, _ in outputs],
                "inputs": [info(stream, network, {}) for stream in inputs],
                "outputs": [info(stream, network, extra) for stream, extra in outputs],
            }
        )
    runtime = {
        "hailort": "4.23.0" if str(chip).startswith("hailo8") else "5.2.0",
        "network_groups": described,
        "infer_model": models[groups[0].name],
    }
    return runtime | ({"infer_models": models} if len(groups) > 1 else {})
