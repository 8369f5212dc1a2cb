"""What a server remembers, in SQLite: lines and zones, their totals, and events.

Changes gather in memory, and one thread commits them. So a slow or failing disk holds up no frame,
and what could not be written is tried again.
"""

import hashlib
import logging
import os
import secrets
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edgerun.core.limits import user_path
from edgerun.errors import InputError, printable
from edgerun.tracking.boundary import Anchor
from edgerun.tracking.events import Direction
from edgerun.tracking.placement import Kind

VERSION = 1
SAVE_SECONDS = 2.0  # the least time between two commits
KEPT_DAYS, KEPT_EVENTS = 35, 500_000
MAX_UNSAVED_EVENTS = 10_000
QUARTER = 900  # seconds. In every time zone, hours and days begin with a quarter of an hour
_EXPIRED_AT_ONCE = 1000
_IDLE_SECONDS = 3600.0  # events expire even when no new ones come

_SCHEMA = f"""
BEGIN;
CREATE TABLE shapes (id TEXT PRIMARY KEY, definition TEXT NOT NULL);
CREATE TABLE totals (
    shape TEXT, direction TEXT, label TEXT, count INTEGER NOT NULL,
    PRIMARY KEY (shape, direction, label)
) WITHOUT ROWID;
CREATE TABLE quarters (
    start INTEGER, shape TEXT, direction TEXT, label TEXT, count INTEGER NOT NULL,
    PRIMARY KEY (start, shape, direction, label)
) WITHOUT ROWID;
CREATE TABLE events (
    number INTEGER PRIMARY KEY, time REAL NOT NULL, source TEXT NOT NULL, text TEXT NOT NULL,
    payload TEXT NOT NULL
);
CREATE TABLE outbox (number INTEGER PRIMARY KEY);
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""

_log = logging.getLogger("edgerun")

Totals = dict[Direction, dict[str, int]]  # and then by label


class Definition(msgspec.Struct, frozen=True):
    """A line or a zone, as it is stored."""

    source: str
    name: str
    kind: Kind
    points: tuple[tuple[float | str, float | str], ...]
    anchor: Anchor
    classes: tuple[int | str, ...] | None
    image_size: tuple[int, int] | None
    is_drawn: bool  # on the page or over HTTP. Any other comes from the settings at each start


class StoredEvent(NamedTuple):
    number: int
    time: float
    source: str
    text: str
    payload: str  # JSON


class Tally(NamedTuple):
    """The key of a count."""

    start: int  # of its quarter of an hour, in seconds since 1970
    shape: str
    direction: Direction
    label: str


@dataclass
class _Changes:
    shapes: dict[str, Definition | None] = field(default_factory=dict)  # None removes one
    tallies: Counter[Tally] = field(default_factory=Counter)
    events: dict[int, StoredEvent] = field(default_factory=dict)  # by number, in order
    notes: dict[str, Any] = field(default_factory=dict)
    delivered: set[int] = field(default_factory=set)  # the numbers of events that the broker has

    def copy(self) -> "_Changes":
        return _Changes(*(part.copy() for part in vars(self).values()))


def database_path(
    state: str | os.PathLike[str] | None, settings_file: Path | None, port: int
) -> Path | None:
    """None for port 0 with no file or folder: a later start could not find the database again."""
    name = f"port-{port}" if settings_file is None else settings_file.stem
    if state is not None:
        return user_path(state).absolute() / f"{name}.sqlite"
    if settings_file is not None:  # files of one name, in two folders, are two servers
        where = os.fsencode(os.path.abspath(settings_file))  # noqa: PTH100 - links are not followed
        name += f"-{hashlib.sha256(where).hexdigest()[:8]}"
    elif not port:
        return None
    home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return user_path(home) / "edgerun" / f"{name}.sqlite"


class Store:
    """Open for as long as the `with` block lasts. Safe from any thread.

    With no `path`, or with one that cannot be used, the database is in memory.
    """

    def __init__(self, path: Path | None, *, has_broker: bool = False) -> None:
        self.path, self.start_id = path, secrets.token_hex(6)
        self.problem: str | None = None  # a sentence, while the file is not being written
        self.knows_totals = True  # False if the file could not be opened, so they began at zero
        self.lost_events = 0  # before the broker had them
        self.has_news = threading.Event()  # for whoever sends events
        self._has_broker = has_broker
        self._unsaved = _Changes()
        self._of_files: Counter[Tally] = Counter()  # never saved, as a file plays again at a start
        self._lock = threading.Lock()  # never held while the disk is awaited, so counting takes it
        self._db_lock = threading.Lock()  # whoever needs both takes this one first
        self._is_dirty, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="edgerun-store", daemon=True)

    def __enter__(self) -> "Store":
        try:
            self._open(self.path)
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            if "is locked" in str(error):
                raise InputError(
                    f"Another server is running with {self.path}. Stop that one, or give this one "
                    "another --port, settings file or --state."
                ) from None
            assert self.path
            self._open(None)
            self.shapes, self.knows_totals = _salvage_shapes(self.path), False
            self._report(
                f"The database {self.path} cannot be used ({_cause(error)}). Counting goes on from "
                "zero, and nothing is saved. Mend that, or choose another --state, and restart."
            )
        if "id" not in self.notes:
            self.note("id", secrets.token_hex(6))
        self._is_dirty.set()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._is_dirty.set()
        self._thread.join()
        self.save()
        with self._db_lock:
            self._db.close()

    @property
    def is_saving(self) -> bool:
        return self.path is not None and self.problem is None

    def put(self, shape: str, definition: Definition | None) -> None:
        """None removes a shape, with its totals."""
        with self._lock:
            self._unsaved.shapes[shape] = definition
            self.shapes = {k: d for k, d in (self.shapes | {shape: definition}).items() if d}
        self._is_dirty.set()

    def note(self, name: str, value: Any) -> None:
        """Keep any value that JSON can hold. `notes` has them all."""
        with self._lock:
            self.notes[name] = self._unsaved.notes[name] = value
        self._is_dirty.set()

    def add(
        self, event: dict[str, Any], text: str, counted_by: str | None, *, is_of_file: bool = False
    ) -> dict[str, Any]:
        """Keep an event, and add it to the totals of the shape `counted_by`. Gives it an id."""
        when = event.get("timestamp") or time.time()
        with self._lock:
            self._number += 1
            event = {"id": f"{self.start_id}-{self._number}", **event}
            payload, events = msgspec.json.encode(event).decode(), self._unsaved.events
            events[self._number] = StoredEvent(self._number, when, event["source"], text, payload)
            if len(events) > MAX_UNSAVED_EVENTS:
                oldest = events.pop(next(iter(events))).number
                self.lost_events += self._has_broker and oldest not in self._unsaved.delivered
                self._unsaved.delivered.discard(oldest)
            if counted_by is not None:
                start = int(when // QUARTER) * QUARTER
                tally = Tally(start, counted_by, event["direction"], event["label"])
                (self._of_files if is_of_file else self._unsaved.tallies)[tally] += 1
        self._is_dirty.set()
        self.has_news.set()
        return event

    def totals(self, shape: str) -> Totals:
        """Those that are committed, and so will not be lower after a crash."""
        with self._lock:
            found = self._totals.get(shape, {})
            return {"in": dict(found.get("in", {})), "out": dict(found.get("out", {}))}

    def tallies(self, since: float, until: float) -> list[tuple[int, str, Direction, str, int]]:
        """Each `Tally` of this time with its count, saved or not. One may be there twice."""
        with self._db_lock:
            query = "SELECT * FROM quarters WHERE start >= ? AND start < ?"
            rows = self._db.execute(query, (since, until)).fetchall()
            with self._lock:
                recent = [*self._unsaved.tallies.items(), *self._of_files.items()]
        return rows + [(*tally, n) for tally, n in recent if since <= tally.start < until]

    def events(self, limit: int, before: int | None = None) -> list[StoredEvent]:
        """The latest before this number, oldest first."""
        before = self._number + 1 if before is None else before
        with self._db_lock:
            query = "SELECT * FROM events WHERE number < ? ORDER BY number DESC LIMIT ?"
            rows = list(map(StoredEvent._make, self._db.execute(query, (before, limit))))
            with self._lock:
                recent = [one for one in self._unsaved.events.values() if one.number < before]
        return [*reversed(rows), *recent][-limit:]

    def undelivered(self, after: int, limit: int) -> list[StoredEvent]:
        """The next events for the broker. Those in memory go out even if the disk has failed."""
        query = "SELECT events.* FROM outbox JOIN events USING (number) WHERE number > ? "
        with self._db_lock:
            try:
                found = self._db.execute(query + "ORDER BY number LIMIT ?", (after, limit))
                rows = list(map(StoredEvent._make, found))
            except sqlite3.Error as error:
                rows = []
                self._report_failure(error)
            with self._lock:
                recent = (one for one in self._unsaved.events.values() if one.number > after)
                return rows + list(islice(recent, limit - len(rows)))

    def confirm(self, number: int) -> None:
        """The broker has this event. Earlier ones that could not be read still wait for it."""
        with self._lock:
            self._unsaved.delivered.add(number)
        self._is_dirty.set()

    def save(self) -> None:
        """Commit now."""
        with self._db_lock:
            with self._lock:
                changes = self._unsaved.copy()
            try:
                with self._db:
                    self._write(changes)
                    lost = self._expire(len(changes.events) + _EXPIRED_AT_ONCE)
            except sqlite3.Error as error:
                self._report_failure(error)
                self._is_dirty.set()
                return
            with self._lock:
                self._settle(changes)
                self.lost_events += lost
        if self.problem and self.knows_totals:
            self.problem = None
            _log.warning("The database %s is being written again.", printable(self.path))

    def _open(self, path: Path | None) -> None:
        if path:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._db = db = sqlite3.connect(path or ":memory:", timeout=1, check_same_thread=False)
        try:
            # This locks the file until it is closed. SQLite then also needs no -shm file, so the
            # database opens on a full disk.
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            [(version,)] = db.execute("PRAGMA user_version")
            if version > VERSION:
                raise sqlite3.DatabaseError(f"it has version {version}; upgrade edgerun")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = FULL")  # a commit outlasts a power cut
            db.executescript("BEGIN EXCLUSIVE; COMMIT" if version else _SCHEMA)
            self.shapes = _read_shapes(db)
            notes = db.execute("SELECT * FROM notes")
            self.notes: dict[str, Any] = {name: msgspec.json.decode(text) for name, text in notes}
            self._totals: dict[str, Totals] = {}
            self._add_to_totals(db.execute("SELECT * FROM totals"))
            self._number: int = db.execute("SELECT max(number) FROM events").fetchone()[0] or 0
        except BaseException:
            db.close()
            raise

    def _run(self) -> None:
        """The first change after a quiet time is committed at once, and later ones in batches."""
        while not self._stop.is_set():
            self._is_dirty.wait(_IDLE_SECONDS)
            self._is_dirty.clear()
            self.save()
            self._stop.wait(SAVE_SECONDS)

    def _write(self, changes: _Changes) -> None:
        run, each = self._db.execute, self._db.executemany
        tallies = [(*tally, count) for tally, count in changes.tallies.items()]
        add = "DO UPDATE SET count = count + excluded.count"
        key = "shape, direction, label"
        each(f"INSERT INTO quarters VALUES (?,?,?,?,?) ON CONFLICT (start, {key}) {add}", tallies)
        totals = [tally[1:] for tally in tallies]
        each(f"INSERT INTO totals VALUES (?,?,?,?) ON CONFLICT ({key}) {add}", totals)
        for shape, definition in changes.shapes.items():
            if definition is None:
                run("DELETE FROM shapes WHERE id = ?", [shape])
                run("DELETE FROM totals WHERE shape = ?", [shape])
                run("DELETE FROM quarters WHERE shape = ?", [shape])
            else:  # in place, so that the shapes keep their order
                run(
                    "INSERT INTO shapes VALUES (?,?) "
                    "ON CONFLICT (id) DO UPDATE SET definition = excluded.definition",
                    [shape, msgspec.json.encode(definition).decode()],
                )
        notes = [(name, msgspec.json.encode(v).decode()) for name, v in changes.notes.items()]
        each("REPLACE INTO notes VALUES (?,?)", notes)
        each("INSERT INTO events VALUES (?,?,?,?,?)", changes.events.values())
        if self._has_broker:
            each("INSERT INTO outbox VALUES (?)", zip(changes.events.keys() - changes.delivered))
        each("DELETE FROM outbox WHERE number = ?", zip(changes.delivered))

    def _expire(self, most: int) -> int:
        """Delete up to `most` old events, and give how many of them the broker never had.

        One that waits for the broker is deleted only when there are too many, never for its age.
        """
        is_on_disk = self.path and self.knows_totals
        limits = {
            "most": most,
            "surplus": self._number - (KEPT_EVENTS if is_on_disk else MAX_UNSAVED_EVENTS),
            "old": time.time() - KEPT_DAYS * 86400,
        }
        expired = self._db.execute(
            "SELECT number FROM (SELECT number, time FROM events ORDER BY number LIMIT :most) "
            "WHERE number <= :surplus OR (time < :old AND number NOT IN outbox)",
            limits,
        ).fetchall()
        if len(expired) == most:
            self._is_dirty.set()  # there may be more
        self._db.executemany("DELETE FROM events WHERE number = ?", expired)
        return max(self._db.executemany("DELETE FROM outbox WHERE number = ?", expired).rowcount, 0)

    def _settle(self, saved: _Changes) -> None:
        """Take what is committed out of what waits. More may have come in the meantime."""
        unsaved = self._unsaved
        unsaved.tallies -= saved.tallies
        unsaved.delivered -= saved.delivered
        self._add_to_totals((*tally[1:], count) for tally, count in saved.tallies.items())
        parts: list[tuple[dict[Any, Any], dict[Any, Any]]] = [
            (unsaved.shapes, saved.shapes),
            (unsaved.events, saved.events),
            (unsaved.notes, saved.notes),
        ]
        for waiting, written in parts:
            for key, value in written.items():
                if key in waiting and waiting[key] is value:
                    del waiting[key]

    def _add_to_totals(self, rows: Iterable[tuple[str, Direction, str, int]]) -> None:
        for shape, direction, label, count in rows:
            labels = self._totals.setdefault(shape, {}).setdefault(direction, {})
            labels[label] = labels.get(label, 0) + count

    def _report_failure(self, error: sqlite3.Error) -> None:
        self._report(
            f"The database {self.path} is failing ({_cause(error)}). Counting goes on, and the "
            "counts are saved if it recovers before the server stops."
        )

    def _report(self, problem: str) -> None:
        if (problem := printable(problem)) != self.problem:
            _log.warning("%s", problem)
        self.problem = problem


def _read_shapes(db: sqlite3.Connection) -> dict[str, Definition]:
    rows = db.execute("SELECT * FROM shapes ORDER BY rowid")
    return {shape: msgspec.json.decode(text, type=Definition) for shape, text in rows}


def _salvage_shapes(path: Path) -> dict[str, Definition]:
    """Drawn lines count on if the file can still be read, as on a card that has gone read-only."""
    address = f"{path.absolute().as_uri()}?immutable=1&mode=ro"
    with (
        suppress(sqlite3.Error, msgspec.DecodeError),
        closing(sqlite3.connect(address, uri=True)) as db,
    ):
        return _read_shapes(db)
    return {}


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
