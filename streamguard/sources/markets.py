"""The symbols of vendors' files. Two markets often share one, and must not become one series."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import Array, from_text, to_text, with_columns
from streamguard.core.errors import InputError, option
from streamguard.ticks.batches import symbols_in
from streamguard.ticks.fields import read_names


@dataclass
class MarketSymbols:
    symbol: str | None  # the user's name for the one symbol of each file
    with_market: bool
    _markets: dict[str, tuple[str, str]] = field(default_factory=dict)  # symbol: market, file
    _renamed: dict[str, str] = field(default_factory=dict)  # file: its own symbol

    def apply(
        self, ticks: pa.Table, markets: tuple[Array, list[str]] | str | None, file: str
    ) -> pa.Table:
        if self.symbol is not None:
            ticks = self._rename(ticks, self.symbol, file)
        if markets is None:
            return ticks
        codes, symbols = from_text(ticks["symbol"])
        market_codes, names = (0, [markets]) if isinstance(markets, str) else markets
        if len(names) > 1:
            used, codes = np.unique(codes * len(names) + market_codes, return_inverse=True)
            pairs = [(symbols[pair // len(names)], names[pair % len(names)]) for pair in used]
        else:
            pairs = [(symbol, names[0]) for symbol in symbols]
        if self.with_market:
            words = [f"{market}:{symbol}" for symbol, market in pairs]
            return with_columns(ticks, symbol=read_names(to_text(codes, words)))
        for symbol, market in pairs:
            self._claim(symbol, market, file)
        return ticks

    def merge(self, other: "MarketSymbols") -> None:
        """Take in what a copy has seen in another process."""
        for symbol, (market, file) in other._markets.items():
            self._claim(symbol, market, file)

    def _claim(self, symbol: str, market: str, file: str) -> None:
        other, other_file = self._markets.setdefault(symbol, (market, file))
        # Databento's exports lack the dataset, but the publisher's number after it is unique.
        if other.rpartition(".")[2] != market.rpartition(".")[2]:
            raise InputError(
                f"its {symbol!r} is of the market {market}, but in {other_file} it is of "
                f"{other}. Use {option('with_market', True)} to keep them apart, as "
                f"{market}:{symbol}"
            )

    def _rename(self, ticks: pa.Table, symbol: str, file: str) -> pa.Table:
        for own in symbols_in(ticks):
            if (first := self._renamed.setdefault(file, own)) != own:
                raise InputError(
                    f"{option('symbol', symbol)} names one symbol, but it holds "
                    f"{first!r} and {own!r}"
                )
        names = read_names(to_text(np.zeros(len(ticks), np.int32), [symbol]))
        return with_columns(ticks, symbol=names)
