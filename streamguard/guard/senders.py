"""Messages whose ticks are converted together, and who sent each of those ticks."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text
from streamguard.core.limits import MAX_NAME_LENGTH, MAX_SOURCES
from streamguard.store.ledger import SourceLedger
from streamguard.ticks.batches import values
from streamguard.ticks.messages import Header, JsonTick, Message

Sources = dict[str, SourceLedger]


class MessageTicks(NamedTuple):
    message: Message
    ticks: list[JsonTick] | pa.Table
    header: Header | None = None
    first: int = 0  # the Publisher's number for the first of the ticks

    @property
    def shape(self) -> tuple[pa.Schema | None, bool]:
        """Messages of one shape can be converted together."""
        return getattr(self.ticks, "schema", None), self.header is None


def each_tick(messages: list[MessageTicks], per_message: list[int] | list[bool] | Array) -> Array:
    return np.repeat(per_message, [len(given.ticks) for given in messages])


def senders_of(messages: list[MessageTicks]) -> tuple[Array, list[str]]:
    """For each tick, its sender's position among the names."""
    senders = [p.header.source if p.header else p.message.topic for p in messages]
    positions = {name: position for position, name in enumerate(dict.fromkeys(senders))}
    owners = each_tick(messages, [positions[sender] for sender in senders])
    return owners, [name[:MAX_NAME_LENGTH] for name in positions]


def _who_sent(ticks: pa.Table, owners: Array) -> list[tuple[int, str]]:
    """Each distinct pair of a sender's position and a symbol."""
    positions, symbols = from_text(ticks["symbol"])
    pairs = owners * len(symbols) + positions
    few = pairs.max() <= len(pairs)
    distinct = (np.flatnonzero(np.bincount(pairs)) if few else np.unique(pairs)).tolist()
    return [(pair // len(symbols), symbols[pair % len(symbols)]) for pair in distinct]


def new_to_their_publisher(
    sources: Sources, messages: list[MessageTicks], ticks: pa.Table
) -> set[str]:
    """The symbols that a live Publisher sends for the first time."""
    if all(given.header is None or given.header.from_files for given in messages):
        return set()
    owners, names = senders_of(messages)
    sent = ((sources[names[owner]], name) for owner, name in _who_sent(ticks, owners))
    return {name for source, name in sent if not (source.is_files or name in source.symbols)}


def note_senders(
    sources: Sources, messages: list[MessageTicks], ticks: pa.Table, unstamped: Array
) -> None:
    """Record who sends which symbols, and who sends them without stamps or numbers."""
    owners, names = senders_of(messages)
    unnumbered = np.full(len(ticks), messages[0].header is None)
    if "source" in ticks.column_names and messages[0].header is None:
        own, own_names = from_text(ticks["source"])
        unnumbered = (values(ticks, "source_seq", absent=-1) < 0) | (own < 0)
        owners, names = np.where(own < 0, owners, own + len(names)), names + own_names
    ledgers: dict[int, SourceLedger] = {}
    for owner, symbol in _who_sent(ticks, owners):
        if owner not in ledgers:
            room = names[owner] in sources or len(sources) < MAX_SOURCES
            ledgers[owner] = sources.setdefault(names[owner] if room else "others", SourceLedger())
        ledgers[owner].symbols.add(symbol)
    for owner in np.unique(owners[unstamped]).tolist():
        ledgers[owner].unstamped = True
    for owner in np.unique(owners[unnumbered]).tolist():
        ledgers[owner].unnumbered = True
