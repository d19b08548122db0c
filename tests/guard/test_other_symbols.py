"""Expressions that read other symbols, and the wait for those."""

import statistics

import pyarrow.parquet as pq
import pytest
from own_features import value
from support import START, S, dirty_ticks, query, quote, rows, samples, steady, table

import streamguard as sg

OWN = {
    "trend": "ewm(mid, '1s') / ago(mean(mid, '3s'), '1500ms') + std(order_flow, '4s')",
    "old": "previous(previous(price - previous(signed_volume))) + since_gap('6s')",
}
LABEL = {"horizon": "2s", "max_gap": "5s"}
LEAD = {
    "max_lag": "10s",
    "label": LABEL,
    "features": {"lead": "of('B', mid) - mid", "traded": "of('B', sum(size, '4s'))"},
    "walk_forward": {"every": "20s"},
}


def pushed(path, spec, *batches):
    for batch in batches:
        with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
            guard.push(table(batch))
    return samples(path)


def ingested(path, spec, *files):
    for ticks in files:
        file = path.with_name(f"{len(list(path.parent.iterdir()))}.parquet")
        pq.write_table(table(ticks), file)
        sg.ingest(path, file, sg.Spec.from_dict(spec), refold=True)
    return samples(path)


@pytest.mark.parametrize("sampling", [{"every": "1s"}, {"ticks": 1}])
def test_of_gives_a_symbols_own_values_in_any_order_of_loading(path, tmp_path, sampling):
    ticks = dirty_ticks(3, 700)
    features = OWN | {f"b_{name}": f"of('B', {name})" for name in OWN}
    spec = {"sampling": sampling, "label": LABEL, "features": features, "symbols": ["A", "B"]}
    found = pushed(path, spec, ticks)
    of_b = [row for row in found if row["symbol"] == "B"]
    assert sum(row["old"] is not None for row in of_b) > 30
    for row in of_b:
        assert [row[f"b_{name}"] for name in OWN] == pytest.approx([row[name] for name in OWN])
    a, b = ([tick for tick in ticks if tick["symbol"] == symbol] for symbol in "AB")
    assert pushed(tmp_path / "1", spec, b, a[:90], a[90:200], a[200:]) == found
    assert pushed(tmp_path / "2", spec, a, b[:90], b[90:200], b[200:]) == found
    assert sg.verify(path, replay=True, stops=30).faults == []


def test_cross_sections_nest_and_leave_out_stale_members(path):
    mids = {"A": 10, "B": 20, "C": 20, "D": 50, "X": 5}
    ticks = [
        quote(time, mid, symbol)
        for time in range(30)
        for symbol, mid in mids.items()
        if not (symbol == "D" and 5 < time < 25)
    ]
    features = {
        "z": "zscore_across(mid)",
        "rank": "rank_across(mid)",
        "flat": "zscore_across(0.1)",
        "nested": "ago(of('B', rank_across(mid * external('funding', '1h'))), '1s') + mid",
    }
    spec = {"label": LABEL, "symbols": list("ABCD"), "features": features}
    with sg.Guard(path, sg.Spec.from_dict(spec)) as guard:
        guard.push([value(-1, 1.0), value(0, -1.0, symbol="B"), value(99, 0.0), *ticks])
    found = {((row["t0"] - START) // S, row["symbol"]): row for row in samples(path)}
    for time, members, ranks in ((4, "ABCD", [0, 0.5, 0.5, 1]), (15, "ABC", [0, 0.75, 0.75])):
        values = [mids[symbol] for symbol in members]
        scores = [(v - statistics.mean(values)) / statistics.pstdev(values) for v in values]
        assert [found[time, symbol]["z"] for symbol in members] == pytest.approx(scores)
        assert [found[time, symbol]["rank"] for symbol in members] == ranks
        assert [found[time, "X"][name] for name in features] == [None, None, None, 5]
    assert {row["flat"] for row in found.values()} == {None}
    assert sg.verify(path, replay=True, stops=10).faults == []


def delisted(until):
    trades = [{"time": START + 20 * S, "symbol": "B", "price": p, "size": 1.0} for p in (100, 900)]
    return sorted(steady(0, until, "A") + steady(0, 20, "B") + trades, key=lambda t: t["time"])


def test_a_delisted_symbol_gives_nulls_and_stops_nothing(path):
    found = [row for row in ingested(path, LEAD, delisted(60)) if row["symbol"] == "A"]
    assert [row["lead"] is not None for row in found] == [True] * 20 + [False] * 33
    assert found[17]["traded"] == 1  # Its last trades are judged, though no quote follows them.
    assert ingested(path, LEAD, steady(60, 120, "A"))[-1]["t0"] == START + 117 * S
    status = sg.open(path).status()
    assert status["folds"] >= 4 and "B fell silent" in " ".join(status["notes"])
    with pytest.raises(sg.InputError, match=r"'B' fell silent.*streamguard rebuild"):
        ingested(path, LEAD, steady(100, 130, "B"))
    with pytest.raises(sg.InputError, match="'B' fell silent"):
        pushed(path, LEAD, steady(100, 130, "B"))
    assert sg.verify(path, replay=True, stops=10).faults == []
    found = ingested(path, LEAD, steady(125, 180, "B"), steady(120, 180, "A"))
    assert found[-1]["lead"] is not None and len(query(path, "FROM outliers")) == 1
    assert sg.verify(path, replay=True, stops=10).faults == []


def test_symbols_may_still_be_loaded_one_after_the_other(path, tmp_path):
    a, b = (steady(0, 120, symbol) for symbol in "AB")
    expected = ingested(tmp_path / "together", LEAD, a + b)
    assert ingested(path, LEAD, a[:120], b[:120], a[120:], b[120:]) == expected
    assert None not in {row["lead"] for row in expected}


def test_serving_goes_on_and_a_slow_feed_is_waited_for_again(path):
    served = []
    with sg.Guard(path, sg.Spec.from_dict(LEAD), lambda t: served.extend(rows(t))) as guard:
        ticks = delisted(50)
        for start in range(0, len(ticks), 10):
            guard.push(table(ticks[start : start + 10]))
        assert served[-1]["t0"] == START + 49 * S
        for time in range(50, 70):
            guard.push(steady(time, time + 1, "A"))
            guard.push(steady(time - 2, time - 1, "B"))
    late = query(path, "FROM quotes WHERE reason = 'late'")
    assert [(row["time"] - START) / S for row in late] == [48, 48.5, 49, 49.5, 50]
    by_key = {(row["symbol"], row["t0"]): row for row in served}
    stored = [{name: row[name] for name in served[0]} for row in samples(path)]
    assert [by_key[row["symbol"], row["t0"]] for row in stored] == stored
    assert stored[-1]["lead"] is not None
    (path / "checkpoint.npz").unlink()
    pushed(path, LEAD, steady(70, 80, "A") + steady(68, 80, "B"))
    assert sg.verify(path, replay=True, stops=20).faults == []


def test_a_broken_promise_changes_no_stored_row(path, tmp_path):
    ticks = sorted(steady(0, 30, "A") + steady(0, 30, "B"), key=lambda tick: tick["time"])
    with sg.Guard(path, sg.Spec.from_dict(LEAD), lambda _: None) as guard:
        guard.push(ticks[:60])
        guard.heartbeat(START + 18 * S, ["A", "B"])
        guard.push(ticks[60:])
    assert samples(path) == pushed(tmp_path / "plain", LEAD, ticks)


def test_a_night_is_no_silence(path):
    spec = LEAD | {"hours": {"timezone": "UTC", "open": "13:00", "close": "13:01"}}
    with sg.Guard(path, sg.Spec.from_dict(spec), lambda _: None) as guard:
        guard.push(steady(0, 60, "A") + steady(0, 60, "B"))
        guard.push(steady(86_400, 86_405, "A"))
        guard.push(steady(86_400, 86_405, "B"))
    assert query(path, "FROM quotes WHERE reason IS NOT NULL") == []
    assert None not in {row["lead"] for row in samples(path)}
