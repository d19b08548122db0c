"""Which quotes and trades are ignored, and why. docs/cleaning.md has the rules.

Every decision reads only earlier ticks. Nearly all ticks pass the fixed floors, so the usual spread
and move are added up only for those that do not, and only until the tick is known to pass.
"""

import math

from streamguard.core.arrow import Array
from streamguard.core.jit import part, rare_part
from streamguard.core.limits import LARGEST_NUMBER, SMALLEST_PRICE
from streamguard.engine import units
from streamguard.engine.layout import (
    FOREVER,
    NEW_UNITS,
    OUTLIER,
    SLACK,
    UNEXPLAINED,
    Memory,
    Output,
    Record,
)
from streamguard.ticks import codes

_WIDEST_RATIO = 10  # of ask to bid


@part
def is_valid(bid: float, ask: float, bid_size: float, ask_size: float) -> bool:
    """An absent number is NaN, which fails every comparison."""
    negative_size = (bid_size < 0) | (ask_size < 0)
    huge_size = (bid_size > LARGEST_NUMBER) | (ask_size > LARGEST_NUMBER)
    in_range = (bid >= SMALLEST_PRICE) & (bid <= ask) & (ask <= LARGEST_NUMBER)
    return in_range & (not (negative_size | huge_size))


@part
def quote_fault(bid: float, ask: float, bid_size: float, ask_size: float) -> int:
    if is_valid(bid, ask, bid_size, ask_size):
        return codes.ACCEPTED
    if math.isnan(bid) or math.isnan(ask):
        return codes.MISSING
    if math.isinf(bid) or math.isinf(ask) or math.isinf(bid_size) or math.isinf(ask_size):
        return codes.NOT_FINITE
    if bid <= 0 or ask <= 0:
        return codes.NOT_POSITIVE
    if bid > ask:
        return codes.CROSSED
    return codes.NEGATIVE_SIZE if bid_size < 0 or ask_size < 0 else codes.OUT_OF_RANGE


@part
def trade_fault(price: float, size: float) -> int:
    return quote_fault(price, price, size, size)


@part
def _is_far(rules: Record, price: float, other: float) -> bool:
    return max(price, other) > min(price, other) * (rules.unexplained_factor + SLACK)


@rare_part
def _exceeds_usual(
    rules: Record, recent: Array, tail: int, value: float, times: float, of_moves: bool
) -> bool:
    """Whether `value` is over that many times the usual spread, or the usual move."""
    mask, count = len(recent) - 1, min(tail, rules.usual_updates)
    total, enough = 0.0, (value - SLACK) * count / times
    for number in range(tail - 1, tail - 1 - count, -1):
        update, before = recent[number & mask], recent[(number - 1) & mask]
        if not of_moves:
            total += update.width / update.mid
        elif number > 0 and not _is_far(rules, update.mid, before.mid):
            total += abs(update.mid / before.mid - 1)
        if total >= enough:
            return False
    return True


@part
def _is_beyond_band(rules: Record, memory: Memory, price: float, reference: float) -> bool:
    if abs(price - reference) <= (rules.band + SLACK) * reference:
        return False
    move = abs(price / reference - 1)
    return _exceeds_usual(
        rules, memory.recent, memory.state[0].recent_tail, move, rules.band_multiple, False
    ) and _exceeds_usual(
        rules, memory.recent, memory.state[0].recent_tail, move, rules.band_multiple, True
    )


@part
def _can_judge(rules: Record, state: Record, time: int) -> bool:
    return state.recent_tail >= rules.usual_updates and time - state.recent_time < rules.max_age


@part
def _is_outlier(rules: Record, memory: Memory, time: int, price: float) -> bool:
    state = memory.state[0]
    if state.standing == 0 or not _is_beyond_band(rules, memory, price, state.standing):
        return False
    if _is_far(rules, price, state.standing):  # It may belong to an unexplained move to come.
        return True
    return (
        _can_judge(rules, state, time)
        and (state.run_time == FOREVER or _is_beyond_band(rules, memory, price, state.run_mid))
        and (state.last_trade == 0 or _is_beyond_band(rules, memory, price, state.last_trade))
    )


@part
def count_update(state: Record) -> None:
    """Call as the clock moves on. If its last valid quotes held an update, that is now final."""
    if state.recent_time < state.clock:
        state.recent_tail, state.recent_time = state.recent_tail + 1, state.clock


@part
def judge_trades(rules: Record, memory: Memory, output: Output, time: int) -> bool:
    """Judge and adjust the trades before a valid quote at `time`. False if the output is full."""
    state = memory.state[0]
    while state.trade_judged < state.trade_tail:
        trade = memory.trades[state.trade_judged & (len(memory.trades) - 1)]
        if trade.time >= time:
            break
        if not (units.adjust_until(memory, output, trade.time) and units.has_room(output, 1)):
            return False
        price = trade.price / state.factor
        is_judged = rules.cleans and rules.price_kind == codes.QUOTE
        trade.is_outlier = is_judged and _is_outlier(rules, memory, trade.time, price)
        if trade.is_outlier:
            units.report(output, OUTLIER, trade.time, trade.price, trade.size)
        else:
            state.last_trade, scale = price, state.factor * state.drift
            trade.price, trade.size = trade.price / scale, trade.size * scale
        state.trade_judged += 1
    return True


@part
def is_unusual(rules: Record, standing: float, bid: float, ask: float) -> bool:
    """Whether a quote is beyond the floors, in any units."""
    mid = (bid + ask) / 2
    return (ask - bid > rules.suspect_spread * mid) | (abs(mid - standing) > rules.band * standing)


@part
def is_suspect(rules: Record, state: Record, bid: float, ask: float) -> bool:
    """False for nearly every quote, and then `judge` would have nothing to say of it."""
    return is_unusual(rules, state.standing, bid, ask) | (state.is_ignoring != 0)


@part
def ignore(state: Record, time: int) -> None:
    state.ignored_from, state.is_ignoring = min(state.ignored_from, time), True


@part
def judge(rules: Record, memory: Memory, time: int, bid: float, ask: float) -> int:
    """The reason to ignore a valid quote, if any. For an accepted one it may be called again."""
    state = memory.state[0]
    mid, can_judge = (bid + ask) / 2, _can_judge(rules, state, time)
    spread = (ask - bid) / mid
    if ask > bid * (_WIDEST_RATIO + SLACK) or (
        can_judge
        and spread > rules.wide + SLACK
        and _exceeds_usual(
            rules, memory.recent, memory.state[0].recent_tail, spread, rules.wide_multiple, False
        )
    ):
        ignore(state, time)
        return codes.WIDE
    if state.standing == 0:
        return codes.ACCEPTED
    is_beyond = _is_beyond_band(rules, memory, mid, state.standing)
    is_nearer = abs(mid - state.run_mid) < abs(mid - state.standing) - SLACK * mid
    joins_run = is_beyond and is_nearer and state.run_time != FOREVER
    if not (joins_run and time - state.run_time >= rules.confirm_after):
        if joins_run and can_judge:
            return codes.JUMP
        ignore(state, state.run_time)  # A run that ends unconfirmed counts toward a gap.
        if is_beyond and can_judge:
            state.run_time, state.run_mid = time, mid
            state.paused_from = min(state.paused_from, time)
            return codes.JUMP
    if is_beyond and state.confirmed_at <= state.clock and _is_far(rules, mid, state.standing):
        state.gap_cause = codes.UNEXPLAINED_MOVE
    return codes.ACCEPTED


@part
def absorb_move(rules: Record, state: Record, output: Output, time: int, mid: float) -> None:
    """Take an unexplained move for an adjustment of its own size."""
    ratio = mid / state.standing
    state.drift *= ratio
    is_of_run = state.run_time != FOREVER and not _is_far(rules, mid, state.run_mid)
    units.report(output, UNEXPLAINED, state.run_time if is_of_run else time, ratio, 0.0)
    units.report(output, NEW_UNITS, time, state.factor * state.drift, 0.0)


@part
def end_run(state: Record) -> None:
    state.run_time = state.paused_from = state.ignored_from = FOREVER
    state.is_ignoring = False


@part
def accept(memory: Memory, bid: float, ask: float) -> None:
    state = memory.state[0]
    update = memory.recent[state.recent_tail & (len(memory.recent) - 1)]
    state.standing = update.mid = (bid + ask) / 2
    update.width = ask - bid
