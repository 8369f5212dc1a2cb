"""`Tracker` beside the `trackers` package's ByteTrack, on MOT17. Run: python bench/tracking.py

Needs EDGERUN_TEST_DATA and bench/requirements.txt. `--scores` also needs TrackEval.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from trackers import ByteTrackTracker

from bench.race import ROUNDS, Race
from bench.rigs import DATA
from edgerun import Line, Tracker, Zone
from tests.support.mot import load_sequences, score

PEER = "trackers, ByteTrack"


def ours(sequence, results):
    tracker = Tracker()
    return [tracker.update(result, i / sequence.rate) for i, result in enumerate(results)]


def ours_counting(sequence, results):
    height, width = sequence.size
    line = Line((width / 2, 0), (width / 2, height))
    zone = Zone([(0, 0), (width / 2, 0), (width / 2, height), (0, height)])
    return [line.update(result) + zone.update(result) for result in ours(sequence, results)]


def theirs(detections):
    tracker = ByteTrackTracker()
    return [tracker.update(frame) for frame in detections]


def ids_by_row(tracked, rows):
    """The peer reorders rows and leaves some out."""
    ids = np.full(rows, -1)
    if len(tracked):
        ids[tracked.data["row"]] = tracked.tracker_id
    return ids


def print_scores(sequences):
    for step in 1, 3:
        kept = [sequence.every(step) for sequence in sequences]
        ids = {"edgerun": [[r.track_ids for r in s.tracked()] for s in kept], PEER: []}
        for sequence in kept:
            frames = [result.to_supervision() for result in sequence.results()]
            for frame in frames:
                frame.data["row"] = np.arange(len(frame))
            ids[PEER].append(list(map(ids_by_row, theirs(frames), map(len, frames))))
        print(f"\nWith one frame in {step}")
        for name, own in ids.items():
            with tempfile.TemporaryDirectory() as folder:
                scores = score(kept, own, Path(folder))
            print(f"  {name:42}" + "  ".join(f"{k} {v:.1f}" for k, v in scores.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--scores", action="store_true", help="also print HOTA, IDF1 and MOTA")
    args = parser.parse_args()
    sequences = load_sequences(DATA / "tracking")
    results = [sequence.results() for sequence in sequences]
    detections = [[result.to_supervision() for result in own] for own in results]
    frames = sum(map(len, results))
    boxes = sum(len(result) for own in results for result in own) / frames
    contenders = {
        "edgerun": lambda _: list(map(ours, sequences, results)),
        "edgerun, with a line and a zone": lambda _: list(map(ours_counting, sequences, results)),
        PEER: lambda _: list(map(theirs, detections)),
    }
    title = f"Tracking {frames} frames, of {boxes:.0f} boxes on average"
    Race(title, contenders, at_least={PEER: 5}).run(args.rounds, frames=1)
    if args.scores:
        print_scores(sequences)


if __name__ == "__main__":
    main()
