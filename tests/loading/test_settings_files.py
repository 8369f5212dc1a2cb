"""Settings belong to one model: NAME.edgerun.toml, shared folders and symbolic links."""

import json
import shutil

import pytest
from onnx import helper

from edgerun import Model, ModelError
from edgerun.loading import ModelPlan, read_source
from edgerun.loading.names import SHAPES
from edgerun.runtime.regions import region_preprocessing
from tests.support import builds, networks
from tests.support.weightless import plan_of_hef

IMAGENET = "mean = [0.485, 0.456, 0.406]\nstd = [0.229, 0.224, 0.225]\n"
ABC = ("a", "b", "c")


def plan(path, **arguments):
    return ModelPlan(*read_source(path, **arguments))


def mean_of(path, **arguments):
    return plan(path, **arguments).preprocessing.normalization.mean


def save(model, path, text=None, **metadata):
    """`text` is that of the edgerun.toml beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    helper.set_model_props(model, metadata)
    if text is not None:
        path.with_name("edgerun.toml").write_text(text)
    return networks.save(model, path)


def link(path, target):
    path.symlink_to(target)
    return path


@pytest.fixture
def yolo(tmp_path):
    """A detector, with a classifier beside it."""
    save(networks.classifier(3), tmp_path / "birds.onnx")
    return save(networks.yolov8(), tmp_path / "yolo.onnx")


def test_a_real_yolo_keeps_its_detections_beside_a_classifier(data, tmp_path):
    yolo = shutil.copy(data / "models/yolov5n.onnx", tmp_path)
    photo = data / "photos/bus.jpg"
    expected = Model(yolo).predict(photo).boxes.tolist()
    save(networks.classifier(), tmp_path / "birds.onnx", IMAGENET)
    with pytest.raises(ModelError, match=r"birds\.edgerun\.toml"):
        Model(yolo)
    (tmp_path / "edgerun.toml").rename(tmp_path / "birds.edgerun.toml")
    assert Model(yolo).predict(photo).boxes.tolist() == expected != []


def test_a_named_file_serves_its_model_alone(yolo, tmp_path):
    (tmp_path / "birds.edgerun.toml").write_text("mean = 0.25")
    assert (mean_of(tmp_path / "birds.onnx"), mean_of(yolo)) == ((0.25,), (0.0,))


def test_arguments_override_the_named_file_and_that_the_folders(yolo, tmp_path):
    (tmp_path / "edgerun.toml").write_text('mean = 0.5\nlabels = ["a", "b", "c"]')
    (tmp_path / "yolo.edgerun.toml").write_text("mean = 0.25")
    assert (mean_of(yolo), plan(yolo).labels) == ((0.25,), ABC)
    assert plan(yolo).info().given["mean"] == str(tmp_path / "yolo.edgerun.toml")
    assert mean_of(yolo, config={"mean": 0.125}) == (0.125,)


def test_a_file_named_with_the_models_extension_is_not_ignored(yolo, tmp_path):
    (tmp_path / "birds.onnx.edgerun.toml").write_text("mean = 0.25")
    for source in (tmp_path / "birds.onnx", link(tmp_path / "current.onnx", "birds.onnx")):
        with pytest.raises(ModelError, match=r"Rename .* to birds\.edgerun\.toml"):
            plan(source)
    assert mean_of(yolo) == (0.0,)


def test_a_name_may_hold_dots(tmp_path):
    (tmp_path / "net-v7.0.edgerun.toml").write_text("mean = 0.25")
    assert mean_of(save(networks.yolov8(), tmp_path / "net-v7.0.onnx")) == (0.25,)
    assert mean_of(save(networks.yolov8(), tmp_path / "net-v7.0.fixed.onnx")) == (0.0,)


@pytest.mark.parametrize(
    "text",
    [
        IMAGENET,
        'preprocess = "imagenet"',
        "std = 0.5",
        'channels = "bgr"',
        'fit = "crop"',
        "crop = 0.9",
        'resample = "area"',
    ],
)
def test_a_shared_file_may_not_contradict_a_family(yolo, tmp_path, text):
    (tmp_path / "edgerun.toml").write_text(text)
    setting = text.split()[0]
    with pytest.raises(ModelError, match=r"yolov8.*Rename.*birds\.edgerun.*yolo\.edgerun\.toml"):
        plan(yolo)
    assert setting in plan(tmp_path / "birds.onnx").info().given  # a classifier may be any way
    (tmp_path / "edgerun.toml").rename(tmp_path / "yolo.edgerun.toml")
    assert setting in plan(yolo).info().given


def test_a_shared_file_may_not_contradict_a_compiled_family(yolo, tmp_path):
    (tmp_path / "edgerun.toml").write_text(IMAGENET)
    outputs = [((side, side, n), 0.1, 128) for side in (8, 4, 2) for n in (64, 80)]
    with pytest.raises(ModelError, match=r"for net\.hef, its family, yolov8, has mean = 0"):
        plan_of_hef(tmp_path, (64, 64), outputs)


@pytest.mark.parametrize("text", ['labels = ["x", "y", "z"]', 'task = "embed"', IMAGENET])
def test_a_shared_file_may_not_contradict_metadata(yolo, tmp_path, text):
    metadata = {"task": "classify", "names": str(dict(enumerate(ABC)))}
    path = save(networks.classifier(3), tmp_path / "birds.onnx", text, **metadata)
    with pytest.raises(ModelError, match=r"the metadata of birds\.onnx has .* Rename"):
        plan(path)
    yolo.unlink()
    assert read_source(path)[1].is_from_file(text.split()[0])


def test_a_shared_file_may_agree_and_add(yolo, tmp_path):
    text = 'mean = [0, 0, 0]\nstd = 1\nfit = "letterbox"\nlabels = ["a", "b", "c"]'
    (tmp_path / "edgerun.toml").write_text(text)
    assert plan(yolo).labels == ABC


def test_what_counts_as_one_model(tmp_path):
    path = save(networks.yolov8(), tmp_path / "net.onnx", "mean = 0.25")
    for name in ("net.hef", "net.onnx.data", "._net.onnx", "notes.json", "net.pt"):
        (tmp_path / name).touch()
    shutil.copytree(SHAPES, tmp_path / "packed")
    current = link(tmp_path / "current.onnx", "net.onnx")
    assert mean_of(path) == mean_of(current) == (0.25,)
    (tmp_path / "other.HEF").touch()
    for source in (path, current):
        with pytest.raises(ModelError, match="all 2 models"):
            plan(source)


def test_a_packed_folder_is_one_model(tmp_path):
    folder = shutil.copytree(SHAPES, tmp_path / "packed")
    (folder / "edgerun.toml").write_text('fit = "stretch"\npreprocess = "unit"')
    for source in (folder, folder / "manifest.json"):
        assert plan(source).preprocessing.fit == "stretch"
    heads = plan(folder / "device_graph.onnx", config={"anchors": networks.ANCHORS})
    assert heads.preprocessing.fit == "stretch"


def test_a_crop_in_a_packs_named_file_is_the_users_choice(tmp_path):
    folder = shutil.copytree(SHAPES, tmp_path / "packed")
    (folder / "edgerun.toml").write_text('fit = "crop"')
    assert region_preprocessing(plan(folder)).fit == "stretch"
    (tmp_path / "packed.edgerun.toml").write_text('fit = "crop"')
    assert region_preprocessing(plan(folder)).fit == "crop"


def test_a_named_file_overrides_the_one_in_a_build_folder(tmp_path):
    builds.write_build(tmp_path / "net", (32, 32), [(1, 3, 1, 1)], [0.1, 0])
    (tmp_path / "net/edgerun.toml").write_text('labels = ["a", "b", "c"]\nfit = "stretch"')
    (tmp_path / "net.edgerun.toml").write_text('fit = "corner"')
    for source in (tmp_path / "net", link(tmp_path / "current", "net")):
        assert (plan(source).labels, plan(source).preprocessing.fit) == (ABC, "corner")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("edgerun.toml", 'labels = ["a", "b", "c"]'),
        ("model.edgerun.toml", 'labels = ["a", "b", "c"]'),
        ("config.json", json.dumps({"model_type": "vit", "id2label": dict(enumerate(ABC))})),
    ],
)
@pytest.mark.parametrize("place", ["v1", "deployed"])
def test_a_link_has_the_files_beside_its_target_and_itself(tmp_path, name, text, place):
    save(networks.classifier(3), tmp_path / "v1/model.onnx")
    (tmp_path / "deployed").mkdir()
    deployed = link(tmp_path / "deployed/model.onnx", "../v1/model.onnx")
    (tmp_path / place / name).write_text(text)
    assert plan(deployed).labels == ABC
    if place == "v1":
        assert plan(link(tmp_path / "current.onnx", deployed)).labels == ABC


def test_a_file_beside_a_link_is_shared_like_any_other(tmp_path):
    save(networks.yolov8(), tmp_path / "v1/model.onnx")
    save(networks.classifier(), tmp_path / "birds.onnx", "mean = 0.5")
    current = link(tmp_path / "current.onnx", "v1/model.onnx")
    with pytest.raises(ModelError, match=r"current\.edgerun\.toml"):
        plan(current)
    (tmp_path / "v1/edgerun.toml").write_text("mean = 0.25")
    assert mean_of(current) == (0.25,)


def test_a_link_to_a_nameless_file_is_the_model(tmp_path):
    """As in Hugging Face's cache."""
    save(networks.classifier(3), tmp_path / "blobs/0a1b")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.edgerun.toml").write_text('labels = ["a", "b", "c"]')
    model = link(tmp_path / "snapshot/model.onnx", "../blobs/0a1b")
    assert plan(link(tmp_path / "current.onnx", model)).labels == ABC


@pytest.mark.parametrize("target", ["gone.onnx", "current.onnx"])
def test_a_broken_link_is_refused(tmp_path, target):
    with pytest.raises(ModelError, match="There is no model at"):
        plan(link(tmp_path / "current.onnx", target))
