"""Top-1 and top-5 accuracy."""

from collections import defaultdict
from collections.abc import Sequence

from edgerun.results.result import Result
from edgerun.tools.evaluate.classes import Matching
from edgerun.tools.evaluate.dataset import Sample
from edgerun.tools.evaluate.report import Scores

TOP_K = 5


class RankScorer:
    """An image's class competes with all of the model's, in the data set or not."""

    notes: Sequence[str] = ()

    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self._ranks: dict[int, list[int]] = defaultdict(list)

    def add(self, sample: Sample, result: Result) -> None:
        truth = sample.truths[0].class_id
        guesses = [self._matching.ids.get(guess) for guess in result.class_ids.tolist()]
        self._ranks[truth].append(guesses.index(truth) if truth in guesses else TOP_K)

    def scores(self) -> dict[str, Scores]:
        overall = _accuracy([rank for ranks in self._ranks.values() for rank in ranks])
        names = self._matching.names
        by_class = [(names[c], _accuracy(ranks)) for c, ranks in sorted(self._ranks.items())]
        return {"images": Scores(overall, by_class)}


def _accuracy(ranks: Sequence[int]) -> dict[str, float]:
    return {f"top-{k}": sum(rank < k for rank in ranks) / len(ranks) for k in (1, TOP_K)}
