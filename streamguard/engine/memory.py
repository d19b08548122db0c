"""Making, growing and saving the memory of one symbol."""

import numpy as np

from streamguard.core.arrow import Array
from streamguard.engine import layout as at
from streamguard.engine.layout import Memory, Program

_FIRST_LENGTH = 16
# The fields of Memory that make up each ring, by the prefix of its two counters.
_RINGS = {
    "label": ("labels", "features"),
    "adjustment": ("adjustments",),
}
_LABEL_COUNTERS = (
    "label_entry",
    "label_head",
    "label_expiry",
    "label_tail",
    "label_featured",
    "label_armed",
    "censored_before",
    "concurrency",
    "upper_size",
    "lower_size",
)


def new_memory(program: Program | None = None, usual_updates: int = 0) -> Memory:
    plan = np.zeros(1, at.PLAN)[0] if program is None else program.plan[0]
    feature_count = 0 if program is None else len(program.outputs)
    streams, windows = np.zeros(2, at.STREAM), np.zeros(plan["windows"], at.WINDOW)
    streams["end"] = windows["epoch"] = at.NEVER
    windows["room"], windows["offset"] = _FIRST_LENGTH, _FIRST_LENGTH * np.arange(len(windows))
    state = np.zeros(1, at.STATE)
    state["clock"] = state["latest"] = state["recent_time"] = state["confirmed_at"] = at.NEVER
    state["run_time"] = state["paused_from"] = state["ignored_from"] = at.FOREVER
    state["factor"] = state["drift"] = 1
    return Memory(
        state=state,
        labels=np.zeros(_FIRST_LENGTH, at.LABEL),
        features=np.zeros((_FIRST_LENGTH, feature_count)),
        upper=np.zeros(2 * _FIRST_LENGTH, at.BARRIER),
        lower=np.zeros(2 * _FIRST_LENGTH, at.BARRIER),
        trades=np.zeros(_FIRST_LENGTH, at.WAITING_TRADE),
        adjustments=np.zeros(2, at.ADJUSTMENT),
        # Also the update before the oldest, for its move, and the one that is pending.
        recent=np.zeros(1 << (usual_updates + 1).bit_length(), at.RECENT_UPDATE),
        levels=np.zeros(plan["levels"]),
        carried=np.full(plan["carried"], np.nan),
        streams=streams,
        bucket_times=np.zeros((2, _FIRST_LENGTH), np.int64),
        buckets=np.zeros((plan["buckets"], _FIRST_LENGTH)),
        cursors=np.zeros(plan["cursors"], np.int64),
        windows=windows,
        suffixes=np.zeros((_FIRST_LENGTH * len(windows), 3)),
    )


def copy_without_labels(memory: Memory) -> Memory:
    """A memory that takes the same samples from here on, and has none yet."""
    short = memory._replace(
        labels=memory.labels[:_FIRST_LENGTH],
        features=memory.features[:_FIRST_LENGTH],
        upper=memory.upper[: 2 * _FIRST_LENGTH],
        lower=memory.lower[: 2 * _FIRST_LENGTH],
    )
    copy = Memory(*(array.copy() for array in _with_trades_moved(short, 0)))
    for counter in _LABEL_COUNTERS:
        copy.state[counter] = 0
    return copy


def _with_trades_moved(memory: Memory, more: int) -> Memory:
    """With a ring of trades that is just long enough for those that wait, and that many more."""
    head, tail = (int(memory.state[0][name]) for name in ("trade_head", "trade_tail"))
    length = max(1 << (tail - head + more).bit_length(), _FIRST_LENGTH)
    ring, numbers = np.zeros(length, at.WAITING_TRADE), np.arange(head, tail)
    whole = np.dtype((np.void, ring.itemsize))  # NumPy copies records a field at a time.
    old = memory.trades.view(whole)
    ring.view(whole)[numbers & (length - 1)] = old[numbers & (len(old) - 1)]
    return memory._replace(trades=ring)


def with_room(memory: Memory, trades_to_come: int = 0) -> Memory:
    """The memory with each full ring at least doubled."""
    state = memory.state[0]
    if state["trade_tail"] - state["trade_head"] == len(memory.trades):
        memory = _with_trades_moved(memory, trades_to_come)
    grown: dict[str, Array] = {}
    for ring, fields in _RINGS.items():
        if state[f"{ring}_tail"] - state[f"{ring}_head"] == len(getattr(memory, fields[0])):
            # Entry n moves to n modulo the new length, which is its place in one of two copies.
            fields += ("upper", "lower") if ring == "label" else ()
            grown |= {name: _twice(getattr(memory, name)) for name in fields}
    length, streams = memory.bucket_times.shape[1], memory.streams
    if (wanted := int((streams["new_tail"] - streams["head"]).max())) > length:
        copies = (1 << (wanted - 1).bit_length()) // length
        grown |= {n: np.tile(getattr(memory, n), copies) for n in ("bucket_times", "buckets")}
    windows = memory.windows
    if (windows["wanted"] > windows["room"]).any():
        # Suffixes are made again from the buckets, with the same bits.
        windows["room"] = np.maximum(windows["room"], 2 * windows["wanted"])
        windows["offset"], windows["epoch"] = windows["room"].cumsum() - windows["room"], at.NEVER
        grown["suffixes"] = np.zeros((windows["room"].sum(), 3))
    return memory._replace(**grown)


def _twice(ring: Array) -> Array:
    # As bytes, since NumPy copies records a field at a time.
    doubled = np.concatenate([ring.reshape(-1).view(np.uint8)] * 2).view(ring.dtype)
    return doubled.reshape(2 * len(ring), *ring.shape[1:])


def open_slots(memory: Memory) -> tuple[Array, Array]:
    """The numbers of the labels that have not matured, and their places in the ring."""
    state = memory.state[0]
    numbers = np.arange(state["label_head"], state["label_tail"])
    return numbers, numbers & (len(memory.labels) - 1)
