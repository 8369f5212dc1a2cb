"""A folder for each kind of device: its files, backend, emulation, model zoo and diagnoses."""

from edgerun.vendors.backend import Backend, DeviceOptions
from edgerun.vendors.registry import all_vendors, register, unregister, vendor_of
from edgerun.vendors.vendor import OpenRequest, Vendor

__all__ = [
    "Backend",
    "DeviceOptions",
    "OpenRequest",
    "Vendor",
    "all_vendors",
    "register",
    "unregister",
    "vendor_of",
]
