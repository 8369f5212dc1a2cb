"""Seeded models whose outputs have random shapes and types, many of them close to a real head's."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.builds import write_build
from tests.support.hefs import Layer, write_hef

_WIDTHS = (1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 10, 12, 16, 17, 18, 20, 32, 48, 51, 63, 64, 68, 80, 81)
_WIDTHS += (84, 85, 92, 112, 144, 255)
# The channels of each level's outputs in real heads.
_HEADS = ((255,), (18,), (48,), (144,), (64, 80), (4, 80), (32, 80), (68, 81), (64, 1, 51))
_HEADS += ((64, 80, 1), (4, 1, 80), (8, 2, 20), (8, 4, 20), (1, 1, 4, 10), (6, 6, 3, 240))
_HEADS += ((2, 2, 80), (92, 4), (4, 2, 10), (4, 1, 1), (18, 1), (85,), (84,), (6,), (1,), (17,))
_RANGES = ((0, 1), (0, 1), (-8, 8), (0, 16), (-14, 6), (0, 255), (-50, 700))
_DTYPES = (*["float32"] * 30, "float16", "float64", "int64", "int32", "uint8", "int8", "bool")


def pick(random, choices):
    return choices[random.integers(len(choices))]


def shapes(random, size):
    """Channels last, with the batch axis."""
    strides = pick(random, (*[(8, 16, 32)] * 4, (16, 32), (8, 16, 32, 64), (4,), (1,)))
    grids = [(-(-size[0] // stride), -(-size[1] // stride)) for stride in strides]
    widths = [pick(random, _WIDTHS) for _ in range(random.integers(1, 5))]
    if random.random() < 0.7:
        widths = pick(random, _HEADS)
    cells = [rows * columns * pick(random, (1, 1, 2, 3)) for rows, columns in grids]
    rows = pick(random, (sum(cells), sum(cells), 10, 100, 300, 1, 0))
    kinds = (
        [(1, *grid, width) for grid in grids for width in widths],
        [(1, *grid, width) for grid in grids for width in widths],
        [(1, count, width) for count in cells for width in widths],
        [(1, rows, width)[: 3 - (width == 1)] for width in widths],
        [(1, widths[0], rows)],
        [(rows, widths[0])],
        [(1, width) for width in widths],
        [tuple(random.integers(0, 7, random.integers(0, 7)).tolist()) for _ in widths],
    )
    chosen = pick(random, kinds)
    if random.random() < 0.1:
        chosen.append(pick(random, pick(random, kinds)))
    return chosen


def write_onnx(folder, random, size, layout, dtypes=_DTYPES):
    nodes = [
        helper.make_node("ReduceMax", ["image"], ["top"], keepdims=0),
        helper.make_node("Mul", ["top", "zero"], ["nothing"]),
    ]
    constants, outputs = [numpy_helper.from_array(np.float32(0), "zero")], []
    is_first = random.random() < 0.7
    for index, shape in enumerate(layout):
        if len(shape) == 4 and is_first:
            shape = (shape[0], shape[3], *shape[1:3])
        values = np.asarray(random.uniform(*pick(random, _RANGES), shape), np.float32)
        if values.size and random.random() < 0.04:
            values.flat[:: pick(random, (1, 7))] = pick(random, (np.nan, np.inf, -np.inf, 1e30))
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(pick(random, dtypes)))
        constants.append(numpy_helper.from_array(values, f"values{index}"))
        nodes.append(helper.make_node("Add", [f"values{index}", "nothing"], [f"sum{index}"]))
        nodes.append(helper.make_node("Cast", [f"sum{index}"], [f"out{index}"], to=kind))
        declared = [f"open{index}" if side == 0 else side for side in shape]
        outputs.append(helper.make_tensor_value_info(f"out{index}", kind, declared))
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, *size))
    graph = helper.make_graph(nodes, "random", [image], outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


def write_hailo(folder, random, size, layout):
    ranges = pick(random, _RANGES), pick(random, _RANGES), (0, 1)
    dtype, layers = pick(random, ("uint8", "uint8", "uint16")), []
    for index, shape in enumerate(layout):
        low, high = ranges[shape[-1] % 3 if shape else 0]  # alike at every level
        scale = (high - low) / np.iinfo(dtype).max
        shape = (shape if len(shape) == 3 else shape[1:][-3:]) or (1,)
        layers.append(Layer(f"net/out{index}", shape, dtype, scale, round(-low / scale)))
    write_hef(folder / "net.hef", [Layer("net/in", (*size, 3))], layers)
    return folder / "net.hef"


def write_axelera(folder, random, size, layout):
    ranges = pick(random, _RANGES), pick(random, _RANGES), (0, 1)
    ranges = [ranges[shape[-1] % 3 if shape else 0] for shape in layout]
    params = [[(high - low) / 255, round(-low * 255 / (high - low)) - 128] for low, high in ranges]
    padded = [(1, 1, 1, *shape[1:])[-3:] for shape in layout]
    outputs = [(1, channels, rows, columns) for rows, columns, channels in padded]
    write_build(folder / "build", size, outputs, None, dequantize_params=params)
    return folder / "build"


WRITERS = {"onnx": write_onnx, "hef": write_hailo, "axelera": write_axelera}


def write_random(folder, kind, seed):
    """The model's path, and the generator for whatever else is to be random."""
    random = np.random.default_rng([seed, len(kind)])
    size = pick(random, ((64, 64), (64, 64), (96, 128), (192, 192)))
    return WRITERS[kind](folder, random, size, shapes(random, size)), random
