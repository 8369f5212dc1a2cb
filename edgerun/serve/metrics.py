"""`/metrics`. Everything is read when Prometheus asks, so a frame pays nothing for it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgerun.serve.frigate import FrigateDetector
from edgerun.serve.mqtt import Publisher
from edgerun.serve.service import Service

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OUTCOMES = {"results": "result", "drops": "drop", "failures": "failure"}
_PERCENTILES = {"p50": "50", "p90": "90", "p99": "99", "max": "100"}

Samples = Iterable[Sequence[Any]]  # each has its labels' values, then its own


def family(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    """A counter if the name ends in `_total`, and otherwise a gauge."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"edgerun_{name}", meaning, labels=labels.split())
    for *texts, value in samples:
        metric.add_metric([str(text) for text in texts], float(value))
    return metric


class Metrics(Collector):
    def __init__(
        self, service: Service, mqtt: Publisher | None, frigate: FrigateDetector | None
    ) -> None:
        self.responses: dict[tuple[str, int], int] = {}  # by route and status
        self._service, self._mqtt, self._frigate = service, mqtt, frigate
        self._labels: dict[str, set[str]] = {}  # by shape: a gauge falls to 0, and does not vanish
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        status, store = self._service.status(), self._service.store
        yield family("build_info", "edgerun's release.", "version", [(status["version"], 1)])
        about = [
            (one["name"], one["task"], one["device"], one["sha256"], one["then"] or "", 1)
            for one in status["models"]
        ]
        yield family("model_info", "What is served.", "model task device sha256 then", about)
        yield family("database_up", "Whether counts are being saved.", "", [[store.is_saving]])
        yield from _of_device(status)
        yield from _of_sources(status["sources"])
        yield from _of_boundaries(self._service.stored_counts(), self._labels)
        responses = [(*key, count) for key, count in self.responses.copy().items()]
        yield family("http_responses_total", "Answers over HTTP.", "route status", responses)
        if mqtt := self._mqtt:
            yield family("mqtt_up", "Whether the broker is connected.", "", [[mqtt.is_connected]])
            lost = [[store.lost_events]]
            yield family("mqtt_lost_events_total", "Events dropped before delivery.", "", lost)
        if self._frigate:
            outcomes = self._frigate.outcomes.items()
            yield family("frigate_frames_total", "Frames from Frigate.", "outcome", outcomes)


def _of_device(status: Mapping[str, Any]) -> Iterator[Metric]:
    stats, is_up = status["stats"], status["device_fault"] is None
    yield family("healthy", "Whether /healthz passes.", "", [[status["problem"] is None]])
    yield family("device_up", "Whether the device is open and sound.", "", [[is_up]])
    yield family("device_reopens_total", "Reopenings after a fault.", "", [[stats["reopens"]]])
    heat = status["temperatures"].items()
    yield family("device_temperature_celsius", "At the chip's hottest sensor.", "chip", heat)
    frames = [(outcome, stats[key]) for key, outcome in _OUTCOMES.items()]
    yield family("frames_total", "Frames of all sources and clients.", "outcome", frames)
    yield family("queue_depth", "Frames on their way.", "", [[stats["queue_depth"]]])
    times = [
        (stage, percentile, milliseconds[key] / 1e3)
        for stage, milliseconds in stats["timing"].items()
        for key, percentile in _PERCENTILES.items()
    ]
    yield family("stage_seconds", "Time by stage, of recent frames.", "stage percentile", times)


def _of_sources(sources: Sequence[Mapping[str, Any]]) -> Iterator[Metric]:
    up = [(one["name"], one["state"] == "live") for one in sources]
    yield family("source_up", "Whether it gives results.", "source", up)
    errors = [(one["name"], one["error"], 1) for one in sources if one["error"]]
    yield family("source_error", "Why it is down, or fails.", "source error", errors)
    rates = [(one["name"], one["fps"]) for one in sources]
    yield family("source_fps", "Its recent results a second.", "source", rates)
    frames = [(one["name"], word, one[key]) for one in sources for key, word in _OUTCOMES.items()]
    yield family("source_frames_total", "Its frames.", "source outcome", frames)
    returns = [(one["name"], one["reconnects"]) for one in sources]
    yield family("source_reconnects_total", "Its returns after an outage.", "source", returns)
    in_view = [(one["name"], *count) for one in sources for count in one["in_view"].items()]
    yield family("objects", "Rows of its latest result.", "source label", in_view)


def _of_boundaries(
    sources: Mapping[str, Mapping[str, Any]], seen: dict[str, set[str]]
) -> Iterator[Metric]:
    """Only stored totals, since Prometheus reads any fall as a reset and adds the total again."""
    crossings, inside = [], []
    for source, counts in sources.items():
        for boundary in counts["boundaries"]:
            place = source, boundary["name"]
            known = seen.setdefault(boundary["id"], set())
            ways = [way for way in ("in", "out") if way in boundary]
            known.update(*(boundary[way] for way in ways), boundary.get("occupancy", ()))
            for label in sorted(known):
                crossings += [(*place, way, label, boundary[way].get(label, 0)) for way in ways]
                if boundary["kind"] == "zone":
                    inside.append((*place, label, boundary["occupancy"].get(label, 0)))
    labels = "source name direction label"
    yield family("crossings_total", "Over a line, or into and out of a zone.", labels, crossings)
    yield family("zone_occupancy", "Objects inside a zone.", "source name label", inside)
