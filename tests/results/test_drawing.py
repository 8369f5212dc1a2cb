import itertools

import cv2
import numpy as np
import pytest

from edgerun import InputError, Result
from edgerun.results.drawing import color_of

SIZE = (200, 300)


def blank(size=SIZE):
    return np.zeros((*size, 3), np.uint8)


def test_the_first_twenty_classes_differ_clearly():
    colors = np.array([[color_of(class_id) for class_id in range(20)]], np.float32) / 255
    lab = cv2.cvtColor(colors, cv2.COLOR_BGR2Lab)[0]
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2)) > 25
    pale_grey = 94, 0, 0
    assert np.linalg.norm(lab - pale_grey, axis=1).min() > 40


def test_an_rgb_array_gets_the_same_colours(shapes, scene):
    rgb = scene.image[..., ::-1].copy()
    expected = shapes.predict(scene.image).draw(scene.image)
    result = shapes.predict(rgb, color="rgb")
    np.testing.assert_array_equal(result.draw(rgb)[..., ::-1], expected)
    np.testing.assert_array_equal(
        result.draw(cv2.imencode(".png", scene.image)[1].tobytes()), expected
    )


def test_a_streams_result_draws_on_its_frame(shapes, scene):
    (result,) = shapes.stream([scene.image])
    np.testing.assert_array_equal(result.draw(), result.draw(scene.image))
    with pytest.raises(InputError, match=r"draw\(img\)"):
        shapes.predict(scene.image).draw()


def test_a_yuv_result_draws_on_a_larger_bgr_picture(shapes, scene):
    small = cv2.cvtColor(cv2.resize(scene.image, (640, 480)), cv2.COLOR_BGR2YUV_I420)
    result = shapes.predict(small, color="i420")[:1]
    left, top, _, bottom = result.boxes[0] * (2, 1.5, 2, 1.5)
    pixel = result.draw(scene.image)[round((top + bottom) / 2), round(left)]
    assert tuple(pixel) == color_of(result.class_ids[0])


def made(across, down, column):
    size = round(SIZE[0] * down), round(SIZE[1] * across)
    left, top, right, bottom = box = np.multiply((40, 60, 200, 160), (across, down) * 2).astype(int)
    mask = np.zeros((1, *size), bool)
    mask[0, top : (top + bottom) // 2, left : (left + right) // 2] = True
    columns = {
        "masks": mask,
        "keypoints": [[[100 * across, 120 * down, 1]]],
        "rotated_boxes": [[120 * across, 110 * down, 160 * across, 100 * down, 0]],
    }
    return Result.from_arrays(
        size, scores=[1], class_ids=[3], boxes=[box], **{column: columns[column]}
    )


@pytest.mark.parametrize("column", ["masks", "keypoints", "rotated_boxes"])
@pytest.mark.parametrize("scale", [(2, 2), (0.5, 0.5), (1, 1.5)])
def test_a_scaled_copy_is_drawn_as_if_it_had_been_predicted(column, scale):
    expected = made(*scale, column)
    picture = blank(expected.image_size)
    assert (made(1, 1, column).draw(picture) != expected.draw(picture)).any(2).sum() <= 4


def test_a_map_is_scaled():
    ids = np.zeros(SIZE, np.int32)
    ids[100:, 150:] = 1
    drawn = Result("semantic", SIZE, {"map": ids}, ["a", "b"], {}, None).draw(blank((400, 600)))
    assert [tuple(drawn[y, x]) for y, x in ((200, 300), (199, 300), (200, 299))] == [
        tuple(level // 2 for level in color_of(class_id)) for class_id in (1, 0, 0)
    ]


@pytest.mark.parametrize("size", [(300, 200), (20, 300)])
def test_a_turned_or_cut_picture_is_refused(size):
    with pytest.raises(InputError, match="scaled copy"):
        made(1, 1, "masks").draw(blank(size))
