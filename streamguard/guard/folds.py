"""The watermark, and the folds that it clears."""

from bisect import bisect_right
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, make_table, present, to_arrow, to_numpy, to_text
from streamguard.core.times import UNITS
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger, Schedule
from streamguard.store.segments import read_segment
from streamguard.store.writer import Writer


def clear_folds(writer: Writer, ledger: Ledger, refold_after: int | None) -> None:
    """Move the watermark, and stage the folds that it clears.

    With `refold_after`, the cutoffs later than that time are cleared again.
    """
    spec = writer.spec
    clocks = ledger.clocks()
    ledger.folds.watermark = _watermark(spec, ledger)
    if ledger.folds.watermark is None:
        return
    ledger.folds.purge_from = int(writer.calendar.earlier(ledger.folds.watermark, spec.horizon))
    if refold_after is not None:
        ledger.folds.schedule = Schedule()
        for segment in writer.head.segments + writer.written():
            if segment.table == "samples":
                count_rows(
                    spec, writer.calendar, ledger.folds.schedule, read_segment(writer.root, segment)
                )
    cleared = list(_cleared(spec, writer.calendar, ledger.folds.schedule, ledger.folds.watermark))
    if refold_after is not None:
        cleared = [(cutoff, rows) for cutoff, rows in cleared if cutoff > refold_after]
    if not cleared:
        return
    cutoffs, rows = np.array(cleared).T
    behind = [
        msgspec.json.encode(sorted(s for s, clock in clocks.items() if clock < cutoff)).decode()
        for cutoff, _ in cleared
    ]
    positions = np.arange(len(cleared))
    folds = {
        "fold": to_arrow(ledger.folds.count + 1 + positions),
        "cutoff": to_arrow(cutoffs, TIME),
        "test_start": to_arrow(writer.calendar.later(cutoffs, spec.walk_forward_embargo), TIME),
        "train_rows": to_arrow(rows),
        "behind": to_text(positions, behind).dictionary_decode(),
    }
    writer.stage("folds", make_table(folds))
    ledger.folds.count += len(cleared)
    ledger.folds.last_cutoff = cleared[-1][0]


def is_fold_due(spec: Spec, ledger: Ledger) -> bool:
    watermark, clears_at = _watermark(spec, ledger), ledger.folds.schedule.clears_at
    return watermark is not None and (clears_at is None or watermark >= clears_at)


def _watermark(spec: Spec, ledger: Ledger) -> int | None:
    """The oldest clock within `max_lag` of the newest. It never moves back."""
    clocks = {name: clock for name, clock in ledger.clocks().items() if name not in spec.series}
    if not clocks or any(symbol not in clocks for symbol in spec.symbols):
        return ledger.folds.watermark
    newest = max(clocks.values())
    oldest = min(clock for clock in clocks.values() if newest - clock <= spec.max_lag)
    if ledger.waiting.known_from is not None:
        oldest = min(oldest, ledger.waiting.known_from - 1)
    return oldest if ledger.folds.watermark is None else max(oldest, ledger.folds.watermark)


def count_rows(spec: Spec, calendar: Calendar, schedule: Schedule, samples: pa.Table) -> None:
    """Enter new uncensored samples into the cutoffs that are still to clear."""
    if "t1" not in samples.column_names:  # Read back, and all censored.
        return
    usable = present(samples["t1"])
    t0, known_time = (to_numpy(samples[name])[usable] for name in ("t0", "known_time"))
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


def _cleared(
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
