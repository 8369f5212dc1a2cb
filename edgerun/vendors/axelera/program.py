"""What the device program, `model.json`, needs: files beside it, and L2 memory."""

import math
from pathlib import Path

import msgspec

from edgerun.core.limits import read_text
from edgerun.errors import ModelError

L2_QUARTERS = 4  # the runtime deals out a card's L2 memory in quarters
_QUARTER_BYTES = 8 << 20
_ADVICE = "Copy the whole folder that the compiler wrote."


class _Pool(msgspec.Struct):
    blob_file: str | None = None
    memory: str | None = None
    size: int = 0
    depth: int = 1


class _Kernel(msgspec.Struct):
    name: str
    source_file: str | None = None


class Program(msgspec.Struct):
    memory_pools: list[_Pool] = []
    kernels: list[_Kernel] = []

    def l2_shares(self, batch: int) -> range:
        """The quarters of L2 to ask for: just one number if the pools tell, or else all to try."""
        needed = sum(pool.size * pool.depth for pool in self.memory_pools if pool.memory == "l2")
        least = min(max(math.ceil(needed / _QUARTER_BYTES), batch), L2_QUARTERS)
        return range(least, (least if needed else L2_QUARTERS) + 1)


def read_program(model_json: Path) -> Program:
    """Refuses a build that was copied without the files that the device needs."""
    if not model_json.is_file():
        raise ModelError(f"{model_json} is missing, and the Metis cannot run without it. {_ADVICE}")
    try:
        program = msgspec.json.decode(read_text(model_json), type=Program, strict=False)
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
    return program
