"""Compiled kernels on disk.

numba's `cache=True` will not do. It does not read a folder that it cannot write, it goes by
modification times, which building a system image changes, and it watches only the kernel's own
file, although machine code also holds the helpers, constants and tuple layouts of other files.
"""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Iterator, Sequence
from functools import cache
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.extending import is_jitted

from edgerun.jit.folder import cache_folder, make_trusted, trusted

_log = logging.getLogger("edgerun")
_LIBRARIES = {"numba", "numpy", *sys.stdlib_module_names}


class KernelCache(NullCache):  # type: ignore[misc]
    """A file for each kernel, named after its code, its argument types and the processor.

    It rests on numba's private calls. Whatever fails in here, numba compiles instead.
    """

    has_warned = False

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = trusted(trusted(cache_folder()) / self._file_name(signature)).read_bytes()
            checksum, payload = stored[:32], stored[32:]
            if hashlib.sha256(payload).digest() == checksum:  # a power cut can damage an entry
                context.refresh()
                return CompileResult._rebuild(context, *pickle.loads(payload))
        except OSError:
            pass  # saving replaces the entry, or says why it cannot
        except Exception as error:
            self._warn(f"numba {numba.__version__} cannot load them: {error!r}")
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            payload = dumps(compiled._reduce())
            path = make_trusted(cache_folder()) / self._file_name(signature)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                draft.touch(0o644)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            self._warn(f"{error}. Mend that, or set NUMBA_CACHE_DIR to a folder of your own")
        except Exception as error:
            self._warn(f"numba {numba.__version__} cannot store them: {error!r}")

    def _file_name(self, signature: Any) -> str:
        key = (
            _kernel_digest(self._kernel),
            str(signature),
            list(_field_names(signature)),
            self._kernel.targetctx.codegen().magic_tuple(),
            numba.config.BOUNDSCHECK,
        )
        return f"{self._kernel.__module__}.{self._kernel.__name__}-{_digest(key)[:16]}.bin"

    @classmethod
    def _warn(cls, cause: str) -> None:
        if not cls.has_warned:
            cls.has_warned = True
            _log.warning(
                "Kernels cannot be kept in %s, so each start takes several times as long: %s.",
                cache_folder(),
                cause,
            )


@cache
def _announce_compiling() -> None:
    _log.info(
        "Compiling kernels, which takes some seconds. Later starts read them from %s.",
        cache_folder(),
    )


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


@cache
def _kernel_digest(kernel: Any) -> str:
    """Of all that numba compiles in: the options, the bytecode, and every value that it names."""
    function = kernel.py_func
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = kernel.targetoptions, function.__code__, function.__defaults__, cells
    return _digest(_describe(parts, function.__globals__))


def _describe(value: Any, scope: dict[str, Any], names: Sequence[str] = ()) -> object:
    """In a form whose repr is the same at each start. `names` are those that the code uses."""
    if is_jitted(value):
        return _kernel_digest(value)
    if isinstance(value, CodeType):
        names = value.co_names
        used = {name: scope[name] for name in names if name in scope}
        parts = value.co_consts, used
        return value.co_code, value.co_varnames, names, _describe(parts, scope, names)
    if isinstance(value, ModuleType):
        if value.__name__.partition(".")[0] in _LIBRARIES:
            return value.__name__
        return _describe([vars(value).get(name) for name in names], scope, names)
    if isinstance(value, dict | set | frozenset):
        return _describe(sorted(value.items() if isinstance(value, dict) else value), scope, names)
    if isinstance(value, tuple | list):
        return getattr(value, "_fields", ()), [_describe(each, scope, names) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tobytes()
    if callable(value) and hasattr(value, "__name__"):
        module = getattr(value, "__module__", "numpy")
        return value.__name__, getattr(value, "_fields", None) or _module_digest(module)
    return value


@cache
def _module_digest(name: str) -> str:
    """For an intrinsic, whose code may lie anywhere in its file."""
    if (package := name.partition(".")[0]) in _LIBRARIES:
        return package
    spec: Any = sys.modules[name].__spec__
    return _digest(spec.loader.get_data(spec.origin))


def _field_names(types: Any) -> Iterator[tuple[str, ...]]:
    """numba's name for a named tuple's type leaves them out, though their order is compiled in."""
    for each in types:
        if isinstance(each, numba.types.BaseTuple):
            yield getattr(each, "fields", ())
            yield from _field_names(each)
