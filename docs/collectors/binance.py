"""A collector for Binance's websocket: best quotes, trades and the order book.

python binance.py mqtt://127.0.0.1:1883 BTCUSDT ETHUSDT [--market spot] [--source binance-2]
"""

import argparse
import asyncio
import json
import logging
from urllib.request import urlopen

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

import streamguard as sg

MARKETS = {
    "futures": ("wss://fstream.binance.com/stream", "https://fapi.binance.com/fapi/v1/depth"),
    "spot": ("wss://stream.binance.com:9443/stream", "https://api.binance.com/api/v3/depth"),
}
STREAMS = ("bookTicker", "trade", "depth@100ms")
OFF_BOOK = ("INSURANCE_FUND", "ADL", "NA")  # Such trades took no liquidity.


def publish(publisher, data, time=None):
    """One message of a stream, or a snapshot. `time` is for playing a capture."""
    symbol, event = data.get("s"), data.get("e")
    times = {"event_time": data["E"] * 1_000_000 if "E" in data else None, "time": time}
    if "lastUpdateId" in data:
        publisher.book(symbol, data["bids"], data["asks"], True, data["lastUpdateId"], **times)
    elif event == "depthUpdate":
        numbers = {"first_update": data["U"], "previous_update": data.get("pu")}
        publisher.book(symbol, data["b"], data["a"], False, data["u"], **numbers, **times)
    elif event == "trade" and data.get("X") not in OFF_BOOK:
        publisher.trade(symbol, data["p"], data["q"], "sell" if data["m"] else "buy", **times)
    elif "B" in data:
        top = (data["b"], data["a"], data["B"], data["A"])
        publisher.quote(symbol, *top, last_update=data["u"], **times)


async def collect(broker, source, symbols, stream_url, snapshot_url):
    def send_snapshot(symbol):
        """The guard asks at the first change to a book, and whenever one has been lost."""
        with urlopen(f"{snapshot_url}?symbol={symbol}&limit=1000", timeout=10) as response:
            publish(publisher, json.load(response) | {"s": symbol})

    streams = "/".join(f"{symbol.lower()}@{name}" for symbol in symbols for name in STREAMS)
    async with sg.Publisher(broker, source, on_snapshot_needed=send_snapshot) as publisher:
        async for socket in connect(f"{stream_url}?streams={streams}", ping_interval=5):
            try:
                async for text in socket:
                    publish(publisher, json.loads(text).get("data", {}))
            except ConnectionClosed as error:
                logging.warning("%s. Reconnecting", error)
            publisher.gap()  # Labels that span this point are censored, and a standby takes over.
            await asyncio.sleep(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker")
    parser.add_argument("symbols", nargs="+")
    parser.add_argument("--market", choices=MARKETS, default="futures")
    parser.add_argument("--source", default="binance-1")
    parser.add_argument("--urls", nargs=2, metavar=("STREAM", "SNAPSHOT"))
    given = parser.parse_args()
    urls = given.urls or MARKETS[given.market]
    asyncio.run(collect(given.broker, given.source, given.symbols, *urls))
