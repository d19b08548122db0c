"""The engine's memories, saved so that opening a store need not replay all its ticks."""

import io
import zipfile
from pathlib import Path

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
    shapes: dict[str, list[tuple[int, ...]]]  # of each symbol's arrays


def save(root: Path, head: Head, engine: str, memories: dict[str, tuple[Array, ...]]) -> None:
    """Save memories that hold exactly the ticks of `head`. `engine` identifies their layout."""
    shapes = {symbol: [array.shape for array in memory] for symbol, memory in memories.items()}
    contents = _Contents(head.commit.store_id, head.commit.snapshot, engine, shapes)
    parts = [array.reshape(-1).view(np.uint8) for memory in memories.values() for array in memory]
    buffer = io.BytesIO()
    np.savez(
        buffer,
        contents=np.frombuffer(msgspec.json.encode(contents), np.uint8),
        data=np.concatenate([np.empty(0, np.uint8), *parts]),
    )
    replace_durably(root / _NAME, buffer.getbuffer())


def load(
    root: Path, head: Head, engine: str, template: tuple[Array, ...]
) -> tuple[int, dict[str, list[Array]]]:
    """The saved snapshot and its memories. With no usable checkpoint: snapshot 0, and none."""
    try:
        with np.load(root / _NAME, allow_pickle=False) as archive:
            contents = msgspec.json.decode(archive["contents"].tobytes(), type=_Contents)
            data = archive["data"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, msgspec.DecodeError):
        return 0, {}
    ours = contents.store_id == head.commit.store_id and contents.engine == engine
    if not ours or contents.snapshot > head.commit.snapshot:
        return 0, {}
    memories: dict[str, list[Array]] = {}
    start = 0
    for symbol, shapes in contents.shapes.items():
        for shape, like in zip(shapes, template, strict=True):
            stop = start + int(np.prod(shape)) * like.itemsize
            array = np.ndarray(shape, like.dtype, data[start:stop].copy())
            memories.setdefault(symbol, []).append(array)
            start = stop
    return contents.snapshot, memories
