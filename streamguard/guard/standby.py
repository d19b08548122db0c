"""Which collector is active for each symbol's quotes and for its trades, and which are standbys.

Every time here comes from a message, so a replay of the journal makes the same choices.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, to_arrow, with_columns
from streamguard.core.limits import MAX_SOURCES
from streamguard.core.times import SECOND
from streamguard.engine.layout import NEVER
from streamguard.guard.senders import distinct
from streamguard.guard.sequence_numbers import COLLECTOR, MESSAGE, with_losses
from streamguard.store.ledger import CollectorLedger, Ledger, Stream
from streamguard.ticks import codes
from streamguard.ticks.batches import values

TAKEOVER_AFTER = 3 * SECOND
_LONGEST_LAG = 3 * SECOND  # of a standby whose trades have no `event_time` to show it
_LONGEST_LEAD = 60 * SECOND  # An `event_time` further ahead of its stamp is not believed.
_KINDS = (codes.QUOTE, codes.TRADE)
_EVENT = 2  # In `counted_until`, after a stamp for each kind: the trades' latest `event_time`.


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
        events = values(ticks, "event_time", absent=NEVER)
        events = np.where(
            (kinds == codes.TRADE) & (events <= stamps + _LONGEST_LEAD), events, NEVER
        )
        events[stamps == NEVER] = NEVER
        shape = (len(names), len(symbols), len(codes.KINDS))
        keys = (owners.astype(np.int64) * shape[1] + positions) * shape[2] + kinds
        present = distinct(keys)
        sent = np.stack(np.unravel_index(present, shape), axis=1).tolist()
        if all(self._is_steady(names[o], (symbols[s], kind)) for o, s, kind in sent):
            is_dense = present[-1] < len(keys)
            groups, chosen = (keys, present) if is_dense else (present.searchsorted(keys), ...)
            highest = (_highest(groups, e)[chosen].tolist() for e in (messages, stamps, events))
            for message, stamp, event, (owner, position, kind) in sorted(
                zip(*highest, sent, strict=True)
            ):
                self._count((symbols[position], kind), stamp, event)
                own = self.hear(names[owner], times[message])
                own.ticked_at = times[message] if kind in _KINDS else own.ticked_at
            return ticks
        # The ticks of one stream in one message share a fate, unless their collector catches up.
        keys += messages * int(np.prod(shape))
        _, firsts, alike = np.unique(keys, return_index=True, return_inverse=True)
        latest, latest_event = (_highest(alike, each).tolist() for each in (stamps, events))
        members = np.split(np.argsort(alike, kind="stable"), np.bincount(alike).cumsum()[:-1])
        is_spare, gaps = np.zeros(len(ticks), bool), []
        for at in np.argsort(firsts).tolist():
            row, rows = firsts[at], members[at]
            name, symbol = self.known(names[owners[row]]), symbols[positions[row]]
            time, stream = times[messages[row]], (symbol, int(kinds[row]))
            self.hear(name, time)
            if stream[1] in _KINDS:
                taken = self._claim(name, stream, time)
                if self._active[stream] != name:
                    is_spare[rows] = True
                elif stream in self._all[name].catching_up:
                    is_spare[rows] = self._catch_up(name, stream, stamps[rows], events[rows])
                    if is_spare[rows].any():
                        taken.add(symbol)  # The gap lasts while it catches up.
                else:
                    self._count(stream, latest[at], latest_event[at])
                gaps += [(row, each, 0) for each in sorted(taken)]
            elif stream[1] == codes.LOSS and not self.relied_on(name, [symbol]):
                is_spare[rows] = True
        reasons = np.where(is_spare, np.int8(codes.STANDBY), values(ticks, "reason"))
        harmless = np.flatnonzero(is_spare & (kinds == codes.LOSS))
        return with_losses(with_columns(ticks, reason=to_arrow(reasons)), gaps, harmless)

    def _catch_up(self, name: str, stream: Stream, stamps: Array, events: Array) -> Array:
        """A collector that takes over may lag. Which of its ticks may the last one have sent?"""
        counted, kind = self._counted(stream[0]), stream[1]
        may_repeat = stamps <= counted[kind]
        if kind == codes.TRADE:
            is_known = (events != NEVER) & (counted[_EVENT] != NEVER)
            is_near = stamps < counted[kind] + _LONGEST_LAG
            may_repeat |= np.where(is_known, events <= counted[_EVENT], is_near)
        if not may_repeat.all():
            self._all[name].catching_up.remove(stream)
            self._count(stream, int(stamps[~may_repeat].max()), int(events[~may_repeat].max()))
        return may_repeat & (stamps != NEVER)

    def _counted(self, symbol: str) -> list[int]:
        counted = self._counted_until.setdefault(symbol, [])
        counted += [NEVER] * (_EVENT + 1 - len(counted))
        return counted

    def _count(self, stream: Stream, stamp: int, event: int) -> None:
        """Note the times of a tick that counts."""
        symbol, kind = stream
        if kind in _KINDS:
            counted = self._counted(symbol)
            counted[kind], counted[_EVENT] = max(counted[kind], stamp), max(counted[_EVENT], event)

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
