"""The stored tables and their SQL types. A segment may leave out a column that is all null."""

from streamguard.spec.spec import SAMPLE_COLUMNS, Spec

_TIME = "TIMESTAMPTZ_NS"
_COLUMNS = {
    "ticks": {
        "symbol": "VARCHAR",
        "time": _TIME,
        "seq": "BIGINT",
        "kind": "TINYINT",
        "reason": "TINYINT",
        "recv_time": _TIME,  # null where it equals `time`
        "event_time": _TIME,
        "arrival_time": _TIME,
        **dict.fromkeys(("bid", "ask", "bid_size", "ask_size", "price", "size"), "DOUBLE"),
        "side": "TINYINT",
        "source": "VARCHAR",
        "source_seq": "BIGINT",
        "lost": "BIGINT",
        **dict.fromkeys(("bid_prices", "bid_sizes", "ask_prices", "ask_sizes"), "DOUBLE[]"),
        "last_update": "BIGINT",
        "value": "DOUBLE",
        "owner": "VARCHAR",
    },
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
        "t0": _TIME,
        "matures_after": _TIME,
        "censored": "BOOLEAN",
    },
    "gaps": {
        "symbol": "VARCHAR",
        "start_time": _TIME,
        "end_time": _TIME,
        "cause": "VARCHAR",
        "lost": "BIGINT",
    },
    "folds": {
        "fold": "BIGINT",
        "cutoff": _TIME,
        "test_start": _TIME,
        "train_rows": "BIGINT",
        "behind": "VARCHAR",  # a JSON array of symbols
    },
    "rejected": {"arrival_time": _TIME, "topic": "VARCHAR", "reason": "VARCHAR", "payload": "BLOB"},
    "files": {"name": "VARCHAR", "sha256": "VARCHAR"},
    "commits": {"sha256": "VARCHAR", "record": "VARCHAR"},
}
TABLES = tuple(_COLUMNS)
REPLACED = ("open_labels", "books", "waiting")  # Each commit writes these afresh.
# The column whose range each segment records, so that a reader can pass over whole files.
TIME_COLUMN = {"ticks": "time", "samples": "t0"}


def columns_of(table: str, spec: Spec) -> dict[str, str]:
    features = dict.fromkeys(spec.features if table in ("samples", "open_labels") else (), "DOUBLE")
    return _COLUMNS[table] | features | {"snapshot": "BIGINT"}
