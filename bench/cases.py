"""The races. Each checks that its contenders give the same answer before it times them."""

import importlib.util
import itertools
from time import perf_counter

import cv2
import numpy as np

from bench import recipes, rigs
from bench.race import FRAMES, Race, Stages
from bench.rigs import DATA, FULL_HD, check_boxes, photos
from edgerun import Model
from edgerun.core.geometry import place
from edgerun.core.options import Options
from edgerun.decode.head import CANDIDATE
from edgerun.images import load_image
from edgerun.loading import ModelPlan, read_source
from edgerun.results.result import Result
from tests.support import builds, hailo_yolo, plain
from tests.support.networks import ANCHORS, STRIDES
from tests.support.standins.hailo import Hailo

HAS_PEERS = all(map(importlib.util.find_spec, ("ultralytics", "edgefirst")))
if HAS_PEERS:
    from bench import peers

EACH, SHAPE = range(FRAMES), (1080, 1920, 3)


def read_once(buffers):
    return [np.bitwise_or.reduce(buffer.reshape(-1).view(np.uint64)) for buffer in buffers]


def yolov5(folder):
    with rigs.forum_yolov5(folder) as rig:
        for size in FULL_HD, (1280, 720), (2688, 1520), (1080, 1920):
            yield _yolov5_host_time(rig.learn(photos(size)), size)
        rig.learn(photos())
        yield from _yolov5_decoding(rig)


def _yolov5_host_time(rig, size):
    frames, target = rig.frames, rig.geometry.target
    small = np.empty((target.height, target.width, 3), np.uint8)

    def recipe(frame):
        boxes = recipes.yolov5_boxes(rig.source_outputs(frame)[0], frames[frame].shape)
        recipes.to_metis(frames[frame], rig.manifest)
        return boxes

    def resize(frame):
        return cv2.resize(frames[frame], small.shape[1::-1], dst=small)

    check_boxes([result.boxes for result in rig.results], map(recipe, EACH))
    contenders = {"edgerun": rig.host_time, "recipe": recipe, "cv2.resize": resize}
    targets = {"recipe": 50, "cv2.resize": 1}
    if size == FULL_HD:
        device_input = np.empty((644, 656, 4), np.int8)

        def touch_the_bytes(frame):
            read_once(rig.heads[frame])
            np.bitwise_or.reduce(frames[frame][1::3].reshape(360, -1).view(np.uint64), 1)
            device_input.fill(1)

        contenders["one read and one fill of the bytes needed"] = touch_the_bytes
    else:
        floor = "cv2.resize and one read of the heads"
        contenders[floor], targets = (
            lambda f: (read_once(rig.heads[f]), resize(f)),
            {floor: 1 / 1.3},
        )
    title = "YOLOv5 on a Metis, {}x{}: host time".format(*size)
    return Race(title, contenders, targets, before=_with_warm_heads(rig, contenders)).run()


def _with_warm_heads(rig, contenders):
    """The stand-in's copy leaves edgerun's heads in cache, so the others get the same."""
    return dict.fromkeys(list(contenders)[1:], lambda frame: read_once(rig.heads[frame]))


def _yolov5_decoding(rig):
    def recipe(frame):
        return recipes.yolov5_boxes(rig.source_outputs(frame)[0], SHAPE, 0.001)

    # Among thousands of quantized scores some tie, and OpenCV may keep the other box.
    check_boxes([rig.decode(f, conf=0.001)["boxes"] for f in EACH], map(recipe, EACH), 0.98)
    contenders = {"edgerun": lambda f: rig.decode(f, conf=0.001), "recipe": recipe}
    yield Race("YOLOv5: decode and NMS at conf 0.001", contenders, {"recipe": 40}).run()

    def after_predict(frame, work):
        result, started = rig.predict(frame), perf_counter()
        work(result)
        return Stages(all=(perf_counter() - started) * 1e3)

    def fill(_):
        np.empty((1, 25200, 85), np.float32).fill(0.5)

    np.testing.assert_allclose(rig.decoder.outputs(rig.heads[0]), rig.source_outputs(0), atol=1e-3)
    contenders = {
        "edgerun": lambda frame: after_predict(frame, lambda result: result.raw),
        "a fill of that array": lambda frame: after_predict(frame, fill),
        "recipe": rig.source_outputs,
    }
    yield Race("YOLOv5: dense raw", contenders, {"a fill of that array": 1 / 1.5}).run()


def cameras(folder):
    def nv12(bgr):
        planar = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
        return np.vstack([planar[:1080], planar[1080:].reshape(2, -1).T.reshape(-1, 1920)])

    def opencv(frame):
        cv2.cvtColor(frames[frame], cv2.COLOR_YUV2RGB_NV12, dst=large)
        return cv2.resize(large, (640, 360), dst=small)

    frames = list(map(nv12, photos())) * 2
    large, small = np.empty(SHAPE, np.uint8), np.empty((360, 640, 3), np.uint8)
    with rigs.forum_yolov5(folder) as rig:
        contenders = {
            "edgerun": lambda f: rig.model._pipeline.feed(load_image(frames[f], "nv12")),
            "cvtColor and resize": opencv,
        }
        (buffer,), _ = contenders["edgerun"](0)
        np.testing.assert_array_equal(buffer[0, 142:502, 2:642, :3].astype(int) + 128, opencv(0))
        if HAS_PEERS:
            contenders["EdgeFirst"] = letterbox = peers.EdgeFirstLetterbox(frames, FULL_HD, "Nv12")
            _check_picture(letterbox.picture(0), photos()[0])
        frames[FRAMES:] = [frame.copy() for frame in frames[FRAMES:]]
        race = Race(
            "NV12 at 1920x1080 to device bytes",
            contenders,
            {"cvtColor and resize": 2, "EdgeFirst": 1},
        )
        yield race.run(frames=len(frames))


def scaling(folder):
    """Made-up heads: noise with 20 objects, and noise in which every cell passes."""
    random, sizes = np.random.default_rng(0), {}

    def decoding(name, side, classes, crowded=False):
        shapes = [(1, 3 * (5 + classes), side // stride, side // stride) for stride in STRIDES]
        manifest = builds.write_build(folder / name, (side, side), shapes, builds.UNIT)
        decoder = ModelPlan(*read_source(folder / name, config={"anchors": ANCHORS})).decoder
        low, high = (0, 128) if crowded else (-128, -100)
        frames = [
            [random.integers(low, high, shape, np.int8) for shape in manifest["output_shapes"]]
            for _ in range(100_000_000 // sum(map(np.prod, manifest["output_shapes"])))
        ]
        for heads in frames:
            heads[0][0, random.permutation(80)[:20], random.permutation(80)[:20], :8] = 100
        geometry, options = place((side, side), (side, side), "letterbox"), Options()
        assert len(decoder.decode(frames[0], geometry, options)["boxes"]) in (
            [300] if crowded else range(15, 21)
        )
        sizes[name] = sum(head.nbytes for head in frames[0])
        in_turn = itertools.cycle(frames)  # 100 MB for each, so that none has the cache's help
        return lambda _: decoder.decode(next(in_turn), geometry, options)

    for title, crowded in ("20 objects", False), ("every cell above the threshold", True):
        variants = {
            "640, 80 classes": (640, 80),
            "1280, 80 classes": (1280, 80),
            "640, 800 classes": (640, 800),
        }
        contenders = {name: decoding(name, *variant, crowded) for name, variant in variants.items()}
        growth = {name: sizes[name] / sizes["640, 80 classes"] for name in list(variants)[1:]}
        yield Race(f"YOLOv5 decode and NMS, {title}", contenders, at_most=growth).run(rounds=3)


def yolov8(folder):
    with rigs.metis_build_of("yolov8n-w8", folder) as rig:
        rig.learn(photos())
        ours = [result.boxes for result in rig.results]

        def recipe(frame):
            return recipes.yolov8_boxes(rig.source_outputs(frame)[0], SHAPE)

        check_boxes(ours, map(recipe, EACH))
        contenders = {"edgerun": rig.decode, "recipe": recipe}
        yield Race("YOLOv8: device bytes to boxes", contenders, {"recipe": 50}).run()
        if not HAS_PEERS:
            return
        outputs = list(map(rig.source_outputs, EACH))
        ultralytics = peers.Ultralytics(outputs)
        # Quantized scores tie often, and each library keeps another of the tied boxes.
        check_boxes(
            ours, [ultralytics.receive(frame).boxes(SHAPE) for frame in EACH], 0.9, overlap=0.7
        )
        letterbox = peers.EdgeFirstLetterbox([frame[..., ::-1] for frame in rig.frames], FULL_HD)
        _check_picture(letterbox.picture(0), rig.frames[0])
        contenders = {
            "edgerun": rig.host_time,
            "Ultralytics": lambda f: (
                ultralytics.boxes(SHAPE),
                ultralytics.preprocess(rig.frames[f]),
            ),
        }
        before = {"Ultralytics": ultralytics.receive}
        for dtype in "int8", "float32":
            decode = peers.EdgeFirstDecoder(outputs, dtype)
            theirs = [
                plain.to_image(np.asarray(decode(f)) * 640, (1 / 3,) * 2, (0, 140), SHAPE)
                for f in EACH
            ]
            check_boxes(ours, theirs, 0.8, overlap=0.6)  # an 8-bit coordinate is 7.5 pixels here
            contenders[f"EdgeFirst, from {dtype}"] = lambda f, decode=decode: (
                decode(f),
                letterbox(f),
            )
            before[f"EdgeFirst, from {dtype}"] = decode.receive
        targets = {"Ultralytics": 8, "EdgeFirst, from int8": 5, "EdgeFirst, from float32": 5}
        yield Race(
            "YOLOv8 on a Metis, 1920x1080: host time", contenders, targets, before=before
        ).run()


def _check_picture(rgb, frame):
    assert np.abs(rgb[..., ::-1] - plain.letterbox(frame, (640, 640))[0].astype(int)).mean() < 4


def masks(folder):
    with rigs.metis_build_of("yolov8n-seg-w8", folder) as rig:
        rig.learn(photos()[:1] * FRAMES)

        def full_size(frame):
            return Result("segment", SHAPE[:2], rig.decode(frame), (), {}, None).masks

        contenders = {"edgerun, full size": full_size, "edgerun, inside the boxes": rig.decode}
        before = {}
        if HAS_PEERS:
            ultralytics = peers.Ultralytics(list(map(rig.source_outputs, EACH)))
            theirs = ultralytics.receive(0).masks(0, SHAPE, full_size=True).numpy().astype(bool)
            ours = full_size(0)  # tied scores come in another order, so each takes its best match
            assert (
                np.median([max((a & b).sum() / (a | b).sum() for b in theirs) for a in ours]) > 0.99
            )
            contenders["Ultralytics, full size"] = lambda f: ultralytics.masks(
                f, SHAPE, full_size=True
            )
            contenders["Ultralytics, at 640x640"] = lambda f: ultralytics.masks(
                f, SHAPE, full_size=False
            )
            before = {name: ultralytics.receive for name in contenders if "Ultralytics" in name}
        title = "YOLOv8-seg: device bytes to masks, street.jpg at 1920x1080"
        yield Race(title, contenders, {"Ultralytics, full size": 5}, before=before).run(rounds=2)


def hailo(folder):
    def recipe(frame):
        recipes.to_hailo(rig.frames[frame])
        levels = sorted(rig.heads[frame], key=lambda head: -head.size)
        values = [plain.dequantize(head[None], 1 / 255, 0, [0] * 8) for head in levels]
        return recipes.yolov5_boxes(plain.yolov5_rows(values, STRIDES, ANCHORS), SHAPE)

    chip = Hailo(hailo_yolo.raw_heads(DATA, folder / "raw.hef"))
    with chip.installed(), Model(folder / "raw.hef", config={"anchors": ANCHORS}) as model:
        rig = rigs.Rig(model, chip).learn(photos())
        check_boxes([result.boxes for result in rig.results], map(recipe, EACH))
        contenders = {"edgerun": rig.host_time, "recipe": recipe}
        yield Race(
            "YOLOv5 on a Hailo, raw heads, 1920x1080: host time",
            contenders,
            {"recipe": 10},
            before=_with_warm_heads(rig, contenders),
        ).run()

    def parse(frame):
        found = np.empty(head.rows, CANDIDATE)
        return found[: head.find([rig.heads[frame][0][None]], options, found)]

    chip = Hailo()
    chip.compute = hailo_yolo.with_nms(DATA, folder / "nms.hef", chip)
    with chip.installed(), Model(folder / "nms.hef", device_options={"api": "binding"}) as model:
        rig = rigs.Rig(model, chip).learn(photos())
    head, options = rig.decoder.head, Options(conf=0.1)  # at which HailoRT's NMS is opened
    contenders = {
        "edgerun": parse,
        "Python loop": lambda f: recipes.loop_over_classes(rig.heads[f][0]),
    }
    np.testing.assert_allclose(
        [row[:6] for row in parse(0).tolist()], contenders["Python loop"](0), atol=1e-3
    )
    yield Race("Hailo: parsing a by-class buffer", contenders, {"Python loop": 5}).run()
