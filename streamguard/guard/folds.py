"""Clearing folds as part of a commit."""

import msgspec
import numpy as np

from streamguard.core.arrow import TIME, make_table, to_arrow, to_text
from streamguard.guard import watermark
from streamguard.guard.recorder import Recorder
from streamguard.store.ledger import Schedule
from streamguard.store.segments import read_segment
from streamguard.store.writer import Writer


def clear_folds(writer: Writer, recorder: Recorder, refold_after: int | None) -> None:
    """Move the watermark, and stage the folds that it clears.

    With `refold_after`, the cutoffs later than that time are cleared again.
    """
    spec, ledger = writer.spec, recorder.ledger
    clocks = ledger.clocks()
    ledger.watermark = watermark.watermark(spec, ledger)
    if ledger.watermark is None:
        return
    ledger.purge_from = int(writer.calendar.earlier(ledger.watermark, spec.horizon))
    if refold_after is not None:
        ledger.schedule = Schedule()
        for segment in writer.head.segments + writer.written():
            if segment.table == "samples":
                recorder.schedule(read_segment(writer.root, segment))
    cleared = list(watermark.clear(spec, writer.calendar, ledger.schedule, ledger.watermark))
    if refold_after is not None:
        cleared = [(cutoff, rows) for cutoff, rows in cleared if cutoff > refold_after]
    if not cleared:
        return
    cutoffs, rows = np.array(cleared).T
    behind = [
        msgspec.json.encode(sorted(s for s, clock in clocks.items() if clock < cutoff)).decode()
        for cutoff, _ in cleared
    ]
    positions = np.arange(len(cleared))
    folds = {
        "fold": to_arrow(ledger.folds + 1 + positions),
        "cutoff": to_arrow(cutoffs, TIME),
        "test_start": to_arrow(writer.calendar.later(cutoffs, spec.walk_forward_embargo), TIME),
        "train_rows": to_arrow(rows),
        "behind": to_text(positions, behind).dictionary_decode(),
    }
    writer.stage("folds", make_table(folds))
    ledger.folds += len(cleared)
    ledger.last_cutoff = cleared[-1][0]
