"""Whatever its outputs, a model is decoded, gives its tensors, or is refused in plain words."""

import json
from contextlib import suppress

import msgspec.inspect as types
import numpy as np
import pytest

from edgerun.core.geometry import place
from edgerun.decode.outputs import random_codes
from edgerun.decode.registry import config_schema, known_families
from edgerun.errors import EdgerunError, ModelError
from edgerun.loading import ModelPlan, read_source
from edgerun.onnx_graph.session import Graph
from tests.support.layouts import WRITERS, pick, write_onnx, write_random

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, for the infinities

SEEDS = 30
FIELDS = {field.name: field.type for field in types.type_info(config_schema()).fields}
ABOUT_DECODING = sorted(FIELDS.keys() - {"task", "head", "size", "prompts", "mean", "std"})


def value_of(kind, random):
    """A value of a setting's type, so that the settings of a new family are tried too."""
    match kind:
        case types.UnionType():
            real = [each for each in kind.types if not isinstance(each, types.NoneType)]
            return value_of(pick(random, real), random)
        case types.LiteralType():
            return pick(random, kind.values)
        case types.TupleType():
            return [value_of(item, random) for item in kind.item_types]
        case types.VarTupleType():
            return [value_of(kind.item_type, random) for _ in range(pick(random, (0, 1, 2, 3, 6)))]
        case types.BoolType():
            return bool(random.integers(2))
        case types.StrType():
            return pick(random, "abcdefgh")
    return pick(random, (1, 2, 5, 17))


def random_settings(random):
    """Each family's own task and head by turns, so that every one is asked to read the model."""
    for family in known_families():
        config = {"task": pick(random, family.tasks)}
        if family.heads and random.random() < 0.8:
            config = {"head": pick(random, family.heads), **(config if random.integers(2) else {})}
        yield config
        name = pick(random, [*ABOUT_DECODING, *family.settings, *family.settings])
        yield {**config, name: value_of(FIELDS[name], random)}
    yield {"labels": list(map(str, range(pick(random, (1, 2, 3, 17, 80)))))}


def run_a_frame(path, config, random):
    spec, settings = read_source(path, config=config)
    plan = ModelPlan(spec, settings)
    json.dumps(plan.info().to_dict())
    if spec.runs_in_float:
        buffers = Graph(path, threads=1).run([np.zeros(spec.inputs[0].shape, np.float32)])
    else:
        buffers = [random_codes(tensor.frame, random) for tensor in spec.outputs]
    geometry = place((50, 70), plan.tail.input_size, "letterbox")
    result = plan.decode(buffers, geometry, plan.default_options, True)
    json.dumps(result.to_dict())
    result.draw(np.zeros((50, 70, 3), np.uint8))
    assert len(result.outputs) > 0
    return result.task


def tasks_of(folder, kind, seed):
    """The task without settings, then with each random choice of them. None where refused."""
    path, random = write_random(folder, kind, seed)
    for config in ({}, *random_settings(random)):
        task = None
        try:
            with suppress(EdgerunError):
                task = run_a_frame(path, config, random)
        except Exception as error:
            raise AssertionError(f"{kind}, seed {seed}, config {config}") from error
        yield task


@pytest.mark.parametrize("kind", WRITERS)
def test_random_layouts_never_crash(tmp_path, kind):
    tasks = {task for seed in range(SEEDS) for task in tasks_of(tmp_path, kind, seed)}
    assert {None, "tensors", "detect", "classify", "landmarks"} <= tasks


@pytest.mark.parametrize("shape", [(0,), (1, 0, 6), (1, 0, 32, 2), (0, 6, 5), (0, 16, 16, 1)])
def test_an_output_with_no_rows_is_no_vector_map_or_line(tmp_path, shape):
    random = np.random.default_rng(1)
    path = write_onnx(tmp_path, random, (64, 64), [shape], ["float32"])
    for task in ("classify", "embed", "attributes", "landmarks", "depth", "text", "text_boxes"):
        with pytest.raises(ModelError, match="fit no such head"):
            run_a_frame(path, {"task": task}, random)


def test_masks_with_the_shapes_of_a_head_are_tensors(tmp_path):
    random, layout = np.random.default_rng(1), [(1, grid, grid, 255) for grid in (8, 4, 2)]
    path = write_onnx(tmp_path, random, (64, 64), layout, ["bool"])
    assert run_a_frame(path, {}, random) == "tensors"
