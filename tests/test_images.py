"""Pictures as people have them."""

import io
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from edgerun import InputError, images
from edgerun.images import list_images, load_bgr, save_image

RGB = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8), (67, 45))
KINDS = ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"]


def encoded(kind, mode="RGB", orientation=None, **options):
    if orientation:
        options["exif"] = PIL.Image.Exif()
        options["exif"][0x0112] = orientation
    PIL.Image.fromarray(RGB).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def as_pillow_shows(data):
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data)))
    return np.asarray(upright.convert("RGB"))[..., ::-1]


@pytest.fixture(autouse=True)
def _warn_again():
    images._warn_once.cache_clear()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_every_orientation(kind, orientation):
    data = encoded(kind, orientation=min(orientation, 8) if kind == "AVIF" else orientation)
    np.testing.assert_array_equal(load_bgr(data), as_pillow_shows(data))
    np.testing.assert_array_equal(load_bgr(PIL.Image.open(io.BytesIO(data))), as_pillow_shows(data))


@pytest.mark.parametrize(
    "options",
    [{"mode": "L"}, {"mode": "CMYK"}, {"progressive": True}, {"keep_rgb": True, "subsampling": 0}]
    + [{"subsampling": number} for number in range(3)],
)
def test_every_kind_of_jpeg_has_pillows_pixels(options):
    data = encoded("JPEG", **options)
    np.testing.assert_array_equal(load_bgr(data + b"a trailer"), as_pillow_shows(data))
    with pytest.raises(InputError, match="truncated"):
        load_bgr(data[:-200])


@pytest.mark.parametrize("mode", ["L", "RGBA"])
def test_a_rotated_tiff_file_is_upright(tmp_path, mode):
    (tmp_path / "a.tif").write_bytes(encoded("TIFF", mode, orientation=6))
    expected = np.rot90(load_bgr(encoded("PNG", mode)), -1)
    np.testing.assert_array_equal(load_bgr(tmp_path / "a.tif"), expected)
    with PIL.Image.open(tmp_path / "a.tif") as opened:
        for _ in "before Pillow has loaded it", "and after":
            np.testing.assert_array_equal(load_bgr(opened), expected)
        assert opened.filename == str(tmp_path / "a.tif")


def test_a_jpeg_file_gives_the_answer_of_its_pixels(shapes, scene):
    data = cv2.imencode(".jpg", scene.image)[1].tobytes()
    assert images.load_image(data).pixels.shape[2] == 4  # it was not copied out of Pillow
    np.testing.assert_array_equal(
        shapes.predict(data).raw, shapes.predict(as_pillow_shows(data)).raw
    )


def test_mistyped_exif(data):
    assert load_bgr(data / "media/mistyped-exif.jpg").shape == (320, 180, 3)


def test_shapes_are_found_in_12_bit_grey(data, shapes, caplog):
    path = data / "media/grey-12-bit.png"
    expected = shapes.predict((cv2.imread(str(path), cv2.IMREAD_UNCHANGED) >> 4).astype(np.uint8))
    assert shapes.predict(path).labels == expected.labels != []
    assert "read as 12 bits" in caplog.text


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_grey_of_any_depth(bits, suffix, caplog):
    data = cv2.imencode(suffix, RGB[..., 0].astype(np.uint16) << bits - 8)[1].tobytes()
    for _ in range(2):
        np.testing.assert_array_equal(load_bgr(data)[..., 0], RGB[..., 0])
    assert caplog.text.count(f"read as {bits} bits") == (bits < 16)


@pytest.mark.parametrize("suffix", [".png", ".ppm"])
def test_12_bit_colour_is_named(caplog, suffix):
    images._warn_once.cache_clear()
    load_bgr(cv2.imencode(suffix, RGB.astype(np.uint16) << 4)[1].tobytes())
    assert "16-bit colour" in caplog.text


def test_a_folder_is_read_or_says_what_it_leaves_out(tmp_path, caplog):
    for name, kind in ("a.avif", "AVIF"), ("b.GIF", "GIF"), ("c.jfif", "JPEG"):
        (tmp_path / name).write_bytes(encoded(kind))
    for name in "d.HEIC", "e.heic", "notes.txt":
        (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic")
    assert [load_bgr(path).shape for path in list_images([tmp_path])] == [RGB.shape] * 3
    assert "'d.HEIC' and 1 more" in caplog.text
    with pytest.raises(InputError, match="HEIC has to be converted"):
        load_bgr(tmp_path / "d.HEIC")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_picture_is_read_or_refused(kind):
    random, whole, refused = np.random.default_rng(1), encoded(kind, orientation=6), 0
    for _ in range(150):
        data = np.frombuffer(whole, np.uint8).copy()
        data[random.integers(0, random.choice([40, 200, len(data)]), 3)] = random.bytes(3)[0]
        try:
            pixels = load_bgr(
                data[: random.choice([len(data), random.integers(len(data))])].tobytes()
            )
            assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)
        except InputError:
            refused += 1
    assert 0 < refused < 150


@pytest.mark.parametrize(
    "suffix", [".png", ".jpg", ".bmp", ".gif", ".ppm", ".tif", ".webp", ".avif"]
)
def test_a_saved_picture_opens_and_is_kept_on_request(tmp_path, suffix):
    path = Path(tmp_path, "a").with_suffix(suffix)
    save_image(path, RGB // 2, overwrite=False)
    save_image(path, RGB)
    assert np.abs(load_bgr(path) - RGB.astype(int)).mean() < 8
    if suffix not in (".gif", ".avif"):
        assert np.abs(cv2.imread(str(path)) - RGB.astype(int)).mean() < 8
    with pytest.raises(InputError, match="--overwrite"):
        save_image(path, RGB, overwrite=False)


def test_a_video_given_as_a_picture_points_to_stream(tmp_path):
    for name, points_to_stream in ("door.MP4", True), ("notes.txt", False):
        (tmp_path / name).write_bytes(b"\0\0\0\x18ftypisom")
        with pytest.raises(InputError, match="Cannot decode") as caught:
            load_bgr(tmp_path / name)
        assert ("model.stream" in str(caught.value)) == points_to_stream
