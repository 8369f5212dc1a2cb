"""A Raspberry Pi camera through Picamera2. Ctrl-C stops it.

python examples/pi_camera.py yolov5s

A camera on the ribbon cable needs Picamera2: its /dev/video nodes carry the sensor's raw data, so
it cannot be opened by number. Picamera2 comes from apt, so make the virtual environment with
--system-site-packages.
"""

import argparse
import signal

from picamera2 import Picamera2

from edgerun import Model


def frames(camera: Picamera2):
    while True:
        yield camera.capture_array()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    args = parser.parse_args()

    with Model(args.model) as model, Picamera2() as camera:
        # Picamera2's "RGB888" is blue, green, red in memory, which is edgerun's default order.
        # "YUV420" needs color="i420", and on a Pi 5 a width that is a multiple of 128.
        picture = {"size": (1280, 720), "format": "RGB888"}
        camera.configure(camera.create_video_configuration(main=picture))
        camera.start()
        # live=True: when the model is slower than the camera, old frames are dropped.
        with model.stream(frames(camera), live=True) as stream:
            for number in signal.SIGINT, signal.SIGTERM:
                signal.signal(number, lambda *_: stream.close())
            for result in stream:
                print(f"{result.index}: {', '.join(sorted(result.labels))}", flush=True)


if __name__ == "__main__":
    main()
