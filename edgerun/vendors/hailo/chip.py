"""One network group of a HEF, configured on one chip."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated, Any

import msgspec

from edgerun.core.spec import TensorSpec
from edgerun.errors import DeviceError, ModelError
from edgerun.vendors.backend import DeviceOptions
from edgerun.vendors.hailo.byte_masks import make_room
from edgerun.vendors.hailo.device import SharedDevice, acquire_device
from edgerun.vendors.hailo.heads import edited_file
from edgerun.vendors.hailo.queue import FrameQueue
from edgerun.vendors.hailo.runtime import (
    INVALID_OPERATION,
    import_runtime,
    status_of,
    vendor_errors,
)
from edgerun.vendors.hailo.spec import HefModelSpec

_SEVERAL_CONTEXTS = 4  # an extension of the HEF
_BATCH_OF_SEVERAL_CONTEXTS = 8  # such a file is reloaded for every batch
_PIPELINE_FRAMES = 4  # on their way in, through the chip's layers, and on their way out
_MOST_PROGRAMS = 32


class HailoOptions(DeviceOptions):
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=65535)] | None = None
    priority: Annotated[int, msgspec.Meta(ge=0, le=31)] | None = None
    multi_process_service: bool = False
    network_group: str | None = None  # these three take effect through the spec
    nms_by_score: bool = False
    mask_areas: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None


class Chip:
    def __init__(
        self,
        spec: HefModelSpec,
        device_id: str | None,
        options: HailoOptions,
        timeout: float,
        thresholds: tuple[float, float],
    ) -> None:
        self._spec = spec
        self._options = options
        self._model: Any = None
        # Kept for as long as the model is, since HailoRT 4.20 does not copy bytes.
        self._file = edited_file(spec) if spec.removed_nms else str(spec.program)
        self.hung, self.batch_size = False, 1
        with ExitStack() as cleanup:
            shared = acquire_device(device_id, through_service=self._options.multi_process_service)
            cleanup.callback(shared.release)
            self.id = shared.id
            cleanup.callback(self._drop_model)
            batch = self._options.batch_size  # one too large is only an "invalid operation"
            setting = f" with batch_size={batch}" if batch else ""
            with vendor_errors(f"load {spec.program} on {shared.id}{setting}"):
                configured = cleanup.enter_context(self._load(shared, thresholds))
                if self._options.priority is not None:
                    configured.set_scheduler_priority(self._options.priority)
                # One batch runs while the next gathers. A longer queue only adds latency.
                most = max(2 * self.batch_size, _PIPELINE_FRAMES)
                self.queue = FrameQueue(configured, spec, timeout, most)
            self._cleanup = cleanup.pop_all()

    @property
    def capacity(self) -> int:
        return min(self.queue.size, max(self.batch_size, _PIPELINE_FRAMES))

    def close(self) -> None:
        log = logging.getLogger("edgerun")
        if not self.queue.stop():
            self.hung = True
            log.info("Hailo %s stays open, since a call into HailoRT has not returned.", self.id)
            return
        try:
            self._cleanup.close()  # the configured model, then the InferModel, then the device
        except Exception as error:  # every step has been tried, and no caller could do more
            log.info("Closing Hailo %s failed: %s", self.id, error)

    def _drop_model(self) -> None:
        self._model = None

    def _load(self, shared: SharedDevice, thresholds: tuple[float, float]) -> Any:
        """The configured model, at the user's batch size or else at the best that loads."""
        batch = self._options.batch_size
        if batch is None and _SEVERAL_CONTEXTS in self._spec.hef.extensions:
            try:
                return self._load_batch(shared, thresholds, _BATCH_OF_SEVERAL_CONTEXTS)
            except Exception as error:  # if the batch is not the cause, the error comes again
                logging.getLogger("edgerun").info("Falling back to batch_size=1: %s", error)
        return self._load_batch(shared, thresholds, batch)

    def _load_batch(
        self, shared: SharedDevice, thresholds: tuple[float, float], batch: int | None
    ) -> Any:
        spec, self.batch_size = self._spec, batch or 1
        program = (spec.program, spec.hef.group, spec.removed_nms is None, self.batch_size)
        try:
            configured = self._configure(shared.vdevice, thresholds, batch)
        except Exception as error:
            if status_of(error) != INVALID_OPERATION or len(shared.programs) < _MOST_PROGRAMS:
                raise
            raise DeviceError(
                f"Hailo {shared.id} has loaded {_MOST_PROGRAMS} different files or batch sizes, "
                "which is HailoRT's limit, and it frees none while any model is open. Close every "
                f"model on it, then open {spec.program} again."
            ) from error
        shared.programs.add(program)
        return configured

    def _configure(self, vdevice: Any, thresholds: tuple[float, float], batch: int | None) -> Any:
        spec, hef, nms = self._spec, self._spec.hef, self._spec.nms
        # Positional, since 4.18 has another name for the argument.
        group = hef.group if len(hef.groups) > 1 else ""
        self._model = vdevice.create_infer_model(self._file, group)
        if batch is not None:
            self._model.set_batch_size(batch)
        _check_names("inputs", spec.inputs, self._model.input_names)
        _check_names("outputs", spec.outputs, self._model.output_names)
        if nms is not None and nms.layout != "boxes_only":
            name = spec.outputs[nms.output].name
            if nms.layout == "by_score":
                by_score = import_runtime().FormatOrder.HAILO_NMS_BY_SCORE
                self._model.output(name).set_format_order(by_score)
            if nms.layout == "byte_mask":
                make_room(self._model.output(name), nms, spec.outputs[nms.output].shape[0])
            if nms.score_threshold is not None:
                self._model.output(name).set_nms_score_threshold(thresholds[0])
                self._model.output(name).set_nms_iou_threshold(thresholds[1])
        for tensor in spec.inputs:
            _check_stream(tensor, self._model.input(tensor.name))
            if tensor.planar_rows:  # the chip's own order, so HailoRT has nothing to move
                self._model.input(tensor.name).set_format_order(import_runtime().FormatOrder.NHCW)
        for tensor in spec.outputs:
            stream = self._model.output(tensor.name)
            is_computed = tensor.name in spec.computed_outputs
            if is_computed and tensor.dtype.kind == "f":  # HailoRT's softmax gives nothing else
                stream.set_format_type(import_runtime().FormatType.FLOAT32)
            _check_stream(tensor, stream, has_own_scale=not is_computed)
        return self._model.configure()


def _check_names(side: str, tensors: Sequence[TensorSpec], names: Sequence[str]) -> None:
    _agree(f"the {side}", sorted(tensor.name for tensor in tensors), sorted(names))


def _check_stream(tensor: TensorSpec, stream: Any, *, has_own_scale: bool = True) -> None:
    """An argmax reports the scale of the layer that it reads, which says nothing of its indices."""
    sizes = [[size for size in shape if size != 1] for shape in (tensor.shape, stream.shape)]
    _agree(f"the shape of {tensor.name}", *sizes)
    if stream.is_nms:  # reported as FLOAT32 even where the buffer is bytes
        return
    _agree(f"the type of {tensor.name}", tensor.dtype.name, stream.format.type.name.lower())
    if has_own_scale and tensor.is_quantized and not tensor.is_per_channel:
        info = stream.quant_infos[0]
        read: Any = (tensor.scale, tensor.zero_point)
        reported = (info.qp_scale, info.qp_zp)
        # A scale of 0 stands for per-channel ones, which HailoRT does not show.
        if info.qp_scale and not all(
            math.isclose(ours, theirs, rel_tol=1e-5)
            for ours, theirs in zip(read, reported, strict=True)
        ):
            _agree(f"the scale and zero point of {tensor.name}", read, reported)


def _agree(what: str, read: object, reported: object) -> None:
    if read != reported:
        raise ModelError(
            f"HailoRT reports {what} as {reported}, but edgerun read {read} from the file. "
            "Please report this, with the output of `edgerun doctor --json` for the model."
        )
