"""Count what crosses the middle of the picture, and time its stay in the right half.

python examples/line_counting.py yolov5s door.mp4 --watch person
"""

import argparse
import signal

from edgerun import Line, Model, Zone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("source", help="a video file, a camera's number or an address")
    parser.add_argument("--watch", default="person", help="the label to count")
    args = parser.parse_args()
    source = int(args.source) if args.source.isdecimal() else args.source

    top, bottom = ("50%", "0%"), ("50%", "100%")
    door = Line(top, bottom, name="door")  # from top to bottom, "in" is to the right
    room = Zone([top, ("100%", "0%"), ("100%", "100%"), bottom], name="room")
    with (
        Model(args.model, classes=[args.watch]) as model,
        model.stream(source, track=True).count(door, room) as stream,
    ):
        signal.signal(signal.SIGINT, lambda *_: stream.close())
        for result in stream:
            for event in result.events:
                print(f"{event.seconds:.1f} s: {event}")
    print(f"{door.counts['in'].total()} went right, {door.counts['out'].total()} went left")
    print(f"{len(room.inside)} still in the room")


if __name__ == "__main__":
    main()
