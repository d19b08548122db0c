"""`sg.Guard`: the way in for a Python program."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamguard.core.arrow import as_arrow
from streamguard.core.errors import InputError
from streamguard.guard.admission import Way
from streamguard.guard.ingress import Ingress
from streamguard.guard.replay import recover
from streamguard.spec.spec import Spec
from streamguard.ticks.reader import TickReader


def open_ingress(
    store: str | os.PathLike[str],
    spec: Spec | None = None,
    *,
    unattended: bool = False,
    loading: bool = False,
) -> Ingress:
    """Open or make a store for writing, and commit what its journal still holds.

    When a custom feature fails, ticks are still stored and their samples wait. A commit then
    raises, unless the writer is `unattended`. A store made for `loading` is filled or removed.
    """
    if not isinstance(spec, Spec | None):
        raise InputError(f"spec must be a Spec, such as sg.Spec.load({spec!r})")
    ingress = Ingress(Path(store), spec, unattended, loading)
    with ingress.closing_on_failure():
        recover(ingress)
        ingress.commit(quietly=True)
    return ingress


class Guard:
    """The one writer of a store. What it is given becomes durable and visible at `commit`."""

    def __init__(
        self,
        store: str | os.PathLike[str],
        spec: Spec | None = None,
        on_features: Callable[[pa.Table], None] | None = None,
    ) -> None:
        """Open the store, or make it with `spec` (else the default one) if there is none.

        `on_features` is given each sample's symbol, `t0` and features as soon as a quote or a
        heartbeat passes its `t0`.
        """
        self._ingress = open_ingress(store, spec)
        self._reader = TickReader(time_unit="ns")
        if on_features is not None:
            self._ingress.start_serving(on_features)

    def push(self, ticks: Any, refold: bool = False, reader: TickReader | None = None) -> None:
        """Take plain ticks as Arrow, pandas or Polars: all of them, or none and an error.

        `refold` clears again the folds whose cutoff these ticks come before. `reader` says what
        the table does not. Give the same one each time, since it carries what it has seen.
        """
        if len(table := as_arrow(ticks)):
            way = Way("refold" if refold else "refuse")
            self._ingress.admit((reader or self._reader).read_whole(table), way)
            self._ingress.serve()

    def heartbeat(self, time: Any, symbols: Iterable[str]) -> None:
        """Promise that every tick of these symbols before `time` has been pushed."""
        self._ingress.heartbeat(time, symbols)
        self._ingress.serve()

    def report_gap(self, symbols: Iterable[str]) -> None:
        """Record that ticks of these symbols went missing here. Their open labels are censored."""
        self._ingress.report_gap(symbols)

    def commit(self) -> int:
        """Make everything so far durable and visible, clear folds, and return the snapshot."""
        return self._ingress.commit()

    def close(self) -> None:
        """Commit, and release the store."""
        self._ingress.close()

    def __enter__(self) -> "Guard":
        return self

    def __exit__(self, *_: object) -> None:
        # Each push is whole, so those that came before an exception are kept.
        self.close()
