"""Telling a column made from t0 alone from one made of data that the audit was not given.

No change to the ticks moves either. But only the first follows the ticks to another year.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.audit.altered_ticks import Ticks, is_number, replaced
from streamguard.audit.outputs import Comparison, PipelineOutput
from streamguard.core.arrow import to_arrow, to_numpy
from streamguard.core.times import UNITS

YEARS = 28  # after which dates fall on the same weekdays
SHIFT = (YEARS * 365 + YEARS // 4) * UNITS["d"]


def in_another_year(ticks: Ticks, start: int) -> pa.Table:
    """The ticks from `start` on, `SHIFT` later. The rest go, so that a join by position slips."""
    table, columns = ticks.table, {}
    for name, kind in zip(table.column_names, table.schema.types, strict=True):
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            columns[name] = pc.add(table[name], pa.scalar(SHIFT // UNITS["s"], pa.duration("s")))
            columns[name] = columns[name].cast(kind)
        elif name == ticks.plain["time"] and is_number(kind):
            stamps = to_numpy(table[name])
            unit = round(max(int(ticks.times.max()), 1) / max(float(stamps.max()), 1)) or 1
            columns[name] = to_arrow(
                stamps.astype(np.result_type(stamps, np.int64)) + SHIFT // unit
            )
        elif name == ticks.plain["time"]:
            columns[name] = pa.array(map(_later_text, table[name].to_pylist())).cast(kind)
    return replaced(table, columns).filter(to_arrow(ticks.times >= start))


def _later_text(stamp: str) -> str:
    return f"{int(stamp[:4]) + YEARS}{stamp[4:]}" if stamp[:4].isdecimal() else stamp


def is_constant(output: PipelineOutput, name: str) -> bool:
    values = output.values(name)
    return bool((values == values[0]).all())


def follows_the_calendar(comparison: Comparison, name: str, noise: float) -> bool:
    """Whether it is the same in another year or, like the year itself, off by a constant."""
    old, new = comparison.pairs(name)
    if len(old) * 4 < len(comparison.base.t0) or (np.isnan(old) != np.isnan(new)).any():
        return False
    offsets = (new - old)[~np.isnan(old)]
    return len(offsets) > 0 and bool(np.abs(offsets - offsets[0]).max() <= noise)
