"""`sg.compute` gives what `ingest` stores, whichever way the ticks come."""

import tempfile
import warnings

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SPEC, START, S, dirty_ticks, query, quote, steady

import streamguard as sg
from streamguard.sources import merge
from streamguard.sources.simulation import simulate
from streamguard.store.head import read_head

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLEANING = {"cleaning": {"updates": 5}}
OTHER = {"kind": "momentum", "window": "2s", "symbol": "B"}
FLOW = {"kind": "trade_flow", "window": "2s"}
SPECS = {
    "plain": SPEC | CLEANING,
    "ticks": SPEC | CLEANING | {"sampling": {"ticks": 1}},
    "uncleaned": SPEC | {"cleaning": False},
    "hours": SPEC | CLEANING | {"hours": {"timezone": "UTC", "open": "13:01", "close": "13:04"}},
    "others": SPEC
    | CLEANING
    | {"features": {"b": OTHER, "flow": FLOW, "b_flow": FLOW | {"symbol": "B"}}},
    "trades": SPEC | CLEANING | {"price": "trade", "features": {"flow": FLOW}},
}


def table(ticks):
    names = dict.fromkeys(name for tick in ticks for name in tick)
    return pa.table({name: [tick.get(name) for tick in ticks] for name in names})


def by_kind(ticks, kinds=("bid", "price", "factor")):
    return [table(own) for kind in kinds if (own := [t for t in ticks if kind in t])]


def saved(folder, tables):
    for number, each in enumerate(tables):
        pq.write_table(each, folder / f"{number}.parquet")
    return [folder / f"{number}.parquet" for number in range(len(tables))]


def stored(path):
    found = sg.open(path).sql("FROM samples ORDER BY t0, symbol")
    assert len(found) > 20
    return found


@pytest.fixture
def in_small_batches(monkeypatch):
    monkeypatch.setattr(merge, "BATCH_ROWS", 128)
    monkeypatch.setattr(merge, "_FEWEST_APART", 0)


@pytest.mark.parametrize("name", SPECS)
def test_tables_and_files_give_the_stored_bits(tmp_path, path, name):
    spec, ticks = sg.Spec.from_dict(SPECS[name]), dirty_ticks(5, 1500, "BA")
    files = saved(tmp_path, tables := by_kind(ticks))
    sg.ingest(path, files, spec)
    frames = [pl.from_arrow(tables[0]), *(each.to_pandas() for each in tables[1:])]
    for given in (files, str(tmp_path / "*.parquet"), tables, tuple(frames), table(ticks), ticks):
        assert sg.compute(given, spec).equals(stored(path))


@pytest.mark.parametrize("name", SPECS)
def test_trades_ahead_of_their_quotes_change_no_bit(tmp_path, path, name, in_small_batches):
    spec = sg.Spec.from_dict(SPECS[name])
    for seed in range(2, 4):
        ticks = dirty_ticks(seed, 1000)
        ticks = [t for n, t in enumerate(ticks) if "factor" not in t or n // 200 == seed % 5]
        kinds = ("bid", "price", "factor") if seed % 2 else ("factor", "price", "bid")
        assert sg.compute(by_kind(ticks, kinds), spec).equals(sg.compute(table(ticks), spec))
    sg.ingest(path, saved(tmp_path, by_kind(ticks)), spec)
    with sg.Guard(tmp_path / "pushed", spec) as guard:
        guard.push(table(ticks))
    sg.rebuild(path, tmp_path / "rebuilt")
    assert stored(path).equals(stored(tmp_path / "pushed"))
    assert stored(path).equals(stored(tmp_path / "rebuilt"))
    assert sg.verify(path, replay=True).ok
    ahead = (
        "FROM trades t JOIN quotes q ON t.symbol = q.symbol AND t.seq < q.seq AND t.time > q.time"
    )
    assert bool(query(path, f"{ahead} LIMIT 1")) == (name != "trades")


def test_large_files_keep_quotes_and_trades_in_segments_of_their_own(tmp_path, path):
    spec = sg.Spec.from_dict(SPEC | {"sampling": {"every": "10s"}})
    ticks = simulate(["A", "B"], START, 480_000, 200)
    both = [
        ticks.select(["time", "symbol", *names]).drop_null()
        for names in (["bid", "ask", "bid_size", "ask_size"], ["price", "size", "side"])
    ]
    sg.ingest(path, saved(tmp_path, both), spec)
    largest = max(read_head(path).segments_of("ticks"), key=lambda segment: segment.rows)
    assert "price" not in pq.read_schema(path / largest.path).names
    (path / "checkpoint.npz").unlink()
    later = simulate(["A", "B"], ticks["time"][-1].value + 1, 10_000, 200)
    with sg.Guard(path) as guard:
        guard.push(later)
    sg.rebuild(path, tmp_path / "rebuilt")
    expected = sg.compute(pa.concat_tables([ticks, later]), spec)
    assert expected.equals(stored(path)) and expected.equals(stored(tmp_path / "rebuilt"))


def test_custom_features_external_values_and_books(tmp_path, path, in_small_batches):
    (tmp_path / "own.py").write_text(
        "import streamguard as sg\n\n@sg.feature(window='3s')\n"
        "def span(mid):\n    return mid.max() - mid.min() if len(mid) else 0.0\n"
    )
    (tmp_path / "spec.toml").write_text(
        "book_depth = 2\n[features]\nspan = { function = 'own.py:span' }\n"
        "rate = { kind = 'external', series = 'rate', max_age = '1m' }\n"
        "depth = { kind = 'depth_imbalance', levels = 2 }\n"
    )
    books = [
        {"time": q["time"], "symbol": "X", "snapshot": True}
        | {"bids": [[q["bid"], 1.0 + n % 3], [99.0, 2.0]], "asks": [[q["ask"], 2.0], [101.0, 1.0]]}
        for n, q in enumerate(steady(0, 200))
    ]
    values = [{"name": "rate", "known_at": START + n * 7 * S, "value": n / 8} for n in range(40)]
    spec, tables = sg.Spec.load(tmp_path / "spec.toml"), [table(books), table(values)]
    sg.ingest(path, saved(tmp_path, tables), spec)
    found = sg.compute(tables, spec)
    assert found.equals(stored(path))
    assert all(len(found[name].unique()) > 2 for name in spec.features)


def test_a_table_may_be_in_any_order_and_leaves_nothing_behind(
    tmp_path, monkeypatch, in_small_batches
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spec = sg.Spec.from_dict(SPECS["others"])
    a, b = steady(0, 400, "A"), steady(0, 400, "B")
    expected = sg.compute(sorted(a + b, key=lambda tick: tick["time"]), spec)
    assert len(expected) > 700
    for given in (a + b, b + a, a[400:] + b + a[:400], [table(a[400:] + a[:400]), table(b)]):
        assert sg.compute(given, spec).equals(expected)
    assert list(tmp_path.iterdir()) == []


def test_a_symbol_that_stops_gives_nulls(tmp_path, path):
    spec = sg.Spec.from_dict(SPECS["others"] | {"max_lag": "10s"})
    tables = [table(steady(0, 200, "A")), table(steady(0, 50, "B"))]
    sg.ingest(path, saved(tmp_path, tables), spec)
    found = sg.compute(tables, spec)
    assert found.equals(stored(path)) and found["t0"][-1].value > START + 190 * S
    assert found["b"][-100:].null_count == 100


@pytest.mark.parametrize("names", [["X"] * 3, ["AB", "AB", "AC"], ["A", "AA", "A"], ["L" * 20] * 3])
def test_symbols_may_be_any_kind_of_text(names):
    ticks = table([tick | {"symbol": names[n // 1700]} for n, tick in enumerate(steady(0, 2550))])
    frame, plain = pl.from_arrow(ticks), ticks["symbol"]
    expected = sg.compute(ticks.set_column(1, "symbol", plain.dictionary_encode()))
    assert set(expected["symbol"].to_pylist()) == set(names)
    for given in (
        ticks,
        pa.concat_tables([table([quote(-1, 1, "other")]), ticks]).combine_chunks()[1:],
        ticks.set_column(1, "symbol", plain.cast(pa.large_string())),
        ticks.to_pandas().astype({"symbol": "category"}),
        frame,
        frame.cast({"symbol": pl.Categorical}),
        frame.cast({"symbol": pl.Enum(["unused", *set(names)])}),
    ):
        assert sg.compute(given).equals(expected)


def test_a_reader_applies_to_tables():
    ticks = table(steady(0, 100))
    renamed = ticks.drop_columns("symbol").rename_columns({"bid": "kauf"})
    reader = sg.TickReader(symbol="X", columns={"bid": "kauf"})
    assert sg.compute(renamed, reader=reader).equals(sg.compute(ticks))
    with pytest.raises(sg.InputError, match="has no effect"):
        sg.compute(ticks, reader=sg.TickReader(symbol="Y"))


QUOTES = table(steady(0, 100))
TRADES = table(
    [{"time": START + n * S, "symbol": "X", "price": 100.0, "size": 1.0} for n in range(99)]
)


@pytest.mark.parametrize(
    ("ticks", "message"),
    [
        ([], "no ticks"),
        (QUOTES[:0], "no ticks"),
        (5, "int is not a table"),
        (None, "NoneType is not a table"),
        ("absent.csv", "no such file"),
        ([QUOTES, "trades.csv"], "either tables or files"),
        (QUOTES.drop_columns("time"), "the table: .*time"),
        ([QUOTES, table([quote(1, 100), quote(2, 100) | {"symbol": None}])], "table 2: row 2"),
        ([QUOTES, TRADES, TRADES.set_column(2, "price", [[100.01] * 99])], "table 2.*table 3"),
    ],
)
def test_bad_input_is_named(ticks, message):
    with pytest.raises(sg.InputError, match=message):
        sg.compute(ticks)


def test_a_spec_must_be_one():
    with pytest.raises(sg.InputError, match=r"Spec\.load"):
        sg.compute(QUOTES, "spec.toml")


@pytest.mark.parametrize(
    ("ticks", "features", "message"),
    [
        ([*steady(0, 100), quote(100, -1)], {}, "Ignored 1 of 201 ticks: 1 not_positive"),
        (QUOTES[:4], {}, "no sample of X"),
        (TRADES, {}, 'price = "trade"'),
        (QUOTES, {"i": {"kind": "imbalance"}}, "Every value of i is null"),
        (QUOTES, {"flow": FLOW}, "no trades, so there is nothing in flow"),
        (QUOTES, {"b": OTHER}, "Left out .* samples .* B"),
        (steady(0, 20) + steady(200, 220), {}, "censored"),
    ],
)
def test_what_is_left_out_or_empty_is_told(ticks, features, message):
    spec = sg.Spec.from_dict(SPEC | {"features": features})
    with pytest.warns(UserWarning, match=message):
        found = sg.compute(ticks, spec)
    assert found.column_names[:2] == ["symbol", "t0"] and found.column_names[11:] == [*features]


def test_clean_ticks_give_no_warning():
    with warnings.catch_warnings(action="error"):
        sg.compute([QUOTES, TRADES], sg.Spec.from_dict(SPEC | {"features": {"flow": FLOW}}))
