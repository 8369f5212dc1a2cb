import os
import signal
from pathlib import Path

import pytest

from edgerun import Model
from edgerun.tools.scenes import draw_scene


def pytest_configure():
    """`nohup` and a shell's `&` turn these off, also for the programs that tests send them to."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """No server that a test starts, in this process or another, sees the user's own data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real models, builds and photos, which cannot be shipped with the project."""
    folder = os.environ.get("EDGERUN_TEST_DATA")
    if not folder:
        pytest.skip("needs real models and photos: set EDGERUN_TEST_DATA")
    assert Path(folder).is_dir(), f"EDGERUN_TEST_DATA names no folder: {folder}"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def shapes():
    with Model("shapes", device_options={"threads": 1}) as model:
        yield model


@pytest.fixture(scope="session")
def scene():
    return draw_scene(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if (
        report.skipped
        and os.environ.get("EDGERUN_TEST_DATA")
        and "TEST_DATA" in str(report.longrepr)
    ):
        report.outcome = "failed"  # the data is there, so nothing may skip for want of it
    return report
