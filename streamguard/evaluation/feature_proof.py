"""What is known of whether each feature reads only the past.

A small leak scores just like a real edge, so no score can settle this. What a store computes from
its spec is proven. Of a user's own code, the most that can be said is that no leak was found.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.audit.outputs import STEPS_OF_A_TIME, are_times, are_whole
from streamguard.audit.reports import ROWS
from streamguard.core.errors import InputError
from streamguard.core.times import format_time, parse_time
from streamguard.evaluation.findings import Proof
from streamguard.evaluation.from_table import numbers, same_samples
from streamguard.spec.spec import Spec
from streamguard.store.head import Head
from streamguard.validation.inputs import read_times

CHOSEN_ROWS = "which rows exist depends on the future"
LONG_LABEL = "a label reads past its t1"
OUTSIDE_DATA = "its code holds data from outside its arguments"
UNRECORDED = "a store of format 1 did not record whether its code holds outside data"
FROM_STORE = Proof("store", "proven", "computed by the store")


def _unproven(detail: str) -> Proof:
    return Proof("unproven", "unproven", detail)


def _leaks(detail: str) -> Proof:
    return Proof("leaks", "leaks", detail)


def prove_table(
    table: pa.Table, features: list[str], audits: Sequence[Any], spec: Spec | None, samples: Any
) -> dict[str, Proof]:
    """`spec` and `samples` are those of the table's store, if it has one."""
    proofs = dict.fromkeys(features, _unproven("neither from a store nor audited"))
    if spec is not None:
        shared = [name for name in features if name in spec.features]
        for name, problem in _mismatches(table, samples, shared).items():
            proofs[name] = _unproven(f"{problem} the store's") if problem else FROM_STORE
    for audit in audits:
        if not all(hasattr(audit, part) for part in ("leaks", "passed", "untested", "output")):
            raise InputError("audit must be what sg.audit(pipeline, ticks) returned")
        open_questions = [name for name in features if proofs[name].status == "unproven"]
        passed = [name for name in open_questions if name in audit.passed]
        for name, problem in _mismatches(table, audit.output, passed).items():
            proofs[name] = (
                _unproven(f"{problem} the audited output")
                if problem
                else Proof("audited", "no leak found", "passed a pipeline audit")
            )
        for name in open_questions:
            if name in audit.untested:
                proofs[name] = _unproven("the audit could not test it")
        for name, leak in audit.leaks.items():
            if leak.t1 is not None and name in table.column_names:
                proofs = dict.fromkeys(features, _leaks(f"{LONG_LABEL}, in {name!r}: {leak}"))
        if ROWS in audit.leaks:
            chosen = _leaks(f"{CHOSEN_ROWS}: {audit.leaks[ROWS]}")
            proofs |= dict.fromkeys(set(features) & set(audit.output.column_names), chosen)
        proofs |= {n: _leaks(str(audit.leaks[n])) for n in features if n in audit.leaks}
    return proofs


def of_stored_feature(head: Head, name: str, test_start: int) -> Proof:
    """For a feature with the values that its store computed, which is tested from `test_start`."""
    feature = head.spec.features[name]
    if feature.code_sha256 is None:
        return FROM_STORE
    if "cleaning" not in head.spec_tables:  # Only the spec of a store of format 1 lacks this key.
        return _unproven(UNRECORDED)
    start, fitted_until = format_time(test_start), feature.fitted_until
    if fitted_until is not None and parse_time(fitted_until) > test_start:
        return _unproven(
            f"{OUTSIDE_DATA}, fitted until {fitted_until}, and testing starts at {start}"
        )
    if fitted_until is None and feature.outside_data:
        return _unproven(
            f"{OUTSIDE_DATA}, which may come from the test period that starts at {start}"
        )
    fitted = f", with data said to be fitted until {fitted_until}" if fitted_until else ""
    return Proof("custom", "no leak found", f"custom code that was handed only the past{fitted}")


def _mismatches(table: pa.Table, reference: pa.Table, names: list[str]) -> dict[str, str | None]:
    """For each column, how it departs from the reference row of the same t0 and symbol."""
    if not names or not len(reference):
        return dict.fromkeys(names, "its rows are not in")
    own, other = same_samples(table, reference)
    t0 = read_times(table["t0"], "t0").values
    found: dict[str, str | None] = {}
    for name in names:
        values, true = numbers(table, name)[own], numbers(reference, name)[other]
        # The tolerance lets a column pass through float32 or a text file. In a time or a count,
        # it would let a later value pass too.
        tolerance = 1e-6
        if table[name].type != pa.float32() and (are_whole(true) or are_times(true, t0)):
            tolerance = STEPS_OF_A_TIME * float(np.finfo(float).eps)
        same = np.isclose(values, true, tolerance, 0, equal_nan=True)
        wrong = len(table) - np.count_nonzero(np.bincount(own[same]))
        found[name] = f"{wrong:,} of its values are not those of" if wrong else None
    return found
