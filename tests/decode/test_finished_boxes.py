"""Outputs that hold a class number in each row: the order of their fields, and their labels."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgerun import DecoderError, Model, ModelError
from edgerun.core.labels import COCO
from edgerun.decode.families.boxes.head import RecordsHead, rows_of_seven, rows_of_six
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
def test_each_frame_shows_the_order_of_its_fields(tmp_path, order, score, class_id, box, unit):
    fields = {"b": np.divide(box, unit), "s": score, "c": class_id, "f": 0}
    if " " in order:
        outputs = [[fields[name]] for name in order.split()]
    else:
        outputs = [[np.hstack([fields[name] for name in order])]]
    with Model(write_blind_to_noise(tmp_path / "m.onnx", outputs), config=PLAIN) as model:
        result = model.predict(WHITE)
    assert_boxes(result, [box], [class_id])
    assert result.scores == pytest.approx([score])


def test_a_row_that_fits_two_orders_is_caffes_with_a_warning(tmp_path, caplog):
    path = write_blind_to_noise(tmp_path / "m.onnx", [[[0, 0, 0.55, 0.2, 0.6, 0.7, 1]]])
    with Model(path, config=PLAIN) as model:
        assert_boxes(model.predict(WHITE), [[64, 192, 224, 320]], [0])
    assert "more than one order" in caplog.text


@pytest.mark.parametrize("order", ["bsc", "bcs", "csb", "fbsc", "fbcs", "fcsb"])
def test_boxes_at_the_edges_are_read_as_an_earlier_frame_was(order, caplog):
    read = rows_of_seven if "f" in order else rows_of_six
    head, chance = RecordsHead(read, "boxes", 3, "xyxy", (SIDE, SIDE)), np.random.default_rng(0)
    starts, ends = chance.uniform(-0.3, 0.45, (300, 2)), chance.uniform(0.55, 1.3, (300, 2))
    for box in [np.divide(BOX, SIDE), *np.hstack([starts, ends]).clip(0, 1)]:
        fields = {"b": box, "s": chance.uniform(0.3, 0.99), "c": chance.integers(3), "f": 0}
        chosen = head._choose(read([np.hstack([fields[name] for name in order])]))
        assert np.hstack([field[0] for field in chosen]).tolist() == [
            *box,
            fields["s"],
            fields["c"],
        ]
    assert not caplog.text


def test_class_2_is_no_corner_of_a_box_in_fractions(tmp_path):
    path = write_blind_to_noise(tmp_path / "m.onnx", [[[0, 0, 0.3, 0.5, 0.8, 0.9, 2]]])
    with Model(path, config=PLAIN) as model:
        assert_boxes(model.predict(WHITE), [[0, 96, 160, 256]], [2])


def test_rows_in_no_known_order_fail_their_frame(tmp_path):
    path = write_blind_to_noise(tmp_path / "m.onnx", [[[90.5, 2.5, 10.5, 20.5, 30.5, 40.5]]])
    with Model(path, config=PLAIN) as model, pytest.raises(DecoderError, match="decoder="):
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
    on_cpu(tmp_path, rows, labels=list("abcd"))
    assert "class 0 is" not in caplog.text
    on_cpu(tmp_path, rows, labels=["background", *"abc"])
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
