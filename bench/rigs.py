"""Models on the tests' stand-ins, which replay what real weights give for real photos."""

import json
import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np

from bench.race import FRAMES, Stages
from edgerun import Model
from edgerun.core.geometry import place
from edgerun.core.options import Options
from edgerun.tools.pack import pack
from tests.support import builds, plain
from tests.support.standins.axelera import Metis, write_model_json

DATA = Path(os.environ.get("EDGERUN_TEST_DATA", "."))
FULL_HD = (1920, 1080)


@cache
def photos(size=FULL_HD):
    """Frames of this width and height, as cameras give them. The first is street.jpg."""
    paths = [DATA / "photos" / name for name in ("street.jpg", "bus.jpg", "zidane.jpg")]
    paths += sorted((DATA / "coco/images").iterdir())[: FRAMES - len(paths)]
    return [cv2.resize(cv2.imread(str(path)), size) for path in paths]


class Rig:
    """The chip computes each frame once, and from then on only copies that answer."""

    def __init__(self, model, chip, manifest=None, graph=None):
        self.model, self.chip, self.manifest = model, chip, manifest
        self.graph = graph and builds.session(graph)
        self._compute = chip.compute

    def learn(self, frames, **options):
        self.frames, self.options, self.heads = frames, options, []
        self.chip.compute = lambda inputs: (
            self.heads.append(self._compute(inputs)) or self.heads[-1]
        )
        self.results = [self.model.predict(frame, keep_raw=False, **options) for frame in frames]
        self.chip.compute = lambda _: self.heads[self._showing]
        self.geometry = place(self.results[0].image_size, (640, 640), "letterbox")
        return self

    def predict(self, frame):
        self._showing = frame
        return self.model.predict(self.frames[frame], **self.options)

    def host_time(self, frame):
        """`predict`, less the time inside the vendor's own call."""
        in_chip, started = self.chip.seconds_in_run, perf_counter()
        timing = self.predict(frame).timing
        host = (perf_counter() - started - (self.chip.seconds_in_run - in_chip)) * 1e3
        before, after = timing["preprocess"], timing["postprocess"]
        return Stages(
            {"preprocess": before, "hand-over": host - before - after, "postprocess": after}
        )

    @property
    def decoder(self):
        return self.model._pipeline.plan.decoder

    def decode(self, frame, **options):
        return self.decoder.decode(self.heads[frame], self.geometry, Options(**options))

    def source_outputs(self, frame):
        """The recipe's way to them: NumPy to dequantize, then the graph in onnxruntime."""
        values, taken = (
            builds.read_outputs(self.manifest, self.heads[frame]),
            len(self.graph.get_inputs()),
        )
        return builds.run(self.graph, values[:taken]) + values[taken:]


@contextmanager
def forum_yolov5(folder):
    manifest = builds.forum_build(DATA, folder)
    with Metis(builds.forum_chip(DATA, manifest)).installed() as chip, Model(folder) as model:
        yield Rig(model, chip, manifest, folder / "compiled_model/postprocess_graph.onnx")


@contextmanager
def metis_build_of(name, folder):
    """A packed model, turned into a build for the Metis backend."""
    pack(DATA / "models" / f"{name}.onnx", photos()[:4], folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["edgerun_pack_version"]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"model_lib_file": "model.json"}))
    write_model_json(folder, manifest)
    device = builds.session(folder / "device_graph.onnx")

    def compute(inputs):
        tensor = np.ascontiguousarray(builds.read_input(manifest, inputs))
        return builds.write_outputs(manifest, builds.run(device, [tensor]))

    with Metis(compute).installed() as chip, Model(folder) as model:
        yield Rig(model, chip, manifest, folder / "postprocess_graph.onnx")


def check_boxes(ours, theirs, share=1.0, overlap=0.999):
    """At least this share of the boxes, over all frames, is the same both ways."""
    pairs = [(np.asarray(a), np.asarray(b)) for a, b in zip(ours, theirs, strict=True)]
    same = sum(
        (plain.iou(box, b) >= overlap).any() or np.isclose(b, box, atol=0.05).all(1).any()
        for a, b in pairs
        for box in a
        if len(b)
    )
    most = max(sum(len(a) for a, _ in pairs), sum(len(b) for _, b in pairs))
    assert same >= max(1, share * most), f"only {same} of {most} boxes agree"
