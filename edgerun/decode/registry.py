"""The families that the resolver asks, and the settings that they add."""

import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

import msgspec

from edgerun.core.config import Config
from edgerun.decode import families
from edgerun.decode.family import Family

_registered: list[Family] = []


def register(family: Family) -> None:
    """Add a family of your own, for the models that this process opens from now on."""
    if family not in _registered:
        _registered.append(family)


def unregister(family: Family) -> None:
    _registered.remove(family)


def known_families(extra: Iterable[Family] = ()) -> tuple[Family, ...]:
    return (*_built_in(), *extra, *_registered)


def config_schema(extra: Iterable[Family] = ()) -> type[Config]:
    """`Config` with the families' tasks, heads and own settings."""
    return _schema(known_families(extra))


@cache
def _schema(known: tuple[Family, ...]) -> type[Config]:
    literal: Any = Literal
    tasks = (*dict.fromkeys(task for family in known for task in family.tasks), "tensors")
    heads = tuple(dict.fromkeys(head for family in known for head in family.heads))
    types = {"task": literal[tasks], "head": literal[heads]}
    for family in known:
        types |= family.settings
    fields = [(name, kind | None, None) for name, kind in types.items()]
    schema: Any = msgspec.defstruct("Config", fields, bases=(Config,))
    return schema  # type: ignore[no-any-return]


@cache
def _built_in() -> tuple[Family, ...]:
    modules = pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    return tuple(importlib.import_module(module.name).FAMILY for module in modules)
