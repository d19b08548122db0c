"""Which rows of a training set follow each other, and windows over them that copy nothing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from streamguard.core.arrow import Array, from_text, rows_by_code, to_numpy
from streamguard.core.errors import InputError
from streamguard.core.times import UNITS
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.segments import read_table
from streamguard.store.snapshot import reading


class SequenceArray:
    """Indexed like a NumPy array of shape (rows, length, features), and holds each sample once.

    NumPy's own views cannot skip the windows that would cross a gap or join two symbols.
    """

    ndim = 3

    def __init__(self, samples: Array, starts: Array, length: int) -> None:
        self._samples, self._starts = samples, starts
        self.shape, self.dtype = (len(starts), length, samples.shape[1]), samples.dtype

    def __len__(self) -> int:
        return len(self._starts)

    def __repr__(self) -> str:
        return f"<SequenceArray of shape {self.shape}>"

    def __getitem__(self, key: Any) -> Any:
        """One row is a read-only view. Several are a new array of just what was asked for."""
        rows, *within = key if isinstance(key, tuple) and key else (key,)
        if rows is Ellipsis:
            rows, within = slice(None), within if len(within) == 2 else [Ellipsis, *within]
        if rows is None or any(each is None for each in within):
            raise IndexError("choose rows first, as in X[rows][:, None], to add an axis")
        windows = sliding_window_view(self._samples, self.shape[1], axis=0).swapaxes(1, 2)
        starts = self._starts[rows]
        if not isinstance(rows, slice):
            return windows[(starts, *within)]
        # As an array, the slice would pair up with an index array that follows it.
        if any(np.ndim(each) for each in within):
            return windows[starts][(slice(None), *within)]
        return windows[(slice(None), *within)][starts]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("all the sequences as one array need a copy. Index them in batches")
        return np.asarray(self[:], dtype)


def runs(
    rows: pa.Table, gaps: list[pa.Table], spec: Spec, calendar: Calendar
) -> tuple[Array, Array]:
    """The rows in order of symbol and then t0, and how many come before each with no break."""
    positions, symbols = from_text(rows["symbol"])
    order = np.argsort(positions, kind="stable")
    positions, t0 = positions[order], to_numpy(rows["t0"])[order]
    trading = calendar.to_trading(t0)
    breaks = np.append(True, positions[1:] != positions[:-1])
    if spec.sampling.every:
        breaks[1:] |= np.diff(trading) != spec.sampling.every
    elif spec.hours and not spec.hours.whole_days and spec.horizon < UNITS["d"]:
        closes = calendar.for_kernel()[:, 0]  # Sampling pauses for a horizon before each.
        breaks[1:] |= np.diff(closes.searchsorted(trading, "right")) != 0
    code_of = {symbol: code for code, symbol in enumerate(symbols)}
    # A gap before a sample's entry has censored the samples before it, which are then missing.
    entries = calendar.later(t0, spec.label.entry_delay)
    for part in gaps:
        codes, names = from_text(part["symbol"])
        starts = to_numpy(part["start_time"])
        for own in rows_by_code(codes):
            if (code := code_of.get(names[codes[own[0]]])) is not None:
                first, stop = positions.searchsorted([code, code + 1])
                after = first + entries[first:stop].searchsorted(starts[own], "right")
                breaks[after[after < stop]] = True
    numbers = np.arange(len(order))
    return order, numbers - np.maximum.accumulate(numbers * breaks)


def read_gaps(root: Path, number: int, sha256: str) -> list[pa.Table]:
    """The gaps of the snapshot that a training set was taken from."""
    with reading(root, number) as snapshot:
        if snapshot.sha256 != sha256:
            raise InputError(f"{root} is no longer the store of this set. Take the set again")
        return list(read_table(root, snapshot.head, "gaps", until=number))
