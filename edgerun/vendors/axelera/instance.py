"""A build in the Axelera runtime, and its instances on cores."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgerun.core.spec import ModelSpec
from edgerun.vendors.axelera.runtime import (
    check_program,
    check_tensors,
    load_model,
    open_context,
    release,
    vendor_errors,
)
from edgerun.vendors.axelera.workers import Job


class LoadedBuild:
    """One context and model for all cards.

    Releasing them would take a running instance along, so they last until nobody holds them.
    """

    def __init__(self, spec: ModelSpec, holder: object) -> None:
        self._holders = {id(holder)}
        self._lock = threading.RLock()
        check_program(spec.program)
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

    def __init__(self, program: LoadedBuild, card: Any, spec: ModelSpec) -> None:
        context, model = program.context, program.model
        self.card: str = card.name
        batch = spec.inputs[0].batch
        self._fed = [i for i, tensor in enumerate(spec.inputs) if tensor.replica_of is None]
        self._replicas = [
            (i, t.replica_of) for i, t in enumerate(spec.inputs) if t.replica_of is not None
        ]
        with vendor_errors(f"connect to {card.name}"):
            self._inputs = [np.zeros(info.shape, info.dtype) for info in model.inputs()]
            self.connection = context.device_connect(card, batch)
        try:
            with vendor_errors(f"load the model on {card.name}"):
                self.handle = self.connection.load_model_instance(
                    model, num_sub_devices=batch, aipu_cores=batch
                )
        except BaseException:
            release(self.connection)
            raise
        program.hold(self)

    def run(self, job: Job) -> None:
        inputs = self._inputs.copy()
        for index, buffer in zip(self._fed, job.inputs, strict=True):
            inputs[index] = buffer
        for replica, original in self._replicas:
            inputs[replica][...] = inputs[original].reshape(inputs[replica].shape)
        self.handle.run(inputs, list(job.outputs))
