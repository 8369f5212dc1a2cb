"""Who is this face? A detector's keypoints align each face, and an embedder compares them.

python examples/who_is_this.py scrfd_2.5g arcface_mobilefacenet people/ door.mp4

`people/` has a photo of each person, named after them. Faces are personal data: ask first. This
cannot tell a face from a photo of one, so it must not be all that guards a door.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgerun import Model


def enrol(detector: Model, embedder: Model, folder: Path) -> dict[str, NDArray[np.float32]]:
    """Each person's vector. They have unit length, so that a dot product is a cosine."""
    people = {}
    for faces in detector.stream(folder).then(embedder, name="face"):
        assert faces.path is not None
        if len(faces) != 1 or (face := faces[0].data["face"]) is None:
            raise SystemExit(f"{faces.path} must show one clear face, and {len(faces)} were found.")
        people[faces.path.stem] = face.embedding
    return people


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("detector", help="a face detector with five keypoints")
    parser.add_argument("embedder")
    parser.add_argument("people", type=Path, help="a folder with NAME.jpg for each person")
    parser.add_argument("source", help="a video file, a camera's number or an address")
    parser.add_argument(
        "--cosine", type=float, default=0.4, help="the least for a match; tune it on your own faces"
    )
    args = parser.parse_args()
    source = int(args.source) if args.source.isdecimal() else args.source

    with Model(args.detector) as detector, Model(args.embedder) as embedder:
        people = enrol(detector, embedder, args.people)
        names, known = list(people), np.array(list(people.values()))
        # Each track is embedded once, and again only when its face is seen clearly better.
        for faces in detector.stream(source, track=True).then(embedder, name="face", per="track"):
            for face, (x, y, _, _) in zip(faces.data["face"], faces.boxes, strict=True):
                if face is not None and face.index == faces.index:
                    cosines = known @ face.embedding
                    name = names[cosines.argmax()] if cosines.max() >= args.cosine else "a stranger"
                    print(f"frame {faces.index}: {name} at {x:.0f}, {y:.0f} ({cosines.max():.2f})")


if __name__ == "__main__":
    main()
