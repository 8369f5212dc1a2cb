"""A build in the Axelera runtime, and its instances on cores."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import DeviceBusy, DeviceError
from edgerun.vendors.axelera.manifest import check_program
from edgerun.vendors.axelera.runtime import (
    check_tensors,
    connect,
    load_model,
    open_context,
    release,
    vendor_errors,
)

DELAY = 2  # calls

# One odd frame among equal ones, with enough calls after it to see an answer that comes too late.
_CALLS, _ODD_CALL = 8, 3
_ADVICE = 'Leave device_options["double_buffer"] off.'


class LoadRefused(DeviceError):
    """The card had the cores, but would not take the model: most likely for want of memory."""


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

    def __init__(
        self, build: LoadedBuild, card: Any, spec: ModelSpec, l2_share: int, double_buffer: bool
    ) -> None:
        context, model = build.context, build.model
        self.card: str = card.name
        self.delay = DELAY if double_buffer else 0
        self._spec = spec
        self._filler = blank(spec.fed_inputs) if double_buffer else []
        self._dropped = blank(spec.outputs) if double_buffer else []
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
                    aipu_cores=l2_share,  # sets the L2 allocation, despite its name
                    double_buffer=double_buffer,
                )
        except BaseException as error:
            release(self.connection)
            if isinstance(error, DeviceError) and not isinstance(error, DeviceBusy):
                raise LoadRefused(
                    f"{error} If memory is short, the build needs more than that share, or more "
                    "than is free."
                ) from error.__cause__
            raise
        build.hold(self)

    def check(self, before_call: Callable[[], None]) -> None:
        def call(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
            before_call()
            with vendor_errors(f"run a test frame on {self.card}"):
                self.run(inputs, outputs)

        check_delay(self._spec, call)

    def run(self, inputs: Sequence[Array] | None, outputs: Sequence[Array] | None) -> None:
        """With no inputs it runs a filler, and with no outputs it drops the answer."""
        buffers = list(inputs or self._filler)
        if self._replicas:
            fed, buffers = buffers, self._inputs.copy()
            for index, buffer in zip(self._fed, fed, strict=True):
                buffers[index] = buffer
            for replica, original in self._replicas:
                buffers[replica][...] = buffers[original].reshape(buffers[replica].shape)
        self.handle.run(buffers, list(outputs or self._dropped))


def blank(tensors: Sequence[TensorSpec]) -> list[Array]:
    return [np.zeros(tensor.shape, tensor.dtype) for tensor in tensors]


def check_delay(spec: ModelSpec, run: Callable[[Sequence[Array], Sequence[Array]], None]) -> None:
    """Check that a double-buffered instance answers `DELAY` calls late, as the vendor documents.

    Nothing in an answer names its frame. With any other delay, each frame would get another's
    answer, and that would look right. So one odd frame is sent among equal ones.
    """
    frames = _test_frames(spec.fed_inputs)
    usual = next(frames)
    for odd in frames:
        answers = [blank(spec.outputs) for _ in range(_CALLS)]
        for call, outputs in enumerate(answers):
            run([buffer.copy() for buffer in (odd if call == _ODD_CALL else usual)], outputs)
        delays = [
            call - _ODD_CALL
            for call in range(DELAY, _CALLS)  # the first answers are junk
            if not _are_equal(spec.outputs, answers[call], answers[DELAY])
        ]
        if delays == [DELAY]:
            return
        if delays:
            found = f"has a delay of {delays[0]}" if len(delays) == 1 else "shows no steady delay"
            raise DeviceError(
                f"With double buffering, the Metis should answer {DELAY} calls late, but it "
                f"{found}, so frames would get each other's answers. {_ADVICE}"
            )
    raise DeviceError(
        f"{spec.path} gave the same answer to every test frame, so the delay of double buffering "
        f"cannot be checked. {_ADVICE}"
    )


def _test_frames(tensors: Sequence[TensorSpec]) -> Iterator[list[Array]]:
    """Noise, the two flat extremes, and other noise: a network may be blind to some of them."""
    random = np.random.default_rng(0)

    def noise(tensor: TensorSpec) -> Array:
        values = random.integers(-128, 128, tensor.shape, np.int8)
        return values.astype(tensor.dtype)

    yield [noise(tensor) for tensor in tensors]
    for value in (-128, 127):
        yield [np.full(tensor.shape, value, np.int8).astype(tensor.dtype) for tensor in tensors]
    yield [noise(tensor) for tensor in tensors]


def _are_equal(tensors: Sequence[TensorSpec], a: Sequence[Array], b: Sequence[Array]) -> bool:
    """Padding may hold anything."""
    pairs = zip(tensors, a, b, strict=True)
    return all(np.array_equal(x[tensor.interior], y[tensor.interior]) for tensor, x, y in pairs)
