"""What does a killed server lose, and is it still quick with a month of events?

    python -m bench.crashes [--kills 20] [--seed 0] [--events-a-day 10000]

One settings file runs two cameras, a second model and Mosquitto, which comes and goes.
The exit status is 1 if a target is missed.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from edgerun import Event
from edgerun.serve.store import SAVE_SECONDS, Definition, Store
from edgerun.serve.totals import totals
from tests.serve.crashes import crash

# An event's time is that of its frame, which has yet to be run, and a commit takes time too.
LONGEST_LOSS = SAVE_SECONDS + 0.5
SLOWEST_SECONDS = 0.5
DAYS, LINES, LABELS = 31, 4, ("person", "bicycle", "car")


def seconds_of(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def month(path: Path, events_a_day: int) -> dict[str, float]:
    rng, count, now = random.Random(0), DAYS * events_a_day, time.time()
    event = Event("line", "gate", "in", 1, 0, "person", 1.0, source="door", box=(1, 2, 3, 4))
    values, text, points = event.to_dict(), str(event), ((5, 0), (5, 9))
    with Store(path, has_broker=True) as store:
        for line in map(str, range(LINES)):
            store.put(line, Definition("door", line, "line", points, "center", None, None, True))
        for number in range(count):
            values["timestamp"] = now - DAYS * 86400 * (1 - number / count)
            values["label"], values["direction"] = rng.choice(LABELS), rng.choice(["in", "out"])
            store.add(values, text, str(rng.randrange(LINES)))
            if number % 5000 == 0:
                store.save()
    print(f"{count:,} events of {DAYS} days take {path.stat().st_size / 1e6:.0f} MB.")
    start = time.perf_counter()
    with Store(path, has_broker=True) as store:
        store.events(30), store.undelivered(0, 20)
        times = {"the start": time.perf_counter() - start}
        times["24 hours"] = seconds_of(lambda: totals(store, "hour"))
        times["30 days"] = seconds_of(lambda: totals(store, "day"))
        rows = totals(store, "day", last=DAYS + 2)["rows"]
    assert sum(row["in"] + row["out"] for row in rows) == count
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--events-a-day", type=int, default=10_000)
    args, is_met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as folder:
        if args.events_a_day:
            times = month(Path(folder) / "month.sqlite", args.events_a_day)
            listed = ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in times.items())
            print(f"With those: {listed} (at most {SLOWEST_SECONDS * 1e3:.0f}).")
            is_met = max(times.values()) <= SLOWEST_SECONDS
        if args.kills:
            got = crash(Path(folder), args.kills, args.seed)
            print(
                f"{args.kills} kills: of {got.stored} stored events, {got.undelivered} never came."
            )
            print(f"In {got.published} messages, a total fell {got.falls} times.")
            print(f"The last totals are those of the stored events: {got.is_consistent}.")
            print(f"The kills took {got.lost} events, up to {got.longest_loss:.2f} s old", end=" ")
            print(f"(at most {LONGEST_LOSS}).")
            is_met &= got.is_consistent and got.longest_loss <= LONGEST_LOSS
            is_met &= not (got.undelivered or got.falls)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
