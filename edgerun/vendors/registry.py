"""The known vendors: the user's, then the `VENDOR` in vendor.py of each folder here."""

import importlib
import pkgutil
import re
from functools import cache
from pathlib import Path

from edgerun.core.spec import ModelSpec
from edgerun.errors import ModelError
from edgerun.vendors.vendor import Vendor

_registered: list[Vendor] = []  # the latest first


def register(vendor: Vendor) -> None:
    """Add a vendor in this process. It is asked first, and hides any other of the same name."""
    if not isinstance(vendor, Vendor):
        raise TypeError(f"Expected an instance of a subclass of Vendor, not {vendor!r}.")
    if not re.fullmatch(r"[\w-]+", getattr(vendor, "name", "")) or vendor.name == "auto":
        raise ValueError('A vendor needs a `name` of one word, other than "auto".')
    for attribute in ("formats", "suffixes"):
        if not isinstance(getattr(vendor, attribute, None), tuple):
            raise TypeError(f"Vendor {vendor.name!r} needs `{attribute}`, a tuple of strings.")
    _registered.insert(0, vendor)


def unregister(vendor: Vendor) -> None:
    """Undo `register`. Close the vendor's models first."""
    if vendor not in _registered:
        raise ValueError(f"{vendor!r} is not registered.")
    _registered.remove(vendor)


def registered_vendors() -> list[Vendor]:
    return list(_registered)


def all_vendors() -> list[Vendor]:
    """In the order in which they are asked."""
    by_name: dict[str, Vendor] = {}
    for vendor in (*_registered, *_built_in()):
        by_name.setdefault(vendor.name, vendor)
    return list(by_name.values())


def vendor_of(spec: ModelSpec) -> Vendor:
    """Whose device runs it. That is the CPU for a packed folder and an uncompiled split one."""
    for vendor in all_vendors():
        if spec.format in vendor.formats:
            return vendor
    raise ModelError(f"{spec.path} has format {spec.format!r}, which is in no vendor's `formats`.")


@cache
def _built_in() -> tuple[Vendor, ...]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return tuple(
        importlib.import_module(f"{__package__}.{module.name}.vendor").VENDOR
        for module in modules
        if module.ispkg
    )
