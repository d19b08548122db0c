"""`sg.compute`: the samples that `ingest` would store, as an Arrow table."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, as_arrow, concat, from_text, make_table, to_arrow, to_numpy
from streamguard.core.errors import FeatureError, InputError
from streamguard.core.text import counted
from streamguard.core.times import format_duration, format_time
from streamguard.guard.recorder import Recorder
from streamguard.guard.waiting_samples import WaitingSamples
from streamguard.ingest.files import load_merged, refuse_past_limits, require_ticks
from streamguard.ingest.storeless import record_all
from streamguard.sources.merge import Batches
from streamguard.sources.tick_file import TickFile, find_files, unseen
from streamguard.sources.tick_tables import HeldTable, as_files
from streamguard.spec.custom import require_code
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Spec
from streamguard.store.ledger import Ledger
from streamguard.store.staging import Stager
from streamguard.store.status import some_of, starved_features
from streamguard.store.tables import TABLES, columns_of
from streamguard.store.tick_windows import TickWindows
from streamguard.store.writer import sessions_of
from streamguard.ticks.prices import price_source
from streamguard.ticks.reader import TickReader

_MANY_CENSORED = 0.1
_ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "TIMESTAMPTZ_NS": TIME,
    "DOUBLE": pa.float64(),
    "TINYINT": pa.int8(),
    "BIGINT": pa.int64(),
}


def compute(ticks: Any, spec: Spec | None = None, *, reader: TickReader | None = None) -> pa.Table:
    """The view `samples` of a store made from these ticks, ordered by `t0` and then `symbol`.

    `ticks` is a table of Arrow, pandas or Polars, a list of tables, or files, folders and globs.
    `reader` says what they do not. It warns of ignored ticks, and of results that are empty.
    """
    if not isinstance(spec, Spec | None):
        raise InputError(f"spec must be a Spec, such as sg.Spec.load({spec!r})")
    if not isinstance(reader, TickReader | None):
        raise InputError("reader must be a TickReader, such as sg.TickReader(symbol='ACME')")
    spec = spec or Spec.default()
    require_code(spec.code_hashes)
    files, _ = unseen(_sources(ticks, reader or TickReader()), set())
    if not files:
        raise InputError("there are no ticks to compute from")
    run = partial(_run, spec, Calendar(sessions_of(spec)))
    parts, ledger = load_merged(files, run, None, spec, isinstance(files[0].raw, HeldTable))
    require_ticks(files, ledger)
    samples = _as_view(parts, spec)
    if notes := [*_left_out(spec, ledger), *_empty(samples, spec, ledger)]:
        warnings.warn(" ".join(notes), stacklevel=2)
    return samples


def _sources(ticks: Any, reader: TickReader) -> list[TickFile]:
    is_list = isinstance(ticks, list | tuple | Iterator)
    given = list(ticks) if is_list else [ticks]
    are_paths = [isinstance(each, str | os.PathLike) for each in given]
    if any(are_paths):
        if not all(are_paths):
            raise InputError("give either tables or files, and not some of each")
        return find_files(given, reader)
    if is_list and all(map(_is_row, given)):
        given = [given]
    return as_files([as_arrow(each) for each in given], reader)


def _is_row(given: Any) -> bool:
    """A dict may also be a table, whose values are all columns."""
    return isinstance(given, dict) and any(
        isinstance(value, str) or not hasattr(value, "__len__") for value in given.values()
    )


class _SampleKeeper(Stager):
    """Keeps samples. Ticks go to a scratch folder, if there is one for features to read back."""

    def __init__(self, scratch: Path | None) -> None:
        super().__init__(scratch or Path(), 0)
        self.samples: list[pa.Table] = []
        self._has_folder = scratch is not None
        for table in TABLES if scratch else ():
            (self.root / table).mkdir()

    def stage(self, table: str, rows: pa.Table) -> None:
        if table == "samples":
            self.samples.append(rows)
        elif self._has_folder:
            super().stage(table, rows)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _run(spec: Spec, calendar: Calendar, batches: Batches) -> tuple[list[pa.Table], Ledger]:
    ledger, scratch = Ledger(), None
    with ExitStack() as held:
        if spec.features.keys() - spec.kernel_features.keys():
            scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="streamguard-")))
        keeper = held.enter_context(closing(_SampleKeeper(scratch)))
        recorder = Recorder(keeper, spec, calendar, ledger)
        if scratch is not None:
            windows = TickWindows(scratch, spec, keeper.written)
            recorder.waiting = WaitingSamples(spec, calendar, ledger, windows)

        def check() -> None:
            refuse_past_limits(Ledger(), ledger, ledger.symbols)
            if ledger.waiting.failure is not None:
                raise FeatureError(ledger.waiting.failure)

        record_all(batches, recorder, spec, check)
        recorder.give_up_waiting()
        recorder.complete()
        check()
    return keeper.samples, ledger


def _as_view(parts: list[pa.Table], spec: Spec) -> pa.Table:
    types = {name: _ARROW_TYPES[kind] for name, kind in columns_of("samples", spec).items()}
    del types["snapshot"]
    if not parts:
        return make_table({name: pa.nulls(0, kind) for name, kind in types.items()})
    samples = concat([part.select(list(types)) for part in parts])
    positions, symbols = from_text(samples["symbol"])
    if len(symbols) > 1:
        ranks = np.argsort(sorted(range(len(symbols)), key=symbols.__getitem__))
        samples = samples.take(to_arrow(np.lexsort((ranks[positions], to_numpy(samples["t0"])))))
    return samples.cast(pa.schema(types))


def _left_out(spec: Spec, ledger: Ledger) -> Iterator[str]:
    symbols = ledger.symbols
    if ignored := ledger.ignored:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in ignored.most_common())
        yield f"Ignored {ignored.total():,} of {counted(ledger.ticks, 'tick')}: {reasons}."
    if count := sum(own.outliers for own in symbols.values()):
        yield f"Features leave out {counted(count, 'trade')} far from the quotes."
    if moves := [(move, name) for name, own in symbols.items() for move in own.unexplained]:
        (time, factor), name = min(moves)
        yield (
            f"No adjustment explains the move of {name} by a factor of {factor:.6g} at "
            f"{format_time(time)}{', and later ones' * (len(moves) > 1)}, so labels across it are "
            "censored. Add a table of time, symbol and factor, with 1 for a real move."
        )
    if ledger.waiting.count:
        inputs = ", ".join(sorted(spec.other_symbols | spec.series))
        yield (
            f"Left out {counted(ledger.waiting.count, 'sample')} whose t0 the ticks of {inputs} "
            "do not all reach."
        )


def _empty(samples: pa.Table, spec: Spec, ledger: Ledger) -> Iterator[str]:
    market = {name: own for name, own in ledger.symbols.items() if name not in spec.series}
    if unpriced := [name for name, own in market.items() if own.clock is None]:
        from_trades = price_source(spec).is_trades
        yield f"There is no valid {'trade' if from_trades else 'quote'} of {some_of(unpriced)}."
        if not from_trades and not any(own.quotes for own in market.values()):
            yield 'To take prices from trades, put price = "trade" at the top of the spec.'
    if ledger.waiting.count == 0 and (
        short := [name for name, own in market.items() if own.clock and not own.samples]
    ):
        yield (
            f"There is no sample of {some_of(short)}. One needs the longest feature window "
            f"({format_duration(spec.lookback)}) before it, and a quote at least the horizon "
            f"({format_duration(spec.horizon)}) after it"
            f"{', within trading hours' if spec.hours else ''}."
        )
    if len(samples) == 0:
        return
    if (share := samples["t1"].null_count / len(samples)) > _MANY_CENSORED:
        yield (
            f"{share:.0%} of the samples are censored by gaps, and have no label. A pause of over "
            f'label.max_gap = "{format_duration(spec.label.max_gap)}" is a gap.'
        )
    if null := [name for name in spec.features if samples[name].null_count == len(samples)]:
        yield f"Every value of {some_of(null)} is null."
    yield from (
        note.replace("The store has", "There are", 1) for note in starved_features(spec, ledger)
    )
