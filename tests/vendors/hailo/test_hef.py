import json
import random
from dataclasses import astuple, replace

import numpy as np
import pytest

from edgerun.errors import EdgerunError, ModelError
from edgerun.loading.files import read_spec
from edgerun.vendors.hailo import hef_container
from edgerun.vendors.hailo.hef import open_hef
from edgerun.vendors.hailo.hef_container import verify_hef
from edgerun.vendors.hailo.runtime import refusal
from edgerun.vendors.hailo.spec import HefSpec
from tests.support.hefs import Group, Layer, Level, Nms, wrap, write_hef

TOO_OLD = "mnist_outdated_h8"
RUNNABLE = [
    "lightface_slim_h10",
    "mobilenet_v2_11cls_h8",
    "xfeat_2ctx_h8",
    "yolov5n_seg_h8",
    "yolov8n_nms_320_h8",
    "yolov8s_nms_h8l_metadata_only",
]
HEADER_SIZES = {0: 32, 1: 28, 2: 44, 3: 56}
# Neither sizes nor the checksum. In version 3: the padding, and a second hash of the protobuf.
UNCHECKED = {0: range(12, 16), 1: range(24, 28), 2: range(28, 44)}
UNCHECKED[3] = [*range(28, 32), *range(40, 56)]
YUV = {"NV12": "nv12", "NV21": "nv21", "I420": "i420", "YUY2": "yuyv"}

IMAGE = [Layer("net/input", (64, 96, 3))]
PLAIN = [Layer("net/z", (8, 12, 5), "uint16", 0.25, 300, "FCR"), Layer("net/a", (7,), scale=0.5)]


def heads(*channels):
    return [
        Layer(f"net/conv{stride}_{i}", (64 // stride, 96 // stride, count), scale=stride / 64)
        for stride in (8, 16, 32)
        for i, count in enumerate(channels)
    ]


V5, V8, YOLOX = heads(21), heads(64, 2), heads(4, 1, 2)
SEG = [Layer("net/proto", (16, 24, 32)), *heads(117)]
CHIP_NMS = Layer("net/nms1", (6, 5, 20), "uint16", format="NMS")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.hef"


def real(data, name):
    expected = (data / "hef" / f"{name}.expected.json").read_text(encoding="utf-8")
    return data / "hef" / f"{name}.hef", json.loads(expected)


def assert_shows(spec, infer_model):
    for side in ("inputs", "outputs"):
        for tensor, stream in zip(getattr(spec, side), infer_model[side], strict=True):
            dtype = "UINT8" if "BYTE_MASK" in stream["format_order"] else stream["format_type"]
            assert (tensor.name, list(tensor.shape)) == (stream["name"], stream["shape"])
            assert tensor.dtype == dtype.lower()
            assert tensor.source_shape == tensor.frame.shape == (1, *stream["shape"])
            assert tensor.yuv == YUV.get(stream["format_order"])
            (numbers,) = stream["quant_infos"]
            if tensor.name.endswith(("_softmax", "_argmax")):  # HailoRT shows its input's numbers
                assert (tensor.scale, tensor.zero_point) == (1, 0)
            elif numbers["qp_scale"]:
                assert (tensor.scale, tensor.zero_point) == (numbers["qp_scale"], numbers["qp_zp"])
            else:
                assert tensor.is_per_channel
    has_nms = spec.nms and spec.nms.layout != "boxes_only"
    marked = [index for index, stream in enumerate(infer_model["outputs"]) if stream["is_nms"]]
    assert marked == ([spec.nms.output] if has_nms else [])


def assert_is_layer(found, layer, per_channel):
    per_channel = per_channel and layer["direction"] == "output"
    scale = tuple(layer["qp_scales"]) if per_channel else layer["qp_scale"]
    zero_point = (per_channel and tuple(layer["qp_zps"])) or layer["qp_zp"]
    assert (found.name, found.scale, found.zero_point) == (layer["name"], scale, zero_point)
    assert found.grid == (layer["height"], layer["width"], layer["features"])


@pytest.mark.parametrize("name", [*RUNNABLE, TOO_OLD])
def test_real_container(data, name):
    path, expected = real(data, name)
    file, container = open_hef(path), expected["container"]
    sizes = [container[key] for key in ("header_version", "header_size", "proto_size")]
    assert astuple(file.header) == (*sizes, expected["size"], bytes.fromhex(container["checksum"]))
    assert file.root.header.architecture == container["hw_arch"]
    assert file.root.header.compiler == container["sdk_version"]
    assert list(file.extensions) == container["extensions"]
    assert [extension.id for extension in file.root.optional] == container["optional_extensions"]
    for group, known in zip(file.groups(), container["network_groups"], strict=True):
        assert (group.name, len(group.core.contexts)) == (known["name"], known["contexts"])
        for found, layer in zip(file.layers(group), known["boundary_layers"], strict=True):
            assert_is_layer(found, layer, 25 in container["extensions"])
            assert found.is_output == (layer["direction"] == "output")
            assert (found.format, found.value_bytes) == (layer["format"], layer["data_bytes"])
            assert found.pad == layer.get("pad_index", found.pad)


@pytest.mark.parametrize("name", RUNNABLE)
def test_real_spec(data, name):
    path, expected = real(data, name)
    spec, container = read_spec(path), expected["container"]
    assert_shows(spec, expected["runtime"]["infer_model"])
    (group,) = container["network_groups"]
    assert spec.hef == HefSpec(
        {1: "hailo8", 3: "hailo8l", 103: "hailo10h"}[container["hw_arch"]],
        container["sdk_version"].removeprefix("sdk-version: ").split(",")[0],
        container["header_version"],
        tuple(container["extensions"]),
        group["name"],
        tuple(each["name"] for each in expected["runtime"]["network_groups"]),
    )
    layers = {layer["name"]: layer for layer in group["boundary_layers"]}
    for tensor in spec.nms.heads if spec.nms else spec.outputs:
        if len(tensor.shape) == 3:
            assert_is_layer(tensor, layers[tensor.name], 25 in container["extensions"])
    assert (spec.nms is not None) == ("nms_op" in group)
    if nms := spec.nms:
        op = group["nms_op"]
        assert (nms.kind, nms.layout, nms.background) == (op["kind"], "by_class", None)
        assert (nms.classes, nms.max_per_class) == (op["classes"], op["max_proposals_per_class"])
        assert nms.score_threshold == op["score_threshold"]
        assert nms.iou_threshold == op["iou_threshold"]
        assert nms.image_size == (op["image_height"], op["image_width"])
        names = [head.name for head in nms.heads]
        assert op["decoders"] == [
            {"stride": each.stride, "reg_layer": names[each.boxes], "cls_layer": names[each.scores]}
            for each in nms.levels
        ]


def test_real_old_file_is_intact_but_refused_from_4_21(data):
    path, _ = real(data, TOO_OLD)
    verify_hef(path)
    hef = read_spec(path).hef
    assert refusal(hef, "hailo8", (4, 20, 0)) is None
    assert "3.22.1, is too old" in refusal(hef, "hailo8", (4, 21, 0))


def test_a_file_without_extension_26_is_too_old_for_4_21(path):
    write_hef(path, IMAGE, PLAIN, extensions=[0], compiler="3.20.0")
    assert "3.20.0, is too old" in refusal(read_spec(path).hef, None, (4, 21, 0))


WRITTEN = {
    "plain": (IMAGE, PLAIN, None),
    "inputs": ([*IMAGE, Layer("net/b", (9,), "uint16", 0.1, 7)], PLAIN, None),
    "rgbx": ([Layer("net/input", (64, 96, 4), format="FCR")], PLAIN, None),
    "nv12": ([Layer("net/input", (32, 96, 3), format="NV12")], V5, Nms("yolov5", 2)),
    "yuy2": ([Layer("net/input", (64, 96, 2), format="YUY2")], PLAIN, None),
    "nv21 planes": ([Layer("net/input", (32, 96, 3), format="NV21", planes=True)], PLAIN, None),
    "i420 planes": ([Layer("net/input", (32, 96, 3), format="I420", planes=True)], PLAIN, None),
    "map": (IMAGE, [Layer("net/map", (8, 12))], None),
    "mux": (IMAGE, [replace(layer, mux=True) for layer in V5] + PLAIN, None),
    "transposed": (IMAGE, [replace(layer, transposed=True) for layer in PLAIN], None),
    "softmax": (IMAGE, [replace(layer, logits="softmax") for layer in PLAIN], None),
    "argmax": (IMAGE, [replace(layer, logits="argmax") for layer in PLAIN], None),
    "on chip": (IMAGE, [*PLAIN, CHIP_NMS], None),
    "on chip, split": (IMAGE, [replace(CHIP_NMS, parts=3), *PLAIN], None),
    "iou": (IMAGE, [CHIP_NMS], Nms("iou", 6)),
    "ssd": (IMAGE, V8, Nms("ssd", 3, background=0)),
    "v5 and more": (IMAGE, [*PLAIN, V5[0]], Nms("yolov5", 2, (Level(8, 2, anchors=(1, 2) * 3),))),
    "v5 boxes": (IMAGE, V5, Nms("yolov5", 2, boxes_only=True)),
    "v5 seg": (IMAGE, SEG, Nms("yolov5_seg", 2, prototypes=0, mask_threshold=0.25)),
    "v8": (IMAGE, V8, Nms("yolov8", 2, image_size=(640, 320), max_per_class=7)),
    "v8 boxes": (IMAGE, V8, Nms("yolov8", 2, boxes_only=True)),
    "yolox": (IMAGE, YOLOX, Nms("yolox", 2)),
}


def write_case(path, case, **options):
    inputs, outputs, nms = WRITTEN[case]
    return write_hef(path, inputs, outputs, nms=nms, **options)


@pytest.mark.parametrize("chip", ["hailo8", "hailo8l", "hailo10h"])
@pytest.mark.parametrize("case", WRITTEN)
def test_written_files_round_trip(path, case, chip):
    runtime = write_case(path, case, chip=chip)
    spec = read_spec(path, {"mask_areas": 2})  # as in HailoRT, until it is told otherwise
    assert_shows(spec, runtime["infer_model"])
    assert spec.hef.chip == chip
    assert json.loads(path.with_suffix(".expected.json").read_text())["runtime"] == runtime


@pytest.mark.parametrize("version", HEADER_SIZES)
def test_header_versions(tmp_path, version):
    path = tmp_path / "Net.HEF"
    write_hef(path, IMAGE, PLAIN, header_version=version, compiler="sdk-version: 5.4.0, git: 1.2.3")
    spec = read_spec(path)
    assert (spec.format, spec.program, spec.config_folders) == ("hef", path, (tmp_path,))
    assert spec.hef == HefSpec("hailo8", "5.4.0", version, (0, 3, 26), "net", ("net",))


@pytest.mark.parametrize(
    ("case", "layout", "shape", "dtype"),
    [
        ("v8", "by_score", (2 + 22 * 14,), "uint8"),
        ("v5 seg", "byte_mask", (2 + 38 * 200 + 8 * 64 * 96,), "uint8"),
        ("v5 boxes", "boxes_only", (1, 378, 7), "float32"),
        ("v8 boxes", "boxes_only", (1, 126, 6), "float32"),
        ("on chip", "by_class", (606,), "float32"),
    ],
)
def test_by_score_applies_where_the_runtime_has_it(path, case, layout, shape, dtype):
    write_case(path, case)
    spec = read_spec(path, {"nms_by_score": True})
    output = spec.outputs[spec.nms.output]
    assert (spec.nms.layout, output.shape, output.dtype) == (layout, shape, dtype)
    assert (spec.nms.score_threshold is None) == (layout in ("boxes_only", "by_class"))


@pytest.mark.parametrize(
    ("case", "last_level", "details"),
    [
        ("nv12", (32, 2, None, None, (116, 90, 156, 198, 373, 326)), {"image_size": (64, 96)}),
        ("v8", (32, 4, 5, None, ()), {"image_size": (640, 320), "max_per_class": 7}),
        ("yolox", (32, 6, 8, 7, ()), {"score_threshold": 0.2, "iou_threshold": 0.6}),
        (
            "v5 seg",
            (32, 3, None, None, (116, 90, 156, 198, 373, 326)),
            {"prototypes": 0, "mask_threshold": 0.25},
        ),
    ],
)
def test_hidden_heads(path, case, last_level, details):
    write_case(path, case)
    nms = read_spec(path).nms
    assert [(head.name, head.shape, head.scale) for head in nms.heads] == [
        (layer.name, layer.shape, layer.scale) for layer in WRITTEN[case][1]
    ]
    assert astuple(nms.levels[-1]) == last_level
    assert {key: getattr(nms, key) for key in details} == details


def test_per_channel_numbers_count_only_with_their_extension(path):
    outputs = [Layer("net/out", (2, 2, 3), scale=(0.5, 0.25, 2.0), zero_point=(1, 2, 3))]
    write_hef(path, IMAGE, outputs)
    spec = read_spec(path)
    assert spec.outputs[0].dequantize(np.full(3, 5, np.uint8)).tolist() == [2, 0.75, 4]
    assert not spec.inputs[0].is_per_channel
    write_hef(path, IMAGE, outputs, extensions=[26])
    (output,) = read_spec(path).outputs
    assert (output.scale, output.zero_point) == (0.5, 1)


def test_groups(path):
    runtime = write_hef(path, IMAGE, PLAIN, groups=["a", Group("b", IMAGE, V5, Nms("yolov5", 2))])
    for name in "ab":
        spec = read_spec(path, {"network_group": name})
        assert_shows(spec, runtime["infer_models"][name])
        assert (spec.hef.group, spec.hef.groups) == (name, ("a", "b"))
    with pytest.raises(ModelError, match=r"""several.*'a', 'b'.*device_options={"network_group"""):
        read_spec(path)
    with pytest.raises(ModelError, match=r"no group 'c'.*'a', 'b'"):
        read_spec(path, {"network_group": "c"})


@pytest.mark.parametrize("read", [read_spec, verify_hef])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda good: b"", "is empty"),
        (lambda good: good[:2], "cut off in its header"),
        (lambda good: good[:30], "cut off in its header"),
        (lambda good: good[:-1], "cut off: it has"),
        (lambda good: good + b"\n", "too long"),
        (lambda good: good[:-1] + b"?", "checksum"),
        (lambda good: good[:7] + b"\x04" + good[8:], "header version 4"),
        (lambda good: b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda good: b"\x08\x07\x12\x07pytorch", "not a HEF"),
    ],
)
def test_broken_files(path, read, spoil, cause):
    write_hef(path, IMAGE, PLAIN)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ModelError, match=rf"net\.hef.*{cause}"):
        read(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"chip": 0}, "early revision"),
        ({"chip": 104}, "unknown architecture 104"),
        ({"extensions": [26, 99]}, "unknown extension 99"),
        ({"inputs": []}, "0 inputs"),
        ({"outputs": [Layer("x", (3,), "uint32")]}, "4 bytes a value"),
        ({"outputs": [Layer("x", (3,), scale=0.0)]}, "not a quantization"),
        ({"outputs": [Layer("x", (1 << 15,) * 3)]}, "past the limit"),
        ({"outputs": [Layer(str(n), (1,)) for n in range(256)]}, "limit of 256"),
        ({"outputs": [CHIP_NMS, replace(CHIP_NMS, name="other")]}, "2 NMS outputs"),
        ({"outputs": V8, "nms": Nms("yolov8", 0)}, "0 classes"),
        ({"outputs": V8, "nms": Nms("yolov8", 2, score_threshold=np.nan)}, "thresholds"),
        ({"outputs": V8, "nms": Nms("yolov8", 2, image_size=(0, 640))}, "images of"),
        ({"outputs": V8, "nms": Nms("yolov8", 2, (Level(8, 0, 9),))}, "connected to no layer"),
        ({"nms": Nms("yolov5", 2, (Level(8, 0, anchors=(1, 2, 3)),))}, "do not pair"),
    ],
)
def test_intact_files_that_cannot_run(path, options, cause):
    write_hef(path, **{"inputs": IMAGE, "outputs": PLAIN} | options)
    verify_hef(path)
    with pytest.raises(ModelError, match=rf"net\.hef.*{cause}"):
        read_spec(path)


@pytest.mark.parametrize(("protobuf", "cause"), [(b"", "no network"), (b"\xff", "decoded")])
def test_intact_files_without_metadata(path, protobuf, cause):
    path.write_bytes(wrap(protobuf, 2))
    with pytest.raises(ModelError, match=rf"net\.hef.*{cause}"):
        read_spec(path)


@pytest.mark.parametrize("limit", ["MAX_HEF_BYTES", "MAX_PROTOBUF_BYTES"])
def test_size_limits(path, monkeypatch, limit):
    write_hef(path, IMAGE, PLAIN)
    monkeypatch.setattr(hef_container, limit, 100)
    with pytest.raises(ModelError, match="the limit is 100"):
        read_spec(path)


def is_read(path, content):
    """Anything but a spec or an EdgerunError fails the test."""
    path.write_bytes(content)
    try:
        read_spec(path)
    except EdgerunError:
        return False
    return True


def flip(content, place, rng):
    changed = bytearray(content)
    changed[place] ^= rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
    return bytes(changed)


def protobuf_of(content):
    return content[HEADER_SIZES[content[7]] :][: int.from_bytes(content[8:12], "big")]


def check_damage_is_refused(path, good, rng):
    for size in [0, 11, 40, len(good) - 1, *rng.sample(range(len(good)), 8)]:
        assert not is_read(path, good[:size]), size
    for place in [*range(HEADER_SIZES[good[7]]), *rng.sample(range(len(good)), 12)]:
        if place not in UNCHECKED[good[7]]:
            assert not is_read(path, flip(good, place, rng)), place


@pytest.mark.parametrize("name", [*RUNNABLE, TOO_OLD])
def test_damage_to_real_files_is_refused(data, path, name):
    check_damage_is_refused(path, real(data, name)[0].read_bytes(), random.Random(name))


@pytest.mark.parametrize("version", HEADER_SIZES)
def test_damage_to_written_files_is_refused(path, version):
    write_case(path, "v8", header_version=version)
    check_damage_is_refused(path, path.read_bytes(), random.Random(version))


@pytest.mark.parametrize("name", RUNNABLE)
def test_real_metadata_damaged_under_a_true_checksum(data, path, name):
    source, expected = real(data, name)
    protobuf, rng = protobuf_of(source.read_bytes()), random.Random(name)
    assert is_read(path, wrap(protobuf, 2))
    # Most of a protobuf is the chip's program, so aim at the bytes around the layers' names.
    layers = expected["container"]["network_groups"][0]["boundary_layers"]
    names = [protobuf.index(layer["name"].encode()) for layer in layers]
    places = [(rng.choice(names) + rng.randrange(-20, 140)) % len(protobuf) for _ in range(70)]
    damaged = (flip(protobuf, place, rng) for place in [*places, *range(-10, 10)])
    assert {is_read(path, wrap(each, 2)) for each in damaged} == {True, False}
    assert not is_read(path, wrap(protobuf[: len(protobuf) // 2], 2))


@pytest.mark.parametrize("case", WRITTEN)
def test_written_metadata_damaged_under_a_true_checksum(path, case):
    write_case(path, case)
    protobuf, rng = protobuf_of(path.read_bytes()), random.Random(case)
    damaged = (flip(protobuf, rng.randrange(len(protobuf)), rng) for _ in range(150))
    assert {is_read(path, wrap(each, 2)) for each in damaged} == {True, False}
