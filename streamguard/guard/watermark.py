"""The watermark, and which walk-forward cutoffs it has cleared."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.times import UNITS
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger, Schedule


def watermark(spec: Spec, ledger: Ledger) -> int | None:
    """The oldest clock within `max_lag` of the newest. It never moves back."""
    clocks = {name: clock for name, clock in ledger.clocks().items() if name not in spec.series}
    if not clocks or any(symbol not in clocks for symbol in spec.symbols):
        return ledger.watermark
    newest = max(clocks.values())
    oldest = min(clock for clock in clocks.values() if newest - clock <= spec.max_lag)
    if ledger.waiting_from is not None:
        oldest = min(oldest, ledger.waiting_from - 1)
    return oldest if ledger.watermark is None else max(oldest, ledger.watermark)


def count_rows(
    spec: Spec, calendar: Calendar, schedule: Schedule, t0: Array, known_time: Array
) -> None:
    """Enter new uncensored samples into the cutoffs that are still to clear."""
    every, train = int(spec.walk_forward.every), spec.walk_forward.train
    first = -(-known_time // every)
    if schedule.next_cutoff is not None:
        first = np.maximum(first, schedule.next_cutoff // every)
    if train is not None:
        beyond = calendar.later(t0, train) // every + 1
        in_some_set = first < beyond
        first = first[in_some_set]
        _tally(schedule.leaving, beyond[in_some_set], every)
    _tally(schedule.entering, first, every)


def clear(
    spec: Spec, calendar: Calendar, schedule: Schedule, watermark: int
) -> Iterator[tuple[int, int]]:
    """Pass each cutoff whose embargo is over. Yield those that add rows, with their row counts."""
    every, embargo = int(spec.walk_forward.every), spec.walk_forward_embargo
    cutoffs = range(
        (int(calendar.earlier(watermark, embargo)) - 30 * UNITS["d"]) // every * every,
        watermark + every + 1,
        every,
    )
    schedule.next_cutoff = cutoffs[
        bisect_right(cutoffs, watermark, key=lambda c: calendar.later(c, embargo))
    ]
    schedule.clears_at = int(calendar.later(schedule.next_cutoff, embargo))
    for cutoff in sorted(schedule.entering.keys() | schedule.leaving.keys()):
        if cutoff >= schedule.next_cutoff:
            break
        added = schedule.entering.pop(cutoff, 0)
        schedule.rows += added - schedule.leaving.pop(cutoff, 0)
        if added:
            yield cutoff, schedule.rows


def _tally(counts: dict[int, int], steps: Array, every: int) -> None:
    # Samples come in long runs with the same step, which are counted without a sort.
    starts = np.flatnonzero(np.diff(steps, prepend=steps[:1] - 1))
    lengths = np.diff(starts, append=len(steps))
    for step, length in zip(steps[starts].tolist(), lengths.tolist(), strict=True):
        counts[step * every] = counts.get(step * every, 0) + length
