"""The stored tables and their SQL types. A segment may leave out a column that is all null."""

from streamguard.spec.spec import SAMPLE_COLUMNS, Spec
from streamguard.ticks import schema

_PLACE = {"symbol": "VARCHAR", "time": schema.TIME}
_COLUMNS = {
    "ticks": schema.STORED,
    "sessions": dict.fromkeys(
        (
            "opens",
            "closes",
            "next_open",
            "shift",
            "trading_open",
            "next_trading_open",
            "closed_before",
        ),
        "BIGINT",
    ),
    # These two are not read through SQL: level-2 books, and samples that lack a feature.
    "books": {},
    "waiting": {},
    "samples": SAMPLE_COLUMNS,
    "open_labels": {
        "symbol": "VARCHAR",
        "t0": schema.TIME,
        "matures_after": schema.TIME,
        "censored": "BOOLEAN",
    },
    "gaps": {
        "symbol": "VARCHAR",
        "start_time": schema.TIME,
        "end_time": schema.TIME,
        "cause": "VARCHAR",
        "lost": "BIGINT",
    },
    "outliers": {**_PLACE, "price": "DOUBLE", "size": "DOUBLE"},
    "units": {**_PLACE, "scale": "DOUBLE"},  # what prices are divided by from then on
    "unexplained": {**_PLACE, "factor": "DOUBLE"},
    "folds": {
        "fold": "BIGINT",
        "cutoff": schema.TIME,
        "test_start": schema.TIME,
        "train_rows": "BIGINT",
        "behind": "VARCHAR",  # a JSON array of symbols
    },
    "rejected": {
        "arrival_time": schema.TIME,
        "topic": "VARCHAR",
        "reason": "VARCHAR",
        "payload": "BLOB",
    },
    "files": {"name": "VARCHAR", "sha256": "VARCHAR", "details": "VARCHAR"},
    "commits": {"sha256": "VARCHAR", "record": "VARCHAR"},
}
TABLES = tuple(_COLUMNS)
REPLACED = ("open_labels", "books", "waiting")  # Each commit writes these afresh.
# The column whose range each segment records, so that a reader can pass over whole files.
TIME_COLUMN = {"ticks": "time", "samples": "t0"}


def columns_of(table: str, spec: Spec) -> dict[str, str]:
    features = dict.fromkeys(spec.features if table in ("samples", "open_labels") else (), "DOUBLE")
    return _COLUMNS[table] | features | {"snapshot": "BIGINT"}
