"""The rows that a table lacks, though a model that ran live would have met them.

A store's sampler and an audited pipeline choose rows by the past alone. Any further choice may have
used hindsight, so the rows that it left out are traded too.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.audit.reports import ROWS
from streamguard.core.arrow import (
    TIME,
    Array,
    make_table,
    nan_as_null,
    present,
    to_arrow,
    to_mask,
    to_numpy,
)
from streamguard.evaluation.feature_proof import FROM_STORE
from streamguard.evaluation.findings import Proof
from streamguard.evaluation.from_store import lacks_features
from streamguard.evaluation.from_table import numbers, same_samples
from streamguard.spec.hours import Calendar
from streamguard.validation.inputs import read_times

BLIND = "_blind"  # the column that marks an added row whose features are not known
LEFT_OUT = "_left_out"  # and one that is not just a sample with no label


def alongside(table: pa.Table, others: pa.Table) -> Array:
    """Which of the others are of the table's symbols and period."""
    own, t0 = (read_times(rows["t0"], "t0").values for rows in (table, others))
    within = np.asarray((t0 >= own.min()) & (t0 <= own.max()))
    if "symbol" in table.column_names and "symbol" in others.column_names:
        within &= to_mask(pc.is_in(others["symbol"].cast(pa.string()), table["symbol"].unique()))
    return within


def is_in(table: pa.Table, reference: pa.Table) -> Array:
    found = np.zeros(len(table), bool)
    found[same_samples(table, reference)[0]] = True
    return found


def _of_its_rows(table: pa.Table, audits: Sequence[Any]) -> list[Any]:
    return [a for a in audits if a.passed and ROWS not in a.leaks and is_in(table, a.output).all()]


def count_lacking(table: pa.Table, audits: Sequence[Any]) -> int:
    """Of the audited rows in the table's period. With no store, they cannot be traded."""
    if not (outputs := [audit.output for audit in _of_its_rows(table, audits)]):
        return 0
    rows = outputs[0]
    lacking = alongside(table, rows) & ~is_in(rows, table)
    for other in outputs[1:]:
        lacking &= is_in(rows, other)
    return int(lacking.sum())


def lacking_rows(
    table: pa.Table,
    samples: pa.Table,
    audits: Sequence[Any],
    proofs: Mapping[str, Proof],
    calendar: Calendar,
) -> pa.Table:
    """With `symbol`, `t0`, the features that are known, `BLIND` and `LEFT_OUT`.

    A source of rows counts if it has all of the table's, and a row is due if every such source has
    it. So is a sample with no label, since an audit lets rows go missing where the ticks end.
    """
    audits = _of_its_rows(table, audits)
    if is_in(table, samples).all():
        rows, unlabelled = samples.select(["symbol", "t0"]), ~present(samples["ret"])
    else:
        rows = _tradable(audits[0].output if audits else table, table, samples, calendar)
        unlabelled = np.zeros(len(rows), bool)
    # With an unproven feature nothing deploys, and guessed losses would only hide the score.
    due = np.full(len(rows), all(p.claim in ("proven", "no leak found") for p in proofs.values()))
    for audit in audits:
        due &= is_in(rows, audit.output)
    lacking = (due | unlabelled) & alongside(table, rows) & ~is_in(rows, table)
    rows = rows.filter(to_arrow(lacking))
    columns = {"symbol": rows["symbol"], "t0": rows["t0"].cast(TIME)}
    stored = [name for name, proof in proofs.items() if proof == FROM_STORE]
    sources = [(samples.filter(to_arrow(~lacks_features(samples, stored))), stored)]
    audited = [name for name, proof in proofs.items() if proof.status == "audited"]
    sources += [(a.output, [name for name in audited if name in a.passed]) for a in audits]
    known = np.zeros(len(rows), np.int64)
    for source, names in (each for each in sources if each[1]):
        own, other = same_samples(rows, source)
        for name in (name for name in names if name not in columns):
            values = np.full(len(rows), np.nan)
            values[own] = numbers(source, name)[other]
            columns[name] = nan_as_null(values)
            known[own] += 1
    marks = {BLIND: to_arrow(known < len(proofs)), LEFT_OUT: to_arrow(~unlabelled[lacking])}
    return make_table(columns | marks)


def _tradable(output: pa.Table, table: pa.Table, samples: pa.Table, calendar: Calendar) -> pa.Table:
    """The distinct rows of a pipeline's output at which the market has begun and is open."""
    symbols = table["symbol"].unique()

    def keys(rows: pa.Table) -> tuple[Array, Array]:
        t0 = read_times(rows["t0"], "t0").values
        if "symbol" not in rows.column_names:
            return np.arange(len(symbols)).repeat(len(t0)), np.tile(t0, len(symbols))
        position = pc.index_in(rows["symbol"].cast(pa.string()), symbols)
        return to_numpy(position)[present(position)], t0[present(position)]

    begins = np.full(len(symbols), np.iinfo(np.int64).max)
    for rows in (table, samples):
        np.minimum.at(begins, *keys(rows))
    symbol, t0 = keys(output)
    kept = t0 >= begins[symbol]
    if calendar.sessions is not None:
        kept &= ~calendar.is_closed(t0)
    rows = make_table({"symbol": symbols.take(symbol[kept]), "t0": to_arrow(t0[kept], TIME)})
    return rows.group_by(["symbol", "t0"], use_threads=False).aggregate([])
