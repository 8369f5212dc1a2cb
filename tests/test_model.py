"""The public API, on the built-in model and on small builds."""

import gc
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import PIL.Image
import pytest

from edgerun import DeviceBusy, DeviceNotFound, EdgerunError, InputError, Model, ModelError
from edgerun.loading.names import SHAPES
from edgerun.tools.scenes import LABELS, draw_scene
from tests.support import builds, networks, plain
from tests.support.standins.axelera import Metis


def same(first, second):
    return first.to_dict()["detections"] == second.to_dict()["detections"]


def test_the_built_in_model_is_small_and_reaches_map50_of_0_9(shapes):
    assert sum(file.stat().st_size for file in SHAPES.iterdir()) < 1_000_000
    hits, drawn = {label: [] for label in LABELS}, []
    for seed in range(100, 140):
        scene = draw_scene(seed, *[(1280, 720), (600, 800), (640, 640)][seed % 3])
        drawn += scene.class_ids.tolist()
        free = np.ones(len(scene.boxes), bool)
        for row in shapes.predict(scene.image, conf=0.001):
            overlaps = plain.iou(np.array(row.box), scene.boxes)
            overlaps *= free & (scene.class_ids == row.class_id)
            free[overlaps.argmax()] &= overlaps.max() < 0.5
            hits[row.label].append((-row.score, overlaps.max() >= 0.5))
    precisions = []
    for class_id, label in enumerate(LABELS):
        right = np.array([hit for _, hit in sorted(hits[label])])
        precision = right.cumsum() / np.arange(1, len(right) + 1)
        precisions.append(precision[right].sum() / drawn.count(class_id))
    print(f"mAP50 {np.mean(precisions):.3f}")
    assert np.mean(precisions) >= 0.9


def test_the_float_file_on_the_cpu_finds_what_was_drawn(tmp_path, scene):
    with Model(builds.shapes_network(tmp_path / "float.onnx"), labels=LABELS) as model:
        result = model.predict(scene.image)
    assert (model.device, result.raw.shape) == ("cpu", (1, 25200, 10))
    assert len(result) == len(scene.boxes)
    for box, class_id in zip(scene.boxes, scene.class_ids, strict=True):
        assert plain.iou(box, result.boxes[result.class_ids == class_id]).max() > 0.8


def test_every_form_of_an_image_gives_the_same_result(shapes, scene, tmp_path):
    expected = shapes.predict(scene.image)
    encoded = cv2.imencode(".png", scene.image)[1].tobytes()
    path = tmp_path / "Größe 猫.png"
    path.write_bytes(encoded)
    picture = PIL.Image.fromarray(scene.image[..., ::-1].copy())
    exif, turned = PIL.Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save(turned, "PNG", exif=exif)
    for form in path, str(path), encoded, picture, picture.convert("RGBA"), turned.getvalue():
        assert same(shapes.predict(form, color="rgb"), expected)
    assert same(shapes.predict(np.asarray(picture), color="rgb"), expected)
    assert not same(shapes.predict(np.asarray(picture)), expected)


def test_sixteen_bit_grey_files_keep_their_contrast(shapes, scene):
    grey = cv2.cvtColor(scene.image, cv2.COLOR_BGR2GRAY)
    deep = cv2.imencode(".png", grey.astype(np.uint16) * 257)[1].tobytes()
    np.testing.assert_array_equal(shapes.predict(deep).raw, shapes.predict(grey).raw)
    wide = PIL.Image.fromarray(grey).convert("I")
    np.testing.assert_array_equal(shapes.predict(wide).raw, shapes.predict(grey).raw)


JPEG = cv2.imencode(".jpg", draw_scene(1).image)[1].tobytes()


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((0, 5, 3), np.uint8), "empty"),
        (np.zeros((5, 5, 3)), "float64.*model.run"),
        (np.zeros((3, 64, 64), np.uint8), r"got \(3, 64, 64\)"),
        (np.zeros((1, 8, 8, 3), np.uint8), "one image"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "limit"),
        (b"P5 20000 20000 255 ", "limit"),
        (np.zeros((900, 1), np.uint8), "looks encoded"),
        (None, "OpenCV gives None"),
        ([[1, 2]], "got list"),
        (b"", "Cannot decode"),
        (b"not a picture", "Cannot decode"),
        (JPEG[: len(JPEG) // 2], "truncated"),
        ("no such file.jpg", "No such file"),
    ],
    ids=range(13),
)
def test_bad_images_are_named_and_leave_the_model_usable(shapes, scene, image, cause):
    with pytest.raises(InputError, match=cause):
        shapes.predict(image)
    assert len(shapes.predict(scene.image)) == len(scene.boxes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"confidence": 0.5}, "unknown field `confidence`"),
        ({"agnostic_nms": True}, "`agnostic_nms`. Use agnostic=True"),
        ({"imgsz": 320}, "`imgsz`. Leave it out"),
        ({"vid_stride": 5}, "`vid_stride`. Use .*every="),
        ({"conf": 25}, "conf"),
        ({"conf": float("nan")}, "conf"),
        ({"max_det": 0}, "max_det"),
        ({"classes": [5]}, "no class 5"),
        ({"classes": "dog"}, "no class 'dog'"),
        ({"color": "hsv"}, "color"),
    ],
)
def test_bad_options_are_named(shapes, scene, options, cause):
    with pytest.raises(InputError, match=cause):
        shapes.predict(scene.image, **options)


def test_a_call_overrides_the_models_options(scene):
    with Model("shapes", classes="star", conf=np.float32(0.5)) as model:
        assert set(model.predict(scene.image).labels) == {"star"}
        assert set(model.predict(scene.image, classes=np.array([2])).labels) == {"square"}
        assert len(model.predict(scene.image, classes=None)) == len(scene.boxes)


def test_a_result_is_the_callers(scene):
    with Model("shapes") as model:
        expected = model.predict(scene.image).raw
        result = model.predict(scene.image)
        for seed in range(1, 4):
            model.predict(draw_scene(seed).image)
    del model
    gc.collect()
    np.testing.assert_array_equal(result.raw, expected)


def test_results_index_iterate_and_pickle(shapes, scene):
    result = shapes.predict(scene.image)
    stars = result[result.class_ids == LABELS.index("star")]
    assert [row.label for row in stars] == ["star"] * (scene.class_ids == 4).sum()
    assert stars.raw is result.raw
    assert result[-1].box == tuple(result.boxes[-1])
    assert (result[:0].boxes.shape, result[:0].labels) == ((0, 4), [])
    assert len(json.loads(json.dumps(result.to_dict()))["detections"]) == len(result)
    assert list(result.timing) == ["preprocess", "inference", "postprocess", "wait", "device"]
    for bare in pickle.loads(pickle.dumps(result)), shapes.predict(scene.image, keep_raw=False):
        assert same(bare, result)
        with pytest.raises(EdgerunError, match="keep_raw"):
            _ = bare.raw


def test_draw_marks_a_copy(shapes, scene):
    before, result = scene.image.copy(), shapes.predict(scene.image)
    changed = (result.draw(scene.image) != before).any(2)
    assert all(changed[round(y2), round((x1 + x2) / 2)] for x1, _, x2, y2 in result.boxes.tolist())
    np.testing.assert_array_equal(scene.image, before)
    with pytest.raises(InputError, match="image that was predicted"):
        result.draw(scene.image[:100])


def test_threads_get_their_own_answers(shapes):
    images = [draw_scene(seed, 320 + seed, 240).image for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(same, pool.map(shapes.predict, images), map(shapes.predict, images)))


def test_use_after_close(scene):
    model = Model("shapes")
    model.close()
    model.close()
    with pytest.raises(ModelError, match="closed"):
        model.predict(scene.image)
    with pytest.raises(ModelError, match="closed"):
        model.run(np.zeros((1, 3, 640, 640), np.float32))


def test_arguments_override_the_toml_file_even_as_windows_saves_it(tmp_path, scene):
    folder = shutil.copytree(SHAPES, tmp_path / "copy")
    text = 'labels = ["a", "b", "c", "d", "é"]\r\nfit = "stretch"\r\n'
    (folder / "edgerun.toml").write_bytes(text.encode("utf-8-sig"))
    assert Model(folder).info.labels == ("a", "b", "c", "d", "é")
    model = Model(folder, labels=LABELS, config={"fit": "letterbox"})
    assert (model.info.labels, model.info.given["fit"]) == (LABELS, "config=")
    assert same(model.predict(scene.image), Model("shapes").predict(scene.image))
    (folder / "edgerun.toml").write_text("version = 2")
    with pytest.raises(ModelError, match="Upgrade edgerun"):
        Model(folder)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"labels": ["one", "two"]}, "2 labels, but the model has 5"),
        ({"config": {"means": 0}}, "unknown field `means`"),
        ({"config": {"mean": [123.7, 116.3, 103.5]}}, "divide both by 255"),
        ({"config": {"std": [1, 1]}}, "1 or 3 values"),
        ({"config": {"size": [320, 320]}}, "fixed at"),
        ({"config": {"sigmoid": False}}, "cannot apply"),
        ({"labels": "~nobody.txt"}, "Cannot read"),
        ({"device": "gpu"}, "Unknown device"),
        ({"device": "axelera"}, "runs on device 'cpu'"),
        ({"tail": "fast"}, "tail="),
        ({"timeout": 0}, "timeout="),
    ],
)
def test_bad_settings_are_named(arguments, cause):
    with pytest.raises(EdgerunError, match=cause):
        Model("shapes", **arguments)


def test_a_build_never_falls_back_to_the_cpu(tmp_path):
    builds.write_build(tmp_path, (32, 32), [(1, 7, 5, 5)], builds.LOGITS)
    with pytest.raises(DeviceNotFound, match="axelera"):
        Model(tmp_path)
    with Metis(cards=0).installed(), pytest.raises(DeviceNotFound, match="no Metis card"):
        Model(tmp_path)
    with Metis(busy={0: 4}).installed(), pytest.raises(DeviceBusy):
        Model(tmp_path)
    with pytest.raises(ModelError, match="emulate="):
        Model(tmp_path, device="cpu")


def test_a_dropped_model_releases_the_card(tmp_path):
    builds.write_build(tmp_path, (32, 32), [(1, 7, 5, 5)], builds.LOGITS)
    with Metis().installed() as metis:
        Model(tmp_path)
        assert not metis.held


def test_another_network_gives_tensors_and_no_boxes(tmp_path, scene):
    builds.write_build(tmp_path, (32, 32), [(1, 7, 5, 5)], builds.LOGITS)
    with Metis().installed(), Model(tmp_path) as model:
        result = model.predict(scene.image)
    assert (result.task, result.raw.shape, len(result)) == ("tensors", (1, 7, 5, 5), 0)
    with pytest.raises(EdgerunError, match="has no boxes"):
        _ = result.boxes
    with pytest.raises(EdgerunError, match="has no scores"):
        list(result)
    assert "detections" not in result.to_dict()
    with pytest.raises(InputError, match="does not apply"):
        Model(tmp_path, conf=0.5)
    with pytest.raises(ModelError, match="fit no such head"):
        Model(tmp_path, config={"task": "detect"})


def test_an_unknown_normalization_is_refused_until_it_is_given(tmp_path, scene):
    builds.write_build(tmp_path, (32, 32), [(1, 7, 5, 5)], builds.LOGITS, input_params=[0.2, 0])
    with Metis().installed():
        with Model(tmp_path) as model, pytest.raises(ModelError, match="`mean` and `std`"):
            model.predict(scene.image)
        with Model(tmp_path, config={"mean": 0.5, "std": 0.02}) as model:
            assert model.predict(scene.image).raw.shape == (1, 7, 5, 5)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ([], "takes 1 tensors"),
        ([np.zeros((1, 640, 640, 3), np.float32)], "expected shape"),
        ([np.zeros((1, 3, 640, 640), np.uint8)], "model.predict"),
        ([np.full((1, 3, 640, 640), np.nan)], "NaN"),
    ],
)
def test_bad_tensors_are_named(shapes, tensors, cause):
    with pytest.raises(InputError, match=cause):
        shapes.run(*tensors)


def test_open_shapes_run_at_any_size(tmp_path):
    network = networks.classifier(size=("height", "width"))
    with Model(networks.save(network, tmp_path / "open.onnx")) as model:
        assert "size" in model.info.assumed
        for size in (32, 32), (40, 72):
            tensor = np.random.default_rng(0).random((1, 3, *size), np.float32)
            expected = builds.run(builds.session(network), [tensor])[0]
            np.testing.assert_allclose(model.run(tensor)[0], expected, atol=1e-5)


def test_a_preprocess_graph_runs_before_quantizing(tmp_path, scene):
    builds.write_build(
        tmp_path, (32, 32), [(1, 7, 5, 5)], builds.LOGITS, channels=12,
        input_padding=(0,) * 7 + (52,), preprocess_graph="pre.onnx",
    )  # fmt: skip
    networks.save(networks.focus_graph(), tmp_path / "pre.onnx")
    seen, metis = [], Metis()
    metis.compute = lambda inputs: seen.append(inputs[0].copy()) or [np.zeros((1, 5, 5, 64), "i1")]
    with metis.installed(), Model(tmp_path, config={"fit": "letterbox"}) as model:
        model.predict(scene.image)
    x = plain.to_tensor(plain.letterbox(scene.image, (64, 64))[0])
    blocks = np.concatenate([x[..., y::2, c::2] for c in (0, 1) for y in (0, 1)], 1)
    np.testing.assert_array_equal(seen[0], plain.quantize(blocks, *builds.UNIT, (0,) * 7 + (52,)))


def python(code, **environment):

    command = [sys.executable, "-c", code]
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_importing_is_light_and_a_packed_folder_needs_no_tools():
    output = python(
        "import sys, edgerun\n"
        "assert not {'numba', 'onnxruntime'} & set(sys.modules)\n"
        "sys.modules['onnx'] = None\n"
        "import numpy\n"
        "assert len(edgerun.Model('shapes').predict(numpy.zeros((9, 9), 'u1'))) == 0"
    )
    assert output == ""


def test_kernels_compile_at_load_even_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    output = python(
        "import edgerun, numpy, numba.core.event\n"
        "from edgerun.tools.scenes import draw_scene\n"
        "model, image = edgerun.Model('shapes'), draw_scene(0).image\n"
        "shape = image.shape\n"
        "with numba.core.event.install_recorder('numba:compile') as compiled:\n"
        "    for form in image, image[::-1, 7:], image[..., 0], numpy.broadcast_to(image, shape):\n"
        "        model.predict(form, multi_label=True, classes=[1], conf=0).raw\n"
        "print(len(compiled.buffer), len(model.predict(image)))",
        NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"),
    )
    assert output.split()[:2] == ["0", "7"]
    assert output.count("Kernels cannot be kept") == 1
