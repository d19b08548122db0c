"""Files that share a symbol, and are not one series."""

import pytest
from vendor_files import ARCHIVES, TICKER, bybit, capture, lean, lobster, stream, tardis, ticks

import streamguard as sg

KLINE, DAY = ARCHIVES["klines"][1], "X-1m-2024-05-01.csv"
SPOT = {f"spot/daily/klines/X/1m/{DAY}": KLINE}
BOOK = bybit(("snapshot", 7, [["99", "1"]], [["101", "2"]]))
QUOTE = "ask_amount,ask_price,bid_price,bid_amount", (0, "2,101,99,1")
FOREX = lean("20140102", "eurusd_tick_quote", "292,1.5,1.6\n")
PAIRS = {
    "binance-futures-klines-1m:X": SPOT | {f"futures/um/daily/klines/X/1m/{DAY}": KLINE},
    "binance-futures-premium-1m:X": SPOT | {f"futures/um/daily/premiumIndexKlines/X/{DAY}": KLINE},
    "binance-futures-mark-1m:X": {f"um/klines/{DAY}": KLINE, f"um/markPriceKlines/{DAY}": KLINE},
    "binance-klines-1h:X": {DAY: KLINE, DAY.replace("1m", "1h"): KLINE},
    "binance:X": {DAY: KLINE, "X-trades-2024-05-01.csv": ARCHIVES["spot trades"][1]},
    "bybit-spot:X": {"linear/a.data": BOOK, "spot/a.data": BOOK},
    "okex:X": {"a.csv": tardis(*QUOTE) + tardis(*QUOTE, exchange="okex").partition("\n")[2]},
    "histdata:EURUSD": {
        "EURUSD_2014.csv": "20140102 170000065,1.1,1.2,0\n",
        f"oanda/{FOREX[0]}": FOREX[1],
    },
    "lobster:AMZN": lobster("34200,1,1,5,100,1\n", "1000100,9,1000000,5\n")
    | dict([lean("20120621", "amzn_Quote_Tick", "1,139100,7,139200,5,Q,1,0\n")]),
}


@pytest.mark.parametrize("symbol", PAIRS)
def test_two_markets_are_refused_until_they_are_named_apart(tmp_path, symbol):
    with pytest.raises(sg.InputError, match="with_market=True"):
        ticks(tmp_path, PAIRS[symbol])
    symbols = [row["symbol"] for row in ticks(tmp_path, PAIRS[symbol], with_market=True)]
    assert symbol in symbols and len(set(symbols)) == len(symbols) == 2


def test_the_daily_and_monthly_klines_of_a_market_are_one_series(tmp_path):
    files = SPOT | {"spot/monthly/klines/X/1m/X-1m-2024-04.csv": KLINE}
    assert [row["symbol"] for row in ticks(tmp_path, files)] == ["X", "X"]


TRADE = {"e": "trade", "t": 1, "p": "2", "q": "1", "m": True}


@pytest.mark.parametrize(
    ("spot", "futures"),
    [
        (TICKER, stream("bookTicker", e="bookTicker", **TICKER["data"])),
        (stream("trade", M=True, **TRADE), stream("trade", **TRADE)),
    ],
)
def test_spot_and_futures_in_one_capture(tmp_path, spot, futures):
    with pytest.raises(sg.InputError, match=r"line 2: .* both spot and futures .* file of its own"):
        ticks(tmp_path, {"a": capture(spot, futures)})
    found = ticks(tmp_path, {"a": capture(spot), "b": capture(futures)}, with_market=True)
    assert [row["symbol"] for row in found] == ["binance:ETHUSDT", "binance-futures:ETHUSDT"]


def test_tardis_liquidations_are_known_by_their_folder_too(tmp_path):
    text = tardis("id,side,price,amount", (0, "1,buy,2,1"))
    with pytest.raises(sg.InputError, match="not supported"):
        ticks(tmp_path, {"deribit/liquidations/2024/05/01/PERPETUALS.csv": text})
