"""One source's lines and zones: those of the settings, and those that are drawn while it runs."""

import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from edgerun.errors import InputError
from edgerun.serve.store import Definition, Store
from edgerun.tracking.events import Event
from edgerun.tracking.line import Line
from edgerun.tracking.placement import unused_name
from edgerun.tracking.zone import Zone

MAX_SHAPES = 64  # of one source
MAX_NAME_LENGTH = 100


class NoSuchShape(InputError):
    pass


@dataclass(eq=False)
class Shape:
    id: str  # what its totals go by, so that they outlast a new name
    definition: Definition
    boundary: Line | Zone


def build(one: Definition) -> Line | Zone:
    keywords: dict[str, Any] = {
        key: getattr(one, key) for key in ("name", "anchor", "classes", "image_size")
    }
    if one.kind == "zone":
        return Zone(one.points, **keywords)
    if len(one.points) != 2:
        raise InputError(f"A line has two points, not {len(one.points)}.")
    return Line(*one.points, **keywords)


class Shapes:
    """Any thread may change or read them. The stream's thread takes up a change between frames.

    Args:
        given: The source's own boundaries, in each `count` that the stream had before the server's.
    """

    def __init__(self, source: str, store: Store, given: Sequence[list[Line | Zone]]) -> None:
        self.all: tuple[Shape, ...] = ()  # replaced, never changed
        self.counted: list[Line | Zone] = []  # the drawn ones, for the server's `count`
        self._source, self._store, self._given = source, store, given
        self._counting: tuple[Shape, ...] = ()  # `all`, as it was for the present frame
        self._given_names = {boundary.name for each in given for boundary in each}
        self._lock = threading.Lock()

    def restore(self, *, is_camera: bool) -> None:
        """A given shape goes on from the stored one of its name and kind, and hides a drawn one."""
        stored = {key: one for key, one in self._store.shapes.items() if one.source == self._source}
        ids = {(one.name, one.kind): key for key, one in stored.items()}
        for boundary in (boundary for each in self._given for boundary in each):
            self._check_unused(boundary.name)
            key = ids.get((boundary.name, boundary.kind)) or secrets.token_hex(4)
            facts = boundary.points, boundary.anchor, boundary.classes, boundary.image_size
            now = Definition(self._source, boundary.name, boundary.kind, *facts, is_drawn=False)
            before = stored.get(key, now)
            if is_camera and before.points == now.points and not now.image_size:
                # The points keep their stored size, as the camera may start on its sub-stream.
                now = replace(now, image_size=before.image_size)
                if now.image_size:
                    boundary.image_size = now.image_size
            self._put(Shape(key, now, boundary))
        for key, one in stored.items():
            if one.is_drawn and not self._named(one.name):
                self.all += (Shape(key, one, build(one)),)
        for shape in self.all if is_camera else ():
            for direction, labels in self._store.totals(shape.id).items():
                shape.boundary.counts[direction].update(labels)

    def add(self, new: Definition) -> Shape:
        with self._lock:
            if len(self.all) >= MAX_SHAPES:
                raise InputError(f"A source has at most {MAX_SHAPES} lines and zones.")
            names = self._given_names | {shape.definition.name for shape in self.all}
            new = replace(new, name=new.name or unused_name(new.kind, names))
            self._check_name(new.name)
            return self._put(Shape(secrets.token_hex(4), new, build(new)))

    def change(self, name: str, changes: dict[str, Any]) -> Shape:
        with self._lock:
            old = self._find(name)
            if not old.definition.is_drawn:
                raise InputError(f"{name} comes from the server's settings. Change it there.")
            new = replace(old.definition, **changes)
            if new.kind != old.definition.kind:
                raise InputError(f"{name} is a {old.definition.kind}, and stays one.")
            if new.name != name:
                self._check_name(new.name)
            boundary = build(new)
            boundary.counts = old.boundary.counts  # shared, since the old one may still be counting
            return self._put(Shape(old.id, new, boundary))

    def remove(self, name: str) -> None:
        """One from the settings keeps its totals, and is back at the next start."""
        with self._lock:
            gone = self._find(name)
            self.all = tuple(shape for shape in self.all if shape is not gone)
            if gone.definition.is_drawn:
                self._store.put(gone.id, None)
            for given in self._given:
                with suppress(ValueError):
                    given.remove(gone.boundary)

    def store_sizes(self) -> None:
        """A shape with no size of its own has taken that of its first frame."""
        with self._lock:
            for shape in self.all:
                if shape.boundary.image_size != shape.definition.image_size:
                    size = shape.boundary.image_size
                    shape.definition = replace(shape.definition, image_size=size)
                    self._store.put(shape.id, shape.definition)

    def take_changes(self) -> list[tuple[str | None, Event]]:
        """Before a frame is counted. Gives the last events of what has changed or gone."""
        if (shapes := self.all) is self._counting:
            return []
        retired = [shape for shape in self._counting if shape not in shapes]
        self._counting, ids = shapes, {shape.id for shape in shapes}
        self.counted[:] = [shape.boundary for shape in shapes if shape.definition.is_drawn]
        return [
            (shape.id if shape.id in ids else None, event)
            for shape in retired
            for event in shape.boundary.finish()
        ]

    def owner_of(self, event: Event) -> str | None:
        """The id of the shape that an event of the present frame comes from."""
        return next((one.id for one in self._counting if one.boundary.name == event.name), None)

    def finish(self) -> list[tuple[str | None, Event]]:
        """Once no more frames come, nobody stays in a zone. Each event is with its shape's id."""
        events = self.take_changes()
        return events + [(one.id, e) for one in self._counting for e in one.boundary.finish()]

    def _put(self, shape: Shape) -> Shape:
        self.all = tuple(({one.id: one for one in self.all} | {shape.id: shape}).values())
        if self._store.shapes.get(shape.id) != shape.definition:
            self._store.put(shape.id, shape.definition)
        return shape

    def _named(self, name: str) -> Shape | None:
        return next((shape for shape in self.all if shape.definition.name == name), None)

    def _find(self, name: str) -> Shape:
        if shape := self._named(name):
            return shape
        raise NoSuchShape(f"{self._source} has no line or zone named {name!r:.200}.")

    def _check_unused(self, name: str) -> None:
        if self._named(name):
            raise InputError(
                f"{self._source} already has a line or zone named {name}. Choose another name."
            )

    def _check_name(self, name: str) -> None:
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise InputError(f"A name has 1 to {MAX_NAME_LENGTH} characters.")
        if not name.isprintable() or "@" in name or name != name.strip():  # no flag could keep it
            raise InputError("A name cannot hold @ or control characters, or end in a space.")
        self._check_unused(name)
        if name in self._given_names:  # removed, but it would replace this one at the next start
            raise InputError(f"The server's settings use the name {name}. Choose another name.")
