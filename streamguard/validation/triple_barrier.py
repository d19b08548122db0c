"""Triple-barrier labels on plain arrays, by the streaming engine's own kernel parts."""

from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, frozen, make_table, to_arrow, to_text
from streamguard.engine import layout as at
from streamguard.engine.barriers import label_prices
from streamguard.ticks import codes
from streamguard.validation import inputs

_NARROWEST, _WIDEST = 1e-6, 1e9  # as for a spec's barriers


def _barrier(bps: Any, name: str, rows: int) -> Array:
    if bps is None:
        return np.zeros(1)
    if isinstance(bps, float | int) and _NARROWEST <= bps <= _WIDEST:
        return np.array([bps * at.BPS])
    column, rows = ([bps], 1) if isinstance(bps, Real) else (bps, rows)
    values = inputs.read_numbers(column, name, rows)
    return inputs.require_between(values, name, _NARROWEST, _WIDEST) * at.BPS


def triple_barrier(
    time: Any,
    price: Any,
    t0: Any,
    *,
    horizon: Any,
    take_profit_bps: Any = None,
    stop_loss_bps: Any = None,
    max_gap: Any = None,
) -> pa.Table:
    """A label for each `t0`, in the order given, from one symbol's prices.

    The entry is the last price *before* `t0`. A barrier is a number, an array with one for each
    label, or None. A label is `open` if the prices end before its horizon does, even if it touched
    a barrier. It is `censored` if it has no entry, or if two prices in its life are more than
    `max_gap` apart. Both kinds have null `t1`, `ret` and `label`.
    """
    starts = inputs.read_times(t0, "t0")
    clock = inputs.read_clock(time, "time", starts)
    prices = inputs.read_prices(price, clock, "time")
    rows = len(starts.values)
    upper = _barrier(take_profit_bps, "take_profit_bps", rows)
    lower = _barrier(stop_loss_bps, "stop_loss_bps", rows)
    barriers = np.empty((max(len(upper), len(lower)), 2))
    barriers[:, 0], barriers[:, 1] = upper, lower
    order = slice(None) if starts.in_order else np.argsort(starts.values, kind="stable")
    output = label_prices(
        clock.values,
        prices,
        frozen(starts.values[order]),
        barriers[order] if len(barriers) > 1 else barriers,
        starts.length(horizon, "horizon", 1),
        at.FOREVER if max_gap is None else starts.length(max_gap, "max_gap", 1),
    )
    integers, floats = output.integers, output.floats
    if not starts.in_order:
        integers[:, order], floats[:, order] = integers.copy(), floats.copy()
    outcome = integers[at.OUTCOME]
    matured = outcome != codes.OPEN
    known = matured & (outcome != codes.CENSORED)
    return make_table(
        {
            "t0": starts.column(starts.values.copy()),
            "t1": starts.column(integers[at.T1], known),
            "known_time": starts.column(integers[at.KNOWN_TIME], matured),
            "outcome": to_text(outcome, codes.OUTCOMES),
            "ret": to_arrow(floats[at.RET], valid=known),
            "label": to_arrow(integers[at.LABEL_SIGN].astype(np.int8), valid=known),
            "uniqueness": to_arrow(floats[at.UNIQUENESS], valid=known),
        }
    )
