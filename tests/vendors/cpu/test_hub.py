"""Small twins of transformers' and timm's exports. `make hub` holds the real ones."""

import numpy as np
import pytest

from edgerun import Model
from tests.support.fixed_outputs import write_fixed

UNIT = {"mean": 0.0, "std": 1.0}
PHOTO = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)


def noise(*shape):
    return np.random.default_rng(shape).normal(0, 1, shape)


def detr_outputs():
    """A cat in the middle of the picture, and 99 queries that find nothing."""
    logits, boxes = np.zeros((1, 100, 92)), np.full((1, 100, 4), 0.5)
    logits[0, :, 91], logits[0, 7, 17] = 12, 24
    return {"a": logits, "b": boxes, "c": noise(1, 100, 256), "d": noise(1, 4, 256)}


def test_detr_with_hidden_states(tmp_path):
    path = write_fixed(tmp_path / "m.onnx", detr_outputs())
    with Model(path, config={**UNIT, "fit": "stretch"}) as model:
        result = model.predict(PHOTO, keep_raw=True)
    assert result.class_ids.tolist() == [17]
    np.testing.assert_allclose(result.boxes, [[40, 22.5, 120, 67.5]])
    assert len(result.outputs) == 4


@pytest.mark.parametrize("hidden_states", [1, 13])
def test_a_classifier_with_hidden_states(tmp_path, hidden_states):
    logits = noise(1, 1000)
    hidden = {f"h{index}": noise(1, 17, 192) for index in range(hidden_states)}
    with Model(write_fixed(tmp_path / "m.onnx", {"a": logits, **hidden}), config=UNIT) as model:
        assert model.predict(PHOTO).class_ids[0] == logits.argmax()


@pytest.mark.parametrize("other", [(1, 84, 8400), (1, 21, 3), (1, 3, 64, 64)])
def test_a_vector_beside_anything_else_is_no_classifier(tmp_path, other):
    path = write_fixed(tmp_path / "m.onnx", {"a": noise(1, 1000), "b": noise(*other)})
    with Model(path, config=UNIT) as model:
        assert model.info.task != "classify"
