"""Compile policy for every kernel.

Kernels are serial and, unless brief, release the GIL: parallelism comes from frames in flight, and
`parallel=True` can abort a threaded application. They allocate nothing and fill what they are
given, which lets us switch off reference counting, whose atomics keep loops from vectorizing.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

from edgerun.errors import ModelError
from edgerun.jit.cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])
_POLICY = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """A loop that Python calls. Compiled for the types it is first given, and kept on disk."""
    return _cached(function, _POLICY)


def brief_kernel(function: _Function) -> _Function:
    """A kernel of some microseconds. Among busy threads, getting the GIL back would take longer."""
    return _cached(function, {**_POLICY, "nogil": False})


def summing_kernel(function: _Function) -> _Function:
    """A kernel whose float sums may be reordered, without which they cannot vectorize."""
    return _cached(function, {**_POLICY, "fastmath": {"reassoc", "contract"}})


def _cached(function: _Function, policy: Mapping[str, Any]) -> _Function:
    if numba.config.DISABLE_JIT:
        raise ModelError(
            "NUMBA_DISABLE_JIT is set, but edgerun's kernels use vector instructions that exist "
            "only when compiled. Unset it for this process."
        )
    dispatcher = numba.njit(**policy)(function)
    dispatcher._cache = KernelCache(dispatcher)
    return cast(_Function, dispatcher)


def inline(function: _Function) -> _Function:
    """A piece of a kernel, which only kernels call."""
    policy = {**_POLICY, "forceinline": True, "no_cpython_wrapper": True}
    return cast(_Function, numba.njit(**policy)(function))


def compile_for(function: Any, *examples: Any) -> None:
    """Compile now, for arguments like these, and never during a call.

    An example array that is strided or read-only also admits contiguous and writable ones, so
    the first frame of a new kind cannot stall a stream.
    """
    with global_compiler_lock:
        function.disable_compile(False)
        function.compile(tuple(map(numba.typeof, examples)))
        function.disable_compile(True)
