"""Read this sign. A detector finds each line of text, and a reader spells it.

python examples/read_sign.py ppocrv4_det.onnx ppocrv4_rec.onnx sign.jpg

A float detector does not say how its pixels are scaled. For RapidOCR's export, put the line
`preprocess = "signed"` into ppocrv4_det.edgerun.toml beside it.
"""

import argparse

from edgerun import Model

SURE = 0.5  # below this score, a reader is mostly spelling out some texture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("detector")
    parser.add_argument("reader")
    parser.add_argument("source", help="a picture, a folder, a video file or a camera's number")
    parser.add_argument("--characters", help="the reader's list, unless its file has one")
    args = parser.parse_args()
    source = int(args.source) if args.source.isdecimal() else args.source

    with (
        Model(args.detector, config={"task": "text_boxes"}) as detector,
        Model(args.reader, labels=args.characters) as reader,
    ):
        # A slanted line is cut out level.
        for found in detector.stream(source).then(reader, name="reading"):
            for line in found[found.rotated_boxes[:, 1].argsort()]:  # from the top down
                reading = line.data["reading"]
                if reading and reading.scores[0] >= SURE:
                    print(f"frame {found.index}: {reading.texts[0]}")


if __name__ == "__main__":
    main()
