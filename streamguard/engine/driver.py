"""The engine as Python sees it: tables of ticks in, tables of samples and gaps out."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from streamguard.core import limits
from streamguard.core.arrow import (
    TIME,
    Array,
    frozen,
    make_table,
    nan_as_null,
    present,
    to_arrow,
    to_numpy,
    to_text,
    whole,
)
from streamguard.core.times import LONGEST, UNITS
from streamguard.engine import layout as at
from streamguard.engine import step
from streamguard.engine.grouping import Span
from streamguard.engine.layout import BPS, NEVER, Feed, Memory, Output
from streamguard.engine.levels import read_levels
from streamguard.engine.memory import copy_without_labels, new_memory, open_slots, with_room
from streamguard.engine.program import ProgramBuilder
from streamguard.spec.hours import Calendar
from streamguard.spec.spec import Cleaning, Spec
from streamguard.ticks import codes
from streamguard.ticks.prices import price_source
from streamguard.ticks.schema import TRADE_NUMBERS

Sink = Callable[[pa.Table], None]

# Not a power of two, so that the columns of one sample do not compete for one cache set.
_OUTPUT_ROWS = 65_000
_OUTPUT_OTHERS = 4_096
_BLOCK_LENGTH = 2_056
_NOTHING = np.empty(0)
_FILLED: dict[tuple[str, float], Array] = {}  # the longest stand-in so far for an absent column


def _discard(table: pa.Table) -> None:
    pass


class Engine:
    """Keeps a memory for each symbol, and hands matured samples and ended gaps to its sinks."""

    def __init__(
        self,
        spec: Spec,
        on_samples: Sink = _discard,
        on_gaps: Sink = _discard,
        calendar: Calendar | None = None,
    ) -> None:
        """With a calendar, the memories run on its trading clock. Tables keep to the wall's."""
        self.spec, self.calendar = spec, calendar or Calendar()
        self._sessions = self.calendar.for_kernel()
        self.memories: dict[str, Memory] = {}
        self.on_samples = on_samples
        self.on_gaps = on_gaps
        self.on_findings: Callable[[str, Array], None] = lambda symbol, findings: None
        self.found_ahead: dict[str, Array] = {}  # by the latest `peek` of each symbol
        self._names = list(spec.kernel_columns)
        built = ProgramBuilder(spec.kernel_columns.values(), spec, self.calendar)
        self._program, self._levels = built.program, built.levels
        self._block, self._rules = built.new_block(_BLOCK_LENGTH), _rules(spec, built)
        self._output = at.new_output(_OUTPUT_ROWS, len(self._names), _OUTPUT_OTHERS)
        one = to_arrow(np.ones(1))
        kind = to_arrow(np.array([price_source(spec).kind], np.int8))
        prices = dict.fromkeys(("bid", "ask", "price"), one)
        self._probe = self.feed(make_table({"recv_time": one.cast("int64"), "kind": kind} | prices))
        self._probe.reason[0] = codes.ACCEPTED
        self._probe_output = at.new_output(1, len(self._names), _OUTPUT_OTHERS)
        self._probe_rules = self._rules.copy()
        self._probe_rules["horizon"] = 2 * LONGEST  # so that no sample leaves the copy
        self._probe_rules["is_probe"] = True
        # The symbol of each kernel call since the last flush, and the output counts after it.
        self._calls: list[tuple[str, int, int]] = []

    def feed(self, ticks: pa.Table) -> Feed:
        """The kernel's view of ticks, under this engine's spec and hours."""
        names = set(ticks.column_names)

        def column(name: str | None, dtype: str, absent: float, read: Array | None = None) -> Array:
            """The kernel looks only at the rows in `read`, so other nulls need no filling."""
            if name not in names:
                return _filled(len(ticks), dtype, absent)
            own = whole(ticks[name])
            if own.null_count and read is not None and not (read > present(own)).any():
                own = pa.Array.from_buffers(
                    own.type, len(own), [None, own.buffers()[1]], offset=own.offset
                )
            return frozen(to_numpy(own, null=absent))

        kinds, source = column("kind", "i1", codes.QUOTE), price_source(self.spec)
        is_trade, gives_price = (
            kinds == kind if "kind" in names else None for kind in (codes.TRADE, source.kind)
        )
        feed = Feed(
            kind=kinds,
            time=to_numpy(ticks["recv_time"]).copy(),
            reason=column("reason", "i1", codes.ACCEPTED).copy(),
            side=column("side", "i1", 0, is_trade),
            factor=column("factor", "f8", 0),
            lost=column("lost", "i8", 0),
            levels=read_levels(ticks, self._levels),
            sessions=self._sessions,
            **{name: column(name, "f8", math.nan, is_trade) for name in TRADE_NUMBERS},
            **{
                name: column(own, "f8", math.nan, gives_price)
                for name, own in source.columns.items()
            },
        )
        if self.calendar.sessions is not None:
            in_market = (feed.kind == codes.QUOTE) | (feed.kind == codes.TRADE)
            in_market &= (feed.reason != codes.FUTURE) & (feed.reason != codes.STANDBY)
            feed.reason[in_market & self.calendar.is_closed(feed.time)] = codes.CLOSED
            feed.time[:] = self.calendar.to_trading(feed.time)
        return feed

    def wall_times(self, feed: Feed, received: Array) -> Array:
        """The `time` of each tick that has been taken."""
        if self.calendar.sessions is None:
            return feed.time
        moved = feed.time != self.calendar.to_trading(received)
        return np.where(moved, self.calendar.to_wall(feed.time), received)

    def run(self, feed: Feed, spans: Iterable[Span]) -> None:
        """Take the ticks, and fill in their `time` and `reason`."""
        for span in spans:
            self.take(feed, *span)
        self.flush()

    def take(self, feed: Feed, symbol: str, start: int, stop: int) -> None:
        """Take some rows of one symbol. What they give may wait for `flush`."""
        if symbol not in self.memories:
            usual_updates = int(self._rules["usual_updates"][0])
            self.memories[symbol] = new_memory(self._program, usual_updates)
        while True:
            memory, output = self.memories[symbol], self._output
            start = step.run(
                self._rules, self._program, self._block, memory, feed, output, start, stop
            )
            if self._block.counts.any():
                self.memories[symbol] = with_room(memory)
                continue
            samples, gaps, findings = output.written.tolist()
            self._calls.append((symbol, samples, gaps))
            if findings:
                self.on_findings(symbol, self._take_findings(output))
            if start == stop:
                return
            if samples == _OUTPUT_ROWS or gaps == _OUTPUT_OTHERS:
                self.flush()
            else:  # All the trades up to the next quote will have to wait.
                is_trade = feed.kind[start:stop] == codes.TRADE
                in_a_row = len(is_trade) if is_trade.all() else int(is_trade.argmin())
                waiting = 0 if price_source(self.spec).is_trades else in_a_row
                self.memories[symbol] = with_room(memory, waiting)

    def _take_findings(self, output: Output) -> Array:
        findings = output.findings[: output.written[at.FINDINGS_WRITTEN]].copy()
        output.written[at.FINDINGS_WRITTEN] = 0
        findings["time"] = self.calendar.to_wall(findings["time"])
        return findings

    def flush(self) -> None:
        calls, self._calls = self._calls, []
        if not calls or not self._output.written.any():
            return
        output = self._output
        symbols, sample_ends, gap_ends = zip(*calls, strict=True)
        if sample_ends[-1]:
            rows = sample_ends[-1]
            integers, floats = output.integers[:, :rows], output.floats[:, :rows]
            if 2 * rows > _OUTPUT_ROWS:  # The table keeps these, which saves copying them.
                fresh = {
                    name: np.empty_like(getattr(output, name)) for name in ("integers", "floats")
                }
                self._output = output._replace(**fresh)
            else:
                integers, floats = integers.copy(), floats.copy()
            self.on_samples(self._samples(_symbol_column(symbols, sample_ends), integers, floats))
        if gap_ends[-1]:
            self.on_gaps(
                _gaps(_symbol_column(symbols, gap_ends), output.gaps[: gap_ends[-1]], self.calendar)
            )
        output.written[:] = 0

    def peek(self, symbol: str, time: int) -> tuple[Array, Array]:
        """The `t0` and features of the samples that a quote at `time` would take.

        The kernel is given such a quote on a copy of the memory. Its prices are made up, since no
        sample up to `time` may read them.
        """
        accepted = self.clock(symbol, "clock")
        if accepted is None or time <= accepted:
            return np.empty(0, np.int64), np.empty((0, len(self._names)))
        memory = copy_without_labels(self.memories[symbol])
        self._probe.time[0] = max(self.calendar.to_trading(time), memory.state[0]["latest"])
        self._probe_output.written[:] = 0
        arguments = (self._probe, self._probe_output)
        found, row = [], 0
        while True:
            row = step.run(
                self._probe_rules, self._program, self._block, memory, *arguments, row, 1
            )
            found.append(self._take_findings(self._probe_output))
            if row == 1 and not self._block.counts.any():
                break
            memory = with_room(memory)
        self.found_ahead.pop(symbol, None)
        if any(map(len, found)):
            self.found_ahead[symbol] = np.concatenate(found)
        taken = memory.state[0]["label_tail"]
        t0 = self.calendar.to_wall(memory.labels["t0"][:taken])
        return t0[t0 <= time], memory.features[:taken][t0 <= time]

    def clock(self, symbol: str, field: str = "latest") -> int | None:
        """The time of the latest valid quote, or with "clock" that of the last accepted one."""
        memory = self.memories.get(symbol)
        clock = NEVER if memory is None else int(memory.state[0][field])
        return None if clock == NEVER else int(self.calendar.to_wall(clock))

    def open_gap(self, symbol: str) -> int:
        """The time after which a symbol is in a gap that no quote has ended yet, or FOREVER."""
        state = self.memories[symbol].state[0]
        if state["gap_cause"] != codes.NO_GAP:
            return int(self.calendar.to_wall(state["clock"]))
        if self.spec.cleaning is None or state["ignored_from"] == at.FOREVER:
            return at.FOREVER
        return int(self.calendar.to_wall(state["ignored_from"] + self.spec.cleaning.max_ignored))

    def open_labels(self) -> pa.Table:
        """The samples that have been taken and have not matured."""
        t0, censored, features = [np.empty(0, np.int64)], [np.empty(0, bool)], []
        for memory in self.memories.values():
            numbers, slots = open_slots(memory)
            t0.append(memory.labels["t0"][slots])
            censored.append(numbers < memory.state[0]["censored_before"])
            features.append(memory.features[slots])
        starts = np.concatenate(t0)
        values = np.concatenate([np.empty((0, len(self._names))), *features])
        columns = self.feature_columns(values.T)
        return make_table(
            {
                "symbol": _symbol_column(self.memories, np.cumsum([len(part) for part in t0])[1:]),
                "t0": to_arrow(self.calendar.to_wall(starts), TIME),
                "matures_after": to_arrow(self.calendar.to_wall(starts + self.spec.horizon), TIME),
                "censored": to_arrow(np.concatenate(censored)),
            }
            | {name: own for name, own in columns.items() if name in self.spec.features}
        )

    def feature_columns(self, values: Array) -> dict[str, pa.Array]:
        return dict(zip(self._names, map(nan_as_null, values), strict=True))

    def _samples(self, symbols: pa.Array, integers: Array, floats: Array) -> pa.Table:
        known = integers[at.OUTCOME] != codes.CENSORED
        return make_table(
            {
                "symbol": symbols,
                "t0": to_arrow(self.calendar.to_wall(integers[at.T0]), TIME),
                "t1": to_arrow(self.calendar.to_wall(integers[at.T1]), TIME, known),
                "known_time": to_arrow(self.calendar.to_wall(integers[at.KNOWN_TIME]), TIME),
                "outcome": to_text(integers[at.OUTCOME], codes.OUTCOMES),
                "ret": to_arrow(floats[at.RET], valid=known),
                "label": to_arrow(integers[at.LABEL_SIGN].astype(np.int8), valid=known),
                "concurrency": to_arrow(integers[at.CONCURRENCY], valid=known),
                "uniqueness": to_arrow(floats[at.UNIQUENESS], valid=known),
                "exclusive_share": to_arrow(floats[at.EXCLUSIVE_SHARE], valid=known),
                "attribution": to_arrow(floats[at.ATTRIBUTION], valid=known),
            }
            | self.feature_columns(floats[at.FIRST_FEATURE :])
        )


def _filled(length: int, dtype: str, value: float) -> Array:
    if len(known := _FILLED.get((dtype, value), _NOTHING)) <= length:
        size = 1 << length.bit_length()
        made = np.zeros(size, dtype) if value == 0 else np.full(size, value, dtype)
        known = _FILLED[dtype, value] = frozen(made)
    return known[:length]


def _rules(spec: Spec, built: ProgramBuilder) -> Array:
    label, cusum_bps = spec.label, spec.sampling.cusum_bps
    cleaning = spec.cleaning or Cleaning()
    whole_days = spec.hours is not None and spec.hours.whole_days
    values = {
        "every": spec.sampling.every or 0,
        "ticks": spec.sampling.ticks or 0,
        "cusum_ratio": math.exp(min(cusum_bps * BPS, 100) - at.SLACK) if cusum_bps else 0,
        "horizon": label.horizon,
        "entry_delay": label.entry_delay,
        "price_kind": price_source(spec).kind,
        # An intraday label must end by the close. A longer one need only start before it, and
        # where days are whole, one runs into the next.
        "close_margin": label.horizon if label.horizon < UNITS["d"] else 1 - whole_days * LONGEST,
        "max_gap": label.max_gap,
        "max_lateness": spec.max_lateness,
        "lookback": spec.lookback,
        "take_profit": (label.take_profit_bps or 0) * BPS,
        "stop_loss": (label.stop_loss_bps or 0) * BPS,
        "take_profit_vol": label.take_profit_vol or 0,
        "stop_loss_vol": label.stop_loss_vol or 0,
        "floor": label.floor_bps * BPS,
        "has_features": bool(spec.kernel_columns),
        "reads_trades": built.reads_trades,
        "price_levels": sum(column.endswith("prices") for column, _ in built.levels),
        "label_reads_features": label.volatility is not None,
        "volatility_feature": list(spec.kernel_columns).index(label.volatility or "")
        if label.volatility
        else 0,
        "cleans": spec.cleaning is not None,
        "is_probe": False,
        "usual_updates": cleaning.updates,
        "max_age": cleaning.max_age,
        "confirm_after": cleaning.confirm_after,
        "max_ignored": cleaning.max_ignored,
        "band": cleaning.band_bps * BPS,
        "band_multiple": cleaning.band_multiple,
        "wide": cleaning.wide_bps * BPS,
        "suspect_spread": min(cleaning.wide_bps * BPS, 1),  # An ask of ten bids is over 1.
        "wide_multiple": cleaning.wide_multiple,
        "unexplained_factor": cleaning.unexplained_factor,
        "max_open": limits.MAX_OPEN_LABELS,
        "max_waiting": limits.MAX_WAITING_TRADES,
    }
    return np.array([tuple(values[name] for name in at.RULES.names or ())], at.RULES)


def _symbol_column(symbols: Iterable[str], ends: Iterable[int]) -> pa.Array:
    """Each symbol repeated up to its end. A symbol may come more than once."""
    positions: dict[str, int] = {}
    runs = np.array([positions.setdefault(name, len(positions)) for name in symbols], np.int32)
    return to_text(np.repeat(runs, np.diff([0, *ends])), list(positions))


def _gaps(symbols: pa.Array, gaps: Array, calendar: Calendar) -> pa.Table:
    return make_table(
        {
            "symbol": symbols,
            "start_time": to_arrow(calendar.to_wall(gaps["start"].copy()), TIME),
            "end_time": to_arrow(calendar.to_wall(gaps["end"].copy()), TIME),
            "cause": to_text(gaps["cause"], codes.GAP_CAUSES),
            "lost": to_arrow(gaps["lost"].copy()),
        }
    )
