"""Checking anyone's split: which training rows leak, and why."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, make_table, to_arrow, to_text
from streamguard.core.errors import InputError
from streamguard.validation.groups import MAX_SPLITS
from streamguard.validation.inputs import read_rows
from streamguard.validation.purging import Labels

REASONS = {
    "in_test": "it is also a test row",
    "overlap": "its label overlaps that of test row {}",
    "embargo": "it starts within the embargo after test row {}",
}
_ROWS_SHOWN = 5


@dataclass(frozen=True, repr=False)
class SplitAudit:
    """`leaks` has a row for each split's leaking training rows, with a test row that each meets.

    `unused` counts, for each split, the rows that were left out but would not have leaked.
    """

    leaks: pa.Table
    train_rows: list[int]
    unused: list[int]

    @property
    def ok(self) -> bool:
        return len(self.leaks) == 0

    def __repr__(self) -> str:
        lines = [f"{len(self.leaks):,} of {sum(self.train_rows):,} training rows leak"]
        first = self.leaks.select(["split", "row", "reason", "test_row"])[:_ROWS_SHOWN]
        for leak in first.to_pylist():
            why = REASONS[leak["reason"]].format(leak["test_row"])
            lines.append(f"  split {leak['split']}, row {leak['row']}: {why}")
        if len(self.leaks) > _ROWS_SHOWN:
            lines.append(f"  and {len(self.leaks) - _ROWS_SHOWN:,} more, in .leaks")
        return "\n".join(lines)


def _witnesses(labels: Labels, test: Array, rows: Array) -> Array:
    """For each row, the test row that ends last among those that start by the row's end."""
    test = test[np.argsort(labels.t0[test], kind="stable")]
    ends = labels.information_ends[test]
    records = test[ends == np.maximum.accumulate(ends)]
    return records[np.searchsorted(labels.t0[records], labels.information_ends[rows], "right") - 1]


def _audit(labels: Labels, splits: Any) -> SplitAudit:
    tables, train_rows, unused = [], [], []
    for number, (train, test) in enumerate(splits):
        if number == MAX_SPLITS:
            raise InputError(f"there are over {MAX_SPLITS:,} splits, the limit. Audit fewer")
        trained = read_rows(train, "train", len(labels))
        split = labels.around_rows(test)
        reasons = np.full(len(labels), -1, np.int8)
        for reason, rows in enumerate((split.test, split.purged, split.embargoed)):
            reasons[rows] = reason
        rows = np.flatnonzero(trained & (reasons >= 0))
        met = np.where(reasons[rows] == 0, rows, _witnesses(labels, split.test, rows))
        columns = {
            "split": to_arrow(np.full(len(rows), number)),
            "row": to_arrow(rows),
            "reason": to_text(reasons[rows], list(REASONS)),
            "test_row": to_arrow(met),
        }
        for prefix, chosen in (("", rows), ("test_", met)):
            columns[f"{prefix}t0"] = labels.times.column(labels.t0[chosen])
            columns[f"{prefix}t1"] = labels.times.column(labels.information_ends[chosen])
        tables.append(make_table(columns))
        train_rows.append(int(trained.sum()))
        unused.append(int((~trained & (reasons < 0)).sum()))
    if not tables:
        raise InputError("there are no splits to audit. A generator of them can be read only once")
    return SplitAudit(pa.concat_tables(tables), train_rows, unused)


def audit_split(
    t0: Any, t1: Any, *, train: Any, test: Any, embargo: Any, horizon: Any = None
) -> SplitAudit:
    """Check one split, given as row numbers or masks."""
    return _audit(Labels(t0, t1, embargo, horizon), [(train, test)])


def audit_splitter(
    cv: Any,
    *,
    t0: Any,
    t1: Any,
    embargo: Any,
    horizon: Any = None,
    X: Any = None,
    y: Any = None,
    groups: Any = None,
) -> SplitAudit:
    """Check a scikit-learn splitter, or pairs of training and test rows."""
    labels = Labels(t0, t1, embargo, horizon)
    if isinstance(cv, str | int):
        raise InputError(f"cv is {cv!r}; give a splitter such as KFold(5), or (train, test) pairs")
    if hasattr(cv, "split"):
        cv = cv.split(np.zeros((len(labels), 1)) if X is None else X, y, groups)
    return _audit(labels, cv)
