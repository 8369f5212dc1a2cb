"""A strict stand-in for libhailort's C API: raw streams on the chips of a `Hailo`.

Its functions are real C function pointers, and read their structures at the offsets that hailort.h
gives them. A test fails if it sends a buffer that is not mapped, or frees, unmaps, reuses or
changes one that is in flight.
"""

import ctypes
import inspect
import itertools
import mmap
import os
import struct
import threading
import time
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.support.standins import hailo_bytes
from tests.support.standins import hailo_types as vendor
from tests.support.standins.common import seconds, sleep_until

JUNK = 0x5A
_ORDERS = {0: 1, 1: 2, 2: 6, 3: 3, 5: 5, 7: 4}  # the file's numbers, and the API's
_GROUP_BYTES, _STREAM_BYTES, _STREAMS_AT = 10560, 208, 152
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_libc = ctypes.CDLL(None)


def _put(address, layout, *values):
    ctypes.memmove(address, struct.pack(layout, *values), struct.calcsize(layout))


def _get(address, layout):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def _text(address):
    return ctypes.string_at(address).decode()


def _is_allocated(address, size):
    return _libc.msync(ctypes.c_void_p(address), ctypes.c_size_t(size), 1) == 0


def _places(stream):
    """For each value of the tensor, its index in the chip's buffer."""
    y, x, c = np.indices(stream.shape)
    _, width, channels = stream.padded
    if stream.format == 1:
        return (y * channels + c) * width + x
    if stream.format == 7:
        return y * width * channels + c // 8 * 8 * width + x * 8 + c % 8
    return (y * width + x) * channels + c


class Functions:
    """What `ctypes.CDLL("libhailort.so")` would give."""

    def __init__(self, hailo):
        self._hailo, self._objects, self._numbers = hailo, {}, itertools.count(1)
        self.mapped, self.in_flight, self.maps = {}, set(), 0
        for name, method in inspect.getmembers(self, inspect.ismethod):
            if not name.startswith("_"):
                arguments = [
                    ctypes.c_size_t if parameter == "size" else ctypes.c_void_p
                    for parameter in inspect.signature(method).parameters
                ]
                kind = ctypes.CFUNCTYPE(ctypes.c_int, *arguments)
                setattr(self, f"hailo_{name}", kind(self._returning_status(name, method)))
        self.hailo_get_status_message = lambda n: f"HAILO_{vendor.NAMES.get(n, 'ERROR')}".encode()

    def _returning_status(self, name, method):
        def function(*arguments):
            try:
                self._hailo.enter(name)
                method(*(argument or 0 for argument in arguments))
            except vendor.HailoRTException as error:
                return int(error.__cause__.args[0])
            except vendor.HailoRTStatusException as error:
                return int(error.args[0])
            except Exception as error:
                self._hailo.violations.append(f"{name}: {error!r}")
                return 8
            return 0

        return function

    def _hand_out(self, thing, address):
        self._objects[number := next(self._numbers)] = thing
        _put(address, "Q", number)
        return number

    def _list(self, names, ids, count):
        for index, name in enumerate(names):
            _put(ids + 32 * index, "32s", name.encode())
        _put(count, "Q", len(names))

    def _binding(self):
        return self._hailo.modules()["hailo_platform"]

    def get_library_version(self, version):
        _put(version, "3I", *self._hailo.release)

    def scan_devices(self, params, ids, count):
        self._list(self._hailo.ids, ids, count)

    def create_device_by_id(self, name, out):
        self._hand_out(self._binding().Device(_text(name)), out)

    def identify(self, device, out):
        architecture = self._objects[device].control.identify().device_architecture
        _put(out, "4x3I40xi80x", *self._hailo.firmware_release, architecture)

    def get_chip_temperature(self, device, out):
        _put(out, "2fH", *self._hailo.temperatures, 1)

    def release_device(self, device):
        del self._objects[device]

    def create_vdevice(self, address, out):
        count, ids, scheduler, group, service = _get(address, "IQiQ?")
        self._hailo.require((count, scheduler, service) == (1, 1, False), "one chip, scheduled")
        kind = self._binding().VDevice
        params = kind.create_params()
        params.scheduling_algorithm = vendor.HailoSchedulingAlgorithm(scheduler)
        params.group_id, params.device_ids = _text(group), [_text(ids)] if ids else []
        device = kind(params)
        device.networks = []
        self._hand_out(device, out)

    def vdevice_get_physical_devices_ids(self, vdevice, ids, count):
        self._list(self._objects[vdevice].get_physical_devices_ids(), ids, count)

    def release_vdevice(self, vdevice):
        device, require = self._objects.pop(vdevice), self._hailo.require
        require(all(network._exited for network in device.networks), "released before shutdown")
        require(all(owner != vdevice for owner, *_ in self.mapped.values()), "a mapping leaked")
        for number in [n for network in device.networks for n in network.handles]:
            del self._objects[number]
        device.release()

    def create_hef_file(self, out, name):
        path = Path(os.fsdecode(ctypes.string_at(name)))
        self._hailo.check(path.is_file(), 13)
        content = path.read_bytes()
        self._hand_out(SimpleNamespace(key=hash(content), groups=hailo_bytes.streams(content)), out)

    def release_hef(self, hef):
        del self._objects[hef]

    def init_configure_params_by_vdevice(self, hef, vdevice, params):
        groups = self._objects[hef].groups
        _put(params, "Q", len(groups))
        for index, (name, streams) in enumerate(sorted(groups.items())):
            at = params + 8 + index * _GROUP_BYTES
            _put(at, "128s16xQ", name.encode(), len(streams))
            for number, stream in enumerate(streams):
                _put(at + _STREAMS_AT + number * _STREAM_BYTES, "128s", stream.name.encode())

    def configure_vdevice(self, vdevice, hef, params, out, count):
        hailo, device, file = self._hailo, self._objects[vdevice], self._objects[hef]
        hailo.require(_get(params, "Q") == _get(count, "Q") == (1,), "one network group")
        name, (batch,) = _text(params + 8), _get(params + 8 + 128, "H")
        streams = [SimpleNamespace(**vars(stream)) for stream in file.groups[name]]
        for number in range(len(streams)):
            flags = _get(params + 8 + _STREAMS_AT + number * _STREAM_BYTES + 136, "i")
            hailo.require(flags == (1,), "every stream has to be asynchronous")
        program = hailo.load_program(device, (file.key, name, batch or 1))
        hailo.batch_size = batch or None
        device.networks.append(network := _Network(self, device, program, streams))
        network.handles.append(self._hand_out(network, out))
        hailo.events.append("configure")

    def set_scheduler_priority(self, network, priority, name):
        self._hailo.priority = priority & 0xFF

    def get_input_stream(self, network, name, out):
        self._get_stream(network, name, out, False)

    def get_output_stream(self, network, name, out):
        self._get_stream(network, name, out, True)

    def _get_stream(self, network, name, out, is_output):
        network = self._objects[network]
        [stream] = [s for s in network.streams if (s.name, s.is_output) == (_text(name), is_output)]
        network.handles.append(self._hand_out((network, stream), out))

    def get_input_stream_info(self, stream, out):
        _, s = self._objects[stream]
        _put(out, "6I", *s.shape, *s.padded)
        _put(out + 164, "2I4i", s.value_bytes, s.size, s.value_bytes, _ORDERS[s.format], 0, 0)
        _put(out + 320, "2f", s.zero_point, s.scale)

    get_output_stream_info = get_input_stream_info

    def input_stream_get_async_max_queue_size(self, stream, out):
        _put(out, "Q", self._objects[stream][0].queue_size)

    output_stream_get_async_max_queue_size = input_stream_get_async_max_queue_size

    def vdevice_dma_map_buffer(self, vdevice, address, size, direction):
        self._hailo.require(address % mmap.PAGESIZE == 0, "a buffer has to start a page")
        self._hailo.require(address not in self.mapped, "mapped twice, or freed while mapped")
        self.mapped[address], self.maps = (vdevice, size, direction & 0xFF), self.maps + 1

    def vdevice_dma_unmap_buffer(self, vdevice, address, size, direction):
        require = self._hailo.require
        require(address not in self.in_flight, "unmapped in flight")
        require(_is_allocated(address, size), "freed while mapped")
        require(self.mapped.pop(address) == (vdevice, size, direction & 0xFF), "not so mapped")

    def stream_write_raw_buffer_async(self, stream, address, size, callback, opaque):
        self._transfer(stream, False, address, size, callback, opaque)

    def stream_read_raw_buffer_async(self, stream, address, size, callback, opaque):
        self._transfer(stream, True, address, size, callback, opaque)

    def _transfer(self, handle, is_output, address, size, callback, opaque):
        (network, stream), require = self._objects[handle], self._hailo.require
        require(not network._exited, "a transfer after the shutdown")
        require((stream.is_output, stream.size) == (is_output, size), "wrong stream or size", 2)
        require(self.mapped.get(address, ())[1:] == (size, is_output), "an unmapped buffer")
        require(address not in self.in_flight, "a buffer reused in flight")
        self.in_flight.add(address)
        sent = None if is_output else ctypes.string_at(address, size)
        with network.changed:
            stream.queue.append((address, callback, opaque, sent))
            self._hailo.most_queued = max(self._hailo.most_queued, len(stream.queue))
            network.changed.notify_all()

    def shutdown_network_group(self, network):
        network = self._objects[network]
        with network.changed:
            network._exited = True
            network.changed.notify_all()
        network.worker.join()
        self._hailo.events.append("exit")


class _Network:
    def __init__(self, functions, device, program, streams):
        self._functions, self._hailo = functions, functions._hailo
        self.streams, self.handles, self._exited = streams, [], False
        self.device_id, self.program = device._id, program
        self.queue_size = max(self._hailo.queue_size, 2 * program[2] * (program[2] > 1))
        for stream in streams:
            stream.queue, stream.places = deque(), _places(stream)
            stream.size = -(-int(np.prod(stream.padded)) * stream.value_bytes // 8) * 8
        self._hailo.instances.add(self)
        self.changed = threading.Condition()
        self.worker = threading.Thread(target=self._work, daemon=True)
        self.worker.start()

    def _work(self):
        """A frame is the oldest transfer of each stream. Their callbacks come in any order."""
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self._exited or all(s.queue for s in self.streams))
                frame = [(s, *s.queue[0]) for s in self.streams if s.queue]
            if not frame:
                return
            try:
                status = self._infer(frame) if len(frame) == len(self.streams) else 63
            except Exception as error:
                self._hailo.violations.append(f"a frame failed: {error!r}")
                status = 36
            for stream, address, callback, opaque, _ in reversed(frame):
                stream.queue.popleft()
                self._functions.in_flight.remove(address)
                own = status if stream is frame[-1][0] or status == 63 else 0
                _Callback(callback)(struct.pack("iQQQ", own, address, stream.size, opaque))

    def _infer(self, frame):
        hailo = self._hailo
        fails = hailo.begin_frame(self)[1]
        sleep_until(time.perf_counter() + seconds(hailo.service_time))
        with hailo.lock:
            hailo.runs, hailo.running = hailo.runs + 1, hailo.running - 1
        inputs, outputs = [], []
        for stream, address, _, _, sent in frame:
            assert _is_allocated(address, stream.size), "a buffer was freed in flight"
            memory = (ctypes.c_char * stream.size).from_address(address)
            values = np.frombuffer(memory, f"u{stream.value_bytes}")
            if stream.is_output:
                values[:] = JUNK
                outputs.append((stream, values))
            else:
                assert memory.raw == sent, "an input was changed in flight"
                assert not np.delete(values, stream.places.ravel()).any(), "padding must be zeros"
                inputs.append(values[stream.places])
        if self._exited or fails:
            return 63 if self._exited else 36
        results = hailo.compute(inputs) if hailo.compute else [0] * len(outputs)
        for (stream, values), result in zip(outputs, results, strict=True):
            values[stream.places.ravel()] = np.ravel(result)
        return 0
