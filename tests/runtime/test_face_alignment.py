"""A face embedder is given aligned faces without being asked."""

import numpy as np
import pytest

from edgerun import Model, Result
from tests.support import networks

PHOTO = np.random.default_rng(0).integers(0, 256, (200, 240, 3), np.uint8)
TILTED = [(80, 70), (125, 90), (95, 105), (68, 120), (105, 137)]
FOUND = {"scores": [1.0], "class_ids": [0], "boxes": [(50, 40, 150, 160)]}


def network(folder, size, task):
    path = networks.save(networks.classifier(size=size), folder / f"{task}.onnx")
    return Model(path, config={"task": task, "mean": 0.5, "std": 0.5})


@pytest.mark.parametrize(
    ("task", "size", "keypoints", "is_aligned"),
    [
        ("embed", (112, 112), TILTED, True),
        ("embed", (112, 96), TILTED, True),
        ("embed", (112, 112), TILTED[:4], False),
        ("embed", (224, 224), TILTED, False),
        ("classify", (112, 112), TILTED, False),
    ],
)
def test_regions(tmp_path, task, size, keypoints, is_aligned):
    faces = Result.from_arrays(PHOTO.shape[:2], **FOUND, keypoints=[keypoints])
    with network(tmp_path, size, task) as model:

        def raw(regions, **how):
            return model.predict_regions(PHOTO, regions, keep_raw=True, **how)[0].raw

        assert np.array_equal(raw(faces), raw(faces.boxes)) != is_aligned
        assert not is_aligned or np.array_equal(raw(faces), raw(faces, align="face"))


def test_a_streams_second_model(tmp_path):
    def find(*_):
        return {**FOUND, "keypoints": [TILTED]}

    path = networks.save(networks.classifier(size=PHOTO.shape[:2]), tmp_path / "detector.onnx")
    with (
        Model(path, decoder=find, config={"mean": 0.0, "std": 1.0}) as detector,
        network(tmp_path, (112, 112), "embed") as embedder,
    ):
        [faces] = detector.stream([PHOTO]).then(embedder, name="who")
        [aligned] = embedder.predict_regions(PHOTO, faces, align="face")
    np.testing.assert_array_equal(faces.data["who"][0].embedding, aligned.embedding)
