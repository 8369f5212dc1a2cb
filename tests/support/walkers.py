"""Three circles for the built-in model: two go right across the middle, and one goes left."""

import cv2
import numpy as np


def frames():
    for x in range(250, 400, 15):
        frame = np.full((360, 640, 3), 220, np.uint8)
        for centre in (x, 60), (x, 180), (640 - x, 300):
            cv2.circle(frame, centre, 40, (60, 70, 220), -1, cv2.LINE_AA)
        yield frame


def write_clip(path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (640, 360))
    for frame in frames():
        writer.write(frame)
    writer.release()
    return path
