"""Default settings on four MOT17 sequences, against their ground truth."""

import hashlib
from collections import defaultdict

import numpy as np
import pytest

from edgerun import Line
from tests.support.mot import load_sequences, score


@pytest.fixture(scope="module")
def sequences(data):
    return load_sequences(data / "tracking")


@pytest.fixture(scope="module")
def tracked(sequences):
    return [sequence.tracked() for sequence in sequences]


def ids_of(tracked):
    return [[result.track_ids for result in results] for results in tracked]


def test_accuracy_with_all_frames_and_with_a_third(sequences, tracked, tmp_path):
    pytest.importorskip("trackeval", reason="needs `pip install --no-deps trackeval`")
    whole = score(sequences, ids_of(tracked), tmp_path / "whole")
    assert whole["HOTA"] >= 54
    assert whole["IDF1"] >= 65
    thinned = [sequence.every(3) for sequence in sequences]
    third = score(thinned, ids_of(one.tracked() for one in thinned), tmp_path / "third")
    assert whole["HOTA"] - third["HOTA"] <= 3


def test_ids_are_the_same_on_every_numpy(tracked):
    """CI runs this on numpy 1.24 and on the newest. Retuning the tracker changes the digest."""
    ids = np.concatenate([frame for sequence in ids_of(tracked) for frame in sequence])
    assert hashlib.sha256(ids.astype("<i8").tobytes()).hexdigest()[:16] == "36dce1a464bacd0f"


def true_crossings(paths, x):
    """Rightward and leftward: the labelled people's changes of side, but for wobbles on `x`."""
    steps = []
    for path in paths:
        centres, widths = np.transpose(path)
        is_clear = abs(centres - x) >= widths / 4
        is_clear[[0, -1]] = is_clear.any()
        steps += np.diff((centres[is_clear] > x).astype(int)).tolist()
    steps = np.array(steps)
    return (steps > 0).sum(), (steps < 0).sum()


def counted(results, x):
    line = Line((x, 0), (x, results[0].image_size[0]))
    for result in results:
        line.update(result)
    line.finish()
    return line.counts["in"].total(), line.counts["out"].total()


def test_crossings_are_near_the_ground_truths(sequences, tracked):
    truth, ours = [], []
    for sequence, results in zip(sequences, tracked, strict=True):
        paths = defaultdict(list)
        for person, left, _, width, _, is_scored, kind, _ in np.vstack(sequence.truth).tolist():
            if is_scored and kind == 1:
                paths[person].append((left + width / 2, width))
        for x in sequence.size[1] * np.array([0.25, 0.5, 0.75]):
            truth += true_crossings(paths.values(), x)
            ours += counted(results, x)
    errors = np.subtract(ours, truth)
    assert abs(errors.sum()) <= 0.1 * sum(truth)
    assert abs(errors).sum() <= 0.2 * sum(truth)
