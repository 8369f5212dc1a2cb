"""An unpacked archive belongs to the process that unpacked it."""

import os
import shutil
import subprocess
import sys

import pytest

from edgerun.loading.names import SHAPES

SCRIPT = """
import gc, os, sys
from edgerun.loading import read_source

spec, _ = read_source(sys.argv[1])
if os.fork() == 0:
    {child}
    sys.exit(0)
assert os.wait()[1] == 0
print(spec.program.is_file(), spec.postprocess_graph.is_file())
"""


@pytest.mark.parametrize("child", ["pass", "spec.release()", "del spec; gc.collect()"])
def test_only_the_parent_deletes_an_unpacked_zip(tmp_path, child):
    archive = shutil.make_archive(str(tmp_path / "build"), "zip", SHAPES)
    (scratch := tmp_path / "scratch").mkdir()
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(child=child), archive],
        env={**os.environ, "TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "True True\n", done.stderr
    assert not list(scratch.glob("edgerun-*"))
