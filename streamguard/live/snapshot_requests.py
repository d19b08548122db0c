"""The guard's requests for a whole order book, on their way to a collector's callback."""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

log = logging.getLogger("streamguard")
_AGAIN_SECONDS = 5.0  # Exchanges ration snapshots.


class SnapshotRequests:
    """The callback has a thread of its own, so that fetching a snapshot delays no tick."""

    def __init__(self, callback: Callable[[str], Any] | None) -> None:
        self._callback = callback
        self._thread = ThreadPoolExecutor(1, "streamguard-snapshots")
        self._not_before: dict[str, float] = {}
        self.loop: asyncio.AbstractEventLoop | None = None  # for a callback that is a coroutine

    def ask(self, symbols: list[str]) -> None:
        """The guard repeats a request in each answer, until it has the snapshot."""
        for symbol in symbols:
            if time.monotonic() >= self._not_before.get(symbol, -math.inf):
                self._not_before[symbol] = math.inf
                self._thread.submit(self._call, symbol)

    def _call(self, symbol: str) -> None:
        if self._callback is None:
            log.warning("the guard needs a snapshot of %s. Pass on_snapshot_needed", symbol)
            return
        try:
            if inspect.iscoroutine(result := self._callback(symbol)):
                if self.loop is None:
                    asyncio.run(result)
                else:
                    asyncio.run_coroutine_threadsafe(result, self.loop).result()
        except Exception as error:
            log.warning("no snapshot of %s: %r. The guard will ask again", symbol, error)
        self._not_before[symbol] = time.monotonic() + _AGAIN_SECONDS

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
