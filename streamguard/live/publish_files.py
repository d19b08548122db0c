"""Files sent to a broker, as a collector would have sent them."""

import hashlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from streamguard.core.errors import InputError, option
from streamguard.core.times import SECOND
from streamguard.live.broker import Broker
from streamguard.live.outbox import MESSAGE_BYTES
from streamguard.live.publisher import Publisher
from streamguard.sources.merge import end_to_end, sorted_on_disk
from streamguard.sources.tick_file import TickFile, unseen
from streamguard.ticks.batches import first_of_each, in_time_order, values

_AGAIN = "Run the same command again; the guard skips what it has"
_CONNECT_SECONDS = 10.0
_STEP_SECONDS = 0.02
_PART_ROWS = 1 << 16
_LONGEST_PAUSE_SECONDS = 5.0  # Nobody wants to sit through a night.


@dataclass
class Published:
    ticks: int = 0
    in_store: int | None = None  # all of the guard's ticks, if it was waited for


def publish(
    files: list[TickFile],
    broker: Broker,
    speed: float | None = None,
    patience: float = 30.0,
    topic_prefix: str = "ticks",
    progress: Callable[[float], None] = lambda share: None,
    message_bytes: int = MESSAGE_BYTES,
) -> Published:
    """Send ticks in time order with their own stamps, `speed` times as fast as they came.

    It returns once a guard has committed them, or with no `patience`, once the broker has them.
    """
    distinct, _ = unseen(files, set())
    # The same files get the same numbers, so that publishing them twice changes nothing.
    run = hashlib.sha256("".join(file.sha256 for file in distinct).encode()).hexdigest()[:16]
    sizes: list[int] = []
    starts: dict[tuple[str, int], int] = {}

    def noted(batch: pa.Table) -> pa.Table:
        sizes.append(len(batch))
        earliest = first_of_each(in_time_order(batch))
        columns = (values(earliest, name).tolist() for name in ("kind", "recv_time"))
        for symbol, kind, start in zip(earliest["symbol"].to_pylist(), *columns, strict=True):
            starts[symbol, kind] = min(start, starts.get((symbol, kind), start))
        return batch

    batches = sorted_on_disk(map(noted, end_to_end(distinct)))
    # This reads every file, so bad input fails before any is sent.
    first = list(islice(batches, 1))
    publisher = Publisher(
        broker,
        f"files-{run}",
        run=run,
        patience=patience,
        topic_prefix=topic_prefix,
        message_bytes=message_bytes,
    )
    outbox, result = publisher.outbox, Published()
    ahead = outbox.begin_files([(*stream, start) for stream, start in starts.items()])

    def confirmed() -> int:
        return max(outbox.confirmed - ahead, 0)

    def hand_over() -> None:
        if not outbox.wait_for_broker():
            raise InputError(
                f"{broker} stopped taking ticks after {confirmed():,} were confirmed. If it limits "
                f"packets to under {message_bytes:,} bytes, give {option('message_bytes')}. "
                f"{_AGAIN}"
            )

    try:
        outbox.wait_until(lambda: outbox.connected or "refused" in outbox.problem, _CONNECT_SECONDS)
        if not outbox.connected:
            raise InputError(f"cannot publish to {broker}: {outbox.problem}")
        for ticks in _paced(chain(first, batches), speed):
            if not outbox.has_room(len(ticks), 2 * ticks.nbytes):
                hand_over()  # With no guard, the oldest batches are about to go.
            publisher.send_checked(ticks)
            if outbox.refusal:
                break
            result.ticks += len(ticks)
            progress(result.ticks / sum(sizes))
        if not publisher.flush():
            hand_over()
        if outbox.refusal:
            raise InputError(
                f"the guard took {confirmed():,} ticks, and refused the next: {outbox.refusal}"
            )
        if not patience:
            return result
        if confirmed() < result.ticks:
            raise InputError(
                f"the ticks went to {broker}, but no guard confirmed "
                f"{result.ticks - confirmed():,} of them. Is `streamguard run` listening "
                f"there? {_AGAIN}"
            )
        result.in_store = publisher.await_commit()
        if result.in_store is None:
            raise InputError(
                "the guard has the ticks on disk, but has not committed them in time, so readers "
                "cannot see them yet. Is it still running?"
            )
    finally:
        outbox.progressed_at = -patience  # There is no more to wait for.
        publisher.close()
    return result


def _paced(batches: Iterable[pa.Table], speed: float | None) -> Iterable[pa.Table]:
    """Parts that fit in the Publisher's buffer, each when it is due."""
    due, previous = time.monotonic(), None
    for batch in batches:
        times, start = values(batch, "recv_time"), 0
        while start < len(batch):
            stop = min(start + _PART_ROWS, len(batch))
            if speed is not None:
                step = min(int(_STEP_SECONDS * speed * SECOND), 1 << 60)
                stop = min(stop, int(np.searchsorted(times, int(times[start]) + step, "right")))
            if speed is not None and previous is not None:
                due += min((times[stop - 1] - previous) / SECOND / speed, _LONGEST_PAUSE_SECONDS)
                time.sleep(max(due - time.monotonic(), 0))
            yield batch.slice(start, stop - start)
            previous, start = times[stop - 1], stop
