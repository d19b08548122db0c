"""Served features on MQTT: a JSON array of samples on one topic for each symbol."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import aiomqtt
import msgspec
import numpy as np
import pyarrow as pa

from streamguard.core.arrow import from_text, rows_by_code, to_mask, to_numpy
from streamguard.core.errors import InputError, option
from streamguard.live.broker import FEATURES, Broker, topic
from streamguard.live.outbox import MESSAGE_BYTES
from streamguard.store.head import read_head

log = logging.getLogger("streamguard")
STORE_KEY = "store"
_RETRY_SECONDS = 0.5
_GONE_SECONDS = 60.0


def feature_messages(samples: pa.Table, prefix: str, store: str) -> Iterator[tuple[str, bytes]]:
    """Topics and payloads. JSON numbers are written so that they read back bit for bit."""
    positions, symbols = from_text(samples["symbol"])
    numbers = [
        to_mask(c) if c.type == pa.bool_() else to_numpy(c, null=np.nan)
        for c in samples.columns[2:]
    ]
    times = samples["t0"].cast(pa.timestamp("ns")).cast(pa.string())
    times = np.array([f"{text[:10]}T{text[11:]}Z" for text in times.to_pylist()], object)
    sample = _sample_type((*samples.column_names, STORE_KEY))
    for rows in rows_by_code(positions):
        symbol, columns = symbols[positions[rows[0]]], (c[rows].tolist() for c in (times, *numbers))
        served = list(map(sample, repeat(symbol), *columns, repeat(store)))
        yield from zip(repeat(topic(prefix, symbol)), _payloads(served))


def _payloads(served: list[object]) -> Iterator[bytes]:
    payload = msgspec.json.encode(served)
    if len(payload) <= MESSAGE_BYTES or len(served) == 1:
        yield payload
        return
    rows = max(len(served) * MESSAGE_BYTES // (2 * len(payload)), 1)
    for start in range(0, len(served), rows):
        yield from _payloads(served[start : start + rows])


@cache
def _sample_type(names: tuple[str, ...]) -> Callable[..., object]:
    """A struct is several times faster than a dict, but cannot have names that JSON escapes."""
    if {'"', "\\"} & set("".join(names)):
        return lambda *row: dict(zip(names, row, strict=True))
    fields = {f"field_{number}": name for number, name in enumerate(names)}
    return msgspec.defstruct("Sample", list(fields), rename=fields, gc=False)


class _OneStore:
    """Keeps to the store that was named, or else to the first that is heard."""

    def __init__(self, store: str | os.PathLike[str] | None) -> None:
        self._is_named, self._heard_at = store is not None, time.monotonic()
        self._others: set[str | None] = set()
        self._name: Any = store
        if isinstance(store, os.PathLike) or (store is not None and Path(store).is_dir()):
            self._name = read_head(Path(store)).ledger().handover.client_id
            if self._name is None:
                raise InputError(f"{store} has not been run. Start `streamguard run` on it first")

    def takes(self, sample: dict[str, Any]) -> bool:
        name = sample.get(STORE_KEY)
        self._name = self._name or name
        if name == self._name:
            self._heard_at = time.monotonic()
        elif not self._is_named:
            advice = f"{name} also serves rows. Choose one, as with {option('store', name)}"
            if time.monotonic() - self._heard_at > _GONE_SECONDS:
                raise InputError(f"{self._name} has fallen silent, but {advice}")
            if name not in self._others:
                self._others.add(name)
                log.warning("taking the rows of %s alone. %s", self._name, advice)
        return bool(name == self._name)


async def live_features(
    broker: str | Broker,
    symbols: list[str] | None = None,
    *,
    store: str | os.PathLike[str] | None = None,
    topic_prefix: str = FEATURES,
) -> AsyncIterator[dict[str, Any]]:
    """Each sample that a running guard serves from now on: its symbol, t0, features and marks.

    All come from one store: `store`, which is its folder or its client id, or else the first heard.
    A lost connection is made again. The samples served in between are missed.
    """
    at, chosen, ever_connected = Broker.at(broker), _OneStore(store), False
    names = [symbols] if isinstance(symbols, str) else symbols or []
    wanted = [topic(topic_prefix, symbol) for symbol in names] or [f"{topic_prefix}/+"]
    while True:
        try:
            async with at.client() as client:
                await client.subscribe([(name, 0) for name in wanted])
                ever_connected = True
                async for message in client.messages:
                    for sample in filter(chosen.takes, msgspec.json.decode(message.payload)):
                        yield sample
        except aiomqtt.MqttError as error:
            if not ever_connected:
                raise InputError(f"cannot connect to {at}: {error}") from None
            await asyncio.sleep(_RETRY_SECONDS)
