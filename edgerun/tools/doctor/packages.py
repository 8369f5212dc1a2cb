"""Findings about this Python: numpy, OpenCV and the kernel cache."""

import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.metadata import distributions

from edgerun.vendors.diagnoses import KEEP_SYSTEM, Diagnoses, Facts, Finding, numbers

_OPENCV_WHEELS = [
    f"opencv{contrib}-python{headless}"
    for contrib in ("", "-contrib")
    for headless in ("", "-headless")
]


def installed(name: str, paths: Sequence[str]) -> list[str]:
    """The versions of a distribution on `paths`. The first is the one that gets imported."""
    return list(dict.fromkeys(found.version for found in distributions(name=name, path=[*paths])))


def opencv_version() -> str | None:
    """Read from the module, since a system's OpenCV has no package metadata."""
    try:
        import cv2
    except ImportError:
        return None
    return str(cv2.__version__)


def check_numpy(
    paths: Sequence[str], bindings: Iterable[tuple[Diagnoses, Facts]]
) -> Iterator[Finding]:
    used, *hidden = installed("numpy", paths) or ["of unknown version"]
    findings = []
    others = [version for version in hidden if numbers(version)[:1] != numbers(used)[:1]]
    if others and _copies("picamera2", paths):
        cause = f"numpy {used} hides the system's {others[0]}, for which picamera2 was built."
        fix = f"Run `pip uninstall numpy` in this environment. {KEEP_SYSTEM}"
        findings.append(Finding("numpy", "problem", cause, fix))
    for diagnoses, facts in bindings:
        findings += diagnoses.check_numpy(used, facts)
    yield from findings or [Finding("numpy", "ok", f"numpy {used}.")]


def check_opencv(paths: Sequence[str]) -> Finding:
    wheels = [f"{name} {found}" for name in _OPENCV_WHEELS for found in installed(name, paths)]
    copies = _copies("cv2", paths)
    if not copies or not opencv_version():
        fix = "Install python3-opencv with apt or opencv-python-headless with pip, for this numpy."
        return Finding("opencv", "problem", "cv2 is missing, or fails to import.", fix)
    if wheels and _copies("picamera2", paths):
        has_qt = any("headless" not in wheel for wheel in wheels)
        harm = "Its own Qt breaks camera previews" if has_qt else "An upgrade brings in numpy 2"
        return Finding(
            "opencv",
            "problem" if has_qt else "warning",
            f"pip's {' and '.join(wheels)} is installed beside picamera2. {harm}.",
            f"`pip uninstall` it, and run `sudo apt install python3-opencv`. {KEEP_SYSTEM}",
        )
    if len(wheels) > 1 or len(copies) > 1:
        return Finding(
            "opencv",
            "warning",
            f"OpenCV is installed more than once, and one hides or overwrites the other: "
            f"{', '.join(wheels if len(wheels) > 1 else copies)}.",
            "Remove all of pip's with `pip uninstall`; then install one, unless the system has it.",
        )
    return Finding("opencv", "ok", f"{(wheels or copies)[0]}.")


def check_kernel_cache() -> Finding:
    try:
        import numba

        from edgerun.jit import cache_folder
        from edgerun.jit.folder import trusted
    except (ImportError, OSError) as error:
        fix = "Install a numba that supports this numpy: `pip install --upgrade numba`."
        return Finding("kernels", "problem", f"numba fails to import: {error}", fix)
    if numba.config.DISABLE_JIT:
        cause = "NUMBA_DISABLE_JIT is set, and edgerun's kernels run only when compiled."
        return Finding("kernels", "problem", cause, "Unset it for your application.")
    folder = cache_folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    try:
        trusted(folder)
    except PermissionError as error:
        cause = f"{folder} is not used, so kernels are compiled at each start: {error}."
        fix = "Mend that, or set NUMBA_CACHE_DIR to a folder of your own."
        return Finding("kernels", "warning", cause, fix)
    except OSError:
        pass  # yet to be made
    count = len(list(folder.glob("*.bin"))) if nearest == folder else 0
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Finding("kernels", "ok", f"{count} compiled kernels in {folder}.")
    return Finding(
        "kernels",
        "warning",
        f"{folder} cannot be written. It holds {count} kernels; others are compiled at each start.",
        "Set NUMBA_CACHE_DIR to a writable folder, or load each model when building the image.",
    )


def _copies(module: str, paths: Sequence[str]) -> list[str]:
    """Where a module lies, without importing it."""
    specs = (PathFinder.find_spec(module, [path]) for path in paths)
    return list(dict.fromkeys(os.path.realpath(s.origin) for s in specs if s and s.origin))
