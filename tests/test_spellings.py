"""Other libraries' names fail as they always did, and say what to write."""

import copy
import pickle

import pytest

from edgerun import EdgerunError
from edgerun.core import spellings


@pytest.fixture(scope="module")
def objects(shapes, scene):
    result = shapes.predict(scene.image)
    return {"model": shapes, "result": result, "row": result[0]}


def test_calling_a_model(shapes, scene):
    with pytest.raises(TypeError, match=r"model\.predict\(img\)"):
        shapes(scene.image, conf=0.5)


@pytest.mark.parametrize(
    ("owner", "name", "ours"),
    [
        ("model", "names", "model.info.labels"),
        ("model", "track", "track=True"),
        ("model", "get_input_shape", "any size"),
        ("result", "plot", "result.draw"),
        ("result", "names", "result.labels"),
        ("row", "plot", "not a list.*result.draw"),
        ("row", "boxes", "not a list.*result.boxes"),
        ("row", "conf", "row.score"),
    ],
)
def test_the_error_names_our_spelling(objects, owner, name, ours):
    with pytest.raises(AttributeError, match=ours) as caught:
        getattr(objects[owner], name)
    assert caught.type is AttributeError


@pytest.mark.parametrize("owner", ["model", "result", "row"])
def test_the_names_stay_absent(objects, owner):
    item = objects[owner]
    for name in getattr(spellings, f"OF_{owner.upper()}"):
        assert not hasattr(item, name)
        assert name not in dir(item)
    with pytest.raises(AttributeError, match=r"object has no attribute 'nonsense'$"):
        _ = item.nonsense


def test_a_result_keeps_its_own_errors_and_a_programs_own_attributes(objects):
    result = copy.copy(objects["result"])
    with pytest.raises(EdgerunError, match="task 'detect' has no masks"):
        _ = result.masks
    result.names = ["mine"]
    assert pickle.loads(pickle.dumps(result)).names == ["mine"]
