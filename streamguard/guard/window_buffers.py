"""Memory that holds one window of ticks and nothing else, to be handed to a user's code."""

import math
import mmap

import numpy as np

from streamguard.core.arrow import Array, frozen

# Values of zero on each side. They take no memory until they are touched.
MARGIN = 1 << 20
_DECOYS = 64  # on each side
_FAR = {"f": 1e9, "i": 2**62}


class WindowBuffer:
    """Code with no bounds checks finds zeros around a window, and no other tick."""

    def __init__(self, like: Array, capacity: int) -> None:
        """With room for that many rows like those of `like`."""
        dtype, count = like.dtype, capacity * math.prod(like.shape[1:])
        size = (count + 2 * MARGIN) * dtype.itemsize
        self._memory = memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))
        self._all, self._far = np.frombuffer(self._memory, dtype), _FAR[dtype.kind]
        self._used = slice(0)
        # A search that runs off a window stops at one of these, and does not crash the process.
        self._all[:2] = self._all[-2:] = self._far, -self._far
        self.room = self._all[MARGIN : MARGIN + count].reshape(capacity, *like.shape[1:])

    def holding(self, window: Array, decoy: int = 0) -> Array:
        """A copy of the window. With a `decoy` of 1 or -1, huge values of that sign surround it."""
        self._all[self._used] = 0
        edge = _DECOYS if decoy else 0
        self._used = slice(MARGIN - edge, MARGIN + window.size + edge)
        if decoy:
            self._all[self._used] = decoy * self._far // 2
        # Not a slice of `room`, which its `base` would then be.
        own = self._memory[MARGIN * window.itemsize : (MARGIN + window.size) * window.itemsize]
        copy = np.frombuffer(own, window.dtype).reshape(window.shape)
        copy[:] = window
        return frozen(copy)
