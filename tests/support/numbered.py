"""A tiny detector whose chip answers with the number that a frame carries, on both stand-ins."""

from contextlib import contextmanager

import numpy as np

from edgerun import Model
from tests.support import builds
from tests.support.hefs import Layer, write_hef
from tests.support.networks import ANCHORS, STRIDES
from tests.support.standins.axelera import Metis
from tests.support.standins.hailo import Hailo

SIDE, CLASSES = 32, 80
DEVICES = ("metis", "metis batch 4", "hailo")


def frame(number, size=(SIDE, SIDE)):
    """Flat, so that it survives any resize. Numbers repeat after 80 ** 3."""
    return np.full((*size, 3), [number // CLASSES**digit % CLASSES for digit in range(3)], np.uint8)


def number_of(result):
    """Three boxes, best first, whose classes are its digits."""
    return sum(int(digit) * CLASSES**place for place, digit in enumerate(result.class_ids))


def heads_for(rgb, channels=255, flip=0):
    """Built in a bytearray, which is quick enough for a soak of a million frames."""
    grids = [SIDE // stride for stride in STRIDES]
    heads = [bytearray([flip]) * (grid * grid * channels) for grid in grids]
    for place, digit in enumerate(rgb[::-1].astype(np.uint8).tolist()):
        cell = place * (grids[0] + 1) * channels
        heads[0][cell : cell + 5] = [100 ^ flip] * 4 + [255 ^ flip]
        heads[0][cell + 5 + (digit ^ flip) % CLASSES] = (250 - 20 * place) ^ flip
    return [np.ndarray((g, g, channels), np.uint8, h) for g, h in zip(grids, heads, strict=True)]


def metis_compute(inputs):
    heads = heads_for(inputs[0][0, 2 + SIDE // 2, 2 + SIDE // 2, :3], channels=256, flip=0x80)
    return [head[None].view(np.int8) for head in heads]


def write(folder, device):
    """The model's path, and the stand-in that runs it."""
    grids = [SIDE // stride for stride in STRIDES]
    if device == "hailo":
        heads = [Layer(f"net/conv{grid}", (grid, grid, 255), scale=1 / 255) for grid in grids]
        write_hef(folder / "m.hef", [Layer("net/input", (SIDE, SIDE, 3))], heads)
        return folder / "m.hef", Hailo(lambda inputs: heads_for(inputs[0][SIDE // 2, SIDE // 2]))
    shapes = [(1, 255, grid, grid) for grid in grids]
    builds.write_build(folder, (SIDE, SIDE), shapes, builds.UNIT, batch=4 if "4" in device else 1)
    return folder, Metis(metis_compute)


def open_model(path, **arguments):
    return Model(path, config={"anchors": ANCHORS}, **arguments)


@contextmanager
def running(folder, device="metis", timeout=10.0, **knobs):
    path, chip = write(folder, device)
    for name, value in knobs.items():
        setattr(chip, name, value)
    with chip.installed(), open_model(path, timeout=timeout) as model:
        yield model, chip
