"""What `Model` promises on every device. With a board:

EDGERUN_HARDWARE_MODEL=yolov5s pytest -m hardware
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from edgerun import EdgerunError, InputError, Model
from edgerun.tools.scenes import draw_scene
from tests.support import builds, networks
from tests.support.hefs import Layer, Nms, write_hef
from tests.support.standins.axelera import Metis
from tests.support.standins.hailo import Hailo

PICTURES = [draw_scene(seed).image for seed in range(3)]


def digest(shape):
    """A chip whose output depends on all of its input."""

    def compute(inputs):
        seed = np.frombuffer(inputs[0].tobytes(), np.uint8).sum(dtype=np.uint64)
        return [np.random.default_rng(seed).integers(0, 128, shape).astype(inputs[0].dtype)]

    return compute


def cpu(folder):
    path = networks.save(networks.yolov5(), folder / "net.onnx")
    yield partial(Model, path, device_options={"threads": 1})


def emulator(_):
    yield partial(Model, "shapes", device_options={"threads": 1})


def metis(folder):
    builds.write_build(folder, (32, 32), [(1, 7, 5, 5)], builds.LOGITS)
    with Metis(digest((1, 5, 5, 64)), service_time=0.001).installed() as machine:
        yield partial(Model, folder, device_options={"cores": 2})
        assert not machine.held


def hailo(version, chip, compiler, header, folder):
    path = folder / "net.hef"
    layers = [Layer("net/in", (32, 32, 3))], [Layer("net/out", (5, 5, 7), scale=0.1)]
    write_hef(path, *layers, chip=chip, compiler=compiler, header_version=header)
    with Hailo(digest((5, 5, 7)), version, chip, service_time=0.001).installed() as machine:
        yield partial(Model, path)
        assert not machine.vdevices


def hailo_detector(nms, api, folder):
    """What a board's owner will name: a HEF whose `raw` is not its own tensors."""
    heads = [Layer(f"net/conv{g}", (g, g, 21), scale=1 / 255) for g in (8, 4, 2)]
    write_hef(folder / "net.hef", [Layer("net/in", (64, 64, 3))], heads, nms=nms)

    def compute(inputs):
        if nms and api == "binding":  # one box of the first class, and none of the second
            return [np.float32([1, 0, 0, *digest(3)(inputs)[0] / 256 + 0.5, 0])]
        return [digest(head.shape)(inputs)[0] for head in heads]

    with Hailo(compute, library=True, service_time=0.001).installed():
        config = {} if nms else {"head": "yolov5", "anchors": networks.ANCHORS}
        yield partial(Model, folder / "net.hef", device_options={"api": api}, config=config)


def hardware(_):
    source = os.environ.get("EDGERUN_HARDWARE_MODEL")
    if not source:
        pytest.fail("Set EDGERUN_HARDWARE_MODEL to a compiled model's path or name.")
    with Model(source) as model:
        info, vendor = model.info, model.device.partition(":")[0]
    assert vendor in ("hailo", "axelera"), f"{source} ran on {vendor}, not on an accelerator"
    options = {"conf": 0.001} if info.nms else {}  # or two pictures may both give no rows
    if vendor == "axelera":  # leave cores for a second model
        options["device_options"] = {"cores": max(info.inputs[0].batch, 2)}
    yield partial(Model, source, **options)


@pytest.fixture(
    params=[
        cpu,
        emulator,
        metis,
        pytest.param(partial(hailo, "4.18.0", "hailo8l", "3.28.0", 1), id="hailo-4.18"),
        pytest.param(partial(hailo, "4.23.0", "hailo8", "3.33.0", 2), id="hailo-4.23"),
        pytest.param(partial(hailo, "5.2.0", "hailo10h", "5.2.0", 3), id="hailo-5.2"),
        pytest.param(partial(hailo_detector, None, "binding"), id="hailo-heads"),
        pytest.param(partial(hailo_detector, Nms("yolov5", 2), "binding"), id="hailo-nms"),
        pytest.param(partial(hailo_detector, Nms("yolov5", 2), "direct"), id="hailo-direct"),
        pytest.param(hardware, marks=pytest.mark.hardware),
    ]
)
def open_model(request, tmp_path):
    yield from request.param(tmp_path)


@pytest.fixture
def model(open_model):
    with open_model() as opened:
        yield opened


def tensors(model, seed):
    low, high = model.info.inputs[0].real_range if model.info.hef else (0, 1)
    random = np.random.default_rng(seed)
    return [
        random.uniform(low, high, port.shape).astype(np.float32)
        for port in model.info.source_inputs
    ]


def raw(result):
    return [result.raw] if isinstance(result.raw, np.ndarray) else list(result.raw)


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def test_run_and_predict_give_the_declared_tensors(model):
    info, ran = model.info, model.run(*tensors(model, 0))
    predicted = raw(model.predict(PICTURES[0]))
    # A HEF declares the chip's tensors, while a detector's `raw` is its source model's table.
    is_decoded = info.hef and info.head
    for outputs in [ran] if is_decoded else [ran, predicted]:
        for output, port in zip(outputs, info.source_outputs, strict=True):
            assert port.accepts(output.shape)
    if is_decoded:
        assert len(predicted[0]) == 1  # the batch
    for output in *ran, *predicted:
        assert output.dtype == np.float32
        assert np.isfinite(output).all()


def test_each_input_gives_its_own_output_every_time(model):
    first, second, again = (model.run(*tensors(model, seed)) for seed in (0, 1, 0))
    assert same(first, again)
    assert not same(first, second)


def test_threads_get_their_own_results(model):
    expected = [raw(model.predict(picture)) for picture in PICTURES]
    assert not same(*expected[:2])
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(model.predict, PICTURES * 4))
    assert all(same(raw(result), own) for result, own in zip(results, expected * 4, strict=True))


def test_results_outlive_later_frames_and_the_model(model):
    expected = [tensor.copy() for tensor in raw(model.predict(PICTURES[0]))]
    kept = model.predict(PICTURES[0])
    for picture in PICTURES[1:] * 2:
        model.predict(picture)
    model.close()
    assert same(raw(kept), expected)


def test_a_refused_input_leaves_the_model_usable(model):
    expected = model.run(*tensors(model, 0))
    with pytest.raises(InputError):
        model.run(np.zeros((1, 2, 3), np.float32))
    assert same(model.run(*tensors(model, 0)), expected)


def test_a_model_closes_twice_refuses_frames_and_reopens(open_model):
    model = open_model()
    expected = raw(model.predict(PICTURES[0]))
    model.close()
    model.close()
    with pytest.raises(EdgerunError, match="closed"):
        model.predict(PICTURES[0])
    with pytest.raises(EdgerunError, match="closed"):
        model.run(*tensors(model, 0))
    with open_model() as reopened:
        assert same(raw(reopened.predict(PICTURES[0])), expected)


@pytest.mark.parametrize("closed_first", [0, 1])
def test_two_models_run_at_once_and_close_in_either_order(open_model, closed_first):
    with open_model() as first, open_model() as second:
        models = [first, second]
        expected = raw(first.predict(PICTURES[0]))
        with ThreadPoolExecutor(2) as pool:
            assert all(pool.map(lambda m: same(raw(m.predict(PICTURES[0])), expected), models))
        models.pop(closed_first).close()
        assert same(raw(models[0].predict(PICTURES[0])), expected)
