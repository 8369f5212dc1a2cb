"""Video files made from pictures, by the colour standards' own equations."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np

# The shares of red and blue in luma, and the matrix's number in H.273.
MATRICES = {
    "bt601": (0.299, 0.114, 6),
    "bt709": (0.2126, 0.0722, 1),
    "bt2020": (0.2627, 0.0593, 9),
}


def to_planes(bgr, matrix, full_range, bits, sampling):
    red_share, blue_share, _ = MATRICES[matrix]
    blue, green, red = np.moveaxis(bgr.astype(np.float32) / 255, 2, 0)
    luma = red_share * red + blue_share * blue + (1 - red_share - blue_share) * green
    colours = (blue - luma) / (2 - 2 * blue_share), (red - luma) / (2 - 2 * red_share)
    unit, top = 2 ** (bits - 8), 2**bits - 1
    y = luma * top if full_range else (16 + 219 * luma) * unit
    down, across = {"420": (2, 2), "422": (1, 2), "444": (1, 1)}[sampling]
    size = -(-bgr.shape[1] // across), -(-bgr.shape[0] // down)
    colours = [cv2.resize(colour, size, interpolation=cv2.INTER_AREA) for colour in colours]
    u, v = (128 * unit + colour * (top if full_range else 224 * unit) for colour in colours)
    return [p.round().clip(0, top).astype("u1" if bits == 8 else "<u2") for p in (y, u, v)]


def write_clip(
    path,
    pictures,
    *,
    matrix="bt601",
    full_range=False,
    bits=8,
    sampling="420",
    codec="libx264",
    options=(("crf", "10"), ("preset", "veryfast")),
    muxing=(),
    rate=25,
):
    layout = f"yuv{sampling}p{'' if bits == 8 else f'{bits}le'}"
    with av.open(str(path), "w", options=dict(muxing)) as container:
        stream = container.add_stream(codec, rate, options=dict(options))
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *pictures[0].shape[:2], layout
        encoder.colorspace = MATRICES[matrix][2]
        encoder.color_range = 1 + full_range
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame(encoder.width, encoder.height, layout)
            frame.pts, frame.time_base = number, Fraction(1, rate)
            frame.colorspace, frame.color_range = MATRICES[matrix][2], 1 + full_range
            planes = to_planes(picture, matrix, full_range, bits, sampling)
            for plane, values in zip(frame.planes, planes, strict=True):
                rows = np.frombuffer(plane, values.dtype).reshape(len(values), -1)
                rows[:, : values.shape[1]] = values
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def set_display_matrix(path, a, b, c, d):
    """In an MP4's track header: a stored x, y is shown at a x + c y, b x + d y."""
    content = bytearray(path.read_bytes())
    matrix = a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30
    struct.pack_into(">9i", content, content.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(content)
    return path
