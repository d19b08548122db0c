"""Merging small segments. Rows keep their snapshot numbers, so no snapshot changes."""

from collections.abc import Container, Iterable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamguard.core.arrow import concat, from_text, to_arrow
from streamguard.store.head import Head, Segment
from streamguard.store.segments import FULL_BYTES, Damage, write_segment

# A row is rewritten about once for each factor of this in the size of its segment.
FAN_IN = 12
_LARGEST_BYTES = 4 * FULL_BYTES  # A merge stops taking segments past this.


class Merge(NamedTuple):
    replaced: list[Segment]
    merged: Segment


def plan(head: Head, tables: Iterable[str], damaged: Container[str]) -> list[list[Segment]]:
    """Runs of neighbouring segments that are worth merging now."""

    def can_merge(segment: Segment) -> bool:
        return segment.size < FULL_BYTES // 2 and segment.path not in damaged

    runs = []
    for table in tables:
        segments = head.segments_of(table)
        for is_small, group in groupby(segments, can_merge):
            small = list(group) if is_small else []
            if small and small[-1] is not segments[-1]:
                runs += _pieces(small)  # Nothing more will ever join these.
            elif small:
                runs += _pieces(_due(small))
    return runs


def _due(small: list[Segment]) -> list[Segment]:
    """The newest segments, as far back as a size of which enough have gathered."""
    for merges in sorted({segment.merges for segment in small}, reverse=True):
        start = len(small)
        while start and small[start - 1].merges <= merges:
            start -= 1
        if sum(segment.merges == merges for segment in small[start:]) >= FAN_IN:
            return small[start:]
    return []


def _pieces(run: list[Segment]) -> list[list[Segment]]:
    """The run, cut so that no merge holds too much in memory."""
    pieces: list[list[Segment]] = [[]]
    size = 0
    for segment in run:
        if size >= _LARGEST_BYTES:
            pieces.append([])
            size = 0
        pieces[-1].append(segment)
        size += segment.size
    return [piece for piece in pieces if len(piece) > 1]


def merge(root: Path, runs: list[list[Segment]], snapshot: int, damage: Damage) -> list[Merge]:
    """A run with a damaged segment is left as it is. The next plan goes around that one."""
    merges = []
    for run in runs:
        if (parts := damage.read_whole(run)) is None:
            continue
        # Only the latest commit's copy of the head is of use.
        if run[0].table == "commits":
            parts = [part.select(["sha256", "record", "snapshot"]) for part in parts]
        rows = concat(parts).combine_chunks()
        parts.clear()
        if run[0].table == "ticks":  # One symbol's prices side by side compress far better.
            rows = rows.take(to_arrow(np.argsort(from_text(rows["symbol"])[0], kind="stable")))
        depth = 1 + max(segment.merges for segment in run)
        merges.append(Merge(run, write_segment(root, run[0].table, rows, snapshot, depth)))
    return merges
