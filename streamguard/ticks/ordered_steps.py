"""The steps of reading in which a tick depends on its symbol's earlier rows."""

import pyarrow as pa

from streamguard.ticks.adjustments import AdjustedCloses
from streamguard.ticks.batches import in_time_order
from streamguard.ticks.book_levels import LevelRows
from streamguard.ticks.empty_sides import CarriedSides
from streamguard.ticks.reading_options import ReadingOptions
from streamguard.ticks.running_totals import TotalsToSizes


class OrderedSteps:
    """Each batch is sorted here, and no later batch may step back within a symbol."""

    def __init__(self, options: ReadingOptions) -> None:
        self.adjusted_close = ""  # that column's own name
        self.used: set[str] = set()  # the options that made a difference
        self._sides = CarriedSides() if options.empty_side == "unchanged" else None
        are_bars = options.bar_stamp is not None
        self._totals = TotalsToSizes(are_bars) if options.sizes == "total" else None
        self._levels: LevelRows | None = None
        self.closes: AdjustedCloses | None = None

    def are_needed(self, ticks: pa.Table) -> bool:
        names = ticks.column_names
        return bool(
            "level" in names
            or "adj_close" in names
            or (self._sides and "bid" in names)
            or (self._totals and "size" in names)
        )

    def apply(self, ticks: pa.Table) -> pa.Table:
        names = ticks.column_names
        if "level" in names:
            self._levels = self._levels or LevelRows()
            return self._levels.apply(ticks)
        ticks = in_time_order(ticks)
        if self._sides and "bid" in names:
            self.used.add("empty_side")
            ticks = self._sides.apply(ticks)
        if self._totals and "size" in names:
            self.used.add("sizes")
            ticks = self._totals.apply(ticks)
        if "adj_close" in names:
            self.closes = self.closes or AdjustedCloses(self.adjusted_close)
            ticks = self.closes.apply(ticks)
        return ticks

    def rest(self) -> list[pa.Table]:
        """The ticks that were held back in case they went on in the next batch."""
        return self._levels.rest() if self._levels else []

    def finish(self) -> None:
        if self.closes:
            self.closes.finish()
