"""Image to device bytes, against the vendor's formula in NumPy."""

import platform

import cv2
import numpy as np
import pytest

from edgerun.core.geometry import place
from edgerun.core.spec import TensorSpec
from edgerun.images import load_image
from edgerun.preprocess.config import IMAGENET, RAW_PIXELS, UNIT, PreprocessConfig
from edgerun.preprocess.painter import Painter
from tests.support import plain

SIZE = (48, 64)
YOLO_PADDING = (0, 0, 2, 2, 2, 14, 0, 1)
# name: dtype, scale, zero point, padding, normalization
INPUTS = {
    "forum": (np.int8, 0.003913902677595615, -128, YOLO_PADDING, UNIT),
    "kitti": (np.int8, 0.003921329043805599, -130, (0, 0, 1, 1, 1, 15, 0, 1), UNIT),
    "squeezenet": (np.int8, 0.018718454986810684, -14, (0,) * 7 + (1,), IMAGENET),
    "every axis": (np.int8, 1 / 255, -128, (1, 2, 3, 1, 0, 5, 1, 0), UNIT),
    "wide pixels": (np.int8, 0.005, -100, (0, 0, 0, 0, 0, 0, 2, 59), UNIT),
    "raw bytes": (np.uint8, 1.0, 0, (0,) * 8, RAW_PIXELS),
    "sixteen bits": (np.uint16, 1e-4, 22000, (0,) * 8, IMAGENET),
}


def paint(image, name="forum", color="bgr", channels="rgb", count=3):
    dtype, scale, zero_point, padding, normalization = INPUTS[name]
    pairs = np.reshape(padding, (4, 2))
    shape = tuple((np.array([1, *SIZE, count]) + pairs.sum(1)).tolist())
    pairs = tuple(map(tuple, pairs.tolist()))
    tensor = TensorSpec("x", shape, np.dtype(dtype), (1, count, *SIZE), pairs, scale, zero_point)
    guarded = np.full(np.prod(shape) + 64, 77, dtype)  # stale bytes, with a margin at each end
    buffer = guarded[32:-32].reshape(shape)
    painter = Painter(tensor, PreprocessConfig("letterbox", channels, normalization))
    frame = load_image(image, color)
    painter.paint(frame, place(frame.size, SIZE, "letterbox"), buffer)
    assert (guarded[:32] == 77).all()
    assert (guarded[-32:] == 77).all()
    return buffer


def formula(picture, name):
    dtype, scale, zero_point, padding, normalization = INPUTS[name]
    tensor = plain.to_tensor(picture, normalization.mean, normalization.std)
    return plain.quantize(tensor, scale, zero_point, padding, dtype)


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("size", [(48, 64), (30, 64), (48, 17), (1, 64), (48, 1)])
def test_without_resizing_the_bytes_are_the_formulas(name, size):
    image = noise(1, *size, 3)
    np.testing.assert_array_equal(
        paint(image, name), formula(plain.letterbox(image, SIZE)[0], name)
    )


@pytest.mark.parametrize("name", INPUTS)
def test_any_size_is_within_one_step_of_resize_rounding(name):
    random = np.random.default_rng(2)
    sizes = [(36 * factor, 64 * factor) for factor in range(2, 9)] + [(144, 33), (1, 1), (2, 900)]
    for seed, size in enumerate(sizes + random.integers(1, 300, (25, 2)).tolist()):
        image = noise(seed, *size, 3)
        picture = plain.letterbox(image, SIZE)[0]
        darker, lighter = (np.clip(picture.astype(int) + step, 0, 255) for step in (-1, 1))
        ours = paint(image, name)
        assert (formula(darker, name) <= ours).all(), size
        assert (ours <= formula(lighter, name)).all(), size


def test_halving_rounds_as_opencv_does():
    image = noise(3, 72, 128, 3)
    np.testing.assert_array_equal(paint(image), formula(plain.letterbox(image, SIZE)[0], "forum"))


@pytest.mark.parametrize("name", ["forum", "kitti", "raw bytes", "sixteen bits"])
@pytest.mark.parametrize("size", [(40, 64), (80, 128), (120, 192), (51, 77)])
def test_every_kind_of_array_gives_the_same_bytes(name, size):
    image = noise(4, *size, 3)
    expected = paint(image, name)
    frozen = image.copy()
    frozen.flags.writeable = False
    kinds = {
        "read-only": frozen,
        "bgra": np.dstack([image, noise(5, *size)]),
        "a crop": np.pad(image, ((3, 1), (2, 5), (0, 0)))[3:-1, 2:-5],
        "upside down": image[::-1].copy()[::-1],
        "every other column": np.repeat(image, 2, 1)[:, ::2],
        "planar": np.asfortranarray(image),
    }
    for kind, array in kinds.items():
        np.testing.assert_array_equal(paint(array, name), expected, kind)
    np.testing.assert_array_equal(paint(image[..., ::-1], name, color="rgb"), expected)
    grey = image[..., :1]
    np.testing.assert_array_equal(paint(grey, name), paint(np.repeat(grey, 3, 2), name))


def test_a_network_trained_on_bgr_gets_bgr():
    image = noise(6, *SIZE, 3)
    np.testing.assert_array_equal(paint(image, "raw bytes", channels="bgr")[0], image)


@pytest.mark.parametrize("name", ["forum", "kitti"])
def test_a_grey_network_gets_luminance(name):
    image = noise(7, *SIZE, 3)
    _, scale, zero_point, padding, _ = INPUTS[name]
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[None, None] / np.float32(255)
    expected = plain.quantize(grey, scale, zero_point, padding)
    np.testing.assert_array_equal(paint(image, name, count=1), expected)
    np.testing.assert_array_equal(paint(image[..., ::-1], name, color="rgb", count=1), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_float_inputs_are_planar(dtype):
    image, shape = noise(8, 144, 111, 3), (1, 3, *SIZE)
    buffer = np.ones(shape, dtype)
    tensor = TensorSpec("x", shape, np.dtype(dtype), shape, channels_last=False)
    painter = Painter(tensor, PreprocessConfig("letterbox", "rgb", UNIT))
    painter.paint(load_image(image), place(image.shape[:2], SIZE, "letterbox"), buffer)
    expected = plain.to_tensor(plain.letterbox(image, SIZE)[0]).astype(dtype)
    np.testing.assert_array_equal(buffer, expected)


def test_the_way_back_undoes_the_letterbox():
    random = np.random.default_rng(9)
    for height, width, *size in random.integers(1, 2000, (200, 4)).tolist():
        _, gain, offset = plain.letterbox(np.zeros((height, width), np.uint8), size)
        back_gain, shift, low, high = place((height, width), tuple(size), "letterbox").way_back
        point = random.uniform(0, (width, height))
        np.testing.assert_allclose((point * gain + offset) * back_gain + shift, point, atol=0.3)
        assert (low.tolist(), high.tolist()) == ([0, 0], [width, height])


def camera_frame(color, seed, height, width):
    """Mid-range, since edgerun clips colours after resizing and OpenCV before."""
    shape = (height, width, 2) if color == "yuyv" else (height * 3 // 2, width)
    frame = np.random.default_rng(seed).integers(100, 156, shape, np.uint8)
    return frame, cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2BGR_{color.upper()}"))


@pytest.mark.parametrize("color", ["nv12", "i420", "yuyv"])
@pytest.mark.parametrize("name", ["forum", "kitti", "raw bytes", "sixteen bits"])
def test_camera_frames_equal_conversion_then_resize(color, name):
    for size in (36, 64), (108, 192), (180, 320), (48, 2):  # sampled on pixels' centres
        frame, _ = camera_frame(color, 1, *size)
        frame = noise(1, *frame.shape)
        bgr = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2BGR_{color.upper()}"))
        np.testing.assert_array_equal(paint(frame, name, color), paint(bgr, name))
    for seed, size in enumerate(np.random.default_rng(0).integers(1, 150, (20, 2)) * 2):
        frame, bgr = camera_frame(color, seed, *size)
        wider = np.pad(frame, [(0, 0), (0, 6), (0, 0)][: frame.ndim])[:, :-6]  # a padded row
        ours, theirs = paint(wider, "raw bytes", color), paint(bgr, "raw bytes")
        # Y and U are each off by under a step, which the conversion multiplies by 1.2 and 2.
        assert np.abs(ours.astype(int) - theirs).max() <= 3


def test_resizing_gives_opencvs_bytes():
    random, same = np.random.default_rng(10), []
    for seed, size in enumerate(random.integers(50, 400, (30, 2)).tolist()):
        image = noise(seed, *size, 3)
        same.append(paint(image, "raw bytes", channels="bgr")[0] == plain.letterbox(image, SIZE)[0])
    assert np.mean(same) > (
        0.999 if platform.machine() == "x86_64" else 0.7
    )  # Arm's rounds otherwise
