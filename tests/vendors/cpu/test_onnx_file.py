import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgerun.core.labels import COCO
from edgerun.errors import ModelError
from edgerun.loading.files import read_spec


def network(folder, shape, kind=TensorProto.FLOAT, op="Identity", **metadata):
    image = helper.make_tensor_value_info("x", kind, shape)
    output = helper.make_tensor_value_info(
        "y", TensorProto.INT64 if op == "NonZero" else kind, None
    )
    graph = helper.make_graph([helper.make_node(op, ["x"], ["y"])], "g", [image], [output])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, metadata)
    onnx.save_model(model, folder / "réseau.ONNX", format="protobuf")
    return folder / "réseau.ONNX"


@pytest.mark.parametrize(
    ("declared", "size", "metadata", "shape", "channels_last", "assumed"),
    [
        (["n", 3, 8, 16], (32, 32), {}, (1, 3, 8, 16), False, False),
        (["n", 3, "h", "w"], None, {}, (1, 3, 640, 640), False, True),
        (["n", 1, "h", "w"], None, {"imgsz": "[32, 64]"}, (1, 1, 32, 64), False, False),
        (["n", "c", "h", "w"], (8, 16), {"imgsz": "32"}, (1, 3, 8, 16), False, False),
        (["n", "h", "w", 3], (8, 16), {}, (1, 8, 16, 3), True, False),
        ([1, 4, 255, 1], None, {}, (1, 4, 255, 1), False, False),
        (["n", "t", 7], None, {}, (1, 1, 7), False, False),
    ],
)
def test_shapes(tmp_path, declared, size, metadata, shape, channels_last, assumed):
    spec = read_spec(network(tmp_path, declared, **metadata), size=size)
    [image], [output] = spec.inputs, spec.outputs
    assert image.shape == image.source_shape == output.shape == shape
    assert (image.channels_last, output.channels_last) == (channels_last, False)
    assert ("size" in spec.assumed) == assumed


@pytest.mark.parametrize(
    ("kind", "fed", "returned"),
    [(TensorProto.FLOAT16, np.float16, np.float32), (TensorProto.UINT8, np.uint8, np.uint8)],
)
def test_dtypes(tmp_path, kind, fed, returned):
    spec = read_spec(network(tmp_path, [1, 3, 8, 8], kind))
    assert (spec.inputs[0].dtype, spec.outputs[0].dtype) == (fed, returned)


def test_data_dependent_axis(tmp_path):
    assert read_spec(network(tmp_path, [1, 5], op="NonZero")).outputs[0].shape == (2, 1)


@pytest.mark.parametrize(
    ("names", "labels"),
    [("{0: 'no', 1: \"it's\"}", ("no", "it's")), ("['a']", ("a",)), ("len('a')", None)],
)
def test_names(tmp_path, names, labels):
    found = read_spec(network(tmp_path, [1, 5], names=names, task="detect")).metadata
    assert (found.labels, found.task) == (labels, "detect")


def test_size_past_the_limit(tmp_path):
    with pytest.raises(ModelError, match="past the limit"):
        read_spec(network(tmp_path, [1, 3, "h", "w"]), size=(16384, 16384))


def test_official_float16_file(data):
    spec = read_spec(data / "models/yolov5n-v7.0-fp16.onnx")
    assert (spec.inputs[0].dtype, spec.outputs[0].shape) == (np.float16, (1, 25200, 85))
    assert spec.metadata.labels == COCO
