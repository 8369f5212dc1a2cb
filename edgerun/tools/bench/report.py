"""A benchmark's figures, and what follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

VERSION = 1
DECODE, END_TO_END, UNDER_LOAD = "decode", "end_to_end", "under_load"
STATISTICS = ("p50", "p90", "p99", "max")
_BOUND = 0.85  # this share of the device's or the video's rate counts as reaching it
_USABLE = 0.8  # of the cores' and the device's time; a full board would drop frames at each burst
_NOT_CHIPS = {"cpu": "the CPU", "emulator": "the emulator"}


@dataclass(frozen=True)
class Run:
    """One timed loop."""

    frames: int
    seconds: float
    cpu_seconds: float  # of every thread in the process

    @property
    def fps(self) -> float:
        return self.frames / self.seconds

    def to_dict(self) -> dict[str, float]:
        return {
            "fps": self.fps,
            "cpu_percent": 100 * self.cpu_seconds / self.seconds,
            "cpu_ms_per_frame": 1e3 * self.cpu_seconds / self.frames,
        }


@dataclass(frozen=True)
class Memory:
    """The whole process's, in MB."""

    resident: float
    peak: float


@dataclass(frozen=True)
class Provenance:
    sha256: str
    system: Mapping[str, Any]
    versions: Mapping[str, str | None]
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Demand:
    """What one camera like the sources asks of the board."""

    sources: int
    fps: float  # after `every`
    network_share: float  # of its frames, those that `motion` lets through
    second_seconds: float = 0.0  # of the device's time, that second models take for each frame


@dataclass(frozen=True)
class Report:
    model: str
    device: str
    inputs: str
    warmup: int
    samples: Mapping[str, Sequence[float]]  # stage -> each frame's milliseconds
    serial: Run
    pipelined: Run
    device_alone: Run
    threads: int
    memory: Memory | None
    ages: Sequence[float]  # each pipelined frame's milliseconds, queueing included
    provenance: Provenance
    decoding_alone: Run | None = None  # of a video or a camera
    dropped: int | None = None  # a camera's frames that the pipelined loop had no room for
    notes: tuple[str, ...] = ()
    demand: Demand | None = None

    @property
    def caveat(self) -> str | None:
        if where := _NOT_CHIPS.get(self.device):
            return f"The network ran on {where}: these times and rates are not a chip's."
        return None

    @property
    def latency(self) -> dict[str, dict[str, float]]:
        return {stage: _summarize(times) for stage, times in self.samples.items()}

    @property
    def latency_rows(self) -> dict[str, dict[str, float]]:
        return {**self.latency, UNDER_LOAD: _summarize(self.ages)}

    @property
    def runs(self) -> dict[str, Run]:
        return {
            "one at a time": self.serial,
            "pipelined": self.pipelined,
            "inference alone": self.device_alone,
            **({"decoding alone": self.decoding_alone} if self.decoding_alone else {}),
        }

    @property
    def slowest_stage(self) -> str | None:
        stages = [stage for stage in self.samples if stage != END_TO_END]
        latency = self.latency
        return max(stages, key=lambda stage: latency[stage]["p50"], default=None)

    @property
    def throughput_limit(self) -> str:
        name, ceiling = self._ceiling
        return name if self.pipelined.fps >= _BOUND * ceiling else "host"

    @property
    def _ceiling(self) -> tuple[str, float]:
        """The frames a second that the device or the sources allow, whichever is less."""
        ceilings = {"inference": self._device_fps}
        if self.demand and self.demand.sources > 1:  # they are decoded side by side
            if self.dropped is not None:
                ceilings["camera"] = self.demand.sources * self.demand.fps
        elif self.decoding_alone:
            ceilings["decoding" if self.dropped is None else "camera"] = self.decoding_alone.fps
        return min(ceilings.items(), key=lambda item: item[1])

    @property
    def _device_fps(self) -> float:
        """Of the sources' frames, if the models take turns on one device."""
        if self.demand is None:
            return self.device_alone.fps
        return 1 / (self.demand.network_share / self.device_alone.fps + self.demand.second_seconds)

    @property
    def cameras(self) -> dict[str, Any] | None:
        """How many cameras like the sources this board would hold, and what sets that number."""
        if (demand := self.demand) is None:
            return None
        cores, run = self.provenance.system["cores"], self.pipelined
        ceilings = {"inference": self._device_fps, "cpu": cores * run.frames / run.cpu_seconds}
        # Files on every core go as fast as the board can, so there is nothing to extrapolate.
        if self.dropped is None and demand.sources >= cores:
            ceilings["measured"] = run.fps
        limit = min(ceilings, key=ceilings.__getitem__)
        return {
            "count": int(_USABLE * ceilings[limit] / demand.fps),
            "limit": limit,
            "fps": demand.fps,
            "network_share": demand.network_share,
        }

    def verdicts(self) -> list[str]:
        where = _NOT_CHIPS.get(self.device, "the device")
        lines = []
        if stage := self.slowest_stage:
            latency = self.latency
            share = latency[stage]["p50"] / latency[END_TO_END]["p50"]
            name = f"inference on {where}" if stage == "inference" else stage
            lines.append(f"Latency: the slowest stage is {name}, {share:.0%} of a frame.")
        name, ceiling = self._ceiling
        limit, alone = {
            "inference": (f"inference on {where}", f"what {where} allows"),
            "decoding": ("decoding the video", "decoding alone"),
            "camera": ("the camera's rate", "the camera's rate"),
        }[name]
        if self.throughput_limit == "host":
            share = self.pipelined.fps / ceiling
            limit = f"the host's work around inference, to {share:.0%} of {alone}"
        lines.append(f"Throughput: limited by {limit}.")
        if cameras := self.cameras:
            cause = {
                "inference": f"inference on {where}",
                "cpu": "the host's CPU time",
                "measured": "the pipelined rate",
            }[cameras["limit"]]
            lines.append(
                f"Cameras: about {cameras['count']} like this at {cameras['fps']:.3g} frames/s, "
                f"going by {cause}, with {1 - _USABLE:.0%} to spare."
            )
            if (share := cameras["network_share"]) < 1:
                lines.append(f"Motion: the network ran on {share:.0%} of the frames.")
        return lines

    def origin(self) -> list[str]:
        """The machine and the model in two lines, for whoever sees only the table or the plot."""
        system, versions = self.provenance.system, self.provenance.versions
        host = [system["board"], f"{system['processor']} x{system['cores']}", system["os"]]
        return [
            f"{', '.join(filter(None, host))}; model SHA-256 {self.provenance.sha256[:12]}",
            ", ".join(f"{name} {version}" for name, version in versions.items() if version),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "model": self.model,
            **asdict(self.provenance),
            "device": self.device,
            "on_chip": self.caveat is None,
            "inputs": self.inputs,
            "frames": self.serial.frames,
            "warmup": self.warmup,
            "latency_ms": self.latency,
            "latency_under_load_ms": _summarize(self.ages),
            "serial": self.serial.to_dict(),
            "pipelined": self.pipelined.to_dict(),
            "inference_alone": self.device_alone.to_dict(),
            "decoding_alone": self.decoding_alone and self.decoding_alone.to_dict(),
            "dropped": self.dropped,
            "cameras": self.cameras,
            "threads": self.threads,
            "memory_mb": self.memory and asdict(self.memory),
            "bottleneck": {"latency": self.slowest_stage, "throughput": self.throughput_limit},
            "notes": [*filter(None, [self.caveat]), *self.notes],
        }


def _summarize(times: Sequence[float]) -> dict[str, float]:
    # By nearest rank, so that each figure is a time that some frame took.
    values = np.percentile(times, (50, 90, 99, 100), method="inverted_cdf")
    return dict(zip(STATISTICS, map(float, values), strict=True))
