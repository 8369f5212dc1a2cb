"""What both stand-ins need: a clock for frames, and records that stay small."""

import sys
import time
from contextlib import contextmanager

RECORD_LENGTH = 256


class Record(list):
    """The latest entries, so that a long run measures the library's memory and not ours."""

    def append(self, entry):
        super().append(entry)
        del self[:-RECORD_LENGTH]


def seconds(service_time):
    return service_time() if callable(service_time) else service_time


def sleep_until(deadline):
    if (left := deadline - time.perf_counter()) > 0:
        time.sleep(left)


@contextmanager
def standing_in(standin, modules, vendor):
    """Make `modules` importable. On leaving, free hung calls and fail if a rule was broken."""
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield standin
    finally:
        standin.resume.set()
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(before)
        if standin.violations:
            raise AssertionError(f"{vendor} was misused: {standin.violations}")
