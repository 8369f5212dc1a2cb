"""Ultralytics' Hailo export, laid out as its exporter does and decoded as its backend does."""

import numpy as np
import pytest
import yaml

from edgerun import Model
from edgerun.errors import ModelError
from edgerun.loading.names import resolve
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.standins.hailo import Hailo

SIZE, GRIDS = 64, (8, 4, 2)
IMAGE = np.zeros((SIZE, SIZE, 3), np.uint8)
BYTE_LOGITS = {"scale": 0.125, "zero_point": 128}
WIDE_LOGITS = {"dtype": "uint16", "scale": 1 / 1024, "zero_point": 32768}
UNIT = {"scale": 1 / 255}


class Export:
    """Its `values` are what the chip gives, and start as low as each output goes."""

    def __init__(self, tmp_path, task, names, outputs, nms=None, **more):
        self.folder = tmp_path / "best_hailo_model"
        self.folder.mkdir()
        self.layers = [
            Layer(f"best/out{i}", shape, **how) for i, (shape, how) in enumerate(outputs)
        ]
        self.values = [np.full(layer.shape, -1e3) for layer in self.layers]
        picture = Layer("best/input", (SIZE, SIZE, 3))
        write_hef(self.folder / "best.hef", [picture], self.layers, nms=nms, groups=("best",))
        metadata = {"task": task, "imgsz": [SIZE, SIZE], "names": dict(enumerate(names))}
        metadata |= {"hailo_arch": "hailo8", "nms": bool(nms), "end2end": False, **more}
        (self.folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))

    def compute(self, inputs):
        self.seen = inputs[0].copy()
        return [
            np.rint(values / layer.scale + layer.zero_point)
            .clip(0, np.iinfo(layer.dtype).max)
            .astype(layer.dtype)
            for values, layer in zip(self.values, self.layers, strict=True)
        ]

    def predict(self, image=IMAGE, **arguments):
        with Hailo(self.compute).installed(), Model(self.folder, **arguments) as model:
            self.info = model.info
            return model.predict(image)


def with_third_branch(tmp_path, task, names, channels, *last, **more):
    """One object of the last class, a cell to each side of the centre of row 3, column 4."""
    branches = (64, BYTE_LOGITS), (len(names), UNIT), (channels, BYTE_LOGITS)
    outputs = [((grid, grid, width), how) for grid in GRIDS for width, how in branches]
    export = Export(tmp_path, task, names, [*outputs, *last], **more)
    export.values[0][3, 4, 1::16], export.values[1][3, 4, -1] = 10, 0.8
    return export


def detector_with_nms(tmp_path):
    outputs = [((grid, grid, width), UNIT) for grid in GRIDS for width in (64, 2)]
    return Export(tmp_path, "detect", ["no", "007"], outputs, Nms("yolov8", 2))


def test_the_folder_its_file_and_its_name_are_one_model(tmp_path, monkeypatch):
    folder = detector_with_nms(tmp_path).folder
    monkeypatch.setenv("EDGERUN_MODEL_PATH", str(tmp_path))
    assert resolve("best", compiled=True) == folder / "best.hef"
    for source in (folder, folder / "best.hef", "best"):
        with Hailo().installed(), Model(source, device="hailo") as model:
            assert (model.info.task, model.info.labels) == ("detect", ("no", "007"))
            assert model.info.given["labels"] == str(folder / "metadata.yaml")


@pytest.mark.parametrize("classes", [3, 4, 64])
@pytest.mark.parametrize(("end2end", "count"), [(True, 2), (False, 1)])
def test_yolo26_gets_nms_unless_it_is_end_to_end(tmp_path, caplog, classes, end2end, count):
    outputs = [((grid, grid, width), WIDE_LOGITS) for width in (4, classes) for grid in GRIDS]
    export = Export(tmp_path, "detect", map(str, range(classes)), outputs, end2end=end2end)
    export.values[0][3, 4:6] = (2, 1, 2, 1), (3, 1, 1, 1)  # two cells that see one box
    export.values[3][3, 4:6, 2] = 2, 1
    result = export.predict()
    np.testing.assert_allclose(result.boxes, [[20, 20, 52, 36]] * count, atol=0.01)
    np.testing.assert_allclose(result.scores, [0.8808, 0.7311][:count], atol=1e-4)
    assert (result.labels[0], caplog.text) == ("2", "")


@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_kpt_shape_tells_how_to_read_six_channels(tmp_path, shape):
    export = with_third_branch(tmp_path, "pose", ["hand"], 6, kpt_shape=list(shape))
    export.values[2][3, 4] = raw = np.array([0.5, -0.5, 1, 0.25, -1, 0])
    result = export.predict()
    np.testing.assert_allclose(result.boxes, [[28, 20, 44, 36]], atol=0.01)
    wanted = (raw.reshape(shape)[:, :2] * 2 + (4, 3)) * 8
    np.testing.assert_allclose(result.keypoints[0, :, :2], wanted, atol=0.01)


def test_oriented_boxes(tmp_path):
    export = with_third_branch(tmp_path, "obb", ["ship"], 1)
    export.values[2][3, 4] = 0
    wanted = [[36, 28, 16, 16, np.pi / 4]]
    np.testing.assert_allclose(export.predict().rotated_boxes, wanted, atol=0.01)


def test_masks(tmp_path):
    export = with_third_branch(tmp_path, "segment", "ab", 32, ((16, 16, 32), BYTE_LOGITS))
    export.values[2][3, 4] = np.eye(32)[0]
    export.values[-1][:, :9, 0] = 15.875  # left of x = 36
    result = export.predict()
    assert result.labels[0] == "b"
    assert result.masks[0][22:34, 30:35].all()
    assert not result.masks[0][:, 37:].any()


def test_a_classifier_sees_the_whole_height(tmp_path):
    export = Export(tmp_path, "classify", ["cat", "dog"], [((2,), UNIT)])
    export.values[0][:] = 0.2, 0.8
    image = np.zeros((SIZE, 2 * SIZE, 3), np.uint8)
    image[:2] = 255
    result = export.predict(image)
    assert (result.labels[0], result.scores[0]) == ("dog", pytest.approx(0.8))
    assert export.seen[0].min() == 255


@pytest.mark.parametrize("names", [["road"], ["sky", "road"], ["sky", "road", "car"]])
def test_semantic_logits_at_stride_8(tmp_path, names):
    export = Export(tmp_path, "semantic", names, [((8, 8, len(names)), BYTE_LOGITS)])
    export.values[0][:] = 0
    export.values[0][..., names.index("road")] = np.repeat([-4, 4], 4)[:, None]
    result = export.predict(IMAGE[:32])  # with 16 rows of padding above and below
    assert result.map.tolist() == [[0] * SIZE] * 16 + [[1] * SIZE] * 16
    assert export.info.labels[1] == "road"


def test_a_semantic_map_made_on_the_chip(tmp_path):
    export = Export(tmp_path, "semantic", "abc", [((SIZE, SIZE), {})], semantic_baked=True)
    export.values[0][:] = np.arange(SIZE) % 3
    assert export.predict().map.tolist() == export.values[0].tolist()


def test_depth_is_stretched_clamped_and_calibrated(tmp_path):
    outputs = [((16, 16, 1), WIDE_LOGITS)]
    export = Export(tmp_path, "depth", ["depth"], outputs, cal_a=0.9, cal_b=-1e-05)
    logits = np.arange(16.0) - 8
    export.values[0][:] = logits[:, None]
    row = np.interp(np.linspace(0, 15, SIZE), range(16), np.exp(0.9 * logits.clip(-4, 5) - 1e-05))
    np.testing.assert_allclose(export.predict().map, np.tile(row, (SIZE, 1)), rtol=1e-4)
    export.predict(IMAGE[:20])
    assert not export.seen.any()  # no padding


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("names: [a, b", "not valid YAML"),
        ("imgsz: 320\nnames: [a, b]", "(320, 320)"),
        ("names: [a, b, c]", "3 classes"),
        ("- a list", "metadata.yaml"),
    ],
)
def test_another_model_s_metadata_is_left_aside(tmp_path, caplog, text, cause):
    folder = detector_with_nms(tmp_path).folder
    (folder / "metadata.yaml").write_text(text)
    with Hailo().installed(), Model(folder) as model:
        assert model.info.labels == ("0", "1")
        assert cause in model.info.assumed["metadata.yaml"]
    assert any(cause in each.message for each in caplog.records if each.levelname == "WARNING")


def test_a_folder_of_several_hefs_is_no_export(tmp_path):
    folder = detector_with_nms(tmp_path).folder
    (folder / "other.hef").write_bytes((folder / "best.hef").read_bytes())
    with Hailo().installed():
        with Model(folder / "best.hef") as model:
            assert "several HEFs" in model.info.assumed["metadata.yaml"]
        with pytest.raises(ModelError, match="best_hailo_model"):
            Model(folder)
