"""Outputs that hold a class number in each row: the order of their fields, and their labels."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgerun import DecoderError, Model, ModelError
from edgerun.core.labels import COCO
from tests.decode.test_lookalike_heads import BOX, SIDE, assert_boxes, on_cpu, table

WHITE = np.full((SIDE, SIDE, 3), 255, np.uint8)
PLAIN = {"mean": 0, "std": 1, "box_format": "xyxy"}


def write_blind_to_noise(path, outputs):
    """Rows that only a white picture gets, as behind an NMS with a threshold of its own."""
    nodes = [
        helper.make_node("ReduceMin", ["image"], ["darkest"], keepdims=0),
        helper.make_node("Less", ["limits", "darkest"], ["kept"]),
    ]
    constants, ports = {"limits": np.full(len(outputs[0]), 0.9)}, []
    for index, values in enumerate(map(np.array, outputs)):
        constants[f"all{index}"], shape = values, ["rows", *values.shape[1:]]
        nodes.append(helper.make_node("Compress", [f"all{index}", "kept"], [f"o{index}"], axis=0))
        ports.append(helper.make_tensor_value_info(f"o{index}", TensorProto.FLOAT, shape))
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, SIDE, SIDE))
    weights = [numpy_helper.from_array(v.astype(np.float32), k) for k, v in constants.items()]
    graph = helper.make_graph(nodes, "blind", [image], ports, weights)
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


@pytest.mark.parametrize("unit", [1, SIDE], ids=["pixels", "fractions"])
@pytest.mark.parametrize("box", [BOX, [0, 20, 150, SIDE]], ids=["inside", "at the edge"])
@pytest.mark.parametrize(("score", "class_id"), [(0.9, 0), (0.9, 1), (0.9, 7), (1, 0)])
@pytest.mark.parametrize("order", ["bsc", "bcs", "csb", "fbsc", "fbcs", "fcsb", "b s c", "b c s"])
def test_the_stated_order_of_the_fields(tmp_path, order, score, class_id, box, unit):
    fields = {"b": np.divide(box, unit), "s": score, "c": class_id, "f": 0}
    if " " in order:
        outputs = [[fields[name]] for name in order.split()]
    else:
        outputs = [[np.hstack([fields[name] for name in order])]]
    names = [{"b": "box", "s": "score", "c": "class"}[name] for name in order if name in "bsc"]
    config = {**PLAIN, "fields": "_".join(names)}
    with Model(write_blind_to_noise(tmp_path / "m.onnx", outputs), config=config) as model:
        result = model.predict(WHITE)
    assert_boxes(result, [box], [class_id])
    assert result.scores == pytest.approx([score])


def test_an_order_that_nothing_shows_is_asked_for(tmp_path):
    path = write_blind_to_noise(tmp_path / "m.onnx", [[[0, 0, 0.55, 0.2, 0.6, 0.7, 1]]])
    with Model(path, config=PLAIN) as model, pytest.raises(ModelError, match="fields = "):
        model.predict(WHITE)


@pytest.mark.parametrize("unit", [1, SIDE], ids=["pixels", "fractions"])
@pytest.mark.parametrize("fields", ["box_score_class", "box_class_score", "class_score_box"])
def test_a_recording_of_0_2_needs_no_order(tmp_path, monkeypatch, fields, unit):
    values = {"box": np.divide(BOX, unit), "score": 0.9, "class": 1}
    row = np.hstack([0, *(values[name] for name in fields.split("_"))])
    path = write_blind_to_noise(tmp_path / "m.onnx", [[row]])
    monkeypatch.setattr("edgerun.__version__", "0.2.0")
    with Model(path, config={**PLAIN, "fields": fields}, record=tmp_path / "r") as model:
        model.predict(WHITE)
    with Model(path, replay=tmp_path / "r") as model:
        assert_boxes(model.predict(WHITE), [BOX], [1])


def test_an_outputs_name_may_show_the_order(tmp_path):
    path = write_blind_to_noise(tmp_path / "m.onnx", [[[0, 0, 0.55, 0.2, 0.6, 0.7, 1]]])
    network = onnx.load(path)
    network.graph.output[0].name = network.graph.node[-1].output[0] = "batch_class_score_x1y1x2y2"
    onnx.save(network, path)
    with Model(path, config={"preprocess": "unit"}) as model:
        assert_boxes(model.predict(WHITE), [[64, 192, 224, 320]], [0])


def test_rows_in_another_order_fail_their_frame(tmp_path):
    path = write_blind_to_noise(tmp_path / "m.onnx", [[[*BOX, 7, 0.9]]])
    config = {**PLAIN, "fields": "box_score_class"}
    with Model(path, config=config) as model, pytest.raises(DecoderError, match="`fields`"):
        model.predict(WHITE)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("form", ["centres", "corners", "centres, fractions", "corners, fractions"])
def test_the_best_class_of_each_cell_still_needs_nms(tmp_path, form, apart):
    rows = table(form)
    rows = np.column_stack([rows[:, :4], rows[:, 4:].max(1), rows[:, 4:].argmax(1)])[None]
    rows[0, 901] = *rows[0, 900, :4], 0.8, 2
    result, info = on_cpu(
        tmp_path, [rows[..., :4], rows[..., 4], rows[..., 5]] if apart else [rows]
    )
    assert_boxes(result, [BOX], [2])
    assert "box_format" not in info.assumed


def test_a_first_label_that_may_be_no_class_is_warned_of(tmp_path, caplog):
    rows = {"output": [[*BOX, 0.9, 2], [*BOX, 0.1, 1]]}
    on_cpu(tmp_path, rows, config=PLAIN, labels=list("abcd"))
    assert "class 0 is" not in caplog.text
    on_cpu(tmp_path, rows, config=PLAIN, labels=["background", *"abc"])
    assert "class 0 is 'background'" in caplog.text


@pytest.mark.parametrize("name", ["models/yolo26n-w8", "families/models/deimv2_atto"])
def test_the_graphs_class_count_shows_a_label_too_many(data, name):
    with Model(data / f"{name}.onnx", labels=["background", *COCO]) as model:
        assert set(model.predict(data / "photos/coffee.png")[:2].labels) == {"cup", "dining table"}


def test_tensorflows_ninety_slots(data):
    network, names = data / "families/models/ssd_mobilenet_v1.onnx", list(COCO)
    with pytest.raises(ModelError, match="80 labels, but the model has 90"):
        Model(network, labels=names)
    for unused in 12, 26, 29, 30, 45, 66, 68, 69, 71, 83:  # COCO's category ids
        names.insert(unused - 1, "???")
    with Model(network, labels=["???", *names]) as model:
        assert model.predict(data / "photos/coffee.png").labels[:2] == ["cup", "dining table"]
