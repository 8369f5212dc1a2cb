"""Install edgerun without replacing the numpy and OpenCV that this Python already has.

A system's OpenCV is not registered under the name of pip's, so a plain install would add a second
one, and with it numpy 2. Run this with the Python of the environment to install into.
"""

import argparse
import importlib
import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path


def pip_install(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", "install", *arguments], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extra", action="append", default=[], choices=["serve", "tools"])
    extras = parser.parse_args().extra
    pip_install("--no-deps", str(Path(__file__).resolve().parents[1]))
    importlib.invalidate_caches()
    lines = importlib.metadata.requires("edgerun")
    needed = [line for line in lines if "extra ==" not in line]
    for extra in extras:
        needed += [line.partition(";")[0] for line in lines if f"extra == '{extra}'" in line]
    if importlib.util.find_spec("cv2"):
        needed = [line for line in needed if not line.startswith("opencv")]
    if importlib.util.find_spec("numpy"):
        needed.append(f"numpy=={importlib.metadata.version('numpy')}")
    # Bookworm's PyAV is too old, and so is its FFmpeg for building a new one: take the wheel.
    pip_install("--no-warn-conflicts", "--only-binary=av", *needed)


if __name__ == "__main__":
    main()
