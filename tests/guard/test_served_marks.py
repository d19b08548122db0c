"""The marks on served rows, against what the store later says of the same samples."""

from contextlib import closing

import pyarrow as pa
import pytest
from support import SPEC, START, S, query, random_ticks, rows, table

import streamguard as sg
from streamguard.guard.admission import LIVE
from streamguard.guard.guard import open_ingress

LABEL = {"horizon": "4s", "max_gap": "5s"}
VARIANTS = {
    "quotes": {},
    "trades": {"price": "trade", "features": {"count": {"kind": "tick_count", "window": "1s"}}},
    "hours": {"hours": {"timezone": "America/New_York", "open": "09:00", "close": "09:01"}},
    "waiting": {"features": {"rate": {"kind": "external", "max_age": "1h"}}, "max_lag": "1s"},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_marks_agree_with_the_stored_quotes_and_gaps(path, name):
    ticks, served, reader = random_ticks(4, 400), [], sg.TickReader(time_unit="ns")
    value = {"name": ["rate"], "value": [1.0], "known_at": [START]}
    spec = sg.Spec.from_dict(SPEC | {"label": LABEL} | VARIANTS[name])
    for part in (ticks[:200], ticks[200:]):
        with closing(open_ingress(path, spec)) as ingress:
            ingress.start_serving(lambda fresh: served.extend(rows(fresh)), marks=True)
            ingress.admit(reader.read(pa.table(value)), LIVE)
            for start in range(0, len(part), 25):
                ingress.admit(reader.read(table(part[start : start + 25])), LIVE)
                ingress.report_gap("A" if start == 50 else [])
                ingress.serve()
    prices = query(path, f"FROM {'trades' if name == 'trades' else 'quotes'} WHERE reason IS NULL")
    gaps = query(path, "FROM gaps")
    for row in served:
        own = [
            [each for each in found if each["symbol"] == row["symbol"]] for found in (prices, gaps)
        ]
        last = max(price["time"] for price in own[0] if price["time"] < row["t0"])
        assert row["quote_age_seconds"] == (row["t0"] - last) / S
        assert row["in_gap"] == any(g["start_time"] < row["t0"] <= g["end_time"] for g in own[1])
    assert {row["in_gap"] for row in served} == {False, True}
