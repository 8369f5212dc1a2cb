"""A build in the Axelera runtime, and its instances on cores."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgerun.core.spec import ModelSpec
from edgerun.errors import DeviceBusy, DeviceError
from edgerun.vendors.axelera.program import read_program
from edgerun.vendors.axelera.runtime import (
    check_tensors,
    connect,
    load_model,
    open_context,
    release,
    vendor_errors,
)
from edgerun.vendors.axelera.workers import Job


class LoadRefused(DeviceError):
    """The card had the cores, but would not take the model: most likely for want of memory."""


class LoadedBuild:
    """One context and model for all cards.

    Releasing them would take a running instance along, so they last until nobody holds them.
    """

    def __init__(self, spec: ModelSpec, holder: object) -> None:
        self._holders = {id(holder)}
        self._lock = threading.RLock()
        self.program = read_program(spec.program)
        self.context = open_context()
        try:
            self.model = load_model(self.context, spec.program)
            with vendor_errors(f"describe {spec.program}"):
                check_tensors("input", spec.inputs, self.model.inputs())
                check_tensors("output", spec.outputs, self.model.outputs())
        except BaseException:
            release(self.context)  # and with it all that it made
            raise

    def hold(self, holder: object) -> bool:
        """False if it is released already."""
        with self._lock:
            if self._holders:
                self._holders.add(id(holder))
            return bool(self._holders)

    def drop(self, holder: object) -> None:
        with self._lock:
            if id(holder) in self._holders:
                self._holders.remove(id(holder))
                if not self._holders:
                    release(self.model, self.context)

    def unload(self, instances: Sequence["Instance"]) -> None:
        release(*(instance.handle for instance in instances))
        release(*(instance.connection for instance in instances))
        for instance in instances:
            self.drop(instance)


class Instance:
    """The model on `batch` cores. Dropping the connection would release them, so it is held."""

    def __init__(self, build: LoadedBuild, card: Any, spec: ModelSpec, l2_share: int) -> None:
        context, model = build.context, build.model
        self.card: str = card.name
        batch = spec.inputs[0].batch
        self._fed = [i for i, tensor in enumerate(spec.inputs) if tensor.replica_of is None]
        self._replicas = [
            (i, t.replica_of) for i, t in enumerate(spec.inputs) if t.replica_of is not None
        ]
        with vendor_errors(f"describe {spec.program}"):
            self._inputs = [np.zeros(info.shape, info.dtype) for info in model.inputs()]
        self.connection = connect(context, card, batch)
        try:
            with vendor_errors(f"load the model on {card.name} with {l2_share}/4 of its L2 memory"):
                self.handle = self.connection.load_model_instance(
                    model,
                    num_sub_devices=batch,
                    aipu_cores=l2_share,  # memory, despite the name
                )
        except BaseException as error:
            release(self.connection)
            if isinstance(error, DeviceError) and not isinstance(error, DeviceBusy):
                raise LoadRefused(
                    f"{error} If memory is short, stop other processes on the card, or raise "
                    'device_options["l2_share"].'
                ) from error.__cause__
            raise
        build.hold(self)

    def run(self, job: Job) -> None:
        if not self._replicas:
            self.handle.run(list(job.inputs), list(job.outputs))
            return
        inputs = self._inputs.copy()
        for index, buffer in zip(self._fed, job.inputs, strict=True):
            inputs[index] = buffer
        for replica, original in self._replicas:
            inputs[replica][...] = inputs[original].reshape(inputs[replica].shape)
        self.handle.run(inputs, list(job.outputs))
