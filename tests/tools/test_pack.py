import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from edgerun import Model
from edgerun.core.config import Settings, read_config_file
from edgerun.errors import EdgerunError, InputError, ModelError
from edgerun.loading.devices import open_emulator
from edgerun.loading.files import read_spec
from edgerun.tools.pack import pack
from tests.support import networks

IMAGES = list(np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), np.uint8))


@pytest.fixture
def packed(tmp_path):
    def packed(model, images=IMAGES, **settings):
        network = networks.save(model, tmp_path / "float.onnx")
        return pack(network, images, tmp_path / "new" / "build", overwrite=True, **settings)

    return packed


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text(encoding="utf-8-sig"))


def run(path, tensors):
    session = onnxruntime.InferenceSession(str(path))
    feeds = {port.name: t for port, t in zip(session.get_inputs(), tensors, strict=False)}
    return session.run(None, feeds) + tensors[len(feeds) :]


def test_yolov5_is_laid_out_like_a_real_build(packed):
    folder = packed(networks.yolov5(), labels=["a", "b", "é"])
    expected = {
        "manifest_version": "1.1",
        "edgerun_pack_version": 1,
        "input_shapes": [[1, 68, 80, 4]],
        "n_padded_ch_inputs": [[0, 0, 2, 2, 2, 14, 0, 1]],
        "quantize_params": [[1 / 255, -128]],
        "output_shapes": [[1, side, side, 64] for side in (8, 4, 2)],
        "n_padded_ch_outputs": [[0] * 7 + [40]] * 3,
        "dequantize_params": [[1 / 255, -128]] * 3,
    }
    assert {key: manifest(folder)[key] for key in expected} == expected
    assert read_config_file(folder / "edgerun.toml").labels == ("a", "b", "é")


@pytest.mark.parametrize(
    ("model", "tail_sigmoids"),
    [
        (networks.yolov5(), 0),
        (networks.yolov5(focus=True), 0),
        (networks.yolov8(), 1),
        (networks.yolov8(classes=64, masks=32), 1),
        (networks.classifier(size=(64, 64), softmax=True), 0),
        (networks.classifier(size=(64, 64)), None),
    ],
    ids=["v5", "focus", "v8", "segmentation", "softmax", "no tail"],
)
def test_pack_computes_the_network(packed, tmp_path, model, tail_sigmoids):
    folder = packed(model, config={"mean": 0, "std": 1, "fit": "stretch"})
    values = [IMAGES[0][None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255]
    spec, outputs = read_spec(folder), run(folder / "device_graph.onnx", values)

    buffer = np.empty(spec.inputs[0].shape, np.int8)
    spec.inputs[0].write(values[0], buffer)
    buffers = open_emulator(spec, None, Settings(), {}).run([buffer])
    for tensor, codes, wanted in zip(spec.outputs, buffers, outputs, strict=True):
        np.testing.assert_allclose(tensor.read(codes), wanted, atol=0.51 * tensor.scale)
    recut = open_emulator(spec, tmp_path / "float.onnx", Settings(), {}).run([buffer])
    assert all(map(np.array_equal, recut, buffers))

    if tail_sigmoids is None:
        assert spec.postprocess_graph is None
    else:
        kinds = [node.op_type for node in onnx.load(spec.postprocess_graph).graph.node]
        assert kinds.count("Sigmoid") == tail_sigmoids
        outputs = run(spec.postprocess_graph, outputs)
    for found, wanted in zip(outputs, run(tmp_path / "float.onnx", values), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_input_range_covers_pixels_that_calibration_lacks(packed):
    grey = [np.full((64, 64, 3), 128, np.uint8)]
    folder = packed(networks.classifier(), grey, config={"mean": 0.25, "std": 0.5})
    assert manifest(folder)["quantize_params"] == [[pytest.approx(2 / 255), -64]]


def test_an_earlier_pack_is_replaced_and_nothing_else(packed):
    packed(networks.yolov5())
    folder = packed(networks.classifier(), config={"preprocess": "unit"})
    assert {p.name for p in folder.iterdir()} == {
        "manifest.json",
        "device_graph.onnx",
        "edgerun.toml",
    }
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        packed(networks.yolov5())


@pytest.mark.parametrize("images", [[], [IMAGES[0], "missing.jpg"]], ids=["none", "missing"])
def test_failure_leaves_nothing_behind(packed, tmp_path, images):
    with pytest.raises(EdgerunError):
        packed(networks.yolov5(), images)
    assert [path.name for path in tmp_path.iterdir()] == ["float.onnx"]


def test_device_part_of_another_pack_is_refused(packed):
    other = (packed(networks.yolov8()) / "device_graph.onnx").read_bytes()
    folder = packed(networks.yolov5())
    (folder / "device_graph.onnx").write_bytes(other)
    with pytest.raises(ModelError, match="Pack the network again"):
        open_emulator(read_spec(folder), None, Settings(), {})


def test_only_cutting_needs_the_tools_extra(packed, tmp_path):
    script = """
import sys
sys.modules["onnx"] = None
from pathlib import Path
from edgerun.core.config import Settings
from edgerun.loading.devices import open_emulator
from edgerun.loading.files import read_spec
spec = read_spec(Path(sys.argv[1]))
print(open_emulator(spec, None, Settings(), {}).device)
open_emulator(spec, Path(sys.argv[2]), Settings(), {})
"""
    command = [sys.executable, "-c", script, packed(networks.yolov5()), tmp_path / "float.onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "emulator\n"
    assert 'pip install ".[tools]"' in done.stderr.splitlines()[-1]


def test_a_pack_that_names_no_head_gives_tensors_as_in_the_first_release(data, tmp_path, caplog):
    photo = data / "photos/zidane.jpg"
    folder = pack(data / "families/models/yunet_n_640.onnx", [photo], tmp_path / "build")
    with Model(folder) as model:
        assert model.predict(photo).labels[:2] == ["face", "face"]
    with Model(folder, config={"task": "tensors"}) as model:
        assert model.info.task == "tensors"
    settings = folder / "edgerun.toml"
    settings.write_text(settings.read_text().replace('head = "yunet"', ""))
    with Model(folder) as model:
        assert model.info.task == "tensors"
    assert "Pack it again" in caplog.text
    with pytest.raises(ModelError, match="Pack it again"):
        Model(folder, config={"task": "detect"})


def test_a_second_input_is_refused(data, tmp_path):
    with pytest.raises(ModelError, match="more inputs than the picture"):
        pack(data / "families/models/deimv2_atto.onnx", IMAGES, tmp_path / "build")
