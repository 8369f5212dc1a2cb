"""A made-up family, added with no edit to edgerun, and how the resolver ranks it among others."""

import json
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from edgerun import DecoderError, InputError, Model, ModelError, decode
from edgerun.cli import main
from edgerun.core.config import Config
from edgerun.core.options import Options
from edgerun.decode import Candidate, Detector, Evidence, Family, Head
from edgerun.decode.head import corners_of
from tests.support import networks
from tests.support.fixed_outputs import write_fixed
from tests.support.networks import ANCHORS

IMAGE = np.zeros((128, 128, 3), np.uint8)


class DotOptions(Options):
    grow: float = 1.0


class Dots(Head):
    """Rows of x, y and score. The box is a square of a set radius."""

    family, classes, rows, reads_codes = "dots", 1, 2, False
    settings, default_options = ("radius",), DotOptions(conf=0.5)
    preprocess_defaults = Config(fit="corner", fill=0)

    def __init__(self, radius):
        self._radius = radius

    def find(self, buffers, options, found):
        rows = np.flatnonzero(buffers[0][:, 2] > options.conf)
        kept, dots, radius = found[: len(rows)], buffers[0][rows], self._radius * options.grow
        kept["row"], kept["score"], kept["class_id"] = rows, dots[:, 2], 0
        corners_of(kept)[:] = np.hstack([dots[:, :2] - radius, dots[:, :2] + radius])
        return len(rows)

    def data(self, buffers, rows):
        return {"row": rows}


def family(name="dots", evidence=Evidence.SHAPES):
    def build(settings):
        head = Dots(settings.config.get("radius") or 2)
        head.family = name
        return Detector(head, settings.config)

    def match(outputs, config):
        if [tensor.shape for tensor in outputs.source_tensors] == [(2, 3)]:
            yield Candidate(build, evidence, name, {"task": "detect", "head": name})

    return Family(match, tasks=("detect",), heads=(name,), settings={"radius": float})


@pytest.fixture
def register():
    with ExitStack() as cleanup:
        yield lambda each: (decode.register(each), cleanup.callback(decode.unregister, each))


@pytest.fixture
def network(tmp_path):
    return write_fixed(tmp_path / "dots.onnx", {"dots": [[50, 50, 0.4], [10, 20, 0.8]]})


def test_a_family_from_outside_works_through_model_stream_and_inspect(register, network):
    register(family())
    (network.parent / "edgerun.toml").write_text('head = "dots"\nradius = 4')
    with Model(network, labels=["dot"]) as model:
        result = model.predict(IMAGE)
        assert (result.labels, result.boxes.tolist()) == (["dot"], [[12, 32, 28, 48]])
        assert result.data["row"].tolist() == [1]
        streamed = [r.boxes.tolist() for r in model.stream([IMAGE] * 2, grow=0.5)]
        assert streamed == [[[16, 36, 24, 44]]] * 2
    report = json.loads(CliRunner().invoke(main, ["inspect", str(network), "--json"]).stdout)
    assert (report["task"], report["head"]) == ("detect", "dots")
    assert report["assumed"]["fit"].startswith("corner")


def test_inspect_shows_a_refusal_apart_from_what_is_inferred(tmp_path):
    net = networks.Builder((1, 3, 32, 32))
    means = net.op("Flatten", net.op("GlobalAveragePool", "images"))
    arguments = ["inspect", str(networks.save(net.model((means, (1, 3))), tmp_path / "m.onnx"))]
    before, refusal = CliRunner().invoke(main, arguments).stdout.split("Refused\n")
    assert ("pictures" in before, refusal.split()[0]) == (False, "pictures")
    report = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert 'preprocess = "unit"' in report["inferred"]["pictures"]


def test_its_settings_and_options_are_refused_for_other_models(register, shapes, network):
    with pytest.raises(ModelError, match="unknown field `radius`"):
        Model(network, config={"radius": 3})
    register(family())
    with pytest.raises(ModelError, match="`radius`, which cannot apply"):
        Model("shapes", config={"radius": 3})
    with pytest.raises(InputError, match="unknown field `grow`"):
        shapes.predict(IMAGE, grow=2)


@pytest.mark.parametrize("order", [1, -1])
def test_better_evidence_wins_in_either_order(register, network, order):
    for each in [family("weak"), family("strong", Evidence.METADATA)][::order]:
        register(each)
    assert Model(network).info.head == "strong"
    assert Model(network, config={"head": "weak"}).info.head == "weak"


def test_a_tie_is_refused_with_the_setting_that_decides(register, network):
    register(family("dots"))
    register(family("spots"))
    with Model(network) as model:
        assert model.run(np.zeros((1, 3, 64, 64), np.float32))[0].shape == (2, 3)
        with pytest.raises(ModelError, match=r'as dots, or spots.*\n    head = "dots"'):
            model.predict(IMAGE)
    assert Model(network, config={"task": "tensors"}).info.task == "tensors"


def test_a_layout_that_others_have_too_is_never_chosen_unasked(register, network):
    register(family(evidence=Evidence.POSSIBLE))
    with pytest.raises(ModelError, match='head = "dots"'):
        Model(network).predict(IMAGE)
    assert len(Model(network, config={"head": "dots"}).predict(IMAGE)) == 1


def test_only_the_winner_is_built(register, network):
    weak = family("weak")
    broken = lambda *given: [replace(c, build=pytest.fail) for c in weak.match(*given)]  # noqa: E731
    register(replace(weak, match=broken))
    register(family("strong", Evidence.GRAPH))
    assert Model(network).info.head == "strong"


@pytest.mark.parametrize(
    ("arguments", "valid"),
    [
        ({"config": {"head": "yolo"}}, "'yolov5', .*'yolov8'"),
        ({"config": {"task": "find"}}, "'detect'"),
        ({"config": {"roles": ["box"]}}, "'boxes', 'keypoints'"),
        ({"config": {"keypoints": [17, 4]}}, "2, 3"),
        ({"config": {"nms": "soft"}}, "true, false, 'weighted'"),
        ({"color": "grey"}, "'bgr'"),
    ],
)
def test_an_invalid_value_lists_the_valid_ones(arguments, valid):
    with pytest.raises((ModelError, InputError), match=f"expected one of .*{valid}"):
        Model("shapes", **arguments)


@pytest.mark.parametrize(
    "text", ["a = " + "[" * 5000 + "]" * 5000, "a = " + "9" * 5000], ids=["deep", "long"]
)
def test_toml_that_python_cannot_hold_is_a_model_error(network, text):
    (network.parent / "edgerun.toml").write_text(text)
    with pytest.raises(ModelError, match=r"edgerun\.toml"):
        Model(network)


def table(*rows):
    """A YOLOv8 output of two classes for a 64 x 64 input."""
    values = np.zeros((84, 6), np.float32)
    values[-1, :4] = 60
    values[: len(rows)] = rows
    return {"out": values.T[None]}


def test_a_table_of_corners_takes_box_format(tmp_path):
    path = write_fixed(tmp_path / "m.onnx", table([10, 12, 30, 40, 0.9, 0]))
    assert Model(path).predict(IMAGE).boxes.tolist() == [[0, 0, 50, 64]]
    corners = Model(path, config={"box_format": "xyxy"}).predict(IMAGE)
    assert corners.boxes.tolist() == [[20, 24, 60, 80]]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_box_that_is_no_number_is_left_out_with_a_warning(tmp_path, caplog, bad):
    path = write_fixed(tmp_path / "m.onnx", table([20, 20, bad, 8, 0.9, 0], [40, 40, 8, 8, 0, 0.8]))
    with Model(path) as model:
        result, _ = model.predict(IMAGE), model.predict(IMAGE)
    assert result.boxes.tolist() == [[72, 72, 88, 88]]
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert caplog.text.count("NaN or infinity") == 1


@pytest.mark.parametrize(
    ("task", "shape"),
    [
        ("classify", (1, 9)),
        ("embed", (1, 9)),
        ("depth", (1, 1, 64, 64)),
        ("semantic", (1, 4, 64, 64)),
        ("image", (1, 3, 64, 64)),
    ],
)
def test_nan_in_a_vector_or_map_fails_the_frame(tmp_path, task, shape):
    values = np.ones(shape)
    values.flat[5] = np.nan
    with (
        Model(write_fixed(tmp_path / "m.onnx", {"out": values}), config={"task": task}) as model,
        pytest.raises(DecoderError, match="NaN"),
    ):
        model.predict(IMAGE)


def test_an_output_of_nothing_but_nan_is_no_empty_scene(tmp_path):
    heads = {f"out{side}": np.full((1, 21, side, side), np.nan) for side in (8, 4, 2)}
    path, config = write_fixed(tmp_path / "m.onnx", heads), {"head": "yolov5", "anchors": ANCHORS}
    with Model(path, config=config) as model, pytest.raises(DecoderError):
        model.predict(IMAGE)
