"""Short programs, written as the release's manual and examples taught them."""

import asyncio
import pickle
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from edgerun import EdgerunError, InputError, Model, ModelError, Result
from edgerun.images import list_images, save_image
from edgerun.prompts import PromptTable, read_table, unit_length, write_table
from edgerun.tools.evaluate import CONF, evaluate, read_dataset
from edgerun.tools.scenes import LABELS, draw_scene

from .observing import PICTURE, recorded, upgraded


@pytest.fixture(scope="module")
def model():
    with Model("shapes", device_options={"threads": 1}) as model:
        yield model


@pytest.fixture(scope="module")
def scene():
    return draw_scene(0)


def drawn(scene):
    return sorted(LABELS[class_id] for class_id in scene.class_ids)


def test_predict_takes_every_kind_of_image(model, scene):
    photo = PIL.Image.fromarray(scene.image[..., ::-1])
    photo.save("photo.png", compress_level=0)
    path = Path("photo.png")
    for image in (scene.image, photo, path, str(path), path.read_bytes()):
        result = model.predict(img=image)
        assert isinstance(result, Result)
        assert sorted(result.labels) == drawn(scene)
    for box in scene.boxes:
        assert np.abs(result.boxes - box).max(axis=1).min() < 10


def test_results_are_indexed_drawn_and_pickled(model, scene):
    result = model.predict(scene.image)
    best = result[0]
    assert (best.label, best.box) == (result.labels[0], tuple(result.boxes[0]))
    assert [row.score for row in result] == sorted(result.scores, reverse=True)
    assert set(result[result.class_ids == best.class_id].labels) == {best.label}
    assert len(result[:2]) == len(result[[0, 1]]) == 2
    assert result[:1].raw.shape == result.outputs[0].shape
    assert result.draw(scene.image).shape == (*result.image_size, 3)
    assert pickle.loads(pickle.dumps(result)).labels == result.labels
    assert not hasattr(result, "masks")
    assert not hasattr(model.predict(scene.image, keep_raw=False), "raw")
    np.testing.assert_array_equal(result.to_supervision().xyxy, result.boxes)


def test_futures(model, scene):
    async def serve():
        return await asyncio.wrap_future(model.submit(scene.image))

    future = model.submit(scene.image, block=False)
    assert isinstance(future, Future)
    assert sorted(future.result().labels) == sorted(asyncio.run(serve()).labels) == drawn(scene)


def test_streams(model, scene):
    frames, errors = [scene.image, b"no picture", scene.image], []
    for on_error in ("skip", errors.append):
        with model.stream({"door": frames}, on_error=on_error) as stream:
            assert [(r.source, r.index) for r in stream] == [("door", 0), ("door", 2)]
    assert [(error.source, error.index) for error in errors] == [("door", 1)]
    counts = model.stats.sources["door"]
    assert (counts.frames, counts.results, counts.failures, counts.drops) == (6, 4, 2, 0)
    with pytest.raises(InputError):
        list(model.stream(frames, on_error="raise"))
    assert [r.path for r in model.stream("set/images")] == list_images([Path("set/images")])
    [result] = model.stream(iter([scene.image]), live=True, keep_raw=True)
    assert (result.frame.shape, result.raw.ndim) == (scene.image.shape, 3)


def test_regions_and_tiles(model, scene):
    height, width = scene.image.shape[:2]
    whole = model.predict(scene.image, region=(0, 0, width, height))
    tiled = model.predict_tiles(scene.image, tile=(height, width), overlap=0.1)
    assert sorted(whole.labels) == sorted(tiled.labels) == drawn(scene)
    with Model("classify.onnx", **upgraded("classify.onnx", {})) as classifier:
        answers = classifier.predict_regions(scene.image, whole.boxes, top_k=2)
    assert [len(answer) for answer in answers] == [2] * len(whole)


def test_a_model_pickles_and_its_errors_are_caught():
    config = {"preprocess": "imagenet"}  # the upgrade step of 0.3
    with Model("classify.onnx", config=config, labels=list("abcdef"), top_k=2) as model:
        labels = model.predict(PICTURE).labels
        with pytest.raises(InputError):
            model.predict(PICTURE, no_such_option=1)
    with pytest.raises(ModelError):
        model.predict(PICTURE)
    with pickle.loads(pickle.dumps(model)) as again:
        assert again.predict(PICTURE).labels == labels
    with pytest.raises(EdgerunError):
        Model("./missing.onnx")


def test_search_by_prompts():
    table = read_table(Path("prompts.json"))
    with Model("embed.onnx", config={"prompts": "prompts.json", "preprocess": "clip"}) as model:
        result = model.predict(PICTURE)
    scores = table.scores(unit_length(result.embedding * 3))
    np.testing.assert_allclose(scores[result.class_ids], result.scores, atol=1e-5)


def test_evaluation():
    with Model("detect.onnx", conf=CONF) as model:
        report = evaluate(model, read_dataset("set/data.yaml", limit=100))
    expected = recorded("surface")["mAP"]
    assert report.scores["boxes"].overall["mAP50-95"] == pytest.approx(expected, abs=0.01)


def test_writing_over_a_programs_own_files(tmp_path, scene):
    picture, table = tmp_path / "latest.png", tmp_path / "prompts.json"
    PIL.Image.new("RGB", (4, 4)).save(picture)
    table.write_text("{}")
    save_image(picture, scene.image)
    write_table(PromptTable(("a cat",), np.float32([[1, 0]]), 100.0), table)
    assert np.array_equal(np.asarray(PIL.Image.open(picture))[..., ::-1], scene.image)
    assert read_table(table).prompts == ("a cat",)
