"""Batches with a little of their neighbours, since a trade's twin may lie just across the cut."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import concat, to_arrow, with_columns
from streamguard.core.times import SECOND
from streamguard.ticks.batches import sort_times

IS_MARGIN = "is_margin"
_WIDTH = 3 * SECOND


def with_margins(
    batches: Iterable[pa.Table], wanted: Callable[[pa.Table], bool]
) -> Iterator[pa.Table]:
    """Takes batches in time order. In the `wanted` ones, IS_MARGIN marks the neighbours' rows."""
    coming, before, ahead = filter(len, batches), list[pa.Table](), deque[pa.Table]()
    while (batch := ahead.popleft() if ahead else next(coming, None)) is not None:
        end = int(sort_times(batch)[-1])
        if wanted(batch):
            while not ahead or sort_times(ahead[-1])[-1] <= end + _WIDTH:
                if (following := next(coming, None)) is None:
                    break
                ahead.append(following)
            after = [part[: _count_until(part, end + _WIDTH)] for part in ahead]
            wide, start = concat([*before, batch, *after]), sum(map(len, before))
            is_margin = np.ones(len(wide), np.int8)
            is_margin[start : start + len(batch)] = 0
            yield with_columns(wide, **{IS_MARGIN: to_arrow(is_margin)}).combine_chunks()
        else:
            yield batch
        tails = (part[_count_until(part, end - _WIDTH) :] for part in (*before, batch))
        before = list(filter(len, tails))


def _count_until(ticks: pa.Table, time: int) -> int:
    return int(np.searchsorted(sort_times(ticks), time, "right"))
