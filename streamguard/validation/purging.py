"""The purge and the embargo: each row's role around any set of test rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from streamguard.core.arrow import Array, frozen
from streamguard.core.errors import InputError
from streamguard.core.jit import kernel
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.validation import figures
from streamguard.validation.groups import EMBARGOED, PURGED, ROLES, TEST, TRAIN, UNUSED
from streamguard.validation.inputs import Times, read_intervals, read_rows, read_share
from streamguard.views.svg import Picture


@kernel
def _mark(t0: Array, t1: Array, embargo: int, roles: Array) -> None:
    """Give a role to each row that is not a test row. The rows are in order of t0.

    Of the test labels before a row, only the latest end matters. Of those after it, only the
    first start does.
    """
    reach, row = NEVER, 0
    while row < len(roles):
        stop = row
        while stop < len(roles) and roles[stop] != TEST:
            stop += 1
        next_start = t0[stop] if stop < len(roles) else FOREVER
        starts, ends, between = t0[row:stop], t1[row:stop], roles[row:stop]
        for at in range(len(between)):
            role = EMBARGOED if starts[at] <= reach + embargo else TRAIN
            between[at] = PURGED if (starts[at] <= reach) | (ends[at] >= next_start) else role
        row = stop
        while row < len(roles) and roles[row] == TEST:
            reach = max(reach, t1[row])
            row += 1


def _rows_with(role: int) -> Any:
    # NumPy compares with this in half the time that it takes with Python's integers.
    byte = np.array(role, np.int8)
    return property(lambda split: (split._roles == byte).nonzero()[0])


class Split(figures.Drawn):
    """One split. Each role is an array of sorted row numbers, and it unpacks as `train, test`."""

    train: Array = _rows_with(TRAIN)
    test: Array = _rows_with(TEST)
    purged: Array = _rows_with(PURGED)
    embargoed: Array = _rows_with(EMBARGOED)
    unused: Array = _rows_with(UNUSED)  # in walk-forward: after the test set, or before the window

    def __init__(self, labels: "Labels", roles_by_time: Array) -> None:
        self.roles_by_time = roles_by_time
        self._roles = labels.as_given(roles_by_time)

    @property
    def counts(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(self._roles == role)) for role, name in enumerate(ROLES)}

    def __iter__(self) -> Iterator[Array]:
        return iter((self.train, self.test))

    def __repr__(self) -> str:
        return f"<Split: {', '.join(f'{n:,} {role}' for role, n in self.counts.items() if n)}>"

    def picture(self) -> Picture:
        return figures.splits([self.roles_by_time], 1)


class Labels:
    """Checked labels and their embargo. `starts` and `ends` are in order of t0."""

    def __init__(self, t0: Any, t1: Any, embargo: Any, horizon: Any = None) -> None:
        times, ends = read_intervals(t0, t1)
        # Copies, since a splitter outlives the call that made it.
        self.t0, self.t1 = times.values.copy(), ends.copy()
        self.times = Times(self.t0, *times[1:])
        self.embargo = self.times.length(embargo, "embargo")
        self.information_ends = self.t1
        if horizon is not None:
            full_length = self.t0 + self.times.length(horizon, "horizon")
            self.information_ends = np.maximum(self.t1, full_length)
        self._order = None if self.times.in_order else np.argsort(self.t0)
        self.starts = frozen(self.by_time(self.t0))
        self.ends = frozen(self.by_time(self.information_ends))

    def __len__(self) -> int:
        return len(self.t0)

    def by_time(self, values: Array) -> Array:
        return values if self._order is None else values[self._order]

    def as_given(self, by_time: Array) -> Array:
        if self._order is None:
            return by_time
        values = np.empty_like(by_time)
        values[self._order] = by_time
        return values

    @cached_property
    def instants(self) -> Array:
        """The position at which each distinct t0 begins, and then the number of rows."""
        begins = np.empty(len(self) + 1, bool)
        begins[0] = begins[-1] = True
        np.not_equal(self.starts[1:], self.starts[:-1], out=begins[1:-1])
        return begins.nonzero()[0]

    def around_rows(self, test: Any) -> Split:
        is_test = self.by_time(read_rows(test, "test", len(self)))
        return self.around(is_test * np.int8(TEST))

    def around(self, roles: Array) -> Split:
        """Complete roles, in order of t0, of which only the test rows are marked."""
        _mark(self.starts, self.ends, self.embargo, roles)
        return Split(self, roles)

    def before(self, start: int, stop: int, window: int | None = None) -> Split:
        """Test on these positions, and train on what had ended an embargo before them."""
        cutoff = int(self.starts[start]) - self.embargo
        roles = np.zeros(len(self), np.int8)
        roles[start:stop] = TEST
        _mark(self.starts, self.ends, 0, roles[:stop])
        past = roles[:start]
        past[(past == TRAIN) & (self.ends[:start] >= cutoff)] = EMBARGOED
        if window is not None:
            roles[: np.searchsorted(self.starts, cutoff - window)] = UNUSED
        return Split(self, roles)

    def trainable(self, split: Split, name: str = "the split") -> Split:
        if not np.count_nonzero(split.roles_by_time == TRAIN):
            counts = split.counts
            raise InputError(
                f"{name} has nothing left to train on: of {len(self):,} rows, {counts['test']:,} "
                f"are test rows, {counts['purged']:,} are purged and {counts['embargoed']:,} are "
                f"within the embargo of {self.times.show_length(self.embargo)}. Use more data, "
                "smaller test sets, a shorter embargo or, in walk-forward, a longer warm_up or "
                "train window"
            )
        return split


def purged_split(t0: Any, t1: Any, test: Any, *, embargo: Any, horizon: Any = None) -> Split:
    """Each row's role around the `test` rows, which may be any rows.

    A label `[t0, t1]` is purged if it meets a test label `[T0, T1]`, and embargoed if
    `T1 < t0 <= T1 + embargo`. With `horizon`, each label lasts at least that long.
    """
    labels = Labels(t0, t1, embargo, horizon)
    return labels.trainable(labels.around_rows(test))


def purge(t0: Any, t1: Any, test: Any, *, embargo: Any, horizon: Any = None) -> Array:
    """The sorted numbers of the rows that may be trained on. See `purged_split`.

    >>> purge(range(10), range(2, 12), test=[2, 3], embargo=2)
    array([8, 9])
    """
    return purged_split(t0, t1, test, embargo=embargo, horizon=horizon).train


def purged_tail(
    t0: Any, t1: Any, share: float = 0.2, *, embargo: Any, horizon: Any = None
) -> Split:
    """The newest `share` of the distinct t0 as `test`, for early stopping, and a clean `train`."""
    labels = Labels(t0, t1, embargo, horizon)
    count = len(labels.instants) - 1
    first = count - max(1, round(count * read_share(share, "share")))
    return labels.trainable(labels.before(labels.instants[first], len(labels)), "the tail's split")
