"""Print the NEON instructions in the loops of each hot kernel. See docs/contributing.md.

It reads the kernels that `arm_check.sh` left in the cache, so their types are those that models
really use. Run it with that script's Python: `FOLDER/python -m scripts.arm_assembly`.
"""

import argparse
import pickle
import platform
import re
from collections import Counter, defaultdict
from pathlib import Path

import llvmlite.binding as llvm

from edgerun.jit import cache_folder

HOT = (
    "resizing.by_whole_factor",
    "resizing.by_taps",
    "resizing.by_picking",
    "filtering.filter_rows",
    "pixels.to_planar_rows",
    "pixels.surround",
    "pixels.from_yuv",
    "pixels.look_up_words",
    "scan.by_objectness",
    "scan.by_class",
    "anchors.dense_by_scale",
    "maps.best_of_pixels",
    "maps.keep_better",
    "nms.suppress",
    "masks.logits",
    "kernels.enlarge_mask",
    "kernels.tint",
)
_BLOCK_START = re.compile(r"^(?=\.LBB\d+_\d+:|// %bb\.\d+:)", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\t([a-z]\w*)\t(.*)", re.MULTILINE)
_VECTOR_REGISTER = re.compile(r"\b(v\d+\.|q\d+\b)")


def read_entry(entry: Path) -> tuple[str, str]:
    """The type of the kernel's first argument, and its assembly without numba's wrappers."""
    (_, _, (_, bitcode)), description, *_ = pickle.loads(entry.read_bytes()[32:])
    machine = llvm.Target.from_default_triple().create_target_machine(cpu="cortex-a76", opt=3)
    machine.set_asm_verbosity(True)  # for the comments that say which loop a block is in
    assembly = machine.emit_assembly(llvm.parse_bitcode(bitcode))
    body = assembly.partition(f"\n{description.mangled_name}:")[2].partition(".Lfunc_end")[0]
    return re.sub(r"Record\(.*True\)", "record", str(description.argtypes[0])), body


def loops(assembly: str) -> dict[str, list[tuple[str, str]]]:
    """Each loop's mnemonics and operands, without those of the loops within it."""
    found = defaultdict(list)
    for block in _BLOCK_START.split(assembly):
        header = re.search(r"in Loop: Header=(\w+)", block) or (
            "Loop Header" in block and re.match(r"\.L(\w+)", block)
        )
        if header:
            found[header[1]] += _INSTRUCTION.findall(block)
    return found


def summary(assembly: str) -> str:
    lines = []
    for header, instructions in loops(assembly).items():
        neon = Counter(name for name, operands in instructions if _VECTOR_REGISTER.search(operands))
        if neon:
            counts = ", ".join(f"{count} {name}" for name, count in neon.items())
            lines.append(f"  {header}: {neon.total()} of {len(instructions)}: {counts}")
    return "\n".join(lines) or "  scalar"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=HOT, help="such as scan.by_class")
    parser.add_argument("--full", action="store_true", help="print the whole assembly")
    arguments = parser.parse_args()
    if platform.machine() != "aarch64":
        parser.error(f"this Python is for {platform.machine()}; use the one from arm_check.sh")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for kernel in arguments.kernels:
        entries = sorted(cache_folder().glob(f"*.{kernel}-*.bin"))
        if not entries:
            print(f"{kernel} is not in {cache_folder()}: run arm_check.sh first")
        for entry in entries:
            first_type, assembly = read_entry(entry)
            print(f"{kernel}, {first_type}\n{assembly if arguments.full else summary(assembly)}")


if __name__ == "__main__":
    main()
