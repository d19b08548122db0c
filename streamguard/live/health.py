"""Whether data flows: ticks are accepted, books are whole, samples are stored and folds clear."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from streamguard.core.text import counted
from streamguard.core.times import SECOND, format_duration
from streamguard.guard.ingress import Ingress

# Each is a label of the metric `unhealthy`, and has a rule in deploy/alerts.yml.
CAUSES = (
    "disconnected",
    "commits_stalled",
    "feed_dead",
    "symbol_dead",
    "book_broken",
    "samples_stuck",
    "folds_stuck",
    "retrain_failing",
    "retrain_overrun",
    "store_damaged",
)


@dataclass
class _Pulse:
    """Of one symbol. Its times are when the guard looked, on a clock that stops at the close."""

    accepted_at: int
    ticks: int = 0
    last_accepted: int | None = None
    ignored: Counter[str] = field(default_factory=Counter)  # up to that accepted tick
    refused_from: int | None = None  # when ticks first came after it and gave no price
    refused_at: int = 0


class DataHealth:
    """`look` is for the engine's thread. It replaces the public attributes, which any may read."""

    def __init__(self, ingress: Ingress, topic: str, now: int) -> None:
        self._ingress, self._topic = ingress, topic
        self._closes, self._closed_before = ingress.writer.calendar.for_kernel().T
        self._started = self._accepted_at = self._open_time(now)
        ledger = ingress.ledger
        self._pulses = {
            name: _Pulse(self._started, s.ticks, ingress.last_accepted(name), Counter(s.ignored))
            for name, s in ledger.symbols.items()
        }
        self._counts = self._feed_counts()  # when a tick was last accepted
        self._skipped = sum(symbol.skipped_samples for symbol in ledger.symbols.values())
        self._skipped_at: int | None = None
        self._newest: int | None = None
        # The last fold, the market time since, and the samples that there were.
        self._fold, self._since_fold, self._samples = -1, 0, 0
        self.problems: dict[str, str] = {}
        self.silence_seconds = 0.0
        self.dead_symbols: list[str] = []
        self.broken_books: list[str] = []

    def _open_time(self, time: int) -> int:
        """A clock that runs only while the market is open."""
        trading = int(self._ingress.writer.calendar.to_trading(time))
        at = int(np.searchsorted(self._closes, trading, "right"))
        last_close = int(self._closes[at - 1] - self._closed_before[at - 1]) if at else -(1 << 62)
        return max(trading - int(self._closed_before[at]), last_close)

    def _feed_counts(self) -> Counter[str]:
        ledger = self._ingress.ledger
        counts = {"ticks": ledger.ticks, "rejected": ledger.inbox.rejected}
        return Counter(counts | {"groups": ledger.inbox.journal})

    def look(self, wall_time: int) -> None:
        now = self._open_time(wall_time)
        self._take_pulses(now)
        self.silence_seconds = max(now - self._accepted_at, 0) / SECOND
        self.dead_symbols = sorted(self._dead_symbols(now))
        self.broken_books = sorted(self._ingress.broken_books)
        clocks = self._ingress.ledger.clocks().values()
        newest = self._open_time(max(clocks)) if clocks else None
        found = {
            "feed_dead": self._dead_feed(),
            "symbol_dead": self._about_dead_symbols(),
            "book_broken": self.broken_books
            and f"the order book of {_some(self.broken_books)} needs a snapshot",
            "samples_stuck": self._stuck_samples(now, newest),
            "folds_stuck": newest is not None and self._stuck_folds(newest),
        }
        self.problems = {cause: text for cause, text in found.items() if text}

    def _take_pulses(self, now: int) -> None:
        any_accepted, heard, self._ingress.heard = False, self._ingress.heard, set()
        for name, symbol in self._ingress.ledger.symbols.items():
            pulse = self._pulses.get(name) or self._pulses.setdefault(name, _Pulse(self._started))
            if (symbol.ticks == pulse.ticks and name not in heard) or symbol.is_series:
                continue
            pulse.ticks, accepted = symbol.ticks, self._ingress.last_accepted(name)
            if accepted != pulse.last_accepted:
                self._pulses[name] = _Pulse(now, symbol.ticks, accepted, Counter(symbol.ignored))
                any_accepted = True
            elif name in heard or (Counter(symbol.ignored) - pulse.ignored).keys() - {"closed"}:
                pulse.refused_from, pulse.refused_at = pulse.refused_from or now, now
        if any_accepted:
            self._accepted_at, self._counts = now, self._feed_counts()

    def _dead_symbols(self, now: int) -> set[str]:
        """One that the spec does not list may have ended, so it counts only while ticks come."""
        spec, unseen = self._ingress.spec, _Pulse(self._started)
        longest = spec.label.max_gap
        listed = {
            s for s in spec.symbols if now - self._pulses.get(s, unseen).accepted_at > longest
        }
        return listed | {
            name
            for name, pulse in self._pulses.items()
            if pulse.refused_from is not None
            and now - pulse.refused_at <= longest < pulse.refused_at - pulse.refused_from
        }

    def _ignored_lately(self, names: list[str]) -> str:
        symbols, ignored = self._ingress.ledger.symbols, Counter[str]()
        for name in filter(symbols.__contains__, names):
            ignored += Counter(symbols[name].ignored) - self._pulses[name].ignored
        return ", ".join(f"{count:,} {reason}" for reason, count in ignored.most_common())

    def _dead_feed(self) -> str | None:
        if self.silence_seconds * SECOND <= self._ingress.spec.label.max_gap:
            return None
        since = self._feed_counts() - self._counts
        if ignored := self._ignored_lately(list(self._pulses)):
            cause = f"those that came were ignored: {ignored}"
        elif since["rejected"]:
            cause = f"see the {counted(since['rejected'], 'message')} in rejected_messages"
        elif since["ticks"]:
            cause = "those that came give no price"
        else:
            cause = f"none has come on {self._topic}. Check the collectors, and the broker's ACL"
        return (
            f"no tick has been accepted for {self.silence_seconds:.0f} s of trading time: {cause}"
        )

    def _about_dead_symbols(self) -> str | None:
        if not self.dead_symbols:
            return None
        ignored = self._ignored_lately(self.dead_symbols)
        cause = f"those that came were ignored: {ignored}" if ignored else "no price has come"
        pulses = [self._pulses[name] for name in self.dead_symbols if name in self._pulses]
        if not ignored and any(pulse.refused_from for pulse in pulses):
            cause = "its messages are repeats, wait for a snapshot, or are in rejected_messages"
        longest = format_duration(self._ingress.spec.label.max_gap)
        return f"no tick of {_some(self.dead_symbols)} has been accepted for {longest}: {cause}"

    def _stuck_samples(self, now: int, newest: int | None) -> str | None:
        spec, ledger = self._ingress.spec, self._ingress.ledger
        if (skipped := sum(s.skipped_samples for s in ledger.symbols.values())) > self._skipped:
            self._skipped, self._skipped_at = skipped, now
        if ledger.waiting.failure:
            return f"{ledger.waiting.failure}. Ticks are still stored"
        if self._skipped_at is not None and now - self._skipped_at <= spec.label.max_gap:
            return "samples are not taken, because a symbol has the limit of open labels"
        if newest is None or not self._are_samples_late(newest):
            return None
        inputs = _some(sorted(spec.other_symbols | spec.series))
        return f"{counted(ledger.waiting.count, 'sample')} wait for {inputs}"

    def _are_samples_late(self, newest: int) -> bool:
        oldest = self._ingress.ledger.waiting.known_from
        return oldest is not None and newest - self._open_time(oldest) > self._longest_wait

    @property
    def _longest_wait(self) -> int:
        return int(self._ingress.spec.max_lag + self._ingress.spec.label.max_gap)

    def _stuck_folds(self, newest: int) -> str | None:
        """This goes by the ticks' own times, so it holds for history that is published too."""
        spec, ledger = self._ingress.spec, self._ingress.ledger
        samples = sum(symbol.samples for symbol in ledger.symbols.values())
        if ledger.folds.count != self._fold or ledger.folds.schedule.entering:
            self._fold, self._since_fold, self._samples = ledger.folds.count, 0, samples
        # The feed's own silences have another cause.
        step = min(newest - (self._newest or newest), spec.label.max_gap)
        self._since_fold, self._newest = self._since_fold + step, newest
        if missing := sorted({*spec.symbols}.intersection(self.dead_symbols) - {*ledger.clocks()}):
            return f"no fold can clear until {_some(missing)} has had a tick"
        if self._are_samples_late(newest):
            return "no fold can clear while samples wait"
        if (
            samples > self._samples
            and self._since_fold > spec.walk_forward.every + self._longest_wait
        ):
            return "no fold clears, as every sample since the last is censored. See the view gaps"
        return None


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
