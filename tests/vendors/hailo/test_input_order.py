"""Pictures go to the chip in its own order where the file allows it, and arrive the same."""

import numpy as np
import pytest

from edgerun import Model
from tests.support import plain
from tests.support.hefs import Layer, write_hef
from tests.support.standins.hailo import Hailo

OUTPUT = Layer("net/out", (3, 5, 7), scale=0.1)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
H10 = {"chip": "hailo10h", "compiler": "5.1.0", "header_version": 3}


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def watching(seen, **knobs):
    def compute(inputs):
        seen[:] = [each.copy() for each in inputs]
        return [np.zeros(OUTPUT.shape, np.uint8)]

    return Hailo(compute, **knobs)


@pytest.mark.parametrize(
    ("layer", "file", "is_reordered"),
    [
        (Layer("net/in", (40, 56, 3)), {}, False),
        (Layer("net/in", (40, 56, 3)), {"chip": "hailo8l"}, False),
        (Layer("net/in", (40, 8, 3)), {}, False),
        (Layer("net/in", (40, 56, 3), format="FCR"), {}, False),  # channels-last on the chip too
        (Layer("net/in", (40, 57, 3)), {}, True),  # padded to 64
        (Layer("net/in", (40, 56, 3), transposed=True), {}, True),
        (Layer("net/in", (40, 56, 3), "uint16", 255 / 65535), {}, True),
        (Layer("net/in", (40, 56, 3)), H10, True),
    ],
)
def test_which_files(tmp_path, layer, file, is_reordered):
    write_hef(tmp_path / "net.hef", [layer], [OUTPUT], **file)
    seen, rgb = [], noise(*layer.shape)
    chip = watching(seen, version="5.2.0" if file is H10 else "4.23.0")
    with chip.installed(), Model(tmp_path / "net.hef") as model:
        for send in lambda: model.predict(rgb, color="rgb"), lambda: model.run(rgb.astype("f4")):
            seen.clear()
            send()
            np.testing.assert_array_equal(np.round(seen[0] * layer.scale), rgb)
    assert chip.reordered == ["net/in"] * is_reordered


@pytest.mark.parametrize("resample", ["linear", "bicubic"])
@pytest.mark.parametrize(("scale", "zero_point"), [(1.0, 0), (0.0187, 114)])
def test_the_chip_sees_what_it_would_after_hailorts_reorder(tmp_path, scale, zero_point, resample):
    sizes = np.random.default_rng(0).integers(1, 200, (30, 2)).tolist()
    frames = [(noise(*size, (1, 3, 4)[index % 3]), "bgr") for index, size in enumerate(sizes)]
    frames += [(noise(120, 168, 3), "rgb"), (noise(90, 64), "nv12"), (noise(200, 3, 3), "bgr")]
    config, received, seen = {"fit": "letterbox", "resample": resample}, {}, []
    for order in "NHWC", "FCR":
        layer = Layer("net/in", (40, 56, 3), scale=scale, zero_point=zero_point, format=order)
        write_hef(tmp_path / "net.hef", [layer], [OUTPUT])
        with watching(seen).installed(), Model(tmp_path / "net.hef", config=config) as model:
            received[order] = []
            for pixels, color in frames:
                model.predict(pixels, color=color)
                received[order] += seen
    np.testing.assert_array_equal(received["NHWC"], received["FCR"])


def test_a_letterbox_whose_grey_differs_between_channels(tmp_path):
    write_hef(tmp_path / "net.hef", [Layer("net/in", (40, 56, 3), "uint8", 0.0187, 114)], [OUTPUT])
    seen, bgr = [], noise(40, 20, 3)
    with watching(seen).installed(), Model(tmp_path / "net.hef", config={"fit": "letterbox"}) as m:
        m.predict(bgr)
    tensor = plain.to_tensor(plain.letterbox(bgr, (40, 56))[0], MEAN, STD)
    np.testing.assert_array_equal(seen, plain.quantize(tensor, 0.0187, 114, (0,) * 8, np.uint8))


def test_each_of_several_inputs_has_its_own_order(tmp_path):
    layers = [Layer("net/a", (8, 12, 3)), Layer("net/b", (8, 16, 3)), Layer("net/c", (8, 16, 5))]
    write_hef(tmp_path / "net.hef", layers, [OUTPUT])
    seen, values = [], [noise(*layer.shape) for layer in layers]
    with watching(seen).installed() as chip, Model(tmp_path / "net.hef") as model:
        model.run(*(each.astype(np.float32) for each in values))
    assert chip.reordered == ["net/a", "net/c"]
    assert all(map(np.array_equal, seen, values))


@pytest.mark.parametrize("name", ["yolov8n_nms_320_h8", "yolov5n_seg_h8", "mobilenet_v2_11cls_h8"])
def test_real_files(data, name):
    with Hailo().installed() as chip, Model(data / "hef" / f"{name}.hef") as model:
        model.run(np.zeros(model.info.source_inputs[0].shape, np.float32))
    assert chip.reordered == []
