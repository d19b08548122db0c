"""The audit of a finished table: its split, its known-at times, and features that look too good."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.audit.altered_ticks import as_floats, is_number
from streamguard.audit.outputs import OUTCOME_COLUMNS
from streamguard.audit.pipelines import to_table
from streamguard.audit.reports import Breach, TableAudit
from streamguard.core.arrow import Array, from_text, present, to_arrow, to_numpy, with_columns
from streamguard.core.errors import InputError, RowError, option, suggestion
from streamguard.ticks.time_parser import TimeParser
from streamguard.validation.inputs import read_times
from streamguard.validation.split_audit import REASONS, audit_split
from streamguard.validation.weights import effective_sample_size

SUSPICIOUS_CORRELATION = 0.5
_STANDARD_ERRORS = 4
_MOST_SETS = 100
_KNOWN_AT = "known_at"
_NOT_SETS = ("", "purged", "embargoed", "unused")


def audit_table(
    table: Any,
    *,
    split: str | None = None,
    embargo: Any = None,
    label: str | None = None,
    known_at: Mapping[str, str] | None = None,
    ignore: Iterable[str] = (),
) -> TableAudit:
    """`split` and `label` name columns, and default to those called so.

    `known_at` maps a column to that of the times at which its values became known. `X_known_at`
    is found for a column `X`, and `known_at` for the whole row.
    """
    table = to_table(table)
    names = table.column_names
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    if len(set(names)) < len(names):
        raise InputError("two columns of the table have the same name. Rename one")
    clocks = {n.removesuffix(f"_{_KNOWN_AT}"): n for n in names if n.endswith(_KNOWN_AT)}
    clocks = {
        n: clock for n, clock in clocks.items() if n not in (*OUTCOME_COLUMNS, label, *ignore)
    }
    clocks |= known_at or {}
    for name in ("t0", "t1", split, label, *clocks.values(), *(known_at or ()), *ignore):
        if name is not None and name not in names:
            raise InputError(f"the table has no column '{name}'. {suggestion(name, names)}")
    split = split or next((name for name in ("split", "role") if name in names), None)
    label = label or next((name for name in ("label", "ret") if name in names), None)
    table = with_columns(table, **{n: _times(table, n) for n in ("t0", "t1", *clocks.values())})
    checks = _Checks(table)
    checks.split(split, embargo)
    checks.known_at(clocks)
    skipped = (*OUTCOME_COLUMNS, label, split, *clocks.values(), *ignore)
    suspicions = checks.suspicions(label, [name for name in names if name not in skipped])
    checks.untested["look-ahead"] = "a table does not show how it was made. Audit its pipeline"
    return TableAudit(
        checks.leaks, checks.passed, checks.untested, suspicions, len(table), checks.effective_size
    )


def _times(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Numbers stay in their own unit, as in the splitters."""
    try:
        return table[name] if is_number(table[name].type) else TimeParser().read(table[name])
    except RowError as error:
        raise InputError(f"column '{name}', {error}") from None


class _Checks:
    def __init__(self, table: pa.Table) -> None:
        self.leaks: dict[str, Breach] = {}
        self.passed: list[str] = []
        self.untested: dict[str, str] = {}
        self._table, self._t0 = table, read_times(table["t0"], "t0")
        self._ended = np.flatnonzero(present(table["t1"]))
        self._labelled = labelled = table.take(to_arrow(self._ended))
        if unended := len(table) - len(labelled):
            self.untested["rows with no t1"] = f"{unended:,} are left out of the split's checks"
        symbol = labelled["symbol"] if "symbol" in table.column_names else None
        self.effective_size = effective_sample_size(labelled["t0"], labelled["t1"], symbol=symbol)

    def split(self, column: str | None, embargo: Any) -> None:
        if column is None:
            self.untested["split"] = (
                f"no column says which set each row is in. Name one with {option('split')}"
            )
            return
        codes, words = from_text(self._labelled[column].cast(pa.string()))
        sets = [code for code, word in enumerate(words) if word.lower() not in _NOT_SETS]
        if not 2 <= len(sets) <= _MOST_SETS:
            raise InputError(
                f"the column '{column}' must name from 2 to {_MOST_SETS} sets, not {len(sets):,}"
            )
        if embargo is None:
            self.untested["embargo"] = (
                f"{option('embargo')} was not given. A pipeline's audit says what it needs"
            )
        # A model is fitted on train, then chosen on validation, and then judged on test.
        sets.sort(key=lambda c: ("train" not in words[c].lower(), "test" in words[c].lower()))
        pairs = list(combinations(sets, 2))
        if not any("train" in word.lower() for word in words):  # Folds take turns as the test set.
            pairs += [(second, first) for first, second in pairs]
        found = [
            audit_split(
                self._labelled["t0"],
                self._labelled["t1"],
                train=np.isin(codes, [first for first, second in pairs if second == tested]),
                test=codes == tested,
                embargo=0 if embargo is None else embargo,
            ).leaks
            for tested in dict.fromkeys(second for _, second in pairs)
        ]
        leaks = pa.concat_tables(found)
        reasons = to_numpy(leaks["reason"])
        for check in ("overlap", "embargo") if embargo is not None else ("overlap",):
            at = np.flatnonzero(reasons == list(REASONS).index(check))
            if len(at) == 0:
                self.passed.append(check)
                continue
            rows, met = to_numpy(leaks["row"])[at], to_numpy(leaks["test_row"])[at[0]]
            why = REASONS[check].format(self._ended[met])
            sides = f"{words[codes[rows[0]]]} against {words[codes[met]]}"
            self.leaks[check] = Breach(
                len(np.unique(rows)), int(self._ended[rows[0]]), f"{why} ({sides})"
            )

    def known_at(self, clocks: dict[str, str]) -> None:
        if not clocks:
            self.untested["known-at times"] = "the table has none"
        for name, clock in clocks.items():
            check, dated = f"{name} known in time", present(self._table[clock])
            used = present(self._table[name]) if name in self._table.column_names else dated
            if undated := int((used & ~dated).sum()):
                self.untested[check] = f"{undated:,} of its values have no time in '{clock}'"
            if len(rows := np.flatnonzero(used & dated)) == 0:
                continue
            known = read_times(self._table[clock].take(to_arrow(rows)), clock, self._t0).values
            late = np.flatnonzero(known >= self._t0.values[rows])
            if len(late):
                row, show = int(rows[late[0]]), self._t0.show
                why = f"known at {show(known[late[0]])}, not before t0 {show(self._t0.values[row])}"
                self.leaks[check] = Breach(len(late), row, why)
            elif not undated:
                self.passed.append(check)

    def suspicions(self, label: str | None, features: list[str]) -> dict[str, float]:
        if label is None:
            self.untested["suspicious features"] = (
                f"the table has no label. Name one with {option('label')}"
            )
            return {}
        target, found = _numbers(self._labelled[label]), {}
        if target is None:
            self.untested["suspicious features"] = f"the label '{label}' is not a number"
            return {}
        for name in features:
            if (values := _numbers(self._labelled[name])) is None:
                continue
            both = np.isfinite(values) & np.isfinite(target)
            x, y = values[both], target[both]
            if len(x) == 0 or np.ptp(x) == 0 or np.ptp(y) == 0:
                continue
            # Ranks see through a monotone disguise, but fade when most labels are flat.
            r = max(np.corrcoef(x, y)[0, 1], np.corrcoef(_ranks(x), _ranks(y))[0, 1], key=abs)
            by_chance = _STANDARD_ERRORS / np.sqrt(self.effective_size * both.mean())
            if abs(r) >= max(SUSPICIOUS_CORRELATION, min(by_chance, 0.99)):
                found[name] = float(r)
        return found


def _numbers(column: pa.ChunkedArray) -> Array | None:
    return as_floats(column) if is_number(column.type) or column.type == pa.bool_() else None


def _ranks(values: Array) -> Array:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places]
