"""A query's result as text. DuckDB writes the values, so that times keep their nanoseconds."""

import csv
import re
import sys

import duckdb

from streamguard.cli.output import note
from streamguard.core.text import table
from streamguard.store.sql import literal

_TABLE_ROWS = 1000


def print_result(result: duckdb.DuckDBPyRelation, form: str) -> None:
    names, kinds = result.columns, [str(kind) for kind in result.types]
    cells = [_readable(f"#{position}", kind) for position, kind in enumerate(kinds, 1)]
    if form == "json":
        return _print_json(result, names, kinds, cells)
    if form == "csv":
        # A spreadsheet would run text that starts like a formula.
        cells = [
            f"regexp_replace({cell}, '^([=+@\\t\\r-])', '''\\1')" if kind == "VARCHAR" else cell
            for cell, kind in zip(cells, kinds, strict=True)
        ]
    text = result.select(", ".join(f"({cell})::VARCHAR" for cell in cells))
    if form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(re.sub(r"^([=+@\t\r-])", r"'\1", name) for name in names)
        writer.writerows(text.iter_rows())
        return
    rows = text.limit(_TABLE_ROWS + 1).fetchall()
    shown = [["NULL" if cell is None else cell for cell in row] for row in rows[:_TABLE_ROWS]]
    is_number = [bool(re.search("INT$|DOUBLE|FLOAT|INTEGER|DECIMAL", kind)) for kind in kinds]
    print(table(names, shown, is_number))
    if len(rows) > _TABLE_ROWS:
        note(f"Only the first {_TABLE_ROWS:,} rows are shown. --format csv or json gives them all.")


def _readable(column: str, kind: str) -> str:
    if kind in ("TIMESTAMPTZ_NS", "TIMESTAMP WITH TIME ZONE"):
        return f"replace(replace({column}::VARCHAR, ' ', 'T'), '+00', 'Z')"
    return column


def _print_json(
    result: duckdb.DuckDBPyRelation, names: list[str], kinds: list[str], cells: list[str]
) -> None:
    # JSON has no NaN or infinity.
    pairs = ", ".join(
        f"{literal(name)}, "
        + (f"if(isfinite({cell}), {cell}, NULL)" if kind in ("DOUBLE", "FLOAT") else cell)
        for name, kind, cell in zip(names, kinds, cells, strict=True)
    )
    separator = "["
    for (row,) in result.select(f"json_object({pairs})").iter_rows():
        sys.stdout.write(separator + row)
        separator = ",\n"
    print("[]" if separator == "[" else "]")
