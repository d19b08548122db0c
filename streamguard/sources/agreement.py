"""What the files of one command must agree on: their clocks, and how they name a symbol."""

import unicodedata
from dataclasses import dataclass, field

import pyarrow as pa

from streamguard.core.arrow import from_text, to_arrow
from streamguard.core.errors import InputError, option
from streamguard.sources.markets import MarketSymbols
from streamguard.ticks import codes
from streamguard.ticks.batches import values
from streamguard.ticks.reader import TickReader
from streamguard.ticks.streams import new_symbols
from streamguard.ticks.venues import which_venues


@dataclass
class Agreement:
    markets: MarketSymbols
    _spellings: dict[str, tuple[str, str]] = field(default_factory=dict)  # folded: symbol, file
    _symbols: set[str] = field(default_factory=set)
    _venues: dict[str, tuple[str, str]] = field(default_factory=dict)  # symbol: venue, file
    _clocks: dict[bool, str] = field(default_factory=dict)  # whether its zone is known: a file

    def see(self, ticks: pa.Table, reader: TickReader, is_vendors: bool, file: str) -> None:
        """Take in a file's next batch."""
        if "value" in ticks.column_names:  # Their names are no symbols.
            ticks = ticks.filter(to_arrow(values(ticks, "kind") != codes.VALUE))
        for symbol in new_symbols(*from_text(ticks["symbol"]), self._symbols):
            self._claim_spelling(symbol, file)
        for symbol, venue in reader.venue_of.items():
            self._claim_venue(symbol, venue, file)
        if reader.stamps.has_local:
            self._claim_clock(is_vendors or reader.timezone is not None, file)
        if reader.stamps.has_absolute:
            self._claim_clock(True, file)

    @property
    def has_zone(self) -> bool | None:
        return next(iter(self._clocks), None)

    def agree_with_stored(self, has_zone: bool, file: str) -> None:
        """Once all files are read: a store's earlier file must have the same kind of clock."""
        if self.has_zone and not has_zone:
            raise InputError(
                f"times in {self._clocks[True]} show their zone, while those of the stored file "
                f"{file} had no offset and were read as UTC, so they could be hours early. If they "
                f"are UTC, rebuild with such files under {option('replace')} and with "
                f"{option('timezone', 'UTC')}. If not, load all the files into a new store, with "
                f"their zone, as in {option('timezone', 'America/New_York')}"
            )
        if self.has_zone is not None:
            self._claim_clock(has_zone, f"the stored file {file}")

    def merge(self, other: "Agreement") -> None:
        """Take in what a copy has seen in another process."""
        self.markets.merge(other.markets)
        for symbol, file in other._spellings.values():
            self._claim_spelling(symbol, file)
        for symbol, (venue, file) in other._venues.items():
            self._claim_venue(symbol, venue, file)
        for is_known, file in other._clocks.items():
            self._claim_clock(is_known, file)

    def _claim_spelling(self, symbol: str, file: str) -> None:
        folded = unicodedata.normalize("NFKC", symbol).casefold()
        other, other_file = self._spellings.setdefault(folded, (symbol, file))
        if other != symbol:
            raise InputError(
                f"{symbol!r} in {file} and {other!r} in {other_file} differ only in case or in "
                "the form of a letter, and would be two symbols. "
                "Spell them alike, or if they are two, rename one"
            )
        self._symbols.add(symbol)

    def _claim_venue(self, symbol: str, venue: str, file: str) -> None:
        other, other_file = self._venues.setdefault(symbol, (venue, file))
        if other != venue:
            raise InputError(
                f"the quotes of {symbol!r} are from the venue {venue!r} in {file}, and from "
                f"{other!r} in {other_file}. {which_venues()}"
            )

    def _claim_clock(self, is_known: bool, file: str) -> None:
        self._clocks.setdefault(is_known, file)
        if len(self._clocks) == 2:
            raise InputError(
                f"times in {self._clocks[False]} have no offset, while times in "
                f"{self._clocks[True]} show their zone. Read as UTC, the first could be hours "
                f"early. Give their zone, as in {option('timezone', 'America/New_York')} or "
                f"{option('timezone', 'UTC')}"
            )
