"""The old store of a rebuild, without what is damaged in it."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, make_table, to_arrow, to_text
from streamguard.core.text import counted
from streamguard.core.times import format_time
from streamguard.ingest.corrections import Drop, TickCorrections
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

    def left_out(self, corrections: TickCorrections) -> TickCorrections:
        """Report the holes, and add them to the drops: a file that lost ticks may load again."""
        drops = list(corrections.drops)
        for symbol, lost, start, end in self._readable.holes:
            logging.getLogger("streamguard").warning(
                "%s of %s between %s and %s could not be read, and are recorded as lost",
                *(counted(lost, "tick"), symbol, format_time(start), format_time(end)),
            )
            drops.append(Drop(symbol, start, end + 1))
        return msgspec.structs.replace(corrections, drops=drops)
