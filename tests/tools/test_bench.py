import json
import sys
from dataclasses import replace
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from edgerun import Model
from edgerun.tools.bench.plot import save_plot
from edgerun.tools.bench.report import Provenance, Report, Run
from tests.cli.test_cli import edgerun
from tests.support import builds, networks
from tests.support.standins.axelera import CORES, Metis

QUICK = ("--frames", 3, "--warmup", 1)
STEPS = np.random.default_rng(0).permutation(np.arange(1.0, 201))
REPORT = Report(
    model="m",
    device="hailo:0",
    inputs="1 picture",
    warmup=0,
    samples={
        "preprocess": STEPS,
        "inference": STEPS * 3,
        "postprocess": [1.0] * 199 + [1e6],
        "end_to_end": STEPS * 5,
    },
    serial=Run(200, 4.0, 1.0),
    pipelined=Run(200, 2.0, 3.0),
    device_alone=Run(200, 1.0, 0.1),
    threads=3,
    memory=None,
    ages=STEPS * 20,
    provenance=Provenance(
        "ab" * 32, {"board": "", "processor": "cortex-a76", "cores": 4, "os": "Linux"}, {}, {}
    ),
)


def bench(*arguments):
    return json.loads(edgerun("bench", *arguments, "--json").stdout)


def words(svg):
    return " ".join(ElementTree.parse(svg).getroot().itertext())


@pytest.fixture
def build(tmp_path):
    (tmp_path / "build").mkdir()
    builds.write_build(tmp_path / "build", (32, 32), [(1, 7, 5, 5)], builds.LOGITS)
    return tmp_path / "build"


def test_arithmetic():
    figures = REPORT.to_dict()
    assert figures["latency_ms"]["preprocess"] == {"p50": 100, "p90": 180, "p99": 198, "max": 200}
    assert figures["serial"] == {"fps": 50, "cpu_percent": 25, "cpu_ms_per_frame": 5}
    assert figures["pipelined"] == {"fps": 100, "cpu_percent": 150, "cpu_ms_per_frame": 15}
    assert figures["bottleneck"] == {"latency": "inference", "throughput": "host"}
    assert (figures["on_chip"], figures["notes"]) == (True, [])
    latency, throughput = REPORT.verdicts()
    assert "60%" in latency
    assert "50%" in throughput


@pytest.mark.parametrize(("fps", "limit"), [(160, "host"), (180, "inference"), (210, "inference")])
def test_what_limits_throughput(fps, limit):
    assert replace(REPORT, pipelined=Run(fps, 1.0, 1.0)).throughput_limit == limit


def test_a_device_bounds_the_figures(build):
    with Metis(service_time=0.01).installed() as metis:
        figures = bench(build, "--frames", 12, "--warmup", 2, "--size", "64x48")
    assert metis.runs >= 3 * 14
    assert (figures["on_chip"], figures["threads"]) == (True, 2 * CORES)
    assert figures["inputs"] == "4 drawn scenes of 64x48"
    latency = figures["latency_ms"]
    assert list(latency) == ["preprocess", "inference", "postprocess", "end_to_end"]
    assert latency["end_to_end"]["p50"] >= latency["inference"]["p50"] >= 10
    assert figures["serial"]["fps"] <= 100
    assert max(figures[loop]["fps"] for loop in ("pipelined", "inference_alone")) <= 100 * CORES
    if sys.platform == "linux":
        assert figures["memory_mb"]["peak"] >= figures["memory_mb"]["resident"] > 10


@pytest.mark.parametrize("where", ["the emulator", "the CPU"])
def test_no_chip_is_said_everywhere(where, tmp_path):
    model = (
        "shapes" if "emulator" in where else networks.save(networks.yolov8(), tmp_path / "a.onnx")
    )
    caveat = f"ran on {where}: these times and rates are not a chip's"
    table = edgerun("bench", model, *QUICK, "--plot", tmp_path / "new" / "a.svg").stdout
    for text in caveat, "1920x1080", "Real pictures", "p99", "end to end", "Throughput: limited":
        assert text in table
    assert caveat in words(tmp_path / "new" / "a.svg")
    figures = bench(model, *QUICK)
    assert figures["on_chip"] is False
    assert caveat in figures["notes"][0]


def test_throughput_is_that_of_a_stream(monkeypatch):
    streamed, stream = [], Model.stream

    def watched(model, pictures, **arguments):
        for result in stream(model, pictures, **arguments):
            streamed.append(result.index)
            yield result

    monkeypatch.setattr(Model, "stream", watched)
    bench("shapes", "--size", "64x48", *QUICK)
    assert streamed == [0, 0, 1, 2]


def test_pictures(tmp_path):
    for number in range(18):
        cv2.imwrite(str(tmp_path / f"{number:02}.png"), np.zeros((20 + number % 2, 30, 3), "u1"))
    figures = bench("shapes", tmp_path, *QUICK)
    assert figures["inputs"] == "16 pictures of 2 sizes"
    assert "first 16 of the 18" in figures["notes"][1]
    first = tmp_path / "00.png"
    assert bench("shapes", first, "--size", "80X60", *QUICK)["inputs"] == "1 picture of 80x60"
    assert "overwrite" in edgerun("bench", "shapes", first, "--plot", first, status=1).stderr


def test_a_network_that_takes_no_picture(tmp_path):
    net = networks.Builder(("batch", 7))
    path = networks.save(net.model((net.op("Relu", "images"), ("batch", 7))), tmp_path / "a.onnx")
    figures = bench(path, *QUICK, "--plot", tmp_path / "a.png")
    assert figures["inputs"] == "made-up tensors of (1, 7)"
    assert (list(figures["latency_ms"]), figures["bottleneck"]["latency"]) == (["end_to_end"], None)
    assert cv2.imread(str(tmp_path / "a.png")) is not None
    assert "Leave out" in edgerun("bench", path, "--size", "64x64", status=1).stderr


def test_a_title_stays_text(tmp_path):
    title = r"$\broken{$ <script>&.onnx"
    save_plot(REPORT, tmp_path / "a.svg", title)
    assert title in words(tmp_path / "a.svg")


def test_a_plot_is_refused_before_the_model_opens(tmp_path, monkeypatch):
    def refusal(name):
        return edgerun("bench", "missing.onnx", "--plot", tmp_path / name, status=1).stderr

    (tmp_path / "file").write_text("")
    assert "Cannot write the plot" in refusal("file/a.png")
    assert ".png, .svg, .pdf" in refusal("a.txt")
    assert "no model at" in refusal("a.png")
    assert not (tmp_path / "a.png").exists()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "edgerun[tools]" in refusal("a.png")


@pytest.mark.parametrize(
    "flag", ["--size=640", "--size=0x4", "--size=99999x99999", "--frames=0", "--warmup=-1"]
)
def test_wrong_usage(flag):
    assert flag.partition("=")[0] in edgerun("bench", "shapes", flag, status=2).stderr
