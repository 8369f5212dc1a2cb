"""onnxruntime's telemetry stays off, whichever package imports it first."""

import os
import subprocess
import sys

import pytest

VARIABLE = "ORT_DISABLE_TELEMETRY"
# Ends the process before onnxruntime can start with telemetry, so a failure sends nothing.
GUARD = f"""
import os, sys

def guard(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("{VARIABLE}") != "1":
        os._exit(3)

sys.addaudithook(guard)
"""


def run(code, home, **variables):
    dropped = (VARIABLE, "NUMBA_CACHE_DIR", "EDGERUN_CACHE", "XDG_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
    environment |= {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    command = [sys.executable, "-c", GUARD + code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_a_run_leaves_only_kernels_in_a_fresh_home(tmp_path):
    code = "import edgerun, numpy; edgerun.Model('shapes').predict(numpy.zeros((9, 9, 3), 'u1'))"
    run(code, tmp_path)
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()]
    assert {file.parts[-4:-2] for file in files} == {("edgerun", "kernels")}


@pytest.mark.parametrize("module", ["edgerun", "edgerun.onnx_graph.simplifying"])
def test_it_is_off_before_another_package_can_import_onnxruntime(tmp_path, module):
    run(f"import {module}, onnxslim, onnxruntime", tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_user_s_own_value_stands(tmp_path):
    code = f"import edgerun; print(os.environ['{VARIABLE}'], 'onnxruntime' in sys.modules)"
    assert run(code, tmp_path, **{VARIABLE: "0"}).stdout == "0 False\n"
