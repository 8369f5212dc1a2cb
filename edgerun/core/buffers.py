"""Reused device buffers. A fresh array of this size costs a page fault for every 4 kB."""

import ctypes
import sys
from collections import deque
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from edgerun.core.arrays import Array, Shape

_MAX_SPARE_SETS = 32


class Loan(list[Array]):
    """One frame's buffers, which go back to their pool when the last holder drops this list.

    Whoever may still touch them, such as a job that timed out, holds the loan itself and not
    just its arrays. That alone keeps them from a later frame.
    """

    __slots__ = ("_spares",)
    _spares: deque[tuple[Array, ...]]

    def __del__(self) -> None:
        try:  # noqa: SIM105 - this runs twice a frame, and `suppress` is three more calls
            self._spares.append(tuple(self))
        except AttributeError:  # unset if Ctrl-C came before it was lent
            pass


class BufferPool:
    """Lends sets of writable C-contiguous arrays. Safe from several threads.

    Those whose index is in `planar_rows` are contiguous only with their last two axes swapped.
    """

    def __init__(
        self, layouts: Iterable[tuple[Shape, np.dtype[Any]]], planar_rows: Collection[int] = ()
    ) -> None:
        self._layouts, self._planar_rows = tuple(layouts), planar_rows
        self._spares: deque[tuple[Array, ...]] = deque(maxlen=_MAX_SPARE_SETS)

    def borrow(self) -> Loan:
        try:
            loan = Loan(self._spares.pop())  # the last one back is the likeliest to be in cache
        except IndexError:
            loan = Loan(map(self._new, range(len(self._layouts))))
        loan._spares = self._spares
        return loan

    def _new(self, index: int) -> Array:
        shape, dtype = self._layouts[index]
        if index in self._planar_rows:
            return np.zeros((*shape[:-2], shape[-1], shape[-2]), dtype).swapaxes(-1, -2)
        return np.zeros(shape, dtype)


def with_channel_padding(buffer: Array) -> Array:
    """The whole array, if `buffer` is the first channels of one. Or else `buffer` itself."""
    whole = buffer.base
    if (
        isinstance(whole, np.ndarray)
        and (whole.shape[:-1], whole.strides) == (buffer.shape[:-1], buffer.strides)
        and (whole.dtype, whole.ctypes.data) == (buffer.dtype, buffer.ctypes.data)
    ):
        return whole
    return buffer


def return_free_memory() -> None:
    """Checking a graph leaves some 15 MB in glibc's heap, which a small board can use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
