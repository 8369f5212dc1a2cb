"""Races over whole pictures: a classifier's input, a Hailo's input, and a semantic map."""

import cv2
import numpy as np
import PIL.Image

from bench import recipes
from bench.race import FRAMES, Race
from bench.rigs import DATA, photos
from edgerun import Model
from edgerun.core.geometry import place
from edgerun.images import load_image
from tests.support import networks
from tests.support.hefs import Layer, write_hef
from tests.support.standins.hailo import Hailo
from tests.support.weightless import plan_of_hef


def classifier(folder):
    """Pillow is given its own RGB images for free, and neither normalizes nor quantizes."""
    frames = photos()
    images = [PIL.Image.fromarray(frame[..., ::-1]) for frame in frames]
    window = place(frames[0].shape[:2], (224, 224), "crop", 0.875).exact_window
    network = networks.save(networks.classifier(1000, (224, 224)), folder / "classifier.onnx")

    def whole(frame):
        resized = images[frame].resize((455, 256), PIL.Image.Resampling.BICUBIC)
        return resized.crop((116, 16, 340, 240))

    def window_alone(frame):
        return images[frame].resize((224, 224), PIL.Image.Resampling.BICUBIC, window)

    with Model(network) as model:

        def ours(frame):
            return model._pipeline.feed(load_image(frames[frame]))

        usual = model._pipeline.plan.preprocessing.normalization
        for frame in range(FRAMES):
            (tensor,), _ = ours(frame)
            levels = np.rint((tensor[0].transpose(1, 2, 0) * usual.std + usual.mean) * 255)
            assert np.abs(levels - np.asarray(whole(frame))).max() <= 1
        contenders = {
            "edgerun": ours,
            "Pillow, resize and crop": whole,
            "Pillow, the crop's window alone": window_alone,
        }
        title = "A classifier's antialiased input, 1920x1080 to 224x224"
        yield Race(title, contenders, dict.fromkeys(list(contenders)[1:], 5)).run()


def hailo_input(folder):
    """HailoRT is not here, so OpenCV's vectorized split stands for its slower scalar reorder."""
    frames, seen, feeds, reordered = photos(), [], {}, {}
    output, lines = Layer("net/out", (3, 5, 7)), np.empty((640, 3, 640), np.uint8)
    for order in "NHWC", "FCR":  # NHCW on the chip, and channels-last on the chip
        write_hef(folder / "net.hef", [Layer("net/in", (640, 640, 3), format=order)], [output])
        chip = Hailo(lambda inputs: seen.append(inputs[0].copy()) or [np.zeros((3, 5, 7), "u1")])
        with chip.installed(), Model(folder / "net.hef", config={"fit": "letterbox"}) as model:
            model.predict(frames[0])
            feeds[order], reordered[order] = model._pipeline.feed, chip.reordered
    np.testing.assert_array_equal(seen, [recipes.to_hailo(frames[0])] * 2)
    assert reordered["NHWC"] == [], "HailoRT was left to reorder the input"

    def then_reorder(frame):
        buffers, _ = feeds["FCR"](load_image(frames[frame]))
        cv2.split(buffers[0][0], [lines[:, channel] for channel in range(3)])

    then_reorder(0)
    np.testing.assert_array_equal(lines.swapaxes(1, 2), seen[0])
    contenders = {
        "edgerun, as NHCW: HailoRT reorders nothing": lambda f: feeds["NHWC"](
            load_image(frames[f])
        ),
        "channels-last, with the reorder yet to do": lambda f: feeds["FCR"](load_image(frames[f])),
        "channels-last, then cv2.split": then_reorder,
    }
    yield Race("A Hailo-8's input, 1920x1080 to 640x640", contenders).run()


def semantic(folder):
    """DeepLabV3's real scores: as floats, and as a chip's codes."""
    with Model(
        DATA / "families/models/deeplabv3_257.onnx", config={"preprocess": "signed"}
    ) as model:
        floats = [model.predict(frame).raw for frame in photos()]
    scale = max(float(np.abs(scores).max()) for scores in floats) / 127
    plan = plan_of_hef(folder, (257, 257), [((257, 257, 21), scale, 128)])
    tensor = plan.tail.tensors[0]
    codes = list(map(tensor.quantize, floats))
    for size in (640, 480), (1920, 1080):
        yield _semantic("floats", model._pipeline.plan, floats, np.asarray, size)
        yield _semantic("codes", plan, codes, tensor.dequantize, size)


def _semantic(kind, plan, outputs, to_floats, size):
    geometry = place(size[::-1], (257, 257), "stretch")

    def ours(frame):
        return plan.decode([outputs[frame]], geometry, plan.default_options, False).map

    def with_numpy(best_classes, frame):
        ids = best_classes(to_floats(outputs[frame])[0])
        return cv2.resize(ids, size, interpolation=cv2.INTER_NEAREST_EXACT)

    contenders = {
        "edgerun": ours,
        "a class at a time, as the last release": lambda f: with_numpy(recipes.class_by_class, f),
        "NumPy's argmax": lambda f: with_numpy(lambda scores: scores.argmax(2).astype("i4"), f),
    }
    for frame in range(FRAMES):
        assert all(np.array_equal(ours(frame), other(frame)) for other in contenders.values())
    title = "A semantic map, 21 classes of {} at 257x257, to {}x{}".format(kind, *size)
    return Race(title, contenders, {list(contenders)[1]: 3}).run(rounds=3)
