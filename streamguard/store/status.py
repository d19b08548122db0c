"""A store's state in plain values, from `head.json` alone."""

from pathlib import Path
from typing import Any

from streamguard.ledger import SUGGESTED_GAPS, Ledger
from streamguard.limits import MAX_OPEN_LABELS
from streamguard.spec import Spec
from streamguard.store.head import Head
from streamguard.times import SECOND, format_duration, format_time, optional_time

_MANY_CENSORED = 0.1


def status_of(root: Path, head: Head) -> dict[str, Any]:
    spec, ledger, commit = head.spec, head.ledger(), head.commit
    symbols = ledger.symbols.values()
    watermark = ledger.watermark
    return {
        "store": str(root),
        "snapshot": commit.snapshot,
        "committed_at": format_time(commit.committed_at),
        "watermark": optional_time(watermark),
        # Samples from here on cannot be known at the watermark, and are purged from its set.
        "purge_from": optional_time(None if watermark is None else watermark - spec.horizon),
        "ticks": commit.ticks,
        "samples": commit.samples,
        "censored": sum(symbol.censored for symbol in symbols),
        "open_labels": sum(symbol.open_labels for symbol in symbols),
        "effective_sample_size": sum(symbol.uniqueness for symbol in symbols),
        "duplicates": sum(source.duplicates for source in ledger.sources.values()),
        "rejected_messages": ledger.rejected,
        "folds": ledger.folds,
        "last_cutoff": optional_time(ledger.last_cutoff),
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
                "gaps": symbol.gaps,
            }
            for name, symbol in sorted(ledger.symbols.items())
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
        "notes": notes(spec, ledger),
    }


def _next_fold(spec: Spec, ledger: Ledger) -> dict[str, Any] | None:
    if ledger.watermark is None or ledger.schedule.next_cutoff is None:
        return None
    clears_at = ledger.schedule.next_cutoff + spec.walk_forward_embargo
    return {
        "cutoff": format_time(ledger.schedule.next_cutoff),
        "embargo": format_duration(spec.walk_forward_embargo),
        "clears_at": format_time(clears_at),
        "clears_in": format_duration(clears_at - ledger.watermark),
        "clears_in_seconds": (clears_at - ledger.watermark) / SECOND,
    }


def notes(spec: Spec, ledger: Ledger) -> list[str]:
    """What keeps this store from giving the samples that a user would expect."""
    symbols = ledger.symbols.values()
    samples, censored = sum(s.samples for s in symbols), sum(s.censored for s in symbols)
    found = []
    if waiting := [name for name in spec.symbols if name not in ledger.clocks()]:
        found.append(
            f"The spec lists {', '.join(waiting)} under symbols, with no valid quote so far. "
            "There is no watermark, and no fold clears, until each has one."
        )
    if not any(s.quotes or s.trades for s in symbols):
        found.append("The store has no ticks.")
    elif not any(s.quotes for s in symbols):
        found.append("The store has trades and no quotes, and prices come from quotes.")
    elif all(s.clock is None for s in symbols):
        reasons = sorted({reason for s in symbols for reason in s.ignored})
        found.append(f"Every quote was ignored ({', '.join(reasons)}).")
    elif samples == 0:
        found.append(
            "The ticks are too short to give a sample. One needs the longest feature window "
            f"({format_duration(spec.lookback)}) before it, and a quote at least the horizon "
            f"({format_duration(spec.horizon)}) after it."
        )
    if censored > _MANY_CENSORED * samples:
        found.append(f"{censored / samples:.0%} of the samples are censored. {_cure(spec, ledger)}")
    if skipped := sum(s.skipped_samples for s in symbols):
        found.append(
            f"{skipped:,} samples were not taken, because a symbol had the limit of "
            f"{MAX_OPEN_LABELS:,} labels open. Rebuild with a spec that samples less often."
        )
    return found


def _cure(spec: Spec, ledger: Ledger) -> str:
    silences = sum(ledger.silences.values())
    late, lost = (sum(s.gaps.get(c, 0) for s in ledger.symbols.values()) for c in ("late", "loss"))
    if lost > max(silences, late):
        return "Most gaps are ticks that were lost on the way, which no setting brings back."
    if late > silences:
        return (
            f"Most gaps come from quotes more than max_lateness = "
            f'"{format_duration(spec.max_lateness)}" out of order. A longer one would keep them.'
        )
    spanned = 0
    for wide_enough in SUGGESTED_GAPS:
        spanned += ledger.silences.get(wide_enough, 0)
        if spanned >= 0.9 * silences:
            break
    return (
        f'Quotes are often more than label.max_gap = "{format_duration(spec.label.max_gap)}" '
        f'apart. Rebuild with max_gap = "{wide_enough}" to keep most of them.'
    )
