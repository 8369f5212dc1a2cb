"""A made-up vendor, which uses only what edgerun offers to anyone.

An .acme file is a line of JSON. The chip's three class scores are the picture's mean red, green
and blue, rotated by the option `shift`.
"""

import json
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from edgerun import DeviceError
from edgerun.core.config import Config
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.vendors import DeviceOptions, Vendor
from edgerun.vendors.diagnoses import Diagnoses, Finding

SIDE, COLOURS = 32, ("red", "green", "blue")


def write(path):
    path.write_text(json.dumps({"side": SIDE, "labels": COLOURS, "firmware": "anvil-7"}))
    return path


class AcmeOptions(DeviceOptions):
    shift: Annotated[int, msgspec.Meta(ge=0, le=2)] = 0


@dataclass(frozen=True)
class AcmeDetails:
    needed_firmware: str


@dataclass(frozen=True, kw_only=True)
class AcmeSpec(ModelSpec):
    firmware: str

    @property
    def details(self):
        return {"acme": AcmeDetails(self.firmware)}


class AcmeBackend:
    capacity = parallel = 2
    hung = 0

    def __init__(self, device_id, shift):
        self.device, self.shift = f"acme:{device_id or 0}", shift
        self.is_closed = self.is_broken = False

    def run(self, inputs, *, wait_for_batch=False):
        if self.is_closed or self.is_broken:
            raise DeviceError("The anvil fell.")
        means = inputs[0].mean(axis=(1, 2))
        return [np.roll(255 * means / means.sum(), self.shift).round().astype(np.uint8)]

    def acquire_free_devices(self):
        pass

    def close(self):
        self.is_closed = True


class AcmeDiagnoses(Diagnoses):
    def probe_device(self, probe):
        probe.facts.version = "7.1"

    def check_device(self, facts):
        yield Finding("acme.binding", "ok", f"Anvil {facts.version}.")


class Acme(Vendor):
    name = "acme"
    formats = ("acme",)
    suffixes = (".acme",)
    options = AcmeOptions

    def __init__(self):
        self.opened = []

    def read(self, path, options, size):
        file, byte = json.loads(path.read_text()), np.dtype(np.uint8)
        side, classes = file["side"], (1, len(file["labels"]))
        picture = TensorSpec(
            "picture", (1, side, side, 3), byte, (1, 3, side, side), scale=1 / 255, transposed=True
        )
        scores = TensorSpec("scores", classes, byte, classes, scale=1 / 255)
        metadata = Config(task="classify", labels=tuple(file["labels"]), mean=0.0, std=1.0)
        return AcmeSpec(
            path, "acme", path, (picture,), (scores,), metadata=metadata, firmware=file["firmware"]
        )

    def open(self, spec, request):
        self.opened.append(AcmeBackend(request.device_id, AcmeOptions(**request.options).shift))
        return self.opened[-1]

    def diagnoses(self):
        return AcmeDiagnoses()
