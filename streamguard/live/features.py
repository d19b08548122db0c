"""Served features on MQTT: a JSON array of samples on one topic for each symbol."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

import aiomqtt
import msgspec
import numpy as np
import pyarrow as pa

from streamguard.columns import to_numpy
from streamguard.errors import InputError
from streamguard.live.broker import FEATURES, Broker, topic

_RETRY_SECONDS = 0.5


def feature_messages(samples: pa.Table, prefix: str) -> dict[str, bytes]:
    """Payloads by topic. JSON numbers are written so that they read back bit for bit."""
    names = samples.column_names[2:]
    times = np.datetime_as_string(to_numpy(samples["t0"]).view("M8[ns]"), timezone="UTC")
    columns = [to_numpy(samples[name], null=np.nan).tolist() for name in names]
    by_symbol = defaultdict(list)
    for symbol, t0, *row in zip(
        samples["symbol"].to_pylist(), times.tolist(), *columns, strict=True
    ):
        by_symbol[symbol].append({"symbol": symbol, "t0": t0, **dict(zip(names, row, strict=True))})
    return {topic(prefix, symbol): msgspec.json.encode(rows) for symbol, rows in by_symbol.items()}


async def live_features(
    broker: str | Broker, symbols: list[str] | None = None, *, topic_prefix: str = FEATURES
) -> AsyncIterator[dict[str, Any]]:
    """Each sample that a running guard serves from now on: its symbol, t0 and features.

    A lost connection is made again. The samples served in between are missed.
    """
    at, ever_connected = Broker.at(broker), False
    names = [symbols] if isinstance(symbols, str) else symbols or []
    wanted = [topic(topic_prefix, symbol) for symbol in names] or [f"{topic_prefix}/+"]
    while True:
        try:
            async with aiomqtt.Client(
                at.host, at.port, username=at.username, password=at.password, tls_context=at.tls
            ) as client:
                await client.subscribe([(name, 0) for name in wanted])
                ever_connected = True
                async for message in client.messages:
                    for sample in msgspec.json.decode(message.payload):
                        yield sample
        except aiomqtt.MqttError as error:
            if not ever_connected:
                raise InputError(f"cannot connect to {at}: {error}") from None
            await asyncio.sleep(_RETRY_SECONDS)
