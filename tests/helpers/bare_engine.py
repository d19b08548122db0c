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


def engine_samples(ticks, spec):
    plain = TickReader(time_unit="ns").read(table(ticks))
    kinds = np.where([bool(tick.get("loss")) for tick in ticks], codes.LOSS, plain["kind"])
    plain = plain.drop_columns("kind").append_column("kind", pa.array(kinds, pa.int8()))
    found = []
    grouped, spans = by_symbol(plain)
    engine = Engine(sg.Spec.from_dict(spec), lambda batch: found.extend(rows(batch)))
    engine.run(engine.feed(grouped), spans)
    return sorted(found, key=lambda row: (row["t0"], row["symbol"]))
