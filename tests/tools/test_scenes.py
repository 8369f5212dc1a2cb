"""The drawn scenes, checked by measuring their pixels."""

import itertools

import cv2
import numpy as np
import pytest

from edgerun.tools.scenes import LABELS, draw_scene

SIZES = [(1280, 720), (720, 1280), (640, 640), (1920, 1080), (333, 517)]


def painted(image):
    """Backgrounds are pale in every channel; every paint is dark in at least one."""
    return (image.min(axis=2) < 160).astype(np.uint8)


def name_by_pixels(patch):
    contours, _ = cv2.findContours(painted(patch), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outline = max(contours, key=cv2.contourArea)
    area = cv2.contourArea(outline)
    if area < 0.8 * cv2.contourArea(cv2.convexHull(outline)):
        return "star"
    # A triangle fills 41% of the circle around it, a square 64%.
    filled = area / (np.pi * cv2.minEnclosingCircle(outline)[1] ** 2)
    if filled < 0.8:
        return "triangle" if filled < 0.53 else "square"
    blue, _, red = patch[patch.shape[0] // 2, patch.shape[1] // 2]
    return "red circle" if red > blue else "blue circle"


@pytest.mark.parametrize(("width", "height"), [*SIZES, (2000, 40), (8, 8)])
def test_a_scene_has_three_to_seven_separate_boxes_inside_the_picture(width, height):
    for seed in range(20):
        scene = draw_scene(seed, width, height)
        count = len(scene.class_ids)
        assert 3 <= count <= 7
        assert (scene.image.shape, scene.image.dtype) == ((height, width, 3), np.uint8)
        assert (scene.boxes.shape, scene.boxes.dtype) == ((count, 4), np.float32)
        assert (scene.boxes >= 0).all()
        assert (scene.boxes <= (width, height, width, height)).all()
        for a, b in itertools.combinations(scene.boxes, 2):
            assert (np.minimum(a[2:], b[2:]) < np.maximum(a[:2], b[:2])).any()


@pytest.mark.parametrize(("width", "height"), SIZES)
def test_boxes_are_the_bounds_of_the_painted_pixels(width, height):
    for seed in range(10):
        scene = draw_scene(seed, width, height)
        stats = cv2.connectedComponentsWithStats(painted(scene.image))[2][1:]
        measured = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
        assert len(measured) == len(scene.boxes)
        for box in scene.boxes:
            # The last pixel of a sharp tip is too faint to count as painted.
            assert np.abs(measured - box).max(axis=1).min() < 1.5


def test_labels_name_what_was_drawn():
    seen = set()
    for seed in range(20):
        scene = draw_scene(seed)
        for box, class_id in zip(scene.boxes, scene.class_ids, strict=True):
            left, top, right, bottom = box.round().astype(int)
            name = name_by_pixels(scene.image[top:bottom, left:right])
            assert name == LABELS[class_id]
            seen.add(name)
    assert seen == set(LABELS)


def test_sizes_span_all_three_head_levels():
    boxes = np.vstack([draw_scene(seed).boxes for seed in range(20)])
    sides_at_640 = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) / 2
    assert np.histogram(sides_at_640, [16, 42, 84, 160])[0].min() >= len(boxes) / 6


def test_the_seed_decides_the_picture():
    assert np.array_equal(draw_scene(5).image, draw_scene(5).image)
    assert not np.array_equal(draw_scene(5).image, draw_scene(6).image)
