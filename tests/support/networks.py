"""Small ONNX networks with the structure of real heads and seeded random weights.

Each builder returns a ModelProto; `save(model, path)` writes one and returns the path.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.fixed_outputs import state

ANCHORS = ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326))
STRIDES = (8, 16, 32)
WIDTH = 8  # channels of the backbone


def save(model, path):
    onnx.save(model, path)
    return path


class Builder:
    """Tensors get meaningless names, so that nothing can go by them."""

    def __init__(self, shape, seed=0):
        self.nodes, self.weights = [], []
        self.shape = shape
        self.random = np.random.default_rng(seed)

    def constant(self, values, dtype=np.float32):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def reshape(self, x, *shape):
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def split(self, x, sizes, axis):
        return self.op("Split", x, self.constant(sizes, np.int64), outputs=len(sizes), axis=axis)

    def conv(self, x, inputs, outputs, kernel=1, stride=1, pad=0, bias=0.0):
        spread = 2 / (kernel * inputs**0.5)
        weights = self.random.normal(0, spread, (outputs, inputs, kernel, kernel))
        biases = self.random.normal(bias, 0.1, outputs)
        sizes = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        return self.op("Conv", x, weights, biases, **sizes)

    def silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def focus(self, x):
        ends, axes, steps = (self.constant(v, np.int64) for v in ([1 << 30] * 2, [2, 3], [2, 2]))
        corners = [self.constant(c, np.int64) for c in ((0, 0), (1, 0), (0, 1), (1, 1))]
        blocks = [self.op("Slice", x, corner, ends, axes, steps) for corner in corners]
        return self.op("Concat", *blocks, axis=1)

    def backbone(self, strides=STRIDES, *, kernel=6, focus=False, x="images"):
        """A feature map for each stride."""
        if focus:
            x = self.conv(self.focus(x), 12, WIDTH, 3, 1, 1)
        else:
            x = self.conv(x, 3, WIDTH, kernel, 2, (kernel - 1) // 2)
        maps = {2: self.silu(x)}
        while (stride := max(maps)) < max(strides):
            maps[2 * stride] = self.silu(self.conv(maps[stride], WIDTH, WIDTH, 3, 2, 1))
        return [maps[stride] for stride in strides]

    def model(self, *outputs):
        """`outputs` are pairs of a tensor and its shape."""
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in side]
            for side in ([("images", self.shape)], outputs)
        )
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _cells(height, width):
    """(height, width, 2) of x and y."""
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)


def yolov5(classes=3, size=(64, 64), anchors=ANCHORS, strides=STRIDES, *, focus=False, seed=0):
    """Gives (1, rows, 5 + classes)."""
    net = Builder((1, 3, *size), seed)
    fields, levels, rows = 5 + classes, [], 0
    for x, stride, sizes in zip(net.backbone(strides, focus=focus), strides, anchors, strict=True):
        count, height, width = len(sizes) // 2, size[0] // stride, size[1] // stride
        x = net.reshape(net.conv(x, WIDTH, count * fields), 1, count, fields, height, width)
        x = net.op("Sigmoid", net.op("Transpose", x, perm=(0, 1, 3, 4, 2)))
        xy, wh, scores = net.split(x, (2, 2, fields - 4), 4)
        xy = net.op("Mul", net.op("Add", net.op("Mul", xy, 2), _cells(height, width) - 0.5), stride)
        wh = net.op("Pow", net.op("Mul", wh, 2), 2)
        wh = net.op("Mul", wh, np.reshape(sizes, (1, count, 1, 1, 2)))
        levels.append(net.reshape(net.op("Concat", xy, wh, scores, axis=4), 1, -1, fields))
        rows += count * height * width
    return net.model((net.op("Concat", *levels, axis=1), (1, rows, fields)))


def yolov8(classes=3, size=(64, 64), *, masks=0, seed=0):
    """Gives (1, 4 + classes + masks, cells), and with `masks` the prototypes."""
    net = Builder((1, 3, *size), seed)
    fine, *maps = net.backbone((4, *STRIDES), kernel=3)
    levels = []
    for x in maps:
        both = net.conv(x, WIDTH, 64), net.conv(x, WIDTH, classes, bias=-2)
        levels.append(net.reshape(net.op("Concat", *both, axis=1), 1, 64 + classes, -1))
    bins, logits = net.split(net.op("Concat", *levels, axis=2), (64, classes), 1)
    bins = net.op("Transpose", net.reshape(bins, 1, 4, 16, -1), perm=(0, 2, 1, 3))
    steps = np.arange(16).reshape(1, 16, 1, 1)
    sides = net.op("Conv", net.op("Softmax", bins, axis=1), steps, kernel_shape=[1, 1])
    near, far = net.split(net.reshape(sides, 1, 4, -1), (2, 2), 1)
    grids = [_cells(size[0] // s, size[1] // s).reshape(-1, 2) + 0.5 for s in STRIDES]
    strides = np.repeat(STRIDES, [len(grid) for grid in grids])
    xy = net.op("Add", net.op("Div", net.op("Sub", far, near), 2), np.concatenate(grids).T)
    boxes = net.op("Mul", net.op("Concat", xy, net.op("Add", near, far), axis=1), strides)
    parts, extra = [boxes, net.op("Sigmoid", logits)], []
    if masks:
        levels = [net.reshape(net.conv(x, WIDTH, masks), 1, masks, -1) for x in maps]
        parts.append(net.op("Concat", *levels, axis=2))
        extra = [(net.silu(net.conv(fine, WIDTH, masks)), (1, masks, size[0] // 4, size[1] // 4))]
    shape = (1, 4 + classes + masks, len(strides))
    return net.model((net.op("Concat", *parts, axis=1), shape), *extra)


def classifier(classes=10, size=(32, 32), *, softmax=False, channels_last=False, seed=0):
    """Gives (1, classes). Sides that are strings in `size` stay open."""
    net = Builder((1, *size, 3) if channels_last else (1, 3, *size), seed)
    x = net.op("Transpose", "images", perm=(0, 3, 1, 2)) if channels_last else "images"
    x = net.op("Flatten", net.op("GlobalAveragePool", *net.backbone((4,), kernel=3, x=x)))
    x = net.op("Gemm", x, net.random.normal(0, 2, (WIDTH, classes)), np.zeros(classes))
    return net.model((net.op("Softmax", x, axis=1) if softmax else x, (1, classes)))


def dynamo_classifier(size=(64, 64)):
    """A ResNet as PyTorch's dynamo exporter writes it: opset 20, ReduceMean, no kernel_shape."""
    net = Builder((1, 3, *size))
    x = net.op("Relu", net.conv("images", 3, WIDTH, 3, 2, 1))
    x = net.op("Relu", net.op("Add", net.conv(x, WIDTH, WIDTH, 3, 1, 1), x))
    x = net.reshape(net.op("ReduceMean", x, net.constant([-1, -2], np.int64)), 1, WIDTH)
    model = net.model((net.op("Gemm", x, net.random.normal(0, 1, (WIDTH, 10))), (1, 10)))
    for node in model.graph.node:
        if node.op_type == "Conv":
            node.attribute.remove(next(a for a in node.attribute if a.name == "kernel_shape"))
    model.opset_import[0].version, model.ir_version = 20, 9
    return model


def windowed_classifier():
    """Swin's outline: layers that a Metis lacks throughout, on windows that fill the batch."""
    net = Builder((1, 3, 16, 16))
    x = net.reshape(net.op("Transpose", net.conv("images", 3, 8), perm=(0, 2, 3, 1)), 16, 16, 8)
    for _ in range(24):
        x = net.op("MatMul", x, net.random.normal(0, 1, (8, 8)))
        x = net.op("Erf", net.op("LayerNormalization", x, np.ones(8)))
    x = net.op("ReduceMean", net.reshape(x, 1, 256, 8), axes=[1], keepdims=0)
    return net.model((net.op("Gemm", x, net.random.normal(0, 1, (8, 10))), (1, 10)))


def save_classifier(path, network=None):
    """With the settings that a bare classifier needs."""
    return state(save(network or classifier(), path), task="classify", preprocess="imagenet")


def focus_graph(size=(64, 64)):
    """The preprocess graph of `yolov5(focus=True)`."""
    net = Builder((1, 3, *size))
    return net.model((net.focus("images"), (1, 12, size[0] // 2, size[1] // 2)))
