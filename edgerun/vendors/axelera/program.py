"""The files that the device program, `model.json`, needs beside it."""

from pathlib import Path

import msgspec

from edgerun.core.limits import read_text
from edgerun.errors import ModelError

_ADVICE = "Copy the whole folder that the compiler wrote."


class _Pool(msgspec.Struct):
    blob_file: str | None = None


class _Kernel(msgspec.Struct):
    name: str
    source_file: str | None = None


class _Program(msgspec.Struct):
    memory_pools: list[_Pool] = []
    kernels: list[_Kernel] = []


def check_program(model_json: Path) -> None:
    """Refuses a build that was copied without the files that the device needs."""
    if not model_json.is_file():
        raise ModelError(f"{model_json} is missing, and the Metis cannot run without it. {_ADVICE}")
    try:
        program = msgspec.json.decode(read_text(model_json), type=_Program, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"{model_json} is damaged: {error}. {_ADVICE}") from error
    folder = model_json.parent
    present = {file.name for file in folder.iterdir()}
    blobs = [pool.blob_file for pool in program.memory_pools if pool.blob_file]
    missing = [blob for blob in blobs if not (folder / blob).is_file()]
    for kernel in program.kernels:
        linked = any(name.startswith(kernel.name) and name.endswith(".elf") for name in present)
        if not linked and kernel.source_file not in present:
            missing.append(f"{kernel.name}.elf")
    if missing:
        raise ModelError(f"{model_json} needs {', '.join(missing)} beside it. {_ADVICE}")
