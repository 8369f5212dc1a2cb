"""Install edgerun without replacing the numpy and OpenCV that this Python already has.

A system's OpenCV is not registered under the name of pip's, so a plain install would add a second
one, and with it numpy 2. Run this with the Python of the environment to install into.
"""

import argparse
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

# Bookworm's PyAV is too old, and so is its FFmpeg for building a new one.
PYAV_AS_A_WHEEL = "--only-binary=av"


def pip(*arguments: str | Path) -> None:
    if status := subprocess.run([sys.executable, "-m", "pip", *arguments]).returncode:
        sys.exit(status)  # pip has said why


def edgerun_wheel(folder: Path) -> Path:
    wheels = list(folder.glob("edgerun-*.whl"))
    if len(wheels) != 1:
        sys.exit(
            f"{folder} must hold one wheel of edgerun, and has {len(wheels)}. "
            "Fill an empty folder with --save-wheels."
        )
    return wheels[0]


def requirements(wheel: Path, extras: list[str]) -> list[str]:
    """What the wheel needs, with numpy held at its version and no second OpenCV."""
    [edgerun] = importlib.metadata.distributions(path=[str(wheel)])
    needed = [line for line in edgerun.requires if "extra ==" not in line]
    for extra in extras:
        marker = f"extra == '{extra}'"
        needed += [line.partition(";")[0] for line in edgerun.requires if marker in line]
    if importlib.util.find_spec("cv2"):
        needed = [line for line in needed if not line.startswith("opencv")]
    if importlib.util.find_spec("numpy"):
        needed.append(f"numpy=={importlib.metadata.version('numpy')}")
    return needed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extra", action="append", default=[], choices=["serve", "tools"])
    offline = parser.add_mutually_exclusive_group().add_argument
    offline("--save-wheels", type=Path, metavar="FOLDER", help="only gather what --wheels needs")
    offline("--wheels", type=Path, metavar="FOLDER", help="install from there, with no internet")
    args = parser.parse_args()

    with TemporaryDirectory() as built:
        if not args.wheels:
            pip("wheel", "--no-deps", "--wheel-dir", built, Path(__file__).resolve().parents[1])
        wheel = edgerun_wheel(args.wheels or Path(built))
        needed = requirements(wheel, args.extra)
        if args.save_wheels:
            pip("wheel", "--wheel-dir", args.save_wheels, PYAV_AS_A_WHEEL, *needed)
            shutil.copy(wheel, args.save_wheels)
            shutil.copy(__file__, args.save_wheels)  # so that the board needs no clone
        else:
            index = ["--no-index", "--find-links", args.wheels] if args.wheels else []
            pip("install", *index, "--no-warn-conflicts", PYAV_AS_A_WHEEL, *needed)
            pip("install", "--no-index", "--no-deps", "--force-reinstall", wheel)


if __name__ == "__main__":
    main()
