"""A collector for any exchange whose order books and trades ccxt.pro can watch.

python ccxt_pro.py mqtt://127.0.0.1:1883 kraken BTC/USD ETH/USD
"""

import asyncio
import logging
import sys

import streamguard as sg

LEVELS = 20


def nanoseconds(milliseconds):
    return None if milliseconds is None else int(milliseconds) * 1_000_000


async def collect(publisher, exchange, symbols, passing_errors):
    async def book(symbol):
        # ccxt keeps the book itself, so each message is the top of a whole one.
        found = await exchange.watch_order_book(symbol)
        bids, asks = found["bids"][:LEVELS], found["asks"][:LEVELS]
        publisher.book(symbol, bids, asks, True, event_time=nanoseconds(found["timestamp"]))

    async def trades(symbol):
        for trade in await exchange.watch_trades(symbol):
            time = nanoseconds(trade["timestamp"])
            publisher.trade(symbol, trade["price"], trade["amount"], trade["side"], event_time=time)

    async def keep(watching, symbol):
        while True:
            try:
                await watching(symbol)
            except passing_errors as error:
                logging.warning("%s: %r. Reconnecting", symbol, error)
                publisher.gap([symbol])
                await asyncio.sleep(1)

    async with asyncio.TaskGroup() as tasks:
        for symbol in symbols:
            tasks.create_task(keep(book, symbol))
            tasks.create_task(keep(trades, symbol))


async def main(broker, name, *symbols):
    import ccxt.pro

    # With newUpdates, `watch_trades` gives each trade once.
    exchange = getattr(ccxt.pro, name)({"newUpdates": True})
    async with exchange, sg.Publisher(broker, f"{name}-1") as publisher:
        await collect(publisher, exchange, symbols, ccxt.NetworkError)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
