"""Who is this face? A detector's keypoints align each face, and an embedder compares them.

python examples/who_is_this.py scrfd_2.5g arcface_mobilefacenet people/ door.mp4

`people/` has a photo of each person, named after them. Faces are personal data: ask first. This
cannot tell a face from a photo of one, so it must not be all that guards a door.
"""

import argparse
from pathlib import Path

import numpy as np

from edgerun import Model, Result
from edgerun.images import list_images, load_bgr


def embed(embedder: Model, image: np.ndarray, faces: Result) -> list[np.ndarray]:
    """One vector of unit length for each face, so that a dot product is a cosine."""
    return [result.embedding for result in embedder.predict_regions(image, faces)]


def enrol(detector: Model, embedder: Model, folder: Path) -> dict[str, np.ndarray]:
    people = {}
    for path in list_images([folder]):
        image = load_bgr(path)
        faces = detector.predict(image)
        if len(faces) != 1:
            raise SystemExit(f"{path} must show one face, and {len(faces)} were found.")
        [people[path.stem]] = embed(embedder, image, faces)
    return people


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("detector", help="a face detector with five keypoints")
    parser.add_argument("embedder")
    parser.add_argument("people", type=Path, help="a folder with NAME.jpg for each person")
    parser.add_argument("source", help="a folder, a video file, a camera's number or an address")
    parser.add_argument(
        "--cosine", type=float, default=0.4, help="the least for a match; tune it on your own faces"
    )
    args = parser.parse_args()
    source = int(args.source) if args.source.isdecimal() else args.source

    with Model(args.detector) as detector, Model(args.embedder) as embedder:
        people = enrol(detector, embedder, args.people)
        names, known = list(people), np.array(list(people.values()))
        for faces in detector.stream(source):
            for face, vector in zip(faces, embed(embedder, faces.frame, faces), strict=True):
                cosines = known @ vector
                name = names[cosines.argmax()] if cosines.max() >= args.cosine else "a stranger"
                x, y = face.box[:2]
                print(f"frame {faces.index}: {name} at {x:.0f}, {y:.0f} ({cosines.max():.2f})")


if __name__ == "__main__":
    main()
