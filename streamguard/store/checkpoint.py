"""The engine's memories, saved so that opening a store need not replay all its ticks."""

import io
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.files import replace_durably
from streamguard.store.head import Head

_NAME = "checkpoint.npz"


class _Contents(msgspec.Struct):
    store_id: str
    snapshot: int
    engine: str
    ticks: dict[str, int]  # how many of each symbol's it holds
    shapes: dict[str, list[tuple[int, ...]]]  # of each symbol's arrays


def save(root: Path, head: Head, engine: str, memories: dict[str, tuple[Array, ...]]) -> None:
    """Save memories that hold exactly the ticks of `head`. `engine` identifies their layout."""
    shapes = {symbol: [array.shape for array in memory] for symbol, memory in memories.items()}
    ticks = {symbol: own.ticks for symbol, own in head.ledger().symbols.items()}
    contents = _Contents(head.commit.store_id, head.commit.snapshot, engine, ticks, shapes)
    parts = [array.reshape(-1).view(np.uint8) for memory in memories.values() for array in memory]
    buffer = io.BytesIO()
    np.savez(
        buffer,
        contents=np.frombuffer(msgspec.json.encode(contents), np.uint8),
        data=np.concatenate([np.empty(0, np.uint8), *parts]),
    )
    replace_durably(root / _NAME, buffer.getbuffer())


class Checkpoint(NamedTuple):
    snapshot: int
    ticks: dict[str, int]
    memories: dict[str, list[Array]]


def load(root: Path, head: Head, engine: str, template: tuple[Array, ...]) -> Checkpoint | None:
    """None if it is missing or damaged, or is of another store or engine."""
    try:
        with (root / _NAME).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            # A member's checksum is tested only if it is read to its end, which NumPy may not do.
            if archive.zip.testzip() is not None:
                return None
            contents = msgspec.json.decode(archive["contents"].tobytes(), type=_Contents)
            data = archive["data"]
    except Exception:  # A damaged zip file can raise nearly anything, and the cure is the same.
        return None
    ours = contents.store_id == head.commit.store_id and contents.engine == engine
    if not ours or contents.snapshot > head.commit.snapshot:
        return None
    memories: dict[str, list[Array]] = {}
    start = 0
    for symbol, shapes in contents.shapes.items():
        for shape, like in zip(shapes, template, strict=True):
            stop = start + int(np.prod(shape)) * like.itemsize
            array = np.ndarray(shape, like.dtype, data[start:stop].copy())
            memories.setdefault(symbol, []).append(array)
            start = stop
    return Checkpoint(contents.snapshot, contents.ticks, memories)
