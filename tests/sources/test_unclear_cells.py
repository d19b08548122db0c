"""Cells that can be read in two ways are asked about."""

import polars as pl
import pyarrow as pa
import pytest
from support import query

import streamguard as sg


def test_a_point_among_whole_numbers_between_semicolons(path, tmp_path):
    rows = "13.05.2024 10:00:00;A;985;1.000\n13.05.2024 10:00:01;A;1.002;200\n"
    (file := tmp_path / "a.csv").write_text("time;symbol;price;size\n" + rows)
    with pytest.raises(sg.InputError, match="decimals or thousands"):
        sg.ingest(path, file)
    sg.ingest(path, file, reader=sg.TickReader(decimal=","))
    assert [row["price"] for row in query(path, "FROM trades ORDER BY seq")] == [985, 1002]


def test_a_short_fraction_after_a_colon(path, tmp_path):
    (file := tmp_path / "a.csv").write_text("time,symbol,price,size\n2024-05-13 10:00:00:5,A,9,1\n")
    with pytest.raises(sg.InputError, match="is not a time"):
        sg.ingest(path, file)


def test_a_polars_category_is_a_symbol():
    frame = pl.DataFrame({"time": [10**18], "symbol": ["A"], "bid": [1.0], "ask": [1.1]})
    ticks = sg.TickReader().read(pa.table(frame.cast({"symbol": pl.Categorical})))
    assert ticks["symbol"].to_pylist() == ["A"]
