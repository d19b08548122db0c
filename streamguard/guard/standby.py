"""Which collector is active for each symbol's quotes and for its trades, and which are standbys.

Every time here comes from a message, so a replay of the journal makes the same choices.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, to_arrow, with_columns
from streamguard.core.limits import MAX_SOURCES
from streamguard.core.times import SECOND
from streamguard.engine.layout import FOREVER, NEVER
from streamguard.guard.senders import distinct
from streamguard.guard.sequence_numbers import COLLECTOR, MESSAGE, with_losses
from streamguard.store.ledger import CollectorLedger, Ledger, Stream
from streamguard.ticks import codes
from streamguard.ticks.batches import values

TAKEOVER_AFTER = 3 * SECOND
_KINDS = (codes.QUOTE, codes.TRADE)


class Collectors:
    def __init__(self, ledger: Ledger) -> None:
        self._all, self._counted_until = ledger.inbox.collectors, ledger.inbox.counted_until
        if not self._all:  # A rebuilt or older store knows only who has sent each symbol.
            seen: set[str] = set()
            for name, source in ledger.sources.items():
                if source.runs and not source.is_files:
                    streams = _streams(source.symbols - seen)
                    self._all[name] = CollectorLedger(streams, yielded=set(streams))
                    seen |= source.symbols
        self._active = {stream: name for name, own in self._all.items() for stream in own.active}
        self._rivals: dict[str, list[str]] = {}  # by standby: those that it stands by for

    def __contains__(self, name: str) -> bool:
        return name in self._all

    def active_for(self, symbol: str, kind: int) -> str | None:
        return self._active.get((symbol, kind))

    def relied_on(self, name: str, symbols: Iterable[str]) -> list[str]:
        """Those of a collector's symbols that its losses leave a gap in."""
        actives = ((s, {self.active_for(s, kind) for kind in _KINDS}) for s in symbols)
        return [symbol for symbol, names in actives if name in names or names == {None}]

    def hear(self, name: str, time: int) -> CollectorLedger:
        """Note a sign of life, which also starts the wait for the collectors that are active."""
        own = self._all.get(name) or self._all.setdefault(name, CollectorLedger())
        own.heard_at = max(own.heard_at, time)
        own.unanswered.clear()
        for rival in self._rivals_of(name):
            self._all[rival].unanswered.setdefault(name, time)
        return own

    def excuse(self, time: int) -> None:
        """The guard has not been listening, so no collector is to blame for its silence."""
        for own in self._all.values():
            own.heard_at = max(own.heard_at, time)
            own.unanswered.clear()

    def step_down(self, name: str, symbols: Iterable[str], time: int) -> set[str]:
        """After a gap or a close. Returns the symbols that a standby has taken over at once.

        The rest go to whichever collector next sends them, which may be this one.
        """
        if (own := self._all.get(name)) is None:
            return set()
        streams = _streams(symbols)
        own.standby -= streams
        own.yielded |= streams & own.active
        self._rivals.clear()
        taken = set()
        for other, spare in sorted(self._all.items()):
            if spare.standby and time - spare.ticked_at < TAKEOVER_AFTER:
                taken |= self._activate(other, own.yielded & spare.standby)
        return taken

    def mark(self, ticks: pa.Table, times: list[int]) -> pa.Table:
        """The ticks with the reason `standby` where it applies, and a loss ahead of each takeover.

        Their columns COLLECTOR and MESSAGE say who sent each, and at which of the `times`.
        """
        owners, names = from_text(ticks[COLLECTOR])
        positions, symbols = from_text(ticks["symbol"])
        messages, kinds = values(ticks, MESSAGE), values(ticks, "kind")
        stamps = np.where(
            values(ticks, "reason") == codes.FUTURE, NEVER, values(ticks, "recv_time")
        )
        shape = (len(names), len(symbols), len(codes.KINDS))
        keys = (owners.astype(np.int64) * shape[1] + positions) * shape[2] + kinds
        present = distinct(keys)
        sent = np.stack(np.unravel_index(present, shape), axis=1).tolist()
        if all(self._is_steady(names[o], (symbols[s], kind)) for o, s, kind in sent):
            is_dense = present[-1] < len(keys)
            groups, chosen = (keys, present) if is_dense else (present.searchsorted(keys), ...)
            latest, last = (_highest(groups, each)[chosen].tolist() for each in (stamps, messages))
            for message, stamp, (owner, position, kind) in sorted(
                zip(last, latest, sent, strict=True)
            ):
                self._count((symbols[position], kind), stamp)
                own = self.hear(names[owner], times[message])
                own.ticked_at = times[message] if kind in _KINDS else own.ticked_at
            return ticks
        # The ticks of one stream in one message share a fate. Those up to its floor do not count.
        keys += messages * int(np.prod(shape))
        _, firsts, alike = np.unique(keys, return_index=True, return_inverse=True)
        floors, latest, gaps = np.full(len(firsts), NEVER), _highest(alike, stamps).tolist(), []
        for at in np.argsort(firsts).tolist():
            row = firsts[at]
            name, symbol = self.known(names[owners[row]]), symbols[positions[row]]
            time, stream = times[messages[row]], (symbol, int(kinds[row]))
            self.hear(name, time)
            if stream[1] in _KINDS:
                taken = self._claim(name, stream, time)
                floors[at] = self._floor(name, stream, latest[at])
                if stamps[row] <= floors[at] < FOREVER and stamps[row] != NEVER:
                    taken.add(symbol)  # The gap lasts while it catches up.
                gaps += [(row, each, 0) for each in sorted(taken)]
            elif stream[1] == codes.LOSS and not self.relied_on(name, [symbol]):
                floors[at] = FOREVER
        is_spare = values(ticks, "recv_time") <= floors[alike]
        reasons = np.where(is_spare, np.int8(codes.STANDBY), values(ticks, "reason"))
        harmless = np.flatnonzero(is_spare & (kinds == codes.LOSS))
        return with_losses(with_columns(ticks, reason=to_arrow(reasons)), gaps, harmless)

    def _floor(self, name: str, stream: Stream, latest: int) -> int:
        """A collector that takes over may lag, and would repeat what the last one has sent."""
        if self._active[stream] != name:
            return FOREVER
        own, before = self._all[name], self._count(stream, latest)
        if stream not in own.catching_up:
            return NEVER
        if latest > before:
            own.catching_up.remove(stream)
        return before

    def _count(self, stream: Stream, stamp: int) -> int:
        """Note the stamp of a tick that counts, and return the latest before it."""
        symbol, kind = stream
        if kind not in _KINDS:
            return NEVER
        stamps = self._counted_until.setdefault(symbol, [NEVER, NEVER])
        before, stamps[kind] = stamps[kind], max(stamps[kind], stamp)
        return before

    def known(self, name: str) -> str:
        """Topics can be made without end, so those past the limit count as one collector."""
        return name if name in self._all or len(self._all) < 2 * MAX_SOURCES else "others"

    def _is_steady(self, name: str, stream: Stream) -> bool:
        """Whether such ticks change no role, in whatever order they come."""
        own = self._all.get(name)
        if own is None or own.standby or stream in own.catching_up or stream[1] == codes.LOSS:
            return False
        return stream[1] not in _KINDS or (stream in own.active and stream not in own.yielded)

    def _claim(self, name: str, stream: Stream, time: int) -> set[str]:
        """Take a collector's tick. Returns the symbols that it takes over with it."""
        own, taken = self._all[name], set()
        own.ticked_at = time
        for rival in (self._all[each] for each in self._rivals_of(name)):
            is_silent = time - rival.unanswered.get(name, time) >= TAKEOVER_AFTER
            if is_silent or rival.yielded:
                taken |= self._activate(
                    name, (rival.active if is_silent else rival.yielded) & own.standby
                )
        active = self._active.get(stream)
        if active == name:
            own.yielded.discard(stream)
        elif active is None:
            self._activate(name, {stream})
        elif self._reunites(name, active, stream):
            taken |= self._activate(name, {stream})
        elif stream not in own.standby:
            rival = self._all[active]
            # This may be that collector itself, started again under another name.
            if stream in rival.yielded or time - rival.heard_at >= TAKEOVER_AFTER:
                return taken | self._activate(name, {stream})
            own.standby.add(stream)
            rival.unanswered.setdefault(name, time)
            self._rivals.pop(name, None)
        return taken

    def _reunites(self, name: str, active: str, stream: Stream) -> bool:
        """Of two that send both, trades go with quotes. Else one's lag would move them in time."""
        quotes = stream[0], codes.QUOTE
        return self._active.get(quotes) == name and quotes in self._all[active].standby

    def _activate(self, name: str, streams: set[Stream]) -> set[str]:
        for stream in streams:
            if stream in self._active:
                before = self._all[self._active[stream]]
                self._all[name].catching_up.add(stream)
                before.catching_up.discard(stream)
                before.active.discard(stream)
                before.yielded.discard(stream)
            self._all[name].active.add(stream)
            self._all[name].standby.discard(stream)
            self._active[stream] = name
            self._rivals.clear()
        return {symbol for symbol, _ in streams}

    def _rivals_of(self, name: str) -> list[str]:
        if name not in self._rivals:
            self._rivals[name] = sorted({self._active[s] for s in self._all[name].standby})
        return self._rivals[name]


def _highest(groups: Array, numbers: Array) -> Array:
    highest = np.full(groups.max() + 1, NEVER)
    np.maximum.at(highest, groups, numbers)
    return highest


def _streams(symbols: Iterable[str]) -> set[Stream]:
    return {(symbol, kind) for symbol in symbols for kind in _KINDS}
