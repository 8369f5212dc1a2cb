"""Compiled kernels on disk.

numba's `cache=True` will not do. It does not read a folder that it cannot write, it goes by
modification times, which building a system image changes, and it watches only the kernel's own
file, although machine code also holds the helpers, constants and tuple layouts of other files.
"""

import contextlib
import dis
import hashlib
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

_PACKAGE = __name__.partition(".")[0]


@cache
def cache_folder() -> Path:
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("edgerun")
    return Path(root, "kernels", f"numba-{numba.__version__}-{sys.implementation.cache_tag}")


class KernelCache(NullCache):  # type: ignore[misc]
    """A file for each kernel, named after its code, its argument types and the processor."""

    def __init__(self, function: Callable[..., Any], context: Any) -> None:
        self._module, self._name = function.__module__, function.__name__
        self._context = context

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._path(signature).read_bytes()
        except OSError:
            stored = b""
        checksum, payload = stored[:32], stored[32:]
        if hashlib.sha256(payload).digest() != checksum:  # absent, or the board lost power
            _announce_compiling()
            return None
        context.refresh()
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        payload = dumps(compiled._reduce())
        with contextlib.suppress(OSError):  # read-only or full: compile again next time
            path = self._path(signature)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(path)

    def _path(self, signature: Any) -> Path:
        key = (
            _code_digest(self._module),
            str(signature),
            list(_field_names(signature)),
            self._context.codegen().magic_tuple(),
            numba.config.BOUNDSCHECK,
        )
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return cache_folder() / f"{self._module}.{self._name}-{digest[:16]}.bin"


@cache
def _announce_compiling() -> None:
    logging.getLogger("edgerun").info(
        "Compiling kernels, which takes some seconds. Later starts read them from %s.",
        cache_folder(),
    )


@cache
def _code_digest(module: str) -> str:
    """Of a module's file, and of all that it imports from its own package and from edgerun."""
    packages, found, pending = {module.partition(".")[0], _PACKAGE}, {}, [module]
    while pending:
        if (name := pending.pop()) not in found and name.partition(".")[0] in packages:
            found[name], imports = _read_module(name)
            pending += imports
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()


@cache
def _read_module(name: str) -> tuple[str, list[str]]:
    """The digest of its .py or .pyc file, and what it imports at its top level."""
    spec: Any = sys.modules[name].__spec__
    if spec is None:  # a script or a notebook's cell, whose kernels are compiled at each start
        raise FileNotFoundError(name)
    if not spec.has_location:  # a folder with no __init__.py
        return "", []
    imports, operands = [], list[Any]()
    for step in dis.get_instructions(spec.loader.get_code(spec.name)):
        if step.opname == "IMPORT_NAME":
            level, members = operands[-2:]
            source = resolve_name("." * level + step.argval, spec.parent)
            imports += [source, *(f"{source}.{member}" for member in members or ())]
        elif step.opname != "EXTENDED_ARG":
            operands.append(step.argval)
    digest = hashlib.sha256(spec.loader.get_data(spec.origin)).hexdigest()
    return digest, [each for each in imports if each in sys.modules]


def _field_names(types: Any) -> Iterator[tuple[str, ...]]:
    """numba's name for a named tuple's type leaves them out, though their order is compiled in."""
    for each in types:
        if isinstance(each, numba.types.BaseTuple):
            yield getattr(each, "fields", ())
            yield from _field_names(each)
