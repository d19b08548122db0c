"""Files through the steps of `ingest` and its recorder, with no store behind them."""

from collections.abc import Callable
from contextlib import closing

from streamguard.engine.grouping import by_symbol
from streamguard.guard import adjustments, external_values
from streamguard.guard.admission import Way, prepared, require_room
from streamguard.guard.recorder import Recorder
from streamguard.sources.merge import Batches
from streamguard.spec.spec import Spec


def record_all(
    batches: Batches, recorder: Recorder, spec: Spec, after_each: Callable[[], None]
) -> None:
    """Admit each batch as a new store would, and record it."""
    ledger = recorder.ledger
    with closing(batches):
        for batch in batches:
            require_room(ledger, batch)
            external_values.refuse_late(batch, ledger)
            adjustments.refuse_late(batch, ledger, "Put the rows in time order")
            recorder.record(*by_symbol(prepared(batch, Way(), spec, ledger.sources)))
            after_each()
