import json

import numpy as np
import pytest

from edgerun import Model, ModelError
from tests.support.fixed_outputs import write_fixed
from tests.support.weightless import decode_on_metis, decode_planted, plan_of_hef

LOGITS = (0.1, 128)
LABELS = ["hat", "bag", "coat"]


def sigmoid(values):
    return 1 / (1 + np.exp(-np.array(values)))


def test_scores_are_independent(tmp_path):
    config = {"task": "attributes"}
    plan = plan_of_hef(tmp_path, (64, 64), [((3,), *LOGITS)], labels=LABELS, config=config)
    result = decode_planted(plan, [[2, -1, 3]])
    assert (result.task, result.labels, plan.warnings) == ("attributes", ["coat", "hat"], [])
    assert decode_planted(plan, [[2, -1, 3]], conf=0).scores == pytest.approx(sigmoid([3, 2, -1]))
    assert decode_planted(plan, [[2, -1, 3]], classes="hat").labels == ["hat"]
    assert plan.preprocessing.fit == "stretch"


def test_an_onnx_file(tmp_path):
    path, image = (
        write_fixed(tmp_path / "m.onnx", {"logits": [[2, -1, 3]]}),
        np.zeros((90, 90, 3), np.uint8),
    )
    with Model(path, labels=LABELS, config={"task": "attributes"}) as model:
        result = model.predict(image)
    assert result.to_supervision().confidence == pytest.approx(sigmoid([3, 2]))
    assert '"label": "coat"' in json.dumps(result.to_dict())
    assert result.draw(image).any()


def test_an_axelera_build(tmp_path):
    logits, config = np.reshape([2.0, -1, 3], (1, 3, 1, 1)), {"task": "attributes"}
    result = decode_on_metis(tmp_path, (64, 64), [logits], [[0.1, 0]], labels=LABELS, config=config)
    assert (result.labels, result.scores) == (["coat", "hat"], pytest.approx(sigmoid([3, 2])))


def test_pairs(tmp_path):
    config = {"task": "attributes"}
    plan = plan_of_hef(tmp_path, (64, 64), [((6,), *LOGITS)], labels=LABELS, config=config)
    result = decode_planted(plan, [[5, 4, -3, -1, 0, 1]])
    assert (result.labels, result.scores) == (["bag", "coat"], pytest.approx(sigmoid([2, 1])))
    with pytest.raises(ModelError, match="which is odd"):
        plan_of_hef(tmp_path, (64, 64), [((3,), *LOGITS)], config={**config, "pairs": True})


@pytest.mark.parametrize("labels", [None, [f"has {number}" for number in range(35)]])
def test_logits_that_could_be_attributes_say_so(tmp_path, labels):
    plan = plan_of_hef(tmp_path, (224, 224), [((35,), *LOGITS)], labels=labels)
    assert plan.decoder.task == ("classify" if labels else "tensors")
    assert '"attributes"' in (plan.info().inferred | plan.info().assumed)["task"]


def test_face_networks_are_no_classifiers(tmp_path):
    decoder = plan_of_hef(tmp_path, (218, 178), [((80,), *LOGITS)]).decoder
    assert (decoder.task, decoder.classes) == ("attributes", 40)
    assert plan_of_hef(tmp_path, (120, 120), [((62,), *LOGITS)]).decoder.task == "tensors"
