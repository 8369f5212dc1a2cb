"""The kernel cache, as a system image treats it. Each start is a child process."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import edgerun

# Root ignores permissions, so the child also counts the files that it opens to write in the cache.
START = """
import os, sys, numpy, numba.core.event
from edgerun.preprocess.kernels.pixels import look_up

writes = []

def watch(event, args):
    if event == "open" and str(args[0]).startswith(os.environ["NUMBA_CACHE_DIR"]):
        writes.append(bool(args[2] & (os.O_WRONLY | os.O_RDWR)))

sys.addaudithook(watch)
source, out = numpy.uint8([[[2], [0], [1]]]), numpy.zeros((1, 3, 1), numpy.uint8)
with numba.core.event.install_recorder("numba:compile") as compiled:
    look_up(source, numpy.uint8([0]), numpy.uint8([[10, 20, 30]]), out)
assert out.ravel().tolist() == [30, 10, 20], out
print(*["compiled"] * bool(compiled.buffer), *["wrote"] * any(writes))
"""
NO_BYTECODE = shutil.ignore_patterns("__pycache__")
PINNED = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}


def start(image, program=START, **variables):
    environment = {**os.environ, **PINNED, "NUMBA_CACHE_DIR": str(image / "cache"), **variables}
    command = [sys.executable, "-B", "-c", program]
    child = subprocess.run(command, cwd=image, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout.split()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    shutil.copytree(Path(edgerun.__file__).parent, folder / "edgerun", ignore=NO_BYTECODE)
    assert start(folder) == ["compiled", "wrote"]
    return folder


@pytest.fixture
def image(built, tmp_path):
    """The package and its filled cache, at another path than where they were built."""
    return shutil.copytree(built, tmp_path / "image")


def test_only_a_start_that_compiles_says_so(image):
    program = f"import logging, sys; logging.basicConfig(stream=sys.stdout, level='INFO'){START}"
    assert start(image, program) == []
    shutil.rmtree(image / "cache")
    assert start(image, program)[:2] == ["INFO:edgerun:Compiling", "kernels,"]


def test_a_read_only_cache_with_other_times_needs_no_compiling(image):
    for path in image.rglob("*"):
        os.utime(path, (0, 0))
    for path in (image / "cache").rglob("*"):
        path.chmod(0o555)
    assert start(image) == []


@pytest.mark.parametrize(
    "damage",
    [lambda stored: b"", lambda stored: stored[:2000] + bytes(512) + stored[2512:]],
    ids=["emptied", "a sector zeroed"],
)
def test_a_damaged_entry_is_compiled_again_and_replaced(image, damage):
    (entry,) = (image / "cache").rglob("*.bin")
    entry.write_bytes(damage(entry.read_bytes()))
    assert start(image) == ["compiled", "wrote"]
    assert start(image) == []


def test_an_install_with_only_pyc_files_fills_and_uses_the_cache(image):
    compileall.compile_dir(image / "edgerun", legacy=True, quiet=1)
    for source in list((image / "edgerun").rglob("*.py")):
        source.unlink()
    assert start(image) == ["compiled", "wrote"]
    assert start(image) == []


def test_a_kernel_is_compiled_again_for_its_imports_and_for_nothing_else(image):
    for name, outcome in ("model.py", []), ("jit/policy.py", ["compiled", "wrote"]):
        with (image / "edgerun" / name).open("a") as file:
            file.write("# edited\n")
        assert start(image) == outcome


@pytest.mark.parametrize(
    ("file", "edited", "answer"),
    [
        ("units.py", "GAIN = 3", "15"),
        ("pairs.py", "from collections import namedtuple\nPair = namedtuple('Pair', 'b a')", "-10"),
    ],
    ids=["a constant two imports away", "the order of an argument's fields"],
)
def test_a_change_in_another_file_reaches_the_kernel(tmp_path, file, edited, answer):
    sources = {
        "units.py": "GAIN = 2",
        "settings.py": "from .units import GAIN",
        "pairs.py": "from collections import namedtuple\nPair = namedtuple('Pair', 'a b')",
        "loops.py": "from edgerun.jit import kernel\nfrom own.settings import GAIN\n"
        "gap = kernel(lambda pair: GAIN * (pair.a - pair.b))",
    }
    (tmp_path / "own").mkdir()
    for name, text in sources.items():
        (tmp_path / "own" / name).write_text(text)
    program = "from own import loops, pairs; print(loops.gap(pairs.Pair(7, 2)))"
    root = str(Path(edgerun.__file__).parents[1])
    assert start(tmp_path, program, PYTHONPATH=root) == ["10"]
    (tmp_path / "own" / file).write_text(edited)
    assert start(tmp_path, program, PYTHONPATH=root) == [answer]


def test_numba_without_its_compiler_is_refused_by_name(image):
    program = (
        "import edgerun\ntry: edgerun.Model('shapes')\n"
        "except edgerun.EdgerunError as error: print(error)"
    )
    assert start(image, program, NUMBA_DISABLE_JIT="1")[0] == "NUMBA_DISABLE_JIT"
