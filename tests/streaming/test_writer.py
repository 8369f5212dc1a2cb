"""`VideoWriter`, read back with FFmpeg's decoder."""

import os
import resource
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
import pytest

from edgerun import InputError, Result, VideoWriter
from tests.cli.test_cli import edgerun
from tests.support.clips import set_display_matrix

ORANGE = (20, 120, 240)


def flat(size=(48, 64), color=ORANGE):
    return np.full((*size, 3), color, np.uint8)


def read(path):
    """The frames' times, their BGR pixels, and the whole length in seconds."""
    with av.open(str(path)) as video:
        assert video.streams.video[0].codec_context.name == "h264"
        assert video.streams.video[0].codec_context.pix_fmt == "yuv420p"
        frames = list(video.decode(video=0))
        pixels = [frame.to_ndarray(format="bgr24") for frame in frames]
        return [frame.time for frame in frames], pixels, video.duration / 1e6


@contextmanager
def room_for(size):
    """As on a full disk, a write past this size is cut short, and the next one fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("size", [(48, 64), (181, 321), (180, 321), (1, 1), (720, 1280)])
def test_frames_keep_their_times_size_and_colour(tmp_path, size):
    times = [0, 0.1, 0.15, 0.5, 0.9, 1, 1.7, 1.8]
    with VideoWriter(tmp_path / "new" / "a:b é.mp4") as video:
        for seconds in times:
            video.write(flat(size), 1.7e9 + seconds)
    found, pixels, length = read(video.path)
    assert [*found, length] == pytest.approx([*times, 1.85], abs=1e-4)
    assert pixels[-1].shape == (*(side + side % 2 for side in size), 3)
    assert pixels[-1].mean((0, 1)) == pytest.approx(ORANGE, abs=5)


def test_a_clock_that_stalls_or_is_set_loses_no_frame(tmp_path):
    with VideoWriter(tmp_path / "a.mp4") as video:
        for seconds in 50, 50, 50.2, 50.4, 3, 3.1, 1e9, 1e9 + 0.5:
            video.write(flat(), seconds)
    assert read(video.path)[0] == pytest.approx([0, 0, 0.2, 0.4, 0.6, 0.7, 0.8, 1.3], abs=1e-3)


def test_a_fixed_rate_rgb_and_a_change_of_size(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", fps=12.5, color="rgb") as video:
        for size in (48, 64), (48, 64), (31, 20):
            video.write(flat(size))
    times, pixels, length = read(video.path)
    assert [*times, length] == pytest.approx([0, 0.08, 0.16, 0.24])
    assert pixels[2].shape == (48, 64, 3)
    assert pixels[2].mean((0, 1)) == pytest.approx(ORANGE[::-1], abs=5)


@pytest.mark.parametrize("color", ["bgr", "rgb"])
def test_a_streams_results_are_drawn(tmp_path, shapes, scene, color):
    image = scene.image if color == "bgr" else scene.image[..., ::-1].copy()
    with VideoWriter(tmp_path / "a.mp4") as video:
        for result in shapes.stream([image], color=color):
            video.write(result)
    (picture,) = read(video.path)[1]
    expected = shapes.predict(scene.image).draw(scene.image).astype(int)
    assert np.abs(picture - expected).mean() < 5
    marks = (expected != scene.image).any(2)
    assert (
        np.abs(picture - expected)[marks].mean() < np.abs(scene.image - expected)[marks].mean() / 3
    )


def test_all_but_the_last_second_is_synced_while_writing(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size))
    with VideoWriter(tmp_path / "a.mp4", fps=10) as video:
        for _ in range(43):
            video.write(flat())
        video._file._syncer.submit(int).result()  # after every sync so far
        (tmp_path / "after the cut.mp4").write_bytes(video.path.read_bytes()[: synced[-1]])
    assert len(read(tmp_path / "after the cut.mp4")[0]) >= 33


def test_a_full_disk_is_an_error_and_leaves_a_video(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (100, 48, 64, 3), np.uint8)
    video = VideoWriter(tmp_path / "a.mp4", fps=10)
    with room_for(60_000), pytest.raises(InputError, match="Cannot write"), video:
        list(map(video.write, noise))
    assert 10 <= len(read(video.path)[0]) < 100
    with pytest.raises(InputError, match="closed"):
        video.write(noise[0])


def test_a_file_is_replaced_only_with_overwrite(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(b"a wedding")
    with pytest.raises(InputError, match="overwrite=True"):
        VideoWriter(path)
    VideoWriter(path, overwrite=True).close()
    assert path.read_bytes() == b"a wedding"
    with VideoWriter(path, overwrite=True) as video:
        list(map(video.write, [flat()] * 3))
    with pytest.raises(InputError, match="overwrite=True"):
        VideoWriter(path)
    assert len(read(path)[0]) == 3


def test_a_file_that_appears_before_the_first_frame_is_kept(tmp_path):
    video = VideoWriter(path := tmp_path / "a.mp4")
    path.write_bytes(b"a wedding")
    with pytest.raises(InputError, match="overwrite=True"):
        video.write(flat())
    assert path.read_bytes() == b"a wedding"


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match=r"\.mp4"):
        VideoWriter(tmp_path / "a.avi")
    with pytest.raises(InputError, match="fps"):
        VideoWriter(tmp_path / "a.mp4", fps=0)
    with VideoWriter(tmp_path / "a.mp4") as video:
        with pytest.raises(InputError, match="seconds"):
            video.write(flat(), np.nan)
        with pytest.raises(InputError, match="keeps its frame"):
            video.write(Result.from_arrays((48, 64), scores=[], class_ids=[]))
        with pytest.raises(InputError, match="Cannot encode a video of 20000x2"):
            video.write(flat((2, 20000)))
    assert not video.path.exists()


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_copy_of_wide_pixels_is_shown_in_the_same_shape(tmp_path, shapes, is_turned):
    with av.open(str(source := tmp_path / "wide.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25)
        stream.codec_context.height, stream.codec_context.width = 48, 64
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(flat(), format="bgr24")))
        container.mux(stream.encode())
    if is_turned:
        set_display_matrix(source, 0, 1, -1, 0)
    with VideoWriter(tmp_path / "a.mp4") as video:
        video.write(*shapes.stream(source))
    edgerun("predict", "shapes", source, "--save", tmp_path / "b.mp4")
    for name in "a.mp4", "b.mp4":
        with av.open(str(tmp_path / name)) as copy:
            shape = copy.streams.video[0].display_aspect_ratio
        assert shape == (Fraction(9, 16) if is_turned else Fraction(16, 9))


def test_a_video_that_is_written_over_is_still_read_whole(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (6, 48, 64, 3), np.uint8)
    with VideoWriter(path := tmp_path / "a.mp4", fps=10) as video:
        list(map(video.write, noise))
    whole = path.read_bytes()
    with path.open("rb") as reader, VideoWriter(path, overwrite=True) as video:
        video.write(flat())
        assert reader.read() == whole
