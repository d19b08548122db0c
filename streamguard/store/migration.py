"""Stores of format 1, read as format 2. Their first commit then writes that."""

from typing import Any

# For each part of the ledger, the old name of each of its fields.
_LEDGER_PARTS = {
    "folds": {"count": "folds"}
    | {name: name for name in ("schedule", "watermark", "last_cutoff", "purge_from")},
    "waiting": {"count": "waiting", "known_from": "waiting_from"}
    | {name: name for name in ("values_closed", "failure")},
    "inbox": {name: name for name in ("journal", "rejected")},
    "handover": {name: name for name in ("origin", "client_id", "successor")},
}


def ledger_of_format_1(old: dict[str, Any]) -> dict[str, Any]:
    parts = {
        part: {name: old[was] for name, was in names.items() if was in old}
        for part, names in _LEDGER_PARTS.items()
    }
    for first in list(old["symbols"].values())[:1]:  # These are read only as totals.
        first |= {name: old[name] for name in ("silences", "has_depth") if name in old}
    return {"symbols": old["symbols"], "sources": old["sources"]} | parts
