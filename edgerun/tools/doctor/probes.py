"""The child process of `edgerun doctor`, in which all of a vendor's own code runs."""

import os
import pkgutil
import sys
from functools import partial
from pathlib import Path

import msgspec

from edgerun.errors import DeviceBusy, EdgerunError
from edgerun.loading import read_source
from edgerun.loading.names import resolve
from edgerun.tools.doctor.child import FACTS_FILE, MODEL_PROBE, all_diagnoses
from edgerun.vendors import all_vendors, register, vendor_of
from edgerun.vendors.diagnoses import Facts, Probe


def main(user_folder: str, vendor_classes: str, name: str, *arguments: str) -> None:
    probe = Probe(partial(_save, Path.cwd()))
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
    if facts.vendor in diagnoses and diagnoses[facts.vendor].probe_file(probe, path):
        return
    spec, _ = read_source(path)
    try:
        facts.format, facts.vendor = spec.format, vendor_of(spec).name
        if facts.vendor in diagnoses:
            diagnoses[facts.vendor].probe_model(probe, (spec.split and spec.split.build) or spec)
    finally:
        spec.release()


def _save(folder: Path, facts: Facts) -> None:
    draft = folder / "draft"
    draft.write_bytes(msgspec.json.encode(facts))
    draft.replace(folder / FACTS_FILE)


if __name__ == "__main__":
    main(*sys.argv[1:])
