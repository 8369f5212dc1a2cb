"""A recording's bound, and what a slow, full or failing disk does to it."""

import errno
import os
import resource
import shutil
import signal
import struct
import subprocess
import sys
import threading
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from edgerun import EdgerunError, ModelError
from edgerun.runtime.recording import writer
from edgerun.runtime.recording.reader import Recording
from tests.runtime.test_recording import board, record  # noqa: F401
from tests.support.numbered import frame, number_of, open_model

# ruff: noqa: F811 - `board` is a fixture


def run(numbers):
    def use(model):
        for number in numbers:
            assert number_of(model.predict(frame(number))) == number
            model._inference.writer.wait()
        return model.stats

    return use


def kept(folder):
    return [int(recorded.image[0, 0, 0]) for recorded in Recording(folder)]


def test_the_latest_frames_stay_within_the_bound_across_restarts(tmp_path, board):
    folder = tmp_path / "r"
    record(board, folder, run(range(3)), record_mb=0.01)
    size = next(folder.iterdir()).stat().st_size
    (folder / "notes.txt").write_text("mine")
    (folder / "000000000000-00000000.frame").write_text("mine too")
    (folder / "000000000004-00000000.frame.part").write_bytes(b"EDGE")  # a power cut's
    (folder / "000000000005-00000000.frame.part").write_bytes(bytes(4096))  # another's
    assert record(board, folder, run(range(3, 20)), record_mb=0.01).recorded == 17
    sizes = [recorded.path.stat().st_size for recorded in Recording(folder)]
    assert kept(folder) == list(range(20))[-len(sizes) :]
    assert 10_000 - 1.1 * size < sum(sizes) <= 10_000
    assert (folder / "notes.txt").exists()
    assert (folder / "000000000000-00000000.frame").read_text() == "mine too"
    assert not list(folder.glob("*.part"))


def test_a_frame_larger_than_the_bound_costs_no_other(tmp_path, board, caplog):
    record(board, tmp_path / "r", run([1]))
    assert record(board, tmp_path / "r", run([2]), record_mb=0.001).unrecorded == 1
    assert kept(tmp_path / "r") == [1]
    assert "larger than the recording may be" in caplog.text


def test_a_path_that_is_no_recording_is_left_alone(tmp_path, board):
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}
    for path in tmp_path, board[0], tmp_path / "link":
        with pytest.raises(ModelError, match="is not a recording"):
            record(board, path, run([1]))
    assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}


def test_cut_off_at_any_byte_it_gives_its_whole_frames_or_an_error(tmp_path, board):
    record(board, tmp_path / "r", run([1, 2]))
    last = max((tmp_path / "r").iterdir())
    for length in reversed(range(last.stat().st_size)):
        os.truncate(last, length)
        with pytest.raises(ModelError, match="cut off"):
            Recording(last)
        if length % 97 == 0:
            assert (kept(tmp_path / "r"), Recording(tmp_path / "r").damaged) == ([1], [last])
    with open_model(board[0], replay=tmp_path / "r") as model:
        assert number_of(model.predict(frame(1))) == 1


def resealed(body):
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def test_changed_bytes_are_noticed_and_no_header_crashes(tmp_path, board):
    record(board, tmp_path / "r", run([1]))
    [path], random = (tmp_path / "r").iterdir(), np.random.default_rng(0)
    whole = path.read_bytes()
    header_end, refused = 16 + struct.unpack_from("<I", whole, 12)[0], 0
    for _ in range(300):
        changed = bytearray(whole)
        changed[random.integers(len(whole))] ^= 1 << random.integers(8)
        path.write_bytes(changed)
        with pytest.raises(ModelError, match="no whole frame"):
            Recording(path)
        changed = bytearray(whole[:-4])
        changed[random.integers(8, header_end)] = random.choice(list(b'0189-,"[]{}fO'))
        path.write_bytes(resealed(changed))
        try:
            Recording(path)[0].bgr()
        except EdgerunError:
            refused += 1
    assert refused > 100
    for right, wrong in (b"|u1", b"|O8"), (b'"color":"bgr"', b'"color":"xyz"'):
        path.write_bytes(resealed(whole[:-4].replace(right, wrong)))
        with pytest.raises(ModelError, match="does not describe"):
            Recording(path)
    path.write_bytes(resealed(whole[:8] + struct.pack("<I", 3) + whole[12:-4]))
    with pytest.raises(ModelError, match=r"format 3.*Upgrade"):
        Recording(path)


def test_a_full_disk_stops_neither_the_application_nor_later_frames(
    tmp_path, board, monkeypatch, caplog
):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def use(model):
        run([1])(model)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            run([2, 3, 4])(model)
        return run([5])(model)

    stats = record(board, tmp_path / "r", use)
    assert (stats.recorded, stats.unrecorded, stats.failures) == (2, 3, 0)
    assert (kept(tmp_path / "r"), len(list((tmp_path / "r").iterdir()))) == ([1, 5], 2)
    assert caplog.text.count("No space left") == 1


def test_a_write_that_the_kernel_cuts_short_costs_only_its_frame(tmp_path, board):
    def use(model):
        run([1])(model)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (512, limits[1]))
        try:
            run([2, 3])(model)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        return run([4])(model)

    assert record(board, tmp_path / "r", use).unrecorded == 2
    assert (kept(tmp_path / "r"), len(list((tmp_path / "r").iterdir()))) == ([1, 4], 2)


KILLED = """
import os, signal, sys
from pathlib import Path
from edgerun.runtime.recording.writer import FrameFolder

os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
FrameFolder(Path(sys.argv[1]), 1 << 20).add(b"EDGERUN\\n{}")
"""


def test_a_process_killed_inside_a_write_leaves_a_recording_that_goes_on(tmp_path, board):
    folder = tmp_path / "r"
    record(board, folder, run([1, 2]))
    killed = subprocess.run([sys.executable, "-c", KILLED, folder], check=False)
    assert (killed.returncode, len(list(folder.glob("*.part")))) == (-signal.SIGKILL, 1)
    record(board, folder, run([3]))
    assert (kept(folder), Recording(folder).damaged) == ([1, 2, 3], [])


def test_on_a_nearly_full_disk_it_stops_growing(tmp_path, board, monkeypatch):
    record(board, tmp_path / "r", run(range(4)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1e10, free=1e6))
    record(board, tmp_path / "r", run(range(4, 10)))
    assert kept(tmp_path / "r") in ([6, 7, 8, 9], [7, 8, 9])  # headers differ by a byte or two


def test_a_stuck_disk_holds_up_no_frame_and_the_latest_are_kept(tmp_path, board, monkeypatch):
    is_stuck, may_go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: (is_stuck.set(), may_go_on.wait(60)))
    monkeypatch.setattr(writer, "BACKLOG_BYTES", 26_000)  # three frames

    def use(model):
        model.predict(frame(0))
        assert is_stuck.wait(60)
        assert [number_of(model.predict(frame(n))) for n in range(1, 20)] == list(range(1, 20))
        assert (model.stats.recorded, model.stats.unrecorded) == (0, 16)
        may_go_on.set()

    record(board, tmp_path / "r", use)
    assert kept(tmp_path / "r") == [0, 17, 18, 19]


def test_compression_gives_way_before_frames_are_lost(tmp_path, board, monkeypatch):
    is_packing, may_go_on, pack = threading.Event(), threading.Event(), writer.pack_frame
    clock = [0.0]

    def slow_pack(*arguments):
        is_packing.set()
        may_go_on.wait(60)
        clock[0] += 0.1
        return pack(*arguments)

    monkeypatch.setattr(writer, "pack_frame", slow_pack)
    monkeypatch.setattr(writer, "monotonic", lambda: clock[0])
    monkeypatch.setattr(writer, "BACKLOG_BYTES", 26_000)  # three frames

    def use(model):
        for number in range(4):
            model.predict(frame(number))
            assert is_packing.wait(60)
        may_go_on.set()

    record(board, tmp_path / "r", use)
    assert kept(tmp_path / "r") == [0, 1, 2, 3]
    is_large = [recorded.path.stat().st_size > 7000 for recorded in Recording(tmp_path / "r")]
    assert is_large == [False, True, False, False]


def test_closing_gives_up_on_a_disk_that_never_answers(tmp_path, board, monkeypatch, caplog):
    may_go_on = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: may_go_on.wait(60))
    model = record(board, tmp_path / "r", lambda m: (m, m.predict(frame(1)))[0], timeout=1)
    assert model.stats.recorded == 0
    assert "has not answered" in caplog.text
    may_go_on.set()
    model._inference.writer._thread.join(60)
