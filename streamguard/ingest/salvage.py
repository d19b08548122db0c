"""The old store of a rebuild, without what is damaged in it."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, make_table, to_arrow, to_text
from streamguard.core.text import counted
from streamguard.core.times import format_time
from streamguard.guard.ingress import Ingress
from streamguard.ingest.corrections import TickCorrections
from streamguard.store.salvage import ReadableTicks
from streamguard.store.segments import Damage
from streamguard.store.snapshot import Snapshot
from streamguard.ticks import codes

_COPIED = ("files", "rejected", "books")  # The other tables are made again from the ticks.


class Salvage:
    def __init__(self, old: Snapshot) -> None:
        self._ledger, damage = old.head.ledger(), Damage(old.root, with_advice=False)
        self._readable = ReadableTicks(old.head, damage)
        kept = [
            s for s in old.head.segments if s.table not in _COPIED or damage.read(s) is not None
        ]
        self.snapshot = replace(old, head=old.head.with_segments(kept))

    def ticks(self) -> Iterator[pa.Table]:
        """As they were stored. The ledger has every adjustment, and a repeat counts once."""
        for symbol, own in self._ledger.symbols.items():
            if own.adjustments:
                times, factors = map(np.array, zip(*own.adjustments, strict=True))
                zeros = np.zeros(len(times), np.int64)
                rows = {
                    "symbol": to_text(zeros, [symbol]),
                    "time": to_arrow(times, TIME),
                    "kind": to_arrow(np.full(len(times), codes.ADJUSTMENT, np.int8)),
                    "factor": to_arrow(factors),
                }
                yield make_table(rows | dict.fromkeys(("seq", "snapshot"), to_arrow(zeros)))
        yield from self._readable

    def record_holes(self, ingress: Ingress, corrections: TickCorrections) -> None:
        """The engine makes a gap between two quotes. A hole at either end has only one."""
        ingress.drain()
        for symbol, lost, start, end, is_inner in self._readable.holes:
            if end < corrections.start or corrections.end <= start:
                continue
            logging.getLogger("streamguard").warning(
                "%s of %s between %s and %s could not be read, and the new store has a gap there",
                *(counted(lost, "tick"), symbol, format_time(start), format_time(end)),
            )
            own = ingress.ledger.symbols[symbol]
            if not is_inner and not self._ledger.symbols[symbol].is_series:
                own.gaps["loss"] = own.gaps.get("loss", 0) + 1
                one = np.zeros(1, np.int64)
                gap = {
                    "symbol": to_text(one, [symbol]),
                    "start_time": to_arrow(one + start, TIME),
                    "end_time": to_arrow(one + end, TIME),
                    "cause": to_text(one + codes.LOST_TICKS, codes.GAP_CAUSES),
                    "lost": to_arrow(one + lost),
                }
                ingress.writer.stage("gaps", make_table(gap))
