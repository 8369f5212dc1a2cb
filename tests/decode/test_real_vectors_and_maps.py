"""Real embedders, a semantic network and a depth network, in floats and through int8."""

import cv2
import numpy as np
import pytest

from edgerun import Model
from tests.support.families import TARGETS, load_answers, open_int8

PATHS = pytest.mark.parametrize("target", [None, *TARGETS])


def opened(answers, target, folder, config=None):
    if target is None:
        return Model(answers.network, config=config)
    return open_int8(answers.network, target, answers.images, folder, config=config)


@PATHS
@pytest.mark.parametrize("name", ["mobilefacenet", "osnet_x0_25"])
def test_embeddings(data, tmp_path, name, target):
    answers = load_answers(data, name)
    with opened(answers, target, tmp_path, {"preprocess": "imagenet"}) as model:
        ours = np.array([model.predict(path).embedding for path in answers.images])
    cosines = ours @ np.array([entry["embedding"] for entry in answers.images.values()]).T
    assert cosines.argmax(1).tolist() == list(range(len(ours)))
    assert cosines.diagonal().min() >= 0.99


@pytest.mark.parametrize("target", [None, "hailo8"])  # the Metis lacks its Resize
def test_semantic_map(data, tmp_path, target):
    answers = load_answers(data, "deeplabv3_257")
    with opened(answers, target, tmp_path, {"mean": 0.5, "std": 0.5}) as model:
        for path, entry in answers.images.items():
            expected = cv2.imread(str(data / "families/expected" / entry["map"]), -1)
            assert (model.predict(path).map == expected).mean() >= (0.9 if target else 0.99)


@PATHS
def test_depth(data, tmp_path, target):
    answers = load_answers(data, "pydnet")
    with opened(answers, target, tmp_path, {"task": "depth", "mean": 0, "std": 1}) as model:
        for path, entry in answers.images.items():
            expected = np.array(entry["block_means"])
            depths = model.predict(path).map
            means = cv2.resize(depths, expected.shape[::-1], interpolation=cv2.INTER_AREA)
            assert np.corrcoef(means.ravel(), expected.ravel())[0, 1] >= 0.99
