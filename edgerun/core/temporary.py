"""A temporary folder that survives a fork."""

import os
import shutil
import tempfile
import weakref


class TemporaryFolder:
    """Deleted on `cleanup`, when dropped, or at exit, but only by the process that made it.

    A `tempfile.TemporaryDirectory` is also deleted when a forked child exits.
    """

    def __init__(self, prefix: str) -> None:
        self.name = tempfile.mkdtemp(prefix=prefix)
        self.cleanup = weakref.finalize(self, _delete, self.name, os.getpid())


def _delete(folder: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)
