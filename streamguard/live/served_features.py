"""Served features on MQTT: a JSON array of samples on one topic for each symbol."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import cache
from itertools import repeat
from typing import Any

import aiomqtt
import msgspec
import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, rows_by_code, to_numpy
from streamguard.core.errors import InputError
from streamguard.live.broker import FEATURES, Broker, topic

_RETRY_SECONDS = 0.5


def feature_messages(samples: pa.Table, prefix: str) -> dict[str, bytes]:
    """Payloads by topic. JSON numbers are written so that they read back bit for bit."""
    positions, symbols = from_text(samples["symbol"])
    numbers = [to_numpy(column, null=np.nan) for column in samples.columns[2:]]
    times = samples["t0"].cast(pa.timestamp("ns")).cast(pa.string())
    times = np.array([f"{text[:10]}T{text[11:]}Z" for text in times.to_pylist()], object)
    sample, payloads = _sample_type(tuple(samples.column_names)), {}
    for rows in rows_by_code(positions):
        symbol, columns = symbols[positions[rows[0]]], (c[rows].tolist() for c in (times, *numbers))
        served = list(map(sample, repeat(symbol), *columns))
        payloads[topic(prefix, symbol)] = msgspec.json.encode(served)
    return payloads


@cache
def _sample_type(names: tuple[str, ...]) -> Callable[..., object]:
    """A struct is several times faster than a dict, but cannot have names that JSON escapes."""
    if {'"', "\\"} & set("".join(names)):
        return lambda *row: dict(zip(names, row, strict=True))
    fields = {f"field_{number}": name for number, name in enumerate(names)}
    return msgspec.defstruct("Sample", list(fields), rename=fields, gc=False)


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
            async with at.client() as client:
                await client.subscribe([(name, 0) for name in wanted])
                ever_connected = True
                async for message in client.messages:
                    for sample in msgspec.json.decode(message.payload):
                        yield sample
        except aiomqtt.MqttError as error:
            if not ever_connected:
                raise InputError(f"cannot connect to {at}: {error}") from None
            await asyncio.sleep(_RETRY_SECONDS)
