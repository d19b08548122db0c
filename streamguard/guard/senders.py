"""Messages whose ticks are converted together, and who sent each of those ticks."""

from typing import NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text
from streamguard.core.limits import MAX_NAME_LENGTH, MAX_SOURCES
from streamguard.store.ledger import SourceLedger
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.messages import Header, JsonTick, Message

_TOPIC_SLOTS = 4096


class MessageTicks(NamedTuple):
    message: Message
    ticks: list[JsonTick] | pa.Table
    header: Header | None = None
    first: int = 0  # the Publisher's number for the first of the ticks
    collector: str = ""  # the Publisher's name among `standby.Collectors`

    @property
    def shape(self) -> tuple[pa.Schema | None, bool | None]:
        """Messages of one shape can be converted together."""
        are_files = None if self.header is None else self.header.from_files
        return getattr(self.ticks, "schema", None), are_files


def each_tick(messages: list[MessageTicks], per_message: list[int] | list[bool] | Array) -> Array:
    return np.repeat(per_message, [len(given.ticks) for given in messages])


def named(messages: list[MessageTicks], per_message: list[str]) -> tuple[Array, list[str]]:
    """For each tick, the position of its message's name among the distinct names."""
    positions = {name: position for position, name in enumerate(dict.fromkeys(per_message))}
    return each_tick(messages, [positions[name] for name in per_message]), list(positions)


def topic_name(message: Message) -> str:
    """What stands for the source of ticks that name none."""
    return message.topic[:MAX_NAME_LENGTH]


def topic_slot(message: Message) -> int:
    """Topics can be made without end. Two that share a slot cost a needless gap at worst."""
    return crc32(message.topic.encode(errors="replace")) % _TOPIC_SLOTS


def distinct(numbers: Array) -> Array:
    few = numbers.max(initial=0) <= 8 * len(numbers)
    return np.flatnonzero(np.bincount(numbers)) if few else np.unique(numbers)


class Senders:
    """For each tick its source: the Publisher, else the one that it names, else its topic."""

    def __init__(self, messages: list[MessageTicks], ticks: pa.Table) -> None:
        given = [m.header.source if m.header else topic_name(m.message) for m in messages]
        self.owners, self.names = named(messages, given)
        self._messages = messages
        self._unnumbered = np.full(len(ticks), messages[0].header is None)
        if "source" in ticks.column_names and messages[0].header is None:
            own, own_names = from_text(ticks["source"])
            self._unnumbered = (values(ticks, "source_seq", absent=-1) < 0) | (own < 0)
            self.owners = np.where(own < 0, self.owners, own + len(self.names))
            self.names += own_names
        positions, symbols = from_text(ticks["symbol"])
        # To announce a split is not to follow the symbol.
        self._is_fed = values(ticks, "kind") != codes.ADJUSTMENT
        pairs = distinct((self.owners * len(symbols) + positions)[self._is_fed]).tolist()
        self._pairs = [(self.names[n // len(symbols)], symbols[n % len(symbols)]) for n in pairs]

    def are_known(self, sources: dict[str, SourceLedger]) -> bool:
        return all(name in sources and s in sources[name].symbols for name, s in self._pairs)

    def note(self, sources: dict[str, SourceLedger], unstamped: Array) -> None:
        """Record who sends which symbols, and who sends them without stamps or numbers."""

        def ledger(name: str) -> SourceLedger:
            name = name if name in sources or len(sources) < MAX_SOURCES else "others"
            return sources.get(name) or sources.setdefault(name, SourceLedger())

        for name, symbol in self._pairs:
            ledger(name).symbols.add(symbol)
        for owner in distinct(self.owners[unstamped & self._is_fed]).tolist():
            ledger(self.names[owner]).unstamped = True
        if (unnumbered := self._unnumbered & self._is_fed).any():
            slots = each_tick(self._messages, [topic_slot(m.message) for m in self._messages])
            pairs = distinct((self.owners.astype(np.int64) * _TOPIC_SLOTS + slots)[unnumbered])
            for owner, slot in (divmod(pair, _TOPIC_SLOTS) for pair in pairs.tolist()):
                ledger(self.names[owner]).topics.add(slot)
                ledger(self.names[owner]).unnumbered = True
