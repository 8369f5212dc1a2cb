"""The path through `hailo_platform`'s InferModel, which reorders tensors and runs a file's ops."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.buffers import BufferPool
from edgerun.core.spec import TensorSpec
from edgerun.errors import DeviceError, EdgerunError
from edgerun.vendors.hailo import byte_masks
from edgerun.vendors.hailo.heads import edited_file
from edgerun.vendors.hailo.queue import Finish
from edgerun.vendors.hailo.runtime import (
    INVALID_OPERATION,
    BindingVDevice,
    dotted,
    import_runtime,
    runtime_version,
    status_of,
    translate,
)
from edgerun.vendors.hailo.spec import HefModelSpec, agree, agree_on_scale


class BindingLink:
    """`thresholds` are the score and IoU for an NMS that HailoRT does itself."""

    def __init__(
        self,
        vdevice: BindingVDevice,
        spec: HefModelSpec,
        batch: int | None,
        priority: int | None,
        thresholds: tuple[float, float],
    ) -> None:
        self._spec, hef, nms = spec, spec.hef, spec.nms
        self._outputs = BufferPool((t.frame.shape, t.dtype) for t in spec.outputs)
        self._masks_with_offsets = None  # the index of that output
        if nms and nms.layout == "byte_mask" and runtime_version() >= byte_masks.FIRST_WITH_OFFSETS:
            self._masks_with_offsets = nms.output
        # Kept for as long as the model is, since HailoRT 4.20 does not copy bytes.
        self._file = edited_file(spec) if spec.removed_nms else str(spec.program)
        # Positional, since 4.18 has another name for the argument.
        group = hef.group if len(hef.groups) > 1 else ""
        self._model = vdevice.handle.create_infer_model(self._file, group)
        if batch is not None:
            self._model.set_batch_size(batch)
        _set_streams(self._model, spec, thresholds)
        if nms is not None:
            _ = self._model.hef  # or else the first frame reads the file, which may be gone by then
        with ExitStack() as cleanup:
            self._configured = cleanup.enter_context(self._model.configure())
            if priority is not None:
                self._configured.set_scheduler_priority(priority)
            self.queue_size: int = self._configured.get_async_queue_size()
            self._cleanup = cleanup.pop_all()

    def submit(self, inputs: Sequence[Array], finish: Finish, seconds: float) -> Sequence[Array]:
        spec, outputs = self._spec, self._outputs.borrow()
        sent = {t.name: _as_stored(t, each) for t, each in zip(spec.inputs, inputs, strict=True)}
        received = {t.name: each for t, each in zip(spec.outputs, outputs, strict=True)}

        # HailoRT holds this, and through it the loans, for as long as it may touch their buffers.
        # It passes the argument by name, and aborts if this raises.
        def callback(completion_info: Any, _loans: object = (inputs, outputs)) -> None:
            try:
                error = completion_info.exception
            except BaseException as unreadable:
                error = unreadable
            finish(error)

        try:
            bindings = self._configured.create_bindings(sent, received)
            self._configured.wait_for_async_ready(int(seconds * 1e3) + 1, 1)
            self._configured.run_async([bindings], callback)
        except Exception as error:
            raise _explain_rejection(error) from error
        return outputs

    def collect(self, outputs: Sequence[Array]) -> Sequence[Array]:
        if self._masks_with_offsets is not None:
            byte_masks.drop_offsets(outputs[self._masks_with_offsets][0])
        return outputs

    def close(self) -> None:
        self._cleanup.close()
        self._configured = self._model = None  # in this order, and before the device


def _as_stored(tensor: TensorSpec, buffer: Array) -> Array:
    """With its axes in memory's order. Preprocessing's own buffers need no copy for that."""
    return np.ascontiguousarray(buffer.swapaxes(-1, -2) if tensor.planar_rows else buffer)


def _set_streams(model: Any, spec: HefModelSpec, thresholds: tuple[float, float]) -> None:
    runtime, nms = import_runtime(), spec.nms
    agree("the inputs", sorted(t.name for t in spec.inputs), sorted(model.input_names))
    agree("the outputs", sorted(t.name for t in spec.outputs), sorted(model.output_names))
    if nms is not None and nms.layout != "boxes_only":
        tensor = spec.outputs[nms.output]
        if nms.layout == "by_score":
            model.output(tensor.name).set_format_order(runtime.FormatOrder.HAILO_NMS_BY_SCORE)
        if nms.layout == "byte_mask":
            byte_masks.make_room(model.output(tensor.name), nms, tensor.shape[0])
        if nms.score_threshold is not None:
            model.output(tensor.name).set_nms_score_threshold(thresholds[0])
            model.output(tensor.name).set_nms_iou_threshold(thresholds[1])
    for tensor in spec.inputs:
        _check_stream(tensor, model.input(tensor.name))
        if tensor.planar_rows:  # the chip's own order, so HailoRT has nothing to move
            model.input(tensor.name).set_format_order(runtime.FormatOrder.NHCW)
    for tensor in spec.outputs:
        stream = model.output(tensor.name)
        is_computed = tensor.name in spec.computed_outputs
        if is_computed and tensor.dtype.kind == "f":  # HailoRT's softmax gives nothing else
            stream.set_format_type(runtime.FormatType.FLOAT32)
        _check_stream(tensor, stream, has_own_scale=not is_computed)


def _check_stream(tensor: TensorSpec, stream: Any, *, has_own_scale: bool = True) -> None:
    """An argmax reports the scale of the layer that it reads, which says nothing of its indices."""
    sizes = [[size for size in shape if size != 1] for shape in (tensor.shape, stream.shape)]
    agree(f"the shape of {tensor.name}", *sizes)
    if stream.is_nms:  # reported as FLOAT32 even where the buffer is bytes
        return
    agree(f"the type of {tensor.name}", tensor.dtype.name, stream.format.type.name.lower())
    if has_own_scale:
        agree_on_scale(tensor, stream.quant_infos[0].qp_scale, stream.quant_infos[0].qp_zp)


def _explain_rejection(error: Exception) -> EdgerunError:
    version = runtime_version()
    if status_of(error) == INVALID_OPERATION and version < (5, 1) and np.__version__ >= "2":
        return DeviceError(
            f"HailoRT {dotted(version)} rejected buffers of the right size, as a binding built for "
            f"numpy 1 does under numpy {np.__version__}, where it reads their size as 0. "
            'Install "numpy<2". From Python 3.13 there is no numpy 1: use the system\'s own '
            "binding and numpy together."
        )
    return translate(error, "take a frame")
