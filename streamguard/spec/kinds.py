"""The built-in kinds of feature. Each is short for an expression."""

import re

_IMBALANCE = "(bid_size - ask_size) / (bid_size + ask_size)"
_SPREAD = "(ask - bid) / mid * 1e4"
# The size-weighted price lies that share of the half spread away from the mid.
_MICROPRICE = f"{_IMBALANCE} * ({_SPREAD}) / 2"
_BIDS, _ASKS = "bid_depth[{levels}]", "ask_depth[{levels}]"
# Like the microprice: each side's average price, weighted by the other side's size.
_DEPTH_PRICE = (
    f"(bid_notional[{{levels}}] / {_BIDS} * {_ASKS} + ask_notional[{{levels}}] / {_ASKS} * {_BIDS})"
    f" / ({_BIDS} + {_ASKS})"
)

KINDS = {
    "imbalance": _IMBALANCE,
    "spread": _SPREAD,
    "microprice_offset": _MICROPRICE,
    "momentum": "mid / ago(mid, {window}) - 1",
    "volatility": "sqrt(sum(log_return ** 2, {window}))",
    "microprice_momentum": f"{_MICROPRICE} - ago({_MICROPRICE}, {{window}})",
    "order_flow_imbalance": "where(bid_size + ask_size >= 0, sum(order_flow, {window}), null)",
    "trade_flow": "sum(side * size, {window})",
    "vwap_offset": "(mid / (sum(price * size, {window}) / sum(size, {window})) - 1) * 1e4",
    "tick_count": "count(mid, {window})",
    "time_since_gap": "since_gap({window})",
    "depth_imbalance": f"({_BIDS} - {_ASKS}) / ({_BIDS} + {_ASKS})",
    "depth_price_offset": f"({_DEPTH_PRICE} / mid - 1) * 1e4",
    "external": "external({series}, {max_age})",
}


def taking(key: str) -> tuple[str, ...]:
    return tuple(kind for kind, text in KINDS.items() if f"{{{key}}}" in text)


def written_out(kind: str, settings: dict[str, object]) -> str:
    """With a `symbol`, its quote must be fresh at both ends of the window."""
    text = KINDS[kind]
    if "symbol" in settings:
        text = f"of({{symbol}}, {text})"
        if "window" in settings:
            text = f"where(ago(of({{symbol}}, 1), {{window}}), {text}, null)"
    return re.sub(r"\{(\w+)\}", lambda found: repr(settings[found[1]]), text)
