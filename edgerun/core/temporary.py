"""A temporary folder that survives a fork."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path


class TemporaryFolder:
    """Deleted on `cleanup`, when dropped, or at exit, but only by the process that made it.

    A `tempfile.TemporaryDirectory` is also deleted when a forked child exits.
    """

    def __init__(self, prefix: str, parent: Path | None = None) -> None:
        self.name = tempfile.mkdtemp(prefix=prefix, dir=parent)
        self.cleanup = weakref.finalize(self, _delete, self.name, os.getpid())

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def _delete(folder: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)
