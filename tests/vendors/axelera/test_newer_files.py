"""Files as SDK 1.9 leaves them: an .axm beside its build, and manifest 2.0."""

import json
import math
import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, save_model

from edgerun import Model, ModelError
from edgerun.loading.files import read_spec
from edgerun.loading.names import resolve
from tests.support.standins.axelera import Metis, write_model_json
from tests.vendors.axelera.test_builds import MANIFEST, build, save, zipped

NUMBERS = {
    "input_shapes": [[1, 8, 8, 4]],
    "n_padded_ch_inputs": [[0, 0, 0, 0, 0, 0, 0, 1]],
    "quantize_params": [[1 / 255, -128]],
    "output_shapes": [[1, 8, 8, 64]],
    "n_padded_ch_outputs": [[0, 0, 0, 0, 0, 0, 0, 24]],
    "dequantize_params": [[0.5, 0]],
}
CODES = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 64), np.int8)
NHWC = CODES[..., :40] * 0.5
NCHW = NHWC.transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("weights", "changes", "is_one"),
    [("same", {}, True), ("retrained", {}, False), ("same", {"quantize_params": [[1, 0]]}, False)],
)
def test_an_axm_above_a_loose_build(tmp_path, weights, changes, is_one):
    manifest = build(tmp_path / "compiled")
    (tmp_path / "compiled/pool_l2_const.bin").write_text("same")
    packed = MANIFEST | {"model_lib_file": "model.json"} | changes
    zipped(tmp_path / "net.axm", {"manifest.json": packed, "pool_l2_const.bin": weights})
    save(tmp_path / "metadata.yaml", "names: [cat, dog]")
    if is_one:
        spec = read_spec(tmp_path)
        assert (spec.path, spec.metadata.labels) == (manifest, ("cat", "dog"))
    else:
        with pytest.raises(ModelError, match="holds 2 models"):
            read_spec(tmp_path)


@pytest.mark.parametrize("weights", ["same", "retrained"])
def test_an_axm_that_differs_from_the_build_of_its_name_is_warned_of(tmp_path, weights):
    manifest = build(tmp_path / "net")
    (tmp_path / "net/pool_l2_const.bin").write_text("same")
    zipped(tmp_path / "net.axm", {"manifest.json": MANIFEST, "pool_l2_const.bin": weights})
    spec = read_spec(tmp_path)
    assert (spec.path, "archive" in spec.warnings) == (manifest, weights != "same")


def test_a_download_of_the_vendor_s_examples_is_found_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / ".cache/axelera/runtime2"
    folder.mkdir(parents=True)
    path = zipped(folder / "helmets-coco-onnx.axm", {"manifest.json": MANIFEST})
    assert resolve("helmets", "axelera", download=False) == path


def test_an_axscript_archive(tmp_path):
    path = zipped(tmp_path / "kernel.axm", {"model.json": {}, "kernel_function.elf": ""})
    with pytest.raises(ModelError, match="AxScript"):
        read_spec(path)


def test_version_2_with_the_older_keys_needs_no_runtime(tmp_path):
    spec = read_spec(build(tmp_path, manifest_version="2.0", output_shapes_original=[[1, 2, 4, 6]]))
    [output] = spec.outputs
    assert (output.source_shape, output.scale, output.transposed) == ((1, 2, 4, 6), 0.25, False)


def run_version_2(folder, document=(), **knobs):
    write_model_json(folder, NUMBERS)
    save(folder / "manifest.json", {"manifest_version": "2.0", **dict(document)})
    metis = Metis(compute=lambda _: [CODES], **{"manifest": NUMBERS, **knobs})
    with metis.installed(), Model(folder, config={"task": "tensors"}) as model:
        return model.run(np.zeros((1, 3, 8, 8), np.float32))[0], model.info.assumed["manifest"]


@pytest.mark.parametrize("expected", [NHWC, NCHW, NCHW.reshape(1, 40, 64)])
@pytest.mark.parametrize("teller", ["manifest", "attribute", "text"])
def test_version_2_follows_the_original_shapes(tmp_path, expected, teller):
    told = {"output_shapes_original": [list(expected.shape)]}
    arguments = {
        "manifest": {"document": told},
        "attribute": {"properties": told},
        "text": {"properties": {"properties": {k: json.dumps(v) for k, v in told.items()}}},
    }
    output, _ = run_version_2(tmp_path, **arguments[teller])
    np.testing.assert_array_equal(output, expected)


def test_version_2_transposes_nothing_on_a_guess(tmp_path):
    output, assumed = run_version_2(tmp_path)
    np.testing.assert_array_equal(output, NHWC)
    assert "outputs stay NHWC" in assumed


def write_identity(path, shape):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "tail", [x], [y])
    opsets = [helper.make_opsetid("", 13)]
    save_model(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


@pytest.mark.parametrize("expected", [NHWC, NCHW, NCHW.reshape(1, 40, 64), NHWC.reshape(1, 64, 40)])
def test_version_2_follows_the_shapes_of_its_graph(tmp_path, expected):
    write_identity(tmp_path / "postprocess_graph.onnx", expected.shape)
    np.testing.assert_array_equal(run_version_2(tmp_path)[0], expected)


def test_version_2_refuses_a_graph_that_fits_neither_layout(tmp_path):
    write_identity(tmp_path / "postprocess_graph.onnx", (1, 20, 128))
    with pytest.raises(ModelError, match="add output_shapes_original"):
        run_version_2(tmp_path)


@pytest.mark.parametrize("channels", [3, 8])
def test_version_2_warns_where_run_cannot_check_the_layout(tmp_path, caplog, channels):
    padding = [[0, 0, 0, 0, 0, 0, 0, 8 - channels]]
    numbers = NUMBERS | {"input_shapes": [[1, 8, 8, 8]], "n_padded_ch_inputs": padding}
    write_model_json(tmp_path, numbers)
    save(tmp_path / "manifest.json", {"manifest_version": "2.0"})
    with Metis(manifest=numbers).installed():
        read_spec(tmp_path)
    assert ("fits both" in caplog.text) == (channels == 8)


def test_version_2_is_replayed_without_the_runtime(tmp_path):
    folder, tensor = tmp_path / "build", np.zeros((1, 3, 8, 8), np.float32)
    folder.mkdir()
    write_model_json(folder, NUMBERS)
    save(folder / "manifest.json", {"manifest_version": "2.0"})
    told = {"output_shapes_original": [[1, 40, 8, 8]]}
    metis = Metis(compute=lambda _: [CODES], manifest=NUMBERS, properties=told)
    with metis.installed(), Model(folder, record=tmp_path / "r") as model:
        model.run(tensor)
    with pytest.raises(ModelError, match="not installed"):
        Model(folder)
    with Model(folder, replay=tmp_path / "r") as model, pickle.loads(pickle.dumps(model)) as copy:
        for each in model, copy:
            np.testing.assert_array_equal(each.run(tensor)[0], NCHW)


def test_a_per_channel_scale_from_the_runtime(tmp_path):
    with pytest.raises(ModelError, match="quantized per channel"):
        run_version_2(tmp_path, manifest=NUMBERS | {"dequantize_params": [[math.nan, 0]]})


@pytest.mark.parametrize("scale", [math.nan, [0.5] * 6])
def test_a_per_channel_scale_in_the_manifest(tmp_path, scale):
    with pytest.raises(ModelError, match="quantized per channel"):
        read_spec(build(tmp_path, manifest_version="2.0", dequantize_params=[[scale, 0]]))


@pytest.mark.parametrize("name", ["preprocess_graph.pt2", "postprocess_graph.pt2", "host.pt2"])
def test_a_pytorch_graph(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(ModelError, match=f"{name}.* needs PyTorch"):
        run_version_2(tmp_path)
