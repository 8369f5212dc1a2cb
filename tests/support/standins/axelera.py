"""A strict stand-in for `axelera.runtime`, written from the vendor's documents.

    with Metis(compute=lambda inputs: heads).installed() as metis:
        ...  # `import axelera.runtime` now gives the stand-in

Whatever the documents forbid or leave open is a violation. Each is raised on the spot and again
when the block ends, so that code under test cannot swallow it. It says nothing of a chip's speed.
"""

import json
import math
import threading
import time
import types
import weakref
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.support.standins.common import Record, seconds, sleep_until, standing_in

CORES = 4
QUARTER = 8_077_312  # of a card's 32 MiB of L2 memory, less the 1,245,184 bytes that it reserves
JUNK = 0x5A
ERRORS = {
    name: type(name, (Exception,), {"__module__": "axelera.runtime"})
    for name in (
        "ConnectionError",
        "DeviceInUse",
        "IncompatibleDevice",
        "InternalError",
        "InvalidArgument",
        "InvalidConfiguration",
        "NotImplemented",
        "Pending",
        "UnknownError",
    )
}
_SWITCHES = {"input_dmabuf", "output_dmabuf"}  # these change what `run` means
_PROPERTIES = _SWITCHES | {"double_buffer", "host_profiling", "device_profiling", "elf_in_ddr"}
_SETTINGS = {"clock_profile"} | {
    f"{name}_core_{core}" for name in ("clock_profile", "mvm_utilisation") for core in range(CORES)
}


@dataclass(eq=False)
class Metis:
    """The machine: its cards, their faults and what was done to them. Knobs may change mid-test."""

    compute: object = None  # one frame's inputs, without replicas -> its outputs; None gives zeros
    cards: int = 1
    service_time: object = 0.0  # seconds for a whole `run` call, or a function that gives them
    busy: dict = field(default_factory=dict)  # card index -> cores that another process holds
    busy_l2: dict = field(default_factory=dict)  # card index -> bytes that it holds
    connects_whole: bool = False  # fewer cores than all are refused, as on one reported board
    delay: int = 2  # how many calls late a double-buffered instance answers
    full_error: str = "ConnectionError"  # as users report; the documents promise DeviceInUse
    properties: dict = field(default_factory=dict)  # of a model, such as output_shapes_original
    instance_limit: int | None = None  # instances that fit in a card's memory
    hang: int = 0  # this many coming runs block until `resume` is set
    fail: int = 0  # this many coming runs raise InternalError
    failures: dict = field(default_factory=dict)  # method -> its error, as "Name" or "Name: text"
    is_strict: bool = True  # checking and spoiling buffers costs host time, as no chip does
    polls_until_ready: int = 2
    manifest: dict | None = None  # the numbers, as in a 1.x manifest, of a build that has no such

    def __post_init__(self):
        self.devices = [DeviceInfo(f"metis-0:{index + 1}:0") for index in range(self.cards)]
        self.violations = Record()
        self.held = {}  # id -> kind, for all that is not yet released
        self.released = Record()  # the kinds on which `release` was called, in order
        self.reserved = {device.name: 0 for device in self.devices}
        self.instances = dict.fromkeys(self.reserved, 0)
        self.l2_used = dict.fromkeys(self.reserved, 0)  # bytes
        self.l2_shares = Record()  # the `aipu_cores` of each instance that loaded
        self.settings = {device.name: {} for device in self.devices}
        self.pending = {}  # card -> polls until its settings apply
        self.runs = self.running = 0
        self.seconds_in_run = 0.0
        self.resume = threading.Event()
        self.lock = threading.RLock()

    def installed(self):
        package, runtime = types.ModuleType("axelera"), types.ModuleType("axelera.runtime")
        vars(runtime).update(ERRORS, Context=lambda: Context(self), TensorInfo=TensorInfo)
        package.runtime, package.__path__ = runtime, []
        modules = {module.__name__: module for module in (package, runtime)}
        return standing_in(self, modules, "axelera.runtime")

    def require(self, condition, rule):
        if not condition:
            self.violations.append(rule)
            raise ERRORS["InvalidArgument"](rule)


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    subdevice_count: int = CORES
    in_use: bool = False  # the real runtime never fills it in


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple
    padding: list
    scale: float = 1.0
    zero_point: int = 0
    dtype: type = np.int8

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def unpadded_shape(self):
        return tuple(size - sum(pad) for size, pad in zip(self.shape, self.padding, strict=True))


class _Object:
    def __init__(self, metis, parent=None):
        self._metis, self._parent, self._alive = metis, parent, True
        self._children = weakref.WeakSet()
        metis.held[id(self)] = type(self).__name__
        if parent:
            parent._children.add(self)

    def release(self):
        with self._metis.lock:
            self._metis.require(self._alive, f"second release of a {type(self).__name__}")
            self._metis.released.append(type(self).__name__)
            self._free()
            self._fail_if_asked("release")

    def _free(self):
        for child in list(self._children):
            if child._alive:
                child._free()
        self._alive = False
        del self._metis.held[id(self)]

    def _enter(self, method):
        self._metis.require(self._alive, f"{method} on a released {type(self).__name__}")
        self._fail_if_asked(method)

    def _fail_if_asked(self, method):
        if failure := self._metis.failures.get(method):
            name, _, text = failure.partition(": ")
            raise ERRORS[name](text or f"{method} failed")


class Context(_Object):
    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()

    def list_devices(self):
        self._enter("list_devices")
        return list(self._metis.devices)

    def load_model(self, path):
        self._enter("load_model")
        self._metis.require(isinstance(path, str), "load_model takes a str")
        self._metis.require(Path(path).name == "model.json", "load_model takes model.json")
        try:
            program = _read_json(Path(path))
            for name in _blobs(program):
                (Path(path).parent / name).stat()
        except (OSError, ValueError) as error:
            raise ERRORS["InvalidArgument"](f"cannot load {path}") from error
        return Model(self, Path(path).parent, program)

    def device_connect(self, device=None, num_sub_devices=1, *, device_firmware_check=1):
        self._enter("device_connect")
        metis = self._metis
        if not metis.devices:
            raise ERRORS["ConnectionError"]("no device")
        device = metis.devices[0] if device is None else device
        metis.require(device in metis.devices, "only newer runtimes take a card's name or index")
        metis.require(1 <= num_sub_devices <= CORES, "a connection takes 1 to 4 cores")
        metis.require(not metis.pending.get(device.name), "connected while settings are pending")
        with metis.lock:
            taken = metis.reserved[device.name] + metis.busy.get(metis.devices.index(device), 0)
            if taken + num_sub_devices > CORES or (
                metis.connects_whole and num_sub_devices < CORES
            ):
                raise ERRORS[metis.full_error](
                    "axr_device_connect failed: ZE_RESULT_ERROR_INVALID_NULL_POINTER"
                )
            return Connection(self, device.name, num_sub_devices)

    def configure_device(self, device, **settings):
        self._enter("configure_device")
        self._metis.require(settings.keys() <= _SETTINGS, f"unknown setting among {settings}")
        self._metis.settings[device.name].update(settings)
        self._metis.pending[device.name] = self._metis.polls_until_ready
        return not self._metis.polls_until_ready

    def device_ready(self, device):
        self._enter("device_ready")
        self._metis.pending[device.name] = max(self._metis.pending.get(device.name, 0) - 1, 0)
        return not self._metis.pending[device.name]

    def read_device_configuration(self, device):
        self._enter("read_device_configuration")
        return {key: str(value) for key, value in self._metis.settings[device.name].items()}


class Model(_Object):
    def __init__(self, context, folder, program):
        super().__init__(context._metis, context)
        files = (folder / "manifest.json", folder.parent / "compiled_model_manifest.json")
        truth = self._metis.manifest or next((_read_json(f) for f in files if f.is_file()), {})
        told = truth if files[0].is_file() else {}  # the runtime reads no other file
        self._inputs = _infos(program["inputs"], told, "inputs", "quantize_params")
        self._outputs = _infos(program["outputs"], told, "outputs", "dequantize_params")
        self._true_outputs = _infos(program["outputs"], truth, "outputs", "dequantize_params")
        self._fed = len(truth.get("input_shapes", self._inputs))
        pools = [pool for pool in program["memory_pools"] if pool.get("memory") == "l2"]
        self._l2_bytes = sum(p["size"] * p["depth"] for p in pools)
        vars(self).update(self._metis.properties)
        self._batch = self._inputs[0].shape[0]
        self._instances = weakref.WeakSet()

    def inputs(self):
        self._enter("inputs")
        return list(self._inputs)

    def outputs(self):
        self._enter("outputs")
        return list(self._outputs)

    def release(self):
        self._metis.require(not any(i._alive for i in self._instances), "model released first")
        super().release()


class Connection(_Object):
    def __init__(self, context, card, cores):
        super().__init__(context._metis, context)
        self._card, self._cores, self._used, self._l2 = card, cores, False, 0
        self._metis.reserved[card] += cores

    def load_model_instance(self, model, **props):
        self._enter("load_model_instance")
        metis, batch = self._metis, model._batch
        metis.require(model._alive, "instance of a released model")
        metis.require(not self._used, "a connection takes one instance")
        metis.require(self._cores == batch, f"a batch of {batch} needs as many cores")
        metis.require(props.pop("num_sub_devices", None) == batch, f"num_sub_devices is {batch}")
        share = props.pop("aipu_cores", None)
        metis.require(share in (1, 2, 3, 4), "aipu_cores is 1 to 4 quarters of L2")
        metis.require(props.keys() <= _PROPERTIES, f"unknown property among {props}")
        metis.require(not any(map(props.get, _SWITCHES)), f"not for runs on arrays: {props}")
        loaded = metis.instances[self._card]
        if metis.instance_limit is not None and loaded >= metis.instance_limit:
            raise ERRORS["InternalError"]("out of L2 memory")
        with metis.lock:
            others = metis.busy_l2.get(list(metis.reserved).index(self._card), 0)
            # Users report that the shares on a card need not add up to 4, but the bytes must fit.
            free = 4 * QUARTER - metis.l2_used[self._card] - others
            if model._l2_bytes > min(share * QUARTER, free):
                raise ERRORS["InternalError"]("failed to allocate pool_l2_const")
            self._used, self._l2 = True, model._l2_bytes
            metis.l2_used[self._card] += self._l2
            metis.l2_shares.append(share)
            metis.instances[self._card] += 1
        return ModelInstance(self, model, metis.delay if props.get("double_buffer") else 0)

    def _free(self):
        super()._free()
        with self._metis.lock:
            self._metis.reserved[self._card] -= self._cores
            self._metis.instances[self._card] -= self._used
            self._metis.l2_used[self._card] -= self._l2

    def __del__(self):
        if self._alive:
            self._free()


class ModelInstance(_Object):
    def __init__(self, connection, model, delay):
        super().__init__(connection._metis, connection)
        self._parent = None  # an instance does not keep its connection alive
        self._model, self._thread, self._running = model, None, False
        self._late = deque(  # the answers that it has yet to give, which at first are junk
            [np.full(info.shape, JUNK + call, info.dtype) for info in model._outputs]
            for call in range(delay)
        )
        connection._instance = self
        model._instances.add(self)

    def run(self, inputs, outputs):
        began, metis = time.perf_counter(), self._metis
        with metis.lock:
            self._thread = self._thread or threading.current_thread()
            metis.require(self._thread is threading.current_thread(), "one thread an instance")
            self._enter("run")
            if metis.is_strict:
                self._check(inputs, outputs)
            hangs, metis.hang = metis.hang > 0, max(metis.hang - 1, 0)
            fails, metis.fail = metis.fail > 0, max(metis.fail - 1, 0)
            deadline = began + seconds(metis.service_time)
            self._running = True
            metis.runs += 1
            metis.running += 1
        try:
            if hangs:
                metis.resume.wait()
            if fails:
                if self._late:  # no document says where that leaves the delay, so it slips
                    self._late.append(self._late[-1])
                raise ERRORS["InternalError"]("run failed")
            self._compute(inputs, outputs)
            if self._late:
                self._late.append([buffer.copy() for buffer in outputs])
                for buffer, answer in zip(outputs, self._late.popleft(), strict=True):
                    buffer[...] = answer
            for buffer in inputs if metis.is_strict else ():
                buffer.fill(JUNK)
            sleep_until(deadline)
        finally:
            with metis.lock:
                self._running = False
                metis.running -= 1
                metis.seconds_in_run += time.perf_counter() - began

    def _check(self, inputs, outputs):
        require, model = self._metis.require, self._model
        for buffers, infos in ((inputs, model._inputs), (outputs, model._outputs)):
            require(type(buffers) is list and len(buffers) == len(infos), "a list, one per tensor")
            for buffer, info in zip(buffers, infos, strict=True):
                require(isinstance(buffer, np.ndarray), f"{info.name} must be an array")
                require(buffer.dtype == info.dtype, f"{info.name} must be int8")
                require(buffer.shape == info.shape, f"{info.name} must be {info.shape}")
                require(buffer.flags.carray, f"{info.name} must be writable and C-contiguous")
        every = inputs + outputs
        shared = (np.may_share_memory(a, b) for i, a in enumerate(every) for b in every[:i])
        require(not any(shared), "each tensor needs its own buffer")
        originals = inputs[: model._fed]
        for replica in inputs[model._fed :]:
            same = (np.array_equal(replica.ravel(), original.ravel()) for original in originals)
            require(any(same), "a replica must hold its original's bytes")

    def _compute(self, inputs, outputs):
        model, compute = self._model, self._metis.compute
        for slot in range(model._batch):
            frame = [buffer[slot : slot + 1] for buffer in inputs[: model._fed]]
            results = compute(frame) if compute else [0] * len(outputs)
            for buffer, result in zip(outputs, results, strict=True):
                buffer[slot : slot + 1] = result
        if not self._metis.is_strict:
            return
        for buffer, info in zip(outputs, model._true_outputs, strict=True):
            for axis, (before, after) in enumerate(info.padding):
                if before or after:  # 127 is a certain detection, if read
                    along = buffer.swapaxes(axis, 0)
                    along[:before] = along[len(along) - after :] = 127

    def _free(self):
        self._metis.require(not self._running, "instance released under its running call")
        super()._free()


def write_model_json(folder, manifest, l2_bytes=None):
    """Complete a manifest-only build: write model.json and dummy blobs, and return its path."""
    shapes = list(manifest["input_shapes"])
    replicas = len(manifest.get("quantize_params", ())) - len(shapes)
    shapes += [[math.prod(shapes[0])]] * replicas
    program = {
        "version": "4.0",
        "memory_pools": [{"name": "pool_l2_const", "blob_file": "pool_l2_const.bin"}],
        "kernels": [{"name": "kernel_function", "source_file": "kernel_function.c"}],
        "inputs": _entries("var_input_ifd0", shapes),
        "outputs": _entries("output_mmio_var", manifest["output_shapes"]),
    }
    if l2_bytes:  # as two pools, one of them double-buffered, beside one that is not in L2
        program["memory_pools"][0] |= {
            "memory": "l2",
            "size": l2_bytes - l2_bytes // 4 * 2,
            "depth": 1,
        }
        program["memory_pools"] += [
            {"name": "pool_l2", "memory": "l2", "size": l2_bytes // 4, "depth": 2},
            {"name": "pool_ddr_const", "memory": "ddr", "size": 18_083_840, "depth": 1},
        ]
    path = Path(folder) / "model.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(program), encoding="utf-8")
    write_blobs(folder)
    return path


def write_blobs(folder):
    """Add dummies for the weights and kernels that the folder's model.json needs."""
    for name in _blobs(_read_json(Path(folder) / "model.json")):
        (Path(folder) / name).write_bytes(b"dummy")


def _blobs(program):
    weights = [pool["blob_file"] for pool in program["memory_pools"] if "blob_file" in pool]
    return weights + [f"{kernel['name']}.elf" for kernel in program["kernels"]]


def _entries(name, shapes):
    return [
        {"name": f"{name}_{i}" if i else name, "shape": s, "size": math.prod(s), "dtype": "int8"}
        for i, s in enumerate(map(list, shapes))
    ]


def _infos(entries, manifest, side, parameters_key):
    paddings = manifest.get(f"n_padded_ch_{side}") or []
    parameters = manifest.get(parameters_key) or []
    infos = []
    for index, entry in enumerate(entries):
        shape = tuple(entry["shape"])
        flat = paddings[index] if index < len(paddings) else [0, 0] * len(shape)
        if len(flat) == 4 == len(shape):
            top, left, bottom, right = flat
            flat = [0, 0, top, bottom, left, right, 0, 0]
        padding = list(zip(flat[::2], flat[1::2], strict=True))
        quantization = parameters[index] if index < len(parameters) else ()
        infos.append(TensorInfo(entry["name"], shape, padding, *quantization))
    return infos


def _read_json(path):
    return json.loads(path.read_text(encoding="utf-8-sig"))
