"""Which features are proven to read only the past.

A small leak scores just like a real edge, so no score can settle this. A feature is proven when
its values are those that a store computed, or those that a pipeline audit passed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamguard.audit.reports import ROWS
from streamguard.core.arrow import to_mask
from streamguard.core.errors import InputError
from streamguard.evaluation.findings import Proof
from streamguard.evaluation.from_table import numbers
from streamguard.store.reader import Store
from streamguard.validation.inputs import read_times

_MOST_FLAT = 0.05  # A table may lack fewer by chance.
CHOSEN_ROWS = "which rows exist depends on the future"
FROM_STORE = Proof("store", "computed by the store")


def prove(
    table: pa.Table, features: list[str], audits: Sequence[Any], store: Store | None
) -> dict[str, Proof]:
    proofs = dict.fromkeys(features, Proof("unproven", "neither from a store nor audited"))
    if store is not None:
        shared = [name for name in features if name in store.spec.features]
        samples = store.sql("FROM samples")
        _refuse_dropped_flat_rows(table, samples)
        for name, problem in _mismatches(table, samples, shared).items():
            proofs[name] = Proof("unproven", f"{problem} the store's") if problem else FROM_STORE
    for audit in audits:
        if not all(hasattr(audit, part) for part in ("leaks", "passed", "untested", "output")):
            raise InputError("audit must be what sg.audit(pipeline, ticks) returned")
        open_questions = [name for name in features if proofs[name].status == "unproven"]
        passed = [name for name in open_questions if name in audit.passed]
        for name, problem in _mismatches(table, audit.output, passed).items():
            proofs[name] = (
                Proof("unproven", f"{problem} the audited output")
                if problem
                else Proof("audited", "passed a pipeline audit")
            )
        for name in open_questions:
            if name in audit.untested:
                proofs[name] = Proof("unproven", "the audit could not test it")
        if ROWS in audit.leaks:
            chosen = Proof("leaks", f"{CHOSEN_ROWS}: {audit.leaks[ROWS]}")
            proofs |= dict.fromkeys(set(features) & set(audit.output.column_names), chosen)
        proofs |= {n: Proof("leaks", str(audit.leaks[n])) for n in features if n in audit.leaks}
    return proofs


def _refuse_dropped_flat_rows(table: pa.Table, samples: pa.Table) -> None:
    """It is the commonest way to select on the future, and a store's labels can reveal it."""
    if "ret" not in table.column_names or not numbers(table, "ret").all():
        return
    own, stored = (read_times(rows["t0"], "t0").values for rows in (table, samples))
    alongside = (stored >= own.min()) & (stored <= own.max())
    if "symbol" in table.column_names:
        alongside &= to_mask(pc.is_in(samples["symbol"], table["symbol"].unique()))
    flat = np.count_nonzero(numbers(samples, "ret")[alongside] == 0)
    if flat > _MOST_FLAT * alongside.sum() and not _mismatches(table, samples, ["ret"])["ret"]:
        raise InputError(
            f"the table has the store's returns, but none of its {flat:,} flat rows. Nobody knows "
            "at t0 that a row will be flat, so dropping them selects on the future. Keep them"
        )


def _mismatches(table: pa.Table, reference: pa.Table, names: list[str]) -> dict[str, str | None]:
    """For each column, how it departs from the reference row of the same t0 and symbol."""
    if not names or not len(reference):
        return dict.fromkeys(names, "its rows are not in")
    by_symbol = "symbol" in table.column_names and "symbol" in reference.column_names

    def keys(rows: pa.Table, side: str) -> pa.Table:
        columns = {"t0": read_times(rows["t0"], "t0").values, side: np.arange(len(rows))}
        return pa.table(
            columns | ({"symbol": rows["symbol"].cast(pa.string())} if by_symbol else {})
        )

    pairs = keys(table, "own").join(
        keys(reference, "other"), ["t0", "symbol"] if by_symbol else "t0", join_type="inner"
    )
    own, other = pairs["own"].to_numpy(), pairs["other"].to_numpy()
    found: dict[str, str | None] = {}
    for name in names:
        values = numbers(table, name)[own]
        # The tolerance lets a column pass through float32 or a text file.
        same = np.isclose(values, numbers(reference, name)[other], 1e-6, 0, equal_nan=True)
        wrong = len(table) - np.count_nonzero(np.bincount(own[same]))
        found[name] = f"{wrong:,} of its values are not those of" if wrong else None
    return found
