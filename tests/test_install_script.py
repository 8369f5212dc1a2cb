"""scripts/install_keeping_system.py, with real pip on empty packages."""

import os
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import pip

from tests.support.pages import ROOT

SCRIPT = ROOT / "scripts/install_keeping_system.py"


def write_wheel(folder, name, version, *requirements):
    folder.mkdir(parents=True, exist_ok=True)
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    metadata += [f"Requires-Dist: {line}" for line in requirements]
    files = {"METADATA": "\n".join(metadata), "RECORD": ""}
    files["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
    with ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)
    return path


def test_a_folder_of_wheels_installs_with_no_index_and_keeps_numpy_and_opencv(tmp_path):
    system, wheels, index = (tmp_path / name for name in ("system", "wheels", "index"))
    with ZipFile(write_wheel(wheels, "numpy", "1.24")) as numpy:
        numpy.extractall(system)
    for module in "numpy.py", "cv2.py":
        (system / module).touch()
    (system / "pip").symlink_to(Path(pip.__file__).parent)
    venv.create(tmp_path / "env", symlinks=True)
    [site] = tmp_path.glob("env/lib/*/site-packages")
    (site / "system.pth").write_text(str(system))

    extras = "aiohttp; extra == 'serve'", "onnx; extra == 'tools'"
    write_wheel(wheels, "edgerun", "9", "numba", "numpy", "opencv-python-headless", *extras)
    write_wheel(wheels, "numpy", "2")
    write_wheel(wheels, "numba", "1", "numpy<2")
    write_wheel(wheels, "numba", "2", "numpy>=2")
    write_wheel(wheels, "aiohttp", "1")
    newer = write_wheel(index / "aiohttp", "aiohttp", "2")  # taken if the index is asked
    (index / "aiohttp/index.html").write_text(f'<a href="{newer.name}"></a>')

    done = subprocess.run(
        [tmp_path / "env/bin/python", SCRIPT, "--wheels", wheels, "--extra", "serve"],
        env={
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": index.as_uri(),
            "PIP_NO_CACHE_DIR": "1",
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert {path.stem for path in site.glob("*.dist-info")} == {"aiohttp-1", "edgerun-9", "numba-1"}


def test_a_folder_with_two_releases_is_refused(tmp_path):
    for version in "8", "9":
        write_wheel(tmp_path, "edgerun", version)
    command = [sys.executable, SCRIPT, "--wheels", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "one wheel of edgerun, and has 2" in done.stderr) == (1, True)
