"""The kernel: one symbol's ticks, in order of arrival.

A quote is only *pending* until a later one arrives, since another with the same time may
replace it. That later quote moves the clock, and everything before its time is then final.

Updates, trades and samples are noted in a block, and the features' program runs over many at once.

A part that returns False has found a ring, the block or the output full, or needs a feature at
once. It has left the state such that the same tick can be given again.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import SOURCES_HASH, kernel, part, rare_part
from streamguard.engine import cleaning, labels, units
from streamguard.engine import layout as at
from streamguard.engine.cleaning import quote_fault, trade_fault
from streamguard.engine.interpreter import evaluate
from streamguard.engine.layout import (
    FOREVER,
    GAPS_WRITTEN,
    NEVER,
    Block,
    Feed,
    Memory,
    Output,
    Program,
    Record,
)
from streamguard.ticks import codes, prices

stands = part(prices.stands)
# An unsigned index needs no test for a negative one.
_unsigned: Callable[[int], int] = np.uint64  # type: ignore[assignment]
_ONE = _unsigned(1)
Row: TypeAlias = int  # of the feed, and unsigned


@part
def _next_multiple(time: int, step: int) -> int:
    """The first multiple of `step` after `time`."""
    return (time // step + 1) * step


@part
def _is_full(block: Block, clock: int) -> bool:
    return block.counts[clock] == block.integers.shape[1]


@part
def _note(block: Block, clock: int, time: int) -> int:
    """Add an update, a trade or a sample to the block, and return its place."""
    place = _unsigned(block.counts[clock])
    block.counts[clock] += 1
    block.integers[clock, place] = time
    return place


@part
def _note_update(memory: Memory, block: Block) -> None:
    state, registers = memory.state[0], block.registers
    place = _note(block, at.UPDATE, state.clock)
    block.integers[at.GAP_END, place] = state.gap_end
    registers[at.BID, place], registers[at.ASK, place] = state.pending_bid, state.pending_ask
    registers[at.BID_SIZE, place] = state.pending_bid_size
    registers[at.ASK_SIZE, place] = state.pending_ask_size
    registers[at.SCALE, place] = state.pending_scale
    if len(memory.levels):
        _note_levels(memory.levels, registers, place)


@rare_part
def _note_levels(levels: Array, registers: Array, place: int) -> None:
    for level in range(len(levels)):
        registers[at.FIRST_LEVEL + level, place] = levels[level]


@rare_part
def _hold_levels(given: Array, levels: Array, prices: int, scale: float) -> None:
    for level in range(len(levels)):
        levels[level] = given[level]
    if scale != 1:
        for level in range(len(levels)):
            levels[level] = given[level] / scale if level < prices else given[level] * scale


@part
def _take_trades(rules: Record, block: Block, memory: Memory, before: int) -> bool:
    state = memory.state[0]
    while state.trade_head < state.trade_tail:
        trade = memory.trades[state.trade_head & (len(memory.trades) - 1)]
        if trade.time >= before:
            break
        if rules.reads_trades and not trade.is_outlier:
            if _is_full(block, at.TRADE):
                return False
            place, registers = _note(block, at.TRADE, trade.time), block.registers
            block.integers[at.UPDATES_BEFORE, place] = block.counts[at.UPDATE]
            registers[at.PRICE, place], registers[at.SIZE, place] = trade.price, trade.size
            registers[at.SIDE, place] = trade.side
        state.trade_head += 1
    return True


@part
def _queue_trade(memory: Memory, time: int, price: float, size: float, side: int) -> bool:
    state = memory.state[0]
    if state.trade_tail - state.trade_head == len(memory.trades):
        return False
    trade = units.insert(memory.trades, state.trade_head, state.trade_tail, time)
    state.trade_tail += 1
    trade.price, trade.side = price, side
    trade.size = 0.0 if math.isnan(size) else size
    return True


@part
def _triggers(rules: Record, state: Record, mid: float) -> bool:
    """Whether this update triggers tick-count or CUSUM sampling."""
    if rules.ticks > 0:
        state.updates += 1
        if state.updates < rules.ticks:
            return False
        state.updates = 0
        return True
    # The filter's two sums are the log distances from the low and the high since it last fired.
    state.low, state.high = min(state.low, mid), max(state.high, mid)
    if mid < state.low * rules.cusum_ratio and mid * rules.cusum_ratio > state.high:
        return False
    state.low = state.high = mid
    return True


@part
def _apply_pending(rules: Record, memory: Memory) -> None:
    state = memory.state[0]
    mid = (state.pending_bid + state.pending_ask) / 2
    log_return = 0.0
    if mid != state.mid and state.clock != state.first_time:
        log_return = math.log(mid / state.mid)
    state.mid = mid
    if log_return != 0:
        labels.attribute(state, log_return)
        labels.touch(memory, state.clock)
    state.pending = False
    triggered = rules.every == 0 and _triggers(rules, state, mid)
    if triggered and state.clock - rules.lookback >= state.first_time:
        state.next_t0 = state.clock + 1


@part
def _sample(rules: Record, block: Block, memory: Memory, t0: int) -> bool:
    state = memory.state[0]
    if state.label_tail - state.label_head >= rules.max_open:
        state.skipped += 1
        return True
    if state.label_tail - state.label_head == len(memory.labels):
        return False
    if rules.has_features:
        if _is_full(block, at.SAMPLE):
            return False
        _note(block, at.SAMPLE, t0)
    labels.start_label(memory, t0, rules.take_profit, rules.stop_loss)
    return True


@part
def _advance(
    rules: Record, block: Block, memory: Memory, feed: Feed, output: Output, time: int
) -> bool:
    """Settle everything between the clock and a valid quote at `time`."""
    state = memory.state[0]
    if state.pending and stands(state.clock, time):
        # Trades at the update's own time come first: they are signed by the mid before it.
        if not _take_trades(rules, block, memory, state.clock + 1):
            return False
        if rules.has_features:
            is_moving = (state.pending_bid + state.pending_ask) / 2 != state.mid
            if rules.label_reads_features and is_moving and not labels.arm(rules, memory):
                return False
            if _is_full(block, at.UPDATE):
                return False
            _note_update(memory, block)
        _apply_pending(rules, memory)
    close, session = feed.sessions[state.session, 0], _session_at(feed, state.session, time)
    last_t0 = min(time, state.clock + rules.max_gap, close - rules.close_margin, state.paused_from)
    closed_time = feed.sessions[session, 1] - feed.sessions[state.session, 1]
    if state.gap_cause == codes.NO_GAP and time - state.clock - closed_time > rules.max_gap:
        state.gap_cause = codes.SILENCE
    while True:
        sampling = state.next_t0 <= last_t0
        until = state.next_t0 if sampling else time
        if state.gap_cause != codes.NO_GAP:
            labels.censor(state)
        if not _take_trades(rules, block, memory, until):
            return False
        labels.enter(memory, rules.entry_delay, until)
        labels.expire(memory, rules.horizon, until)
        if not labels.mature(memory, output, rules.horizon, until, time + 1):
            return False
        if not sampling:
            break
        if not _sample(rules, block, memory, until):
            return False
        state.next_t0 = until + rules.every if rules.every > 0 else FOREVER
    if state.gap_cause != codes.NO_GAP and not _end_gap(state, output, time):
        return False
    if state.next_t0 <= time:  # Sampling has paused, for a gap, a jump or the close.
        state.next_t0 = _next_multiple(time, rules.every) if rules.every > 0 else FOREVER
    state.session = session
    return True


@part
def _session_at(feed: Feed, session: int, time: int) -> int:
    while time >= feed.sessions[session, 0]:
        session += 1
    return session


@part
def _end_gap(state: Record, output: Output, time: int) -> bool:
    if output.written[GAPS_WRITTEN] == len(output.gaps):
        return False
    gap = output.gaps[output.written[GAPS_WRITTEN]]
    output.written[GAPS_WRITTEN] += 1
    gap.start, gap.end = state.clock, time
    gap.cause, gap.lost = state.gap_cause, state.lost
    state.gap_cause, state.lost, state.gap_end = codes.NO_GAP, 0, time
    return True


@part
def _begin(rules: Record, state: Record, time: int) -> None:
    state.first_time = state.gap_end = state.integrated_to = time
    state.gap_cause, state.lost = codes.NO_GAP, 0
    state.low, state.high = math.inf, 0.0
    state.next_t0 = FOREVER
    if rules.every > 0:
        state.next_t0 = _next_multiple(time + rules.lookback, rules.every)


@part
def _note_ignored_quotes(rules: Record, state: Record, feed: Feed, time: int) -> None:
    """Those before an accepted quote at `time` make a gap if they lasted too long."""
    if state.ignored_from < time and state.gap_cause == codes.NO_GAP:
        first = _session_at(feed, state.session, state.ignored_from)
        closed_time = feed.sessions[_session_at(feed, first, time), 1] - feed.sessions[first, 1]
        if time - state.ignored_from - closed_time > rules.max_ignored:
            state.gap_cause = codes.IGNORED_QUOTES


@part
def _quote(
    rules: Record, block: Block, memory: Memory, feed: Feed, output: Output, row: Row
) -> bool:
    state = memory.state[0]
    time, bid, ask = feed.time[row], feed.bid[row], feed.ask[row]
    bid_size, ask_size = feed.bid_size[row], feed.ask_size[row]
    fault = feed.reason[row] or quote_fault(bid, ask, bid_size, ask_size)
    if fault != codes.ACCEPTED:
        feed.reason[row] = fault
        cleaning.ignore(state, max(time, state.latest))
        return True
    if time > state.latest:
        cleaning.count_update(state)
        if not cleaning.judge_trades(rules, memory, output, time):
            return False
        if not units.adjust_until(memory, output, time):
            return False
        state.latest = time
    elif time < state.latest - rules.max_lateness:
        feed.reason[row] = codes.LATE
        state.gap_cause = max(state.gap_cause, codes.LATE_QUOTE)
        return True
    else:
        time = feed.time[row] = state.latest
    if state.factor != 1:
        bid, ask = bid / state.factor, ask / state.factor
    is_suspect = rules.cleans and cleaning.is_suspect(rules, state, bid, ask) and not rules.is_probe
    is_unexplained = False
    if is_suspect:
        if not units.has_room(output, 2):
            return False
        feed.reason[row] = cleaning.judge(rules, memory, time, bid, ask)
        if feed.reason[row] != codes.ACCEPTED:
            return True
        _note_ignored_quotes(rules, state, feed, time)
        is_unexplained = state.gap_cause == codes.UNEXPLAINED_MOVE
    if state.clock == NEVER:
        _begin(rules, state, time)
        state.session = _session_at(feed, 0, time)
    elif time > state.clock or state.gap_cause != codes.NO_GAP:  # noqa: SIM102
        if not _advance(rules, block, memory, feed, output, time):
            return False
    if is_unexplained:
        cleaning.absorb_move(rules, state, output, time, (bid + ask) / 2)
    if is_suspect:
        cleaning.end_run(state)
    state.clock, state.pending = time, True
    return True


@part
def _find_plain_ties(rules: Record, feed: Feed, first: Row, is_plain_tie: Array) -> None:
    """Mark the rows whose next quote has the same time, and is accepted if they are.

    Most real quotes are replaced so. This has no branches, and becomes vector code.
    """
    is_raw = rules.cleans == 0
    for at_row in range(len(is_plain_tie) - 1):
        row = first + _unsigned(at_row)
        tie, mid = row + _ONE, (feed.bid[row] + feed.ask[row]) / 2
        bid, ask = feed.bid[tie], feed.ask[tie]
        is_plain_tie[at_row] = (
            ((feed.kind[tie] | feed.reason[tie]) == 0)
            & (feed.time[tie] == feed.time[row])
            & cleaning.is_valid(bid, ask, feed.bid_size[tie], feed.ask_size[tie])
            & (is_raw | (not cleaning.is_unusual(rules, mid, bid, ask)))
        )
    is_plain_tie[-1] = False


@part
def _check_trades(feed: Feed, first: Row, end: Row) -> None:
    """For trades among quotes. Reading every row is faster than fetching each trade alone."""
    trades = faults = 0
    for row in range(first, end):
        trades += feed.kind[row] == codes.TRADE
    for row in range(first, end if trades else first):
        price, size = feed.price[row], feed.size[row]
        faults += (feed.kind[row] == codes.TRADE) & (
            not cleaning.is_valid(price, price, size, size)
        )
    for row in range(first, end if faults else first):
        if feed.kind[row] == codes.TRADE and feed.reason[row] == codes.ACCEPTED:
            feed.reason[row] = trade_fault(feed.price[row], feed.size[row])


@part
def _hold(rules: Record, memory: Memory, feed: Feed, row: Row) -> None:
    """Make an accepted quote the pending one."""
    state, bid, ask = memory.state[0], feed.bid[row], feed.ask[row]
    bid_size, ask_size = feed.bid_size[row], feed.ask_size[row]
    if rules.cleans and state.factor == 1:
        cleaning.accept(memory, bid, ask)
    elif rules.cleans:
        cleaning.accept(memory, bid / state.factor, ask / state.factor)
    scale = state.pending_scale = state.factor * state.drift
    if scale != 1:
        bid, ask, bid_size, ask_size = bid / scale, ask / scale, bid_size * scale, ask_size * scale
    state.pending_bid, state.pending_ask = bid, ask
    state.pending_bid_size, state.pending_ask_size = bid_size, ask_size
    if len(memory.levels):
        _hold_levels(feed.levels[row], memory.levels, rules.price_levels, scale)


@part
def _trade(rules: Record, memory: Memory, feed: Feed, row: Row) -> bool:
    state = memory.state[0]
    if state.trade_tail - state.trade_head >= rules.max_waiting and rules.price_kind != codes.TRADE:
        feed.reason[row] = codes.NO_QUOTES
        return True
    feed.time[row] = max(feed.time[row], state.latest)
    return _queue_trade(memory, feed.time[row], feed.price[row], feed.size[row], feed.side[row])


@part
def _adjustment(memory: Memory, feed: Feed, row: Row) -> bool:
    state = memory.state[0]
    if feed.time[row] > state.latest:
        return units.queue_adjustment(memory, feed.time[row], feed.factor[row])
    feed.reason[row] = codes.LATE
    state.gap_cause = max(state.gap_cause, codes.LATE_QUOTE)
    return True


@part
def _take_rows(
    rules: Record,
    block: Block,
    memory: Memory,
    feed: Feed,
    output: Output,
    first: Row,
    start: int,
    stop: int,
) -> int:
    """`first` is the row from which the block's plain ties are marked."""
    state = memory.state[0]
    following, end = _unsigned(start), _unsigned(stop)
    while following < end:
        row, following = following, following + _ONE
        kind, reason = feed.kind[row], feed.reason[row]
        if kind != codes.QUOTE or reason != codes.ACCEPTED:
            if kind == codes.LOSS or (reason == codes.BACKLOG and kind <= codes.TRADE):
                state.gap_cause = codes.LOST_TICKS
                state.lost += feed.lost[row]
            elif kind == codes.ADJUSTMENT and not _adjustment(memory, feed, row):
                return int(np.int64(row))
            elif reason == codes.BEHIND and kind == rules.price_kind:
                state.gap_cause = max(state.gap_cause, codes.LATE_QUOTE)
            elif reason == codes.FUTURE and kind == rules.price_kind and rules.cleans:
                state.gap_cause = state.gap_cause or codes.IGNORED_QUOTES
            if kind != codes.TRADE or reason != codes.ACCEPTED:
                continue
            if kind == rules.price_kind:
                feed.reason[row] = trade_fault(feed.price[row], feed.size[row])
        if kind == rules.price_kind:
            if not _quote(rules, block, memory, feed, output, row):
                return int(np.int64(row))
            if feed.reason[row] == codes.ACCEPTED:
                # A quote that has been moved up to the clock leaves its ties to be moved too.
                is_tied = kind == codes.QUOTE and block.is_plain_tie[row - first]
                if is_tied and feed.time[following] == state.clock:
                    while block.is_plain_tie[row - first]:
                        row += _ONE
                    following = row + _ONE
                _hold(rules, memory, feed, row)
        if kind == codes.TRADE and feed.reason[row] == codes.ACCEPTED:  # noqa: SIM102
            if not _trade(rules, memory, feed, row):
                return int(np.int64(row))
    return stop


@part
def _deliver(program: Program, block: Block, memory: Memory, output: Output) -> None:
    """Put the samples' features in the output if they have matured, and else in the ring."""
    state, count = memory.state[0], block.counts[at.SAMPLE]
    first, mask = state.label_featured, len(memory.labels) - 1
    matured = max(state.label_head - first, 0)
    row = output.written[at.SAMPLES_WRITTEN] - matured
    for column in range(len(program.outputs)):
        values = block.registers[program.outputs[column]]
        written = output.floats[at.FIRST_FEATURE + column, row:]
        for sample in range(matured):
            written[sample] = values[sample]
        for sample in range(matured, count):
            memory.features[_unsigned((first + sample) & mask), column] = values[_unsigned(sample)]
    state.label_featured += count
    block.counts[at.SAMPLE] = 0


def _compile(sources_hash: str) -> Callable[..., int]:
    def run(
        spec: Array,
        program: Program,
        block: Block,
        memory: Memory,
        feed: Feed,
        output: Output,
        start: int,
        stop: int,
    ) -> int:
        """Take the rows from `start` to `stop`, and return the first that there was no room for.

        If the block is not left empty, the program lacked room, and needs another call too.
        """
        _ = sources_hash
        rules, counts = spec[0], block.counts
        first = end = start
        while True:
            if start == end < stop:
                first, end = start, min(stop, start + len(block.is_plain_tie))
                if rules.price_kind == codes.QUOTE:
                    _check_trades(feed, _unsigned(first), _unsigned(end))
                _find_plain_ties(rules, feed, _unsigned(first), block.is_plain_tie[: end - first])
            start = _take_rows(rules, block, memory, feed, output, _unsigned(first), start, end)
            if start == end < stop:
                continue
            if counts[at.UPDATE] + counts[at.TRADE] + counts[at.SAMPLE] == 0:
                return start
            earliest = block.integers[at.SAMPLE, 0] if counts[at.SAMPLE] else memory.state[0].clock
            if not evaluate(program, memory, block, earliest - rules.lookback):
                return start
            _deliver(program, block, memory, output)

    return kernel(run)


run = _compile(SOURCES_HASH)
