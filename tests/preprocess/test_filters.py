"""The antialiased resize, against Pillow."""

import cv2
import numpy as np
import PIL.Image
import pytest

from edgerun import Model
from edgerun.core.geometry import place
from edgerun.preprocess.filters import antialiased
from tests.support.hefs import Layer, write_hef
from tests.support.standins.hailo import Hailo

KINDS = {
    "noise": lambda random, shape: random.integers(0, 256, shape, np.uint8),
    "black and white": lambda random, shape: random.integers(0, 2, shape, np.uint8) * np.uint8(255),
    "ties": lambda random, shape: random.integers(100, 102, shape, np.uint8),
}


@pytest.fixture(params=["bilinear", "bicubic"])
def resample(request):
    return request.param


def pillow(pixels, height, width, resample):
    """Across and then down, which is the order of Pillow before 13."""
    image = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3].copy())
    for size in (width, image.height), (width, height):
        image = image.resize(size, PIL.Image.Resampling[resample.upper()])
    return np.asarray(image).reshape(height, width, -1)


def differences(ours, theirs):
    return np.abs(ours[..., :3].astype(int) - theirs).ravel()


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_any_size_to_any_other(kind, channels, resample):
    random, found = np.random.default_rng(channels), []
    for trial in range(60):
        size = tuple(random.integers(1, 70, 2).tolist())
        height, width = random.integers(1, (8, 40, 300)[trial % 3], 2).tolist()
        if trial % 4 == 0:  # simple ratios, at which sums tie
            height, width = (side * int(random.integers(2, 13)) // 2 for side in size)
        # A region of a larger image, whose other pixels must play no part.
        pixels = KINDS[kind](random, (height + 2, width + 7, channels))[1:-1, 3:-4]
        ours = antialiased(pixels, place((height, width), size, "stretch"), resample)
        found.append(differences(ours, pillow(pixels, *size, resample)))
    found = np.concatenate(found)
    assert found.max() <= 1
    # Bilinear weights are simple fractions, so more sums end on a half and may round either way.
    assert found.mean() < {"bicubic": 0.003, "bilinear": 0.006}[resample]


@pytest.mark.parametrize("kind", KINDS)
def test_a_crop_is_cut_from_the_whole_resize(kind, resample):
    random = np.random.default_rng(0)
    for height, width in [(1080, 1920), *random.integers(9, 400, (40, 2)).tolist()]:
        side = int(random.integers(8, 64))
        short = side + int(random.integers(1, 20))
        pixels = KINDS[kind](random, (height, width, 3))
        size = [short * length // min(height, width) for length in (height, width)]
        top, left = (round((length - side) / 2) for length in size)
        theirs = pillow(pixels, *size, resample)[top : top + side, left : left + side]
        ours = antialiased(
            pixels, place((height, width), (side, side), "crop", side / short), resample
        )
        assert differences(ours, theirs).max() <= 1


@pytest.mark.parametrize("shape", [(3, 9000, 3), (9000, 3, 3)])
def test_a_filter_of_thousands_of_pixels(shape, resample):
    pixels = KINDS["noise"](np.random.default_rng(0), shape)[::-1]
    ours = antialiased(pixels, place(shape[:2], (4, 4), "stretch"), resample)
    assert differences(ours, pillow(pixels, 4, 4, resample)).max() <= 1


@pytest.mark.parametrize("region", [None, (31, 7, 180, 101), (0, 50, 23, 120)])
@pytest.mark.parametrize("color", ["nv12", "i420"])
def test_a_yuv_frames_crop_is_that_of_its_bgr_picture(tmp_path, color, region):
    write_hef(tmp_path / "net.hef", [Layer("net/in", (32, 32, 3))], [Layer("net/out", (3, 5, 7))])
    frame, seen = KINDS["noise"](np.random.default_rng(0), (180, 202)), []
    chip = Hailo(lambda inputs: seen.append(inputs[0].copy()) or [np.zeros((3, 5, 7), np.uint8)])
    config = {"fit": "crop", "crop": 0.875, "resample": "bicubic"}
    with chip.installed(), Model(tmp_path / "net.hef", config=config) as model:
        model.predict(frame, color=color, region=region)
        bgr = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2BGR_{color.upper()}"))
        model.predict(bgr, region=region)
    assert differences(*seen[-2:]).max() <= 1
