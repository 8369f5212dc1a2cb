"""Which folders may hold kernels. Owners and groups are made up, so that any user can run this."""

import grp
import os
import pwd
from pathlib import Path
from types import SimpleNamespace

import pytest

from edgerun import jit
from edgerun.jit import folder
from edgerun.jit.folder import make_trusted, trusted
from edgerun.tools.doctor.packages import check_kernel_cache

ROOT, PI, GUEST, VIDEO, USERS, UNKNOWN = 0, 1000, 1001, 44, 100, 7
ACCOUNTS = {"root": (ROOT, ROOT), "pi": (PI, PI), "guest": (GUEST, USERS)}
GROUPS = {ROOT: [], PI: [], VIDEO: ["pi", "guest"], USERS: ["pi"]}


@pytest.fixture
def owners(monkeypatch):
    """We are pi. A path is root's unless this gives its user and group."""
    owners, lstat = {}, Path.lstat
    users = {name: SimpleNamespace(pw_uid=u, pw_gid=g) for name, (u, g) in ACCOUNTS.items()}

    def status(path):
        uid, gid = owners.get(path, (ROOT, ROOT))
        return SimpleNamespace(st_mode=lstat(path).st_mode, st_uid=uid, st_gid=gid)

    monkeypatch.setattr(Path, "lstat", status)
    monkeypatch.setattr(os, "geteuid", lambda: PI)
    monkeypatch.setattr(pwd, "getpwall", users.values)
    monkeypatch.setattr(pwd, "getpwnam", users.__getitem__)
    monkeypatch.setattr(grp, "getgrgid", lambda gid: SimpleNamespace(gr_mem=GROUPS[gid]))
    folder._is_private_group.cache_clear()
    yield owners
    folder._is_private_group.cache_clear()


@pytest.fixture
def cache(tmp_path):
    return make_trusted(tmp_path / "parent/cache")


@pytest.mark.parametrize("level", [".", ".."])
@pytest.mark.parametrize(
    ("owner", "mode", "is_trusted"),
    [
        ((PI, PI), 0o755, True),
        ((PI, PI), 0o775, True),
        ((ROOT, ROOT), 0o555, True),
        ((ROOT, ROOT), 0o775, True),
        ((PI, VIDEO), 0o755, True),
        ((PI, VIDEO), 0o775, False),
        ((PI, USERS), 0o775, False),
        ((PI, UNKNOWN), 0o775, False),
        ((PI, PI), 0o757, False),
        ((GUEST, USERS), 0o555, False),
        ((GUEST, USERS), 0o1777, False),
    ],
)
def test_owners_and_modes(cache, owners, level, owner, mode, is_trusted):
    path = (cache / level).resolve()
    owners[path] = owner
    path.chmod(mode)
    if is_trusted:
        assert trusted(cache) == cache
    else:
        with pytest.raises(PermissionError, match=str(path)):
            trusted(cache)


def test_a_sticky_folder_may_be_a_parent_only(cache):
    cache.parent.chmod(0o1777)
    assert trusted(cache) == cache
    with pytest.raises(PermissionError):
        trusted(cache.parent)


def test_an_access_control_list_makes_a_private_group_shared(cache, owners, monkeypatch):
    cache.chmod(0o775)
    monkeypatch.setattr(os, "listxattr", lambda path: ["system.posix_acl_access"])
    with pytest.raises(PermissionError):
        trusted(cache)


def test_a_link_and_the_parents_of_its_target_both_count(tmp_path, cache, owners):
    link = tmp_path / "link"
    link.symlink_to(cache)
    assert trusted(link) == cache
    for path in link, cache.parent:
        owners.clear()
        owners[path] = GUEST, USERS
        with pytest.raises(PermissionError, match=str(path)):
            make_trusted(link / "new")
    assert not (cache / "new").exists()


def test_a_link_to_a_folder_that_a_reboot_removed(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "run/cache")
    assert make_trusted(tmp_path / "link/kernels") == tmp_path / "run/cache/kernels"


def test_no_umask_opens_new_folders(tmp_path):
    before = os.umask(0)
    try:
        made = make_trusted(tmp_path / "a/b")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (made, made.parent)] == [0o755, 0o755]


def test_doctor_names_the_open_folder(cache, monkeypatch):
    cache.parent.chmod(0o777)
    monkeypatch.setattr(jit, "cache_folder", lambda: cache / "yet/to/be/made")
    assert f"other users can write to {cache.parent}." in check_kernel_cache().cause
