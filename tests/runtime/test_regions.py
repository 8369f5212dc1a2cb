"""Cascades see the right pixels, and what they find maps back to the image."""

import cv2
import numpy as np
import pytest

from edgerun import InputError, Model, Result
from edgerun.core.cutouts import Cutout, face_cutout, rotated_cutout
from edgerun.images import load_image
from edgerun.preprocess.cutting import cut
from edgerun.results.uncutting import move_to_image
from edgerun.tools.pack import pack
from tests.support import networks, plain

TEMPLATE = np.array(
    [(38.295, 51.696), (73.532, 51.501), (56.025, 71.737), (41.549, 92.366), (70.73, 92.204)]
)
NOISE = np.random.default_rng(0).integers(0, 256, (200, 240, 3), np.uint8)
SMOOTH = cv2.resize(NOISE[:10, :12], (240, 200), interpolation=cv2.INTER_CUBIC)
PERSON = (20, 10, 80, 190)


def rows(size=(200, 240), **columns):
    count = len(next(iter(columns.values())))
    return Result.from_arrays(size, scores=[1] * count, class_ids=[0] * count, **columns)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return networks.save_classifier(tmp_path_factory.mktemp("regions") / "c.onnx")


def sees_the_head(model):
    headless = NOISE.copy()
    headless[:60] = 0
    before, after = (model.predict(img, region=PERSON).raw for img in (NOISE, headless))
    assert np.array_equal(model.predict_regions(NOISE, [PERSON], keep_raw=True)[0].raw, before)
    return not np.array_equal(before, after)


def test_a_classifier_sees_all_of_a_region_unless_the_user_chose_fit(classifier, tmp_path):
    with Model(classifier) as model, Model(classifier, config={"fit": "stretch"}) as stretching:
        assert sees_the_head(model)
        whole = stretching.predict(NOISE[10:190, 20:80]).raw
        assert np.array_equal(model.predict(NOISE, region=PERSON).raw, whole)
        assert not np.array_equal(model.predict(NOISE[10:190, 20:80]).raw, whole)
    with Model(classifier, config={"fit": "crop"}) as model:
        assert not sees_the_head(model)
    pack(classifier, [NOISE, SMOOTH], tmp_path / "packed")
    with Model(tmp_path / "packed") as model:
        assert sees_the_head(model)
    (tmp_path / "edgerun.toml").write_text('fit = "crop"')
    with Model(networks.save_classifier(tmp_path / "c.onnx")) as model:
        assert not sees_the_head(model)


def test_a_margin_widens_a_region_as_far_as_the_image_goes(classifier):
    with Model(classifier) as model:
        [ours] = model.predict_regions(NOISE, rows(boxes=[PERSON]), margin=0.25, keep_raw=True)
        assert np.array_equal(ours.raw, model.predict(NOISE, region=(5, 0, 95, 200)).raw)


@pytest.mark.parametrize(
    ("regions", "arguments", "cause"),
    [
        ([PERSON], {"margin": 10}, "share of a region's size"),
        ([PERSON], {"margin": float("nan")}, "share of a region's size"),
        ([PERSON], {"align": "eyes"}, '"face" or None'),
        ([PERSON], {"align": np.ones((5, 2))}, '"face" or None'),
        ([PERSON], {"align": "face"}, "have none"),
        (rows(boxes=[PERSON], keypoints=np.ones((1, 17, 2))), {"align": "face"}, "have 17"),
        (rows(boxes=[PERSON], keypoints=np.ones((1, 5, 2))), {"align": "face"}, "outline no face"),
        (rows((100, 100), boxes=[PERSON]), {}, "Give the image that was predicted"),
        (Result.from_arrays((200, 240), scores=[1], class_ids=[0]), {}, "has no boxes"),
        (rows(rotated_boxes=[(9, 9, 1e6, 1e6, 0)]), {}, "larger than any image"),
    ],
)
def test_bad_regions_are_refused(shapes, regions, arguments, cause):
    with pytest.raises(InputError, match=cause):
        shapes.predict_regions(NOISE, regions, **arguments)


@pytest.mark.parametrize("quarters", range(-2, 3))
def test_quarter_turns_cut_exactly(quarters):
    sides = (30, 60) if quarters % 2 else (60, 30)
    box = np.array([50, 35, *sides, quarters * np.pi / 2])
    as_given, as_text = (rotated_cutout(box, 0, is_text=is_text) for is_text in (False, True))
    plain_crop = NOISE[20:50, 20:80]
    assert np.array_equal(cut(load_image(NOISE), as_given).pixels, np.rot90(plain_crop, quarters))
    assert np.array_equal(cut(load_image(NOISE), as_text).pixels, plain_crop)


@pytest.mark.parametrize(("height", "turns"), [(28, 0), (30, 1), (80, 1)])
def test_tall_text_is_turned_anticlockwise(height, turns):
    cutout = rotated_cutout(np.array([50, 10 + height / 2, 20, height, 0]), 0, is_text=True)
    wanted = np.rot90(NOISE[10 : 10 + height, 40:60], turns)
    assert np.array_equal(cut(load_image(NOISE), cutout).pixels, wanted)


@pytest.mark.parametrize("seed", range(25))
def test_a_dot_in_a_cutout_maps_back_to_where_it_was_drawn(seed):
    random = np.random.default_rng(seed)
    centre = random.uniform(60, 140, 2)
    dot = centre + random.uniform(-8, 8, 2)
    y, x = np.mgrid[:200, :240] + 0.5
    image = np.uint8(255 * np.exp(-((x - dot[0]) ** 2 + (y - dot[1]) ** 2) / 18))
    sides, angle, scale = random.integers(70, 99, 2), random.uniform(-4, 4), random.uniform(0.7, 2)
    cutout = Cutout(*centre, *map(int, sides), angle, scale, is_face=bool(seed % 2))
    moments = cv2.moments(cut(load_image(image), cutout).pixels)
    seen = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    found = rows(tuple(sides[::-1]), boxes=[[*(seen - 5), *(seen + 5)]], keypoints=[[seen]])
    move_to_image(found, cutout, (200, 240))
    reach = 5 * scale * (abs(np.cos(angle)) + abs(np.sin(angle)))
    assert found.image_size == (200, 240)
    np.testing.assert_allclose(found.keypoints[0, 0], [*dot, 1], atol=0.1)
    np.testing.assert_allclose(found.boxes[0], [*(dot - reach), *(dot + reach)], atol=0.1)


@pytest.mark.parametrize("seed", range(25))
def test_alignment_is_the_least_squares_similarity(seed):
    random = np.random.default_rng(seed)
    placed = cv2.getRotationMatrix2D((56, 56), random.uniform(-180, 180), random.uniform(0.4, 2))
    face = TEMPLATE @ placed[:, :2].T + placed[:, 2] + random.uniform(0, 130, 2)
    face += random.normal(0, 2, (5, 2))
    equations = [row for x, y in face for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, across, down = np.linalg.lstsq(equations, TEMPLATE.ravel(), rcond=None)[0]
    wanted = cv2.warpAffine(SMOOTH, np.array([[a, -b, across], [b, a, down]]), (112, 112))
    ours = cut(load_image(SMOOTH), face_cutout(face, (112, 112), 0)).pixels
    assert np.abs(ours.astype(int) - wanted).mean() < 0.05
    narrow = cut(load_image(SMOOTH), face_cutout(face, (112, 96), 0)).pixels
    assert np.abs(narrow.astype(int) - wanted[:, 8:104]).mean() < 0.05


def test_masks_and_rotated_boxes_map_back():
    mask = np.zeros((1, 40, 60), bool)
    mask[0, 5:15, 10:40] = True
    found = rows((40, 60), boxes=[(10, 5, 40, 15)], masks=mask)
    turned = rows((40, 60), rotated_boxes=[(25, 10, 30, 10, 0)])
    for result in found, turned:
        move_to_image(result, Cutout(100, 100, 60, 40, np.pi / 2), (200, 240))
        np.testing.assert_allclose(result.boxes, [(105, 80, 115, 110)], atol=1e-4)
    wanted = np.zeros((200, 240), bool)
    wanted[70:130, 80:120] = np.rot90(mask[0], -1)
    assert np.array_equal(found.masks[0], wanted)
    np.testing.assert_allclose(turned.rotated_boxes, [(110, 95, 30, 10, np.pi / 2)], atol=1e-4)


@pytest.mark.parametrize("color", ["bgr", "i420"])
def test_a_detector_finds_a_turned_scene_where_it_lies(shapes, scene, color):
    (height, width), turned = scene.image.shape[:2], np.ascontiguousarray(np.rot90(scene.image, -1))
    image = turned if color == "bgr" else cv2.cvtColor(turned, cv2.COLOR_BGR2YUV_I420)
    box = (height / 2, width / 2, width, height, np.pi / 2)
    regions = rows((width, height), rotated_boxes=[box])
    [result] = shapes.predict_regions(image, regions, color=color)
    assert result.draw(image).shape == turned.shape
    for (x1, y1, x2, y2), class_id in zip(scene.boxes, scene.class_ids, strict=True):
        wanted = np.array([height - y2, x1, height - y1, x2])
        assert plain.iou(wanted, result.boxes[result.class_ids == class_id]).max() > 0.8
    assert shapes.predict_regions(image, regions[:0], color=color) == []


def test_tiles_refuse_a_decoder_that_gives_no_boxes(tmp_path):
    with Model(
        networks.save(networks.classifier(), tmp_path / "c.onnx"),
        decoder=lambda _: {"scores": [1], "class_ids": [0]},
        config={"preprocess": "unit"},
    ) as model:
        with pytest.raises(InputError, match="decoder gave none"):
            model.predict_tiles(NOISE)
        with pytest.raises(InputError, match="decoder gave none"):
            list(model.stream([NOISE], tiles=True, on_error="raise"))
