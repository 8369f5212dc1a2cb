"""`record=` and `replay=`: the chip's own results, with no chip."""

import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from edgerun import DeviceError, InputError, Model, ModelError, Result
from edgerun.runtime.recording.reader import Recording
from edgerun.tools.scenes import draw_scene
from tests.support import builds, networks, numbered
from tests.support.hefs import Layer, Level, Nms, write_hef
from tests.support.numbered import frame, number_of, open_model

STORED = Path(__file__).parent / "recording_1"
NOISE = np.random.default_rng(0).integers(0, 80, (48, 64, 3), np.uint8)
REPLAY = """
import sys
import numpy as np
from edgerun import Model
from edgerun.runtime.recording.reader import Recording
source, folder, target = sys.argv[1:]
with Model(source, replay=folder, config={"anchors": ANCHORS}) as model:
    results = [model.predict(f.image, **f.options) for f in Recording(folder)]
    np.savez(target, *[a for r in results for a in (r.boxes, r.scores, r.class_ids, r.raw)])
assert not [name for name in sys.modules if name.startswith(("hailo_platform", "axelera"))]
"""


def columns(result):
    return [result.boxes, result.scores, result.class_ids, result.raw]


def assert_same(ours, theirs):
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs, strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


@pytest.fixture
def board(tmp_path):
    """A HEF's path, and its stand-in, which is not installed yet."""
    return numbered.write(tmp_path, "hailo")


def record(board, folder, use, **arguments):
    with board[1].installed(), open_model(board[0], record=folder, **arguments) as model:
        return use(model)


@pytest.mark.parametrize("device", numbered.DEVICES)
def test_a_process_with_no_vendor_package_replays_bit_for_bit(tmp_path, device):
    (tmp_path / "build").mkdir()
    board, folder = numbered.write(tmp_path / "build", device), tmp_path / "field"
    pictures = [NOISE, *(frame(1000 + 7 * n) for n in range(8))]
    live = record(board, folder, lambda model: list(model.stream(pictures, keep_raw=True)))
    order = [
        next(i for i, p in enumerate(pictures) if np.array_equal(p, f.image))
        for f in Recording(folder)
    ]
    assert sorted(order) == list(range(9))
    script = REPLAY.replace("ANCHORS", repr(np.array(networks.ANCHORS).tolist()))
    subprocess.run([sys.executable, "-c", script, board[0], folder, tmp_path / "out"], check=True)
    with np.load(tmp_path / "out.npz") as replayed:
        assert_same(list(replayed.values()), [a for i in order for a in columns(live[i])])
    assert [number_of(result) for result in live[1:]] == [1000 + 7 * n for n in range(8)]


def test_a_picture_is_found_whichever_way_it_is_given(tmp_path, board):
    live = record(board, tmp_path / "r", lambda model: model.predict(NOISE))
    cv2.imwrite(str(tmp_path / "a.png"), NOISE)
    encoded = (tmp_path / "a.png").read_bytes()
    with open_model(board[0], replay=tmp_path / "r") as model:
        assert model.device == "replay"
        for result in (
            model.predict(tmp_path / "a.png"),
            model.predict(encoded),
            model.predict(PIL.Image.open(io.BytesIO(encoded))),
            model.predict(NOISE[..., ::-1], color="rgb"),
            model.predict(cv2.cvtColor(NOISE, cv2.COLOR_BGR2BGRA)),
            model.predict(np.asfortranarray(NOISE)),
            model.submit(NOISE, keep_raw=True).result(),
            next(model.stream([tmp_path / "a.png"], keep_raw=True)),
        ):
            assert_same(columns(result), columns(live))
        assert len(model.predict(NOISE, conf=0.95)) == (live.scores >= 0.95).sum() < len(live)
        other = NOISE.copy()
        other[0, 0, 0] ^= 1
        with pytest.raises(InputError, match="not in the recording"):
            model.predict(other)
        with pytest.raises(InputError, match="not in the recording"):
            model.predict(NOISE, region=(0, 0, 20, 20))


@pytest.mark.parametrize(("color", "shape"), [("nv12", (72, 64)), ("yuyv", (48, 64, 2))])
def test_a_camera_frame_comes_back_as_it_was(tmp_path, board, color, shape):
    picture = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    live = record(board, tmp_path / "r", lambda model: model.predict(picture, color=color))
    [kept] = Recording(tmp_path / "r")
    assert_same([kept.image], [picture])
    with open_model(board[0], replay=tmp_path / "r") as model:
        for result in model.predict(kept.image, **kept.options), model.predict(kept.bgr()):
            assert_same(columns(result), columns(live))


def test_every_kind_of_call_is_repeated_with_its_options(tmp_path, board):
    turned = Result.from_arrays(
        (48, 64), scores=[1], class_ids=[0], rotated_boxes=[[30, 20, 24, 16, 0.5]]
    )
    tensor = np.full((1, 32, 32, 3), 7, np.float32)

    def use(model):
        mine = NOISE.copy()
        future = model.submit(mine, conf=0.95, region=(3.5, 2, 40, 40))
        mine[:] = 0
        return [
            [future.result()],
            model.predict_regions(NOISE, [(0, 0, 20, 20), (10, 5, 60, 45)], margin=0.1, max_det=2),
            model.predict_regions(NOISE, turned),
            [model.predict_tiles(NOISE)],
        ], model.run(tensor.reshape(model.info.source_inputs[0].shape))

    live, outputs = record(board, tmp_path / "r", use)
    frames = Recording(tmp_path / "r")
    assert [f.call for f in frames] == ["predict", "regions", "regions", "tiles", "run"]
    assert (frames[0].regions, frames[0].options["conf"]) == ([(3, 2, 40, 40)], 0.95)
    assert frames[0].session.device.startswith("hailo")
    assert frames[0].session.versions["numpy"] == np.__version__
    with open_model(board[0], replay=tmp_path / "r") as model:
        for kept, results in zip(frames[:4], live, strict=True):
            assert_same([kept.image], [NOISE])
            for ours, theirs in zip(model.predict_recorded(kept), results, strict=True):
                assert_same([ours.boxes, ours.scores], [theirs.boxes, theirs.scores])
        assert len(model.predict_recorded(frames[0], conf=0.25)[0]) > len(live[0][0])
        assert_same([model.predict_regions(NOISE, turned)[0].boxes], [live[2][0].boxes])
        assert_same([model.predict_tiles(NOISE).boxes], [live[3][0].boxes])
        assert_same(model.run(*frames[4].inputs), outputs)
        with pytest.raises(InputError, match="not given these tensors"):
            model.run(frames[4].inputs[0] + 1)


def test_two_answers_to_one_picture_are_both_kept(tmp_path, board):
    answers = iter([(0, 0, 1), (0, 0, 2)])
    board[1].compute = lambda _: numbered.heads_for(np.array(next(answers)))
    record(board, tmp_path / "r", lambda model: [model.predict(NOISE) for _ in range(2)])
    with open_model(board[0], replay=tmp_path / "r") as model:
        again = [model.predict_recorded(kept)[0] for kept in Recording(tmp_path / "r")]
        assert list(map(number_of, [*again, model.predict(NOISE)])) == [1, 2, 2]


def test_other_weights_or_other_preprocessing_are_refused(tmp_path):
    (tmp_path / "build").mkdir()
    board = numbered.write(tmp_path / "build", "metis")
    record(board, tmp_path / "r", lambda model: model.predict(NOISE))
    config = {"anchors": networks.ANCHORS, "fit": "stretch"}
    with (
        Model(board[0], replay=tmp_path / "r", config=config) as model,
        pytest.raises(InputError, match="recorded with fit = 'letterbox'"),
    ):
        model.predict(NOISE)
    next(board[0].rglob("*.bin")).write_bytes(b"retrained")
    with pytest.raises(ModelError, match="another model"):
        open_model(board[0], replay=tmp_path / "r")


def test_thresholds_that_the_runtime_froze_stay_frozen(tmp_path, scene):
    network, path = builds.shapes_network(tmp_path / "float.onnx"), tmp_path / "m.hef"
    anchors = [(22, 21, 29, 28, 38, 36), (48, 46, 60, 57, 75, 71), (93, 88, 115, 109, 142, 135)]
    heads = [Layer(f"net/conv{g}", (g, g, 30), scale=1 / 255) for g in (80, 40, 20)]
    levels = tuple(Level(8 << i, i, anchors=sizes) for i, sizes in enumerate(anchors))
    write_hef(path, [Layer("net/input", (640, 640, 3))], heads, nms=Nms("yolov5", 5, levels=levels))
    with Model(
        path,
        emulate=network,
        record=tmp_path / "op",
        device_options={"api": "binding"},
        conf=0.5,
        iou=0.6,
    ) as model:
        live = model.predict(scene.image)
    with Model(path, emulate=network, record=tmp_path / "kernel") as model:
        low = model.predict(scene.image, conf=0.01, iou=0.9)
    network.unlink()
    with Model(path, replay=tmp_path / "op") as model:
        assert_same(columns(model.predict(scene.image)), columns(live))
        assert len(model.predict(scene.image, conf=float(live.scores[0]))) < len(live)
    for options in {"conf": 0.05}, {"iou": 0.45}:
        with pytest.raises(InputError, match=r"already applied conf=0\.1, iou=0\.6"):
            Model(path, replay=tmp_path / "op", **options)
    with pytest.raises(ModelError, match="as it was recorded"):
        Model(path, replay=tmp_path / "kernel", device_options={"api": "binding"})
    with Model(path, replay=tmp_path / "kernel") as model:
        assert_same(columns(model.predict(scene.image, conf=0.01, iou=0.9)), columns(low))


def test_a_name_means_the_build_that_was_recorded(tmp_path, board, monkeypatch):
    record(board, tmp_path / "r", lambda model: model.predict(frame(5)))
    networks.save(networks.yolov5(), tmp_path / "m.onnx")
    monkeypatch.setenv("EDGERUN_MODEL_PATH", str(tmp_path))
    with open_model("m", replay=tmp_path / "r") as model:
        assert number_of(model.predict(frame(5))) == 5


def test_two_models_share_a_folder_and_pickle(tmp_path):
    path, image = networks.save_classifier(tmp_path / "c.onnx"), draw_scene(1).image
    with (
        Model("shapes", record=tmp_path / "r") as finder,
        Model(path, record=tmp_path / "r") as original,
        pickle.loads(pickle.dumps(original)) as copy,
    ):
        found = finder.predict(image)
        live = copy.predict_regions(image, found)
    with (
        Model("shapes", replay=tmp_path / "r") as finder,
        Model(path, replay=tmp_path / "r") as original,
        pickle.loads(pickle.dumps(original)) as copy,
    ):
        again = copy.predict_regions(image, finder.predict(image))
        assert copy.device == "replay"
    assert len(live) > 1
    assert_same([r.scores for r in again], [r.scores for r in live])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_records_nor_ends_the_recording(tmp_path, board):
    def use(model):
        model.predict(frame(1))
        if (child := os.fork()) == 0:
            try:
                model.close()
                model.predict(frame(2))
            except DeviceError:
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        model.predict(frame(3))

    record(board, tmp_path / "r", use)
    assert [kept.image[0, 0, 0] for kept in Recording(tmp_path / "r")] == [1, 3]


def test_bad_arguments_are_named(tmp_path):
    for arguments, cause in (
        ({"record": True}, "path of a recording"),
        ({"record": tmp_path / "r", "record_mb": 0}, "megabytes"),
        ({"record": tmp_path / "r", "replay": tmp_path / "r"}, "not both"),
        ({"replay": tmp_path / "r"}, "no recording at"),
        ({"replay": tmp_path}, "no whole frame"),
    ):
        with pytest.raises(ModelError, match=cause):
            Model("shapes", **arguments)
    assert not list(tmp_path.iterdir())


def test_a_stored_recording_of_format_1_still_replays():
    """Never write these files anew: they stand for the recordings that users have kept."""
    frames = Recording(STORED)
    assert [kept.call for kept in frames] == ["predict", "regions", "regions", "run"]
    with open_model(STORED / "m.hef", replay=STORED) as model:
        assert number_of(model.predict(frame(1234))) == 1234
        numbers = [[number_of(r) for r in model.predict_recorded(kept)] for kept in frames[:3]]
        assert numbers == [[1234], [5, 4321], [4321]]
        assert model.run(*frames[3].inputs)[0].size


def test_time_gives_a_streams_order(board, tmp_path):
    path, chip = board
    with chip.installed(), open_model(path, record=tmp_path / "field") as model:
        list(model.stream([frame(number) for number in range(30)]))
    frames = sorted(Recording(tmp_path / "field"), key=lambda recorded: recorded.time)
    assert [int(recorded.image[0, 0, 0]) for recorded in frames] == list(range(30))
