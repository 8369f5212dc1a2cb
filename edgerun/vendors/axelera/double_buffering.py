"""The check that a double-buffered instance answers as late as the vendor documents.

Nothing in an answer names its frame. With any other delay, each frame would get another's answer,
and that would look right.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import DeviceError

DELAY = 2  # calls

# One odd frame among equal ones, with enough calls after it to see an answer that comes too late.
_CALLS, _ODD_CALL = 8, 3
_ADVICE = 'Leave device_options["double_buffer"] off.'


def blank(tensors: Sequence[TensorSpec]) -> list[Array]:
    return [np.zeros(tensor.shape, tensor.dtype) for tensor in tensors]


def check_delay(spec: ModelSpec, run: Callable[[Sequence[Array], Sequence[Array]], None]) -> None:
    """The odd frame's answer, and no other, must stand out, `DELAY` calls after that frame."""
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
