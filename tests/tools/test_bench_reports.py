"""`edgerun bench` on videos and cameras, what its report names, and `--compare`."""

import hashlib
import json
import platform
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgerun.errors import InputError
from edgerun.tools.bench import workloads
from edgerun.tools.bench.comparing import compare, read_report
from edgerun.tools.bench.report import Demand, Run
from edgerun.vendors import machine
from tests.cli.test_cli import PASSWORD, edgerun, network_camera
from tests.streaming.test_video import UsbCamera, moving
from tests.support import networks, numbered, walkers
from tests.support.clips import write_clip
from tests.support.networks import ANCHORS
from tests.tools.test_bench import QUICK, REPORT, bench, words

# All that the first release wrote of these figures.
RELEASED = {
    "model": "m",
    "device": "hailo:0",
    "latency_ms": {"end_to_end": {"p50": 500, "p99": 1}},
    "pipelined": {"fps": 100, "cpu_ms_per_frame": 15},
    "memory_mb": None,
}


@pytest.fixture
def board(tmp_path):
    """The arguments that open a tiny model on the Hailo stand-in, and that stand-in."""
    path, chip = numbered.write(tmp_path, "hailo")
    with chip.installed():
        yield (path, "--config", f"anchors={json.dumps(ANCHORS)}"), chip


@pytest.fixture
def clip(tmp_path):
    write_clip(tmp_path / "bars.mp4", moving(12))
    return tmp_path / "bars.mp4"


def saved(tmp_path, report, encoding="utf-8"):
    (tmp_path / "earlier.json").write_text(json.dumps(report), encoding)
    return tmp_path / "earlier.json"


def test_frames_queue_under_load(board):
    model, chip = board
    chip.service_time = 0.01
    figures = bench(*model, "--frames", 20, "--warmup", 0, "--size", "64x48")
    # The chip runs one frame at a time, and is sent `threads` of them.
    assert figures["threads"] >= 4
    assert figures["latency_under_load_ms"]["p50"] >= 4 * 10
    assert figures["latency_ms"]["end_to_end"]["p50"] >= 10
    assert (figures["decoding_alone"], figures["dropped"]) == (None, None)


def test_decoding_a_video_is_a_stage(board, clip, tmp_path):
    figures = bench(*board[0], clip, *QUICK, "--plot", tmp_path / "a.svg")
    assert figures["inputs"] == "video bars.mp4 of 48x48"
    latency = figures["latency_ms"]
    assert list(latency) == ["decode", "preprocess", "inference", "postprocess", "end_to_end"]
    assert 0 < latency["decode"]["max"] < latency["end_to_end"]["max"]
    assert figures["decoding_alone"]["cpu_ms_per_frame"] > 0
    assert "played again" not in str(figures["notes"])
    assert all(text in words(tmp_path / "a.svg") for text in ("decoding alone", "under load"))


def test_several_videos_with_every_stage(tmp_path):
    walk = list(walkers.frames())
    clip = write_clip(tmp_path / "walk.mp4", walk + [walk[-1]] * 30, rate=10)
    second = networks.save_classifier(tmp_path / "kind.onnx")
    stages = "--track", "--then", f"kind={second}", "--motion", "--every", 2
    arguments = "shapes", clip, clip, *stages, "--frames", 30, "--warmup", 0
    report = bench(*arguments)
    assert report["inputs"] == "video walk.mp4 of 640x360, and walk.mp4"
    assert report["cameras"]["fps"] == pytest.approx(5)
    assert 0.2 < report["cameras"]["network_share"] < 0.6
    assert report["settings"]["input"]["track"]
    assert report["settings"]["input"]["then"][0].endswith("kind.onnx")


@pytest.mark.parametrize(
    ("demand", "cpu_seconds", "dropped", "count", "limit"),
    [
        (Demand(1, 10, 1.0), 1.0, 0, 8, "inference"),  # 80% of 100 frames/s
        (Demand(1, 10, 0.5), 1.0, 0, 16, "inference"),
        (Demand(1, 10, 0.5, 0.015), 1.0, 0, 4, "inference"),  # 5 + 15 ms a frame
        (Demand(4, 10, 1.0), 8.0, 0, 4, "cpu"),  # 80 ms a frame, on four cores
        (Demand(1, 10, 1.0), 1.0, None, 8, "inference"),
        (Demand(4, 10, 1.0), 1.0, None, 2, "measured"),  # four files reached 25 frames/s
    ],
)
def test_how_many_cameras_the_board_holds(demand, cpu_seconds, dropped, count, limit):
    report = replace(
        REPORT,
        provenance=replace(REPORT.provenance, system={"cores": 4}),
        pipelined=Run(100, 4.0, cpu_seconds),
        device_alone=Run(100, 1.0, 0.1),
        demand=demand,
        dropped=dropped,
    )
    assert (report.cameras["count"], report.cameras["limit"]) == (count, limit)
    assert f"Cameras: about {count} like this at 10 frames/s" in " ".join(report.verdicts())


def test_a_short_video_is_played_again(board, clip):
    figures = bench(*board[0], clip, "--frames", 6, "--warmup", 0, "--every", 3)
    assert "played again" in str(figures["notes"])
    assert figures["settings"]["input"] == {"size": None, "every": 3}


def test_a_camera_is_timed_and_its_login_stays_out(board):
    model, chip = board
    chip.service_time = 0.05
    with network_camera(0) as address:
        output = edgerun("bench", *model, address, *QUICK, "--json").output
    assert PASSWORD not in output
    figures = json.loads(output)
    assert figures["inputs"].startswith("camera http-127.0.0.1-")
    assert figures["dropped"] >= 0
    assert "decode" in figures["latency_ms"]


@pytest.mark.parametrize("good_connections", [0, 3])
def test_a_camera_that_falls_silent_ends_the_run(board, monkeypatch, good_connections):
    opened = []

    class Camera(UsbCamera):
        def __init__(self, address, backend):
            super().__init__(address, backend)
            opened.append(address)

        def read(self):
            time.sleep(0.005)
            return super().read() if len(opened) <= good_connections else (False, None)

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(workloads, "CAMERA_PATIENCE", 1.0)
    assert "gave no frame for 1 s" in edgerun("bench", *board[0], 0, *QUICK, status=1).stderr
    assert len(opened) > good_connections


def test_a_file_that_is_no_video(board, tmp_path):
    (tmp_path / "a.mp4").write_text("junk")
    assert "Cannot decode" in edgerun("bench", *board[0], tmp_path / "a.mp4", status=1).stderr


@pytest.mark.parametrize(
    ("source_fps", "dropped", "limit"),
    [(105, None, "decoding"), (105, 0, "camera"), (150, None, "host"), (900, None, "host")],
)
def test_a_source_can_limit_throughput(source_fps, dropped, limit):
    report = replace(REPORT, decoding_alone=Run(source_fps, 1.0, 1.0), dropped=dropped)
    assert report.throughput_limit == limit
    assert limit in report.verdicts()[1]


def test_the_report_says_what_ran_and_where(board, monkeypatch):
    model, _ = board
    monkeypatch.setenv("HOME", str(model[0].parent))
    arguments = *model, *QUICK, "--size=64x48", "--conf=0.5", "--config=fit=stretch"
    figures = bench(*arguments, "--region=0,0,32,32")
    assert (figures["version"], figures["model"]) == (1, "~/m.hef")
    assert str(model[0].parent) not in json.dumps(figures)
    assert figures["sha256"] == hashlib.sha256(model[0].read_bytes()).hexdigest()
    versions, settings = figures["versions"], figures["settings"]
    assert (versions["python"], versions["numpy"]) == (platform.python_version(), np.__version__)
    assert versions["hailo_binding"]
    assert (settings["options"]["conf"], settings["options"]["iou"]) == (0.5, 0.45)
    assert settings["preprocessing"]["fit"] == settings["config"]["fit"] == "stretch"
    assert settings["input"] == {"size": [64, 48], "region": [0, 0, 32, 32]}
    assert "batch_size" in settings["device_options"]
    table = edgerun("bench", *arguments).stdout
    for text in figures["system"]["processor"], figures["sha256"][:12], "conf=0.5", "under load":
        assert text in table


def test_the_processor_and_its_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_name", lambda: "cortex-a76")
    files = {
        "proc/cpuinfo": "processor\t: 0\nmodel name\t: ARMv8 Processor rev 1 (v8l)\n",
        "sys/devices/system/cpu/cpufreq/policy0/scaling_max_freq": "1800000\n",
        "sys/devices/system/cpu/cpufreq/policy4/scaling_max_freq": "2400000\n",
        "sys/devices/system/cpu/cpufreq/policy4/scaling_governor": "ondemand\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = machine.describe_processor()
    assert [found[key] for key in ("processor", "max_mhz", "governor")] == [
        "cortex-a76",
        2400,
        "ondemand",
    ]
    (tmp_path / "proc/cpuinfo").write_text("model name\t: Intel(R) N100\n")
    assert machine.describe_processor()["processor"] == "Intel(R) N100"


@pytest.mark.parametrize(
    ("change", "failures"),
    [
        ({}, []),
        ({"pipelined": Run(200, 2.2, 3.2)}, []),  # 9% fewer frames, and 7% more CPU time
        ({"pipelined": Run(200, 2.5, 3.0)}, ["pipelined.fps"]),
        ({"pipelined": Run(200, 1.0, 3.6)}, ["pipelined.cpu_ms_per_frame"]),
        ({"ages": np.multiply(REPORT.ages, 1.11)}, ["latency_under_load_ms.p50"]),
        ({"ages": np.multiply(REPORT.ages, 0.5)}, []),
        ({"device_alone": Run(200, 9.0, 1.0)}, []),  # shown, but not judged
    ],
)
def test_only_a_main_figure_that_is_worse_fails(tmp_path, change, failures):
    earlier = read_report(saved(tmp_path, REPORT.to_dict()))
    now = replace(REPORT, **change).to_dict()
    assert [figure.key for figure in compare(earlier, now, 10).failures] == failures
    assert not compare(earlier, now, None).failures
    assert not compare(earlier, now, 10).setup


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_of_the_first_release_can_be_compared(tmp_path, encoding):
    earlier = read_report(saved(tmp_path, RELEASED, encoding))
    now = replace(REPORT, device="hailo:1", pipelined=Run(200, 4.0, 3.0)).to_dict()
    comparison = compare(earlier, now, 10)
    assert [(one.key, one.percent) for one in comparison.failures] == [("pipelined.fps", -50)]
    assert comparison.setup == {"device": ("hailo:0", "hailo:1")}


def test_a_slower_device_fails_the_job_and_still_reports(board, tmp_path):
    model, chip = board
    arguments = *model, *QUICK, "--size=64x48"
    earlier = bench(*arguments)
    earlier["pipelined"]["fps"] = 1000  # whatever else this machine was doing
    chip.service_time = 0.02
    arguments = "bench", *arguments, "--conf=0.5", "--compare", saved(tmp_path, earlier)
    done = edgerun(*arguments, "--margin=10%", "--json", status=1)
    assert "margin of 10%" in done.stderr
    comparison = json.loads(done.stdout)["comparison"]
    assert comparison["passed"] is False
    assert comparison["setup"] == {"settings.options.conf": {"earlier": 0.25, "now": 0.5}}
    assert "past the margin" in edgerun(*arguments, "--margin=10", status=1).stdout
    assert "settings.options.conf" in edgerun(*arguments).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (json.dumps(RELEASED)[:-9], "cut off or not JSON"),
        ("[" * 100_000, "cut off or not JSON"),
        ("[1]", "no report of"),
        ('{"version": 7}', "no report of"),
        (json.dumps({**RELEASED, "version": 2}), "Upgrade"),
        (json.dumps({**RELEASED, "pipelined": {"fps": float("nan")}}), "not nan"),
        (json.dumps({**RELEASED, "pipelined": {"fps": "9"}}), "not '9'"),
        (json.dumps({**RELEASED, "pipelined": {"fps": 0}}), "no report of"),
    ],
    ids=range(9),
)
def test_a_bad_report_is_refused(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_report(tmp_path / "a.json")


def test_refusals_come_before_the_model_opens(clip):
    for arguments, status, cause in (
        (["--margin=5"], 2, "add --compare"),
        (["--compare=a.json", "--margin=nan"], 2, "percentage"),
        (["--compare", clip.with_suffix(".json")], 1, "Cannot read the report"),
        ([clip, "a.jpg"], 2, "or else videos"),
        ([clip, 0], 1, "not both"),
        (["--track"], 2, "--track is for a video"),
        (["--then", "a=b"], 2, "--then is for a video"),
        ([clip, "--size=64x64"], 2, "its own size"),
        ([clip, "--camera-rate=5"], 1, "Only a camera"),
        (["--every=2"], 2, "--every is for a video"),
    ):
        assert cause in edgerun("bench", "missing.onnx", *arguments, status=status).stderr
