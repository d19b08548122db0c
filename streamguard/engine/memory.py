"""Making, growing and saving the memory of one symbol."""

import numpy as np

from streamguard.core.arrow import Array
from streamguard.engine import layout as at
from streamguard.engine.layout import Memory

_FIRST_LENGTH = 16
# The fields of Memory that make up each ring, by the prefix of its two counters.
_RINGS = {
    "label": ("labels", "features"),
    "mark": ("mark_times", "marks"),
    "trade": ("trades",),
    "adjustment": ("adjustments",),
}
_LABEL_COUNTERS = (
    "label_entry",
    "label_head",
    "label_expiry",
    "label_tail",
    "censored_before",
    "concurrency",
    "upper_size",
    "lower_size",
)


def new_memory(feature_count: int, usual_updates: int = 0) -> Memory:
    state = np.zeros(1, at.STATE)
    state["clock"] = state["latest"] = state["recent_time"] = state["confirmed_at"] = at.NEVER
    state["run_time"] = state["paused_from"] = state["ignored_from"] = at.FOREVER
    state["factor"] = state["drift"] = 1
    return Memory(
        state=state,
        readings=np.zeros(at.READINGS),
        cursors=np.zeros(feature_count, np.int64),
        depth=np.zeros((2, feature_count)),
        labels=np.zeros(_FIRST_LENGTH, at.LABEL),
        features=np.zeros((_FIRST_LENGTH, feature_count)),
        upper=np.zeros(2 * _FIRST_LENGTH, at.BARRIER),
        lower=np.zeros(2 * _FIRST_LENGTH, at.BARRIER),
        mark_times=np.zeros(_FIRST_LENGTH, np.int64),
        marks=np.zeros((_FIRST_LENGTH, at.READINGS)),
        trades=np.zeros(_FIRST_LENGTH, at.WAITING_TRADE),
        adjustments=np.zeros(2, at.ADJUSTMENT),
        # Also the update before the oldest, for its move, and the one that is pending.
        recent=np.zeros(1 << (usual_updates + 1).bit_length(), at.RECENT_UPDATE),
    )


def copy_without_labels(memory: Memory) -> Memory:
    """A memory that takes the same samples from here on, and has none yet."""
    kept = (
        "state",
        "readings",
        "cursors",
        "depth",
        "mark_times",
        "marks",
        "trades",
        "adjustments",
        "recent",
    )
    copy = new_memory(len(memory.cursors))._replace(**{k: getattr(memory, k).copy() for k in kept})
    for counter in _LABEL_COUNTERS:
        copy.state[counter] = 0
    return copy


def with_room(memory: Memory) -> Memory:
    """The memory with each full ring doubled."""
    state = memory.state[0]
    grown: dict[str, Array] = {}
    for ring, fields in _RINGS.items():
        if state[f"{ring}_tail"] - state[f"{ring}_head"] == len(getattr(memory, fields[0])):
            # Entry n moves to n modulo the new length, which is its place in one of two copies.
            fields += ("upper", "lower") if ring == "label" else ()
            grown |= {name: _twice(getattr(memory, name)) for name in fields}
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
