"""A strict stand-in for `hailo_platform` 4.18, 4.23 or 5.2, written from the vendor's source.

    with Hailo(compute=lambda inputs: heads, version="4.23.0").installed() as hailo:
        ...  # `import hailo_platform` now gives the stand-in

With `library=True` the machine also has libhailort's C API, from `hailo_c`.

A file's streams come from `<stem>.expected.json` beside it; only a HEF given as bytes is read.
Misuse fails as in HailoRT, and is raised again when the block ends, so that code under test cannot
swallow it. It says nothing of a chip's speed.
"""

import json
import os
import threading
import types
import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from edgerun.vendors.hailo import c_api
from tests.support.standins import hailo_bytes, hailo_c
from tests.support.standins import hailo_model as model
from tests.support.standins import hailo_types as vendor
from tests.support.standins.common import Record, standing_in

_ARCHITECTURES = {1: "hailo8", 2: "hailo8r", 3: "hailo8l", 103: "hailo10h"}
_RUNS = {"hailo8": ("hailo8", "hailo8r", "hailo8l")}


@dataclass(eq=False)
class Hailo:
    """The machine: its chips, their faults and what was done to them. Knobs may change mid-test."""

    # One frame's inputs -> its outputs, as lists of arrays in the runtime's order. Inputs have the
    # streams' shapes, with no batch axis. Only an output's type and bytes count, and an NMS output
    # may stop short. None gives zeros.
    compute: object = None
    version: str = "4.23.0"
    library: bool = False
    chip: str | None = None  # by default "hailo8" on 4.x and "hailo10h" on 5.x
    service_time: object = 0.0  # seconds for each frame, or a function that gives them
    queue_size: int = 4  # or twice the batch, if that is more
    largest_batch: int = 63
    devices: int = 1  # 0: absent
    busy: bool | set = False  # another process holds the chips, or those with these indices
    service: bool = False  # the multi-process service runs; with `busy`, it is the holder
    driver_mismatch: bool = False
    unreadable: bool = False  # this user may not open the device node
    firmware: str | None = None  # its version, where that is not the library's
    large_descriptors: bool = False  # the driver follows the kernel's 16 kB pages, as on a Pi 5
    temperatures: tuple = (41.5, 43.25)  # degrees Celsius at a chip's two sensors
    domain: int = 0  # of the PCI addresses
    numpy2_bug: bool = False  # every buffer's size reads as 0
    hang: int = 0  # this many coming frames block their chip: see `begin_frame`
    fail: int = 0  # this many coming frames fail, which only their callback hears of
    failures: dict = field(default_factory=dict)  # method -> the status that it raises
    other_chips: dict = field(default_factory=dict)  # index -> chip, where it is not `chip`

    def __post_init__(self):
        self.release = tuple(map(int, self.version.split(".")))
        self.chip = self.chip or ("hailo8" if self.release < (5,) else "hailo10h")
        self.FormatOrder = vendor.format_orders(self.release)
        self.exceptions = vendor.exception_classes(self.release)
        self.violations = Record()
        self.vdevices = []  # those not yet released
        self.events = Record()  # "open", "configure", "exit" and "release", in order
        self.loaded = Record()  # (path, network group) of each create_infer_model
        self.log_paths = set()  # HAILORT_LOGGER_PATH at each call that could start the logger
        # What the model that was configured last had set; None where nothing was.
        self.score_threshold = self.iou_threshold = self.format_order = None
        self.format_type = self.mask_bytes = None
        self.batch_size = self.priority = None
        self.reordered = []  # its inputs that HailoRT has to turn into NHCW, for every frame
        self.runs = self.running = self.most_queued = 0
        self.seconds_in_run = 0.0  # in the calls for each frame and in the worker, less callbacks
        self.resume = threading.Event()
        self.lock = threading.RLock()
        self.instances = weakref.WeakSet()  # the configured networks of both APIs
        self.stuck = {}  # chip -> the program whose frame hangs
        self.devices_opened = 0
        self.functions = hailo_c.Functions(self) if self.library else None

    @property
    def ids(self):
        return [f"{self.domain:04}:{index + 1:02}:00.0" for index in range(self.devices)]

    @property
    def firmware_release(self):
        return tuple(map(int, (self.firmware or self.version).split(".")))

    def chip_of(self, device_id):
        return self.other_chips.get(self.ids.index(device_id) if device_id else 0, self.chip)

    def modules(self):
        names = ("hailo_platform", "hailo_platform.pyhailort", "hailo_platform.pyhailort.pyhailort")
        package, middle, inner = map(types.ModuleType, names)
        public = {
            kind.__name__: type(kind.__name__, (kind,), {"_hailo": self})
            for kind in (VDevice, Device)
        }
        public["Device"].scan = staticmethod(lambda: self.ids)
        public["VDevice"].create_params = staticmethod(lambda: VDeviceParams(self.release))
        shared = (vendor.FormatType, vendor.HailoSchedulingAlgorithm, vendor.HailoRTException)
        public |= {kind.__name__: kind for kind in (*shared, self.FormatOrder, model.AsyncInferJob)}
        private = (model.InferModel, model.ConfiguredInferModel, model.AsyncInferCompletionInfo)
        private += (vendor.DeviceArchitectureTypes, *self.exceptions.values())
        vars(package).update(public, __version__=self.version, __path__=[], pyhailort=middle)
        vars(middle).update(__path__=[], pyhailort=inner)
        vars(inner).update(public, **{kind.__name__: kind for kind in private})
        return dict(zip(names, (package, middle, inner), strict=True))

    @contextmanager
    def installed(self):
        library = self.functions and c_api.Library(self.functions)
        with (
            mock.patch.object(c_api, "installed_library", lambda: library),  # noqa: PT008 - a Mock grows
            standing_in(self, self.modules(), "HailoRT"),
        ):
            yield self

    def load_program(self, device, program):
        """`program` is a file, a network group and a batch size."""
        self.check(self.firmware_release[:2] == self.release[:2], 16)
        self.check(not self.large_descriptors, 8)
        self.check(program[2] <= self.largest_batch, 6)
        self.check(len(device._programs | {program}) <= 32, 6)
        device._programs.add(program)
        return program

    def begin_frame(self, network):
        """Wait for the chip, and say whether the frame hung and whether it is to fail.

        A hung frame holds up its whole chip until `resume` is set, or until every instance of its
        program is closing. Till then, closing one of those waits too.
        """
        chip = network.device_id
        with self.lock:
            hangs, fails = self.hang > 0, self.fail > 0
            self.hang, self.fail = self.hang - hangs, self.fail - fails
            self.running += 1
            if hangs:
                self.stuck.setdefault(chip, network.program)
        while (program := self.stuck.get(chip)) and not self.resume.wait(0.002):
            same = [n for n in list(self.instances) if (n.device_id, n.program) == (chip, program)]
            if all(each._exited for each in same):
                self.stuck.pop(chip, None)
            elif network._exited and network.program != program:
                break
        return hangs, fails

    def error(self, status):
        if status in self.exceptions:
            return self.exceptions[status](vendor.CLASSES[status][1])
        text = f"libhailort failed with error: {status} (HAILO_{vendor.NAMES[status]})"
        return vendor.HailoRTException(text)

    def check(self, condition, status):
        """A failure that is not the caller's fault."""
        if not condition:
            raise self.error(status) from vendor.HailoRTStatusException(str(status))

    def require(self, condition, rule, status=6):
        if not condition:
            self.violations.append(rule)
            self.check(False, status)

    def enter(self, method):
        self.check(method not in self.failures, self.failures.get(method))

    def start_logger(self):
        self.log_paths.add(os.environ.get("HAILORT_LOGGER_PATH"))


class VDeviceParams:
    __slots__ = (
        "device_count",
        "device_ids",
        "group_id",
        "multi_process_service",
        "scheduling_algorithm",
    )

    def __init__(self, release):
        self.scheduling_algorithm = vendor.HailoSchedulingAlgorithm(int(release >= (5,)))
        self.group_id, self.multi_process_service = "UNIQUE", False
        self.device_count, self.device_ids = 1, []


class Device:
    """Does not claim the chip."""

    def __init__(self, device_id=None):
        hailo = self._hailo
        hailo.start_logger()
        hailo.enter("Device")
        hailo.devices_opened += 1
        hailo.check(hailo.ids and device_id in (None, *hailo.ids), 74)
        if hailo.unreadable or hailo.driver_mismatch:
            raise vendor.HailoRTStatusException("36" if hailo.unreadable else "76")
        self._chip = hailo.chip_of(device_id)

    def __enter__(self):
        return self

    def __exit__(self, *args):
        self.release()

    def release(self):
        pass

    @property
    def control(self):
        chip = vendor.DeviceArchitectureTypes[self._chip.upper()]
        major, minor, revision = self._hailo.firmware_release
        firmware = types.SimpleNamespace(major=major, minor=minor, revision=revision)
        board = types.SimpleNamespace(
            device_architecture=chip, board_name="Hailo-8", firmware_version=firmware
        )
        return types.SimpleNamespace(identify=lambda: board, get_chip_temperature=self._temperature)

    def _temperature(self):
        self._hailo.enter("get_chip_temperature")
        first, second = self._hailo.temperatures
        return types.SimpleNamespace(ts0_temperature=first, ts1_temperature=second, sample_count=1)


class VDevice:
    def __init__(self, params=None, *, device_ids=None):
        hailo = self._hailo
        hailo.start_logger()
        hailo.enter("VDevice")
        hailo.require(device_ids is None, "device_ids= discards the params")
        self._params = params = params or self.create_params()
        self._pid, self._models = os.getpid(), weakref.WeakSet()
        self._programs = set()  # each distinct file and batch size stays until the release
        self._scheduled = params.scheduling_algorithm is vendor.HailoSchedulingAlgorithm.ROUND_ROBIN
        if params.multi_process_service:
            hailo.require(self._scheduled, "the service needs the scheduler")
            hailo.check(hailo.service and hailo.release < (5,), 77)  # 5.x looks for a local chip
        hailo.check(hailo.ids, 74)
        hailo.check(not hailo.unreadable, 36)
        hailo.check(not hailo.driver_mismatch, 76)
        self._id = self._choose(params)
        hailo.vdevices.append(self)
        hailo.events.append("open")

    def _choose(self, params):
        hailo = self._hailo
        for other in hailo.vdevices:
            if other._params.group_id == params.group_id != "UNIQUE":
                self._programs = other._programs
                return other._id  # whichever id was asked for
        held = {other._id for other in hailo.vdevices}
        if hailo.busy and not params.multi_process_service:
            held |= set(hailo.ids) if hailo.busy is True else {hailo.ids[i] for i in hailo.busy}
        free = [name for name in params.device_ids or hailo.ids if name not in held]
        hailo.check(free, 73 if params.device_ids else 74)
        return free[0]

    def __enter__(self):
        return self

    def __exit__(self, *args):
        self.release()

    def release(self):
        if self in self._hailo.vdevices:
            in_use = any(loaded._is_running() for loaded in self._models)
            self._hailo.require(not in_use, "device released before its configured model")
            self._hailo.vdevices.remove(self)
            self._hailo.events.append("release")

    def get_physical_devices_ids(self):
        return [self._id]

    def create_infer_model(self, hef_source, name=""):
        hailo = self._hailo
        hailo.start_logger()
        hailo.enter("create_infer_model")
        hailo.require(self in hailo.vdevices, "device used after release")
        hailo.require(self._pid == os.getpid(), "device used after a fork")
        hailo.require(isinstance(hef_source, str | bytes), "hef_source must be str or bytes")
        if isinstance(hef_source, bytes):
            hailo.loaded.append((bytes, name))
            expected = hailo_bytes.load(hef_source, hailo.require)
        else:
            path = Path(hef_source)
            hailo.check(path.is_file(), 13)
            hailo.loaded.append((path, name))
            expected = json.loads(path.with_suffix(".expected.json").read_text(encoding="utf-8"))
            if "error" in expected["runtime"]:  # it lacks extension 26, which 4.21 began to need
                hailo.check(hailo.release < (4, 21), 92)
                expected = hailo_bytes.load(path.read_bytes(), hailo.require)
        runtime = expected["runtime"]
        family = "hailo8" if runtime["hailort"] < "5" else "hailo10h"
        hailo.require(family == "hailo8" or hailo.release >= (5,), "4.x can crash on a 10H file")
        groups = {group["name"]: group for group in runtime["network_groups"]}
        hailo.check(not name or name in groups, 61)
        # Only a real file's record tells an 8 from an 8L.
        chip = _ARCHITECTURES.get(expected.get("container", {}).get("hw_arch"))
        fitted = hailo.chip_of(self._id)
        runs = _RUNS.get(fitted, (fitted,))
        native = types.SimpleNamespace(
            hailo=hailo,
            device=weakref.ref(self),
            source=hef_source,
            streams=runtime.get("infer_models", {}).get(name, runtime["infer_model"]),
            group=groups[name or next(iter(groups))],
            is_ambiguous=not name and len(groups) > 1,
            fits_chip=chip in runs if chip else fitted.startswith(family),
        )
        created = model.InferModel(native, hef_source)
        self._models.add(created)
        return created
