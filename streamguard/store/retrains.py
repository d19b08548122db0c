"""Delivering cleared folds to a named consumer: in order, and at least once."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from streamguard.core.errors import DamagedStore, InputError
from streamguard.core.files import replace_durably, try_lock
from streamguard.core.limits import MAX_NAME_LENGTH
from streamguard.store.folds import Fold, list_folds
from streamguard.store.head import read_head, sha256

FOLDER = "consumers"
_POLL_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 300.0


def retry_seconds(earlier_failures: int) -> float:
    return min(2.0 ** min(earlier_failures, 20), _LONGEST_RETRY_SECONDS)


class Progress(msgspec.Struct):
    name: str
    done: int  # the number of the last fold that needs no delivery
    # Set by a rebuild, whose folds have other numbers: those up to this cutoff are done too.
    done_cutoff: int | None = None
    check: str | None = None  # Format 1 has none.

    def digest(self) -> str:
        return sha256(msgspec.json.encode((self.name, self.done, self.done_cutoff)))[:16]


def progress_path(root: Path, name: str) -> Path:
    # Hashed, so that any name makes a safe file name, also where letter case is ignored.
    return root / FOLDER / f"{sha256(name)[:32]}.json"


def read_progress(path: Path) -> Progress:
    with suppress(ValueError):
        progress = msgspec.json.decode(path.read_bytes(), type=Progress)
        if progress.check in (None, progress.digest()):
            return progress
    raise DamagedStore(f"{path} is damaged. Delete it, and that consumer starts at the latest fold")


def write_progress(root: Path, progress: Progress) -> None:
    (root / FOLDER).mkdir(exist_ok=True)
    progress.check = progress.digest()
    replace_durably(progress_path(root, progress.name), msgspec.json.encode(progress))


class Retrains:
    """A fold is done when the loop asks for the next, unless its `retry()` was called."""

    def __init__(self, root: Path, name: str, start: int | None, latest_only: bool) -> None:
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise InputError(
                f"a consumer's name must be 1 to {MAX_NAME_LENGTH} printable characters"
            )
        if start is not None and start < 1:
            raise InputError(f"folds are numbered from 1, so there is none to start at {start}")
        self._root, self._name, self._latest_only = root, name, latest_only
        self._path = progress_path(root, name)
        self._delivered: Fold | None = None
        self._begin(start)

    def _begin(self, start: int | None = None) -> None:
        if not self._path.exists():
            first = max(self._cleared(), 1) if start is None else start
            write_progress(self._root, Progress(self._name, first - 1))

    def __iter__(self) -> Iterator[Fold]:
        for fold in self.polls():
            if fold is None:
                time.sleep(_POLL_SECONDS)
            else:
                yield fold

    def __aiter__(self) -> AsyncIterator[Fold]:
        return _Awaited(self.polls())

    async def __anext__(self) -> Fold:
        # `anext(retrains)` holds no lock, which would outlive the caller's interest in it.
        if self._delivered is not None and not self._delivered.is_to_retry:
            self._delivered.done()
        fold = await anext(aiter(self))
        self._delivered = fold
        return fold

    def polls(self) -> Generator[Fold | None, None, None]:
        """The next fold, or None when there is none yet."""
        lock = try_lock(self._path.with_suffix(".lock"))
        if lock is None:
            raise InputError(f"the consumer {self._name!r} is already running. Use another name")
        with lock:
            failures, not_before = 0, 0.0
            while True:
                number = self._due() if time.monotonic() >= not_before else None
                if number is None:
                    yield None
                    continue
                yield (fold := self._fold(number))
                if fold.is_to_retry:
                    failures, not_before = failures + 1, time.monotonic() + retry_seconds(failures)
                else:
                    failures = 0
                    self._mark_done(number)

    def _cleared(self) -> int:
        return read_head(self._root).commit.folds

    def _due(self) -> int | None:
        self._begin()  # Its file is deleted to cure damage.
        cleared, progress = self._cleared(), read_progress(self._path)
        done = progress.done
        if progress.done_cutoff is not None and cleared > done:
            folds = list_folds(self._root)
            done = sum(int(fold.cutoff.astype(int)) <= progress.done_cutoff for fold in folds)
            still_ahead = progress.done_cutoff if done == len(folds) else None
            write_progress(self._root, Progress(self._name, done, still_ahead))
        if cleared <= done:
            return None
        return cleared if self._latest_only else done + 1

    def _fold(self, number: int) -> Fold:
        fold = list_folds(self._root, number=number)[0]
        fold.done = partial(self._mark_done, number)
        return fold

    def _mark_done(self, number: int) -> None:
        if read_progress(self._path).done < number:
            write_progress(self._root, Progress(self._name, number))


class _Awaited:
    """Not an async generator: one left by `break` would keep the consumer's lock for a while."""

    def __init__(self, polls: Iterator[Fold | None]) -> None:
        self._polls = polls

    def __aiter__(self) -> AsyncIterator[Fold]:
        return self

    async def __anext__(self) -> Fold:
        while (fold := next(self._polls)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return fold


def carry_over(old: Path, new: Path) -> None:
    """Let the consumers of a store go on in its rebuild, with no cutoff delivered twice."""
    for path in (old / FOLDER).glob("*.json"):
        try:
            name = read_progress(path).name
        except DamagedStore:
            logging.getLogger("streamguard").warning("%s is damaged, and is left behind", path)
            continue
        done = [cutoff for root in (old, new) if (cutoff := _done_cutoff(root, name)) is not None]
        write_progress(new, Progress(name, 0, max(done, default=None)))


def _done_cutoff(root: Path, name: str) -> int | None:
    if not (path := progress_path(root, name)).exists():
        return None
    progress = read_progress(path)
    if progress.done_cutoff is not None or progress.done == 0:
        return progress.done_cutoff
    try:
        folds = list_folds(root)[: progress.done]
    except DamagedStore:  # Folds may then come twice, but none is passed over.
        with suppress(DamagedStore):
            cleared = read_head(root).ledger().folds
            return cleared.last_cutoff if progress.done >= cleared.count else None
        return None
    return max((int(fold.cutoff.astype(int)) for fold in folds), default=None)
