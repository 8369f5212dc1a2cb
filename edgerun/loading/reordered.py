"""Adapts a split folder's compiled model, whose compiler may have reordered the tensors."""

from collections.abc import Sequence

from edgerun.core.arrays import Array
from edgerun.core.spec import SplitSpec
from edgerun.vendors.backend import Backend


class Reordered:
    """Takes and gives buffers in the device graph's order."""

    def __init__(self, chip: Backend, split: SplitSpec) -> None:
        self._chip, self._outputs = chip, split.output_order
        self._inputs = [split.input_order.index(i) for i in range(len(split.input_order))]

    @property
    def device(self) -> str:
        return self._chip.device

    @property
    def capacity(self) -> int:
        return self._chip.capacity

    @property
    def parallel(self) -> int:
        return self._chip.parallel

    @property
    def hung(self) -> int:
        return self._chip.hung

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        outputs = self._chip.run(_Picked(inputs, self._inputs), wait_for_batch=wait_for_batch)
        return _Picked(outputs, self._outputs)

    def acquire_free_devices(self) -> None:
        self._chip.acquire_free_devices()

    def close(self) -> None:
        self._chip.close()


class _Picked(list[Array]):
    """Holds on to the original, since pooled buffers are lent again once that is dropped."""

    def __init__(self, buffers: Sequence[Array], order: Sequence[int]) -> None:
        super().__init__(buffers[index] for index in order)
        self._loan = buffers
