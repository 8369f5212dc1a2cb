"""The child process of `edgerun doctor`, in which all of a vendor's own code runs."""

import os
import pkgutil
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from edgerun.core.config import Config, Settings
from edgerun.core.options import Options
from edgerun.core.spec import ModelSpec
from edgerun.decode.host_graph import HostGraph
from edgerun.errors import DeviceBusy, EdgerunError
from edgerun.loading import open_backend, read_source
from edgerun.loading.names import resolve
from edgerun.preprocess.preprocessors import TensorPreprocessor
from edgerun.tools.doctor.child import MODEL_PROBE, all_diagnoses
from edgerun.vendors import all_vendors, register, vendor_of
from edgerun.vendors.diagnoses import Facts, Probe

_FRAME_SECONDS = 10.0  # as `Model` allows by default


def main(user_folder: str, vendor_classes: str, name: str, *arguments: str) -> None:
    probe = Probe(partial(_report, os.dup(1)))
    os.dup2(2, 1)  # so that nothing a vendor prints mixes with the facts
    facts = probe.facts
    try:
        for vendor_class in reversed(vendor_classes.split()):
            register(pkgutil.resolve_name(vendor_class)())
        if name == MODEL_PROBE:
            _probe_model(probe, user_folder, *arguments)
        else:
            all_diagnoses()[name].probe_device(probe)
    except Exception as error:
        ours = isinstance(error, EdgerunError)
        facts.error = str(error) if ours else f"{type(error).__name__}: {error}"
        if facts.outcome != "absent":
            facts.outcome = "busy" if isinstance(error, DeviceBusy) else "error"
    else:
        facts.outcome = "done"
    probe.begin(facts.step)


def _probe_model(probe: Probe, user_folder: str, source: str) -> None:
    facts, scratch, diagnoses = probe.facts, Path.cwd(), all_diagnoses()
    probe.begin("find")
    os.chdir(user_folder)  # for relative paths
    path = resolve(source, download=False).absolute()
    os.chdir(scratch)
    facts.path = str(path)
    probe.begin("read")
    facts.vendor = next((vendor.name for vendor in all_vendors() if vendor.claims(path)), "")
    if facts.vendor in diagnoses:
        diagnoses[facts.vendor].probe_file(probe, path)
    spec, settings = read_source(path, device_options=probe.device_options)
    try:
        facts.format, facts.vendor = spec.format, vendor_of(spec).name
        if spec.format != "split":  # which has nothing compiled yet
            _run_frame(probe, spec, settings)
            if facts.vendor in diagnoses:
                diagnoses[facts.vendor].probe_model(probe, spec)
    finally:
        spec.release()


def _run_frame(probe: Probe, spec: ModelSpec, settings: Settings) -> None:
    """As `Model.run` does, but without decoding, which may need the application's settings."""
    feed, defaults = TensorPreprocessor(spec), Options()
    # A file that leaves its size open has had one chosen for it.
    shapes = (
        [t.source_shape for t in spec.inputs]
        if spec.open_inputs
        else [p.fixed_shape for p in feed.ports]
    )
    inputs = feed([np.zeros(s, port.dtype) for s, port in zip(shapes, feed.ports, strict=True)])
    probe.begin("load")
    backend = open_backend(
        spec,
        settings,
        device="auto",
        emulate=None,
        options=probe.device_options,
        timeout=_FRAME_SECONDS,
        preprocess_defaults=Config(),
        thresholds=(defaults.conf, defaults.iou),
    )
    with closing(backend):
        probe.facts.device = backend.device
        probe.begin("run")
        outputs = backend.run(inputs)
    probe.begin("tail")
    HostGraph(spec).run(outputs)


def _report(descriptor: int, facts: Facts) -> None:
    os.write(descriptor, b"\n" + msgspec.json.encode(facts) + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
