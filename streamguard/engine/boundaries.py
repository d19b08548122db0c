"""The watermark, and which walk-forward cutoffs it has cleared."""

from collections.abc import Iterator, Mapping

import numpy as np

from streamguard.columns import Array
from streamguard.ledger import Schedule
from streamguard.spec import Spec


def watermark(spec: Spec, clocks: Mapping[str, int], previous: int | None) -> int | None:
    """The oldest clock within `max_lag` of the newest. It never moves back."""
    if not clocks or any(symbol not in clocks for symbol in spec.symbols):
        return previous
    newest = max(clocks.values())
    oldest = min(clock for clock in clocks.values() if newest - clock <= spec.max_lag)
    return oldest if previous is None else max(oldest, previous)


def count_rows(spec: Spec, schedule: Schedule, t0: Array, known_time: Array) -> None:
    """Enter new uncensored samples into the cutoffs that are still to clear."""
    every, train = spec.walk_forward.every, spec.walk_forward.train
    first = -(-known_time // int(every))
    if schedule.next_cutoff is not None:
        first = np.maximum(first, schedule.next_cutoff // every)
    if train is not None:
        beyond = (t0 + int(train)) // int(every) + 1
        in_some_set = first < beyond
        first = first[in_some_set]
        _tally(schedule.leaving, beyond[in_some_set], every)
    _tally(schedule.entering, first, every)


def clear(spec: Spec, schedule: Schedule, watermark: int) -> Iterator[tuple[int, int]]:
    """Pass each cutoff whose embargo is over. Yield those that add rows, with their row counts."""
    every = spec.walk_forward.every
    last = (watermark - spec.walk_forward_embargo) // every * every
    for cutoff in sorted(schedule.entering.keys() | schedule.leaving.keys()):
        if cutoff > last:
            break
        added = schedule.entering.pop(cutoff, 0)
        schedule.rows += added - schedule.leaving.pop(cutoff, 0)
        if added:
            yield cutoff, schedule.rows
    schedule.next_cutoff = last + every


def _tally(counts: dict[int, int], steps: Array, every: int) -> None:
    # Samples come in long runs with the same step, which are counted without a sort.
    starts = np.flatnonzero(np.diff(steps, prepend=steps[:1] - 1))
    lengths = np.diff(starts, append=len(steps))
    for step, length in zip(steps[starts].tolist(), lengths.tolist(), strict=True):
        counts[step * every] = counts.get(step * every, 0) + length
