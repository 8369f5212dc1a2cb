"""The MOT17 sequences in the test data's `tracking/`, and TrackEval's scores for ids on them."""

import configparser
import contextlib
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgerun import Result, Tracker


@dataclass
class Sequence:
    name: str
    rate: float
    size: tuple  # height, width
    detections: list  # a frame each: rows of left, top, width, height, score
    truth: list  # a frame each: rows of id, left, top, width, height, is scored, class, visibility

    def every(self, step):
        """With all but each `step`th frame dropped."""
        kept = self.detections[::step], self.truth[::step]
        return Sequence(self.name, self.rate / step, self.size, *kept)

    def results(self):
        return [self._result(rows[:, :4], rows[:, 4]) for rows in self.detections]

    def tracked(self):
        tracker = Tracker()
        return [tracker.update(one, i / self.rate) for i, one in enumerate(self.results())]

    def _result(self, boxes, scores):
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        rows = {"scores": scores, "class_ids": np.zeros(len(scores)), "boxes": corners}
        return Result.from_arrays(self.size, names=["person"], **rows)


def load_sequences(folder):
    return [_load(path) for path in sorted(Path(folder).glob("MOT17-*"))]


def _load(folder):
    parser = configparser.ConfigParser()
    parser.read(folder / "seqinfo.ini")
    info = parser["Sequence"]
    found, truth = (np.loadtxt(folder / name, delimiter=",") for name in ("det.txt", "gt.txt"))
    frames = range(1, int(info["seqLength"]) + 1)
    found[:, 0] -= found[:, 0].max() - len(frames)  # the truth covers only the second half
    found = found[found[:, 6] > 0.1]
    return Sequence(
        folder.name,
        float(info["frameRate"]),
        (int(info["imHeight"]), int(info["imWidth"])),
        [found[found[:, 0] == frame, 2:7] for frame in frames],
        [truth[truth[:, 0] == frame, 1:] for frame in frames],
    )


def score(sequences, ids, folder):
    """HOTA, IDF1 and MOTA in percent. `ids` has, for each sequence and frame, one for each row.

    The detections' own boxes are scored, but for those whose id is -1.
    """
    with contextlib.redirect_stdout(io.StringIO()):  # it lists the optional packages that it lacks
        from trackeval import datasets, metrics

    (folder / "tracker").mkdir(parents=True)
    for sequence, own in zip(sequences, ids, strict=True):
        _save(folder / f"{sequence.name}.txt", sequence.truth)
        rows = [np.column_stack(pair) for pair in zip(own, sequence.detections, strict=True)]
        _save(folder / "tracker" / f"{sequence.name}.txt", [r[r[:, 0] >= 0] for r in rows])
    dataset = datasets.MotChallenge2DBox(
        {
            "GT_FOLDER": str(folder),
            "GT_LOC_FORMAT": "{gt_folder}/{seq}.txt",
            "TRACKERS_FOLDER": str(folder),
            "TRACKERS_TO_EVAL": ["tracker"],
            "TRACKER_SUB_FOLDER": "",
            "SKIP_SPLIT_FOL": True,
            "SEQ_INFO": {sequence.name: len(sequence.truth) for sequence in sequences},
            "PRINT_CONFIG": False,
        }
    )
    data = {
        name: dataset.get_preprocessed_seq_data(
            dataset.get_raw_seq_data("tracker", name), "pedestrian"
        )
        for name in dataset.seq_list
    }
    scores, quiet = {}, {"PRINT_CONFIG": False}
    for key, kind in ("HOTA", metrics.HOTA), ("IDF1", metrics.Identity), ("MOTA", metrics.CLEAR):
        metric = kind(dict(quiet))
        each = {name: metric.eval_sequence(one) for name, one in data.items()}
        scores[key] = 100 * float(np.mean(metric.combine_sequences(each)[key]))
    return scores


def _save(path, frames):
    rows = [np.insert(rows, 0, number, axis=1) for number, rows in enumerate(frames, 1)]
    np.savetxt(path, np.vstack(rows), "%.10g", ",")
