"""Axelera builds: what the manifest means, where it is found, and what is refused."""

import json
import shutil
import tempfile
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from edgerun.core.spec import TensorSpec
from edgerun.errors import DeviceNotFound, ModelError
from edgerun.loading.files import read_spec
from edgerun.loading.settings_files import settings_files
from edgerun.vendors.axelera import archive, locate
from edgerun.vendors.axelera.build import read_build
from edgerun.vendors.axelera.runtime import Description

MANIFEST = {
    "manifest_version": "1.1",
    "model_lib_file": "/home/someone/out/model.json",
    "input_shapes": [[1, 12, 32, 4]],
    "input_dtypes": ["int8"],
    "input_shapes_original": [[1, 3, 8, 16]],
    "n_padded_ch_inputs": [[0, 0, 1, 3, 2, 14, 0, 1]],
    "quantize_params": [[0.5, -130]],
    "output_shapes": [[1, 2, 4, 64]],
    "output_dtypes": ["int8"],
    "output_shapes_original": [[1, 6, 2, 4]],
    "n_padded_ch_outputs": [[0, 0, 0, 0, 0, 0, 0, 58]],
    "dequantize_params": [[0.25, 3]],
    "input_tensor_layout": "NHWC",
    "preprocess_graph": "",
    "postprocess_graph": "C:\\out\\postprocess_graph.onnx",
}
BATCH_4 = {"input_shapes": [[4, 12, 32, 4]], "output_shapes": [[4, 2, 4, 64]]}
UNCOMPILED = {"model_lib_file": None, "quantize_params": []}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    return path


def build(folder, name="manifest.json", **changes):
    return save(folder / name, MANIFEST | changes)


def program(folder, inputs=((1, 12, 32, 4),), outputs=((1, 2, 4, 64),)):
    def listed(prefix, shapes):
        return [
            {"name": f"{prefix}{i}", "shape": shape, "dtype": "int8", "size": int(np.prod(shape))}
            for i, shape in enumerate(shapes)
        ]

    document = {"inputs": listed("in", inputs), "outputs": listed("out", outputs)}
    return save(folder / "model.json", document)


def zipped(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, json.dumps(content) if isinstance(content, dict) else content)
    return path


def test_fields(tmp_path):
    spec = read_spec(build(tmp_path))
    [image], [head] = spec.inputs, spec.outputs
    assert image.padding == ((0, 0), (1, 3), (2, 14), (0, 1))
    assert (image.name, image.scale, image.zero_point) == ("var_input_ifd0", 0.5, -130)
    assert (head.name, head.source_shape, head.transposed) == ("output_mmio_var", (1, 6, 2, 4), 1)
    assert (spec.format, spec.program) == ("axelera", tmp_path / "model.json")
    assert spec.preprocess_graph is None
    assert spec.postprocess_graph == tmp_path / "postprocess_graph.onnx"


@pytest.mark.parametrize(
    ("changes", "source", "batch"),
    [
        ({"manifest_version": "1.0", "input_shapes_original": None}, (1, 3, 8, 16), 1),
        (BATCH_4, (1, 3, 8, 16), 4),
        (BATCH_4 | {"input_shapes_original": [[4, 3, 8, 16]]}, (1, 3, 8, 16), 4),
        ({"input_shapes": [[2, 8, 16, 3]], "n_padded_ch_inputs": [[0, 1] + [0] * 6]}, None, 1),
        ({"input_shapes": [[1, 12, 32, 3]], "n_padded_ch_inputs": [[1, 2, 3, 14]]}, None, 1),
        ({"preprocess_graph": "p.onnx", "input_shapes_original": [[1, 3, 99, 99]]}, None, 1),
    ],
)
def test_input_shapes(tmp_path, changes, source, batch):
    [image] = read_spec(build(tmp_path, **changes)).inputs
    assert (image.source_shape, image.batch) == (source or (1, 3, 8, 16), batch)


@pytest.mark.parametrize(
    ("device", "original", "image", "transposed"),
    [
        ((1, 2, 4, 6), (1, 6, 2, 4), (1, 3, 8, 16), True),
        ((1, 2, 4, 6), (1, 2, 4, 6), (1, 3, 8, 16), False),
        ((1, 2, 4, 6), (1, 6, 8), (1, 3, 8, 16), True),
        ((1, 2, 4, 6), (1, 8, 6), (1, 3, 8, 16), False),
        ((1, 2, 4, 6), (1, 48), (1, 3, 8, 16), True),
        ((1, 2, 4, 6), (1, 48), (1, 8, 16, 3), False),
        ((1, 5, 5, 5), (1, 5, 5, 5), (1, 3, 8, 16), True),
        ((1, 5, 5, 5), (1, 5, 5, 5), (1, 8, 16, 3), False),
    ],
)
def test_source_layout(tmp_path, device, original, image, transposed):
    manifest = build(
        tmp_path,
        input_shapes_original=[image],
        output_shapes=[device],
        output_shapes_original=[original],
        n_padded_ch_outputs=[[0] * 8],
        dequantize_params=[[1, 0]],
    )
    codes = np.arange(np.prod(device), dtype=np.int8).reshape(device)
    expected = (codes.transpose(0, 3, 1, 2) if transposed else codes).reshape(original)
    np.testing.assert_array_equal(read_spec(manifest).outputs[0].read(codes), expected)


@pytest.mark.parametrize("with_program", [False, True])
def test_replica(tmp_path, with_program):
    if with_program:
        program(tmp_path, inputs=[(1, 12, 32, 4), (1536,)])
    spec = read_spec(build(tmp_path, quantize_params=[[0.5, -130]] * 2))
    name = "in1" if with_program else "var_input_ifd0_1"
    assert [(t.name, t.shape, t.replica_of) for t in spec.inputs[1:]] == [(name, (1536,), 0)]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (UNCOMPILED, "quantized but not compiled"),
        ({"manifest_version": "3.0"}, "upgrade edgerun"),
        ({"edgerun_pack_version": 2}, "upgrade edgerun"),
        ({"input_shapes": [[1, -12, 32, 4]]}, "input_shapes"),
        ({"input_shapes": [[1, 99999, 99999, 4]]}, "past the limit"),
        ({"n_padded_ch_inputs": None}, "n_padded_ch_inputs"),
        ({"n_padded_ch_inputs": [[0, 0, 1]]}, "3 padding numbers; expected 8"),
        ({"n_padded_ch_inputs": [[0, 0, -1, 5, 2, 14, 0, 1]]}, "does not fit"),
        ({"n_padded_ch_outputs": [[0] * 7 + [64]]}, "holds no values"),
        ({"dequantize_params": []}, "dequantize_params has 0 entries"),
        ({"quantize_params": []}, "quantize_params has 0 entries"),
        ({"quantize_params": [[0, 0]]}, "positive scale"),
        ({"quantize_params": [[1, 0.5]]}, "whole number"),
        ({"quantize_params": [[0.5, -130], [0.1, 0]]}, "must copy"),
        ({"input_shapes_original": [[1, 3, 16, 8]]}, r"but it is \(1, 3, 16, 8\)"),
        ({"output_shapes_original": [[1, 47]]}, r"but it is \(1, 47\)"),
        ({"output_shapes": [[4, 2, 4, 64]]}, "one batch size"),
        ({"output_dtypes": ["float32"]}, "float32"),
        ({"input_tensor_layout": "NCHW"}, "expected NHWC"),
    ],
)
def test_refused_manifests(tmp_path, changes, cause):
    build(tmp_path, **changes)
    with pytest.raises(ModelError, match=cause):
        read_spec(tmp_path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"outputs": []}, "1 outputs, but model.json lists 0"),
        ({"outputs": [(1, 4, 2, 64)]}, r"\(1, 4, 2, 64\) of 512 bytes in model.json"),
        ({"inputs": [(1, 12, 32, 4), (1536,)]}, "model.json lists 2 inputs"),
    ],
)
def test_program_out_of_step(tmp_path, changes, cause):
    build(tmp_path)
    with pytest.raises(ModelError, match=cause):
        read_spec(program(tmp_path, **changes))


@pytest.mark.parametrize("key", MANIFEST)
def test_any_damaged_field_loads_or_is_a_model_error(tmp_path, key):
    for junk in (None, "", "x", -1, 1e300, [], {}, [[]], [[0]], [[10**30] * 4], [["nan", "inf"]]):
        try:
            spec = read_spec(build(tmp_path, **{key: junk}))
        except ModelError:
            continue
        assert spec.inputs[0].unpadded_shape == (1, 8, 16, 3)


@pytest.mark.parametrize(
    "name", ["", "compiled_model_manifest.json", "compiled_model", "compiled_model/model.json"]
)
def test_compile_cli_layout(tmp_path, name):
    build(tmp_path, "compiled_model_manifest.json")
    build(tmp_path, "quantized_model_manifest.json", **UNCOMPILED)
    expected = program(tmp_path / "compiled_model")
    spec = read_spec(tmp_path / name)
    assert (spec.program, spec.outputs[0].name) == (expected, "out0")
    assert spec.postprocess_graph == expected.with_name("postprocess_graph.onnx")


@pytest.fixture
def zoo(tmp_path):
    model = tmp_path / "modèle/build/net/model"
    build(model / "1")
    build(model / "4", **BATCH_4)
    build(model / "quantized", **UNCOMPILED)
    save(tmp_path / "modèle/site/manifest.json", {"manifest_version": 3})
    yolo = {"stride": [16, 8], "anchors": [[2, 3], [1.25, 1.5]]}
    info = {"task_category": "ObjectDetection", "input_tensor_shape": [1, 3, 8, 16]}
    info |= {"input_color_format": "BGR", "labels": ["é"], "extra_kwargs": {"YOLO": yolo}}
    save(model / "model_info.json", info)
    return model


@pytest.mark.parametrize("level", range(5))
def test_zoo_layout(zoo, level):
    folder = [zoo, *zoo.parents][level]
    spec = read_spec(folder)
    assert (spec.path, spec.config_folders) == (zoo / "1/manifest.json", (folder, zoo / "1"))
    assert "batch 1" in spec.assumed["build"]
    found = spec.metadata
    assert (found.task, found.size, found.channels) == ("detect", (8, 16), "bgr")
    assert (found.labels, found.anchors) == (("é",), ((10, 12), (32, 48)))
    assert spec.metadata_origin == "model_info.json"


def test_a_damaged_build_is_not_passed_over(zoo):
    save(zoo / "1/manifest.json", json.dumps(MANIFEST)[:99])
    with pytest.raises(ModelError, match="cut off"):
        read_spec(zoo)


@pytest.mark.parametrize("names", [("a/1", "b/1"), ("runs/1", "runs/2")])
def test_several_models(tmp_path, names):
    for name in names:
        build(tmp_path / name)
    with pytest.raises(ModelError, match=f"2 models: {names[0]}.*{names[1]}"):
        read_spec(tmp_path)


def test_search_is_bounded(zoo, monkeypatch):
    monkeypatch.setattr(locate, "MAX_ENTRIES", 3)
    with pytest.raises(ModelError, match="too large to search"):
        read_spec(zoo)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.AXE", "axm files inside"),
        ("a.pt", "not a kind of file"),
        ("a.json", "not an Axelera manifest"),
        ("model.json", "manifest is missing"),
        ("a.zip", "not a zip"),
        ("a.onnx", "whole ONNX file"),
    ],
)
def test_wrong_files(tmp_path, name, cause):
    with pytest.raises(ModelError, match="no file or folder"):
        read_spec(tmp_path / name)
    with pytest.raises(ModelError, match=cause):
        read_spec(save(tmp_path / name, "{}"))


def test_packed_folder(tmp_path):
    build(tmp_path, edgerun_pack_version=1, model_lib_file="device_graph.onnx")
    spec = read_spec(tmp_path)
    assert (spec.format, spec.program) == ("packed", tmp_path / "device_graph.onnx")


def test_zip_from_windows_or_macos(tmp_path):
    members = {"m\\": "", "m\\1\\manifest.json": MANIFEST, "m\\1\\edgerun.toml": ""}
    members |= {"m\\1\\postprocess_graph.onnx": "graph", "__MACOSX/m/1/manifest.json": "\0"}
    path = zipped(tmp_path / "a.ZIP", members)
    spec = read_spec(path)
    assert (spec.path, spec.postprocess_graph.read_text()) == (path, "graph")
    assert settings_files(path) == []
    assert settings_files(path, spec) == [spec.program.with_name("edgerun.toml")]
    beside = save(tmp_path / "edgerun.toml", "")
    assert (
        settings_files(path, spec) == settings_files(path) == settings_files(tmp_path) == [beside]
    )
    spec.resources.cleanup()
    assert not spec.postprocess_graph.exists()


@pytest.mark.parametrize("name", ["n_axelera_model", "n_axelera_model/n.axm", "export.zip"])
def test_ultralytics_export(tmp_path, name):
    folder = tmp_path / "n_axelera_model"
    zipped(folder / "n.axm", {"manifest.json": MANIFEST})
    save(folder / "metadata.yaml", "task: detect\nimgsz:\n- 8\n- 16\nnames:\n  0: no\n  1: 1\n")
    shutil.make_archive(str(tmp_path / "export"), "zip", tmp_path, folder.name)
    spec = read_spec(tmp_path / name)
    spec.resources.cleanup()
    found = spec.metadata
    assert (found.task, found.size, found.labels) == ("detect", (8, 16), ("no", "1"))


@pytest.mark.parametrize(
    ("embedded", "task", "labels"),
    [({"task": "pose", "names": {"0": "a"}}, "pose", ("a",)), ({"task": {}}, None, None)],
)
def test_model_metadata(tmp_path, embedded, task, labels):
    found = read_spec(build(tmp_path, model_metadata=embedded)).metadata
    assert (found.task, found.labels) == (task, labels)


def encrypted(content):
    flags = content.index(b"PK\x01\x02") + 8
    return content[:flags] + b"\x01" + content[flags + 1 :]


@pytest.mark.parametrize(
    ("members", "edit", "cause"),
    [
        ({}, lambda content: content[:-30], "cut off"),
        ({}, lambda content: content[:60] + bytes(20) + content[80:], "damaged"),
        ({}, encrypted, "encrypted"),
        ({"../x": ""}, bytes, "outside"),
        ({"a\\..\\..\\x": ""}, bytes, "outside"),
        ({"big": "0" * 20_000}, bytes, "the limit is"),
        ({"manifest.json": "{"}, bytes, "given/a.axm/manifest.json is cut off"),
    ],
)
def test_refused_archives_leave_nothing(tmp_path, monkeypatch, members, edit, cause):
    monkeypatch.setattr(archive, "MAX_ARCHIVE_BYTES", 10_000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = zipped(tmp_path / "given/a.axm", {"manifest.json": MANIFEST} | members)
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(ModelError, match=cause):
        read_spec(path)
    assert list(tmp_path.iterdir()) == [path.parent]


INT8 = np.dtype(np.int8)
IMAGE = TensorSpec("x", (4, 8, 16, 4), INT8, (4, 8, 16, 3), ((0, 0),) * 3 + ((0, 1),), 0.5, -128)
HEAD = TensorSpec("y", (4, 2, 4, 6), INT8, (4, 2, 4, 6), scale=0.25)


@pytest.fixture
def version_2(tmp_path):
    program(tmp_path)
    return save(tmp_path / "manifest.json", {"manifest_version": "2.0"})


def test_version_2(version_2):
    graph = save(version_2.with_name("postprocess_graph.onnx"), "")
    replica = TensorSpec("x_1", (2048,), INT8, (2048,))
    spec = read_build(version_2.parent, describe=lambda _: Description((IMAGE, replica), (HEAD,)))
    assert [(t.source_shape, t.batch) for t in spec.fed_inputs + spec.outputs] == [
        ((1, 3, 8, 16), 4),
        ((1, 6, 2, 4), 4),
    ]
    assert (spec.preprocess_graph, spec.postprocess_graph) == (None, graph)
    assert "NCHW" in spec.assumed["manifest"]


def no_runtime(_):
    raise DeviceNotFound("axelera.runtime is not installed.")


@pytest.mark.parametrize(
    ("describe", "file", "cause"),
    [
        (None, "x", "not in use"),
        (no_runtime, "x", "not installed"),
        (lambda _: Description((IMAGE,), (replace(HEAD, scale=1.0),)), "x", "y at the defaults"),
        (lambda _: Description((IMAGE,), (HEAD,)), "tail.pt2", "tail.pt2"),
        (lambda _: Description((IMAGE,), (HEAD,)), "tail.onnx", "tail.onnx"),
    ],
)
def test_version_2_refused(version_2, describe, file, cause):
    save(version_2.with_name(file), "")
    with pytest.raises(ModelError, match=f"version 2.0.*{cause}"):
        read_build(version_2, describe=describe)


@pytest.mark.parametrize(
    ("name", "device", "source", "inputs", "last_output"),
    [
        ("forum-yolov5s", (1, 644, 656, 4), (1, 3, 640, 640), 1, (1, 255, 80, 80)),
        ("zoo-yolov5s", (1, 644, 656, 4), (1, 3, 640, 640), 1, (1, 255, 80, 80)),
        ("kitti-yolov8n", (1, 642, 656, 4), (1, 3, 640, 640), 1, (1, 3, 20, 20)),
        ("zoo-squeezenet", (1, 224, 224, 4), (1, 3, 224, 224), 1, (1, 1000)),
        ("pointnet", (1, 255, 16, 4), (1, 4, 255, 1), 2, (1, 8, 1, 1)),
    ],
)
def test_real_builds(data, name, device, source, inputs, last_output):
    spec = read_spec(data / "axelera" / name)
    assert (spec.inputs[0].shape, spec.inputs[0].source_shape) == (device, source)
    assert (len(spec.inputs), spec.outputs[-1].source_shape) == (inputs, last_output)


def test_real_zoo_folders(data):
    model = data / "axelera/zoo-yolov5s/build/yolov5s-v7-coco/yolov5s-v7-coco"
    spec = read_spec(model / "4")
    assert (spec.inputs[0].batch, spec.metadata.anchors[0]) == (4, (10, 13, 16, 30, 33, 23))
    with pytest.raises(ModelError, match="quantized but not compiled"):
        read_spec(model / "quantized")
