"""CenterNet: a heat map of centres for each class, and on the same grid a size and an offset."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config, Settings
from edgerun.core.options import Options
from edgerun.decode.decoder import Decoder
from edgerun.decode.detector import FROM_SHAPES, build_detector
from edgerun.decode.family import Candidate, Family, class_count_evidence
from edgerun.decode.feature_map import logistic
from edgerun.decode.head import Head, class_mask, corners_of
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.source_outputs import GridOutput, SourceReader, as_grid, gives_logits, span
from edgerun.errors import ModelError


class CenterNetHead(Head):
    family, suppression = "centernet", "not needed"
    rows = top_k = 100
    preprocess_defaults = Config(fit="letterbox", fill=0)
    likeliest_recipe = "imagenet"
    settings = ("sigmoid", "size_output")

    def __init__(
        self, reader: SourceReader, maps: Sequence[GridOutput], *, gives_logits: bool
    ) -> None:
        self._reader, self._gives_logits = reader, gives_logits
        self._heat, self._sizes, self._offsets = maps
        self.classes, self.reads_codes = self._heat.grid[2], reader.reads_codes

    def find(self, buffers: Sequence[Array], options: Options, found: Array) -> int:
        reader, index, threshold = self._reader, self._heat.index, options.conf
        if self._gives_logits:
            inside = min(max(threshold, 1e-30), 1 - 1e-9)
            threshold = math.log(inside / (1 - inside))
        heat = self._heat.view(reader.stored(buffers, index))
        y, x, class_ids = local_peaks(heat, reader.above(heat, index, threshold))
        scores = reader.real(heat[y, x, class_ids], index)
        best = np.flatnonzero(class_mask(self.classes, options.classes)[class_ids])
        best = np.sort(best[np.argsort(-scores[best], kind="stable")[: self.rows]])
        y, x, kept = y[best], x[best], found[: len(best)]
        kept["score"] = logistic(scores[best]) if self._gives_logits else scores[best]
        kept["class_id"], kept["row"] = class_ids[best], y * self._heat.grid[1] + x
        centres = np.column_stack([x, y]) + self._at(self._offsets, buffers, y, x)
        halves = np.maximum(self._at(self._sizes, buffers, y, x), 0) / 2
        corners_of(kept)[:] = np.hstack([centres - halves, centres + halves]) / self._heat.scale
        return len(kept)

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return self._reader.outputs(buffers)

    def _at(self, output: GridOutput, buffers: Sequence[Array], y: Array, x: Array) -> Floats:
        stored = output.view(self._reader.stored(buffers, output.index))
        return self._reader.real(stored[y, x], output.index)


def local_peaks(maps: Array, passes: Array) -> tuple[Array, Array, Array]:
    """The row, column and channel of each passing cell that is the highest of its 3x3.

    Quantization makes neighbours equal, and then only the first of them counts.
    """
    height, width, _ = maps.shape
    rows, columns, channels = np.unravel_index(np.flatnonzero(passes), maps.shape)
    values, is_peak = maps[rows, columns, channels], np.ones(len(rows), bool)
    for down, across in itertools.product((-1, 0, 1), repeat=2):
        y, x = rows + down, columns + across
        is_outside = (y < 0) | (y >= height) | (x < 0) | (x >= width)
        neighbours = maps[y % height, x % width, channels]
        beats = values > neighbours if (down, across) < (0, 0) else values >= neighbours
        is_peak &= beats | is_outside
    return rows[is_peak], columns[is_peak], channels[is_peak]


def match(outputs: ModelOutputs, config: Config) -> Iterator[Candidate]:
    if len(outputs.source_tensors) != 3 or outputs.nms is not None:
        return
    maps = [each for index in range(3) if (each := as_grid(outputs, index))]
    pairs = [each for each in maps if each.grid[2] == 2]
    if len(maps) < 3 or len(pairs) < 2 or len({each.grid[:2] for each in maps}) > 1:
        return
    if any(tensor.dtype.kind != "f" for tensor in outputs.source_tensors):
        return
    if not config.head and (maps[0].scale != 1 / 4 or len(pairs) == 3):
        return
    heat = next((each for each in maps if each not in pairs), maps[0])
    classes = heat.grid[2]
    # Labels that do not fit would turn a model that gives its tensors into an error.
    if config.head or config.task or len(config.labels or ()) in (0, classes, classes + 1):
        yield Candidate(
            partial(_build, outputs, heat, [each for each in maps if each is not heat]),
            class_count_evidence(classes, config, usual=80),
            f"CenterNet's with {classes} classes",
            {"task": "detect", "head": "centernet"},
        )


def _build(
    outputs: ModelOutputs, heat: GridOutput, pairs: list[GridOutput], settings: Settings
) -> Decoder:
    if heat.grid[2] == 2:  # only with a stated `head`
        settings.assume("heat maps", "output 0, as all three have two channels", warn=True)
    indices, stated = [each.index for each in pairs], settings.config.get("size_output")
    if stated is None:  # an offset stays within its cell, and a size spans many
        first, second = (span(outputs, index)[1] for index in indices)
        stated = indices[second > first]
        if max(first, second) < 2 * min(first, second):
            if not settings.config.head:
                choices = ({"size_output": each} for each in sorted(indices, key=stated.__ne__))
                settings.require("The sizes and the offsets have like ranges", *choices)
            text = f"output {stated}, whose range is like the offsets'; set `size_output`"
            settings.assume("sizes", text, warn=True)
    elif stated not in indices:
        raise ModelError(
            f"{settings.origins['size_output']} sets `size_output` to {stated}, but the sizes are "
            f"output {indices[0]} or {indices[1]}."
        )
    sizes, offsets = pairs if stated == indices[0] else pairs[::-1]
    is_logits = gives_logits(outputs, heat.index, settings.config.sigmoid)
    head = CenterNetHead(SourceReader(outputs), (heat, sizes, offsets), gives_logits=is_logits)
    return build_detector(head, FROM_SHAPES, settings)


FAMILY = Family(
    match,
    tasks=("detect",),
    heads=("centernet",),
    settings={"size_output": Annotated[int, msgspec.Meta(ge=0)]},
)
