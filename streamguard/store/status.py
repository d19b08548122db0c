"""A store's state in plain values, from `head.json` alone."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamguard.core.errors import option
from streamguard.core.limits import MAX_OPEN_LABELS
from streamguard.core.text import counted
from streamguard.core.times import SECOND, UNITS, format_duration, format_time, optional_time
from streamguard.spec import tree
from streamguard.spec.spec import Spec
from streamguard.store.head import Head
from streamguard.store.ledger import SUGGESTED_GAPS, Ledger
from streamguard.ticks import codes
from streamguard.ticks.prices import price_source

_MANY_CENSORED = 0.1
_MOST_LISTED = 20


def status_of(root: Path, head: Head) -> dict[str, Any]:
    spec, ledger, commit = head.spec, head.ledger(), head.commit
    symbols = ledger.symbols.values()
    watermark = ledger.folds.watermark
    return {
        "store": str(root),
        "snapshot": commit.snapshot,
        "committed_at": format_time(commit.committed_at),
        "watermark": optional_time(watermark),
        "purge_from": optional_time(ledger.folds.purge_from),
        "ticks": commit.ticks,
        "samples": commit.samples,
        "censored": sum(symbol.censored for symbol in symbols),
        "open_labels": sum(symbol.open_labels for symbol in symbols),
        "effective_sample_size": sum(symbol.uniqueness for symbol in symbols),
        "waiting_samples": ledger.waiting.count,
        "failure": ledger.waiting.failure,
        "duplicates": sum(source.duplicates for source in ledger.sources.values()),
        "rejected_messages": ledger.inbox.rejected,
        "folds": ledger.folds.count,
        "last_cutoff": optional_time(ledger.folds.last_cutoff),
        "next_fold": _next_fold(spec, ledger),
        "symbols": {
            name: {
                "clock": optional_time(symbol.clock),
                "heartbeat": optional_time(symbol.heartbeat),
                "quotes": symbol.quotes,
                "trades": symbol.trades,
                "samples": symbol.samples,
                "censored": symbol.censored,
                "open_labels": symbol.open_labels,
                "effective_sample_size": symbol.uniqueness,
                "ignored": symbol.ignored,
                "delayed_trades": symbol.delayed_trades,
                "outliers": symbol.outliers,
                "adjustments": len(symbol.adjustments),
                "gaps": symbol.gaps,
            }
            for name, symbol in sorted(ledger.symbols.items())
            if not symbol.is_series
        },
        "series": {
            name: {"values": series.values, "known_until": optional_time(series.latest_value)}
            for name, series in sorted(ledger.symbols.items())
            if series.values
        },
        "sources": {
            name: {
                "last_seq": source.last_seq,
                "duplicates": source.duplicates,
                "lost": source.lost,
                "stamped": not source.unstamped,
                "numbered": not source.unnumbered,
            }
            for name, source in sorted(ledger.sources.items())
        },
        "unexplained_moves": unexplained_moves(ledger),
        "notes": notes(spec, ledger),
    }


def _next_fold(spec: Spec, ledger: Ledger) -> dict[str, Any] | None:
    clears_at = ledger.folds.schedule.clears_at
    if (
        ledger.folds.watermark is None
        or ledger.folds.schedule.next_cutoff is None
        or clears_at is None
    ):
        return None
    return {
        "cutoff": format_time(ledger.folds.schedule.next_cutoff),
        "embargo": format_duration(spec.walk_forward_embargo),
        "clears_at": format_time(clears_at),
        "clears_in": format_duration(clears_at - ledger.folds.watermark),
        "clears_in_seconds": (clears_at - ledger.folds.watermark) / SECOND,
    }


def notes(spec: Spec, ledger: Ledger) -> list[str]:
    """What keeps this store from giving the samples that a user would expect."""
    symbols = ledger.symbols.values()
    samples, censored = sum(s.samples for s in symbols), sum(s.censored for s in symbols)
    found, from_trades = [], price_source(spec).is_trades
    if waiting := [name for name in spec.symbols if name not in ledger.clocks()]:
        found.append(
            f"The spec lists {', '.join(waiting)} under symbols, with no valid quote so far. "
            "There is no watermark, and no fold clears, until each has one."
        )
    if not any(s.quotes or s.trades for s in symbols):
        found.append("The store has no ticks.")
    elif not from_trades and not any(s.quotes for s in symbols):
        found.append(
            "The store has trades and no quotes. To take prices from trades, write a spec "
            'with price = "trade" at its top and the barriers and features that you want, and run '
            "`streamguard rebuild STORE NEW_STORE --spec SPEC`."
        )
    elif from_trades and not any(s.trades for s in symbols):
        found.append('The spec has price = "trade", and the store has no trades.')
    elif all(s.clock is None for s in symbols):
        reasons = sorted({reason for s in symbols for reason in s.ignored})
        found.append(f"Every tick was ignored ({', '.join(reasons)}).")
        if reasons == ["closed"]:
            found[-1] += " Check their time zone, or for daily bars set hours.whole_days = true."
    elif samples + ledger.waiting.count == 0:
        found.append(
            "The ticks are too short to give a sample. One needs the longest feature window "
            f"({format_duration(spec.lookback)}) before it, and a quote at least the horizon "
            f"({format_duration(spec.horizon)}) after it"
            f"{', within trading hours' if spec.hours else ''}."
        )
        if spec.hours and spec.sampling.every:
            found[-1] += (
                " It also needs a multiple of sampling.every to fall within the hours, after a "
                "quote. sampling.ticks = 1 samples on each bar instead."
            )
    if ledger.waiting.failure:
        found.append(
            f"{ledger.waiting.count:,} samples wait, because {ledger.waiting.failure}. The guard "
            "tries again each minute. If the code must change, fix it and rebuild."
        )
    elif ledger.waiting.count > _MANY_CENSORED * samples:
        clocks = {name: ledger.clock_of(name) or 0 for name in spec.other_symbols}
        slowest = [name for name in sorted(clocks) if clocks[name] == min(clocks.values())]
        inputs = ", ".join(slowest + sorted(spec.series))
        found.append(
            f"{ledger.waiting.count:,} samples, and the folds after them, wait for {inputs} to "
            "reach their t0. Load the missing ticks or values, and check the spelling. If a symbol "
            "has ended, `streamguard rebuild STORE NEW_STORE` goes on without it."
        )
    found += [
        f"{name} fell silent at {format_time(stop.since)} while other symbols went on, so samples "
        "do not wait for it, and what they read of it is null."
        for name, stop in ledger.waiting.stops.items()
        if stop.since == ledger.clock_of(name)
    ][:10]
    found += starved_features(spec, ledger) if samples else []
    found += _feed_notes(spec, ledger)
    found += cleaning_notes(ledger)
    if 2 * ledger.ignored["crossed"] > sum(s.quotes for s in symbols):
        found.append("Most quotes are crossed. Are the bid and ask columns swapped?")
    elif censored > _MANY_CENSORED * samples:
        found.append(f"{censored / samples:.0%} of the samples are censored. {_cure(spec, ledger)}")
    if skipped := sum(s.skipped_samples for s in symbols):
        found.append(
            f"{skipped:,} samples were not taken, because a symbol had the limit of "
            f"{MAX_OPEN_LABELS:,} labels open. Rebuild with a spec that samples less often."
        )
    return found


def starved_features(spec: Spec, ledger: Ledger) -> Iterator[str]:
    symbols, of_trades = ledger.symbols.values(), (*tree.TRADE_SERIES, *tree.VOLUME_SERIES)
    for reads, needed, is_there in (
        (lambda each: each.op in of_trades, "trades", any(symbol.trades for symbol in symbols)),
        (lambda each: each.level > 0, "order books", any(s.has_depth for s in symbols)),
    ):
        trees = {} if is_there else spec.trees
        if names := [name for name, root in trees.items() if any(map(reads, tree.walk([root])))]:
            yield f"The store has no {needed}, so there is nothing in {', '.join(names)}."


def _feed_notes(spec: Spec, ledger: Ledger) -> Iterator[str]:
    clocks = {name: clock for name, clock in ledger.clocks().items() if name not in spec.series}
    if delayed := sum(symbol.delayed_trades for symbol in ledger.symbols.values()):
        yield (
            f"{delayed:,} trades came over max_lateness behind their symbol's quotes. Features "
            "count them from when they came, as a live model would have. If they are history or "
            "were sent twice, those features are wrong: load the files into a new store."
        )
    behind = [
        name
        for name, clock in clocks.items()
        if clock + spec.max_lag < (ledger.folds.watermark or clock)
    ]
    if behind:
        newest = max(clocks, key=lambda name: clocks[name])
        yield (
            f"Folds clear without waiting for {some_of(behind)}, "
            f"more than max_lag behind {newest} at {format_time(clocks[newest])}. If some times "
            f"are a mistake, a rebuild with {option('start')} or {option('end')} leaves them out."
        )
    if missed := {name: s.missed_folds for name, s in ledger.symbols.items() if s.missed_folds}:
        yield (
            f"Folds up to {max(missed.values())} cleared before the first ticks of "
            f"{some_of(list(missed))} came, and lack them. `streamguard rebuild` makes folds that "
            "have them."
        )
    if any(0 < clock < 60 * UNITS["d"] for clock in clocks.values()):
        yield "Some times are in 1970. An integer time in Python or over MQTT is in nanoseconds."


def unexplained_moves(ledger: Ledger) -> list[dict[str, Any]]:
    """The first of each symbol, as rows of adjustments."""
    return [
        {"time": format_time(time), "symbol": name, "factor": factor}
        for name, symbol in sorted(ledger.symbols.items())
        for time, factor in symbol.unexplained
    ]


def cleaning_notes(ledger: Ledger) -> Iterator[str]:
    symbols = ledger.symbols
    if count := sum(symbol.gaps.get("unexplained", 0) for symbol in symbols.values()):
        rows = unexplained_moves(ledger)[:_MOST_LISTED]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [rows[0], *((r["time"], r["symbol"], f"{r['factor']:.6g}") for r in rows)]
        )
        yield (
            f"No adjustment explains {counted(count, 'large move')}, so labels across them are "
            "censored. Save these rows as a file, correct each factor (0.25 for a 4-for-1 split, 1 "
            "for a real move), and run `streamguard rebuild STORE NEW_STORE FILE`. They add to the "
            "stored adjustments."
            + " The view unexplained_moves has the rest." * (len(rows) < count)
            + f"\n{text.getvalue().rstrip()}"
        )
    if count := sum(symbol.outliers for symbol in symbols.values()):
        yield f"Features leave out {counted(count, 'trade')} far from the quotes: see `outliers`."
    if late := [name for name, symbol in symbols.items() if symbol.late_adjustments]:
        yield (
            f"Adjustments of {some_of(late)} came behind the clock, and are not applied. "
            "`streamguard rebuild STORE NEW_STORE` applies them."
        )
    if alone := [name for name, s in symbols.items() if s.adjustments and s.clock is None]:
        yield f"There are adjustments for {some_of(alone)}, but no prices under that name so far."


def some_of(names: list[str]) -> str:
    return ", ".join(names[:5]) + " and others" * (len(names) > 5)


def _cure(spec: Spec, ledger: Ledger) -> str:
    lengths = sum((Counter(s.silences) for s in ledger.symbols.values()), Counter[str]())
    silences = lengths.total()
    late, lost = (sum(s.gaps.get(c, 0) for s in ledger.symbols.values()) for c in ("late", "loss"))
    cleaned = sum(s.gaps.get(c, 0) for s in ledger.symbols.values() for c in codes.GAP_CAUSES[-2:])
    if cleaned > max(silences, late, lost):
        return "Most gaps come from ignored quotes or unexplained moves: see the view `gaps`."
    if lost > max(silences, late):
        return "Most gaps are ticks that were lost on the way, which no setting brings back."
    if late > silences:
        return (
            f"Most gaps come from quotes more than max_lateness = "
            f'"{format_duration(spec.max_lateness)}" out of order. A longer one would keep them.'
        )
    spanned = 0
    for wide_enough in SUGGESTED_GAPS:
        spanned += lengths[wide_enough]
        if spanned >= 0.9 * silences:
            break
    return (
        f'Quotes are often more than label.max_gap = "{format_duration(spec.label.max_gap)}" '
        f'apart. Rebuild with max_gap = "{wide_enough}" to keep most of them, or with [hours] if '
        "the pauses are nights."
    )
