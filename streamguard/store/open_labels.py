"""Saving open labels at a cost that follows how many changed, and not how many there are.

A commit may write only each symbol's oldest open label, and those that are new or newly censored.
sql/parts/open_labels.sql takes the latest row of each label from that oldest one on.
"""

from collections.abc import Container

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, to_arrow, to_mask, to_numpy
from streamguard.store.head import Head

FEW = 5_000  # Up to this many are written whole, which leaves nothing to merge.


class OpenLabelLog:
    def __init__(self) -> None:
        self._saved: pa.Table | None = None  # the labels of the last commit, without features
        self.is_appending = False  # If not, the rows to write replace all earlier ones.

    def rows_to_write(
        self, labels: pa.Table, head: Head, damaged: Container[str], is_merging: bool
    ) -> pa.Table:
        """Each symbol's labels are together, in order. Segments that are merging must stay."""
        saved, self._saved = self._saved, labels.select(["symbol", "t0", "censored"])
        segments = head.segments_of("open_labels")
        self.is_appending = is_merging or (
            saved is not None
            and len(labels) > FEW
            and sum(segment.rows for segment in segments) < 2 * len(labels)
            and not any(segment.path in damaged for segment in segments)
        )
        if saved is None or not self.is_appending or len(labels) == 0:
            return labels
        positions, symbols = from_text(labels["symbol"])
        t0, earlier = to_numpy(labels["t0"]), _newest(saved, symbols)[positions]
        censored = _newest(saved.filter(saved["censored"]), symbols)[positions]
        changed = (t0 > earlier) | (to_mask(labels["censored"]) & (t0 > censored))
        return labels.filter(to_arrow(changed | (np.diff(positions, prepend=-1) != 0)))


def _newest(labels: pa.Table, symbols: list[str]) -> Array:
    """The last `t0` of each of these symbols."""
    newest: dict[str, int] = {}
    if len(labels):
        positions, words = from_text(labels["symbol"])
        ends = np.flatnonzero(np.diff(positions, append=-1))
        pairs = zip(positions[ends], to_numpy(labels["t0"])[ends], strict=True)
        newest = {words[position]: t0 for position, t0 in pairs}
    return np.array([newest.get(symbol, np.iinfo(np.int64).min) for symbol in symbols], np.int64)
