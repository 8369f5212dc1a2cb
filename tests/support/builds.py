"""Axelera builds for tests, written without edgerun's own `pack`."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime

from edgerun.loading.names import SHAPES
from tests.support import networks, plain
from tests.support.standins.axelera import write_model_json

UNIT = [1 / 255, -128]
LOGITS = [0.06, 9]
FORUM_L2_BYTES = 23_074_304  # by its compiler's log


def session(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(source, options)


def run(graph, tensors):
    feeds = {port.name: t for port, t in zip(graph.get_inputs(), tensors, strict=True)}
    pairs = zip(graph.get_outputs(), graph.run(None, feeds), strict=True)
    return [feeds.get(port.name, output) for port, output in pairs]  # see edgerun/graphs.py


def yolov5_tail(classes, size, anchors, strides, order, *, sigmoid, tweak=None):
    """A postprocess graph whose inputs are the levels in `order`. `tweak(net, x)` ends it."""
    net, fields, levels, inputs, rows = networks.Builder(None), 5 + classes, [], [], 0
    for stride, sizes in zip(strides, anchors, strict=True):
        count, height, width = len(sizes) // 2, size[0] // stride, size[1] // stride
        shape = (1, count * fields, height, width)
        inputs.append(onnx.helper.make_tensor_value_info(f"in{stride}", 1, shape))
        x = net.reshape(f"in{stride}", 1, count, fields, height, width)
        x = net.op("Transpose", x, perm=(0, 1, 3, 4, 2))
        xy, wh, scores = net.split(net.op("Sigmoid", x) if sigmoid else x, (2, 2, fields - 4), 4)
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
        xy = net.op("Mul", net.op("Add", net.op("Mul", xy, 2), cells - 0.5), stride)
        wh = net.op("Mul", net.op("Pow", net.op("Mul", wh, 2), 2), np.reshape(sizes, (-1, 1, 1, 2)))
        levels.append(net.reshape(net.op("Concat", xy, wh, scores, axis=4), 1, -1, fields))
        rows += count * height * width
    x = net.op("Concat", *levels, axis=1)
    net.shape = (1,)
    model = net.model((tweak(net, x) if tweak else x, (1, rows, fields)))
    del model.graph.input[:]
    model.graph.input.extend(inputs[level] for level in order)
    return model


def write_build(
    folder, size, outputs, params, *, graph=None, output_padding=None, batch=1, channels=3,
    input_params=UNIT, input_padding=(0, 0, 2, 2, 2, 14, 0, 1), **extra,
):  # fmt: skip
    """`outputs` are NCHW shapes at the cut. Returns the manifest."""

    def padded(nchw, padding):
        nhwc = np.array([batch, *nchw[2:], nchw[1]])
        return (nhwc + np.reshape(padding, (4, 2)).sum(1)).tolist()

    paddings = [list(output_padding or [0] * 7 + [-shape[1] % 64]) for shape in outputs]
    manifest = {
        "manifest_version": "1.1",
        "input_shapes": [padded((1, channels, *size), input_padding)],
        "input_dtypes": ["int8"],
        "input_shapes_original": [[1, channels, *size]],
        "output_shapes": [padded(*pair) for pair in zip(outputs, paddings, strict=True)],
        "output_dtypes": ["int8"] * len(outputs),
        "output_shapes_original": [list(shape) for shape in outputs],
        "quantize_params": [input_params],
        "dequantize_params": [params] * len(outputs),
        "n_padded_ch_inputs": [list(input_padding)],
        "n_padded_ch_outputs": paddings,
        "input_tensor_layout": "NHWC",
        "model_lib_file": "model.json",
        "postprocess_graph": graph and "postprocess_graph.onnx",
        **extra,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    write_model_json(folder, manifest)
    if graph:
        onnx.save(graph, folder / "postprocess_graph.onnx")
    return manifest


def forum_build(data, folder):
    """The forum thread's manifest, completed with the SDK's YOLOv5 graph. Returns the manifest."""
    (folder / "compiled_model").mkdir(parents=True)
    name = "compiled_model_manifest.json"
    shutil.copyfile(data / "axelera/forum-yolov5s" / name, folder / name)
    shutil.copyfile(
        data / "axelera/sdk-yolov5n-graph/yolov5n_postamble.onnx",
        folder / "compiled_model/postprocess_graph.onnx",
    )
    manifest = json.loads((folder / name).read_text())
    write_model_json(folder / "compiled_model", manifest, FORUM_L2_BYTES)
    return manifest


def yolov5n_heads(data):
    """A function from the input tensor to real heads of logits, finest first."""
    model = onnx.load(data / "models/yolov5n.onnx")
    del model.graph.output[:]
    for level in range(3):
        model.graph.output.add().name = f"/model.24/m.{level}/Conv_output_0"
    graph = session(model)
    return lambda tensor: run(graph, [np.ascontiguousarray(tensor)])


def forum_chip(data, manifest):
    """What the forum's build would compute with yolov5n's weights: device bytes to device bytes."""
    heads = yolov5n_heads(data)

    def compute(inputs):
        fine, middle, coarse = heads(read_input(manifest, inputs))
        return write_outputs(manifest, map(plain.sigmoid, (middle, coarse, fine)))

    return compute


def read_input(manifest, inputs):
    return plain.dequantize(
        inputs[0], *manifest["quantize_params"][0], manifest["n_padded_ch_inputs"][0]
    )


def write_outputs(manifest, tensors):
    described = zip(
        tensors, manifest["dequantize_params"], manifest["n_padded_ch_outputs"], strict=True
    )
    return [plain.quantize(tensor, *params, padding) for tensor, params, padding in described]


def read_outputs(manifest, buffers):
    described = zip(
        buffers, manifest["dequantize_params"], manifest["n_padded_ch_outputs"], strict=True
    )
    return [plain.dequantize(buffer, *params, padding) for buffer, params, padding in described]


def shapes_network(path):
    """The built-in model, joined into one float ONNX file again."""
    device, tail = (onnx.load(SHAPES / f"{part}_graph.onnx") for part in ("device", "postprocess"))
    tail = onnx.compose.add_prefix(tail, "tail/")
    links = [(a.name, b.name) for a, b in zip(device.graph.output, tail.graph.input, strict=True)]
    return networks.save(onnx.compose.merge_models(device, tail, links), path)
