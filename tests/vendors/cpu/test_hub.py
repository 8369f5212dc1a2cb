"""Small twins of transformers' and timm's exports. `make hub` holds the real ones."""

import json

import numpy as np
import onnx
import PIL.Image
import pytest
from onnx import TensorProto, helper

from edgerun import Model, ModelError
from edgerun.loading.files import read_spec
from edgerun.tools.split.source import load_source_network
from tests.support import networks
from tests.support.fixed_outputs import write_fixed

PHOTO = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = {"image_mean": MEAN, "image_std": STD}
DETR = {"image_processor_type": "DetrImageProcessor", **IMAGENET}
TIMM = {"input_size": [3, 32, 32], "mean": MEAN, "std": STD, "crop_pct": 0.8}
SQUARE = {"height": 32, "width": 32}


def describe(folder, model=None, processor=None):
    for name, document in ("config.json", model), ("preprocessor_config.json", processor):
        if document:
            (folder / name).write_text(json.dumps(document))


def architecture(name, model_type):
    return {"architectures": [name], "model_type": model_type}


def seen(folder, size=(32, 32)):
    """The (height, width, channels) that a network in `folder` is given for the photo."""
    net = networks.Builder((1, 3, *size))
    path = networks.save(net.model((net.op("Identity", "images"), net.shape)), folder / "m.onnx")
    with Model(path, config={"task": "tensors"}) as model:
        return model.predict(PHOTO, color="rgb").outputs[0][0].transpose(1, 2, 0)


def pillow(width, height, resample):
    resized = PIL.Image.fromarray(PHOTO).resize((width, height), PIL.Image.Resampling[resample])
    return np.asarray(resized, float)


def noise(*shape):
    return np.random.default_rng(shape).normal(0, 1, shape)


def detr_outputs():
    """A cat in the middle of the picture, and 99 queries that find nothing."""
    logits, boxes = np.zeros((1, 100, 92)), np.full((1, 100, 4), 0.5)
    logits[0, :, 91], logits[0, 7, 17] = 12, 24
    return {"a": logits, "b": boxes, "c": noise(1, 100, 256), "d": noise(1, 4, 256)}


def test_detr_with_hidden_states(tmp_path):
    path = write_fixed(tmp_path / "m.onnx", detr_outputs())
    with Model(path) as model:
        result = model.predict(PHOTO, keep_raw=True)
    assert result.class_ids.tolist() == [17]
    np.testing.assert_allclose(result.boxes, [[40, 22.5, 120, 67.5]])
    assert len(result.outputs) == 4


@pytest.mark.parametrize("hidden_states", [1, 13])
def test_a_classifier_with_hidden_states(tmp_path, hidden_states):
    logits = noise(1, 1000)
    hidden = {f"h{index}": noise(1, 17, 192) for index in range(hidden_states)}
    with Model(write_fixed(tmp_path / "m.onnx", {"a": logits, **hidden})) as model:
        assert model.predict(PHOTO).class_ids[0] == logits.argmax()


@pytest.mark.parametrize("other", [(1, 84, 8400), (1, 21, 3), (1, 3, 64, 64)])
def test_a_vector_beside_anything_else_is_no_classifier(tmp_path, other):
    path = write_fixed(tmp_path / "m.onnx", {"a": noise(1, 1000), "b": noise(*other)})
    with Model(path) as model:
        assert model.info.task != "classify"


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("Dinov2Model", {"a": noise(1, 17, 384), "vector": noise(1, 384)}),
        ("CLIPModel", {"a": noise(1, 5, 768), "vector": noise(1, 768)}),
        ("CLIPVisionModelWithProjection", {"vector": noise(1, 512), "a": noise(1, 5, 768)}),
        ("ResNetModel", {"a": noise(1, 512, 2, 2), "vector": noise(1, 512, 1, 1)}),
    ],
)
def test_a_backbone_gives_its_pooled_vector(tmp_path, name, outputs):
    describe(tmp_path, architecture(name, "clip"), {"size": 64, "crop_size": 64, **IMAGENET})
    with Model(write_fixed(tmp_path / "m.onnx", outputs, preprocess=None)) as model:
        embedding, vector = model.predict(PHOTO).embedding, outputs["vector"].ravel()
    np.testing.assert_allclose(embedding, vector / np.linalg.norm(vector), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "processor", "pixels"),
    [
        (  # ViT's files name neither the filter nor the processor
            architecture("ViTForImageClassification", "vit"),
            {"size": 32, **IMAGENET},
            pillow(32, 32, "BILINEAR"),
        ),
        (
            architecture("SwinForImageClassification", "swin"),
            {
                "feature_extractor_type": "ViTFeatureExtractor",
                "size": 32,
                "resample": 3,
                **IMAGENET,
            },
            pillow(32, 32, "BICUBIC"),
        ),
        (
            architecture("CLIPModel", "clip"),
            {"size": 32, "crop_size": 32, **IMAGENET},
            pillow(56, 32, "BICUBIC")[:, 12:44],
        ),
        (
            {"pretrained_cfg": {**TIMM, "interpolation": "bilinear"}},
            None,
            pillow(71, 40, "BILINEAR")[4:36, 20:52],
        ),
    ],
    ids=["vit", "swin", "clip", "timm"],
)
def test_a_sidecar_with_no_listed_difference_is_followed(tmp_path, model, processor, pixels):
    describe(tmp_path, model, processor)
    assert np.abs((seen(tmp_path) * STD + MEAN) * 255 - pixels).max() < 1.01
    assert "sidecar" not in read_spec(tmp_path / "m.onnx").assumed


def test_efficientnet_shifts_and_divides_twice(tmp_path):
    steps = {"rescale_factor": 1 / 127.5, "rescale_offset": True, "include_top": True}
    describe(tmp_path, None, {"size": SQUARE, "resample": 3, **steps, **IMAGENET})
    theirs = (pillow(32, 32, "BICUBIC") / 127.5 - 1 - MEAN) / STD / STD
    np.testing.assert_allclose(seen(tmp_path), theirs, atol=0.16)  # one grey level


@pytest.mark.parametrize(
    ("model", "processor", "difference"),
    [
        ({"pretrained_cfg": {**TIMM, "crop_mode": "squash"}}, None, "not cropped"),
        ({"pretrained_cfg": {**TIMM, "crop_mode": "border"}}, None, "no border"),
        ({"pretrained_cfg": {**TIMM, "interpolation": "lanczos"}}, None, "bicubic, not lanczos"),
        (None, {"size": 32, "resample": 0}, "linear, not nearest"),
        (None, {"size": 48}, "the input is (32, 32), not (48, 48)"),
        (None, {"size": 32, "do_resize": False}, "do_resize"),
        (None, {"size": {"shortest_edge": 32}}, "does not keep its proportions"),
        (None, {"size": SQUARE, "keep_aspect_ratio": True}, "does not keep its proportions"),
        (None, {"size": {"height": 40, "width": 40}, "crop_size": 32}, "is not stretched"),
        (None, {"size": {"shortest_edge": 40}, "crop_size": 32}, "one pixel"),
        (None, {"size": 32, "image_processor_type": "LevitImageProcessor"}, "special to Levit"),
        (None, {**DETR, "size": 32, "max_size": 32}, "export with the input pixel_mask"),
    ],
)
def test_differences_are_listed(tmp_path, model, processor, difference):
    describe(tmp_path, model, processor)
    spec = read_spec(networks.save(networks.classifier(), tmp_path / "m.onnx"))
    assert difference in spec.assumed["sidecar"]


def test_detr_with_no_mask_is_stretched_and_does_not_call_that_given(tmp_path):
    processor = {**DETR, "size": {"shortest_edge": 800, "longest_edge": 1333}}
    describe(tmp_path, architecture("DetrForObjectDetection", "detr"), processor)
    with Model(write_fixed(tmp_path / "m.onnx", detr_outputs(), preprocess=None)) as model:
        np.testing.assert_allclose(model.predict(PHOTO).boxes, [[40, 22.5, 120, 67.5]])
        assert "fit" not in model.info.given


@pytest.mark.parametrize(
    ("declared", "side", "rows"), [((1, 64, 64), 64, 36), ((1, 8, 8), 8, 5), ("nhw", 64, 36)]
)
@pytest.mark.parametrize(
    ("region", "box"),
    [(None, [40, 22.5, 120, 67.5]), ((80, 45, 160, 90), [100, 56.25, 140, 78.75])],
)
@pytest.mark.parametrize("place", [0, 1])  # the processor gives the mask first
def test_detr_is_given_its_mask(tmp_path, place, declared, side, rows, region, box):
    """Its boxes are then fractions of the picture, and not of the padded input."""
    processor = {**DETR, "size": {"max_height": 64, "max_width": 64}}
    describe(tmp_path, architecture("DetrForObjectDetection", "detr"), processor)
    network = onnx.load(write_fixed(tmp_path / "m.onnx", detr_outputs(), preprocess=None))
    graph = network.graph
    graph.input.insert(
        place, helper.make_tensor_value_info("pixel_mask", TensorProto.INT64, declared)
    )
    graph.node.append(helper.make_node("Cast", ["pixel_mask"], ["mask"], to=TensorProto.FLOAT))
    graph.output.append(helper.make_tensor_value_info("mask", TensorProto.FLOAT, declared))
    with Model(networks.save(network, tmp_path / "m.onnx")) as model:
        result = model.predict(PHOTO, region=region, keep_raw=True)
    np.testing.assert_allclose(result.boxes, [box])
    np.testing.assert_array_equal(result.outputs[-1][0], np.indices((side, side))[0] < rows)
    with pytest.raises(ModelError, match="with the picture alone"):
        load_source_network(tmp_path / "m.onnx", "hailo8", None)
