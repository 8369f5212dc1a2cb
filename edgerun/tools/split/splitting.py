"""The steps of `split`: cut, compare the parts with the whole, calibrate, and write."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.limits import user_path
from edgerun.emulation.choosing import sigmoid_inputs
from edgerun.errors import InputError, ModelError
from edgerun.loading.split import AFTER, BEFORE, DEVICE, SPLIT_FILE, SPLIT_VERSION, Folding, Record
from edgerun.loading.split_pairing import Cut
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.session import Graph
from edgerun.tools.check import REFUSAL, Finding, Target, check
from edgerun.tools.split import compilers
from edgerun.tools.split.cutting import (
    MAX_HOST_SHARE,
    Parts,
    count_macs,
    cut,
    is_channels_last,
    place_cut,
)
from edgerun.tools.split.source import SourceNetwork, load_source_network
from edgerun.tools.staging import FolderFormat, staged_folder, write_settings

TOLERANCE = 1e-4  # of each output's range
_FILES = FolderFormat(
    index=SPLIT_FILE,
    parts=(BEFORE, DEVICE, AFTER, compilers.SCRIPT, compilers.TRANSFORM, compilers.AXELERA_CONFIG),
    data=(compilers.CALIBRATION,),
)


class Refused(ModelError):
    """Known refusals remain in the device part."""

    def __init__(self, findings: Sequence[Finding], *, named: bool = False) -> None:
        self.findings = findings
        why = (
            "a cut at the named nodes leaves on the chip"
            if named
            else f"no cut can leave to the host within {MAX_HOST_SHARE:.0%} of the arithmetic"
        )
        place = "in mid-graph" if any(f.nodes for f in findings) else "of the whole file"
        step = "Choose the cut with --start and --end, or change the architecture."
        if all(finding.advises_fix for finding in findings):
            step = f"Run `edgerun fix` first. If they remain: {step.lower()}"
        super().__init__(
            f"There are known refusals {place}, which {why}: "
            f"{'; '.join(finding.what for finding in findings)}. Nothing was written. {step}"
        )


@dataclass(frozen=True)
class Report:
    folder: Path
    record: Record
    device_macs: int
    total_macs: int
    difference: float  # between the parts and the whole, as a share of an output's range
    findings: Sequence[Finding]  # the risks that remain in the device graph
    assumed: Mapping[str, str]
    commands: Sequence[str]
    notes: Sequence[str]

    @property
    def device_share(self) -> float:
        return self.device_macs / self.total_macs if self.total_macs else 1.0


def split(
    network: Path,
    target: Target,
    folder: Path,
    *,
    start: Sequence[str] = (),
    end: Sequence[str] = (),
    calibration: Iterable[Any] | None = None,
    image_folder: Path | None = None,
    config: Mapping[str, Any] | None = None,
    labels: Any = None,
    overwrite: bool = False,
) -> Report:
    """Write the parts of `network` to `folder`, if together they compute the same.

    `calibration` holds images in any form that `predict` takes. `image_folder` is where they lie,
    for the command of a compiler that reads them itself.
    """
    network, folder = user_path(network), user_path(folder)
    with staged_folder(folder, _FILES, network, overwrite) as staged:
        source = load_source_network(network, target, config, labels)
        parts, findings = _cut_for(target, source.network, start, end)
        chain = _Chain(parts, staged)
        difference = max(_compare(source, chain, probe) for probe in source.probes)
        folds = target != "metis" and source.preprocessing and not parts.before
        folding = compilers.in_pixel_units(source) if folds else None
        record, pictures = _record(target, source.network, parts, chain, folding), 0
        if calibration is not None:
            pictures = _calibrate(source, chain, record, calibration, staged)
            record = _with_calibrated_ranges(record, chain)
        _write_text_files(source, record, staged)
        files = {file.name for file in staged.iterdir()}
    macs = count_macs(source.network)
    on_chip, total = sum(macs.get(name, 0) for name in parts.device.producers), sum(macs.values())
    commands, notes = compilers.next_steps(record, folder, files, image_folder, pictures)
    return Report(
        folder, record, on_chip, total, difference, findings, source.assumed, commands, notes
    )


def _cut_for(
    target: Target, network: Network, start: Sequence[str], end: Sequence[str]
) -> tuple[Parts, list[Finding]]:
    """The parts, and the risks that remain in the device's."""
    known = _refusals(check(network.model, target))
    refused = {name for finding in known for name in finding.outputs}
    if target == "metis":
        refused |= compilers.left_to_host_by_axelera(network.model)
    starts, ends = place_cut(network, refused, start, end)
    # Before the cut is judged: one that stops halfway through refused layers has odd shapes.
    on_chip = network.upstream(ends, starts).difference(starts)
    if not (start or end) and (stuck := [f for f in known if on_chip.intersection(f.outputs)]):
        raise Refused(stuck)
    parts = cut(network, starts, ends)
    findings = check(parts.device.model, target)
    if refusals := _refusals(findings):
        raise Refused(refusals, named=bool(start or end))
    return parts, findings


class _Chain:
    """Writes the parts and runs them in sequence, recording each range at the cut."""

    def __init__(self, parts: Parts, folder: Path) -> None:
        graphs = {}
        models = {BEFORE: parts.before, DEVICE: parts.device.model, AFTER: parts.after}
        for name, model in models.items():
            if model:
                (folder / name).write_bytes(model.SerializeToString())
                graphs[name] = Graph(folder / name, threads=0, optimize=False)
        self._before, self._after = graphs.get(BEFORE), graphs.get(AFTER)
        self._device = graphs[DEVICE]
        self.ranges: dict[str, tuple[float, float]] = {}

    def run(self, inputs: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
        """The device's inputs, and the source model's outputs."""
        fed = self._before.run(inputs) if self._before else inputs
        heads = self._device.run(fed)
        ports = (*self._device.inputs, *self._device.outputs)
        for port, values in zip(ports, (*fed, *heads), strict=True):
            if not np.isfinite(values).all():
                raise ModelError(
                    f"The network gives NaN or infinity at {port.name}. Check its weights, and the "
                    "settings mean and std."
                )
            low, high = self.ranges.get(port.name, (np.inf, -np.inf))
            self.ranges[port.name] = min(low, float(values.min())), max(high, float(values.max()))
        return fed, self._after.run(heads) if self._after else heads


def _refusals(findings: Collection[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == REFUSAL]


def _compare(source: SourceNetwork, chain: _Chain, inputs: Sequence[Array]) -> float:
    worst = 0.0
    sides = source.whole.outputs, source.whole.run(inputs), chain.run(inputs)[1]
    for port, whole, parts in zip(*sides, strict=True):
        gap = np.inf
        if whole.shape == parts.shape:
            whole = whole.astype(np.float64)
            span = float(np.ptp(whole) or np.abs(whole).max() or 1) if whole.size else 1
            gap = float(np.abs(whole - parts).max(initial=0)) / span
        if not gap <= TOLERANCE:
            raise ModelError(
                f"The parts differ from the whole in {port.name} by {gap:.2g} of its range; "
                f"expected {TOLERANCE:g} at most. Nothing was written. If the model draws random "
                "numbers, as in training mode, run `edgerun fix` first."
            )
        worst = max(worst, gap)
    return worst


def _calibrate(
    source: SourceNetwork, chain: _Chain, record: Record, images: Iterable[Any], folder: Path
) -> int:
    """Measure the ranges on `images` alone, write Hailo's calibration set, and count them."""
    if source.prepare is None:
        raise InputError("--calib takes pictures, and this model's input is not one picture.")
    chain.ranges.clear()
    first, frames, count = record.inputs[0], [], 0
    stacks = record.target != "metis" and len(record.inputs) == 1
    for image in images:
        count += 1
        values = chain.run([source.prepare(image)])[0][0]
        if stacks:
            values = np.moveaxis(values, 1, -1) if first.is_transposed else values
            values = values.reshape(first.device_shape[1:])
            if folding := record.normalization:
                values = np.round(values * folding.std + folding.mean).astype(np.uint8)
            frames.append(values)
    if not count:
        raise InputError("There are no calibration images. Give some like those it will see.")
    if stacks:
        np.save(folder / compilers.CALIBRATION, np.stack(frames))
    return count


def _with_calibrated_ranges(record: Record, chain: _Chain) -> Record:
    inputs, outputs = (
        tuple(msgspec.structs.replace(each, range=chain.ranges[each.name]) for each in side)
        for side in (record.inputs, record.outputs)
    )
    return msgspec.structs.replace(record, calibrated=True, inputs=inputs, outputs=outputs)


def _record(
    target: Target, whole: Network, parts: Parts, chain: _Chain, folding: Folding | None
) -> Record:
    device = parts.device
    logits = sigmoid_inputs(whole, device.outputs)

    def describe(name: str) -> Cut:
        nodes = device.consumers[name] if name in device.inputs else [device.producers[name]]
        return Cut(
            name=name,
            shape=device.shapes[name],
            layout="channels_last" if is_channels_last(whole, name) else "channels_first",
            nodes=tuple(dict.fromkeys(node.name for node in nodes)),
            operator=nodes[0].op_type,
            range=chain.ranges[name],
            feeds_sigmoid=name in logits,
        )

    return Record(
        version=SPLIT_VERSION,
        target=target,
        host_before=parts.before is not None,
        host_after=parts.after is not None,
        calibrated=False,
        normalization=folding,
        inputs=tuple(map(describe, device.inputs)),
        outputs=tuple(map(describe, device.outputs)),
    )


def _write_text_files(source: SourceNetwork, record: Record, folder: Path) -> None:
    texts = compilers.helper_files(record, source)
    texts[SPLIT_FILE] = msgspec.json.format(msgspec.json.encode(record)).decode() + "\n"
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    write_settings(source.config, folder)
