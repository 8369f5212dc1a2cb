"""ONNX graphs in onnxruntime, which is imported only when one is opened."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.limits import check_tensor_size
from edgerun.core.spec import Port
from edgerun.errors import ModelError

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_FATAL_ONLY = 4  # failures reach the caller as exceptions, so the log would only repeat them

# onnxruntime 1.32 stores a device id and queues events, with model names, for Microsoft. This is
# set as edgerun is imported, since onnxslim or the application may import onnxruntime before we do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _repaired(source: Path | bytes) -> bytes:
    """Remove what onnxruntime refuses: some Axelera graphs' functions, and MXNet's batch norms."""
    if isinstance(source, Path):
        from edgerun.onnx_graph.editing import mend_batch_norms
        from edgerun.onnx_graph.files import load_model, read_model

        stored = read_model(source)
        if stored.functions or mend_batch_norms(stored):
            return bytes(load_model(source).SerializeToString())
    raise ModelError("There is nothing to repair.")


@contextmanager
def _last_attempt(failure: str, error: Exception) -> Iterator[None]:
    """If a repair does not help, the first error is the one to report."""
    try:
        yield
    except ImportError:
        advice = "If it holds ONNX functions or MXNet exported it, `pip install onnx` repairs it."
        raise ModelError(f"{failure} {advice}") from error
    except Exception:
        raise ModelError(failure) from error


class Graph:
    """A file or serialized model, ready to run from any thread. `threads=0` uses every core."""

    def __init__(self, source: Path | bytes, *, threads: int = 1, optimize: bool = True) -> None:
        import onnxruntime

        self.name = str(source) if isinstance(source, Path) else "the graph"
        if isinstance(source, Path) and not source.is_file():
            raise ModelError(f"{source} is missing. Copy it from where the model was built.")
        if isinstance(source, Path) and source.suffix.lower() == ".pt2":
            raise ModelError(
                f"{source} is a graph that needs PyTorch. Compile the model from ONNX."
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._path = source if isinstance(source, Path) else None
        self._start = partial(
            onnxruntime.InferenceSession, sess_options=options, providers=["CPUExecutionProvider"]
        )
        try:
            self._session = self._open(str(source) if isinstance(source, Path) else source)
        except Exception as error:  # onnxruntime's exceptions have no common base class
            refusal = (
                f"onnxruntime cannot load {self.name}; is it a whole ONNX file? It said: {error}"
            )
            with _last_attempt(refusal, error):
                self._session = self._open(_repaired(source))
        self.inputs = tuple(map(self._port, self._session.get_inputs()))
        self.outputs = tuple(map(self._port, self._session.get_outputs()))

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)

    def run(self, tensors: Sequence[Array]) -> list[Array]:
        """Inputs are cast to the graph's types, and float outputs come back as float32."""
        feeds = {
            port.name: np.asarray(tensor, port.dtype, order="C")
            for port, tensor in zip(self.inputs, tensors, strict=True)
        }
        try:
            outputs = self._session.run(None, feeds)
        except Exception as error:
            failure = f"onnxruntime failed to run {self.name}: {error}"
            if self._path is None or "BatchNormalization" not in str(error):
                raise ModelError(failure) from error
            with _last_attempt(failure, error):  # MXNet's batch norms load, and fail once they run
                self._session = self._open(_repaired(self._path))
                outputs = self._session.run(None, feeds)
        # For an output that is also an input, onnxruntime 1.23 returns a view that may dangle.
        pairs = zip(self.outputs, outputs, strict=True)
        outputs = [output.copy() if port.name in feeds else output for port, output in pairs]
        return [o.astype(np.float32, copy=False) if o.dtype.kind == "f" else o for o in outputs]

    def _open(self, source: str | bytes) -> Any:
        session = self._start(source)
        session.disable_fallback()  # the fallback prints to stdout
        return session

    def _port(self, node: Any) -> Port:
        element = node.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = np.dtype(_NUMPY_NAMES.get(element, element))
        except (TypeError, ValueError, SyntaxError) as error:
            raise ModelError(
                f"{self.name}: {node.name} is a {node.type}; only numeric tensors are supported."
            ) from error
        shape = tuple(size if isinstance(size, int) and size > 0 else None for size in node.shape)
        check_tensor_size(node.name, tuple(size or 1 for size in shape))
        return Port(node.name, shape, dtype)
