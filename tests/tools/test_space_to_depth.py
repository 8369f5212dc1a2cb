"""SpaceToDepth as convolutions, held against onnxruntime on the graph as it was."""

from itertools import permutations

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from edgerun.onnx_graph.network import Network
from edgerun.tools.fix.space_to_depth import find, rewrite
from tests.support.networks import Builder

END = np.iinfo(np.int64).max
SHAPE = (1, 3, 12, 24)


def finished(net, *outputs):
    model = net.model(*((name, None) for name in outputs))
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def run(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    shape = Network(model).shapes["images"]
    images = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"images": images})


def rewritten(model, **options):
    """The operators left, once the rewrite has proved valid, equal and final."""
    expected = run(model)
    rewrite(model, **options)
    onnx.checker.check_model(model, full_check=True)
    for got, wanted in zip(run(model), expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())
    once = model.SerializeToString()
    assert rewrite(model, **options) == []
    assert model.SerializeToString() == once
    return [node.op_type for node in model.graph.node]


def forms(model):
    return [match.form for match in find(Network(model))]


def sliced(net, x, *cuts):
    """Each cut is an axis, a start, an end and a step."""
    axes, starts, ends, steps = (net.constant(v, np.int64) for v in zip(*cuts, strict=True))
    return net.op("Slice", x, starts, ends, axes, steps)


def reshuffled(net, x, shape, order, block=(2, 2)):
    (batch, channels, height, width), (down, across) = shape, block
    x = net.reshape(x, batch, channels, height // down, down, width // across, across)
    x = net.op("Transpose", x, perm=order)
    return net.reshape(x, batch, -1, height // down, width // across)


def halves(net, x, axis):
    return net.op("Concat", *(sliced(net, x, (axis, at, END, 2)) for at in (0, 1)), axis=1)


def corners(net, x, order=((0, 0), (1, 0), (0, 1), (1, 1)), axes=(2, 3), axis=1):
    """As torch exports them: a Slice for each axis, the first of them shared."""
    rows = [sliced(net, x, (axes[0], top, END, 2)) for top in (0, 1)]
    parts = [sliced(net, rows[top], (axes[1], left, END, 2)) for top, left in order]
    return net.op("Concat", *parts, axis=axis)


SPELLINGS = {
    "operator": ("operator", 12, lambda net, x: net.op("SpaceToDepth", x, blocksize=2)),
    "operator of 3": ("operator", 27, lambda net, x: net.op("SpaceToDepth", x, blocksize=3)),
    "reshape": ("reshape", 12, lambda net, x: reshuffled(net, x, SHAPE, (0, 3, 5, 1, 2, 4))),
    "unshuffle": ("unshuffle", 12, lambda net, x: reshuffled(net, x, SHAPE, (0, 1, 3, 5, 2, 4))),
    "2 by 3": ("reshape", 18, lambda net, x: reshuffled(net, x, SHAPE, (0, 5, 1, 3, 2, 4), (2, 3))),
    "width only": ("slices", 6, lambda net, x: halves(net, x, 3)),
    "width, then height": ("slices", 12, lambda net, x: halves(net, halves(net, x, -1), -2)),
    "one slice": ("slices", 3, lambda net, x: sliced(net, x, (2, 1, END, 2), (3, 2, END, 3))),
    "row by row": ("slices", 12, lambda net, x: corners(net, x, list(np.ndindex(2, 2)))),
    "focus": ("focus", 12, Builder.focus),
    "chained focus": ("focus", 12, corners),
}


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_becomes_one_conv(spelling, folded):
    form, channels, build = SPELLINGS[spelling]
    net = Builder(SHAPE)
    x = build(net, "images")
    model = finished(net, net.conv(x, channels, 5, 3, 1, 1) if folded else x)
    (match,) = find(Network(model))
    assert (match.form, len(match.nodes)) == (form, len(net.nodes) - folded)
    assert rewritten(model) == ["Conv"]
    names = {attribute.name for attribute in model.graph.node[0].attribute}
    assert names == {"dilations", "group", "kernel_shape", "pads", "strides"}
    assert len(model.graph.initializer) == 1 + folded


@pytest.mark.parametrize("order", list(permutations(range(1, 6))))
def test_a_transpose_is_rewritten_only_if_rows_and_columns_come_last(order):
    net = Builder((2, 2, 4, 4))  # all axes are as long, so shapes tell nothing
    model = finished(net, reshuffled(net, "images", net.shape, (0, *order)))
    expected = ["Conv"] if order[3:] == (2, 4) else ["Reshape", "Transpose", "Reshape"]
    assert rewritten(model) == expected


def pixel_shuffle(net, x):
    x = net.op("Transpose", net.reshape(x, 1, 1, 2, 2, 8, 8), perm=(0, 1, 4, 2, 5, 3))
    return net.reshape(x, 1, 1, 16, 16)


LEFT_ALONE = {
    "DepthToSpace": lambda net, x: net.op("DepthToSpace", x, blocksize=2),
    "DepthToSpace, CRD": lambda net, x: net.op("DepthToSpace", x, blocksize=2, mode="CRD"),
    "pixel shuffle": pixel_shuffle,
    "a plain reshape": lambda net, x: net.reshape(x, 1, 16, 4, 4),
    "a crop": lambda net, x: sliced(net, x, (3, 1, 5, 1)),
    "a mirror": lambda net, x: sliced(net, x, (3, -1, -END, -2)),
    "every other channel": lambda net, x: sliced(net, x, (1, 0, END, 2)),
    "patch merging": lambda net, x: corners(net, x, axes=(1, 2), axis=-1),
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_lookalikes_are_left_alone(case):
    net = Builder((1, 4, 8, 8))
    model = finished(net, LEFT_ALONE[case](net, "images"))
    before = model.SerializeToString()
    assert rewrite(model) == []
    assert model.SerializeToString() == before


@pytest.mark.parametrize("build", [Builder.focus, corners])
def test_focus_is_kept_on_request_and_what_follows_is_not(build):
    net = Builder(SHAPE)
    focus = build(net, "images")
    kept = [node.op_type for node in net.nodes]
    model = finished(net, halves(net, focus, 3))
    assert forms(model) == ["focus", "slices"]
    assert rewritten(model, keep_focus=True) == [*kept, "Conv"]


def test_slices_that_are_read_elsewhere_are_no_focus():
    net = Builder(SHAPE)
    model = finished(net, net.focus("images"), net.nodes[0].output[0])
    assert rewritten(model, keep_focus=True) == ["Conv", "Conv"]


@pytest.mark.parametrize(
    ("cut", "options", "expected"),
    [
        ((1, END), {"pads": [1, 2, 0, 1], "strides": [2, 3]}, ["Conv"]),
        ((0, END), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}, ["Conv"]),
        ((0, END), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}, ["Conv"]),
        ((2, END), {"auto_pad": "VALID"}, ["Conv"]),
        ((2, END), {"pads": [0, 1, 0, 0]}, ["Conv", "Conv"]),  # the padding would be column 0
        ((0, -2), {"pads": [0, 0, 0, 1]}, ["Conv", "Conv"]),
        ((9, 17), {"pads": [1, 1, 1, 1]}, ["Slice", "Conv"]),
        ((0, END), {"dilations": [2, 2]}, ["Conv", "Conv"]),
        ((0, END), {"group": 3}, ["Conv", "Conv"]),
    ],
)
def test_folding(cut, options, expected):
    net = Builder(SHAPE)
    weights = net.random.normal(size=(6, 3 // options.get("group", 1), 3, 3))
    x = net.op("Conv", sliced(net, "images", (3, *cut, 2)), weights, **options)
    assert rewritten(finished(net, x)) == expected


def test_shared_weights_and_other_readers_keep_their_values():
    net = Builder(SHAPE)
    weights = net.constant(net.random.normal(size=(2, 3, 3, 3)))
    x = sliced(net, "images", (3, 1, END, 2))
    outputs = net.op("Conv", x, weights), net.op("Conv", "images", weights), net.op("Relu", x)
    model = finished(net, *outputs)
    assert rewritten(model) == ["Conv", "Conv", "Conv", "Relu"]
    assert rewrite(finished(net, *outputs)) == [
        "Strided slices at t0_0: folded into t1_0, replaced by a strided Conv"
    ]


def test_a_branch_still_finds_the_tensor_that_it_reads():
    net = Builder(SHAPE)
    x = net.op("SpaceToDepth", "images", blocksize=2)
    result = helper.make_tensor_value_info("negated", onnx.TensorProto.FLOAT, (1, 12, 6, 12))
    body = helper.make_graph([helper.make_node("Neg", [x], ["negated"])], "body", [], [result])
    chosen = net.op("If", net.constant(True, bool), then_branch=body, else_branch=body)
    assert rewritten(finished(net, net.conv(x, 12, 2), chosen)) == ["Conv", "If", "Conv"]


def random_step(net, x, shape):
    pick = net.random.integers
    height, width = shape[2:]
    kind = pick(6)
    if kind == 0 and height % 2 == width % 2 == 0:
        return net.op("SpaceToDepth", x, blocksize=2)
    if kind == 1 and height % 2 == width % 2 == 0:
        order = (
            (*net.random.permutation([1, 3, 5]), 2, 4) if pick(4) else pick(5, size=5).argsort() + 1
        )
        return reshuffled(net, x, shape, (0, *map(int, order)))
    if kind == 2 and min(height, width) > 4:
        axis = pick(2, 4)
        parts = [sliced(net, x, (axis, at, at + shape[axis] - 3, 2)) for at in pick(4, size=3)]
        return net.op("Concat", *parts, axis=int(net.random.choice([1, 1, -3, 2])))
    if kind == 3 and height % 2 == width % 2 == 0:
        return corners(net, x)
    cuts = [
        (
            axis - 4 * pick(2),
            pick(shape[axis] // 3 + 1),
            END if pick(2) else shape[axis] * 3 // 4 + 1,
            pick(1, 4),
        )
        for axis in net.random.permutation([1, 2, 3])[: pick(1, 4)]
    ]
    return sliced(net, x, *cuts)


def random_conv(net, x, shape):
    pick = net.random.integers
    group = shape[1] if pick(6) == 0 else 1
    kernel = [pick(1, min(side, 3) + 1) for side in shape[2:]]
    weights = net.random.normal(size=(2 * group, shape[1] // group, *kernel))
    pads, strides = pick(3, size=4) * pick(2), pick(1, 3, size=2)
    return net.op("Conv", x, weights, group=group, pads=pads.tolist(), strides=strides.tolist())


@pytest.mark.parametrize("seed", range(200))
def test_random_graphs_compute_the_same(seed):
    net = Builder((1 + seed % 2, 2, 24 + (seed % 5 == 0), 32 + (seed % 7 == 0)), seed)
    x = "images"
    for step in [random_step] * net.random.integers(1, 4) + [random_conv] * (seed % 4 > 0):
        x = step(net, x, Network(finished(net, x)).shapes[x] if net.nodes else net.shape)
    shared = [node.output[0] for node in net.nodes[:-1] if net.random.random() < 0.15]
    model = finished(net, x, *(net.op("Neg", t) if net.random.integers(2) else t for t in shared))
    assert "SpaceToDepth" not in rewritten(model, keep_focus=seed % 3 == 0)
    assert set(forms(model)) <= ({"focus"} if seed % 3 == 0 else set())
