"""A detector, then a classifier on each of its boxes. The two models share one accelerator.

python examples/cascade.py yolov5s resnet50.hef street.mp4 --classes car truck
"""

import argparse

from edgerun import Model, Result

SMALLEST_SIDE = 8  # pixels; a classifier can only guess at less


def large_enough(result: Result) -> Result:
    sides = result.boxes[:, 2:] - result.boxes[:, :2]
    return result[sides.min(axis=1) >= SMALLEST_SIDE]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("detector")
    parser.add_argument("classifier")
    parser.add_argument("source", help="a folder, a video file, a camera's number or an address")
    parser.add_argument("--classes", nargs="+", help="the detector's labels to look closer at")
    args = parser.parse_args()
    source = int(args.source) if args.source.isdecimal() else args.source

    with (
        Model(args.detector, classes=args.classes) as detector,
        Model(args.classifier, top_k=1) as classifier,
    ):
        # The classifier works on one frame's boxes while the detector is on the next frames.
        for result in detector.stream(source).map(large_enough).then(classifier, name="kind"):
            for row in result:
                if kinds := row.data["kind"]:  # None if the classifier failed on this box
                    best = kinds[0]
                    print(f"frame {result.index}: {row.label} is {best.label} ({best.score:.2f})")


if __name__ == "__main__":
    main()
