"""Totals by hour and by day, in the server's time zone."""

import csv
import io
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from edgerun.errors import InputError
from edgerun.serve.store import QUARTER, Store

Period = Literal["hour", "day"]
MAX_DAYS = 400  # in one answer
_USUAL = {"hour": 24, "day": 30}
_COLUMNS = ("start", "source", "name", "kind", "label", "in", "out")


def totals(
    store: Store,
    by: Period,
    *,
    last: int | None = None,
    since: str | None = None,
    until: str | None = None,
    source: str | None = None,
    name: str | None = None,
) -> dict[str, Any]:
    """Whole periods: from the one that holds `since`, or else the `last` so many, up to `until`."""
    end = time.time() if until is None else _seconds("until", until)
    if since is not None:
        first = _seconds("since", since)
    elif 0 < (last := _USUAL[by] if last is None else last) <= MAX_DAYS * 24:
        first = end
        for _ in range(last):
            first = _start(first - 1e-3, by)
    else:
        raise InputError(f"last= is a number of {by}s, from 1, and up to {MAX_DAYS} days.")
    if not 0 < end - first <= (MAX_DAYS + 1) * 86400:
        raise InputError(f"Ask for a time that begins before it ends, of up to {MAX_DAYS} days.")

    periods: dict[int, str] = {}  # each quarter of an hour, and the start of the period it is in
    quarter, title = _start(first, by), ""
    while quarter < end or not _begins(quarter, by):
        if _begins(quarter, by):
            title = datetime.fromtimestamp(quarter).astimezone().isoformat()
        periods[quarter] = title
        quarter += QUARTER

    shapes = {
        shape: one
        for shape, one in store.shapes.items()
        if source in (None, one.source) and name in (None, one.name)
    }
    counts: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for start, shape, direction, label, count in sorted(store.tallies(min(periods), quarter)):
        if shape in shapes:
            counts[periods[start], shape, label][direction] += count
    rows = []
    for (title, shape, label), count_of in counts.items():
        one = shapes[shape]
        values = title, one.source, one.name, one.kind, label, count_of["in"], count_of["out"]
        rows.append(dict(zip(_COLUMNS, values, strict=True)))
    return {"by": by, "starts": list(dict.fromkeys(periods.values())), "rows": rows}


def to_csv(rows: Sequence[dict[str, Any]]) -> bytes:
    """With the mark by which Excel knows UTF-8."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_COLUMNS)
    writer.writerows([_as_text(value) for value in row.values()] for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _as_text(value: object) -> object:
    """A spreadsheet would run a name such as =1+1 as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _begins(quarter: int, by: Period) -> bool:
    """By the local clock, on which a day may have 23 hours, and may not have a midnight."""
    now = time.localtime(quarter)
    if by == "hour":
        return now.tm_min == 0
    return now.tm_yday != time.localtime(quarter - QUARTER).tm_yday


def _start(seconds: float, by: Period) -> int:
    quarter = int(seconds // QUARTER) * QUARTER
    while not _begins(quarter, by):
        quarter -= QUARTER
    return quarter


def _seconds(key: str, text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        moment = datetime.min
    # Some zones were an odd number of minutes from UTC until the 1980s.
    if not 2000 <= moment.year < 3000:
        raise InputError(
            f"{key}= is a date or a time from 2000 on, such as 2026-12-01 or 2026-12-01T08:00. In "
            "a time zone, write + as %2B."
        )
    return moment.timestamp()
