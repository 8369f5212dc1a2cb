import shutil

import pytest

from .observing import HERE


@pytest.fixture(autouse=True)
def _among_the_stored_files(tmp_path, monkeypatch):
    """Work in a copy, so that nothing can change the originals."""
    monkeypatch.chdir(shutil.copytree(HERE / "files", tmp_path / "files"))
