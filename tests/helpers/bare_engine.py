"""The engine with no store around it."""

import numpy as np
import pyarrow as pa
from support import (
    rows,
    table,
)

import streamguard as sg
from streamguard.engine.driver import Engine
from streamguard.engine.grouping import by_symbol
from streamguard.ticks import codes
from streamguard.ticks.reader import TickReader


def in_layout(ticks):
    """Ticks as the engine gets them, in their order of arrival."""
    given = table([tick | {"factor": None} for tick in ticks]).drop_columns("factor")
    plain = TickReader(time_unit="ns").read(given)
    factors = pa.array([tick.get("factor") for tick in ticks], pa.float64())
    kinds = np.where([bool(tick.get("loss")) for tick in ticks], codes.LOSS, plain["kind"])
    kinds = np.where(factors.is_valid(), codes.ADJUSTMENT, kinds)
    plain = plain.drop_columns("kind").append_column("kind", pa.array(kinds, pa.int8()))
    return plain.append_column("factor", factors) if factors.null_count < len(ticks) else plain


def engine_samples(ticks, spec):
    found = []
    grouped, spans = by_symbol(in_layout(ticks))
    engine = Engine(sg.Spec.from_dict(spec), lambda batch: found.extend(rows(batch)))
    engine.run(engine.feed(grouped), spans)
    return sorted(found, key=lambda row: (row["t0"], row["symbol"]))
