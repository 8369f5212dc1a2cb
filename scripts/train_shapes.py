"""Train the built-in "shapes" model: a tiny detector with a YOLOv5 head, on drawn scenes.

Needs torch and onnx beside edgerun. Writes the float model, and calibration pictures into
`calib/` next to it; `edgerun pack` then makes the int8 build that ships:

    python scripts/train_shapes.py shapes.onnx
    edgerun pack shapes.onnx --calib calib -o edgerun/loading/shapes

Training runs on the CPU for a set time, so the weights differ a little from run to run.
"""

import argparse
import itertools
import math
import time
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgerun.tools.scenes import FIRST_TRAINING_SEED, LABELS, Scene, draw_scene

SIDE = 640
BORDER_GREY = 114
STRIDES = (8, 16, 32)
ANCHORS = (
    ((22, 21), (29, 28), (38, 36)),
    ((48, 46), (60, 57), (75, 71)),
    ((93, 88), (115, 109), (142, 135)),
)
FIELDS = 5 + len(LABELS)  # x, y, width, height, objectness, classes

SCENE_SIZES = ((1280, 720), (720, 1280), (640, 640), (1280, 720), (640, 480), (810, 1080))
TRAINING_SCENES = 1500
CALIBRATION_SCENES = 32
LEARNING_RATE = 6e-3
# An anchor must detect shapes within the first ratio of its size. It learns their boxes up to the
# second, so that a borderline detection is still accurate and NMS removes it as a duplicate.
OBJECT_RATIO, BOX_RATIO = 1.35, 1.9


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    padding = (kernel - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def merge(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], dim=1)


class Detector(nn.Module):
    """RGB images in 0..1 to rows of centre, size, objectness and class scores."""

    def __init__(self) -> None:
        super().__init__()
        self.down8 = nn.Sequential(conv(3, 16, 4, 4), conv(16, 32, stride=2), conv(32, 32))
        self.down16 = nn.Sequential(conv(32, 48, stride=2), conv(48, 48))
        self.down32 = nn.Sequential(conv(48, 48, stride=2), conv(48, 48), conv(48, 48))
        self.up16 = nn.Sequential(conv(96, 32, 1), conv(32, 32))
        self.up8 = nn.Sequential(conv(64, 24, 1), conv(24, 32))
        self.detect = nn.ModuleList(nn.Conv2d(width, 3 * FIELDS, 1) for width in (32, 32, 48))
        for name, parameter in self.detect.named_parameters():
            if name.endswith("bias"):
                parameter.data[4::FIELDS] = -5  # nearly every cell is empty

    def logits(self, images: Tensor) -> list[Tensor]:
        """One (batch, anchor, row, column, field) tensor a level."""
        at8 = self.down8(images)
        at16 = self.down16(at8)
        at32 = self.down32(at16)
        at16 = self.up16(merge(at32, at16))
        at8 = self.up8(merge(at16, at8))
        heads = [detect(at) for detect, at in zip(self.detect, (at8, at16, at32), strict=True)]
        # int() keeps the sizes constant in the exported graph.
        return [
            head.reshape(-1, 3, FIELDS, *map(int, head.shape[2:])).permute(0, 1, 3, 4, 2)
            for head in heads
        ]

    def forward(self, images: Tensor) -> Tensor:
        rows = []
        for head, stride, anchors in zip(self.logits(images), STRIDES, ANCHORS, strict=True):
            cells = np.arange(SIDE // stride, dtype=np.float32)
            grid = torch.tensor(np.stack(np.meshgrid(cells, cells), axis=-1)[None, None] - 0.5)
            sizes = torch.tensor(np.array(anchors, np.float32).reshape(1, 3, 1, 1, 2))
            xy, wh, scores = head.sigmoid().split([2, 2, FIELDS - 4], dim=4)
            decoded = torch.cat([(xy * 2 + grid) * stride, (wh * 2) ** 2 * sizes, scores], dim=4)
            rows.append(decoded.reshape(1, 3 * len(cells) ** 2, FIELDS))
        return torch.cat(rows, dim=1)


def nth_scene(index: int) -> Scene:
    return draw_scene(FIRST_TRAINING_SEED + index, *SCENE_SIZES[index % len(SCENE_SIZES)])


def letterbox(scene: Scene) -> Scene:
    height, width = scene.image.shape[:2]
    scale = SIDE / max(width, height)
    width, height = round(width * scale), round(height * scale)
    left, top = (SIDE - width) // 2, (SIDE - height) // 2
    image = np.full((SIDE, SIDE, 3), BORDER_GREY, np.uint8)
    image[top : top + height, left : left + width] = cv2.resize(scene.image, (width, height))
    return Scene(image, scene.boxes * scale + (left, top, left, top), scene.class_ids)


def random_crop(rng: np.random.Generator, scene: Scene, side: int) -> Scene:
    """A square that holds at least one whole shape. The boxes of the others may lie outside it."""
    box = rng.choice(scene.boxes)
    left, top = rng.uniform(box[2:] - side, box[:2]).clip(0, SIDE - side).astype(int)
    image = scene.image[top : top + side, left : left + side]
    return Scene(image, scene.boxes - (left, top, left, top), scene.class_ids)


def as_input(crops: list[Scene]) -> Tensor:
    rgb = np.stack([cv2.cvtColor(crop.image, cv2.COLOR_BGR2RGB) for crop in crops])
    return torch.from_numpy(rgb).permute(0, 3, 1, 2).float().div_(255)


def level_targets(crops: list[Scene], level: int) -> tuple[Tensor, Tensor, Tensor]:
    """A level's targets: the fields (the class as an index), and two masks for the loss."""
    side, stride = len(crops[0].image), STRIDES[level]
    cells = side // stride
    fields = np.zeros((len(crops), 3, cells, cells, 6), np.float32)
    has_box = np.zeros(fields.shape[:4], bool)
    judged = np.ones(fields.shape[:4], bool)
    for index, crop in enumerate(crops):
        for box, class_id in zip(crop.boxes, crop.class_ids, strict=True):
            if box.min() < 0 or box.max() > side:  # cut by the crop: neither shape nor background
                left, top, right, bottom = (box / stride + (0, 0, 1, 1)).clip(0).astype(int)
                judged[index, :, top:bottom, left:right] = False
                continue
            centre = (box[:2] + box[2:]) / 2 / stride
            relative_sizes = (box[2:] - box[:2]) / ANCHORS[level]
            ratios = np.maximum(relative_sizes, 1 / relative_sizes).max(axis=1)
            # The four cells around the centre can all reach it.
            around = [{max(int(at - 0.5), 0), min(int(at + 0.5), cells - 1)} for at in centre]
            for anchor, x, y in itertools.product(np.flatnonzero(ratios < BOX_RATIO), *around):
                offset = centre - (x, y)
                is_object = ratios[anchor] < OBJECT_RATIO and math.dist(offset, (0.5, 0.5)) < 0.85
                fields[index, anchor, y, x] = *offset, *relative_sizes[anchor], is_object, class_id
                has_box[index, anchor, y, x] = True
    return torch.from_numpy(fields), torch.from_numpy(has_box), torch.from_numpy(judged)


def level_loss(logits: Tensor, crops: list[Scene], level: int) -> Tensor:
    fields, has_box, judged = level_targets(crops, level)
    objectness = functional.binary_cross_entropy_with_logits(
        logits[..., 4], fields[..., 4], judged.float(), reduction="sum"
    )
    found, wanted = logits[has_box], fields[has_box]
    doubled = found[:, :4].sigmoid() * 2
    # Both errors are fractions of the shape's size, as IoU sees them.
    sizes = wanted[:, 2:4] * torch.tensor(ANCHORS[level])[has_box.nonzero()[:, 1]]
    centre = (doubled[:, :2] - 0.5 - wanted[:, :2]).abs() * STRIDES[level] / sizes
    extent = (doubled[:, 2:] ** 2 / wanted[:, 2:4] - 1).abs()
    classes = functional.binary_cross_entropy_with_logits(
        found[:, 5:], torch.eye(len(LABELS))[wanted[:, 5].long()], reduction="sum"
    )
    return (objectness + 3 * centre.sum() + 2 * extent.sum() + 0.6 * classes) / len(crops)


def train(minutes: float) -> Detector:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    scenes = [letterbox(nth_scene(index)) for index in range(TRAINING_SCENES)]
    model = Detector().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.02)
    start = time.monotonic()
    step = 0
    while (progress := (time.monotonic() - start) / (60 * minutes)) < 1:
        # Small crops teach fastest. The last stretch shows the network the context that it will
        # have in use, with the batch norm statistics frozen as they will be then.
        finishing = progress > 0.7
        side, count = (416, 5) if finishing else (224, 12)
        model.train(not finishing)
        crops = [random_crop(rng, scenes[i], side) for i in rng.choice(len(scenes), count)]
        heads = model.logits(as_input(crops))
        loss = torch.stack([level_loss(head, crops, i) for i, head in enumerate(heads)]).sum()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 10)
        decay = (1 + math.cos(math.pi * progress)) / 2
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(progress / 0.02, decay)
        optimizer.step()
        step += 1
        if step % 200 == 0:
            print(f"{progress:4.0%}  step {step}  loss {loss.item():.2f}", flush=True)
    return model.eval()


def export(model: Detector, path: Path) -> None:
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, SIDE, SIDE),),
        path,
        input_names=["images"],
        output_names=["output0"],
        opset_version=17,
        dynamo=False,  # the newer exporter starts at opset 18
    )
    graph = onnx.load(path)
    metadata = {"stride": str(max(STRIDES)), "names": str(dict(enumerate(LABELS)))}
    onnx.helper.set_model_props(graph, metadata)
    onnx.save(graph, path)


def write_calibration(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(CALIBRATION_SCENES):
        _, png = cv2.imencode(".png", nth_scene(index).image)
        (folder / f"{index:02}.png").write_bytes(png.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    parser.add_argument("--minutes", type=float, default=7, help="training time (default: 7)")
    arguments = parser.parse_args()
    write_calibration(arguments.output.parent / "calib")
    export(train(arguments.minutes), arguments.output)


if __name__ == "__main__":
    main()
