"""`decoder=`. The network is 64 x 64 and the image 128 high and 256 wide, so x grows 4 times."""

import json
import pickle
import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun import DecoderError, EdgerunError, InputError, Model, ModelError
from edgerun.cli import main
from tests.support.fixed_outputs import write_fixed

IMAGE = np.zeros((128, 256, 3), np.uint8)
# x1 y1 x2 y2, score, class, depth. The first two overlap by 0.82, and the third is their twin.
ROWS = [
    [11, 10, 21, 20, 0.6, 0, 1.5],
    [10, 10, 20, 20, 0.9, 0, 2.5],
    [10, 10, 20, 20, 0.7, 1, 3.5],
    [40, 40, 70, 50, 0.3, 2, 4.5],
    [0, 0, 5, 5, 0.1, 0, 5.5],
]
LABELS = ["cat", "dog", "hen"]


def decode(outputs):
    table = outputs["table"]
    assert table is outputs[1]
    return {
        "boxes": table[:, :4],
        "scores": table[:, 4],
        "class_ids": table[:, 5],
        "depth": table[:, 6],
    }


def classify(outputs):
    return {"scores": outputs["table"][1:4, 4], "class_ids": range(3)}


def changed(**columns):
    return lambda outputs: {k: v for k, v in (decode(outputs) | columns).items() if v is not None}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return write_fixed(tmp_path_factory.mktemp("own") / "m.onnx", {"other": [1.0], "table": ROWS})


def predict(network, decoder=decode, config=None, **options):
    with Model(network, decoder=decoder, config=config, labels=LABELS) as model:
        return model.predict(IMAGE, **options)


def test_rows_are_thresholded_suppressed_and_mapped(network):
    result = predict(network)
    assert (result.task, result.labels) == ("detect", ["cat", "dog", "hen"])
    assert result.boxes.tolist() == [[40, 20, 80, 40], [40, 20, 80, 40], [160, 80, 256, 100]]
    assert result.data["depth"].tolist() == [2.5, 3.5, 4.5]
    assert result[1:].data["depth"].tolist() == [3.5, 4.5]
    assert result.to_dict()["detections"][0]["data"] == {"depth": 2.5}
    assert result.to_supervision().data["depth"].tolist() == [2.5, 3.5, 4.5]
    assert result.outputs[1].shape == (5, 7)
    assert result.draw(IMAGE)[20, 60].any()


@pytest.mark.parametrize(
    ("config", "options", "depths"),
    [
        ({}, {"conf": 0.05}, [2.5, 3.5, 4.5, 5.5]),
        ({}, {"iou": 0.9}, [2.5, 3.5, 1.5, 4.5]),
        ({}, {"agnostic": True}, [2.5, 4.5]),
        ({}, {"classes": ["dog", 2]}, [3.5, 4.5]),
        ({}, {"max_det": 1}, [2.5]),
        ({"nms": False}, {}, [2.5, 3.5, 1.5, 4.5]),
    ],
)
def test_options_and_settings_apply(network, config, options, depths):
    assert predict(network, config=config, **options).data["depth"].tolist() == depths


def test_weighted_nms_averages_boxes_and_keypoints(network):
    decoder = changed(keypoints=np.float32(ROWS)[:, None, :2])
    best = predict(network, decoder, {"nms": "weighted"})[0]
    left = 4 * (0.6 * 11 + 0.9 * 10) / 1.5
    assert (best.score, *best.box) == pytest.approx((0.9, left, 20, left + 40, 40))
    np.testing.assert_allclose(best.keypoints, [[left, 20, 1]], atol=1e-4)


@pytest.mark.parametrize(
    ("box_format", "box"), [("xywh", [15, 14, 10, 8]), ("yxyx", [10, 10, 18, 20])]
)
def test_box_formats(network, box_format, box):
    result = predict(network, changed(boxes=[box] * 5), {"box_format": box_format})
    assert result.boxes[0].tolist() == [40, 20, 80, 36]


def test_without_boxes_it_is_a_ranking(network):
    result = predict(network, changed(boxes=None), {"task": "classify"}, top_k=2)
    assert (result.task, result.labels, result.data["depth"].tolist()) == (
        "classify",
        ["cat", "dog"],
        [2.5, 3.5],
    )
    with pytest.raises(InputError, match="iou does not apply"):
        predict(network, classify, iou=0.1)
    assert predict(network, classify).task == "classify"


def test_without_labels_any_class_goes_by_its_number(network):
    with Model(network, decoder=changed(class_ids=[0, 20_000, 7, 7, 7])) as model:
        assert model.predict(IMAGE).labels[0] == "20000"
        assert len(model.predict(IMAGE, classes=[7])) == len(model.predict(IMAGE).only("7")) == 2


def test_no_rows_at_all(network):
    result = predict(
        network, lambda _: {"scores": [], "class_ids": [], "boxes": [], "keypoints": []}
    )
    assert (len(result), result.boxes.shape, result.to_dict()["detections"]) == (0, (0, 4), [])


def test_regions_tiles_streams_and_pickling(network):
    with Model(network, decoder=decode) as model:
        (inside,) = model.predict_regions(IMAGE, [(100, 50, 164, 114)])
        tiled = model.predict_tiles(IMAGE, tile=128, overlap=0)
        streamed = [result.data["depth"].tolist() for result in model.stream([IMAGE] * 3)]
        with pickle.loads(pickle.dumps(model)) as twin:
            assert len(twin.predict(IMAGE)) == 3
    assert inside.boxes[0].tolist() == [110, 60, 120, 70]
    assert [148, 20, 168, 40] in tiled.boxes.tolist()
    assert tiled.data["depth"].tolist() == [
        {9: 2.5, 7: 3.5, 3: 4.5}[round(10 * s)] for s in tiled.scores.tolist()
    ]
    assert streamed == [[2.5, 3.5, 4.5]] * 3


@pytest.mark.parametrize(
    ("decoder", "cause"),
    [
        (lambda outputs: 1 / 0, "raised ZeroDivisionError"),
        (lambda outputs: outputs["tabel"], "no output is named 'tabel'.*other, table"),
        (lambda outputs: None, "gave NoneType; expected a dict"),
        (changed(class_ids=None), "no class_ids"),
        (changed(boxes=np.zeros((1, 5, 4))), r"boxes of shape \(1, 5, 4\); expected \(N, 4\)"),
        (changed(boxes=np.zeros((4, 4))), r"boxes of shape \(4, 4\) for 5 scores"),
        (changed(depth=3.0), r"depth of shape \(\) for 5 scores"),
        (changed(keypoints=np.zeros((5, 10))), "keypoints of shape"),
        (changed(scores=["a"] * 5), "scores that make no array"),
        (changed(scores=[7.0] * 5), "score of 7; expected 0 to 1"),
        (changed(class_ids=[0, 1, 3, 0, 0]), "class id 3.*3 labels"),
        (changed(class_ids=[0, -1, 0, 0, 0]), "class id -1; expected a whole number from 0 to 2"),
        (changed(class_ids=[0, 0.5, 0, 0, 0]), "class id 0.5"),
        (changed(boxes=[[30, 30, 10, 10]] * 5), "Set `box_format`"),
    ],
)
def test_a_fault_fails_that_frame_alone(network, decoder, cause):
    turns, errors = iter([decoder]), []
    with Model(network, decoder=lambda o: next(turns, decode)(o), labels=LABELS) as model:
        with pytest.raises(DecoderError, match=cause):
            model.predict(IMAGE)
        turns = iter([decoder])
        assert len(list(model.stream([IMAGE] * 3, on_error=errors.append))) == 2
        assert [type(error) for error in errors] == [DecoderError]


@pytest.mark.parametrize("config", [{"head": "yolov5"}, {"task": "depth"}, {"anchors": [[1, 2]]}])
def test_settings_of_the_built_in_decoders_are_refused(network, config):
    with pytest.raises(ModelError, match="decoder="):
        Model(network, decoder=decode, config=config)


def test_a_build_gives_floats_and_no_family_prepares_its_pictures(scene, shapes):
    def rows(outputs):
        table = outputs[0][0]
        scores = table[:, 4:5] * table[:, 5:]
        return {"boxes": table[:, :4], "scores": scores.max(1), "class_ids": scores.argmax(1)}

    with Model("shapes", decoder=rows, config={"box_format": "xywh"}) as model:
        ours, built_in = model.predict(scene.image), shapes.predict(scene.image)
        assert (model.info.head, model.info.tail) == ("custom", "onnx")
    assert ours.labels == built_in.labels
    np.testing.assert_allclose(ours.boxes, built_in.boxes, atol=1)


def test_the_command_line(network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    Path("my_heads.py").write_text(f"from {__name__} import decode as rows")
    for folder in "images", "labels":
        Path("set", folder).mkdir(parents=True)
    cv2.imwrite("set/images/a.png", IMAGE)
    Path("set/labels/a.txt").write_text(f"0 {60 / 256} {30 / 128} {40 / 256} {20 / 128}")

    def run(command, *arguments, decoder="my_heads:rows"):
        return CliRunner().invoke(main, [command, str(network), *arguments, "--decoder", decoder])

    (frame,) = json.JSONDecoder().raw_decode(run("predict", "set/images", "--json").stdout)[0]
    assert [row["data"]["depth"] for row in frame["detections"]] == [2.5, 3.5, 4.5]
    assert "1.0000" in run("eval", "set", decoder=f"{tmp_path}/my_heads.py:rows").stdout
    for wrong in "my_heads", "my_heads:none", "nowhere:rows":
        assert run("predict", "set/images", decoder=wrong).exit_code == 2


def test_nanodet_with_the_examples_decoder_gives_upstreams_boxes(data):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_decoder.py"))
    expected = json.loads((data / "families/expected/nanodet_m_320.json").read_text())["images"]
    arguments = {"config": example["SETTINGS"], "conf": 0.35, "iou": 0.6, "agnostic": True}
    network = data / "families/models/nanodet_m_320.onnx"
    with Model(network, decoder=example["decode"], **arguments) as model:
        for path, answer in expected.items():
            image, gain = cv2.imread(str(data / path)), np.ones(4)
            if image.shape[:2] == (640, 424):  # upstream's int(320 / (640 / 424)) is 211, not 212
                image = cv2.resize(image, (211, 320), interpolation=cv2.INTER_AREA)
                gain = np.tile([424 / 211, 2], 2)
            ours = [(r.class_id, r.score, r.box * gain) for r in model.predict(image)]
            theirs = [(r["class_id"], r["score"], r["box"]) for r in answer["detections"]]
            for one_side, other_side in (ours, theirs), (theirs, ours):
                for class_id, score, box in one_side:
                    assert score < 0.37 or any(
                        class_id == other[0]
                        and abs(score - other[1]) < 0.02
                        and np.allclose(box, other[2], atol=2)
                        for other in other_side
                    ), (path, class_id, score, box, other_side)


@pytest.mark.parametrize(
    ("decoder", "config", "cause"),
    [
        (changed(boxes=None, bboxes=np.zeros((5, 4))), None, "no boxes, but 'bboxes'"),
        (changed(boxes=None), None, "no boxes, but several rows of one class"),
        (changed(boxes=None), {"nms": False}, "the setting `nms`"),
        (changed(boxes=None), {"box_format": "xywh"}, "the setting `box_format`"),
    ],
)
def test_missing_boxes_make_no_classifier(network, decoder, config, cause):
    with pytest.raises(DecoderError, match=cause):
        predict(network, decoder, config)


@pytest.mark.parametrize("task", [None, "detect", "pose", "classify"])
def test_an_early_return_is_an_empty_scene(network, task):
    result = predict(network, lambda _: {"scores": [], "class_ids": []}, {"task": task})
    assert (result.task, len(result)) == (task or "detect", 0)
    assert task == "classify" or result.boxes.shape == (0, 4)


def test_outputs_serve_as_a_mapping(network):
    def decoder(outputs):
        assert ("table" in outputs, "tables" in outputs) == (True, False)
        assert outputs.keys() == list(dict(outputs.items())) == ["other", "table"]
        return decode(dict(outputs.items()) | {1: outputs[1]})

    assert len(predict(network, decoder)) == 3


def test_tiles_need_boxes(network):
    with (
        Model(network, decoder=classify) as model,
        pytest.raises(EdgerunError, match="Tiles are merged by their boxes"),
    ):
        model.predict_tiles(IMAGE, tile=64)


def test_a_decoder_that_works_in_place_leaves_the_outputs_whole(network):
    def doubling(outputs):
        outputs["table"][:, :4] *= 2
        return decode(outputs)

    np.testing.assert_allclose(predict(network, doubling).outputs[1], ROWS)


def test_logits_are_refused_and_fractions_are_warned_of(network, caplog):
    with pytest.raises(DecoderError, match="Add a sigmoid"):
        predict(network, changed(scores=[-3, -0.7, 1.2, 0, 0]))
    predict(network, changed(boxes=np.array(ROWS)[:, :4] / 64))
    assert "If they are fractions" in caplog.text


@pytest.mark.parametrize("stored", ['task = "tensors"', 'head = "detr"\nno_object = true'])
def test_it_overrides_the_decoding_that_a_folder_has_stored(tmp_path, stored):
    network = write_fixed(tmp_path / "m.onnx", {"other": [1.0], "table": ROWS})
    (tmp_path / "edgerun.toml").write_text(stored)
    assert predict(network).labels == ["cat", "dog", "hen"]
