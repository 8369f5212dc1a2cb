"""How a channels-last device tensor relates to the float network's tensor at the same place."""

import math
import operator
from itertools import accumulate

from edgerun.core.arrays import Shape


def channels_first(shape: Shape) -> Shape:
    return (shape[0], shape[-1], *shape[1:-1]) if len(shape) > 2 else shape


def readings(frame: Shape, original: Shape) -> set[bool]:
    """The values of `transposed` under which the unpadded `frame` can be `original`.

    A tensor such as (1,80,80,80) allows both, and one with its axes mixed up allows neither.
    """
    orders = {True: channels_first(frame), False: frame}
    exact = {transposed for transposed, shape in orders.items() if shape == original}
    return exact or {
        transposed for transposed, shape in orders.items() if _regroups(shape, original)
    }


def _regroups(first: Shape, second: Shape) -> bool:
    """Whether one shape comes from the other by merging neighbouring axes."""
    ours, theirs = ({1, *accumulate(shape, operator.mul)} for shape in (first, second))
    return math.prod(first) == math.prod(second) and (ours <= theirs or theirs <= ours)
