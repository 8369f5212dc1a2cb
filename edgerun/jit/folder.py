"""The kernel cache's folder. Its entries are unpickled, so whoever can write there can run code."""

import contextlib
import os
import stat
import sys
from functools import cache
from pathlib import Path

import numba
import platformdirs


@cache
def cache_folder() -> Path:
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("edgerun")
    return Path(root, "kernels", f"numba-{numba.__version__}-{sys.implementation.cache_tag}")


def trusted(path: Path) -> Path:
    """`path` without links, or PermissionError if a user besides this one and root can alter it."""
    real = Path(os.path.realpath(path))
    _check(path.absolute())
    _check(real)
    return real


def make_trusted(folder: Path) -> Path:
    """`trusted`, after making what is missing with a mode that no umask leaves open to others."""
    real = Path(os.path.realpath(folder))
    for path in folder.absolute(), real:
        with contextlib.suppress(FileNotFoundError):
            _check(path)
    for part in (*reversed(real.parents), real):
        part.mkdir(0o755, exist_ok=True)
    return trusted(folder)


def _check(path: Path) -> None:
    """From the top down, so that nobody can swap a part once it has passed."""
    if sys.platform == "win32":  # whose modes say nothing of other users
        return
    for part in (*reversed(path.parents), path):
        status = part.lstat()
        if status.st_uid not in (0, os.geteuid()):
            raise PermissionError(f"{part} belongs to another user")
        # In a sticky folder, such as /tmp, others cannot replace what is ours.
        is_sticky_parent = part != path and status.st_mode & stat.S_ISVTX
        if not (is_sticky_parent or stat.S_ISLNK(status.st_mode)) and _is_shared(part, status):
            raise PermissionError(f"other users can write to {part}")


def _is_shared(path: Path, status: os.stat_result) -> bool:
    if status.st_mode & stat.S_IWOTH:
        return True
    if not status.st_mode & stat.S_IWGRP:
        return False
    # With an access control list, the group's bit stands for every user that the list names.
    has_acl = sys.platform == "linux" and "system.posix_acl_access" in os.listxattr(path)
    return has_acl or not _is_private_group(status.st_gid)


@cache
def _is_private_group(gid: int) -> bool:
    """Such as the one that Debian gives each user, along with a umask of 002."""
    import grp
    import pwd

    try:
        members = [pwd.getpwnam(name) for name in grp.getgrgid(gid).gr_mem]
    except KeyError:
        return False
    members += [user for user in pwd.getpwall() if user.pw_gid == gid]
    return bool(members) and all(user.pw_uid in (0, os.geteuid()) for user in members)
