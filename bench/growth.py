"""Jobs whose cost must grow no faster than they do. Run: python bench/growth.py"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np

from bench.race import Race
from edgerun import Result
from edgerun.cli.predict.copies import copy_paths
from edgerun.cli.predict.sources import Pictures
from edgerun.core.options import Options
from edgerun.streaming.tiles import OVERLAP, lay_tiles, merge

TILE, SPACING, SIDE = 640, 64, 30
LINEAR = 13  # times the cost for ten times the job, with room for caches and sorting


def naming(count, folder):
    sources = {"images": Pictures([Path(f"{number}/frame.jpg") for number in range(count)])}
    names = [path.name for path in copy_paths(sources, folder, []).values()]
    assert names == ["frame.jpg", *(f"frame-{number}.jpg" for number in range(2, count + 1))]
    return lambda _: copy_paths(sources, folder, [])


def merging(rows, columns):
    """A lattice of objects, of which each tile finds the part that it sees."""
    size = tuple(TILE + (count - 1) * round(TILE * (1 - OVERLAP)) for count in (rows, columns))
    tiles = lay_tiles(size, TILE, OVERLAP)
    corners = (
        np.mgrid[45 : size[1] - SIDE : SPACING, 45 : size[0] - SIDE : SPACING].reshape(2, -1).T
    )
    objects = np.hstack([corners, corners + SIDE])
    results = []
    for number, tile in enumerate(tiles):
        seen = objects.clip(tile[:2] * 2, tile[2:] * 2)
        seen = seen[(seen[:, 2:] > seen[:, :2]).all(1) & (number > 0)]  # too small in the whole
        scores, ids = np.full(len(seen), 0.9), np.zeros(len(seen), int)
        results.append(Result.from_arrays(size, scores=scores, class_ids=ids, boxes=seen))
    options = Options(max_det=30_000)
    assert sorted(merge(results, tiles, options).boxes.tolist()) == sorted(objects.tolist())
    return lambda _: merge(results, tiles, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "Naming the copies of files called frame.jpg": {
                f"{count} files": naming(count, Path(folder)) for count in (100, 1000)
            },
            "Merging tiles of 100 objects each": {
                f"{rows * columns} tiles": merging(rows, columns)
                for rows, columns in ((4, 4), (10, 16))
            },
        }
        for title, sizes in cases.items():
            Race(title, sizes, at_most={list(sizes)[1]: LINEAR}).run(args.rounds, frames=1)


if __name__ == "__main__":
    main()
