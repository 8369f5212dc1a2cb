import errno
from pathlib import Path

import pytest

from edgerun.errors import InputError
from edgerun.tools.staging import FolderFormat, staged_folder

FILES = FolderFormat(index="index", parts=("graph", "tail", "stale"), data=("other",))


def write(folder, **files):
    with staged_folder(folder, FILES, Path("model.onnx"), overwrite=True) as staged:
        for name, text in files.items():
            (staged / name).write_text(text)


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def failing(method, name):
    def call(path, *arguments):
        if path.name == name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return method(path, *arguments)

    return call


def test_only_new_and_stale_files_are_touched(tmp_path):
    write(tmp_path, index="1", stale="1", other="1")
    write(tmp_path, index="2")
    assert contents(tmp_path) == {"index": "2", "other": "1"}


def test_overwrite_costs_no_file_that_is_not_an_output(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        write(tmp_path, index="1")
    assert contents(tmp_path) == {"notes.txt": "mine"}


def test_overwrite_spares_the_network_itself(tmp_path):
    write(tmp_path, index="1", graph="1")
    with pytest.raises(InputError, match="holds graph"):
        staged_folder(tmp_path, FILES, tmp_path / "graph", overwrite=True).__enter__()


def test_a_full_disk_leaves_the_earlier_folder_whole(tmp_path, monkeypatch):
    write(tmp_path, index="1", stale="1")
    monkeypatch.setattr(Path, "write_text", failing(Path.write_text, "graph"))
    with pytest.raises(InputError, match="No space left"):
        write(tmp_path, index="2", graph="2")
    assert contents(tmp_path) == {"index": "1", "stale": "1"}


def test_a_folder_of_old_and_new_files_has_no_index(tmp_path, monkeypatch):
    write(tmp_path, index="1", graph="1", tail="1")
    monkeypatch.setattr(Path, "replace", failing(Path.replace, "tail"))
    with pytest.raises(InputError, match="No space left"):
        write(tmp_path, index="2", graph="2", tail="2")
    assert "index" not in contents(tmp_path)
