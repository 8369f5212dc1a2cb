"""One report against an earlier one."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edgerun.core.limits import MAX_TEXT_BYTES
from edgerun.errors import InputError
from edgerun.tools.bench.report import VERSION


class _Figure(NamedTuple):
    key: str
    name: str
    is_judged: bool = False  # tails and single stages swing too much from run to run


_FIGURES = (
    _Figure("latency_ms.decode.p50", "decode, p50 ms"),
    _Figure("latency_ms.preprocess.p50", "preprocess, p50 ms"),
    _Figure("latency_ms.inference.p50", "inference, p50 ms"),
    _Figure("latency_ms.postprocess.p50", "postprocess, p50 ms"),
    _Figure("latency_ms.end_to_end.p50", "end to end, p50 ms", True),
    _Figure("latency_ms.end_to_end.p99", "end to end, p99 ms"),
    _Figure("latency_under_load_ms.p50", "under load, p50 ms", True),
    _Figure("latency_under_load_ms.p99", "under load, p99 ms"),
    _Figure("serial.fps", "one at a time, frames/s"),
    _Figure("pipelined.fps", "pipelined, frames/s", True),
    _Figure("pipelined.cpu_ms_per_frame", "pipelined, CPU ms/frame", True),
    _Figure("inference_alone.fps", "inference alone, frames/s"),
    _Figure("decoding_alone.fps", "decoding alone, frames/s"),
    _Figure("cameras.count", "cameras"),
    _Figure("memory_mb.peak", "memory, peak MB", True),
)
_REQUIRED = ("latency_ms.end_to_end.p50", "pipelined.fps")
_SETUP = (
    "model",
    "sha256",
    "device",
    "inputs",
    "frames",
    "warmup",
    "system",
    "versions",
    "settings",
)


@dataclass(frozen=True)
class Change:
    key: str
    name: str
    earlier: float
    now: float
    percent: float
    past_margin: bool


@dataclass(frozen=True)
class Comparison:
    margin: float | None  # percent
    figures: list[Change]
    setup: dict[str, tuple[Any, Any]]  # what differs: earlier, and now

    @property
    def failures(self) -> list[Change]:
        return [change for change in self.figures if change.past_margin]

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": not self.failures,
            "margin_percent": self.margin,
            "figures": list(map(asdict, self.figures)),
            "setup": {key: {"earlier": a, "now": b} for key, (a, b) in self.setup.items()},
        }


def read_report(path: Path) -> dict[str, Any]:
    """A saved `--json`, with dotted keys. Those of the first release have no `version`."""
    again = "Save one with `edgerun bench MODEL --json > FILE`"
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES)
        if not content.strip():
            raise InputError(f"{path} is empty. {again}, and compare with it in a later run.")
        report = dict(_flatten(json.loads(content)))  # which also takes a shell's UTF-16
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the report {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut off or not JSON. {again}.") from error
    if (version := report.get("version", VERSION)) != VERSION and "pipelined.fps" in report:
        raise InputError(f"{path} is a report of version {version!r}. Upgrade edgerun to read it.")
    if not all(map(report.get, _REQUIRED)):
        raise InputError(f"{path} is no report of `edgerun bench`. {again}.")
    for key, _, _ in _FIGURES:
        value = report.get(key, 0)
        if type(value) not in (int, float) or not 0 <= value < 1e15:
            raise InputError(f"{path}: {key} should be a measured figure, not {value!r}.")
    return report


def compare(earlier: Mapping[str, Any], now: Mapping[str, Any], margin: float | None) -> Comparison:
    """`earlier` is from `read_report`, and `now` from `Report.to_dict`."""
    now = dict(_flatten(json.loads(json.dumps(now))))  # tuples become lists, as the earlier's have
    limit, figures = math.inf if margin is None else margin, []
    for key, name, is_judged in _FIGURES:
        if earlier.get(key) and key in now:
            percent = 100 * (now[key] - earlier[key]) / earlier[key]
            worse = -percent if key.endswith(".fps") else percent
            is_past = is_judged and worse > limit
            figures.append(Change(key, name, earlier[key], now[key], percent, is_past))
    described = {key.partition(".")[0] for key in earlier}.intersection(_SETUP)
    setup = {
        key: (earlier.get(key), now.get(key))
        for key in {**now, **earlier}
        if key.partition(".")[0] in described and earlier.get(key) != now.get(key)
    }
    return Comparison(margin, figures, setup)


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(inner, f"{prefix}{key}.")
    else:
        yield prefix.removesuffix("."), value
