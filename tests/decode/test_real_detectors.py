"""Real YOLO variants, DETRs and exports with NMS, against upstream's answers."""

import logging

import numpy as np
import onnx
import pytest

from edgerun import Model
from edgerun.core.geometry import box_iou
from tests.support import families

HEADS = {
    "yolov5n05_face": ("yolov5_face", "face"),
    "yolov8_lite_t_face": ("yolov8_face", "face"),
    "yolov6lite_s": ("yolov6", "person"),
    "deimv2_atto": ("detr", "person"),
    "ssd_mobilenet_v1": ("boxes", "person"),
}
PEOPLE_AT_THE_BUS = np.float32([[50, 398, 245, 903], [222, 406, 345, 858], [670, 380, 810, 878]])


def thresholds(answers):
    return {name: value for name, value in answers.options.items() if value is not None}


@pytest.mark.parametrize("name", HEADS)
def test_upstreams_answers_need_no_settings(data, name):
    answers = families.load_answers(data, name)
    with Model(answers.network, **thresholds(answers)) as model:
        assert (model.info.task, model.info.head, model.info.labels[0]) == ("detect", *HEADS[name])
        families.assert_upstreams_detections(model, answers)
        result = model.predict(data / "photos/zidane.jpg")
    assert len(result.to_supervision()) == len(result) > 0
    assert ("keypoints" in result[0].to_dict()) == ("face" in name)


# Metis refuses the channel shuffles of these three YOLOs, so `split` cannot cut them for it.
@pytest.mark.parametrize(
    ("name", "target"),
    [(name, "hailo8") for name in HEADS if "yolo" in name]
    + [("ssd_mobilenet_v1", target) for target in families.TARGETS],
)
def test_int8_keeps_the_clear_answers(data, tmp_path, name, target):
    answers = families.load_answers(data, name).some("bus.jpg", "zidane.jpg", "5001.jpg")
    network, options = answers.network, thresholds(answers)
    with families.open_int8(network, target, answers.images, tmp_path, **options) as model:
        assert (model.info.task, model.info.head, model.info.labels[0]) == ("detect", *HEADS[name])
        assert model.info.tail == "kernel" or "yolo" not in name
        assert families.share_kept(model, answers) >= 0.9


def test_a_detr_cut_to_its_logits_and_boxes(data, tmp_path):
    answers = families.load_answers(data, "deimv2_atto").some("bus.jpg", "zidane.jpg", "5001.jpg")
    names = [f"/model/decoder/Gather_{n}_output_0" for n in (7, 8)]
    network, options = tmp_path / "m.onnx", {"conf": 0.4, "multi_label": True}
    onnx.utils.extract_model(str(answers.network), str(network), ["images"], names)
    with Model(network, **options) as model:
        families.assert_upstreams_detections(model, answers)
    with families.open_int8(network, "metis", answers.images, tmp_path, **options) as model:
        assert families.share_kept(model, answers) >= 0.9


def test_a_users_decoder_gets_a_detrs_boxes_in_input_pixels(data):
    def first_box(outputs):
        labels, boxes, scores = (output[0, :1] for output in outputs)
        return {"class_ids": labels, "boxes": boxes, "scores": scores}

    answers = families.load_answers(data, "deimv2_atto").some("bus.jpg")
    ((picture, entry),) = answers.images.items()
    with Model(answers.network, decoder=first_box, config={"preprocess": "unit"}) as model:
        box = model.predict(picture).boxes[0]
    np.testing.assert_allclose(box, np.clip(entry["detections"][0]["box"], 0, 1080), atol=2)


@pytest.mark.parametrize(
    "name", ["st_yolov8n_256_qdq_w4", "v5lite_e_320", "yolov9n_wholebody25_post_256x320"]
)
def test_other_peoples_exports_find_the_people_at_the_bus(data, name):
    with Model(data / f"exports/{name}.onnx") as model:
        result = model.predict(data / "photos/bus.jpg")
        assert len(model.predict(np.zeros((64, 64, 3), np.uint8), conf=0.6)) == 0
    assert (box_iou(PEOPLE_AT_THE_BUS, result.boxes[result.class_ids == 0]).max(1) > 0.6).all()


def test_scores_that_quantization_has_erased_are_warned_of(data, caplog):
    with caplog.at_level(logging.WARNING), Model(data / "exports/sampers_yolo11n_static.onnx"):
        assert "steps of 2.59, too coarse" in caplog.text
    with Model(data / "exports/st_yolov8n_256_qdq_w4.onnx") as model:
        assert "scores" not in model.info.assumed


def test_fastestdet_gives_its_tensor(data):
    with Model(data / "exports/fastestdet.onnx", config={"preprocess": "unit"}) as model:
        result = model.predict(data / "photos/bus.jpg")
    assert (result.task, result.raw.shape) == ("tensors", (1, 85, 22, 22))
