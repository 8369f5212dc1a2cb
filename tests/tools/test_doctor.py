import json
import os
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

from edgerun import jit
from edgerun.cli import main
from edgerun.tools.doctor import Finding, Report, packages
from edgerun.tools.doctor.child import run_probe
from edgerun.vendors import machine
from edgerun.vendors.axelera.diagnoses import AxeleraDiagnoses
from edgerun.vendors.diagnoses import Facts
from edgerun.vendors.hailo.diagnoses import HailoDiagnoses, check_hef
from edgerun.vendors.hailo.spec import HefSpec
from tests.support.builds import UNIT, write_build
from tests.support.fixed_outputs import write_fixed
from tests.support.hefs import Layer, write_hef

HAILO, AXELERA = HailoDiagnoses(), AxeleraDiagnoses()
NODE = {"dev/hailo0": ""}
ON_BUS = {"sys/bus/pci/devices/0000:01:00.0/vendor": "0x1e60\n"}
DRIVER = {"sys/module/hailo_pci/version": "4.20.0\n"}
METIS = {"dev/metis-0:1:0": "", "sys/class/metis/version": "1.6.2\n"}
ABSENT = Facts("import", "absent")
STAND_IN = """
import builtins, os
from tests.support.standins.{vendor} import *
os.write(1, b"[vendor] hello")
open("vendor.log", "w").close()
builtins.stand_in = {machine}.installed()
builtins.stand_in.__enter__()
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty /sys, /dev and /proc, and a folder of packages that comes first."""
    for name in ("root", "site", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("EDGERUN_CACHE", str(tmp_path / "work/cache"))
    monkeypatch.setattr(machine, "ROOT", tmp_path / "root")
    return tmp_path / "root"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return str(folder)


def install(module, code):
    write(Path("../site"), {f"{module}/__init__.py": code})


def wheels(folder, *names):
    files = {}
    for name, _, version in (text.partition(" ") for text in names):
        if version:
            record = f"{name.replace('-', '_')}-{version}.dist-info/METADATA"
            files[record] = f"Name: {name}\nVersion: {version}\n"
        files[f"{'cv2' if 'opencv' in name else name}/__init__.py"] = ""
    return write(folder, files)


def faults(findings):
    """Each warning and problem, as one line."""
    found = [item for item in findings if item.status in ("warning", "problem")]
    assert all(item.cause and item.fix for item in found)
    return "\n".join(f"{item.status} {item.check}: {item.cause} {item.fix}" for item in found)


def assert_says(text, *words):
    assert [word for word in words if word not in text] == [], text
    assert bool(text) == bool(words), text


def working(version="4.20.0", chip="hailo8"):
    return Facts("open", version=version, chips={"0000:01:00.0": chip})


def test_a_laptop_with_neither_vendor_is_healthy():
    install("hailo_platform", "raise ModuleNotFoundError(name='hailo_platform')")
    install("axelera", "raise ModuleNotFoundError(name='axelera')")
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 0, result.output
    assert_says(result.output, "No Hailo", "No Metis", "No problems found", "No frame was run")


def test_the_last_line_counts_warnings(monkeypatch):
    findings = [Finding("model", "warning", "No frame was run.")]
    monkeypatch.setattr("edgerun.cli.doctor.examine", lambda *_, **__: Report({}, {}, findings))
    result = CliRunner().invoke(main, ["doctor", "split"])
    assert result.exit_code == 0, result.exception
    assert result.output.splitlines()[-1] == "No problems found, with 1 warning."


def test_json_of_a_wrong_chip_among_noisy_vendors(root, tmp_path, monkeypatch):
    install("hailo_platform", STAND_IN.format(vendor="hailo", machine="Hailo(chip='hailo8l')"))
    install("axelera", STAND_IN.format(vendor="axelera", machine="Metis(busy={0: 3})"))
    write_hef("net.hef", [Layer("in", (8, 8, 3))], [Layer("out", (4,))], chip="hailo8")
    monkeypatch.setenv("HOME", str(tmp_path))
    result = CliRunner().invoke(main, ["doctor", "net.hef", "--json"])
    report = json.loads(result.output)
    found = {item["check"]: item for item in report["findings"]}
    assert (result.exit_code, report["ok"]) == (1, False)
    assert [check for check in found if found[check]["status"] == "problem"] == ["model.chip"]
    assert_says(found["model.chip"]["cause"], "for a hailo8,", "is a hailo8l")
    assert_says(found["axelera.device"]["cause"], "1 free cores")
    assert_says(found["model"]["cause"], "~/work/net.hef")
    assert report["versions"]["hailo_binding"].startswith("4.")
    assert str(tmp_path) not in result.output
    assert {path.name for path in Path().iterdir()} == {"net.hef", "net.expected.json"}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import os; os.write(2, b'bad ioctl'); os.abort()", ["Crashed", "Abort", "bad ioctl"]),
        ("import os; os._exit(0)", ["problem hailo.binding", "Crashed at step import"]),
        (
            "raise ImportError('libhailort.so.4.20.0: cannot open shared object file')",
            ["problem hailo.library", "libhailort.so.4.20.0: cannot", "libhailort: 4.21.0"],
        ),
        ("import a_missing_part", ["installed but fails", "a_missing_part"]),
    ],
)
def test_a_broken_binding_is_not_an_absent_one(root, code, words):
    write(root, {"usr/lib/libhailort.so.4.21.0": ""})
    install("hailo_platform", code)
    assert_says(faults(HAILO.check_device(run_probe("hailo", timeout=60))), *words)


def test_a_hang_is_a_finding():
    install("hailo_platform", "import time; time.sleep(600)")
    facts = run_probe("hailo", timeout=1)
    assert_says(faults(HAILO.check_device(facts)), "problem", "No answer in 1 s")


def test_a_busy_hailo_and_who_holds_it(root):
    write(root, {**NODE, "proc/812/comm": "frigate\n", "proc/812/fd/0": "", "proc/9/comm": "sh"})
    (root / "proc/812/fd/7").symlink_to((root / "dev/hailo0").resolve())
    install("hailo_platform", STAND_IN.format(vendor="hailo", machine="Hailo(busy=True)"))
    text = faults(HAILO.check_device(run_probe("hailo", timeout=60)))
    assert_says(text, "problem hailo.device", "open in frigate (pid 812).", "multi_process_service")


@pytest.mark.parametrize(
    ("files", "facts", "words"),
    [
        ({**NODE, **DRIVER}, working(), []),
        ({}, Facts("identify", version="4.20.0"), []),
        (ON_BUS, ABSENT, ["driver is not loaded", "--system-site-packages"]),
        ({**ON_BUS, **DRIVER}, Facts("identify", version="4.20.0"), ["--device", "finds none"]),
        (
            {**NODE, **DRIVER},
            Facts("identify", "error", "76 (HAILO_INVALID_DRIVER_VERSION)", "4.21.0"),
            ["problem hailo.driver", "driver is 4.20.0 and the library 4.21.0", "container"],
        ),
        (NODE, working("4.17.0"), ["problem hailo.binding", "4.18"]),
        (NODE, Facts("open", "busy", version="4.20.0"), ["busy", "fuser"]),
        (NODE, Facts("open", "hang", "No answer", "4.20.0"), ["problem hailo.device", "Reboot"]),
        (NODE, Facts("open", "crash", "Crashed", "4.20.0"), ["problem hailo.device", "Crashed"]),
    ],
)
def test_hailo(root, files, facts, words):
    write(root, files)
    assert_says(faults(HAILO.check_device(facts)), *words)


def test_the_service_is_seen(root):
    write(root, {**NODE, "proc/5/comm": "hailort_service\n"})
    statuses = {item.check: item.status for item in HAILO.check_device(working())}
    assert statuses["hailo.service"] == "ok"


def test_a_node_that_this_user_cannot_open(root, monkeypatch):
    write(root, NODE)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may open anything
    assert_says(faults(HAILO.check_device(working())), "permissions", "usermod")


@pytest.mark.parametrize(
    ("chip", "compiler", "facts", "words"),
    [
        ("hailo8", "3.30.0", working(), []),
        ("hailo8l", "3.30.0", working(), ["warning model.chip", "slowly"]),
        ("hailo8", "3.30.0", working(chip="hailo8l"), ["problem model.chip"]),
        ("hailo8", "3.33.0", working(), ["problem model.runtime", "3.33.0", "4.20.0", "4.23"]),
        ("hailo8", "3.30.0", ABSENT, ["problem model.chip", "emulate"]),
    ],
)
def test_a_hef_against_chip_and_runtime(chip, compiler, facts, words):
    hef = HefSpec(chip, compiler, 1, (26,), "net", ("net",))
    assert_says(faults(check_hef(hef, facts)), *words)


def test_a_file_of_open_size_runs_a_frame():
    model = onnx.load(write_fixed(Path("net.onnx"), {"scores": [[0.5, 0.5]]}))
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_param = "open"
    onnx.save(model, "net.onnx")
    facts = run_probe("model", "net.onnx", timeout=60)
    assert (facts.outcome, facts.device) == ("done", "cpu"), facts.error


def test_numba_without_its_compiler_is_a_problem(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    assert packages.check_kernel_cache().status == "problem"


def test_an_empty_model_file():
    Path("net.hef").touch()
    facts = run_probe("model", "net.hef", timeout=60)
    assert (facts.step, facts.outcome, "empty" in facts.error) == ("read", "error", True)


@pytest.mark.parametrize(
    ("failures", "outcome"),
    [({}, ("tail", "done")), ({"load_model_instance": "IncompatibleDevice"}, ("load", "error"))],
)
def test_a_build_is_loaded_on_the_metis(failures, outcome):
    install("axelera", STAND_IN.format(vendor="axelera", machine=f"Metis(failures={failures})"))
    write_build(Path("build"), (32, 32), [(1, 8, 4, 4)], UNIT)
    facts = run_probe("model", "build", timeout=60)
    assert (facts.step, facts.outcome) == outcome, facts.error
    assert ("for this card" in facts.error) == bool(failures)


def metis(version, free):
    return Facts("open", version=version, chips={"m": "metis"}, free_cores={"m": free})


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        (metis("1.8.0", 4), []),
        (metis("1.9.0", 4), ["problem axelera.driver", "1.6.2", "1.7.0"]),
        (metis("1.8.0", 0), ["problem axelera.device", "busy"]),
        (metis("1.8.0", 2), ["warning axelera.device", "2 free"]),
        (ABSENT, ["problem axelera.binding", "axelera-rt"]),
        (Facts("import", "error", "libax.so: cannot open shared object"), ["library", "libax.so"]),
        (Facts("open", version="1.8.0"), ["lists none"]),
    ],
)
def test_metis(root, facts, words):
    write(root, METIS)
    assert_says(faults(AXELERA.check_device(facts)), *words)


@pytest.mark.parametrize(
    ("own", "system", "hailort", "voyager", "words"),
    [
        (["numpy 1.26.4"], [], "4.20.0", "1.5.2", []),
        (["numpy 2.2.4"], ["numpy 1.24.2"], "5.2.0", "1.8.0", []),
        (["numpy 2.2.4"], [], "4.23.0", None, []),
        (["numpy 2.2.4"], [], None, "1.5.2", ["warning", "Voyager SDK 1.5.2"]),
        (["numpy 2.2.4"], ["numpy 1.24.2", "picamera2"], None, None, ["problem", "1.24.2"]),
    ],
)
def test_numpy(root, own, system, hailort, voyager, words):
    paths = [wheels(root / "venv", *own), wheels(root / "system", *system)]
    findings = packages.check_numpy(
        paths, [(HAILO, Facts(version=hailort)), (AXELERA, Facts(version=voyager))]
    )
    assert_says(faults(findings), *words)


@pytest.mark.parametrize(
    ("own", "system", "words"),
    [
        (["opencv-python 4.12"], [], []),
        ([], ["cv2", "picamera2"], []),
        (["opencv-python 4.12", "opencv-python-headless 4.10"], [], ["warning", "4.12", "4.10"]),
        (["opencv-python-headless 4.12"], ["cv2"], ["warning", "more than once"]),
        (["opencv-python 4.12"], ["cv2", "picamera2"], ["problem", "Qt", "python3-opencv"]),
        (["opencv-python-headless 4.12"], ["picamera2"], ["warning", "numpy 2"]),
        ([], [], ["problem", "missing"]),
    ],
)
def test_opencv(root, own, system, words):
    paths = [wheels(root / "venv", *own), wheels(root / "system", *system)]
    assert_says(faults([packages.check_opencv(paths)]), *words)


@pytest.mark.parametrize(("folder", "words"), [("new/k", []), ("file/k", ["NUMBA_CACHE_DIR"])])
def test_kernel_cache(root, monkeypatch, folder, words):
    write(root, {"file": ""})
    monkeypatch.setattr(jit, "cache_folder", lambda: root / folder)
    assert_says(faults([packages.check_kernel_cache()]), *words)
    assert not (root / "new").exists()


def test_json_names_no_user(monkeypatch):
    monkeypatch.setenv("HOME", "/srv/pi")
    monkeypatch.setenv("LOGNAME", "pi")
    finding = Finding("model", "ok", "/srv/pi/a, /media/pi/b, /home/ann/c, picamera2, pip")
    (shown,) = Report({}, {}, [finding]).to_dict()["findings"]
    assert shown["cause"] == "~/a, /media/<user>/b, ~/c, picamera2, pip"
