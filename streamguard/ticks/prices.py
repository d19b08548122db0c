"""Which ticks give a symbol its price, and which of those that share a time stands."""

from typing import Any, NamedTuple

from streamguard.spec.spec import Spec
from streamguard.ticks import codes
from streamguard.ticks.schema import QUOTE_NUMBERS


class PriceSource(NamedTuple):
    kind: int
    columns: dict[str, str | None]  # for each number of a quote, the column that holds it

    @property
    def is_trades(self) -> bool:
        return self.kind == codes.TRADE


_SOURCES = {
    "mid": PriceSource(codes.QUOTE, {name: name for name in QUOTE_NUMBERS}),
    # A trade stands for a quote with no spread and no sizes.
    "trade": PriceSource(
        codes.TRADE, dict.fromkeys(QUOTE_NUMBERS) | {"bid": "price", "ask": "price"}
    ),
}


def price_source(spec: Spec) -> PriceSource:
    return _SOURCES[spec.price]


def stands(time: Any, next_time: Any) -> Any:
    """Of the quotes that share a time, the last stands. For numbers, arrays and kernels alike."""
    return next_time > time
