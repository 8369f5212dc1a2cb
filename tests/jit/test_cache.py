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
KEY_WITH_INTRINSICS = """
from edgerun.decode.kernels.scan import by_class
from edgerun.jit.cache import _kernel_digest
print(_kernel_digest(by_class))
"""
WARNINGS = "import logging, sys; logging.basicConfig(stream=sys.stdout)\n"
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
    shutil.rmtree(image / "cache")
    assert start(image) == ["compiled", "wrote"]
    assert start(image) == []
    assert start(image, KEY_WITH_INTRINSICS)


def test_rewording_messages_and_comments_keeps_every_key(image):
    program = (
        "import importlib, pathlib, numba.extending, edgerun.jit.cache as cache\n"
        "for file in sorted(pathlib.Path('edgerun').rglob('*.py')):\n"
        "    if 'kernel\\ndef' in file.read_text():\n"
        "        module = importlib.import_module('.'.join(file.with_suffix('').parts))\n"
        "        for each in filter(numba.extending.is_jitted, vars(module).values()):\n"
        "            print(cache._kernel_digest(each))"
    )
    before = start(image, program, PYTHONHASHSEED="1")
    assert len(set(before)) > 30
    for file in (image / "edgerun").rglob("*.py"):
        if file.name != "simd.py":
            text = file.read_text().replace('Error(f"', 'Error(f"Oh. ').replace("is set", "is on")
            file.write_text(f"# edited\n{text}")
    assert start(image, program, PYTHONHASHSEED="2") == before


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("policy.py", '"nogil": True', '"nogil": False'), ("simd.py", "align=1", "align=2")],
)
def test_the_policy_and_the_intrinsics_are_in_the_key(image, file, old, new):
    before, path = start(image, KEY_WITH_INTRINSICS), image / "edgerun/jit" / file
    path.write_text(path.read_text().replace(old, new))
    assert start(image, KEY_WITH_INTRINSICS) != before


def test_a_cache_that_others_can_write_is_neither_read_nor_written(image):
    (image / "cache").chmod(0o777)
    words = start(image, WARNINGS + START)
    assert f"other users can write to {image / 'cache'}." in " ".join(words)
    assert words[-1] == "compiled"


def test_an_entry_that_others_can_write_is_replaced_whatever_the_umask(image):
    (entry,) = (image / "cache").rglob("*.bin")
    entry.chmod(0o666)
    assert start(image, f"import os; os.umask(0){START}") == ["compiled", "wrote"]
    assert start(image, WARNINGS + START) == []


def test_a_cache_that_cannot_be_written_warns_once(image):
    again = "look_up(source, numpy.int8([0]), numpy.uint8([[10, 20, 30]]), out)"
    (image / "file").touch()
    words = start(image, WARNINGS + START + again, NUMBA_CACHE_DIR=str(image / "file"))
    assert words.count("WARNING:edgerun:Kernels") == words.count("NUMBA_CACHE_DIR") == 1


def test_numba_changing_its_private_calls_only_costs_compiling(image):
    change = "from numba.core.compiler import CompileResult as C; del C._rebuild, C._reduce"
    words = start(image, WARNINGS + change + START)
    assert (words[0], words[-1]) == ("WARNING:edgerun:Kernels", "compiled")


@pytest.mark.parametrize(
    ("file", "edited", "answer"),
    [
        ("units.py", "GAIN = 3", "15"),
        ("pairs.py", "from collections import namedtuple\nPair = namedtuple('Pair', 'b a')", "-10"),
        ("steps.py", "from edgerun.jit import inline\nless = inline(lambda a, b: a + b)", "18"),
    ],
    ids=["a constant two imports away", "the order of an argument's fields", "an inlined helper"],
)
def test_a_change_in_another_file_reaches_the_kernel(tmp_path, file, edited, answer):
    sources = {
        "units.py": "GAIN = 2",
        "settings.py": "from .units import GAIN",
        "pairs.py": "from collections import namedtuple\nPair = namedtuple('Pair', 'a b')",
        "steps.py": "from edgerun.jit import inline\nless = inline(lambda a, b: a - b)",
        "loops.py": "from edgerun.jit import kernel\nfrom own.settings import GAIN\n"
        "from own import steps\ngap = kernel(lambda pair: GAIN * steps.less(pair.a, pair.b))",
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
